//! A view that reverses the byte order of each value.

use crate::base::error::Result;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::simd_dispatch::simd;
use crate::tensor::storage::Storage;

impl Tensor {
    /// Returns a view that interprets the stored values as big-endian.
    pub(crate) fn view_as_big_endian(&self) -> Self {
        let view = BigEndianView {
            source: self.clone(),
        };
        Self::from_storage(self.dtype, self.shape.clone(), view)
    }
}

struct BigEndianView {
    source: Tensor,
}

impl Storage for BigEndianView {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let value_size = self.source.dtype.size();
        self.source
            .read_bytes(offset as usize / value_size, output)?;
        match value_size {
            2 => swap_bytes::<2>(output),
            4 => swap_bytes::<4>(output),
            8 => swap_bytes::<8>(output),
            _ => {}
        }
        Ok(())
    }
}

fn swap_bytes<const SIZE: usize>(bytes: &mut [u8]) {
    simd!(for word in bytes.as_chunks_mut::<SIZE>().0 {
        word.reverse();
    });
}
