//! Copies a right operand to *panels*: blocks of columns as wide as a tile, each stored row by row.

use std::ops::Range;
use std::sync::LazyLock;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::microkernel::{RightRows, count_lanes, count_tile_vectors};
use super::prefetch::Prefetcher;
use super::view::Matrix;
use crate::base::parallel::for_each_chunk;
use crate::ops::primitives::copy::{Transposition, transpose_block};
use crate::ops::primitives::scratch::CACHE_LINE_LENGTH;
use crate::tensor::allocate_buffer;
use crate::tensor::scan::split_range;

/// The widths that the instruction set of this CPU determines.
#[derive(Clone, Copy)]
struct SimdWidths {
    vector: usize,
    panel: usize,
}

struct GetSimdWidths;

impl SimdOp for GetSimdWidths {
    type Output = SimdWidths;

    fn eval<I: Isa>(self, _: I) -> SimdWidths {
        SimdWidths {
            vector: count_lanes::<I>(),
            panel: count_tile_vectors::<I>() * count_lanes::<I>(),
        }
    }
}

static SIMD_WIDTHS: LazyLock<SimdWidths> = LazyLock::new(|| GetSimdWidths.dispatch());

pub fn get_panel_width() -> usize {
    SIMD_WIDTHS.panel
}

/// The copy of one SIMD vector from a row of the source to the same row of a panel.
///
/// It may include values past the intended ones. Copies that run in order, row by row, overwrite
/// that excess.
pub struct VectorCopy {
    pub source_offset: usize,
    pub target_offset: usize,
}

/// The positions of a packed matrix's elements.
#[derive(Clone, Copy)]
pub struct PanelLayout {
    row_count: usize,
    column_count: usize,
    panel_stride: usize,
}

impl PanelLayout {
    pub fn new(row_count: usize, column_count: usize) -> Self {
        Self {
            row_count,
            column_count,
            // The gap takes the excess of a `VectorCopy`, and spreads the panels over cache sets.
            panel_stride: row_count * get_panel_width() + CACHE_LINE_LENGTH,
        }
    }

    pub fn count_values(&self) -> usize {
        self.column_count.div_ceil(get_panel_width()) * self.panel_stride
    }

    /// Returns the distance between the rows of a panel.
    pub fn get_row_stride(&self) -> usize {
        get_panel_width()
    }

    /// Lists the copies that fill a row whose columns are at `column_offsets` in the source.
    pub fn list_copies(&self, column_offsets: &[usize]) -> Vec<VectorCopy> {
        let widths = *SIMD_WIDTHS;
        let mut copies = Vec::with_capacity(column_offsets.len());
        for (panel_index, offsets) in column_offsets.chunks(widths.panel).enumerate() {
            let mut target_offset = panel_index * self.panel_stride;
            for run in offsets.chunk_by(|previous, next| previous + 1 == *next) {
                for lanes in run.chunks(widths.vector) {
                    copies.push(VectorCopy {
                        source_offset: lanes[0],
                        target_offset,
                    });
                    target_offset += lanes.len();
                }
            }
        }
        copies
    }
}

/// A view of a packed matrix. The columns past the last one hold arbitrary values.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    values: &'a [f32],
    layout: PanelLayout,
}

impl<'a> Panels<'a> {
    pub fn new(values: &'a [f32], layout: PanelLayout) -> Self {
        Self {
            values: &values[..layout.count_values()],
            layout,
        }
    }

    /// `columns` must start at a panel, and must not be empty.
    fn slice_block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let width = get_panel_width();
        assert!(rows.end <= self.layout.row_count && columns.end <= self.layout.column_count);
        assert!(columns.start.is_multiple_of(width));
        let start = columns.start / width * self.layout.panel_stride + rows.start * width;
        Self {
            values: &self.values[start..],
            layout: PanelLayout {
                row_count: rows.len(),
                column_count: columns.len(),
                ..self.layout
            },
        }
    }
}

impl RightRows for Panels<'_> {
    const IS_CONTIGUOUS: bool = false;

    #[inline(always)]
    fn locate_tile(&self, column: usize, tile_width: usize) -> *const f32 {
        let offset = column / tile_width * self.layout.panel_stride + column % tile_width;
        self.values.as_ptr().wrapping_add(offset)
    }

    #[inline(always)]
    unsafe fn get_row_offset(&self, row: usize, tile_width: usize) -> usize {
        row * tile_width
    }
}

/// A whole matrix in packed form.
pub struct PackedMatrix {
    buffer: Vec<f32>,
    /// The first index in `buffer` that is aligned to a cache line.
    start: usize,
    layout: PanelLayout,
}

impl PackedMatrix {
    pub fn new(matrix: Matrix<f32>) -> Self {
        let layout = PanelLayout::new(matrix.row_count, matrix.column_count);
        let mut buffer: Vec<f32> = allocate_buffer(layout.count_values() + CACHE_LINE_LENGTH);
        let start = buffer.as_ptr().addr().wrapping_neg() / size_of::<f32>() % CACHE_LINE_LENGTH;
        let panels = &mut buffer[start..][..layout.count_values()];
        for_each_chunk(panels, layout.panel_stride, &|offset, panel| {
            let first_column = offset / layout.panel_stride * get_panel_width();
            let end_column = matrix.column_count.min(first_column + get_panel_width());
            let operand = RightOperand::Strided(matrix);
            operand.pack_block(0..matrix.row_count, first_column..end_column, panel);
        });
        Self {
            buffer,
            start,
            layout,
        }
    }

