//! Normalizations with a scale and a bias per channel: InstanceNormalization, GroupNormalization
//! and BatchNormalization.

use super::gradients::{
    Centering, NormalizationGradients, NormalizationLayout, differentiate_normalization,
};
use super::moments::{Moments, compute_inverse_deviations, compute_moments, read_epsilon};
use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::broadcast::zip_arrays;
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::{Number, dispatch_float, generate_rows};
use crate::ops::primitives::reduction::{collapse_axes, get_accumulation_dtype};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Shape, TensorType, simd};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new(
        "InstanceNormalization",
        OpCategory::Normalization,
        prepare_instance_norm,
    )
    .with_contributor_rule(trace_group_norm)
    .with_gradient(0..3, differentiate_group_norm),
    OpDefinition::new(
        "GroupNormalization",
        OpCategory::Normalization,
        prepare_group_norm,
    )
    .with_contributor_rule(trace_group_norm)
    .with_gradient(0..3, differentiate_group_norm),
    OpDefinition::new(
        "BatchNormalization",
        OpCategory::Normalization,
        prepare_batch_norm,
    )
    .with_contributor_rule(trace_batch_norm)
    .with_gradient(0..3, differentiate_batch_norm),
];

// The input indices. Only BatchNormalization has the running statistics.
const SCALE: usize = 1;
const BIAS: usize = 2;
const RUNNING_MEAN: usize = 3;
const RUNNING_VARIANCE: usize = 4;

fn count_channels(context: &OpContext) -> Result<usize> {
    Ok(context
        .get_float_type(0)?
        .shape
        .get(1)
        .copied()
        .unwrap_or(1))
}

/// The coefficients of `(x - mean) * factor + bias`.
struct AffineTransform {
    mean: f64,
    factor: f64,
    bias: f64,
}

/// Transforms each plane (one channel of one batch element) with `get_transform(plane_index)`.
fn transform_planes<T: Number>(
    input: &Array,
    get_transform: impl Fn(usize) -> AffineTransform + Sync,
) -> Array {
    let plane_length: usize = input.ty.shape.iter().skip(2).product();
    let output = generate_rows(
        input.ty.shape.len(),
        plane_length,
        0,
        &|plane_index, output| {
            let transform = get_transform(plane_index);
            let mean = T::from_f64(transform.mean);
            let factor = T::from_f64(transform.factor);
            let bias = T::from_f64(transform.bias);
            let values = &input.values::<T>()[plane_index * plane_length..];
            simd!(for (element, value) in output.iter_mut().zip(values) {
                *element = value.sub(mean).mul(factor).add(bias);
            });
        },
    );
    Array::new(input.ty.clone(), output)
}

/// Whether the scale and the bias have one value per channel or one per group.
#[derive(Clone, Copy)]
enum ParameterLayout {
    PerChannel,
    PerGroup,
}

struct GroupNorm {
    channel_count: usize,
    group_count: usize,
    parameter_layout: ParameterLayout,
    epsilon: f64,
}

fn prepare_instance_norm(context: &OpContext) -> Result<Kernel> {
    prepare_groups(
        context,
        count_channels(context)?.max(1),
        ParameterLayout::PerChannel,
    )
}

fn prepare_group_norm(context: &OpContext) -> Result<Kernel> {
    let group_count = context.get_positive_int("num_groups", None)?;
    let parameter_layout = if context.opset >= 21 {
        ParameterLayout::PerChannel
    } else {
        ParameterLayout::PerGroup
    };
    prepare_groups(context, group_count, parameter_layout)
}

