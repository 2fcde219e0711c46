//! Contributor rules that several families of ops share.

use super::context::ElementContext;
use super::contributor::{Contributor, select_dominant};
use crate::base::error::Result;
use crate::ir::op::{Op, OpKind};
use crate::ops::execution_context::ExecutionContext;
use crate::ops::executor::evaluate_op;
use crate::tensor::{Array, Dtype, TensorType, check_allocation};

/// The attributes that hold a fill value, which must not be mistaken for an element's index.
const FILL_ATTRIBUTES: [&str; 2] = ["value", "extrapolation_value"];

pub fn trace_elementwise(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_dominant(context.iter_broadcast_elements()))
}

/// For an op whose first output is its first input, whatever its other inputs.
pub fn trace_first_input(context: &ElementContext) -> Result<Option<Contributor>> {
    let element = context.find_broadcast_element(0);
    Ok(element.filter(|_| context.output_index == 0))
}

/// For an elementwise op that sums its inputs, each multiplied by its entry in `factors`.
pub fn trace_weighted_sum(context: &ElementContext, factors: &[f64]) -> Option<Contributor> {
    let terms = context.iter_broadcast_elements().zip(factors);
    select_dominant(terms.map(|(element, &factor)| element.scale_term(factor)))
}

/// For an op whose output elements are copies of elements of its first input.
pub fn trace_moved_element(context: &ElementContext) -> Result<Option<Contributor>> {
    trace_indices(context, &[0])
}

/// Runs the op's kernel with the elements of `data_inputs` replaced by consecutive indices, to find
/// the source of the output element. The indices start at 1, so that padding has the source 0.
pub fn trace_indices(
    context: &ElementContext,
    data_inputs: &[usize],
) -> Result<Option<Contributor>> {
    let mut inputs = list_inputs(context);
    let mut index_ranges = Vec::new();
    let mut next_index = 1;
    for &input_index in data_inputs {
        if let Some(Some(input)) = inputs.get_mut(input_index) {
            let index_type = TensorType::new(Dtype::S64, input.ty.shape.clone());
            check_allocation(Array::count_memory_bytes(&index_type))?;
            let indices = next_index..next_index + index_type.shape.len() as i64;
            next_index = indices.end;
            *input = Array::new(index_type, indices.clone().collect());
            index_ranges.push((input_index, indices));
        }
    }
    let outputs = run_kernel(context, &inputs)?;
    let source = outputs[context.output_index].values::<i64>()[context.element_index];
    for (input_index, indices) in index_ranges {
        if indices.contains(&source) {
            let element_index = (source - indices.start) as usize;
            return Ok(Some(context.get_element(input_index, element_index)));
        }
    }
    Ok(None)
}

pub fn list_inputs(context: &ElementContext) -> Vec<Option<Array>> {
    (0..context.op.operands.len())
        .map(|input_index| context.op.get_known_value(input_index).cloned())
        .collect()
}

/// Runs the op on `inputs`, with a fill value of 0.
pub fn run_kernel(context: &ElementContext, inputs: &[Option<Array>]) -> Result<Vec<Array>> {
    let mut node = context.op.node.clone();
    node.attributes
        .retain(|(name, _)| !FILL_ATTRIBUTES.contains(&name.as_str()));
    let op = Op::new(node, context.op.opset, OpKind::Gradient);
    let inputs: Vec<_> = inputs.iter().map(Option::as_ref).collect();
    evaluate_op(
        &op,
        &inputs,
        context.op.factory,
        &ExecutionContext::default(),
    )
}
