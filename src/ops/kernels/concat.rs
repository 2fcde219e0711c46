//! Concat and its inverse, Split.

use crate::base::error::{Result, ensure};
use crate::ir::model::Attribute;
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::contribution::rules::trace_indices;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::{ALL_INPUTS, GradientContext};
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::generate_chunks;
use crate::ops::primitives::rearrange::rearrange_array;
use crate::ops::shapes::{resize_axis, split_at_axis};
use crate::tensor::{Array, Element, StridedLayout, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Concat", OpCategory::Layout, prepare_concat)
        .with_contributor_rule(trace_concat)
        .with_gradient(ALL_INPUTS, differentiate_concat),
    OpDefinition::new("Split", OpCategory::Layout, prepare_split)
        .with_constant_inputs(&[1])
        .with_multi_output_gradient(0..1, differentiate_split),
];

fn prepare_concat(context: &OpContext) -> Result<Kernel> {
    require_attribute(context.get_int("axis")?, "axis")?;
    let axis = context.get_axis(0)?;
    let first_type = context.get_input_type(0)?;
    let input_count = context.operands.len();
    let dtype = context.get_common_dtype(0..input_count)?;
    let mut total_length: usize = 0;
    for index in 0..input_count {
        // An input without this axis fails the shape check.
        let length = context
            .get_input_type(index)?
            .shape
            .get(axis)
            .copied()
            .unwrap_or(1);
        context.check_shape(index, &resize_axis(first_type, axis, length)?.shape)?;
        total_length = total_length.saturating_add(length);
    }
    let output_type = resize_axis(first_type, axis, total_length)?;
    Ok(Kernel::new(output_type, move |args| {
        dispatch_dtype!(dtype, T => {
            args.create_output(concatenate_inputs::<T>(args, axis))
        })
    }))
}

fn concatenate_inputs<T: Element>(args: &KernelArgs, axis: usize) -> Vec<T> {
    let output_shape = &args.output_types[0].shape;
    let [_, axis_length, inner_size] = split_at_axis(output_shape, axis);
    let row_length = axis_length * inner_size;
    generate_chunks(output_shape.len(), 1, 0, &|start, mut chunk| {
        let mut row_index = start / row_length;
        let mut skipped_count = start % row_length;
        while !chunk.is_empty() {
            for input in args.inputs.iter().flatten() {
                let width = input.ty.shape[axis] * inner_size;
                let input_row = &input.values()[row_index * width..][..width];
                let source = input_row.get(skipped_count..).unwrap_or_default();
                let (target, remainder) = chunk.split_at_mut(source.len().min(chunk.len()));
                target.copy_from_slice(&source[..target.len()]);
                chunk = remainder;
                skipped_count = skipped_count.saturating_sub(width);
            }
            row_index += 1;
        }
    })
}

fn differentiate_concat<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let arena = context.arena;
    let gradient = context.get_output_gradient();
    let axis = context.forward.get_axis(0)?;
    let mut input_gradients = Vec::new();
    let mut start = 0;
    for index in 0..context.op.inputs.len() {
        let end = start + context.get_input_shape(index)?[axis] as i64;
        let starts = arena.add_int_list([start]);
        let ends = arena.add_int_list([end]);
        let axes = arena.add_int_list([axis as i64]);
        input_gradients.push(arena.add_op("Slice", &[gradient, starts, ends, axes], &[]));
        start = end;
    }
    Ok(input_gradients)
}

fn prepare_split(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_input_type(0)?;
    let axis = context.get_axis(0)?;
    let mut output_types = Vec::new();
    for length in get_split_lengths(context, input_type.shape[axis])? {
        output_types.push(resize_axis(input_type, axis, length)?);
    }
    Ok(Kernel::with_outputs(output_types, move |args| {
        Ok(split_input(args, axis))
    }))
}

/// Returns the length of each output along the split axis.
fn get_split_lengths(context: &OpContext, axis_length: usize) -> Result<Vec<usize>> {
    let output_count = context.node.outputs.len();
    ensure!(
        output_count > 0
            && context.get_positive_int("num_outputs", Some(output_count))? == output_count,
        "num_outputs must be the number of outputs"
    );
    let requested_lengths = context.get_ints_or_input("split", 1)?.unwrap_or_default();
    let lengths: Vec<usize> = if !requested_lengths.is_empty() {
        requested_lengths
            .iter()
            .map(|&length| length as usize)
            .collect()
    } else if context.opset < 18 {
        vec![axis_length / output_count; output_count]
    } else {
        // Since opset 18, the last outputs may be shorter.
        let max_length = axis_length.div_ceil(output_count);
        (0..output_count)
            .map(|index| {
                axis_length
                    .saturating_sub(index * max_length)
                    .min(max_length)
            })
            .collect()
    };
    let total_length = lengths.iter().copied().try_fold(0, usize::checked_add);
    ensure!(
        lengths.len() == output_count && total_length == Some(axis_length),
        "an axis of length {axis_length} does not split into these {output_count} parts"
    );
    Ok(lengths)
}

fn split_input(args: &KernelArgs, axis: usize) -> Vec<Array> {
    let input = &args[0];
    let [outer_size, axis_length, inner_size] = split_at_axis(&input.ty.shape, axis);
    let row_stride = (axis_length * inner_size) as isize;
    let mut outputs = Vec::with_capacity(args.output_types.len());
    let mut offset = 0;
    for output_type in args.output_types {
        let width = output_type.shape[axis] * inner_size;
        let view = StridedLayout::new(offset, [(outer_size, row_stride), (width, 1)]);
        outputs.push(rearrange_array(input, &view, output_type.clone()));
        offset += width as isize;
    }
    outputs
}

fn differentiate_split<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let arena = context.arena;
    let mut gradients = Vec::new();
    for (&gradient, output_type) in context.output_gradients.iter().zip(context.output_types) {
        gradients.push(match gradient {
            Some(_) => arena.add_tensor(gradient),
            None => arena.add_zeros(output_type),
        });
    }
    let axis = Attribute::Int(context.forward.get_axis(0)? as i64);
    Ok(vec![arena.add_op("Concat", &gradients, &[("axis", axis)])])
}

fn trace_concat(context: &ElementContext) -> Result<Option<Contributor>> {
    let data_inputs: Vec<usize> = (0..context.op.operands.len()).collect();
    trace_indices(context, &data_inputs)
}
