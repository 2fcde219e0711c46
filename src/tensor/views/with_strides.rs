//! A view with an offset and a stride for each axis, as a file declares them.

use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::shape::{Shape, TensorType};
use crate::tensor::storage::{LazyStorage, Spool, StridedSource};
use crate::tensor::strided::StridedLayout;

/// With a stride of zero, a small file could declare a tensor that takes days to scan.
const MAX_GATHERED_BYTES: u64 = 16 << 30;

impl Tensor {
    /// Fails unless all elements are inside this tensor. `offset` and `strides` count elements.
    /// Unless they are consecutive, the first read of more than one gathers all of them.
    pub(crate) fn view_with_strides(
        &self,
        offset: u64,
        shape: Shape,
        strides: &[u64],
    ) -> Result<Self> {
        let ty = TensorType::new(self.dtype, shape.clone());
        ensure!(
            strides.len() == shape.rank(),
            "{ty} has {} strides",
            strides.len()
        );
        if shape.contains(&0) {
            return Ok(self.view_range(0, shape));
        }
        let mut span = 1u64;
        for (&length, &stride) in shape.iter().zip(strides) {
            span = span.saturating_add(stride.saturating_mul(length as u64 - 1));
        }
        ensure!(
            offset.saturating_add(span) <= self.len() as u64,
            "{ty} with offset {offset} and strides {strides:?} exceeds its storage of {} values",
            self.len()
        );

        let axes = shape.iter().zip(strides);
        let axes = axes.map(|(&length, &stride)| (length, stride as isize));
        let layout = StridedLayout::new(0, axes.clone());
        let dense = self.view_range(offset as usize, shape.clone());
        if layout.get_contiguous_start().is_some() {
            return Ok(dense);
        }
        let reversed_layout = StridedLayout::new(0, axes.rev());
        if reversed_layout.get_contiguous_start().is_some() {
            return Ok(dense.view_as_column_major());
        }
        ensure!(
            ty.count_bytes() <= MAX_GATHERED_BYTES,
            "the strided tensor {ty} is over the limit of {}",
            text::format_bytes(MAX_GATHERED_BYTES)
        );
        let source = self.view_range(offset as usize, Shape::new_unchecked(&[span as usize]));
        let strided_source = StridedSource {
            region: source.to_region(),
            value_size: self.dtype.size(),
            dims: shape.to_vec(),
            strides: strides.iter().map(|&stride| stride as usize).collect(),
        };
        let storage = LazyStorage::new(None, move || gather_values(&source, &layout))
            .with_strided_source(strided_source);
        Ok(Self::from_storage(self.dtype, shape, storage))
    }
}

fn gather_values(source: &Tensor, layout: &StridedLayout) -> Result<Spool> {
    let value_size = source.dtype.size();
    let bytes = source.to_region().read_to_vec()?;
    let mut indices = layout.iter_indices();
    Spool::from_chunks((layout.len() * value_size) as u64, |chunk| {
        for (value, index) in chunk.chunks_mut(value_size).zip(&mut indices) {
            value.copy_from_slice(&bytes[index * value_size..][..value_size]);
        }
        Ok(())
    })
}
