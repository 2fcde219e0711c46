//! Index, axis and type arithmetic that kernels share.

use crate::base::error::{Result, ensure, invalid};
use crate::tensor::{Dtype, Shape, TensorType};

/// Converts `index` in `-axis_length..axis_length` to a non-negative index.
pub fn normalize_index(index: i64, axis_length: usize) -> Result<usize> {
    let normalized = if index < 0 {
        index + axis_length as i64
    } else {
        index
    };
    ensure!(
        (0..axis_length as i64).contains(&normalized),
        "index {index} is outside an axis of length {axis_length}"
    );
    Ok(normalized as usize)
}

pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    normalize_index(axis, rank).map_err(|_| invalid!("there is no axis {axis} at rank {rank}"))
}

/// Normalizes `requested_axes`, and fails on a duplicate. `None` selects every axis.
pub fn normalize_axes(requested_axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(requested_axes) = requested_axes else {
        return Ok((0..rank).collect());
    };
    let mut axes = Vec::new();
    for &axis in requested_axes {
        let axis = normalize_axis(axis, rank)?;
        ensure!(!axes.contains(&axis), "axis {axis} is given twice");
        axes.push(axis);
    }
    Ok(axes)
}

pub fn create_tensor_type(dtype: Dtype, dims: &[usize]) -> Result<TensorType> {
    Ok(TensorType::new(dtype, Shape::new(dims)?))
}

/// Returns `ty` with the length of `axis` set to `len`.
pub fn resize_axis(ty: &TensorType, axis: usize, len: usize) -> Result<TensorType> {
    create_tensor_type(
        ty.dtype,
        &[&ty.shape[..axis], &[len], &ty.shape[axis + 1..]].concat(),
    )
}

/// Returns the product of the dimensions before `axis`, its length, and the product after it.
pub fn split_at_axis(dims: &[usize], axis: usize) -> [usize; 3] {
    [
        dims[..axis].iter().product(),
        dims[axis],
        dims[axis + 1..].iter().product(),
    ]
}
