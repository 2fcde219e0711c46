//! Selects an op's contributor rule: its own, or else that of its category.

use super::context::{ContributorRule, ElementContext};
use super::contributor::Contributor;
use super::rules;
use crate::base::error::{Result, invalid, unsupported};
use crate::base::text;
use crate::ir::op::Op;
use crate::ops::composite::body::Body;
use crate::ops::definition::{Implementation, OpCategory, OpDefinition};
use crate::ops::execution_context::ExecutionContext;
use crate::ops::executor::{ExecutionPlan, Retention, require_value};
use crate::ops::kernel::Operand;
use crate::ops::registry::{create_context, find_definition};
use crate::tensor::Array;

/// One element of one of an op's outputs.
#[derive(Clone, Copy)]
pub struct OutputElement<'a> {
    pub output_index: usize,
    pub output: &'a Array,
    pub element_index: usize,
}

pub(super) fn find_rule(definition: &OpDefinition) -> Option<ContributorRule> {
    if definition.contributor_rule.is_some() {
        return definition.contributor_rule;
    }
    if matches!(definition.implementation, Implementation::Composite(_)) {
        return Some(trace_composite);
    }
    match definition.category {
        OpCategory::Elementwise => Some(rules::trace_elementwise),
        OpCategory::Layout | OpCategory::Indexing => Some(rules::trace_moved_element),
        OpCategory::Generator => Some(|_| Ok(None)),
        _ => None,
    }
}

/// Runs the body of a composite op that was not expanded, and follows the element back through it.
fn trace_composite(context: &ElementContext) -> Result<Option<Contributor>> {
    let Some(&OpDefinition {
        implementation: Implementation::Composite(build_body),
        constant_inputs,
        ..
    }) = find_definition(context.op.node, context.op.opset)
    else {
        return Err(invalid!("the op is not a composite op"));
    };
    let body = Body::new(&context.op, build_body, constant_inputs)?;
    let plan = ExecutionPlan::new(&body.graph, Retention::All, context.op.factory);
    let inputs: Vec<_> = (0..body.inputs.len())
        .map(|index| context.op.get_known_value(index))
        .collect();
    let values = body.run(&plan, &inputs, &ExecutionContext::default())?;

    let mut traced = body.outputs[context.output_index];
    let mut element_index = context.element_index;
    for op in body.graph.ops.iter().rev() {
        let output_index = op.outputs.iter().position(|&output| output == traced);
        let (Some(output_index), Some(tensor_id)) = (output_index, traced) else {
            continue;
        };
        let element = OutputElement {
            output_index,
            output: require_value(&body.graph, &values, tensor_id)?,
            element_index,
        };
        let op_inputs: Vec<_> = op.inputs.iter().map(|&id| values[id?].clone()).collect();
        let Some(contributor) = find_contributor(op, &op_inputs, element)? else {
            return Ok(None);
        };
        traced = op.inputs[contributor.input_index];
        element_index = contributor.element_index;
    }
    let input_index = body.inputs.iter().position(|&input| input == traced);
    Ok(input_index.map(|input_index| context.get_element(input_index, element_index)))
}

/// Returns the input element that best explains `element`, which `op` computed from `inputs`, or
/// `None` if it depends on no input element. Fails if the op cannot be mapped exactly.
pub fn find_contributor(
    op: &Op,
    inputs: &[Option<Array>],
    element: OutputElement,
) -> Result<Option<Contributor>> {
    let Some(rule) = find_definition(&op.node, op.opset).and_then(find_rule) else {
        return Err(unsupported!(
            "elements cannot be traced through {}",
            text::escape(&op.node.op_type)
        ));
    };
    let operands: Vec<_> = inputs
        .iter()
        .map(|input| input.as_ref().map(Operand::from_value))
        .collect();
    rule(&ElementContext {
        op: create_context(&op.node, op.opset, &operands),
        output_index: element.output_index,
        output: element.output,
        element_index: element.element_index,
    })
}
