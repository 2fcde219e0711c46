//! Describes an op or a group: its attributes, and the tensors that enter and leave it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::tree::{GraphTree, MAIN_GRAPH};
use crate::base::ids::{OpId, TensorId, TreeNodeId};
use crate::base::text;
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ir::model::Attribute;
use crate::ir::op::Op;

/// The values of a larger tensor attribute are not listed.
const MAX_LISTED_ELEMENTS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum LinkKind {
    Input,
    /// An output, with its first consumer.
    Output,
    /// A further consumer of the preceding output.
    Consumer,
}

#[derive(Clone, Copy)]
pub struct TensorLink {
    pub kind: LinkKind,
    /// A tensor of the node's graph.
    pub tensor_id: TensorId,
    /// The op that produces an input, or consumes an output.
    pub target: Option<TreeNodeId>,
}

impl GraphTree {
    /// Whether the node is part of the body of an If or a Loop.
    pub fn is_in_subgraph(&self, node_id: TreeNodeId) -> bool {
        self[node_id].graph_index != MAIN_GRAPH
    }

    /// Returns an op's attributes as `name=value`, or the number of a group's ops of each type.
    /// The text is escaped.
    pub fn list_properties(&self, plan: &Plan, node_id: TreeNodeId) -> Vec<String> {
        match self.get_op(plan, node_id) {
            Some(op) => format_attributes(op),
            None => count_op_types(self.get_graph(plan, node_id), self[node_id].op_ids.clone()),
        }
    }

    /// Lists the inputs, and then each output with its consumers. For a group these are the
    /// tensors that cross its boundary, without the weights and constants.
    pub fn list_links(&self, plan: &Plan, node_id: TreeNodeId) -> Vec<TensorLink> {
        let node = &self[node_id];
        let graph = self.get_graph(plan, node_id);
        let tree_graph = &self.graphs[node.graph_index];
        let liveness = &tree_graph.liveness;
        let is_op = self.get_op(plan, node_id).is_some();
        let start = node.op_ids.start().index();
        let op_indices = start..start + node.op_ids.len();
        let is_inside = |op_id: OpId| op_indices.contains(&op_id.index());
        let ops = &graph.ops.raw[op_indices.clone()];

        let mut links = Vec::new();
        let mut listed_inputs = HashSet::new();
        for tensor_id in ops.iter().flat_map(Op::iter_inputs) {
            let producer = liveness.get_producer(tensor_id);
            let is_external = !graph[tensor_id].is_persistent() && !producer.is_some_and(is_inside);
            if is_op || (is_external && listed_inputs.insert(tensor_id)) {
                links.push(TensorLink {
                    kind: LinkKind::Input,
                    tensor_id,
                    target: producer.map(|op_id| tree_graph.op_nodes[op_id]),
                });
            }
        }
        let graph_outputs: HashSet<&TensorId> = graph.outputs.iter().collect();
        for tensor_id in ops.iter().flat_map(Op::iter_outputs) {
            let consumers = liveness.get_consumers(tensor_id).iter();
            let consumers = consumers.filter(|&&op_id| !is_inside(op_id));
            let mut targets = consumers.map(|&op_id| tree_graph.op_nodes[op_id]);
            let first_target = targets.next();
            if is_op || first_target.is_some() || graph_outputs.contains(&tensor_id) {
                links.push(TensorLink {
                    kind: LinkKind::Output,
                    tensor_id,
                    target: first_target,
                });
            }
            links.extend(targets.map(|target| TensorLink {
                kind: LinkKind::Consumer,
                tensor_id,
                target: Some(target),
            }));
        }
        links
    }
}

fn count_op_types(graph: &Graph, op_ids: impl Iterator<Item = OpId>) -> Vec<String> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for op_id in op_ids {
        *counts.entry(&graph.ops[op_id].node.op_type).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let mut properties = Vec::new();
    for (op_type, count) in counts {
        properties.push(format!("{}×{count}", text::escape(op_type)));
    }
    properties
}

fn format_attributes(op: &Op) -> Vec<String> {
    let mut properties = Vec::new();
    for (name, attribute) in &op.node.attributes {
        let value = format_attribute(attribute);
        properties.push(format!("{}={value}", text::escape(name)));
    }
    properties
}

fn format_attribute(attribute: &Attribute) -> String {
    match attribute {
        Attribute::Int(value) => value.to_string(),
        Attribute::Float(value) => format!("{value:?}"),
        Attribute::Text(value) => format!("'{}'", text::escape(value)),
        Attribute::Ints(values) => format_list(values),
        Attribute::Floats(values) => format_list(values.iter().map(|value| format!("{value:?}"))),
        Attribute::Texts(values) => {
            let quoted = values
                .iter()
                .map(|value| format!("'{}'", text::escape(value)));
            format_list(quoted)
        }
        Attribute::Tensor(tensor) => {
            let mut description = tensor.get_type().to_string();
            if tensor.len() <= MAX_LISTED_ELEMENTS
                && let Ok(array) = tensor.load_array()
            {
                description += &format!(" {}", format_list(array.to_f64()));
            }
            description
        }
        Attribute::Graph(subgraph) => {
            format!("({})", text::format_count(subgraph.nodes.len(), "node"))
        }
        _ => "(not decoded)".into(),
    }
}

fn format_list(values: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    format!("[{}]", text::join(values, ","))
}
