//! A sequence of bytes whose large parts stay in their tensors until it is written.

use std::io::Write;

use crate::base::error::Result;
use crate::tensor::Tensor;

#[derive(Default)]
pub struct EncodedBytes {
    parts: Vec<Part>,
    size: u64,
}

enum Part {
    Bytes(Vec<u8>),
    Tensor(Tensor),
}

impl EncodedBytes {
    /// Values of fewer than 8 bits are packed.
    pub fn from_tensor(tensor: Tensor) -> Self {
        Self {
            size: tensor.get_type().count_packed_bytes(),
            parts: vec![Part::Tensor(tensor)],
        }
    }

    pub fn count_bytes(&self) -> u64 {
        self.size
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        match self.parts.last_mut() {
            Some(Part::Bytes(last_bytes)) => last_bytes.extend_from_slice(bytes),
            _ => self.parts.push(Part::Bytes(bytes.to_vec())),
        }
    }

    pub fn append(&mut self, other: Self) {
        for part in other.parts {
            match part {
                Part::Bytes(bytes) => self.append_bytes(&bytes),
                Part::Tensor(tensor) => {
                    self.size += tensor.get_type().count_packed_bytes();
                    self.parts.push(Part::Tensor(tensor));
                }
            }
        }
    }

    pub fn write_to(&self, writer: &mut dyn Write) -> Result<()> {
        for part in &self.parts {
            match part {
                Part::Bytes(bytes) => writer.write_all(bytes)?,
                Part::Tensor(tensor) => tensor.write_packed_to(writer)?,
            }
        }
        Ok(())
    }
}
