//! A tensor whose type is known, but whose values cannot be read.

use crate::base::error::{Error, Result};
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::shape::TensorType;
use crate::tensor::storage::Storage;

impl Tensor {
    /// Returns a tensor whose every read fails with `error`.
    pub(crate) fn from_error(ty: &TensorType, error: Error) -> Self {
        Self::from_storage(ty.dtype, ty.shape.clone(), UnavailableStorage(error))
    }

    /// Fails if this tensor is from [`Self::from_error`]. Reads no values.
    pub(crate) fn check_available(&self) -> Result<()> {
        self.to_region().storage.check_available()
    }
}

struct UnavailableStorage(Error);

impl Storage for UnavailableStorage {
    fn read_at(&self, _offset: u64, _output: &mut [u8]) -> Result<()> {
        self.check_available()
    }

    fn check_available(&self) -> Result<()> {
        Err(self.0.clone())
    }
}
