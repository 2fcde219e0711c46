//! The inner loop of a product: a *tile* of the output is summed in SIMD registers.
//!
//! Elements of the left operand are broadcast from where they are, so it needs no packing. A
//! *strip* is a row of tiles.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::prefetch::Prefetchers;
use super::view::{Accumulator, Matrix};
use crate::ops::primitives::scratch::CACHE_LINE_LENGTH;
use crate::tensor::scan::split_range;

pub const TILE_ROW_COUNT: usize = 6;
/// The number of terms that are summed between two prefetch instructions.
const UNROLL_COUNT: usize = 8;

/// Returns the width of a tile in vectors. Its sums take three quarters of the registers, of which
/// AVX2 has 16, and AVX-512 and Neon have 32.
#[inline(always)]
pub const fn count_tile_vectors<I: Isa>() -> usize {
    if size_of::<I::F32>() == 64 || cfg!(target_arch = "aarch64") {
        4
    } else {
        2
    }
}

#[inline(always)]
pub const fn count_lanes<I: Isa>() -> usize {
    size_of::<I::F32>() / size_of::<f32>()
}

/// Locates the rows of the right operand.
pub trait RightRows: Copy {
    /// Whether a tile may span any columns.
    const IS_CONTIGUOUS: bool;

    /// Returns the address from which the rows of the tile that starts at `column` are counted.
    fn locate_tile(&self, column: usize, tile_width: usize) -> *const f32;

    /// # Safety
    ///
    /// `row` must be less than the number of rows.
    unsafe fn get_row_offset(&self, row: usize, tile_width: usize) -> usize;
}

/// Rows that start at arbitrary offsets.
#[derive(Clone, Copy)]
struct IndexedRows<'a> {
    values: &'a [f32],
    offsets: &'a [usize],
}

impl RightRows for IndexedRows<'_> {
    const IS_CONTIGUOUS: bool = true;

    #[inline(always)]
    fn locate_tile(&self, column: usize, _: usize) -> *const f32 {
        self.values.as_ptr().wrapping_add(column)
    }

    #[inline(always)]
    unsafe fn get_row_offset(&self, row: usize, _: usize) -> usize {
        // SAFETY: the caller guarantees that `row` is in bounds.
        unsafe { *self.offsets.get_unchecked(row) }
    }
}

/// Writes `accumulator + left * right` to `output`, where row `i` of `right` starts at
/// `values[row_offsets[i]]`. The number of columns must be a multiple of [`CACHE_LINE_LENGTH`].
pub fn multiply_indexed_rows(
    output: &mut [f32],
    accumulator: Accumulator<f32>,
    left: Matrix<f32>,
    values: &[f32],
    row_offsets: &[usize],
) {
    let column_count = output.len() / left.row_count;
    let max_offset = row_offsets.iter().copied().max().unwrap_or(0);
    assert!(column_count.is_multiple_of(CACHE_LINE_LENGTH));
    assert!(row_offsets.len() == left.column_count && max_offset + column_count <= values.len());
    for rows in split_range(0..left.row_count, TILE_ROW_COUNT) {
        let strip = Strip {
            output: output[rows.start * column_count..].as_mut_ptr(),
            output_stride: column_count,
            column_count,
            accumulator: accumulator.skip_to(rows.start, 0),
            left: left.slice_rows(rows),
            right: IndexedRows {
                values,
                offsets: row_offsets,
            },
            prefetchers: &mut Prefetchers::default(),
        };
        // SAFETY: the assertions cover `right`, and `output` has `column_count` values per row.
        unsafe { strip.multiply_operands() };
    }
}

/// The product of up to [`TILE_ROW_COUNT`] rows.
pub struct Strip<'a, Right> {
    pub output: *mut f32,
    pub output_stride: usize,
    pub column_count: usize,
    pub accumulator: Accumulator<'a, f32>,
    /// Row-major.
    pub left: Matrix<'a, f32>,
    pub right: Right,
    pub prefetchers: &'a mut Prefetchers,
}

