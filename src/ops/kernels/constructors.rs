//! Kernel constructors that several families of elementwise and layout ops share.

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::{Broadcast, map_chunk};
use crate::ops::primitives::number::dispatch_float;
use crate::ops::primitives::rearrange::rearrange_array;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Dtype, Element, StridedLayout, TensorType};

/// Creates a kernel that applies `function` to each element. `Output` is the storage type of `ty`.
pub fn create_map_kernel<Input: Element, Output: Element>(
    ty: &TensorType,
    function: impl Fn(Input) -> Output + Send + Sync + 'static,
) -> Kernel {
    Kernel::from_chunk_function(ty.clone(), move |inputs, start, chunk| {
        map_chunk(inputs[0], start, chunk, &function);
    })
}

/// Prepares a unary float op whose function overwrites a slice, as the SIMD library's do.
pub fn prepare_in_place(
    context: &OpContext,
    apply_f32: fn(&mut [f32]),
    apply_f64: fn(&mut [f64]),
) -> Result<Kernel> {
    let ty = context.get_float_type(0)?;
    Ok(match ty.dtype {
        Dtype::F64 => create_in_place_kernel(ty, apply_f64),
        _ => create_in_place_kernel(ty, apply_f32),
    })
}

fn create_in_place_kernel<T: Element>(ty: &TensorType, apply: fn(&mut [T])) -> Kernel {
    Kernel::from_chunk_function(ty.clone(), move |inputs, start, chunk| {
        chunk.copy_from_slice(&inputs[0].get_values(start)[..chunk.len()]);
        apply(chunk);
    })
}

/// Prepares a unary float op with its own loop, for a `function` that the compiler can vectorize.
pub fn prepare_inlined(
    context: &OpContext,
    function: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Kernel> {
    let ty = context.get_float_type(0)?;
    Ok(dispatch_float!(ty.dtype, T => {
        create_map_kernel(ty, move |value: T| T::from_f64(function(value.to_f64())))
    }))
}

/// Prepares a unary float op that calls `function` indirectly. All such ops share one loop, which
/// keeps the binary small.
pub fn prepare_boxed(
    context: &OpContext,
    function: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Kernel> {
    let boxed: Box<dyn Fn(f64) -> f64 + Send + Sync> = Box::new(function);
    prepare_inlined(context, boxed)
}

/// Prepares a broadcasting op on two inputs, whose output has the dtype of the first.
pub fn prepare_binary<T: Element>(
    context: &OpContext,
    function: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    prepare_binary_with_dtype(context, context.get_input_type(0)?.dtype, function)
}

/// Prepares a broadcasting op on two inputs. `Input` and `Output` are the storage types.
pub fn prepare_binary_with_dtype<Input: Element, Output: Element>(
    context: &OpContext,
    output_dtype: Dtype,
    function: impl Fn(Input, Input) -> Output + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    let left_shape = &context.get_input_type(0)?.shape;
    let right_shape = &context.get_input_type(1)?.shape;
    let broadcast = Broadcast::new([left_shape, right_shape])?;
    let output_type = TensorType::new(output_dtype, broadcast.shape.clone());
    Ok(Kernel::from_chunk_function(
        output_type,
        move |inputs, start, chunk| {
            broadcast.zip_chunk(inputs[0], inputs[1], start, chunk, function);
        },
    ))
}

/// Prepares a broadcasting op on two inputs of one integer or boolean dtype.
pub fn prepare_integer_binary(
    context: &OpContext,
    function: impl Fn(i64, i64) -> i64 + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    context.get_integer_type(0)?;
    context.get_common_dtype(0..2)?;
    prepare_binary(context, function)
}

/// Creates a kernel whose output, of shape `output_dims`, is a strided `view` of the first input.
pub fn create_strided_kernel(
    dtype: Dtype,
    output_dims: &[usize],
    view: StridedLayout,
) -> Result<Kernel> {
    let output_type = create_tensor_type(dtype, output_dims)?;
    Ok(Kernel::new(output_type, move |args| {
        Ok(rearrange_array(&args[0], &view, args.get_output_type()))
    }))
}
