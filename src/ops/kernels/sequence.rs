//! The ops that build and read sequences of tensors.

use std::ops::Range;

use rpds::VectorSync;

use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::contribution::rules::trace_indices;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::axis_blocks::{
    insert_axis, join_arrays, remove_axis, select_range, stack_arrays,
};
use crate::ops::primitives::sequence::{
    check_sequence_length, create_sequence_type, get_element_shapes, list_elements, load_elements,
    splice_items, splice_sequence_type,
};
use crate::ops::shapes::{normalize_axis, normalize_index, resize_axis};
use crate::tensor::{Array, Dtype, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("SequenceEmpty", OpCategory::Generator, prepare_empty),
    OpDefinition::new("SequenceConstruct", OpCategory::Layout, prepare_construct)
        .with_contributor_rule(trace_construct),
    OpDefinition::new("SequenceLength", OpCategory::Generator, prepare_length)
        .with_container_inputs(0..1),
    OpDefinition::new("SequenceAt", OpCategory::Indexing, prepare_at).with_container_inputs(0..1),
    OpDefinition::new("SequenceInsert", OpCategory::Indexing, prepare_insert)
        .with_container_inputs(0..1)
        .with_constant_inputs(&[2])
        .with_contributor_rule(|context| trace_indices(context, &[0, 1])),
    OpDefinition::new("SequenceErase", OpCategory::Indexing, prepare_erase)
        .with_container_inputs(0..1)
        .with_constant_inputs(&[1]),
    OpDefinition::new("SplitToSequence", OpCategory::Layout, prepare_split)
        .with_constant_inputs(&[1]),
    OpDefinition::new("ConcatFromSequence", OpCategory::Layout, prepare_concat)
        .with_container_inputs(0..1),
];

fn read_position(context: &OpContext, index: usize) -> Result<Option<i64>> {
    if context.get_optional_type(index).is_none() {
        return Ok(None);
    }
    context.check_scalar(index)?;
    Ok(Some(context.get_constant_ints(index)?[0]))
}

fn prepare_empty(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_dtype("dtype")?.unwrap_or(Dtype::F32);
    let ty = create_sequence_type(dtype, Vec::new())?;
    Ok(Kernel::constant(vec![Array::from_constant(ty, 0.0)]))
}

fn prepare_construct(context: &OpContext) -> Result<Kernel> {
    let indices = 0..context.operands.len();
    let dtype = context.get_common_dtype(indices.clone())?;
    let mut shapes = Vec::new();
    for index in indices {
        shapes.push(context.get_input_type(index)?.shape.clone());
    }
    Ok(Kernel::new(create_sequence_type(dtype, shapes)?, |args| {
        let elements = args.inputs.iter().flatten().copied().cloned().collect();
        Ok(Array::from_elements(args.get_output_type(), elements))
    }))
}

fn trace_construct(context: &ElementContext) -> Result<Option<Contributor>> {
    trace_indices(context, &Vec::from_iter(0..context.op.operands.len()))
}

fn prepare_length(context: &OpContext) -> Result<Kernel> {
    let length = get_element_shapes(context.get_input_type(0)?)?.len() as i64;
    Ok(Kernel::constant(vec![Array::from_i64(&[], vec![length])?]))
}

/// The output type is known if the position is known, or if the elements have one shape.
fn prepare_at(context: &OpContext) -> Result<Kernel> {
    let sequence_type = context.get_input_type(0)?;
    let shapes = get_element_shapes(sequence_type)?;
    context.get_integer_type(1)?;
    context.check_scalar(1)?;
    let mut output_shape = None;
    let mut constant_inputs = Vec::new();
    if let Some(position) = context.get_known_value(1) {
        output_shape = Some(&shapes[normalize_index(position.values()[0], shapes.len())?]);
        constant_inputs.push(1);
    } else if shapes.iter().all(|shape| Some(shape) == shapes.first()) {
        output_shape = shapes.first();
    }
    let output_types =
        output_shape.map(|shape| vec![TensorType::new(sequence_type.dtype, shape.clone())]);
    let kernel = Kernel::with_optional_types(output_types, |args| {
        let elements = load_elements(&args[0])?;
        let index = normalize_index(args[1].values()[0], elements.len())?;
        Ok(vec![elements[index].clone()])
    });
    Ok(kernel.require_known_values(context.operands, constant_inputs))
}

fn prepare_insert(context: &OpContext) -> Result<Kernel> {
    let length = get_element_shapes(context.get_input_type(0)?)?.len();
    let index = match read_position(context, 2)? {
        Some(position) if position != length as i64 => normalize_index(position, length)?,
        _ => length,
    };
    prepare_splice(context, index..index, Some(context.get_input_type(1)?))
}

