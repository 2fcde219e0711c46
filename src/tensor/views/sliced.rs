//! A view of the selected values of a tensor.

use std::cmp::Reverse;

use crate::base::error::Result;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{BLOCK_LENGTH, TensorReader};
use crate::tensor::shape::Shape;
use crate::tensor::slice::Selection;
use crate::tensor::storage::{Storage, StridedSource};
use crate::tensor::strided::{StridedLayout, offset_index};

/// Short runs of values with one of these strides are copied from one buffered read.
const BUFFERED_STRIDES: std::ops::Range<isize> = 1..BLOCK_LENGTH as isize / 4;
const MAX_BUFFERED_RUN_BYTES: usize = 1024;
/// A slice with more than this share of a strided tensor rearranges the whole tensor, which later
/// slices then reuse.
const MAX_STRIDED_SLICE_SHARE: f64 = 0.25;

impl Tensor {
    pub(crate) fn slice(&self, selection: &Selection) -> Self {
        let value_count = selection.shape.len();
        if let Some(source) = self.get_strided_source()
            && value_count > 0
            && value_count as f64 <= MAX_STRIDED_SLICE_SHARE * self.len() as f64
            && let Ok(slice) = self.slice_strided_source(source, selection)
        {
            return slice;
        }
        let layout = selection.compute_layout(&self.shape);
        self.view_layout(layout, selection.shape.clone())
    }

    /// Selects the values in the order in which they are stored, and rearranges only those.
    fn slice_strided_source(&self, source: &StridedSource, selection: &Selection) -> Result<Self> {
        let slices = &selection.axis_slices;
        let mut stored_axes: Vec<usize> = (0..slices.len()).collect();
        stored_axes.sort_by_key(|&axis| Reverse(source.strides[axis]));
        let mut start_index = 0;
        let mut layout_axes = Vec::new();
        for &axis in &stored_axes {
            let stride = source.strides[axis].cast_signed();
            start_index += slices[axis].start as isize * stride;
            layout_axes.push((slices[axis].len, slices[axis].step * stride));
        }
        let mut selected_strides = vec![0; slices.len()];
        let mut selected_count = 1;
        for &axis in stored_axes.iter().rev() {
            selected_strides[axis] = selected_count as u64;
            selected_count *= slices[axis].len;
        }

        let stored_count = source.region.len as usize / source.value_size;
        let stored_shape = Shape::new_unchecked(&[stored_count]);
        let stored = source.region.to_tensor(self.dtype, stored_shape);
        let layout = StridedLayout::new(start_index, layout_axes);
        let selected = stored.view_layout(layout, Shape::new_unchecked(&[selected_count]));
        let dims: Vec<usize> = slices.iter().map(|slice| slice.len).collect();
        let slice =
            selected.view_with_strides(0, Shape::new_unchecked(&dims), &selected_strides)?;
        Ok(slice.view_range(0, selection.shape.clone()))
    }

    fn view_layout(&self, layout: StridedLayout, shape: Shape) -> Self {
        if let Some(start_index) = layout.get_contiguous_start() {
            return self.view_range(start_index, shape);
        }
        let view = SlicedView {
            source: self.clone(),
            layout,
        };
        Self::from_storage(self.dtype, shape, view)
    }
}

struct SlicedView {
    source: Tensor,
    layout: StridedLayout,
}

impl Storage for SlicedView {
    fn read_at(&self, offset: u64, mut output: &mut [u8]) -> Result<()> {
        let value_size = self.source.dtype.size();
        let stride = self.layout.inner_stride();
        let is_dense =
            output.len() > value_size && BUFFERED_STRIDES.contains(&self.layout.get_run_stride());
        let mut reader = TensorReader::new(&self.source);
        let lines = self
            .layout
            .iter_lines(offset as usize / value_size, output.len() / value_size);
        for (first_index, line_length) in lines {
            let (line, remainder) = output.split_at_mut(line_length * value_size);
            output = remainder;
            let run_length = if stride == 1 { line_length } else { 1 };
            for (position, run) in line.chunks_mut(run_length * value_size).enumerate() {
                let source_index = offset_index(first_index, position, stride);
                if is_dense && run.len() <= MAX_BUFFERED_RUN_BYTES {
                    run.copy_from_slice(reader.read_bytes(source_index, run_length)?);
                } else {
                    self.source.read_bytes(source_index, run)?;
                }
            }
        }
        Ok(())
    }
}