    pub fn get_panels(&self) -> Panels<'_> {
        Panels::new(&self.buffer[self.start..], self.layout)
    }
}

/// The matrix whose element `[i, j]` is `values[row_offsets[i] + column_offsets[j]]`.
///
/// `values` must have [`CACHE_LINE_LENGTH`] more values after the last element.
#[derive(Clone, Copy)]
pub struct GatheredMatrix<'a> {
    pub values: &'a [f32],
    pub row_offsets: &'a [usize],
    pub column_offsets: &'a [usize],
}

impl GatheredMatrix<'_> {
    pub fn transpose(self) -> Self {
        Self {
            values: self.values,
            row_offsets: self.column_offsets,
            column_offsets: self.row_offsets,
        }
    }
}

#[derive(Clone, Copy)]
pub enum RightOperand<'a> {
    Strided(Matrix<'a, f32>),
    Gathered(GatheredMatrix<'a>),
    Packed(Panels<'a>),
}

impl<'a> RightOperand<'a> {
    pub(super) fn count_columns(&self) -> usize {
        match self {
            Self::Strided(matrix) => matrix.column_count,
            Self::Gathered(matrix) => matrix.column_offsets.len(),
            Self::Packed(panels) => panels.layout.column_count,
        }
    }

    /// Returns a block in packed form. It is copied to `buffer`, unless it is packed already.
    pub(super) fn pack_block(
        self,
        rows: Range<usize>,
        columns: Range<usize>,
        buffer: &'a mut [f32],
    ) -> Panels<'a> {
        let layout = PanelLayout::new(rows.len(), columns.len());
        match self {
            Self::Packed(panels) => return panels.slice_block(rows, columns),
            Self::Strided(matrix) => PackStrided {
                source: matrix.slice_rows(rows).slice_columns(columns),
                target: &mut buffer[..layout.count_values()],
                layout,
            }
            .dispatch(),
            Self::Gathered(matrix) => PackGathered {
                source: matrix.values,
                row_offsets: &matrix.row_offsets[rows],
                copies: &layout.list_copies(&matrix.column_offsets[columns]),
                target: &mut buffer[..layout.count_values()],
            }
            .dispatch(),
        }
        Panels::new(buffer, layout)
    }

    /// Returns a prefetcher for the values that [`Self::pack_block`] reads.
    pub(super) fn create_prefetcher(self, rows: Range<usize>, columns: Range<usize>) -> Prefetcher {
        match self {
            _ if columns.is_empty() => Prefetcher::default(),
            Self::Strided(matrix) => {
                Prefetcher::from_matrix(matrix.slice_rows(rows).slice_columns(columns))
            }
            Self::Packed(panels) => {
                let Panels { values, layout } = panels.slice_block(rows, columns);
                let panel_count = layout.column_count.div_ceil(get_panel_width());
                let panel_length = layout.row_count * get_panel_width();
                Prefetcher::new(values, panel_count, panel_length, layout.panel_stride)
            }
            Self::Gathered(_) => Prefetcher::default(),
        }
    }
}

struct PackStrided<'a> {
    source: Matrix<'a, f32>,
    target: &'a mut [f32],
    layout: PanelLayout,
}

impl SimdOp for PackStrided<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let source = self.source;
        let lane_count = count_lanes::<I>();
        let width = count_tile_vectors::<I>() * lane_count;
        let panel_stride = self.layout.panel_stride;
        if !source.is_row_major() {
            let panels = self.target.chunks_mut(panel_stride);
            for (columns, panel) in split_range(0..source.column_count, width).zip(panels) {
                let transposition = Transposition {
                    row_count: columns.len(),
                    column_count: source.row_count,
                    input_stride: source.column_stride,
                    output_stride: width,
                };
                transpose_block(source.slice_columns(columns).values, panel, transposition);
            }
            return;
        }
        for row in 0..source.row_count {
            let mut offset = row * width;
            let mut panel_rows = source.get_row(row).chunks_exact(width);
            for panel_row in &mut panel_rows {
                self.target[offset..][..width].copy_from_slice(panel_row);
                offset += panel_stride;
            }
            for lanes in panel_rows.remainder().chunks(lane_count) {
                ops.store(ops.load_pad(lanes).0, &mut self.target[offset..]);
                offset += lane_count;
            }
        }
    }
}

struct PackGathered<'a> {
    source: &'a [f32],
    row_offsets: &'a [usize],
    copies: &'a [VectorCopy],
    /// It has the layout for which `copies` were listed, with one row per row offset.
    target: &'a mut [f32],
}

impl SimdOp for PackGathered<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let lane_count = count_lanes::<I>();
        let width = count_tile_vectors::<I>() * lane_count;
        let mut source_length = 0;
        let mut target_length = 0;
        for copy in self.copies {
            source_length = source_length.max(copy.source_offset + lane_count);
            target_length = target_length.max(copy.target_offset + lane_count);
        }
        for (row, &row_offset) in self.row_offsets.iter().enumerate() {
            let source = self.source[row_offset..][..source_length].as_ptr();
            let target = self.target[row * width..][..target_length].as_mut_ptr();
            for copy in self.copies {
                // SAFETY: the slices above contain the vectors of every copy.
                unsafe {
                    let vector = ops.load_ptr(source.add(copy.source_offset));
                    ops.store_ptr(vector, target.add(copy.target_offset));
                }
            }
        }
    }
}
