//! Reductions of an array over some of its axes.
//!
//! Each takes a `reduced_shape`: the shape of the input, with length 1 on the reduced axes.

use std::convert::identity;

use super::broadcast::{map_array, map_as_f64, zip_arrays};
use super::convert::convert_dtype;
use super::number::{Number, dispatch_float, fold_lanes, generate_chunks, generate_rows};
use crate::base::error::Result;
use crate::tensor::{Array, Dtype, Element, Shape, TensorType, dispatch_dtype, simd};

/// Starting a new partial result after this many rows keeps a long sum accurate.
const BLOCK_ROW_COUNT: usize = 2048;

/// Returns `dims` with length 1 on `axes`.
pub fn collapse_axes(dims: &[usize], axes: impl IntoIterator<Item = usize>) -> Shape {
    let mut dims = dims.to_vec();
    for axis in axes {
        dims[axis] = 1;
    }
    Shape::new_unchecked(&dims)
}

/// Returns the dtype in which kernels reduce floats of `dtype`.
///
/// Gradient rules use it too, because F16 represents neither a large count nor a small epsilon.
pub fn get_accumulation_dtype(dtype: Dtype) -> Dtype {
    if dtype == Dtype::F64 {
        Dtype::F64
    } else {
        Dtype::F32
    }
}

/// Returns the lowest value of `dtype`, which is negative infinity for a float.
pub fn get_lowest_value<T: Number>(dtype: Dtype) -> T {
    match dtype.get_integer_bounds() {
        Some((lowest, _)) => T::from_f64(lowest as f64),
        None => T::LOWEST,
    }
}

fn get_highest_value<T: Number>(dtype: Dtype) -> T {
    match dtype.get_integer_bounds() {
        Some((_, highest)) => T::from_f64(highest as f64),
        None => T::HIGHEST,
    }
}

pub fn reduce_sum(input: &Array, reduced_shape: &Shape) -> Array {
    dispatch_dtype!(input.ty.dtype, T => {
        map_reduce(input, reduced_shape, T::ZERO, identity, T::add)
    })
}

pub fn reduce_sum_square(input: &Array, reduced_shape: &Shape) -> Array {
    dispatch_dtype!(input.ty.dtype, T => {
        map_reduce(input, reduced_shape, T::ZERO, |x| x.mul(x), T::add)
    })
}

pub fn reduce_l1(input: &Array, reduced_shape: &Shape) -> Array {
    dispatch_dtype!(input.ty.dtype, T => {
        map_reduce(input, reduced_shape, T::ZERO, T::absolute, T::add)
    })
}

pub fn reduce_l2(input: &Array, reduced_shape: &Shape) -> Array {
    map_as_f64(&reduce_sum_square(input, reduced_shape), f64::sqrt)
}

pub fn reduce_product(input: &Array, reduced_shape: &Shape) -> Array {
    dispatch_dtype!(input.ty.dtype, T => map_reduce(input, reduced_shape, T::ONE, identity, T::mul))
}

pub fn reduce_mean(input: &Array, reduced_shape: &Shape) -> Array {
    divide_by_term_count(&reduce_sum(input, reduced_shape), input)
}

pub fn reduce_mean_square(input: &Array, reduced_shape: &Shape) -> Array {
    divide_by_term_count(&reduce_sum_square(input, reduced_shape), input)
}

pub fn reduce_max(input: &Array, reduced_shape: &Shape) -> Array {
    dispatch_dtype!(input.ty.dtype, T => {
        let lowest = get_lowest_value::<T>(input.ty.dtype);
        map_reduce(input, reduced_shape, lowest, identity, T::max_or_nan)
    })
}

pub fn reduce_min(input: &Array, reduced_shape: &Shape) -> Array {
    dispatch_dtype!(input.ty.dtype, T => {
        let highest = get_highest_value::<T>(input.ty.dtype);
        map_reduce(input, reduced_shape, highest, identity, T::min_or_nan)
    })
}

pub fn reduce_log_sum(input: &Array, reduced_shape: &Shape) -> Array {
    map_as_f64(&reduce_sum(input, reduced_shape), f64::ln)
}