/// A strip whose pointers are known to be valid.
struct ValidStrip<'a, Right, const ROWS: usize>(Strip<'a, Right>);

impl<Right: RightRows> Strip<'_, Right> {
    /// # Safety
    ///
    /// `output` must give exclusive access to `column_count` values in each row. `right` must have
    /// a row per column of `left`, readable for `column_count` values rounded up to whole vectors.
    pub unsafe fn multiply_operands(self) {
        assert!(self.left.is_row_major());
        if let Accumulator::ColumnBias(bias) = self.accumulator {
            assert!(bias.len() >= self.column_count);
        }
        match self.left.row_count {
            1 => ValidStrip::<_, 1>(self).dispatch(),
            2 => ValidStrip::<_, 2>(self).dispatch(),
            3 => ValidStrip::<_, 3>(self).dispatch(),
            4 => ValidStrip::<_, 4>(self).dispatch(),
            5 => ValidStrip::<_, 5>(self).dispatch(),
            TILE_ROW_COUNT => ValidStrip::<_, TILE_ROW_COUNT>(self).dispatch(),
            row_count => unreachable!("a strip has {row_count} rows"),
        }
    }
}

impl<Right: RightRows, const ROWS: usize> SimdOp for ValidStrip<'_, Right, ROWS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let mut column = 0;
        // With few rows, only a wider tile has enough independent sums to hide their latency.
        if const { Right::IS_CONTIGUOUS && ROWS == 1 } {
            column = self.multiply_tiles::<I, 8>(isa, column);
        }
        if const { count_tile_vectors::<I>() == 4 || (Right::IS_CONTIGUOUS && ROWS <= 2) } {
            column = self.multiply_tiles::<I, 4>(isa, column);
            column = self.multiply_tiles::<I, 3>(isa, column);
        }
        column = self.multiply_tiles::<I, 2>(isa, column);
        self.multiply_tiles::<I, 1>(isa, column);
    }
}

