//! The translation of an index tensor to offsets in a data tensor, which gather and scatter share.

use crate::base::error::Error;
use crate::base::error::{Result, invalid};
use crate::ops::context::OpContext;
use crate::ops::shapes::{create_tensor_type, normalize_index};
use crate::tensor::{Shape, StridedLayout, TensorType, compute_row_major_strides};

/// The contiguous blocks of input 0 that the indices in input 1 select.
pub struct Selection {
    /// The type of all selected blocks together.
    pub ty: TensorType,
    /// The element count of one block.
    pub block_size: usize,
    addressing: Addressing,
}

enum Addressing {
    /// Each index replaces its own coordinate along one axis.
    Elements {
        /// The offset of each index's coordinates, with 0 along the indexed axis.
        base_offsets: StridedLayout,
        axis_length: usize,
        axis_stride: usize,
    },
    /// Each tuple of indices gives the coordinates along `indexed_dims`, within its batch.
    Slices {
        indexed_dims: Vec<usize>,
        tuple_count: usize,
        tuples_per_batch: usize,
    },
}

impl Selection {
    /// The selection of GatherElements and ScatterElements.
    pub fn from_element_indices(context: &OpContext) -> Result<Self> {
        let data_type = context.get_input_type(0)?;
        let data_shape = &data_type.shape;
        let indices_shape = &context.get_integer_type(1)?.shape;
        let indexed_axis = context.get_axis(0)?;
        let rank = data_shape.rank();
        let is_compatible = indices_shape.rank() == rank
            && (0..rank)
                .all(|axis| axis == indexed_axis || indices_shape[axis] <= data_shape[axis]);
        if !is_compatible {
            return Err(create_shape_error(indices_shape, data_shape));
        }
        let mut strides = compute_row_major_strides(data_shape);
        let axis_stride = strides[indexed_axis] as usize;
        strides[indexed_axis] = 0;
        let addressing = Addressing::Elements {
            base_offsets: StridedLayout::new(0, indices_shape.iter().copied().zip(strides)),
            axis_length: data_shape[indexed_axis],
            axis_stride,
        };
        Ok(Self {
            ty: create_tensor_type(data_type.dtype, indices_shape)?,
            block_size: 1,
            addressing,
        })
    }

    /// The selection of GatherND and ScatterND.
    pub fn from_index_tuples(context: &OpContext) -> Result<Self> {
        let data_type = context.get_input_type(0)?;
        let data_shape = &data_type.shape;
        let indices_shape = &context.get_integer_type(1)?.shape;
        let batch_rank = context.get_int("batch_dims")?.unwrap_or(0) as usize;
        let Some((&tuple_length, tuple_dims)) = indices_shape.split_last() else {
            return Err(create_shape_error(indices_shape, data_shape));
        };
        let is_compatible = batch_rank <= tuple_dims.len()
            && batch_rank + tuple_length <= data_shape.rank()
            && tuple_dims[..batch_rank] == data_shape[..batch_rank];
        if !is_compatible {
            return Err(create_shape_error(indices_shape, data_shape));
        }
        let (indexed_dims, block_dims) = data_shape[batch_rank..].split_at(tuple_length);
        let addressing = Addressing::Slices {
            indexed_dims: indexed_dims.to_vec(),
            tuple_count: tuple_dims.iter().product(),
            tuples_per_batch: tuple_dims[batch_rank..].iter().product(),
        };
        let ty = create_tensor_type(data_type.dtype, &[tuple_dims, block_dims].concat())?;
        Ok(Self {
            ty,
            block_size: block_dims.iter().product(),
            addressing,
        })
    }

    /// Returns the flat offset of each selected block. An index out of bounds is an error.
    pub fn compute_offsets(&self, indices: &[i64]) -> Result<Vec<usize>> {
        let mut offsets = Vec::new();
        match &self.addressing {
            Addressing::Elements {
                base_offsets,
                axis_length,
                axis_stride,
            } => {
                for (base_offset, &index) in base_offsets.iter_indices().zip(indices) {
                    offsets.push(base_offset + normalize_index(index, *axis_length)? * axis_stride);
                }
            }
            Addressing::Slices {
                indexed_dims,
                tuple_count,
                tuples_per_batch,
            } => {
                for tuple_index in 0..*tuple_count {
                    let tuple = &indices[tuple_index * indexed_dims.len()..];
                    let mut block_index = tuple_index / tuples_per_batch;
                    for (&index, &dim) in tuple.iter().zip(indexed_dims) {
                        block_index = block_index * dim + normalize_index(index, dim)?;
                    }
                    offsets.push(block_index * self.block_size);
                }
            }
        }
        Ok(offsets)
    }
}

fn create_shape_error(indices_shape: &Shape, data_shape: &Shape) -> Error {
    invalid!("indices of shape {indices_shape} are incompatible with data of shape {data_shape}")
}
