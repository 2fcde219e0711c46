//! Normalizations that divide by a magnitude: LpNormalization and LRN (local response).

use std::ops::Range;

use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::zip_arrays;
use crate::ops::primitives::lines::{LineLayout, map_lines};
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::ops::primitives::reduction::{collapse_axes, reduce_l1, reduce_l2};
use crate::tensor::Array;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new(
        "LpNormalization",
        OpCategory::Normalization,
        prepare_lp_norm,
    )
    .with_contributor_rule(trace_lp_norm),
    OpDefinition::new(
        "LRN",
        OpCategory::Normalization,
        prepare_local_response_norm,
    )
    .with_contributor_rule(trace_local_response_norm),
];

fn prepare_lp_norm(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let order = context.get_positive_int("p", Some(2))?;
    ensure!(order <= 2, "p must be 1 or 2");
    let compute_norms = if order == 1 { reduce_l1 } else { reduce_l2 };
    let reduced_shape = collapse_axes(&input_type.shape, [context.get_axis(-1)?]);
    Ok(Kernel::new(input_type.clone(), move |args| {
        let norms = compute_norms(&args[0], &reduced_shape);
        dispatch_float!(norms.ty.dtype, T => zip_arrays(&args[0], &norms, divide_or_zero::<T>))
    }))
}

#[inline(always)]
fn divide_or_zero<T: Number>(value: T, divisor: T) -> T {
    if divisor == T::ZERO {
        T::ZERO
    } else {
        value.div(divisor)
    }
}

struct LocalResponseNorm {
    /// The number of adjacent channels whose squares are summed.
    window_size: usize,
    alpha: f64,
    beta: f64,
    bias: f64,
}

fn prepare_local_response_norm(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let norm = LocalResponseNorm {
        window_size: context.get_positive_int("size", None)?,
        alpha: context.get_float_or("alpha", 1e-4)?,
        beta: context.get_float_or("beta", 0.75)?,
        bias: context.get_float_or("bias", 1.0)?,
    };
    ensure!(
        input_type.shape.rank() >= 2,
        "the input must have a channel axis"
    );
    Ok(Kernel::new(input_type.clone(), move |args| {
        dispatch_float!(args[0].ty.dtype, T => {
            args.create_output(norm.normalize::<T>(&args[0]))
        })
    }))
}

impl LocalResponseNorm {
    fn normalize<T: Number>(&self, input: &Array) -> Vec<T> {
        let &Self {
            window_size,
            alpha,
            beta,
            bias,
        } = self;
        let layout = LineLayout::from_axis(&input.ty.shape, 1);
        map_lines(
            input.values::<T>(),
            layout,
            layout.line_length,
            &|channels, output| {
                for (index, element) in output.iter_mut().enumerate() {
                    let window = get_channel_window(index, window_size, channels.len());
                    let square_sum: f64 = channels[window].iter().map(|x| x.to_f64().powi(2)).sum();
                    let divisor = (bias + alpha / window_size as f64 * square_sum).powf(beta);
                    *element = T::from_f64(channels[index].to_f64() / divisor);
                }
            },
        )
    }
}

fn trace_lp_norm(context: &ElementContext) -> Result<Option<Contributor>> {
    let reduced_shape = collapse_axes(context.get_input_shape(0), [context.op.get_axis(-1)?]);
    let line = context.iter_enclosing_group(&reduced_shape);
    Ok(select_dominant(
        context.iter_broadcast_elements().chain(line),
    ))
}

fn trace_local_response_norm(context: &ElementContext) -> Result<Option<Contributor>> {
    let shape = context.get_input_shape(0);
    let window_size = context.op.get_positive_int("size", None)?;
    let window = get_channel_window(context.get_output_coordinates()[1], window_size, shape[1]);
    let channels = context.iter_enclosing_group(&collapse_axes(shape, [1]));
    let neighbors = channels.take(window.end).skip(window.start);
    Ok(select_dominant(
        context.iter_broadcast_elements().chain(neighbors),
    ))
}

/// Returns the channels whose squares normalize `channel`.
fn get_channel_window(channel: usize, window_size: usize, channel_count: usize) -> Range<usize> {
    let start = channel.saturating_sub((window_size - 1) / 2);
    start..channel_count.min(channel + window_size / 2 + 1)
}
