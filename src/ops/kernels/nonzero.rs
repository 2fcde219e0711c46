//! Ops whose output size depends on how many elements of a tensor are nonzero.

use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::number::{Number, check_table_allocation};
use crate::ops::primitives::rearrange::take_slices;
use crate::ops::shapes::{create_tensor_type, resize_axis};
use crate::tensor::{Array, Dtype, compute_row_major_strides, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("NonZero", OpCategory::Indexing, prepare_nonzero)
        .with_contributor_rule(trace_nonzero),
    OpDefinition::new("Compress", OpCategory::Indexing, prepare_compress)
        .with_constant_inputs(&[1]),
];

/// Returns flat indices, in ascending order.
fn find_nonzero_indices(array: &Array) -> Vec<usize> {
    dispatch_dtype!(array.ty.dtype, T => find_nonzero_values(array.values::<T>()))
}

fn find_nonzero_values<T: Number>(values: &[T]) -> Vec<usize> {
    let mut indices = Vec::new();
    for (index, &value) in values.iter().enumerate() {
        if value != T::ZERO {
            indices.push(index);
        }
    }
    indices
}

fn prepare_nonzero(context: &OpContext) -> Result<Kernel> {
    context.get_input_type(0)?;
    Ok(Kernel::dynamic(|args| {
        Ok(vec![compute_nonzero_coordinates(&args[0])?])
    }))
}

/// Returns a matrix with a row for each axis, and a column for each nonzero element.
fn compute_nonzero_coordinates(input: &Array) -> Result<Array> {
    let flat_indices = find_nonzero_indices(input);
    let shape = &input.ty.shape;
    check_table_allocation::<i64>(shape.rank(), flat_indices.len())?;
    let mut coordinates = Vec::with_capacity(shape.rank() * flat_indices.len());
    for (&dim, stride) in shape.iter().zip(compute_row_major_strides(shape)) {
        for flat_index in &flat_indices {
            coordinates.push((flat_index / stride as usize % dim) as i64);
        }
    }
    let output_type = create_tensor_type(Dtype::S64, &[shape.rank(), flat_indices.len()])?;
    Ok(Array::new(output_type, coordinates))
}

/// Without the attribute `axis`, Compress selects from the flattened input.
fn prepare_compress(context: &OpContext) -> Result<Kernel> {
    let mut data_type = context.get_input_type(0)?.clone();
    let mut axis = 0;
    if context.get_int("axis")?.is_some() {
        axis = context.get_axis(0)?;
    } else {
        data_type = create_tensor_type(data_type.dtype, &[data_type.shape.len()])?;
    }
    let indices = find_nonzero_indices(context.get_constant(1)?);
    let axis_length = data_type.shape[axis];
    ensure!(
        indices.last().is_none_or(|&index| index < axis_length),
        "the condition is longer than the axis length {axis_length}"
    );
    let output_type = resize_axis(&data_type, axis, indices.len())?;
    Ok(Kernel::new(output_type, move |args| {
        take_slices(&args[0].with_type(data_type.clone()), axis, &indices, None)
    }))
}

fn trace_nonzero(context: &ElementContext) -> Result<Option<Contributor>> {
    let flat_indices = find_nonzero_indices(context.get_input(0));
    let column = context.element_index % flat_indices.len();
    Ok(Some(context.get_element(0, flat_indices[column])))
}