fn prepare_erase(context: &OpContext) -> Result<Kernel> {
    let length = get_element_shapes(context.get_input_type(0)?)?.len();
    let index = normalize_index(read_position(context, 1)?.unwrap_or(-1), length)?;
    prepare_splice(context, index..index + 1, None)
}

/// Replaces the elements at `removed` with input 1 if `inserted_type` is given, or with nothing.
fn prepare_splice(
    context: &OpContext,
    removed: Range<usize>,
    inserted_type: Option<&TensorType>,
) -> Result<Kernel> {
    let is_insertion = inserted_type.is_some();
    context.get_common_dtype(0..1 + usize::from(is_insertion))?;
    let sequence_type = context.get_input_type(0)?;
    let inserted_shape = inserted_type.map(|ty| &ty.shape);
    let output_type = splice_sequence_type(sequence_type, removed.clone(), inserted_shape)?;
    Ok(Kernel::new(output_type, move |args| {
        let inserted = args.get(1).filter(|_| is_insertion);
        let elements = splice_items(&load_elements(&args[0])?, removed.clone(), inserted);
        Ok(Array::from_elements(args.get_output_type(), elements))
    }))
}

fn prepare_split(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let axis = context.get_axis(0)?;
    let lengths = read_split_lengths(context, input_type.shape[axis])?;
    let has_split = context.get_optional_type(1).is_some();
    let keeps_axis = has_split || context.get_bool_or("keepdims", true)?;
    let mut shapes = Vec::new();
    for &length in &lengths {
        shapes.push(match keeps_axis {
            true => resize_axis(input_type, axis, length)?.shape,
            false => remove_axis(input_type, axis).shape,
        });
    }
    let output_type = create_sequence_type(input_type.dtype, shapes)?;
    Ok(Kernel::new(output_type, move |args| {
        let element_shapes = get_element_shapes(&args.output_types[0])?;
        let mut parts = VectorSync::new_sync();
        let mut start = 0;
        for (&length, shape) in lengths.iter().zip(element_shapes) {
            let ty = TensorType::new(args[0].ty.dtype, shape.clone());
            parts.push_back_mut(select_range(&args[0], axis, start..start + length, ty));
            start += length;
        }
        Ok(Array::from_elements(args.get_output_type(), parts))
    }))
}

/// A scalar `split` is the length of every part but the last, and a vector that of each part.
fn read_split_lengths(context: &OpContext, axis_length: usize) -> Result<Vec<usize>> {
    let part_length = match context.get_optional_type(1) {
        None => 1,
        Some(ty) if ty.shape.rank() == 0 => context.get_constant_ints(1)?[0],
        Some(_) => {
            let split = context.get_constant_ints(1)?;
            let lengths: Vec<usize> = split.iter().map(|&length| length as usize).collect();
            ensure!(
                lengths.iter().copied().fold(0, usize::saturating_add) == axis_length,
                "the lengths in split must not be negative, and must add up to {axis_length}"
            );
            return Ok(lengths);
        }
    };
    ensure!(
        part_length > 0,
        "split is {part_length}, and must be positive"
    );
    let part_length = part_length as usize;
    check_sequence_length(axis_length.div_ceil(part_length))?;
    let starts = (0..axis_length).step_by(part_length);
    Ok(starts
        .map(|start| part_length.min(axis_length - start))
        .collect())
}

fn prepare_concat(context: &OpContext) -> Result<Kernel> {
    let sequence_type = context.get_input_type(0)?;
    let shapes = get_element_shapes(sequence_type)?;
    let Some(first_shape) = shapes.first() else {
        return Err(invalid!("the sequence is empty"));
    };
    let first_type = TensorType::new(sequence_type.dtype, first_shape.clone());
    let requested_axis = require_attribute(context.get_int("axis")?, "axis")?;
    if context.get_bool_or("new_axis", false)? {
        let axis = normalize_axis(requested_axis, first_shape.rank() + 1)?;
        let output_type = insert_axis(&first_type, axis, shapes.len())?;
        return Ok(Kernel::new(output_type, move |args| {
            stack_arrays(&list_elements(&args[0])?, &first_type, axis)
        }));
    }
    let axis = normalize_axis(requested_axis, first_shape.rank())?;
    let mut total_length: usize = 0;
    for shape in shapes {
        ensure!(
            shape.rank() == first_shape.rank()
                && shape[..axis] == first_shape[..axis]
                && shape[axis + 1..] == first_shape[axis + 1..],
            "the shapes {first_shape} and {shape} cannot be joined along axis {axis}"
        );
        total_length = total_length.saturating_add(shape[axis]);
    }
    let output_type = resize_axis(&first_type, axis, total_length)?;
    Ok(Kernel::new(output_type, move |args| {
        let elements = list_elements(&args[0])?;
        Ok(join_arrays(&elements, axis, args.get_output_type()))
    }))
}
