//! Finds a node's definition, and prepares its kernel. A node without a definition is rejected by
//! name.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::composite::body::Body;
use super::context::OpContext;
use super::definition::{Implementation, OpCategory, OpDefinition};
use super::domain::{Domain, NEWEST_OPSET};
use super::flops::{FlopContext, sum_counts};
use super::inference::collect_operands;
use super::kernel::Operand;
use super::kernels::FAMILIES;
use super::kernels::graphcore::output_type::find_typed_matmul;
use super::kernels::legacy::find_legacy_definition;
use super::preparation::{KernelFactory, Preparation, check_output_count};
use crate::base::error::{Result, ensure, unsupported};
use crate::base::text::quote;
use crate::ir::graph::Graph;
use crate::ir::model::Node;
use crate::ir::op::Op;

/// By domain name and op type.
static DEFINITIONS: LazyLock<HashMap<(&str, &str), &OpDefinition>> = LazyLock::new(|| {
    list_definitions()
        .map(|definition| ((definition.domain.name(), definition.op_type), definition))
        .collect()
});

pub fn list_definitions() -> impl Iterator<Item = &'static OpDefinition> {
    FAMILIES.iter().copied().flatten()
}

pub fn find_definition(node: &Node, opset: i64) -> Option<&'static OpDefinition> {
    if let Some(definition) = find_legacy_definition(node, opset) {
        return Some(definition);
    }
    if let Some(definition) = find_typed_matmul(node) {
        return Some(definition);
    }
    let definitions: &HashMap<(&str, &str), &'static OpDefinition> = &DEFINITIONS;
    definitions
        .get(&(node.domain.as_str(), node.op_type.as_str()))
        .copied()
}

pub fn find_category(node: &Node) -> Option<OpCategory> {
    Some(find_definition(node, NEWEST_OPSET)?.category)
}

fn require_definition(node: &Node, opset: i64) -> Result<&'static OpDefinition> {
    let Some(definition) = find_definition(node, opset) else {
        let name = format!("{}.{}", node.domain, node.op_type);
        return Err(unsupported!(
            "{} is not a supported op",
            quote(name.trim_start_matches('.'))
        ));
    };
    if definition.domain == Domain::Onnx && !definition.opsets.contains(&opset) {
        return Err(unsupported!(
            "opset {opset} is not supported. \
             Convert the model to an opset from {} to {NEWEST_OPSET}",
            definition.opsets.start()
        ));
    }
    Ok(definition)
}

/// Fails if an input that must be a tensor is not one. A subgraph may capture any value.
fn check_tensor_inputs(definition: &OpDefinition, context: &OpContext) -> Result<()> {
    let input_count = match definition.category {
        OpCategory::ControlFlow => context.node.inputs.len(),
        _ => context.operands.len(),
    };
    for index in 0..input_count {
        if let Some(ty) = context.get_optional_type(index) {
            ensure!(
                !ty.shape.is_container() || definition.container_inputs.contains(&index),
                "input {index} must be a tensor, not {ty}"
            );
        }
    }
    Ok(())
}

/// Creates the context in which the definition of `node` reads attributes and inputs.
pub fn create_context<'a>(
    node: &'a Node,
    opset: i64,
    operands: &'a [Option<Operand<'a>>],
) -> OpContext<'a> {
    let choices = find_definition(node, opset).map_or(&[][..], |definition| definition.choices);
    OpContext {
        node,
        opset,
        operands,
        choices,
        factory: &Registry,
    }
}

/// Creates the kernels of all defined ops.
pub struct Registry;

impl KernelFactory for Registry {
    fn check_supported(&self, node: &Node, opset: i64) -> Result<()> {
        let definition = require_definition(node, opset)?;
        let context = create_context(node, opset, &[]);
        for choice in definition.choices {
            context.get_choice(choice.attribute)?;
        }
        (definition.validate_attributes)(&context)?;
        for inner_node in node.iter_subgraphs().flat_map(|subgraph| &subgraph.nodes) {
            self.check_supported(inner_node, opset)?;
        }
        Ok(())
    }

    fn prepare(
        &self,
        node: &Node,
        opset: i64,
        operands: &[Option<Operand>],
    ) -> Result<Preparation> {
        let definition = require_definition(node, opset)?;
        for &index in definition.constant_inputs {
            if let Some(Some(Operand { value: None, .. })) = operands.get(index) {
                return Ok(Preparation::Deferred);
            }
        }
        let context = create_context(node, opset, operands);
        check_tensor_inputs(definition, &context)?;
        let mut kernel = match definition.implementation {
            Implementation::Kernel(prepare) => prepare(&context)?,
            Implementation::Composite(build_body) => {
                Body::new(&context, build_body, definition.constant_inputs)?.into_kernel(&Registry)
            }
        };
        if let Some(output_types) = kernel.output_types() {
            check_output_count(node, output_types.len())?;
        }
        kernel.require_input_types(operands);
        for &index in definition.constant_inputs {
            if let Some(value) = context.get_known_value(index) {
                kernel.require_input_value(index, value);
            }
        }
        Ok(Preparation::Ready(kernel))
    }

    fn count_flops(&self, graph: &Graph, op: &Op) -> Option<u64> {
        if op.prepare_error.is_some() {
            return None;
        }
        let operands = collect_operands(graph, op).unwrap_or_default();
        let outputs = op.outputs.iter();
        let context = FlopContext {
            op: create_context(&op.node, op.opset, &operands),
            output_types: outputs.map(|&output| graph[output?].ty.as_ref()).collect(),
        };
        let definition = find_definition(&op.node, op.opset)?;
        let Implementation::Composite(build_body) = definition.implementation else {
            return (definition.flop_rule)(&context);
        };
        let body = Body::new(&context.op, build_body, definition.constant_inputs).ok()?;
        let inner_ops = body.graph.ops.iter();
        sum_counts(inner_ops.map(|inner_op| self.count_flops(&body.graph, inner_op)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_op_is_defined_once() {
        assert_eq!(DEFINITIONS.len(), list_definitions().count());
    }

    fn format_op_list(domain: Domain, introduction: &str) -> String {
        let mut op_types: Vec<&str> = list_definitions()
            .filter(|definition| definition.domain == domain)
            .map(|definition| definition.op_type)
            .collect();
        op_types.sort_unstable();
        textwrap::fill(&format!("{introduction} {}.", op_types.join(", ")), 120)
    }

    /// `UPDATE_ASSETS=1` writes the lists.
    #[test]
    fn manual_lists_every_op() {
        let actual = std::fs::read_to_string("docs/models.md").unwrap();
        let mut expected = actual.clone();
        for (domain, introduction) in [
            (Domain::Onnx, "Of the default domain, these are computed:"),
            (Domain::Microsoft, "Of `com.microsoft`:"),
            (Domain::Graphcore, "Of `ai.graphcore`:"),
        ] {
            let mut paragraphs = actual.split("\n\n");
            let list = paragraphs.find(|paragraph| paragraph.starts_with(introduction));
            expected = expected.replace(list.unwrap(), &format_op_list(domain, introduction));
        }
        match std::env::var_os("UPDATE_ASSETS") {
            Some(_) => std::fs::write("docs/models.md", expected).unwrap(),
            None => assert_eq!(actual, expected),
        }
    }
}
