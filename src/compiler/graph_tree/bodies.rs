//! Resolves the subgraph of an If or a Loop for display, with the types that it gets from outside.

use crate::base::error::Result;
use crate::ir::graph::Graph;
use crate::ir::model::{GraphDef, ValueInfo};
use crate::ir::op::Op;
use crate::ops::{self, Registry};

/// A Loop passes its own inputs to its body from this index.
const FIRST_CARRIED_INPUT: usize = 2;

/// The tensors that `definition` captures from `outer_graph` become inputs of the result.
pub fn resolve_body(outer_graph: &Graph, op: &Op, definition: &GraphDef) -> Result<Graph> {
    let (own_inputs, captures) = op
        .inputs
        .split_at(op.node.inputs.len().min(op.inputs.len()));
    let mut definition = definition.clone();
    let mut sources = vec![None; definition.inputs.len()];
    if op.node.op_type == "Loop" {
        for (source, input) in sources.iter_mut().zip(own_inputs).skip(FIRST_CARRIED_INPUT) {
            *source = *input;
        }
    }
    let first_capture = sources.len();
    for (name, capture) in op.node.list_captures().into_iter().zip(captures) {
        definition.inputs.push(ValueInfo {
            name,
            ..ValueInfo::default()
        });
        sources.push(*capture);
    }

    let mut graph = Graph::new(&definition, op.opset)?;
    for (input_index, (input, source)) in definition.inputs.iter().zip(sources).enumerate() {
        let (Some(tensor_id), Some(source)) = (graph.find_tensor(&input.name), source) else {
            continue;
        };
        graph[tensor_id].ty = outer_graph[source].ty.clone();
        if input_index >= first_capture {
            graph[tensor_id].constant_value = outer_graph[source].constant_value.clone();
        }
    }
    ops::infer_types(&mut graph, &Registry)?;
    Ok(graph)
}
