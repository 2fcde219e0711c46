//! SequenceMap.

use super::subgraph::Subgraph;
use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::sequence::{create_sequence, get_element_shapes, list_elements};
use crate::tensor::{Array, Dtype, TensorType, check_allocation};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("SequenceMap", OpCategory::ControlFlow, prepare_sequence_map)
            .with_container_inputs(0..usize::MAX),
    ];

fn prepare_sequence_map(context: &OpContext) -> Result<Kernel> {
    let element_count = get_element_shapes(context.get_input_type(0)?)?.len();
    let mut body_input_types = Vec::new();
    for index in 0..context.node.inputs.len() {
        let ty = context.get_input_type(index)?;
        if !ty.shape.is_container() {
            body_input_types.push(ty.clone());
            continue;
        }
        let shapes = get_element_shapes(ty)?;
        ensure!(
            shapes.len() == element_count,
            "input {index} has {} elements, and input 0 has {element_count}",
            shapes.len()
        );
        let first_shape = shapes.first().cloned().unwrap_or_default();
        body_input_types.push(TensorType::new(ty.dtype, first_shape));
    }
    let body = Subgraph::new(context, "body", &body_input_types)?;
    let input_count = body_input_types.len();
    Ok(Kernel::dynamic(move |args| {
        map_elements(&body, args, input_count, element_count)
    }))
}

fn map_elements(
    body: &Subgraph,
    args: &KernelArgs,
    input_count: usize,
    element_count: usize,
) -> Result<Vec<Array>> {
    let mut arguments = Vec::new();
    for index in 0..input_count {
        arguments.push(match args[index].ty.shape.is_container() {
            true => list_elements(&args[index])?,
            false => vec![args[index].clone(); element_count],
        });
    }
    let context = args.context.enter_loop();
    let output_types = body.get_output_types();
    let mut values = body.load_values(args.inputs)?;
    let mut results = vec![Vec::new(); output_types.len()];
    let mut byte_count = 0;
    for index in 0..element_count {
        context.count_loop_iteration()?;
        let inputs = arguments.iter().map(|list| list[index].clone()).collect();
        let outputs = body.run(&mut values, inputs, Some(index as i64), &context)?;
        for (elements, output) in results.iter_mut().zip(outputs) {
            byte_count += Array::count_memory_bytes(&output.ty);
            elements.push(output);
        }
        check_allocation(byte_count)?;
    }
    let mut sequences = Vec::new();
    for (elements, inferred_type) in results.iter().zip(&output_types) {
        let ty = elements.first().map(Array::ty).or(inferred_type.as_ref());
        let dtype = ty.map_or(Dtype::F32, |ty| ty.dtype);
        sequences.push(create_sequence(dtype, elements)?);
    }
    Ok(sequences)
}
