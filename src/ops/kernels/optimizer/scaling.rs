//! The ops that measure gradients, and that unscale or clip them: L2Norm and ScaleGradient.

use super::operands::{read_scalar, require_float_attribute};
use crate::base::error::Result;
use crate::base::parallel::for_each_chunk;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::map_array;
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::{Array, Element, Shape, TensorType, simd};

/// The length of a parallel task. It is fixed, so that sums do not depend on the thread count.
const BLOCK_LENGTH: usize = 1 << 15;
const LANE_COUNT: usize = 16;

/// Computes the L2 norm of all elements of all inputs.
pub fn prepare_l2_norm(context: &OpContext) -> Result<Kernel> {
    let dtype = get_accumulation_dtype(context.get_float_type(0)?.dtype);
    for index in 1..context.operands.len() {
        context.get_float_type(index)?;
    }
    Ok(Kernel::new(
        TensorType::new(dtype, Shape::default()),
        |args| {
            let mut total = 0.0;
            for input in args.inputs.iter().flatten() {
                total += dispatch_float!(input.ty.dtype, T => sum_squares(input.values::<T>()));
            }
            Ok(Array::from_constant(args.get_output_type(), total.sqrt()))
        },
    ))
}

/// Sums in `f64`, in which the square of an `f32` neither overflows nor underflows.
fn sum_squares<T: Element>(values: &[T]) -> f64 {
    let mut block_sums = vec![0.0; values.len().div_ceil(BLOCK_LENGTH)];
    for_each_chunk(&mut block_sums, 1, &|block_index, sum| {
        let start = block_index * BLOCK_LENGTH;
        let block = &values[start..values.len().min(start + BLOCK_LENGTH)];
        sum[0] = simd!(sum_block_squares(block));
    });
    block_sums.iter().sum()
}

#[inline(always)]
fn sum_block_squares<T: Element>(block: &[T]) -> f64 {
    let (vectors, remainder) = block.as_chunks::<LANE_COUNT>();
    let mut lanes = [0.0; LANE_COUNT];
    for vector in vectors {
        for (lane, value) in lanes.iter_mut().zip(vector) {
            *lane += value.to_f64() * value.to_f64();
        }
    }
    for (lane, value) in lanes.iter_mut().zip(remainder) {
        *lane += value.to_f64() * value.to_f64();
    }
    lanes.iter().sum()
}

pub fn trace_l2_norm(context: &ElementContext) -> Result<Option<Contributor>> {
    let elements = (0..context.op.operands.len()).flat_map(|input_index| {
        let indices = 0..context.get_input_shape(input_index).len();
        indices.map(move |index| context.get_element(input_index, index))
    });
    Ok(select_dominant(elements))
}

/// Multiplies input 0 by the attribute `scale`. With a norm as input 1, also divides it by the
/// greater of that norm and `scale`, which clips the norm to `scale`.
pub fn prepare_scale_gradient(context: &OpContext) -> Result<Kernel> {
    let gradient_type = context.get_float_type(0)?;
    let dtype = gradient_type.dtype;
    context.check_scalar(1)?;
    let scale = require_float_attribute(context, "scale")?;
    Ok(Kernel::new(gradient_type.clone(), move |args| {
        let factor = match read_scalar(args, 1) {
            Some(norm) => scale / norm.max_or_nan(scale),
            None => scale,
        };
        if factor == 1.0 {
            return Ok(args[0].clone());
        }
        Ok(dispatch_float!(dtype, T => multiply_array(&args[0], T::from_f64(factor))))
    }))
}

fn multiply_array<T: Number>(input: &Array, factor: T) -> Array {
    map_array(input, |value: T| value.mul(factor))
}

/// The norm explains the result only if it is not finite, and the gradient's element is.
pub fn trace_scale_gradient(context: &ElementContext) -> Result<Option<Contributor>> {
    let gradient = context.get_element(0, context.element_index);
    let norm = context.find_broadcast_element(1);
    let norm_term = norm.map(|norm| norm.with_term(0.0));
    Ok(select_dominant([gradient].into_iter().chain(norm_term)))
}
