//! The axes that a reducing op removes, and the type that remains.

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::shapes::{create_tensor_type, normalize_axes};
use crate::tensor::{Dtype, TensorType};

/// Returns the axes that a Reduce op reduces.
pub fn read_reduced_axes(context: &OpContext) -> Result<Vec<usize>> {
    let axes = context
        .get_ints_or_input("axes", 1)?
        .filter(|axes| !axes.is_empty());
    if axes.is_none() && context.get_bool_or("noop_with_empty_axes", false)? {
        return Ok(Vec::new());
    }
    normalize_axes(axes, context.get_input_type(0)?.shape.rank())
}

/// Removes `axes` from the shape of the first input, or sets them to 1 if `keepdims` is set.
pub fn infer_reduced_type(context: &OpContext, axes: &[usize], dtype: Dtype) -> Result<TensorType> {
    let input_shape = &context.get_input_type(0)?.shape;
    let keeps_dims = context.get_bool_or("keepdims", true)?;
    let mut dims = Vec::new();
    for (axis, &length) in input_shape.iter().enumerate() {
        if !axes.contains(&axis) {
            dims.push(length);
        } else if keeps_dims {
            dims.push(1);
        }
    }
    create_tensor_type(dtype, &dims)
}