fn prepare_groups(
    context: &OpContext,
    group_count: usize,
    parameter_layout: ParameterLayout,
) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let channel_count = count_channels(context)?;
    let epsilon = read_epsilon(context)?;
    ensure!(
        input_type.shape.rank() >= 2 && channel_count % group_count == 0,
        "the channels of {} do not form {group_count} groups",
        input_type.shape
    );
    let parameter_count = match parameter_layout {
        ParameterLayout::PerChannel => channel_count,
        ParameterLayout::PerGroup => group_count,
    };
    for input_index in [SCALE, BIAS] {
        context.get_float_type(input_index)?;
        context.check_shape(input_index, &[parameter_count])?;
    }
    let norm = GroupNorm {
        channel_count,
        group_count,
        parameter_layout,
        epsilon,
    };
    Ok(Kernel::new(
        input_type.clone(),
        move |args| dispatch_float!(args[0].ty.dtype, T => norm.compute_output::<T>(args)),
    ))
}

impl GroupNorm {
    fn compute_output<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        // Each row is one group of one batch element.
        let input = &args[0];
        let row_count = input.ty.shape[0] * self.group_count;
        let row_length = input.ty.shape.len() / row_count;
        let rows = input.with_type(create_tensor_type(
            input.ty.dtype,
            &[row_count, row_length],
        )?);
        let Moments {
            means, variances, ..
        } = compute_moments(&rows, &Shape::new_unchecked(&[row_count, 1]))?;

        let means = means.to_f64();
        let inverse_deviations = compute_inverse_deviations(&variances, self.epsilon).to_f64();
        let scales = args[SCALE].to_f64();
        let biases = args[BIAS].to_f64();
        let channels_per_group = self.channel_count / self.group_count;
        Ok(transform_planes::<T>(input, |plane_index| {
            let row_index = plane_index / channels_per_group;
            let parameter_index = match self.parameter_layout {
                ParameterLayout::PerChannel => plane_index % self.channel_count,
                ParameterLayout::PerGroup => row_index % self.group_count,
            };
            AffineTransform {
                mean: means[row_index],
                factor: inverse_deviations[row_index] * scales[parameter_index],
                bias: biases[parameter_index],
            }
        }))
    }
}

/// InstanceNormalization has no attribute `num_groups`, and one group per channel.
fn differentiate_group_norm<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_shape = context.get_input_shape(0)?;
    let channel_count = input_shape[1];
    let plane_length = input_shape[2..].iter().product();
    let group_count = context
        .forward
        .get_positive_int("num_groups", Some(channel_count.max(1)))?;
    let scales_per_group = context.get_input_shape(SCALE)?.len() / group_count;
    let layout = NormalizationLayout {
        input_dims: &[
            input_shape[0],
            group_count,
            channel_count / group_count,
            plane_length,
        ],
        reduced_axes: &[2, 3],
        scale_dims: &[group_count, scales_per_group, 1],
    };
    let gradients = differentiate_normalization(context, &layout, Centering::SubtractMean)?;
    sum_parameter_gradients(context, gradients, layout.scale_dims)
}

/// Sums the gradients of a scale and a bias that were viewed with the shape `scale_dims`.
fn sum_parameter_gradients<'a>(
    context: &GradientContext<'a>,
    gradients: NormalizationGradients<'a>,
    scale_dims: &[usize],
) -> Result<Vec<Expr<'a>>> {
    let dtype = get_accumulation_dtype(context.forward.get_input_type(0)?.dtype);
    let sum_type = create_tensor_type(dtype, scale_dims)?;
    let parameter_shape = context.get_input_shape(SCALE)?;
    Ok(vec![
        gradients.input,
        gradients
            .scale
            .fit_to_type(&sum_type)
            .reshape(parameter_shape),
        gradients
            .bias
            .fit_to_type(&sum_type)
            .reshape(parameter_shape),
    ])
}

struct BatchNorm {
    /// The type of a mean or a variance, with one value per channel.
    statistic_type: TensorType,
    /// Whether the op normalizes by the statistics of its batch instead of the running ones.
    is_training: bool,
    epsilon: f64,
    momentum: f64,
}

/// Whether a BatchNormalization is in training mode, and so normalizes by its batch statistics.
///
/// Before opset 14, a node selects the training mode by having more than one output, unless it has
/// the attribute `is_test` of opset 6.
pub fn uses_batch_statistics(context: &OpContext) -> Result<bool> {
    if let Some(is_test) = context.get_int("is_test")? {
        return Ok(is_test == 0);
    }
    let has_statistic_outputs = context
        .node
        .outputs
        .iter()
        .skip(1)
        .any(|name| !name.is_empty());
    context.get_bool_or("training_mode", context.opset < 14 && has_statistic_outputs)
}

