//! Aligns two graphs as they are executed, for a comparison of their values.

use std::collections::BTreeMap;

use super::change::Change;
use super::comparison::compare_structures;
use super::key_matching::compute_hash;
use super::structure::{self, AttributeValue, Constant, Literal, Port, Source, Structure, Value};
use crate::base::error::Result;
use crate::base::ids::{IdVec, OpId, TensorId};
use crate::ir::graph::Graph;
use crate::ir::model::Attribute;
use crate::ir::op::Op;
use crate::ir::tensor_def::{TensorDef, TensorOrigin};

pub struct GraphAlignment {
    /// For each op of A, the op of B that corresponds to it.
    pub ops: IdVec<OpId, Option<OpId>>,

    /// A change inside a subgraph is a change of its op's attribute.
    pub changes: Vec<Change>,
}

/// Pairs ops by name, or by structure where that needs fewer changes. Copies between
/// IPUs are not paired, and do not separate a producer from its consumers.
pub fn align_graphs(actual: &Graph, expected: &Graph) -> Result<GraphAlignment> {
    let diff = compare_structures(&create_structure(actual), &create_structure(expected))?;
    let expected_ops: Vec<OpId> = expected.iter_computing_ops().map(|(id, _)| id).collect();
    let mut ops: IdVec<OpId, Option<OpId>> = vec![None; actual.ops.len()].into();
    for (node, (op_id, _)) in actual.iter_computing_ops().enumerate() {
        ops[op_id] = diff.ops.get_expected(node).map(|node| expected_ops[node]);
    }
    Ok(GraphAlignment {
        ops,
        changes: diff.changes,
    })
}

/// The nodes are the computing ops, and the values have the indices of the tensors.
fn create_structure(graph: &Graph) -> Structure {
    let mut values: Vec<Value> = graph.tensors.iter().map(create_value).collect();
    let originals = graph.find_copy_originals();
    let mut nodes = Vec::new();
    for (_, op) in graph.iter_computing_ops() {
        for (index, output) in op.outputs.iter().enumerate() {
            if let Some(tensor_id) = output {
                let node = nodes.len();
                values[tensor_id.index()].source = Source::NodeOutput { node, index };
            }
        }
        nodes.push(create_node(op, &originals));
    }
    let create_port = |&tensor_id: &TensorId| Port {
        value: originals[tensor_id].index(),
        type_text: graph[tensor_id].format_type(),
        other_type: Vec::new(),
    };
    let opset = graph.ops.first().map(|op| (String::new(), op.opset));
    Structure {
        opsets: opset.into_iter().collect(),
        training_info: Vec::new(),
        main_graph: structure::Graph {
            nodes: 0..nodes.len(),
            inputs: graph.inputs.iter().map(create_port).collect(),
            outputs: graph.outputs.iter().map(create_port).collect(),
        },
        functions: BTreeMap::new(),
        nodes,
        values,
    }
}

fn create_value(tensor: &TensorDef) -> Value {
    let source = match (&tensor.origin, &tensor.ty) {
        (TensorOrigin::Input, _) => Source::GraphInput,
        (_, Some(ty)) if tensor.is_persistent() => Source::Initializer {
            constants: vec![Constant::new(ty, tensor.get_stored_data().cloned())],
        },
        _ => Source::Undefined,
    };
    Value {
        name: tensor.name.clone(),
        source,
    }
}

fn create_node(op: &Op, originals: &IdVec<TensorId, TensorId>) -> structure::Node {
    let list_indices = |tensors: &[Option<TensorId>]| {
        let mut indices: Vec<_> = tensors
            .iter()
            .map(|id| id.map(|id| originals[id].index()))
            .collect();
        while indices.pop_if(|index| index.is_none()).is_some() {}
        indices
    };
    let mut attributes = BTreeMap::new();
    for (name, attribute) in &op.node.attributes {
        let mut converted = structure::Attribute::from(convert_attribute(attribute));
        if let Attribute::Tensor(data) = attribute {
            converted.constants = vec![Constant::new(&data.get_type(), Some(data.clone()))];
        }
        attributes.insert(name.clone(), converted);
    }
    structure::Node {
        name: op.node.name.clone(),
        op_type: structure::qualify_name(&op.node.domain, &op.node.op_type, &op.node.overload),
        inputs: list_indices(&op.inputs),
        outputs: list_indices(&op.outputs),
        attributes,
    }
}

/// A subgraph is reduced to a hash of its op types and attributes.
fn convert_attribute(attribute: &Attribute) -> AttributeValue {
    let Attribute::Graph(subgraph) = attribute else {
        return match attribute {
            Attribute::Int(value) => AttributeValue::Int(*value),
            Attribute::Float(value) => AttributeValue::Float(value.to_bits()),
            Attribute::Text(value) => AttributeValue::Text(value.clone()),
            Attribute::Ints(values) => AttributeValue::Ints(values.clone()),
            Attribute::Floats(values) => {
                AttributeValue::Floats(values.iter().map(|value| value.to_bits()).collect())
            }
            Attribute::Texts(values) => AttributeValue::Texts(values.clone()),
            _ => AttributeValue::Other(Vec::new()),
        };
    };
    let mut hash = 0;
    for node in &subgraph.nodes {
        hash = compute_hash((hash, &node.op_type));
        for (name, attribute) in &node.attributes {
            hash = compute_hash((hash, name, convert_attribute(attribute)));
        }
    }
    AttributeValue::Other(vec![Literal::Number {
        field: 0,
        value: hash,
    }])
}
