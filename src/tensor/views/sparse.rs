//! A dense view of a sparse tensor in coordinate format.

use std::sync::OnceLock;

use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::shape::{Shape, TensorType};
use crate::tensor::storage::Storage;

/// A small file could otherwise declare a tensor that takes days to scan.
const MAX_DENSE_BYTES: u64 = 16 << 30;

impl Tensor {
    /// Returns a tensor of `shape` that has `values` at `indices`, and zeros elsewhere. For each
    /// value, `indices` has one flat index or one row of coordinates.
    pub(crate) fn from_sparse(shape: Shape, values: Self, indices: Self) -> Result<Self> {
        let ty = TensorType::new(values.dtype, shape.clone());
        ensure!(
            ty.count_bytes() <= MAX_DENSE_BYTES,
            "the sparse tensor {ty} is over the limit of {}",
            text::format_bytes(MAX_DENSE_BYTES)
        );
        let value_count = values.len();
        let has_valid_shape =
            indices.shape[..] == [value_count] || indices.shape[..] == [value_count, shape.rank()];
        ensure!(
            has_valid_shape && indices.dtype.get_integer_bounds().is_some(),
            "indices of {} do not match {value_count} values of a sparse tensor {ty}",
            indices.get_type()
        );
        let view = SparseView {
            shape,
            values,
            indices,
            contents: OnceLock::new(),
        };
        Ok(Self::from_storage(ty.dtype, ty.shape, view))
    }
}

struct SparseView {
    shape: Shape,
    values: Tensor,
    indices: Tensor,
    contents: OnceLock<Result<Contents>>,
}

struct Contents {
    /// Sorted by `dense_index`.
    entries: Vec<Entry>,
    value_bytes: Vec<u8>,
}

struct Entry {
    dense_index: usize,
    value_index: usize,
}

impl SparseView {
    fn load_contents(&self) -> Result<Contents> {
        let index_bytes = self.indices.to_region().read_to_vec()?;
        let mut coordinates = vec![0i64; self.indices.len()];
        self.indices
            .dtype
            .decode_values(&index_bytes, &mut coordinates);
        let dims = match self.indices.shape.rank() {
            1 => vec![self.shape.len()],
            _ => self.shape.to_vec(),
        };
        let mut entries = Vec::new();
        for value_index in 0..self.values.len() {
            let row = &coordinates[value_index * dims.len()..];
            let mut dense_index = 0;
            for (&coordinate, &length) in row.iter().zip(&dims) {
                ensure!(
                    (0..length as i64).contains(&coordinate),
                    "index {coordinate} is outside the sparse tensor's shape {}",
                    self.shape
                );
                dense_index = dense_index * length + coordinate as usize;
            }
            entries.push(Entry {
                dense_index,
                value_index,
            });
        }
        entries.sort_by_key(|entry| entry.dense_index);
        ensure!(
            entries.is_sorted_by(|left, right| left.dense_index < right.dense_index),
            "the sparse tensor has two values at one index"
        );
        Ok(Contents {
            entries,
            value_bytes: self.values.to_region().read_to_vec()?,
        })
    }
}

impl Storage for SparseView {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let contents = self.contents.get_or_init(|| self.load_contents());
        let contents = contents.as_ref().map_err(Clone::clone)?;
        let value_size = self.values.dtype.size();
        let start_index = offset as usize / value_size;
        let first_entry = contents
            .entries
            .partition_point(|entry| entry.dense_index < start_index);
        output.fill(0);
        for entry in &contents.entries[first_entry..] {
            let position = (entry.dense_index - start_index) * value_size;
            let Some(destination) = output.get_mut(position..position + value_size) else {
                break;
            };
            let source = &contents.value_bytes[entry.value_index * value_size..];
            destination.copy_from_slice(&source[..value_size]);
        }
        Ok(())
    }
}