fn list_non_channel_axes(shape: &Shape) -> Vec<usize> {
    (0..shape.rank()).filter(|&axis| axis != 1).collect()
}

fn prepare_batch_norm(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let channel_count = count_channels(context)?;
    let is_training = uses_batch_statistics(context)?;
    for input_index in [SCALE, BIAS, RUNNING_MEAN, RUNNING_VARIANCE] {
        context.get_float_type(input_index)?;
        context.check_shape(input_index, &[channel_count])?;
    }
    ensure!(
        !is_training || !input_type.shape.contains(&0),
        "an empty batch has no statistics"
    );
    let statistic_dtype = context.get_common_dtype([RUNNING_MEAN, RUNNING_VARIANCE])?;
    let norm = BatchNorm {
        statistic_type: TensorType::new(statistic_dtype, Shape::new_unchecked(&[channel_count])),
        is_training,
        epsilon: read_epsilon(context)?,
        momentum: get_batch_norm_momentum(context)?,
    };
    let mut output_types = vec![input_type.clone()];
    if is_training {
        output_types.resize(
            context.node.outputs.len().clamp(1, 5),
            norm.statistic_type.clone(),
        );
    }
    Ok(Kernel::with_outputs(output_types, move |args| {
        norm.compute_outputs(args)
    }))
}

impl BatchNorm {
    /// In training mode, the normalized input is followed by the updated running mean and variance,
    /// and by the mean and variance of the batch.
    fn compute_outputs(&self, args: &KernelArgs) -> Result<Vec<Array>> {
        if !self.is_training {
            return Ok(vec![self.normalize(
                args,
                &args[RUNNING_MEAN],
                &args[RUNNING_VARIANCE],
            )]);
        }
        let input_shape = &args[0].ty.shape;
        let reduced_shape = collapse_axes(input_shape, list_non_channel_axes(input_shape));
        let Moments {
            means, variances, ..
        } = compute_moments(&args[0], &reduced_shape)?;
        let dtype = self.statistic_type.dtype;
        let means = convert_dtype(&means, dtype).with_type(self.statistic_type.clone());
        let variances = convert_dtype(&variances, dtype).with_type(self.statistic_type.clone());
        let mut outputs = vec![
            self.normalize(args, &means, &variances),
            dispatch_float!(dtype, T => self.update_average::<T>(&args[RUNNING_MEAN], &means))?,
            dispatch_float!(dtype, T => {
                self.update_average::<T>(&args[RUNNING_VARIANCE], &variances)
            })?,
            means,
            variances,
        ];
        outputs.truncate(args.output_types.len());
        Ok(outputs)
    }

    fn normalize(&self, args: &KernelArgs, means: &Array, variances: &Array) -> Array {
        let means = means.to_f64();
        let inverse_deviations = compute_inverse_deviations(variances, self.epsilon).to_f64();
        let scales = args[SCALE].to_f64();
        let biases = args[BIAS].to_f64();
        let get_transform = |plane_index: usize| {
            let channel_index = plane_index % means.len();
            AffineTransform {
                mean: means[channel_index],
                factor: inverse_deviations[channel_index] * scales[channel_index],
                bias: biases[channel_index],
            }
        };
        dispatch_float!(args[0].ty.dtype, T => transform_planes::<T>(&args[0], get_transform))
    }

    /// Returns the exponential moving average `running`, updated with `current`.
    fn update_average<T: Number>(&self, running: &Array, current: &Array) -> Result<Array> {
        let running_weight = T::from_f64(self.momentum);
        let current_weight = T::from_f64(1.0 - self.momentum);
        zip_arrays(running, current, |running: T, current| {
            running.mul(running_weight).add(current.mul(current_weight))
        })
    }
}

