//! Divides the output of a product among parallel tasks.

use std::ops::Range;

use super::microkernel::TILE_ROW_COUNT;
use super::packing::get_panel_width;
use crate::ops::primitives::partition::Partition;

/// The usual size of a block of the right operand, which stays in the L2 cache.
pub const BLOCK_DEPTH: usize = 384;
pub const TASK_COLUMN_COUNT: usize = 128;
const MAX_TASK_ROW_COUNT: usize = 768;
/// With this many tasks per thread, a slow core delays the others only a little.
const TASKS_PER_THREAD: usize = 4;
/// A task packs its columns of the right operand, which fewer rows would not repay.
const MIN_TASK_ROW_COUNT: usize = 128;

pub struct TaskGrid {
    rows: Partition,
    pub columns: Partition,
    /// Whether a task covers all parts of the columns, and not just one.
    pub has_whole_rows: bool,
}

/// The outputs of one task.
pub struct Region {
    pub rows: Range<usize>,
    pub column_parts: Range<usize>,
}

impl TaskGrid {
    pub fn new(
        row_count: usize,
        column_count: usize,
        depth: usize,
        product_count: usize,
        thread_count: usize,
    ) -> Self {
        // A shallow product is bound by its stores, which are faster in long rows.
        let max_column_count = TASK_COLUMN_COUNT * (BLOCK_DEPTH / depth.max(1)).clamp(1, 4);
        let mut rows = Partition::new(row_count, TILE_ROW_COUNT, MAX_TASK_ROW_COUNT);
        let mut columns = Partition::new(column_count, get_panel_width(), max_column_count);
        // Splitting the longer axis makes the threads share the smaller operand.
        let splits_rows = row_count > column_count;
        let target_count = (TASKS_PER_THREAD * thread_count).div_ceil(product_count);
        if thread_count > 1 && target_count > 1 {
            if splits_rows {
                rows.split_further(target_count.min(row_count / MIN_TASK_ROW_COUNT));
                rows.balance_parts(product_count, thread_count);
            } else {
                columns.balance_parts(product_count * rows.part_count, thread_count);
                if product_count * rows.part_count * columns.part_count < thread_count {
                    rows.balance_parts(product_count * columns.part_count, thread_count);
                }
            }
        }
        let has_enough_tasks = product_count * rows.part_count >= thread_count;
        Self {
            has_whole_rows: columns.part_count == 1 || (splits_rows && has_enough_tasks),
            rows,
            columns,
        }
    }

    pub fn count_tasks(&self) -> usize {
        if self.has_whole_rows {
            self.rows.part_count
        } else {
            self.rows.part_count * self.columns.part_count
        }
    }

    pub fn get_region(&self, task_index: usize) -> Region {
        let part_count = self.columns.part_count;
        if self.has_whole_rows {
            return Region {
                rows: self.rows.get_part(task_index),
                column_parts: 0..part_count,
            };
        }
        let column_part = task_index % part_count;
        Region {
            rows: self.rows.get_part(task_index / part_count),
            column_parts: column_part..column_part + 1,
        }
    }
}
