//! Loads the next block of an operand into the cache, while the current block is multiplied.

use rten_simd::ops::BitOps;

use super::view::Matrix;
use crate::ops::primitives::scratch::CACHE_LINE_LENGTH;

/// A cursor over the cache lines of equally spaced rows. It never dereferences its pointers.
#[derive(Clone, Copy, Default)]
pub struct Prefetcher {
    address: *const f32,
    row_end: *const f32,
    row_length: usize,
    row_stride: usize,
    remaining_row_count: usize,
}

impl Prefetcher {
    pub fn new(values: &[f32], row_count: usize, row_length: usize, row_stride: usize) -> Self {
        if row_count > 1 && row_length == row_stride {
            return Self::new(values, 1, row_count * row_length, 0);
        }
        let misalignment = values.as_ptr().addr() / size_of::<f32>() % CACHE_LINE_LENGTH;
        let address = values.as_ptr().wrapping_sub(misalignment);
        Self {
            address,
            row_end: address.wrapping_add(row_length + misalignment),
            row_length: row_length + misalignment,
            row_stride,
            remaining_row_count: if row_length == 0 { 0 } else { row_count },
        }
    }

    pub fn from_matrix(matrix: Matrix<f32>) -> Self {
        let rows = if matrix.is_row_major() {
            matrix
        } else {
            matrix.transpose()
        };
        Self::new(
            rows.values,
            rows.row_count,
            rows.column_count,
            rows.row_stride,
        )
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.remaining_row_count == 0
    }

    #[inline(always)]
    pub fn prefetch_line(&mut self, ops: impl BitOps<f32>) {
        if self.is_finished() {
            return;
        }
        ops.prefetch(self.address);
        self.address = self.address.wrapping_add(CACHE_LINE_LENGTH);
        if self.address >= self.row_end {
            self.remaining_row_count -= 1;
            self.row_end = self.row_end.wrapping_add(self.row_stride);
            self.address = self.row_end.wrapping_sub(self.row_length);
        }
    }
}

/// The next blocks of both operands. The left one is needed sooner.
#[derive(Default)]
pub struct Prefetchers {
    pub left: Prefetcher,
    pub right: Prefetcher,
}

impl Prefetchers {
    #[inline(always)]
    pub fn select_most_urgent(&mut self) -> &mut Prefetcher {
        if self.left.is_finished() {
            &mut self.right
        } else {
            &mut self.left
        }
    }
}