fn differentiate_batch_norm<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_shape = context.get_input_shape(0)?;
    let reduced_axes = list_non_channel_axes(input_shape);
    let scale_shape = collapse_axes(input_shape, reduced_axes.iter().copied());
    let layout = NormalizationLayout {
        input_dims: input_shape,
        reduced_axes: &reduced_axes,
        scale_dims: &scale_shape,
    };
    let gradients = if uses_batch_statistics(&context.forward)? {
        differentiate_normalization(context, &layout, Centering::SubtractMean)?
    } else {
        differentiate_with_running_statistics(context, &layout)?
    };
    sum_parameter_gradients(context, gradients, &scale_shape)
}

fn differentiate_with_running_statistics<'a>(
    context: &GradientContext<'a>,
    layout: &NormalizationLayout,
) -> Result<NormalizationGradients<'a>> {
    let dtype = get_accumulation_dtype(context.forward.get_input_type(0)?.dtype);
    let input = context.get_input(0).cast(dtype);
    let output_gradient = context.get_output_gradient().cast(dtype);
    let scale = context
        .get_input(SCALE)
        .cast(dtype)
        .reshape(layout.scale_dims);
    let mean = context
        .get_input(RUNNING_MEAN)
        .cast(dtype)
        .reshape(layout.scale_dims);
    let variance = context
        .get_input(RUNNING_VARIANCE)
        .cast(dtype)
        .reshape(layout.scale_dims);
    let deviation = (variance + read_epsilon(&context.forward)?).apply_unary("Sqrt");
    Ok(NormalizationGradients {
        input: output_gradient * (scale / deviation),
        scale: (output_gradient * (input - mean)).sum(layout.reduced_axes) / deviation,
        bias: output_gradient,
    })
}

/// Returns the weight of the previous value in the running statistics.
pub fn get_batch_norm_momentum(context: &OpContext) -> Result<f64> {
    context.get_float_or("momentum", 0.9)
}

fn trace_group_norm(context: &ElementContext) -> Result<Option<Contributor>> {
    let shape = context.get_input_shape(0);
    let channel_count = shape[1];
    let group_count = context
        .op
        .get_positive_int("num_groups", Some(channel_count))?;
    let group_length = shape.len() / shape[0] / group_count;
    let group_start = context.element_index / group_length * group_length;
    let channel = context.get_output_coordinates()[1];
    let parameter_index = channel * context.get_input_shape(SCALE).len() / channel_count;
    let own_elements = [
        context.get_element(0, context.element_index),
        context.get_element(SCALE, parameter_index),
        context.get_element(BIAS, parameter_index),
    ];
    let group =
        (group_start..group_start + group_length).map(|index| context.get_element(0, index));
    Ok(select_dominant(own_elements.into_iter().chain(group)))
}

fn trace_batch_norm(context: &ElementContext) -> Result<Option<Contributor>> {
    let shape = context.get_input_shape(0);
    let reduced_shape = collapse_axes(shape, list_non_channel_axes(shape));
    let mut channel = context.element_index;
    let mut terms = Vec::new();
    match context.output_index {
        0 => {
            channel = reduced_shape.find_broadcast_source(shape, context.element_index);
            terms.push(context.get_element(0, context.element_index));
            terms.push(context.get_element(SCALE, channel));
            terms.push(context.get_element(BIAS, channel));
        }
        1 => terms.push(context.get_element(RUNNING_MEAN, channel)),
        2 => terms.push(context.get_element(RUNNING_VARIANCE, channel)),
        _ => {}
    }
    if uses_batch_statistics(&context.op)? {
        let group = context.iter_group(&reduced_shape, channel);
        return Ok(select_dominant(terms.into_iter().chain(group)));
    }
    let variance = context.get_element(RUNNING_VARIANCE, channel);
    let squared_divisor = (variance.value + read_epsilon(&context.op)?).max(0.0);
    terms.push(context.get_element(RUNNING_MEAN, channel));
    terms.push(variance.with_term(squared_divisor.sqrt().recip()));
    Ok(select_dominant(terms))
}
