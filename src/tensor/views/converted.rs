//! A view that converts each value to another dtype, and checks the result.

use half::f16;
use half::vec::HalfFloatVecExt;

use crate::base::error::{Error, ErrorKind, Result};
use crate::tensor::dtype::Dtype;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scalar::{MAX_EXACT_INTEGER, Precision, Scalar};
use crate::tensor::scan::{BLOCK_LENGTH, TensorReader, split_range};
use crate::tensor::shape::Shape;
use crate::tensor::simd_dispatch::simd;
use crate::tensor::storage::Storage;

impl Tensor {
    /// Returns a view of the values as `dtype`. Reading a value fails if it is out of range, or if
    /// `is_exact` is set and the value would be rounded.
    pub(crate) fn convert_to(&self, dtype: Dtype, is_exact: bool) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        let precision = if is_exact {
            Precision::Exact
        } else {
            Precision::Rounded
        };
        let view = ConvertedView {
            source: self.clone(),
            dtype,
            precision,
        };
        Self::from_storage(dtype, self.shape.clone(), view)
    }
}

struct ConvertedView {
    source: Tensor,
    dtype: Dtype,
    precision: Precision,
}

impl ConvertedView {
    /// Converts a block with SIMD casts. If this returns false, `output` is not valid.
    fn try_cast_block(&self, values: &[f64], output: &mut [u8]) -> bool {
        match self.dtype {
            Dtype::F64 => encode_words(values, output, f64::to_le_bytes),
            Dtype::F32 => encode_words(values, output, |value| (value as f32).to_le_bytes()),
            Dtype::S64 => encode_words(values, output, |value| (value as i64).to_le_bytes()),
            Dtype::S32 => encode_words(values, output, |value| (value as i32).to_le_bytes()),
            Dtype::F16 => {
                let singles: Vec<f32> = simd!(values.iter().map(|&value| value as f32).collect());
                // The conversion through F32 must not round twice.
                if !check_all_pairs(values, &singles, |value, single| f64::from(single) == value) {
                    return false;
                }
                encode_words(
                    &Vec::<f16>::from_f32_slice(&singles),
                    output,
                    f16::to_le_bytes,
                );
            }
            _ => return false,
        }
        self.is_valid_cast(values, output)
    }

    /// Whether `bytes` decode to `values`, apart from any rounding that is allowed.
    fn is_valid_cast(&self, values: &[f64], bytes: &[u8]) -> bool {
        let may_round = self.precision == Precision::Rounded && self.dtype.is_float();
        let has_wide_integers = self.source.dtype.is_wide_integer() || self.dtype.is_wide_integer();
        let magnitude_limit = if has_wide_integers {
            MAX_EXACT_INTEGER as f64
        } else {
            f64::INFINITY
        };
        let mut results = [0f64; BLOCK_LENGTH];
        self.dtype
            .decode_values(bytes, &mut results[..values.len()]);
        check_all_pairs(values, &results, |value, result| {
            (value.abs() < magnitude_limit) & ((result == value) | (may_round & result.is_finite()))
        })
    }

    /// Converts the source value in `input`, which has the flat index `index`.
    fn convert_value(&self, index: usize, input: &[u8], output: &mut [u8]) -> Result<()> {
        let value = Scalar::decode(self.source.dtype, input);
        let Err(error) = value.encode_checked(self.dtype, self.precision, output) else {
            return Ok(());
        };
        let kind = match error.kind() {
            ErrorKind::LossyConversion => ErrorKind::LossyConversion,
            _ => ErrorKind::Rejected,
        };
        Err(Error::new(kind, error.message())
            .with_context(self.source.shape.format_element("at ", index)))
    }
}

impl Storage for ConvertedView {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let value_size = self.dtype.size();
        let start_index = offset as usize / value_size;
        let input = self.source.view_range(
            start_index,
            Shape::new_unchecked(&[output.len() / value_size]),
        );
        let mut reader = TensorReader::new(&input);
        let output_blocks = output.chunks_mut(BLOCK_LENGTH * value_size);
        for (block, output_block) in split_range(0..input.len(), BLOCK_LENGTH).zip(output_blocks) {
            if self.try_cast_block(reader.read_values(block.clone())?, output_block) {
                continue;
            }
            for (index, output_value) in block.zip(output_block.chunks_mut(value_size)) {
                self.convert_value(
                    start_index + index,
                    reader.read_bytes(index, 1)?,
                    output_value,
                )?;
            }
        }
        Ok(())
    }
}

fn encode_words<const SIZE: usize, T: Copy>(
    values: &[T],
    output: &mut [u8],
    encode: impl Fn(T) -> [u8; SIZE],
) {
    let words = output.as_chunks_mut().0;
    simd!(for (word, &value) in words.iter_mut().zip(values) {
        *word = encode(value);
    });
}

/// Has no early exit, so that the loop vectorises.
fn check_all_pairs<T: Copy>(
    values: &[f64],
    results: &[T],
    predicate: impl Fn(f64, T) -> bool,
) -> bool {
    simd!({
        let mut are_valid = true;
        for (&value, &result) in values.iter().zip(results) {
            are_valid &= predicate(value, result);
        }
        are_valid
    })
}
