//! A dtype and a shape over bytes that stay in their storage until they are read.

use std::sync::Arc;

use super::dtype::Dtype;
use super::scalar::Scalar;
use super::shape::{Shape, TensorType};
use super::storage::{Region, Storage, StridedSource};
use crate::base::error::Result;

/// Row-major, little-endian values that are read on demand. Cloning is cheap.
#[derive(Clone)]
pub struct Tensor {
    /// The type of each value.
    pub dtype: Dtype,
    /// The length of each axis.
    pub shape: Shape,
    storage: Arc<dyn Storage>,
    byte_offset: u64,
}

impl Tensor {
    pub(crate) fn new(
        dtype: Dtype,
        shape: Shape,
        storage: Arc<dyn Storage>,
        byte_offset: u64,
    ) -> Self {
        Self {
            dtype,
            shape,
            storage,
            byte_offset,
        }
    }

    pub(super) fn from_storage(
        dtype: Dtype,
        shape: Shape,
        storage: impl Storage + 'static,
    ) -> Self {
        Self::new(dtype, shape, Arc::new(storage), 0)
    }

    pub(crate) fn from_bytes(dtype: Dtype, shape: Shape, bytes: Vec<u8>) -> Self {
        Self::from_storage(dtype, shape, bytes)
    }

    pub(crate) fn get_type(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.clone())
    }

    /// Returns the number of values.
    pub(crate) fn len(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn count_bytes(&self) -> u64 {
        (self.len() * self.dtype.size()) as u64
    }

    /// Fills `output` with the bytes of the values from `start_index` on.
    pub(crate) fn read_bytes(&self, start_index: usize, output: &mut [u8]) -> Result<()> {
        if output.is_empty() {
            return Ok(());
        }
        self.storage
            .read_at(self.get_byte_offset(start_index), output)
    }

    pub(crate) fn read_scalar(&self, index: usize) -> Result<Scalar> {
        let bytes = &mut [0; 8][..self.dtype.size()];
        self.read_bytes(index, bytes)?;
        Ok(Scalar::decode(self.dtype, bytes))
    }

    /// Returns a view of `shape` over the consecutive values from `start_index` on.
    pub(crate) fn view_range(&self, start_index: usize, shape: Shape) -> Self {
        let byte_offset = self.get_byte_offset(start_index);
        Self::new(self.dtype, shape, self.storage.clone(), byte_offset)
    }

    /// Returns the subtensor at `index` of the first axis, such as one element of a feed.
    pub(crate) fn index_first_axis(&self, index: usize) -> Self {
        let shape = self.shape.without_first_axis();
        self.view_range(index * shape.len(), shape)
    }

    /// Returns the same values in the order that is cheapest to read, for order-independent work.
    pub(super) fn to_storage_order(&self) -> Self {
        match self.storage.get_unordered_region() {
            Some(region) if region.len == self.count_bytes() => {
                region.to_tensor(self.dtype, self.shape.clone())
            }
            _ => self.clone(),
        }
    }

    /// Returns the storage's strided source, unless this is a part of it or has another shape.
    pub(super) fn get_strided_source(&self) -> Option<&StridedSource> {
        let source = self.storage.get_strided_source()?;
        let is_whole = source.dims == self.shape[..] && source.value_size == self.dtype.size();
        is_whole.then_some(source)
    }

    /// Returns the same bytes as values of `dtype`, which must have the same size.
    pub(super) fn reinterpret_as(&self, dtype: Dtype) -> Self {
        Self {
            dtype,
            ..self.clone()
        }
    }

    pub(super) fn to_region(&self) -> Region {
        Region {
            storage: self.storage.clone(),
            start: self.byte_offset,
            len: self.count_bytes(),
        }
    }

    fn get_byte_offset(&self, index: usize) -> u64 {
        self.byte_offset + (index * self.dtype.size()) as u64
    }
}

impl Region {
    /// Returns the tensor that starts at this region's first byte.
    pub fn to_tensor(&self, dtype: Dtype, shape: Shape) -> Tensor {
        Tensor::new(dtype, shape, self.storage.clone(), self.start)
    }

    pub fn to_byte_tensor(&self) -> Tensor {
        self.to_tensor(Dtype::U8, Shape::new_unchecked(&[self.len as usize]))
    }
}
