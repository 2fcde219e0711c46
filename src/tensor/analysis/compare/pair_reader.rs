//! Reads corresponding blocks of two tensors that have the same shape.

use std::ops::Range;

use bytemuck::try_cast_slice;

use crate::base::error::Result;
use crate::tensor::dtype::Dtype;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scalar::{MAX_EXACT_INTEGER, Scalar};
use crate::tensor::scan::{TensorReader, has_match};
use crate::tensor::shape::Shape;

pub struct PairReader<'a> {
    actual: &'a Tensor,
    expected: &'a Tensor,
    actual_reader: TensorReader<'a>,
    expected_reader: TensorReader<'a>,
}

/// One block of each tensor, as `f64`.
pub struct BlockPair<'a> {
    pub actual: &'a [f64],
    pub expected: &'a [f64],
    /// Whether an integer, or its difference from another, may be too large for an `f64`.
    pub is_inexact: bool,
}

impl<'a> PairReader<'a> {
    pub fn new(actual: &'a Tensor, expected: &'a Tensor) -> Self {
        Self {
            actual,
            expected,
            actual_reader: TensorReader::new(actual),
            expected_reader: TensorReader::new(expected),
        }
    }

    pub fn shape(&self) -> &Shape {
        &self.actual.shape
    }

    pub fn read_block(&mut self, block: Range<usize>) -> Result<BlockPair<'_>> {
        let actual = self.actual_reader.read_values(block.clone())?;
        let expected = self.expected_reader.read_values(block)?;
        let is_inexact = has_large_integer(self.actual.dtype, actual)
            || has_large_integer(self.expected.dtype, expected);
        Ok(BlockPair {
            actual,
            expected,
            is_inexact,
        })
    }

    /// Returns the actual and the expected block without conversion, if both tensors are F32.
    pub fn read_f32_block(&mut self, block: Range<usize>) -> Result<Option<[&[f32]; 2]>> {
        let are_f32 = self.actual.dtype == Dtype::F32 && self.expected.dtype == Dtype::F32;
        if !are_f32 || cfg!(target_endian = "big") {
            return Ok(None);
        }
        let actual = self.actual_reader.read_bytes(block.start, block.len())?;
        let expected = self.expected_reader.read_bytes(block.start, block.len())?;
        match (try_cast_slice(actual), try_cast_slice(expected)) {
            (Ok(actual), Ok(expected)) => Ok(Some([actual, expected])),
            _ => Ok(None),
        }
    }

    /// Returns the actual and the expected value at `index`.
    pub fn read_scalars(&mut self, index: usize) -> Result<[Scalar; 2]> {
        let actual = Scalar::decode(self.actual.dtype, self.actual_reader.read_bytes(index, 1)?);
        let expected = Scalar::decode(
            self.expected.dtype,
            self.expected_reader.read_bytes(index, 1)?,
        );
        Ok([actual, expected])
    }

    /// Whether both tensors have the same dtype, and the same bytes in `block`.
    pub fn is_identical(&mut self, block: Range<usize>) -> Result<bool> {
        let actual = self.actual_reader.read_bytes(block.start, block.len())?;
        let expected = self.expected_reader.read_bytes(block.start, block.len())?;
        Ok(self.actual.dtype == self.expected.dtype && actual == expected)
    }
}

fn has_large_integer(dtype: Dtype, values: &[f64]) -> bool {
    const MIN_LARGE_MAGNITUDE: f64 = (MAX_EXACT_INTEGER / 2) as f64;
    dtype.is_wide_integer() && has_match(values, |value| value.abs() >= MIN_LARGE_MAGNITUDE)
}
