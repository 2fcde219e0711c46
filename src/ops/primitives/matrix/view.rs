//! The operands of a matrix product.

use std::ops::Range;

use crate::ops::primitives::number::Number;

/// A two-dimensional view of a slice, in which either the rows or the columns are contiguous.
///
/// All its elements lie within the slice, on which the SIMD kernels rely.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub(super) values: &'a [T],
    pub(super) row_count: usize,
    pub(super) column_count: usize,
    pub(super) row_stride: usize,
    pub(super) column_stride: usize,
}

impl<'a, T: Number> Matrix<'a, T> {
    /// Views the first `row_count * column_count` of `values` in row-major order.
    pub fn new(values: &'a [T], row_count: usize, column_count: usize) -> Self {
        Self {
            values: &values[..row_count * column_count],
            row_count,
            column_count,
            row_stride: column_count,
            column_stride: 1,
        }
    }

    pub fn transpose(self) -> Self {
        Self {
            values: self.values,
            row_count: self.column_count,
            column_count: self.row_count,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
        }
    }

    pub fn slice_columns(self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.column_count);
        let values = self.values.get(columns.start * self.column_stride..);
        Self {
            values: values.unwrap_or_default(),
            column_count: columns.len(),
            ..self
        }
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        self.transpose().slice_columns(rows).transpose()
    }

    pub(super) fn is_row_major(&self) -> bool {
        self.column_stride == 1
    }

    /// Returns a row of a row-major matrix.
    #[inline(always)]
    pub(super) fn get_row(&self, row: usize) -> &'a [T] {
        &self.values[row * self.row_stride..][..self.column_count]
    }

    #[inline(always)]
    pub(super) fn get_element(&self, row: usize, column: usize) -> T {
        self.values[row * self.row_stride + column * self.column_stride]
    }

    pub(super) fn as_f32(self) -> Option<Matrix<'a, f32>> {
        Some(Matrix {
            values: T::as_f32(self.values)?,
            row_count: self.row_count,
            column_count: self.column_count,
            row_stride: self.row_stride,
            column_stride: self.column_stride,
        })
    }
}

/// The values to which a product is added.
#[derive(Clone, Copy)]
pub enum Accumulator<'a, T> {
    Zero,
    /// The current contents of the output.
    Output,
    /// One value per row.
    RowBias(&'a [T]),
    /// One value per column.
    ColumnBias(&'a [T]),
}

impl<'a, T: Number> Accumulator<'a, T> {
    /// Returns the accumulator of the submatrix that starts at `row` and `column`.
    pub(super) fn skip_to(self, row: usize, column: usize) -> Self {
        match self {
            Self::RowBias(bias) => Self::RowBias(&bias[row..]),
            Self::ColumnBias(bias) => Self::ColumnBias(&bias[column..]),
            other => other,
        }
    }

    pub(super) fn transpose(self) -> Self {
        match self {
            Self::RowBias(bias) => Self::ColumnBias(bias),
            Self::ColumnBias(bias) => Self::RowBias(bias),
            other => other,
        }
    }

    /// Returns the value for the element at `row` and `column`, which now holds `output`.
    #[inline(always)]
    pub(super) fn get_element(self, row: usize, column: usize, output: T) -> T {
        match self {
            Self::Zero => T::ZERO,
            Self::Output => output,
            Self::RowBias(bias) => bias[row],
            Self::ColumnBias(bias) => bias[column],
        }
    }

    pub(super) fn as_f32(self) -> Option<Accumulator<'a, f32>> {
        Some(match self {
            Self::Zero => Accumulator::Zero,
            Self::Output => Accumulator::Output,
            Self::RowBias(bias) => Accumulator::RowBias(T::as_f32(bias)?),
            Self::ColumnBias(bias) => Accumulator::ColumnBias(T::as_f32(bias)?),
        })
    }
}
