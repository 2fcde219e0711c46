//! Converts between values of fewer than 8 bits, which a [`Tensor`] holds one per byte, and the
//! bit stream in which ONNX and safetensors store them, least significant bit first.

use std::io::Write;

use crate::base::error::Result;
use crate::tensor::dtype::Dtype;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{BLOCK_LENGTH, TensorReader, split_range};
use crate::tensor::shape::Shape;
use crate::tensor::storage::{Region, Storage};

impl Region {
    /// As [`Self::to_tensor`], for a format that packs values of fewer than 8 bits.
    pub fn unpack_tensor(&self, dtype: Dtype, shape: Shape) -> Tensor {
        let bit_count = dtype.get_bit_count();
        if bit_count >= 8 {
            return self.to_tensor(dtype, shape);
        }
        let view = UnpackedView {
            source: self.to_byte_tensor(),
            bit_count,
        };
        Tensor::from_storage(dtype, shape, view)
    }
}

impl Tensor {
    /// As [`Self::write_to`], for a format that packs values of fewer than 8 bits.
    pub(crate) fn write_packed_to(&self, writer: &mut dyn Write) -> Result<()> {
        let bit_count = self.dtype.get_bit_count();
        if bit_count >= 8 {
            return self.write_to(writer);
        }
        let mut reader = TensorReader::new(self);
        let mut packed = Vec::new();
        for block in split_range(0..self.len(), BLOCK_LENGTH) {
            packed.clear();
            // Eight values fill `bit_count` whole bytes.
            for group in reader.read_bytes(block.start, block.len())?.chunks(8) {
                let mut word = 0u64;
                for (index, &code) in group.iter().enumerate() {
                    word |= u64::from(code & get_mask(bit_count)) << (index * bit_count);
                }
                let byte_count = (group.len() * bit_count).div_ceil(8);
                packed.extend(&word.to_le_bytes()[..byte_count]);
            }
            writer.write_all(&packed)?;
        }
        Ok(())
    }
}

fn get_mask(bit_count: usize) -> u8 {
    u8::MAX >> (8 - bit_count)
}

struct UnpackedView {
    source: Tensor,
    bit_count: usize,
}

impl Storage for UnpackedView {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let start_bit = offset as usize * self.bit_count;
        let first_bit = start_bit % 8;
        let byte_count = (first_bit + output.len() * self.bit_count).div_ceil(8);
        // One byte of padding lets each value be read from a pair of bytes.
        let mut packed = vec![0; byte_count + 1];
        self.source
            .read_bytes(start_bit / 8, &mut packed[..byte_count])?;
        let mask = get_mask(self.bit_count);
        for (index, code) in output.iter_mut().enumerate() {
            let bit = first_bit + index * self.bit_count;
            let pair = u16::from_le_bytes([packed[bit / 8], packed[bit / 8 + 1]]);
            *code = (pair >> (bit % 8)) as u8 & mask;
        }
        Ok(())
    }
}
