//! A lazy F64 view of the elementwise difference of two tensors.

use super::pair_reader::PairReader;
use crate::base::error::Result;
use crate::tensor::dtype::Dtype;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{BLOCK_LENGTH, split_range};
use crate::tensor::storage::Storage;

const VALUE_SIZE: usize = size_of::<f64>();

/// Returns `actual - expected`, for tensors of the same shape. A NaN or an infinity that both
/// tensors have gives 0.
pub fn subtract_tensors(actual: &Tensor, expected: &Tensor) -> Tensor {
    let view = DifferenceView {
        actual: actual.clone(),
        expected: expected.clone(),
    };
    Tensor::from_storage(Dtype::F64, actual.shape.clone(), view)
}

struct DifferenceView {
    actual: Tensor,
    expected: Tensor,
}

impl Storage for DifferenceView {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let start_index = offset as usize / VALUE_SIZE;
        let output_words = output.as_chunks_mut::<VALUE_SIZE>().0;
        let blocks = split_range(start_index..start_index + output_words.len(), BLOCK_LENGTH);
        let mut reader = PairReader::new(&self.actual, &self.expected);
        for (block, words) in blocks.zip(output_words.chunks_mut(BLOCK_LENGTH)) {
            let pair = reader.read_block(block.clone())?;
            if pair.is_inexact {
                for (word, index) in words.iter_mut().zip(block) {
                    let [actual, expected] = reader.read_scalars(index)?;
                    *word = actual.subtract(expected).to_f64().to_le_bytes();
                }
            } else {
                let pairs = pair.actual.iter().zip(pair.expected);
                for (word, (&actual, &expected)) in words.iter_mut().zip(pairs) {
                    *word = subtract_floats(actual, expected).to_le_bytes();
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn subtract_floats(actual: f64, expected: f64) -> f64 {
    let is_same = actual == expected || (actual.is_nan() && expected.is_nan());
    if is_same { 0.0 } else { actual - expected }
}