pub fn reduce_log_sum_exp(input: &Array, reduced_shape: &Shape) -> Result<Array> {
    let floats = if input.ty.dtype.is_float() {
        input.clone()
    } else {
        convert_dtype(input, Dtype::F64)
    };
    let dtype = floats.ty.dtype;
    // Subtracting the maximum keeps the exponentials from overflowing.
    let maxima = reduce_max(&floats, reduced_shape);
    let shifts = map_as_f64(
        &maxima,
        |maximum| if maximum.is_finite() { maximum } else { 0.0 },
    );
    let shifted = dispatch_float!(dtype, T => zip_arrays(&floats, &shifts, T::sub))?;
    let logarithms = reduce_log_sum(&map_as_f64(&shifted, f64::exp), reduced_shape);
    let output = dispatch_float!(dtype, T => zip_arrays(&logarithms, &shifts, T::add))?;
    Ok(convert_dtype(&output, input.ty.dtype))
}

/// Divides each of `sums` by the number of elements of `input` that it covers.
fn divide_by_term_count(sums: &Array, input: &Array) -> Array {
    let term_count = (input.ty.shape.len() / sums.ty.shape.len().max(1)) as i64;
    dispatch_dtype!(input.ty.dtype, T => map_array(sums, |sum: T| sum.div(T::from_i64(term_count))))
}

/// Combines the mapped elements, for one range of adjacent axes at a time, from the last.
fn map_reduce<T: Number>(
    input: &Array,
    reduced_shape: &Shape,
    initial: T,
    map: impl Fn(T) -> T + Sync,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) -> Array {
    let dims = &input.ty.shape;
    let output_type = TensorType::new(input.ty.dtype, reduced_shape.clone());
    if dims.contains(&0) {
        return Array::new(output_type, vec![initial; reduced_shape.len()]);
    }
    let last_reduced_axis = (0..dims.rank()).rfind(|&axis| dims[axis] != reduced_shape[axis]);
    let end_axis = last_reduced_axis.map_or(0, |axis| axis + 1);
    let last_retained_axis = (0..end_axis).rfind(|&axis| reduced_shape[axis] != 1);
    let start_axis = last_retained_axis.map_or(0, |axis| axis + 1);

    let term_count: usize = dims[start_axis..end_axis].iter().product();
    let inner_length: usize = dims[end_axis..].iter().product();
    let values = if inner_length == 1 {
        reduce_rows(input.values(), term_count, initial, map, combine)
    } else {
        reduce_columns(
            input.values(),
            term_count,
            inner_length,
            initial,
            map,
            combine,
        )
    };
    if values.len() == reduced_shape.len() {
        return Array::new(output_type, values);
    }
    let partial_type = TensorType::new(input.ty.dtype, collapse_axes(dims, start_axis..end_axis));
    map_reduce(
        &Array::new(partial_type, values),
        reduced_shape,
        initial,
        identity,
        combine,
    )
}

/// Reduces each row of `row_length` contiguous values to one value.
fn reduce_rows<T: Number>(
    values: &[T],
    row_length: usize,
    initial: T,
    map: impl Fn(T) -> T + Sync,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) -> Vec<T> {
    generate_chunks(
        values.len() / row_length,
        1,
        values.len(),
        &|first_row, output| {
            let rows = values[first_row * row_length..].chunks(row_length);
            simd!(for (result, row) in output.iter_mut().zip(rows) {
                *result = fold_lanes(row, initial, &map, combine);
            });
        },
    )
}

/// Reduces each contiguous matrix of `row_count` by `column_count` values to one row.
fn reduce_columns<T: Number>(
    values: &[T],
    row_count: usize,
    column_count: usize,
    initial: T,
    map: impl Fn(T) -> T + Sync,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) -> Vec<T> {
    let matrix_length = row_count * column_count;
    generate_rows(
        values.len() / row_count,
        column_count,
        values.len(),
        &|matrix_index, output| {
            let matrix = &values[matrix_index * matrix_length..][..matrix_length];
            let mut partial_results = Vec::new();
            output.fill(initial);
            for (block_index, block) in matrix.chunks(BLOCK_ROW_COUNT * column_count).enumerate() {
                let results = if block_index == 0 {
                    &mut *output
                } else {
                    partial_results.clear();
                    partial_results.resize(column_count, initial);
                    &mut partial_results
                };
                simd!(for row in block.chunks(column_count) {
                    for (result, &value) in results.iter_mut().zip(row) {
                        *result = combine(*result, map(value));
                    }
                });
                for (result, &partial_result) in output.iter_mut().zip(&partial_results) {
                    *result = combine(*result, partial_result);
                }
            }
        },
    )
}
