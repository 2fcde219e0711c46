//! Divides an axis among parallel tasks.

use std::ops::Range;

/// A division of `0..length` into nearly equal parts, at multiples of `granularity`.
pub struct Partition {
    length: usize,
    granularity: usize,
    pub part_count: usize,
}

impl Partition {
    /// `max_part_length` must be a multiple of `granularity`.
    pub fn new(length: usize, granularity: usize, max_part_length: usize) -> Self {
        Self {
            length,
            granularity,
            part_count: length.div_ceil(max_part_length),
        }
    }

    fn count_units(&self) -> usize {
        self.length.div_ceil(self.granularity)
    }

    pub fn split_further(&mut self, min_part_count: usize) {
        self.part_count = self.part_count.max(min_part_count).min(self.count_units());
    }

    /// Adds parts until `task_factor` times their number is a multiple of `thread_count`.
    pub fn balance_parts(&mut self, task_factor: usize, thread_count: usize) {
        let task_count = (self.part_count * task_factor).next_multiple_of(thread_count);
        self.part_count = task_count.div_ceil(task_factor).min(self.count_units());
    }

    /// Returns an empty range past the last part.
    pub fn get_part(&self, index: usize) -> Range<usize> {
        let get_start = |index: usize| {
            let unit_index = index * self.count_units() / self.part_count;
            self.length.min(unit_index * self.granularity)
        };
        get_start(index)..get_start(index + 1)
    }
}
