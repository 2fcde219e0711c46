//! A view that rounds F32 values to F16, as the Cast op does.

use half::f16;
use half::vec::HalfFloatVecExt;

use crate::base::error::Result;
use crate::tensor::dtype::Dtype;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::storage::Storage;

/// The number of values in one read of the source.
const CHUNK_LENGTH: usize = 1 << 15;

impl Tensor {
    /// Returns an F16 view of an F32 tensor, in which a value that is out of range is an infinity.
    /// A tensor of another dtype is returned unchanged.
    pub(crate) fn round_to_f16(&self) -> Self {
        if self.dtype != Dtype::F32 {
            return self.clone();
        }
        let view = RoundedView {
            source: self.clone(),
        };
        Self::from_storage(Dtype::F16, self.shape.clone(), view)
    }
}

struct RoundedView {
    source: Tensor,
}

impl Storage for RoundedView {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let mut start_index = offset as usize / size_of::<f16>();
        let words = output.as_chunks_mut::<{ size_of::<f16>() }>().0;
        let mut buffer = vec![[0; size_of::<f32>()]; words.len().min(CHUNK_LENGTH)];
        for chunk in words.chunks_mut(CHUNK_LENGTH) {
            let source_words = &mut buffer[..chunk.len()];
            self.source
                .read_bytes(start_index, source_words.as_flattened_mut())?;
            let singles: Vec<f32> = source_words
                .iter()
                .copied()
                .map(f32::from_le_bytes)
                .collect();
            for (word, half) in chunk.iter_mut().zip(Vec::<f16>::from_f32_slice(&singles)) {
                *word = half.to_le_bytes();
            }
            start_index += chunk.len();
        }
        Ok(())
    }
}
