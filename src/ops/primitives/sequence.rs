//! Sequences of tensors. Their elements and shapes are in persistent vectors, so that appending to
//! a sequence copies neither.

use std::ops::Range;

use rpds::VectorSync;

use super::axis_blocks::select_range;
use crate::base::error::{Result, ensure, invalid, rejected};
use crate::tensor::{Array, Dtype, Shape, TensorType};

const MAX_SEQUENCE_LENGTH: usize = 100_000;

pub fn check_sequence_length(length: usize) -> Result<()> {
    if length > MAX_SEQUENCE_LENGTH {
        return Err(rejected!(
            "a sequence of {length} tensors is over the limit of {MAX_SEQUENCE_LENGTH}"
        ));
    }
    Ok(())
}

pub fn create_sequence_type(dtype: Dtype, element_shapes: Vec<Shape>) -> Result<TensorType> {
    check_sequence_length(element_shapes.len())?;
    let mut value_count: usize = 0;
    for shape in &element_shapes {
        ensure!(!shape.is_container(), "a sequence can hold only tensors");
        value_count = value_count.saturating_add(shape.len());
    }
    let shape = Shape::from_elements(element_shapes.into_iter().collect(), value_count)?;
    Ok(TensorType::new(dtype, shape))
}

/// Fails unless `ty` is that of a sequence.
pub fn get_element_shapes(ty: &TensorType) -> Result<&VectorSync<Shape>> {
    let shapes = ty.shape.get_element_shapes();
    shapes.ok_or_else(|| invalid!("the input must be a sequence, not {ty}"))
}

pub fn create_sequence(dtype: Dtype, elements: &[Array]) -> Result<Array> {
    let mut shapes = Vec::new();
    for element in elements {
        ensure!(
            element.ty.dtype == dtype,
            "a sequence of {dtype} cannot hold {}",
            element.ty
        );
        shapes.push(element.ty.shape.clone());
    }
    let ty = create_sequence_type(dtype, shapes)?;
    Ok(Array::from_elements(ty, elements.iter().cloned().collect()))
}

/// A sequence that the debugger has edited, or that has no values, is split into its elements.
pub fn load_elements(sequence: &Array) -> Result<VectorSync<Array>> {
    let shapes = get_element_shapes(&sequence.ty)?;
    if let Some(elements) = sequence.get_elements() {
        return Ok(elements.clone());
    }
    let mut elements = VectorSync::new_sync();
    let mut offset = 0;
    for shape in shapes {
        let ty = TensorType::new(sequence.ty.dtype, shape.clone());
        elements.push_back_mut(select_range(sequence, 0, offset..offset + shape.len(), ty));
        offset += shape.len();
    }
    Ok(elements)
}

pub fn list_elements(sequence: &Array) -> Result<Vec<Array>> {
    Ok(load_elements(sequence)?.iter().cloned().collect())
}

/// Replaces the items at `removed` with `inserted`. The cost is that of the items after `removed`.
pub fn splice_items<T: Clone>(
    items: &VectorSync<T>,
    removed: Range<usize>,
    inserted: Option<&T>,
) -> VectorSync<T> {
    let mut spliced = items.clone();
    while spliced.len() > removed.start {
        spliced.drop_last_mut();
    }
    spliced.extend(inserted.cloned());
    spliced.extend((removed.end..items.len()).map(|index| items[index].clone()));
    spliced
}

/// Returns the type of the sequence `ty` after [`splice_items`].
pub fn splice_sequence_type(
    ty: &TensorType,
    removed: Range<usize>,
    inserted: Option<&Shape>,
) -> Result<TensorType> {
    let shapes = get_element_shapes(ty)?;
    let removed_value_count: usize = removed.clone().map(|index| shapes[index].len()).sum();
    let value_count = ty.shape.len() - removed_value_count + inserted.map_or(0, Shape::len);
    let spliced_shapes = splice_items(shapes, removed, inserted);
    check_sequence_length(spliced_shapes.len())?;
    let shape = Shape::from_elements(spliced_shapes, value_count)?;
    Ok(TensorType::new(ty.dtype, shape))
}
