//! Finds the range in which the values of an integer input are valid indices.

use std::collections::HashSet;

use crate::base::ids::TensorId;
use crate::ir::graph::Graph;
use crate::ir::model::Attribute;
use crate::ir::op::{Op, OpKind};
use crate::tensor::Shape;

/// The ops whose outputs contain only values of their first input.
const VALUE_PRESERVING_OPS: [&str; 13] = [
    "Cast",
    "CastLike",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];

/// Returns the length of the shortest axis that the input `name` indexes, if it indexes any.
pub fn find_index_bound(graph: &Graph, name: &str) -> Option<usize> {
    let liveness = graph.analyze_liveness();
    let mut pending_ids = vec![graph.find_tensor(name)?];
    let mut visited_ids = HashSet::new();
    let mut bounds = Vec::new();
    while let Some(tensor_id) = pending_ids.pop() {
        if !visited_ids.insert(tensor_id) {
            continue;
        }
        for &op_id in liveness.get_consumers(tensor_id) {
            let op = &graph.ops[op_id];
            // The backward pass uses only indices that are valid in the forward pass.
            if op.kind == OpKind::Gradient {
                continue;
            }
            for (index, &input) in op.inputs.iter().enumerate() {
                if input != Some(tensor_id) {
                    continue;
                }
                let op_type = op.node.op_type.as_str();
                if matches!(op.kind, OpKind::Copy(_)) {
                    pending_ids.extend(op.outputs[index]);
                } else if op_type == "Concat"
                    || (index == 0 && VALUE_PRESERVING_OPS.contains(&op_type))
                {
                    pending_ids.extend(op.iter_outputs());
                } else {
                    bounds.extend(get_indexed_length(graph, op, index));
                }
            }
        }
    }
    bounds.into_iter().min()
}

/// Returns the length of the axis that input `input_index` of `op` indexes, if it has indices.
fn get_indexed_length(graph: &Graph, op: &Op, input_index: usize) -> Option<usize> {
    let get_shape = |tensor_id: Option<TensorId>| Some(&graph[tensor_id?].ty.as_ref()?.shape);
    let axis = match op.node.find_attribute("axis") {
        Some(Attribute::Int(axis)) => Some(*axis),
        _ => None,
    };
    let data_shape = get_shape(*op.inputs.first()?)?;
    match (op.node.op_type.as_str(), input_index) {
        ("Gather" | "GatherElements" | "Scatter" | "ScatterElements", 1) => {
            get_length(data_shape, axis.unwrap_or(0))
        }
        ("GatherND" | "ScatterND", 1) => data_shape.iter().copied().min(),
        ("NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss", 1) => get_length(data_shape, 1),
        ("OneHot", 0) => get_length(get_shape(*op.outputs.first()?)?, axis.unwrap_or(-1)),
        (op_type, 1) if op_type == "Nll" || op.kind == OpKind::Loss => get_length(data_shape, -1),
        _ => None,
    }
}

fn get_length(shape: &Shape, axis: i64) -> Option<usize> {
    let axis = if axis < 0 {
        axis + shape.rank() as i64
    } else {
        axis
    };
    shape.get(usize::try_from(axis).ok()?).copied()
}