impl<Right: RightRows, const ROWS: usize> ValidStrip<'_, Right, ROWS> {
    /// Computes tiles from `column` on, while their last vector has a column of the output. Returns
    /// the next column.
    #[inline(always)]
    fn multiply_tiles<I: Isa, const VECTORS: usize>(&mut self, isa: I, mut column: usize) -> usize {
        let lane_count = count_lanes::<I>();
        while column + (VECTORS - 1) * lane_count < self.0.column_count {
            let sums = self.sum_tile::<I, VECTORS>(isa, column);
            self.store_tile::<I, VECTORS>(isa, column, sums);
            column += VECTORS * lane_count;
        }
        column
    }

    #[inline(always)]
    fn sum_tile<I: Isa, const VECTORS: usize>(
        &mut self,
        isa: I,
        column: usize,
    ) -> [[I::F32; VECTORS]; ROWS] {
        let depth = self.0.left.column_count;
        let tile_width = count_tile_vectors::<I>() * count_lanes::<I>();
        let right_start = self.0.right.locate_tile(column, tile_width);
        let mut sums = [[isa.f32().splat(0.0); VECTORS]; ROWS];
        let mut left_rows = [self.0.left.values.as_ptr(); ROWS];
        for (row, start) in left_rows.iter_mut().enumerate() {
            *start = start.wrapping_add(row * self.0.left.row_stride);
        }
        let mut position = 0;
        if !Right::IS_CONTIGUOUS {
            let mut prefetcher = *self.0.prefetchers.select_most_urgent();
            while position + UNROLL_COUNT <= depth {
                prefetcher.prefetch_line(isa.f32());
                for step in 0..UNROLL_COUNT {
                    self.add_terms(isa, &mut sums, &left_rows, right_start, position + step);
                }
                position += UNROLL_COUNT;
            }
            *self.0.prefetchers.select_most_urgent() = prefetcher;
        }
        for position in position..depth {
            self.add_terms(isa, &mut sums, &left_rows, right_start, position);
        }
        sums
    }

    /// Adds the outer product of the left operand's column and the right one's row at `position`.
    #[inline(always)]
    fn add_terms<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        sums: &mut [[I::F32; VECTORS]; ROWS],
        left_rows: &[*const f32; ROWS],
        right_start: *const f32,
        position: usize,
    ) {
        let ops = isa.f32();
        let lane_count = count_lanes::<I>();
        let tile_width = count_tile_vectors::<I>() * lane_count;
        // SAFETY: `position` is a column of `left`, and therefore a row of `right`.
        let row_offset = unsafe { self.0.right.get_row_offset(position, tile_width) };
        let right_row = right_start.wrapping_add(row_offset);
        let mut vectors = [ops.splat(0.0); VECTORS];
        for (index, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: each vector has a column of the output, and whole vectors are readable.
            *vector = unsafe { ops.load_ptr(right_row.wrapping_add(index * lane_count)) };
        }
        for (row, row_sums) in sums.iter_mut().enumerate() {
            // SAFETY: `position` is a column of `left`, whose rows are contiguous.
            let factor = unsafe { *left_rows[row].wrapping_add(position) };
            let factors = ops.splat(factor);
            for index in 0..VECTORS {
                row_sums[index] = ops.mul_add(factors, vectors[index], row_sums[index]);
            }
        }
    }

    #[inline(always)]
    fn store_tile<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        column: usize,
        mut sums: [[I::F32; VECTORS]; ROWS],
    ) {
        let ops = isa.f32();
        let strip = &self.0;
        let output = strip.output.wrapping_add(column);
        let width = strip.column_count - column;
        match strip.accumulator {
            Accumulator::Zero => {}
            Accumulator::RowBias(bias) => {
                for (row_sums, &value) in sums.iter_mut().zip(&bias[..ROWS]) {
                    for sum in row_sums {
                        *sum = ops.add(*sum, ops.splat(value));
                    }
                }
            }
            // SAFETY: each row of the output has `width` values from `column` on.
            Accumulator::Output => unsafe {
                add_rows(isa, &mut sums, output, strip.output_stride, width);
            },
            // SAFETY: `multiply_operands` has checked the length of `bias`.
            Accumulator::ColumnBias(bias) => unsafe {
                add_rows(isa, &mut sums, bias[column..].as_ptr(), 0, width);
            },
        }
        let lane_count = count_lanes::<I>();
        for (row, row_sums) in sums.iter().enumerate() {
            for (index, &sum) in row_sums.iter().enumerate() {
                let target = output.wrapping_add(row * strip.output_stride + index * lane_count);
                if index + 1 < VECTORS || width >= VECTORS * lane_count {
                    // SAFETY: the whole vector lies within the row.
                    unsafe { ops.store_ptr(sum, target) };
                } else {
                    let mask = ops.first_n_mask(width - index * lane_count);
                    // SAFETY: `mask` selects the lanes within the row.
                    unsafe { ops.store_ptr_mask(sum, target, mask) };
                }
            }
        }
    }
}

/// # Safety
///
/// `ROWS` rows of `width` values must be readable from `start` on, `stride` apart. `width` must
/// reach into the last vector.
#[inline(always)]
unsafe fn add_rows<I: Isa, const VECTORS: usize, const ROWS: usize>(
    isa: I,
    sums: &mut [[I::F32; VECTORS]; ROWS],
    start: *const f32,
    stride: usize,
    width: usize,
) {
    let ops = isa.f32();
    let lane_count = count_lanes::<I>();
    for (row, row_sums) in sums.iter_mut().enumerate() {
        for (index, sum) in row_sums.iter_mut().enumerate() {
            let source = start.wrapping_add(row * stride + index * lane_count);
            let addends = if index + 1 < VECTORS || width >= VECTORS * lane_count {
                // SAFETY: the whole vector lies within the row.
                unsafe { ops.load_ptr(source) }
            } else {
                let mask = ops.first_n_mask(width - index * lane_count);
                // SAFETY: `mask` selects the lanes within the row.
                unsafe { ops.load_ptr_mask(source, mask) }
            };
            *sum = ops.add(*sum, addends);
        }
    }
}
