//! Normalizations over axes that an attribute selects: LayerNormalization, RMSNormalization and
//! MeanVarianceNormalization.

use std::ops::Range;

use super::gradients::{Centering, NormalizationLayout, differentiate_normalization};
use super::moments::{compute_inverse_deviations, compute_moments, read_epsilon, scale_array};
use super::rows::normalize_rows;
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::{map_as_f64, zip_arrays};
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::ops::primitives::reduction::{collapse_axes, reduce_mean_square};
use crate::ops::shapes::{create_tensor_type, normalize_axes};
use crate::tensor::{Dtype, Shape, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new(
        "LayerNormalization",
        OpCategory::Normalization,
        prepare_layer_norm,
    )
    .with_contributor_rule(trace_layer_norm)
    .with_gradient(0..3, differentiate_layer_norm),
    OpDefinition::new(
        "RMSNormalization",
        OpCategory::Normalization,
        prepare_rms_norm,
    )
    .with_contributor_rule(trace_layer_norm)
    .with_gradient(0..3, differentiate_rms_norm),
    OpDefinition::new(
        "MeanVarianceNormalization",
        OpCategory::Normalization,
        prepare_mean_variance_norm,
    )
    .with_contributor_rule(trace_mean_variance_norm),
];

/// Returns the axes from the attribute `axis` to the last.
fn read_trailing_axes(context: &OpContext) -> Result<Range<usize>> {
    Ok(context.get_axis(-1)?..context.get_input_type(0)?.shape.rank())
}

/// The outputs are the normalized input, the means and the inverse standard deviations.
fn prepare_layer_norm(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let epsilon = read_epsilon(context)?;
    context.get_input_type(1)?;
    context.get_common_dtype(0..3)?;
    context.check_broadcast(1, &input_type.shape)?;
    context.check_broadcast(2, &input_type.shape)?;
    let reduced_shape = collapse_axes(&input_type.shape, read_trailing_axes(context)?);
    let stash_dtype = context.get_dtype("stash_type")?.unwrap_or(Dtype::F32);
    let stash_type = TensorType::new(stash_dtype, reduced_shape.clone());
    let output_types = vec![input_type.clone(), stash_type.clone(), stash_type];
    let dtype = input_type.dtype;
    let row_dims = &input_type.shape[context.get_axis(-1)?..];
    let row_length: usize = row_dims.iter().product();
    let is_row = |ty: &TensorType| ty.shape.len() == row_length && ty.shape.ends_with(row_dims);
    if row_length > 0
        && (1..3)
            .filter_map(|index| context.get_optional_type(index))
            .all(is_row)
    {
        return Ok(Kernel::with_outputs(
            output_types,
            move |args| dispatch_float!(dtype, T => normalize_rows::<T>(args, row_length, epsilon)),
        ));
    }
    Ok(Kernel::with_outputs(output_types, move |args| {
        let moments = compute_moments(&args[0], &reduced_shape)?;
        let inverse_deviations = compute_inverse_deviations(&moments.variances, epsilon);
        let mut output = scale_array(&moments.centered, &inverse_deviations)?;
        output = scale_array(&output, &args[1])?;
        if let Some(bias) = args.get(2) {
            output = dispatch_float!(output.ty.dtype, T => zip_arrays(&output, bias, T::add))?;
        }
        Ok(vec![
            output,
            convert_dtype(&moments.means, stash_dtype),
            convert_dtype(&inverse_deviations, stash_dtype),
        ])
    }))
}

fn differentiate_layer_norm<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    differentiate_over_trailing_axes(context, Centering::SubtractMean)
}

fn prepare_rms_norm(context: &OpContext) -> Result<Kernel> {
    let input_shape = &context.get_float_type(0)?.shape;
    let epsilon = read_epsilon(context)?;
    context.check_broadcast(1, input_shape)?;
    let reduced_shape = collapse_axes(input_shape, read_trailing_axes(context)?);
    let output_dtype = context.get_float_type(1)?.dtype;
    Ok(Kernel::new(
        create_tensor_type(output_dtype, input_shape)?,
        move |args| {
            let mean_squares = reduce_mean_square(&args[0], &reduced_shape);
            let mut output = scale_array(
                &args[0],
                &compute_inverse_deviations(&mean_squares, epsilon),
            )?;
            output = scale_array(&output, &args[1])?;
            Ok(convert_dtype(&output, output_dtype))
        },
    ))
}

fn differentiate_rms_norm<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    differentiate_over_trailing_axes(context, Centering::None)
}

fn differentiate_over_trailing_axes<'a>(
    context: &GradientContext<'a>,
    centering: Centering,
) -> Result<Vec<Expr<'a>>> {
    let reduced_axes: Vec<usize> = read_trailing_axes(&context.forward)?.collect();
    let layout = NormalizationLayout {
        input_dims: context.get_input_shape(0)?,
        reduced_axes: &reduced_axes,
        scale_dims: context.get_input_shape(1)?,
    };
    let gradients = differentiate_normalization(context, &layout, centering)?;
    Ok(vec![gradients.input, gradients.scale, gradients.bias])
}

/// Returns the input's shape, with length 1 on the normalized axes.
fn read_mean_variance_shape(context: &OpContext) -> Result<Shape> {
    let input_type = context.get_float_type(0)?;
    // An empty list selects all axes.
    let requested_axes = match context.get_ints("axes")?.unwrap_or(&[0, 2, 3]) {
        [] => None,
        axes => Some(axes),
    };
    let axes = normalize_axes(requested_axes, input_type.shape.rank())?;
    Ok(collapse_axes(&input_type.shape, axes))
}

fn prepare_mean_variance_norm(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let epsilon = context.get_float_or("epsilon", 1e-9)?;
    let reduced_shape = read_mean_variance_shape(context)?;
    Ok(Kernel::new(input_type.clone(), move |args| {
        let moments = compute_moments(&args[0], &reduced_shape)?;
        let factors = map_as_f64(&moments.variances, |variance| {
            (variance.sqrt() + epsilon).recip()
        });
        scale_array(&moments.centered, &factors)
    }))
}

/// The normalized element depends on its whole group, the scale and the bias. The statistics depend
/// only on the group.
fn trace_layer_norm(context: &ElementContext) -> Result<Option<Contributor>> {
    let reduced_shape = collapse_axes(context.get_input_shape(0), read_trailing_axes(&context.op)?);
    let group = context.iter_enclosing_group(&reduced_shape);
    if context.output_index > 0 {
        return Ok(select_dominant(group));
    }
    Ok(select_dominant(
        context.iter_broadcast_elements().chain(group),
    ))
}

fn trace_mean_variance_norm(context: &ElementContext) -> Result<Option<Contributor>> {
    let group = context.iter_enclosing_group(&read_mean_variance_shape(&context.op)?);
    Ok(select_dominant(
        context.iter_broadcast_elements().chain(group),
    ))
}
