//! One anonymous temporary file, whose byte ranges are allocated to spools and reused once freed.

use std::fs::File;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::error::{Context, Result};

pub struct SpoolFile {
    pub file: File,
    free_list: Mutex<FreeList>,
}

#[derive(Default)]
struct FreeList {
    /// In ascending order. No range touches another one, or `end`.
    ranges: Vec<Range<u64>>,
    /// The offset after the last allocated byte.
    end: u64,
}

impl SpoolFile {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().with_path(&std::env::temp_dir())?;
        Ok(Self {
            file,
            free_list: Mutex::default(),
        })
    }

    fn lock_free_list(&self) -> MutexGuard<'_, FreeList> {
        self.free_list
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Reserves `byte_count` bytes with arbitrary contents, at the lowest offset where they fit.
    pub fn allocate_range(&self, byte_count: u64) -> Range<u64> {
        let mut free_list = self.lock_free_list();
        let Some(index) = free_list
            .ranges
            .iter()
            .position(|free| free.end - free.start >= byte_count)
        else {
            let start = free_list.end;
            free_list.end += byte_count;
            return start..free_list.end;
        };
        let start = free_list.ranges[index].start;
        free_list.ranges[index].start += byte_count;
        if free_list.ranges[index].is_empty() {
            free_list.ranges.remove(index);
        }
        start..start + byte_count
    }

    /// Frees a result of [`Self::allocate_range`], and truncates the file after the last
    /// allocated byte.
    pub fn free_range(&self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let mut free_list = self.lock_free_list();
        let mut index = free_list
            .ranges
            .partition_point(|free| free.start < range.start);
        if let Some(next) = free_list.ranges.get(index)
            && next.start == range.end
        {
            range.end = free_list.ranges.remove(index).end;
        }
        if index > 0 && free_list.ranges[index - 1].end == range.start {
            index -= 1;
            range.start = free_list.ranges.remove(index).start;
        }
        if range.end == free_list.end {
            free_list.end = range.start;
            // If truncation fails, later allocations still reuse the space.
            let _ = self.file.set_len(range.start);
        } else {
            free_list.ranges.insert(index, range);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_ranges_are_merged_and_reused() {
        let spool_file = SpoolFile::new().unwrap();
        let [first, second, third, last] =
            [10, 20, 30, 40].map(|length| spool_file.allocate_range(length));
        spool_file.free_range(first);
        spool_file.free_range(third);
        assert_eq!(spool_file.allocate_range(31), 100..131);
        spool_file.free_range(second);
        assert_eq!(spool_file.allocate_range(55), 0..55);
        assert_eq!(spool_file.allocate_range(5), 55..60);
        assert_eq!(last, 60..100);
    }
}
