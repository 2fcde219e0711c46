//! A row-major view of values that are stored in column-major order.

use crate::base::error::Result;
use crate::tensor::coordinates::CoordinateIter;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::shape::{Shape, compute_row_major_strides};
use crate::tensor::slice::{AxisSlice, Selection};
use crate::tensor::storage::{LazyStorage, Spool, StridedSource};
use crate::tensor::strided::{StridedLayout, offset_index};

/// The number of consecutive values that a tile should cover, in the source and in the output.
const TILE_RUN_LENGTH: usize = 1024;

impl Tensor {
    /// Returns a view with the axes in reverse order.
    pub(crate) fn reverse_axes(&self) -> Self {
        let reversed = self.view_range(0, Shape::new_unchecked(&to_reversed(&self.shape)));
        if self.shape.rank() > 1 && self.len() > 1 {
            reversed.view_as_column_major()
        } else {
            reversed
        }
    }

    /// Returns a view that interprets the stored values as column-major. The first read of more
    /// than one value transposes all of them.
    pub(crate) fn view_as_column_major(&self) -> Self {
        let source = self.view_range(0, Shape::new_unchecked(&to_reversed(&self.shape)));
        let strides = compute_row_major_strides(&source.shape).into_iter().rev();
        let strided_source = StridedSource {
            region: self.to_region(),
            value_size: self.dtype.size(),
            dims: self.shape.to_vec(),
            strides: strides.map(isize::cast_unsigned).collect(),
        };
        let storage = LazyStorage::new(Some(self.to_region()), move || reverse_axes(&source))
            .with_strided_source(strided_source);
        Self::from_storage(self.dtype, self.shape.clone(), storage)
    }
}

fn to_reversed<T: Copy>(items: &[T]) -> Vec<T> {
    items.iter().rev().copied().collect()
}

/// Transposes tile by tile, so that reads and writes are both long and memory use is bounded.
fn reverse_axes(source: &Tensor) -> Result<Spool> {
    let dims = &source.shape[..];
    let output_dims = to_reversed(dims);
    let mut tile_dims = vec![1; dims.len()];
    grow_tile(&mut tile_dims, dims, 0..dims.len());
    grow_tile(&mut tile_dims, dims, (0..dims.len()).rev());
    let mut tile_counts = Vec::new();
    for (dim, &tile_dim) in dims.iter().zip(&tile_dims) {
        tile_counts.push(dim.div_ceil(tile_dim));
    }

    let mut output = Spool::new(source.count_bytes())?;
    let mut tile_coordinates = CoordinateIter::new(&tile_counts, 0);
    for _ in 0..tile_counts.iter().product() {
        let mut slices = Vec::new();
        for (axis, coordinate) in tile_coordinates.coordinates().iter().enumerate() {
            let start = coordinate * tile_dims[axis];
            slices.push(AxisSlice::new_contiguous(
                start,
                tile_dims[axis].min(dims[axis] - start),
            ));
        }
        let output_layout =
            Selection::from_axis_slices(to_reversed(&slices)).compute_layout(&output_dims);
        let bytes = read_transposed(&source.slice(&Selection::from_axis_slices(slices)))?;
        write_tile(&mut output, &output_layout, &bytes, source.dtype.size())?;
        tile_coordinates.advance();
    }
    Ok(output)
}

/// Enlarges `tile_dims` along `axes`, in order, until they cover [`TILE_RUN_LENGTH`] values.
fn grow_tile(tile_dims: &mut [usize], dims: &[usize], axes: impl Iterator<Item = usize>) {
    let mut remaining_factor = TILE_RUN_LENGTH;
    for axis in axes {
        tile_dims[axis] = tile_dims[axis].max(dims[axis].min(remaining_factor));
        remaining_factor = remaining_factor.div_ceil(dims[axis]);
    }
}

/// Returns the bytes of `tile` with its axes reversed.
fn read_transposed(tile: &Tensor) -> Result<Vec<u8>> {
    let value_size = tile.dtype.size();
    let mut bytes = vec![0; tile.count_bytes() as usize];
    tile.read_bytes(0, &mut bytes)?;
    let axes = tile
        .shape
        .iter()
        .copied()
        .zip(compute_row_major_strides(&tile.shape));
    let layout = StridedLayout::new(0, axes.rev());
    let mut transposed = Vec::with_capacity(bytes.len());
    for (first_index, length) in layout.iter_lines(0, tile.len()) {
        for position in 0..length {
            let index = offset_index(first_index, position, layout.inner_stride());
            transposed.extend_from_slice(&bytes[index * value_size..][..value_size]);
        }
    }
    Ok(transposed)
}

fn write_tile(
    output: &mut Spool,
    layout: &StridedLayout,
    mut bytes: &[u8],
    value_size: usize,
) -> Result<()> {
    if layout.inner_stride() == 1 {
        for (first_index, length) in layout.iter_lines(0, layout.len()) {
            let (line, remainder) = bytes.split_at(length * value_size);
            bytes = remainder;
            output.write_at((first_index * value_size) as u64, line)?;
        }
    } else {
        // The tile has length 1 along the output's last axis, so none of its values are adjacent.
        for (index, value) in layout.iter_indices().zip(bytes.chunks(value_size)) {
            output.write_at((index * value_size) as u64, value)?;
        }
    }
    Ok(())
}
