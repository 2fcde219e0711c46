//! Splits `f32` products into parallel tasks, and each task into blocks that fit the cache.

use std::ops::Range;

use super::grid::{BLOCK_DEPTH, TASK_COLUMN_COUNT, TaskGrid};
use super::microkernel::{Strip, TILE_ROW_COUNT};
use super::packing::{PanelLayout, RightOperand};
use super::prefetch::{Prefetcher, Prefetchers};
use super::vector::multiply_by_vector;
use super::view::{Accumulator, Matrix};
use crate::base::parallel::{DisjointSlice, count_threads, for_each_chunk, run_tasks};
use crate::ops::primitives::chunk::{Epilogue, apply_epilogue};
use crate::ops::primitives::copy::{Transposition, transpose_block};
use crate::ops::primitives::scratch::{CACHE_LINE_LENGTH, Scratch};
use crate::tensor::scan::split_range;
use crate::tensor::simd;

/// The number of rows of a column-major left operand that are transposed together.
const TRANSPOSED_ROW_COUNT: usize = 8 * TILE_ROW_COUNT;
/// Fewer multiplications finish before a second thread could help.
const MIN_PARALLEL_TERM_COUNT: usize = 1 << 17;

/// `accumulator + left * right`.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub accumulator: Accumulator<'a, f32>,
    pub left: Matrix<'a, f32>,
    pub right: RightOperand<'a>,
}

/// Writes `product_count` row-major products of the same shape, one after another, to `output`.
pub fn compute_products<'a>(
    output: &mut [f32],
    product_count: usize,
    epilogue: Option<Epilogue>,
    get_product: &(dyn Fn(usize) -> Product<'a> + Sync),
) {
    if output.is_empty() {
        return;
    }
    let first_product = get_product(0);
    let row_count = first_product.left.row_count;
    let column_count = first_product.right.count_columns();
    let product_length = row_count * column_count;
    assert_eq!(output.len(), product_count * product_length);
    if matches!(first_product.right, RightOperand::Strided(_)) && row_count.min(column_count) == 1 {
        for_each_chunk(output, product_length, &|start, output| {
            compute_vector_product(output, get_product(start / product_length));
        });
        apply_epilogue(output, epilogue);
        return;
    }

    let depth = first_product.left.column_count;
    let term_count = output.len().saturating_mul(depth);
    let is_parallel = term_count >= MIN_PARALLEL_TERM_COUNT;
    let thread_count = if is_parallel { count_threads() } else { 1 };
    let grid = TaskGrid::new(row_count, column_count, depth, product_count, thread_count);
    let tasks_per_product = grid.count_tasks();
    // An epilogue is slow on short pieces of rows, so it then runs after all tasks.
    let task_epilogue = epilogue.filter(|_| grid.has_whole_rows);
    let shared_output = DisjointSlice::new(output);
    let run_task = |task_index: usize| {
        let product_index = task_index / tasks_per_product;
        let product = get_product(product_index);
        assert!(product.right.count_columns() == column_count);
        let start = product_index * product_length;
        let region = grid.get_region(task_index % tasks_per_product);
        let mut task = Task {
            product,
            output: &shared_output,
            start,
            rows: region.rows.clone(),
            columns: 0..0,
            next_columns: 0..0,
        };
        for column_part in region.column_parts {
            task.columns = grid.columns.get_part(column_part);
            task.next_columns = grid.columns.get_part(column_part + 1);
            // SAFETY: the tasks of a product cover disjoint blocks of its output.
            unsafe { task.multiply_blocks() };
        }
        if let Some(epilogue) = task_epilogue {
            let first_index = start + region.rows.start * column_count;
            let end_index = start + region.rows.end * column_count;
            // SAFETY: this task has all columns of its rows.
            epilogue(first_index, unsafe {
                shared_output.get_part(first_index..end_index)
            });
        }
    };
    let task_count = product_count * tasks_per_product;
    if is_parallel {
        run_tasks(task_count, &run_task);
    } else {
        (0..task_count).for_each(run_task);
    }
    if task_epilogue.is_none() {
        apply_epilogue(output, epilogue);
    }
}

fn compute_vector_product(output: &mut [f32], product: Product) {
    let RightOperand::Strided(right) = product.right else {
        unreachable!("the products of a batch have the same kind of operands");
    };
    if right.column_count == 1 {
        multiply_by_vector(output, product.accumulator, product.left, right);
    } else {
        let accumulator = product.accumulator.transpose();
        multiply_by_vector(
            output,
            accumulator,
            right.transpose(),
            product.left.transpose(),
        );
    }
}

