//! Loads a [`Tensor`] into an [`Array`], and reads an array as a tensor.

use half::f16;
use rayon::prelude::*;

use super::allocation::{allocate_buffer, check_allocation};
use super::array::Array;
use super::dtype::{Dtype, dispatch_dtype};
use super::element::Element;
use super::lazy_tensor::Tensor;
use super::storage::Storage;
use crate::base::error::{Result, ensure};

/// The number of values that one read of a load decodes.
const CHUNK_LENGTH: usize = 1 << 15;
const MAX_SEQUENTIAL_LENGTH: usize = 4 * CHUNK_LENGTH;

impl Tensor {
    /// Reads all values into memory.
    pub(crate) fn load_array(&self) -> Result<Array> {
        check_allocation(Array::count_memory_bytes(&self.get_type()))?;
        let array =
            dispatch_dtype!(self.dtype, T => Array::new(self.get_type(), load_values::<T>(self)?));
        ensure!(
            self.dtype != Dtype::U64 || array.values::<i64>().iter().all(|&value| value >= 0),
            "U64 values from 2^63 on are not supported in computations"
        );
        Ok(array)
    }
}

fn load_values<T: Element>(tensor: &Tensor) -> Result<Vec<T>> {
    let mut values = allocate_buffer::<T>(tensor.len());
    if values.len() > MAX_SEQUENTIAL_LENGTH {
        values
            .par_chunks_mut(CHUNK_LENGTH)
            .enumerate()
            .try_for_each(|(chunk_index, chunk)| load_chunk(tensor, chunk_index, chunk))?;
    } else {
        for (chunk_index, chunk) in values.chunks_mut(CHUNK_LENGTH).enumerate() {
            load_chunk(tensor, chunk_index, chunk)?;
        }
    }
    Ok(values)
}

fn load_chunk<T: Element>(tensor: &Tensor, chunk_index: usize, output: &mut [T]) -> Result<()> {
    let mut bytes = vec![0; output.len() * tensor.dtype.size()];
    tensor.read_bytes(chunk_index * CHUNK_LENGTH, &mut bytes)?;
    tensor.dtype.decode_values(&bytes, output);
    Ok(())
}

impl Array {
    /// Returns a tensor that shares this array's values.
    pub(crate) fn to_tensor(&self) -> Tensor {
        let shape = self.ty.shape.without_container();
        Tensor::from_storage(self.ty.dtype, shape, self.clone())
    }
}

impl Storage for Array {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let dtype = self.ty.dtype;
        let start_index = offset as usize / dtype.size();
        match dtype {
            Dtype::F32 => {
                let values = &self.values::<f32>()[start_index..];
                for (bytes, value) in output.as_chunks_mut().0.iter_mut().zip(values) {
                    *bytes = value.to_le_bytes();
                }
            }
            Dtype::F16 => {
                let values = &self.values::<f32>()[start_index..];
                for (bytes, &value) in output.as_chunks_mut().0.iter_mut().zip(values) {
                    *bytes = f16::from_f32(value).to_le_bytes();
                }
            }
            _ => {
                for (index, bytes) in output.chunks_mut(dtype.size()).enumerate() {
                    self.get_scalar(start_index + index).encode(dtype, bytes)?;
                }
            }
        }
        Ok(())
    }
}
