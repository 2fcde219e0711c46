//! Copies whole blocks of an array along one axis.

use std::ops::Range;

use crate::base::error::{Result, ensure};
use crate::ops::shapes::{create_tensor_type, split_at_axis};
use crate::tensor::{Array, Element, Shape, TensorType, dispatch_dtype};

pub fn remove_axis(ty: &TensorType, axis: usize) -> TensorType {
    let dims = [&ty.shape[..axis], &ty.shape[axis + 1..]].concat();
    TensorType::new(ty.dtype, Shape::new_unchecked(&dims))
}

pub fn insert_axis(ty: &TensorType, axis: usize, length: usize) -> Result<TensorType> {
    let dims = [&ty.shape[..axis], &[length], &ty.shape[axis..]].concat();
    create_tensor_type(ty.dtype, &dims)
}

/// Returns the `indices` of `array` along `axis`, as an array of type `ty`.
pub fn select_range(array: &Array, axis: usize, indices: Range<usize>, ty: TensorType) -> Array {
    dispatch_dtype!(ty.dtype, T => Array::new(ty, copy_range::<T>(array, axis, indices)))
}

/// Returns `index` of `array` along `axis`, without that axis.
pub fn select_index(array: &Array, axis: usize, index: usize) -> Array {
    select_range(array, axis, index..index + 1, remove_axis(&array.ty, axis))
}

fn copy_range<T: Element>(array: &Array, axis: usize, indices: Range<usize>) -> Vec<T> {
    let [outer_count, axis_length, inner_length] = split_at_axis(&array.ty.shape, axis);
    let mut values = Vec::with_capacity(outer_count * indices.len() * inner_length);
    for block in array.values().chunks((axis_length * inner_length).max(1)) {
        values.extend_from_slice(&block[indices.start * inner_length..indices.end * inner_length]);
    }
    values
}

/// Joins `arrays` along `axis` of `ty`. The dimensions before `axis` must be those of each array.
pub fn join_arrays(arrays: &[Array], axis: usize, ty: TensorType) -> Array {
    let outer_count = match ty.shape.len() {
        0 => 0,
        _ => ty.shape[..axis].iter().product(),
    };
    dispatch_dtype!(ty.dtype, T => Array::new(ty, interleave_blocks::<T>(arrays, outer_count)))
}

/// Stacks `arrays`, which must all be of `element_type`, along a new `axis`.
pub fn stack_arrays(arrays: &[Array], element_type: &TensorType, axis: usize) -> Result<Array> {
    ensure!(
        !element_type.shape.is_container() && arrays.iter().all(|array| array.ty == *element_type),
        "the stacked values must all be tensors of one type, and the first is {element_type}"
    );
    let ty = insert_axis(element_type, axis, arrays.len())?;
    Ok(join_arrays(arrays, axis, ty))
}

fn interleave_blocks<T: Element>(arrays: &[Array], outer_count: usize) -> Vec<T> {
    let mut values = Vec::with_capacity(arrays.iter().map(|array| array.ty.shape.len()).sum());
    for outer_index in 0..outer_count {
        for array in arrays {
            let source = array.values::<T>();
            let block_length = source.len() / outer_count;
            values.extend_from_slice(&source[outer_index * block_length..][..block_length]);
        }
    }
    values
}
