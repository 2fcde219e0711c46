//! Copies of an array with its elements in another order.

use super::copy::{Transposition, transpose_block};
use super::number::{Number, generate_chunks, generate_rows};
use super::scratch::CACHE_LINE_LENGTH;
use crate::base::error::Result;
use crate::ops::shapes::{resize_axis, split_at_axis};
use crate::tensor::{
    Array, Element, Shape, StridedLayout, TensorType, check_allocation, compute_row_major_strides,
    dispatch_dtype, simd,
};

/// The index for which [`take_slices`] writes the fill value.
pub const FILL_INDEX: usize = usize::MAX;

/// Copies the elements of a strided `view` of `values`, in row-major order.
pub fn gather_strided<T: Element>(values: &[T], view: &StridedLayout) -> Vec<T> {
    if let Some(adjacent_line_count) = view.count_adjacent_lines()
        && view.len() > 0
    {
        return gather_transposed(values, view, adjacent_line_count);
    }
    generate_chunks(view.len(), 1, 0, &|start, chunk| {
        view.gather_values(values, start, chunk)
    })
}

/// Copies several adjacent lines at a time, so that all of each cache line is used.
fn gather_transposed<T: Element>(
    values: &[T],
    view: &StridedLayout,
    adjacent_line_count: usize,
) -> Vec<T> {
    let line_length = view.line_length();
    let granularity = CACHE_LINE_LENGTH * line_length;
    generate_chunks(view.len(), granularity, 2 * view.len(), &|start, chunk| {
        let mut offset = 0;
        while let Some((first_index, _)) =
            view.iter_lines(start + offset, chunk.len() - offset).next()
        {
            let line_index = (start + offset) / line_length % adjacent_line_count;
            let remaining_line_count = (chunk.len() - offset) / line_length;
            let transposition = Transposition {
                row_count: line_length,
                column_count: remaining_line_count.min(adjacent_line_count - line_index),
                input_stride: view.inner_stride() as usize,
                output_stride: line_length,
            };
            simd!(transpose_block(
                &values[first_index..],
                &mut chunk[offset..],
                transposition
            ));
            offset += transposition.column_count * line_length;
        }
    })
}

/// Returns a `view` of `input` as an array. A view of all elements in order shares their storage.
pub fn rearrange_array(input: &Array, view: &StridedLayout, output_type: TensorType) -> Array {
    let element_count = input.ty.shape.len();
    let is_identity = view.len() == element_count
        && view.inner_stride() == 1
        && view.iter_lines(0, element_count).next() == Some((0, element_count));
    if is_identity {
        return input.with_type(output_type);
    }
    let dtype = output_type.dtype;
    dispatch_dtype!(dtype, T => Array::new(output_type, gather_strided::<T>(input.values(), view)))
}

/// Returns the view of a row-major array whose axis `i` is the array's axis `permutation[i]`.
pub fn create_permuted_view(dims: &[usize], permutation: &[usize]) -> StridedLayout {
    let strides = compute_row_major_strides(dims);
    StridedLayout::new(
        0,
        permutation.iter().map(|&axis| (dims[axis], strides[axis])),
    )
}

pub fn permute_axes(input: &Array, permutation: &[usize]) -> Array {
    let output_dims: Vec<usize> = permutation
        .iter()
        .map(|&axis| input.ty.shape[axis])
        .collect();
    let output_type = TensorType::new(input.ty.dtype, Shape::new_unchecked(&output_dims));
    let view = create_permuted_view(&input.ty.shape, permutation);
    rearrange_array(input, &view, output_type)
}

/// Returns the slices of `input` at `indices` along `axis`.
///
/// [`FILL_INDEX`] selects `fill`, a scalar with the storage type of `input` that defaults to zero.
pub fn take_slices(
    input: &Array,
    axis: usize,
    indices: &[usize],
    fill: Option<&Array>,
) -> Result<Array> {
    let output_type = resize_axis(&input.ty, axis, indices.len())?;
    check_allocation(Array::count_memory_bytes(&output_type))?;
    Ok(dispatch_dtype!(input.ty.dtype, T => {
        copy_slices::<T>(input, axis, indices, fill, output_type)
    }))
}

fn copy_slices<T: Number>(
    input: &Array,
    axis: usize,
    indices: &[usize],
    fill: Option<&Array>,
    output_type: TensorType,
) -> Array {
    let fill = fill.map_or(T::ZERO, |fill| fill.values()[0]);
    let [_, axis_length, slice_size] = split_at_axis(&input.ty.shape, axis);
    let input_row_size = axis_length * slice_size;
    let output_row_size = indices.len() * slice_size;
    let values = generate_rows(
        output_type.shape.len(),
        output_row_size,
        0,
        &|row_index, row| {
            let input_row = &input.values::<T>()[row_index * input_row_size..][..input_row_size];
            if slice_size == 1 {
                for (output, &index) in row.iter_mut().zip(indices) {
                    *output = input_row.get(index).copied().unwrap_or(fill);
                }
                return;
            }
            for (slice, &index) in row.chunks_mut(slice_size).zip(indices) {
                if index == FILL_INDEX {
                    slice.fill(fill);
                } else {
                    slice.copy_from_slice(&input_row[index * slice_size..][..slice_size]);
                }
            }
        },
    );
    Array::new(output_type, values)
}
