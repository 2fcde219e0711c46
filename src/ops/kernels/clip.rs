//! Clip, which limits each element to an interval.

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::map_chunk;
use crate::ops::primitives::chunk::ChunkInput;
use crate::ops::primitives::number::Number;
use crate::tensor::{Dtype, Element, TensorType, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Clip", OpCategory::Elementwise, prepare_clip)
            .with_contributor_rule(trace_clip)
            .with_gradient(0..1, differentiate_clip),
    ];

/// The bounds that apply if the inputs `min` and `max` are omitted. `None` is unbounded.
#[derive(Clone, Copy)]
struct DefaultBounds {
    min: Option<f64>,
    max: Option<f64>,
}

fn prepare_clip(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..3)?;
    // Before opset 11 the bounds are F32 attributes, whose defaults are F32's limits.
    let default_dtype = if context.opset < 11 && dtype == Dtype::F64 {
        Dtype::F32
    } else {
        dtype
    };
    let largest = get_largest_finite_value(default_dtype);
    let defaults = DefaultBounds {
        min: context
            .get_float("min")?
            .or(largest.map(|largest| -largest)),
        max: context.get_float("max")?.or(largest),
    };
    context.check_scalar(1)?;
    context.check_scalar(2)?;
    let ty = context.get_input_type(0)?.clone();
    Ok(dispatch_dtype!(dtype, T => create_clip_kernel::<T>(ty, defaults)))
}

/// Returns `None` for an integer `dtype`.
fn get_largest_finite_value(dtype: Dtype) -> Option<f64> {
    match dtype {
        Dtype::F64 => Some(f64::MAX),
        Dtype::F32 => Some(f32::MAX.into()),
        Dtype::F16 => Some(half::f16::MAX.into()),
        Dtype::BF16 => Some(half::bf16::MAX.into()),
        Dtype::Fp8(fp8) => Some(fp8.decode(fp8.encode(f32::MAX.into(), true))),
        _ => None,
    }
}

fn create_clip_kernel<T: Number>(ty: TensorType, defaults: DefaultBounds) -> Kernel {
    Kernel::from_chunk_function(ty, move |inputs, start, chunk| {
        let min = get_bound(inputs[1], defaults.min).unwrap_or(T::LOWEST);
        let max = get_bound(inputs[2], defaults.max).unwrap_or(T::HIGHEST);
        map_chunk(inputs[0], start, chunk, move |value: T| {
            value.max_or_nan(min).min_or_nan(max)
        });
    })
}

fn get_bound<T: Element>(input: ChunkInput, default: Option<f64>) -> Option<T> {
    input.get_scalar().or(default.map(T::from_f64))
}

fn differentiate_clip<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let is_unchanged = context
        .get_input(0)
        .apply_binary("Equal", context.get_output());
    Ok(vec![
        is_unchanged.select(context.get_output_gradient(), 0.0),
    ])
}

/// Follows the operand that became the result. Without such a bound, it follows the clipped input.
fn trace_clip(context: &ElementContext) -> Result<Option<Contributor>> {
    let result = context.get_output_value();
    let selected = context
        .iter_broadcast_elements()
        .find(|operand| operand.value == result || operand.value.is_nan() && result.is_nan());
    Ok(selected.or(context.find_broadcast_element(0)))
}
