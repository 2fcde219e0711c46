//! The product of a matrix and a vector. It reads each element once, so packing would not pay.

use super::view::{Accumulator, Matrix};
use crate::base::parallel::for_each_chunk;
use crate::tensor::scan::split_range;
use crate::tensor::simd;

/// The approximate number of matrix elements that one parallel task reads.
const TASK_ELEMENT_COUNT: usize = 1 << 14;
/// A task on a column-major matrix reads runs of at least this many values.
const MIN_RUN_LENGTH: usize = 256;
/// Starting a new partial sum after this many terms keeps a long sum accurate.
const BLOCK_DEPTH: usize = 2048;

/// Writes `accumulator + matrix * vector` to `output`. `vector` has one column.
pub fn multiply_by_vector(
    output: &mut [f32],
    accumulator: Accumulator<f32>,
    matrix: Matrix<f32>,
    vector: Matrix<f32>,
) {
    let depth = matrix.column_count;
    let factors: Vec<f32> = (0..depth).map(|row| vector.get_element(row, 0)).collect();
    let min_row_count = if matrix.is_row_major() {
        1
    } else {
        MIN_RUN_LENGTH
    };
    let rows_per_task = (TASK_ELEMENT_COUNT / depth.max(1)).max(min_row_count);
    for_each_chunk(output, rows_per_task, &|first_row, sums| {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = accumulator.get_element(first_row + index, 0, *sum);
        }
        let rows = matrix.slice_rows(first_row..first_row + sums.len());
        for terms in split_range(0..depth, BLOCK_DEPTH) {
            let block = rows.slice_columns(terms.clone());
            let factors = &factors[terms];
            if block.is_row_major() {
                simd!(for (row, sum) in sums.iter_mut().enumerate() {
                    *sum += compute_dot_product(block.get_row(row), factors);
                });
            } else {
                simd!(add_scaled_rows(sums, block.transpose(), factors));
            }
        }
    });
}

#[inline(always)]
fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    const LANE_COUNT: usize = 16;
    let (left_vectors, left_remainder) = left.as_chunks::<LANE_COUNT>();
    let (right_vectors, right_remainder) = right.as_chunks::<LANE_COUNT>();
    let mut lanes = [0.0; LANE_COUNT];
    for (left_vector, right_vector) in left_vectors.iter().zip(right_vectors) {
        for lane in 0..LANE_COUNT {
            lanes[lane] += left_vector[lane] * right_vector[lane];
        }
    }
    let mut sum = lanes.into_iter().reduce(|a, b| a + b).unwrap_or_default();
    for (x, y) in left_remainder.iter().zip(right_remainder) {
        sum += x * y;
    }
    sum
}

#[inline(always)]
fn add_scaled_rows(sums: &mut [f32], rows: Matrix<f32>, factors: &[f32]) {
    let mut partial_sums = vec![0.0; sums.len()];
    for (row, factor) in factors.iter().enumerate() {
        for (sum, value) in partial_sums.iter_mut().zip(rows.get_row(row)) {
            *sum += factor * value;
        }
    }
    for (sum, partial_sum) in sums.iter_mut().zip(partial_sums) {
        *sum += partial_sum;
    }
}