/// One block of the output of a product.
struct Task<'a> {
    product: Product<'a>,
    output: &'a DisjointSlice<'a, f32>,
    /// The index in `output` of the first element of the whole product.
    start: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    /// The columns of the task that usually follows on the same thread.
    next_columns: Range<usize>,
}

impl Task<'_> {
    /// # Safety
    ///
    /// Nothing else may access the elements of the product at `rows` and `columns`.
    unsafe fn multiply_blocks(&self) {
        let Product { left, right, .. } = self.product;
        let depth = left.column_count;
        let max_block_depth = if right.count_columns() > TASK_COLUMN_COUNT / 2 {
            BLOCK_DEPTH
        } else {
            2 * BLOCK_DEPTH
        };
        let block_count = depth.div_ceil(max_block_depth).max(1);
        let block_depth = depth.div_ceil(block_count);
        let get_block = |index: usize| index * block_depth..depth.min((index + 1) * block_depth);
        let mut buffer =
            Scratch::new(PanelLayout::new(block_depth, self.columns.len()).count_values());
        let mut accumulator = self.product.accumulator;
        for block_index in 0..block_count {
            let terms = get_block(block_index);
            let next_right = if block_index + 1 < block_count {
                right.create_prefetcher(get_block(block_index + 1), self.columns.clone())
            } else {
                right.create_prefetcher(get_block(0), self.next_columns.clone())
            };
            let panels = right.pack_block(terms.clone(), self.columns.clone(), &mut buffer);
            let mut prefetchers = Prefetchers {
                left: Prefetcher::default(),
                right: next_right,
            };
            self.visit_strips(left.slice_columns(terms), |row, left, next_left| {
                if let Some(next_left) = next_left {
                    prefetchers.left = Prefetcher::from_matrix(next_left);
                }
                let output_stride = right.count_columns();
                let start = self.start + row * output_stride + self.columns.start;
                let end = start + (left.row_count - 1) * output_stride + self.columns.len();
                let strip = Strip {
                    output: self.output.get_pointer(start..end),
                    output_stride,
                    column_count: self.columns.len(),
                    accumulator: accumulator.skip_to(row, self.columns.start),
                    left,
                    right: panels,
                    prefetchers: &mut prefetchers,
                };
                // SAFETY: the strip lies in this task's block, and `panels` has the rows `terms`.
                unsafe { strip.multiply_operands() };
            });
            accumulator = Accumulator::Output;
        }
    }

    /// Calls `visit` with the first row index and the rows of each strip of `left`, and with the
    /// rows to prefetch from then on.
    fn visit_strips(
        &self,
        left: Matrix<f32>,
        mut visit: impl FnMut(usize, Matrix<f32>, Option<Matrix<f32>>),
    ) {
        let get_next_rows = |rows: &Range<usize>| {
            left.slice_rows(rows.end..self.rows.end.min(rows.end + rows.len()))
        };
        if left.is_row_major() {
            for rows in split_range(self.rows.clone(), TILE_ROW_COUNT) {
                let next_rows = get_next_rows(&rows);
                visit(rows.start, left.slice_rows(rows), Some(next_rows));
            }
            return;
        }
        let depth = left.column_count;
        // The gap spreads the rows over the cache sets.
        let pitch = depth + CACHE_LINE_LENGTH;
        let mut buffer = Scratch::new(pitch * TRANSPOSED_ROW_COUNT);
        for rows in split_range(self.rows.clone(), TRANSPOSED_ROW_COUNT) {
            let transposition = Transposition {
                row_count: depth,
                column_count: rows.len(),
                input_stride: left.column_stride,
                output_stride: pitch,
            };
            if depth > 0 {
                let columns = left.slice_rows(rows.clone()).values;
                let target = &mut *buffer;
                simd!(transpose_block(columns, target, transposition));
            }
            let copied = Matrix::new(&buffer, rows.len(), pitch).slice_columns(0..depth);
            let mut next_rows = Some(get_next_rows(&rows));
            for strip_rows in split_range(0..rows.len(), TILE_ROW_COUNT) {
                let row = rows.start + strip_rows.start;
                visit(row, copied.slice_rows(strip_rows), next_rows.take());
            }
        }
    }
}
