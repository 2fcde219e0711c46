//! The pooling ops that sum over their windows: AveragePool, its gradient, and LpPool.

use super::pooling::{Pooling, add_backward_op, list_window_elements};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::flops::count_pooling_grad_flops;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::kernels::window_attributes::AUTO_PAD;
use crate::ops::primitives::broadcast::map_as_f64;
use crate::ops::primitives::number::{Number, dispatch_float, generate_rows};
use crate::ops::primitives::window::WindowAxis;
use crate::tensor::Array;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("AveragePool", OpCategory::Pooling, prepare_average_pool)
        .with_contributor_rule(trace_window_sum)
        .with_choices(&[AUTO_PAD])
        .with_gradient(0..1, differentiate_average_pool),
    OpDefinition::new(
        "AveragePoolGrad",
        OpCategory::Gradient,
        prepare_average_pool_grad,
    )
    .with_contributor_rule(trace_average_pool_grad)
    .with_flop_rule(count_pooling_grad_flops)
    .in_domain(Domain::Internal)
    .with_choices(&[AUTO_PAD]),
    OpDefinition::new("LpPool", OpCategory::Pooling, prepare_lp_pool)
        .with_contributor_rule(trace_window_sum)
        .with_choices(&[AUTO_PAD]),
];

struct AveragePool {
    pooling: Pooling,
    counts_padding: bool,
    /// Whether the taps that `ceil_mode` adds after the padded input are counted as padding.
    counts_ceil_padding: bool,
}

impl AveragePool {
    fn new(context: &OpContext, pooling: Pooling) -> Result<Self> {
        let counts_padding = context.get_bool_or("count_include_pad", false)?;
        // The specification does not say whether `ceil_mode` pads. PyTorch exports undilated pools
        // with these attributes and does not count the taps. It has no dilated pool, for which
        // ONNX's conformance test counts them.
        let is_dilated = pooling.window.axes.iter().any(|axis| axis.dilation > 1);
        Ok(Self {
            pooling,
            counts_padding,
            counts_ceil_padding: counts_padding && is_dilated,
        })
    }

    /// Returns, for each output of a plane, the number of values that it averages.
    fn compute_divisors<T: Number>(&self) -> Vec<T> {
        let mut divisors = vec![T::ONE];
        for axis in &self.pooling.window.axes {
            for outer_divisor in std::mem::take(&mut divisors) {
                for output_index in 0..axis.output_length {
                    let tap_count = self.count_averaged_taps(axis, output_index);
                    divisors.push(outer_divisor.mul(T::from_i64(tap_count as i64)));
                }
            }
        }
        divisors
    }

    fn count_averaged_taps(&self, axis: &WindowAxis, output_index: usize) -> usize {
        if self.counts_ceil_padding {
            return axis.tap_count;
        }
        let counted_range = if self.counts_padding {
            0..axis.get_padded_length()
        } else {
            axis.padding.before..axis.padding.before + axis.input_length
        };
        let first_tap = count_taps_before(axis, output_index, counted_range.start);
        let end_tap = count_taps_before(axis, output_index, counted_range.end);
        end_tap - first_tap
    }

    fn compute_output<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let mut output = self.pooling.reduce_windows(&args[0], T::ZERO, T::add)?;
        let divisors = self.compute_divisors::<T>();
        for plane in output.chunks_mut(divisors.len()) {
            for (sum, &divisor) in plane.iter_mut().zip(&divisors) {
                *sum = sum.div(divisor);
            }
        }
        args.create_output(output)
    }

    fn compute_input_gradient<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let pooling = &self.pooling;
        let runs = pooling.window.list_runs()?;
        let stride = pooling.window.get_inner_stride();
        let divisors = self.compute_divisors::<T>();
        let length = args[0].ty.shape.len();
        let input_gradient = generate_rows(
            length,
            pooling.input_plane_length,
            4 * length,
            &|plane_index, sums| {
                let mut terms = pooling
                    .get_output_plane::<T>(&args[1], plane_index)
                    .to_vec();
                for (term, &divisor) in terms.iter_mut().zip(&divisors) {
                    *term = term.div(divisor);
                }
                sums.fill(T::ZERO);
                for run in &runs {
                    run.update_inputs(stride, sums, &terms, |sum, term| *sum = sum.add(term));
                }
            },
        );
        args.create_output(input_gradient)
    }
}

/// Counts the taps of the window at `output_index` that read before `padded_index`.
fn count_taps_before(axis: &WindowAxis, output_index: usize, padded_index: usize) -> usize {
    let distance = padded_index.saturating_sub(output_index * axis.stride);
    distance.div_ceil(axis.dilation).min(axis.tap_count)
}

fn prepare_average_pool(context: &OpContext) -> Result<Kernel> {
    let pool = AveragePool::new(context, Pooling::from_context(context)?)?;
    let dtype = context.get_float_type(0)?.dtype;
    Ok(Kernel::new(
        pool.pooling.output_type.clone(),
        move |args| dispatch_float!(dtype, T => pool.compute_output::<T>(args)),
    ))
}

fn differentiate_average_pool<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![add_backward_op(context, "AveragePoolGrad")])
}

fn prepare_average_pool_grad(context: &OpContext) -> Result<Kernel> {
    let pool = AveragePool::new(context, Pooling::from_backward_context(context)?)?;
    let dtype = pool.pooling.output_type.dtype;
    Ok(Kernel::new(
        context.get_input_type(0)?.clone(),
        move |args| dispatch_float!(dtype, T => pool.compute_input_gradient::<T>(args)),
    ))
}

fn prepare_lp_pool(context: &OpContext) -> Result<Kernel> {
    let pooling = Pooling::from_context(context)?;
    let dtype = context.get_float_type(0)?.dtype;
    let exponent = context.get_positive_int("p", Some(2))? as f64;
    Ok(Kernel::new(pooling.output_type.clone(), move |args| {
        let powers = map_as_f64(&args[0], |x| x.abs().powf(exponent));
        let sums = dispatch_float!(dtype, T => {
            args.create_output(pooling.reduce_windows(&powers, T::ZERO, T::add)?)?
        });
        Ok(map_as_f64(&sums, |sum| sum.powf(exponent.recip())))
    }))
}

fn trace_window_sum(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_dominant(list_window_elements(context)?))
}

fn trace_average_pool_grad(context: &ElementContext) -> Result<Option<Contributor>> {
    let pool = AveragePool::new(&context.op, Pooling::from_backward_context(&context.op)?)?;
    let pooling = &pool.pooling;
    let divisors = pool.compute_divisors::<f64>();
    let plane_index = context.element_index / pooling.input_plane_length;
    let input_offset = context.element_index % pooling.input_plane_length;
    let plane_start = plane_index * pooling.output_plane_length;
    let mut terms = Vec::new();
    for read in pooling.window.iter_reads()? {
        if read.input_offset == input_offset {
            let gradient = context.get_element(1, plane_start + read.output_offset);
            terms.push(gradient.scale_term(divisors[read.output_offset].recip()));
        }
    }
    Ok(select_dominant(terms))
}
