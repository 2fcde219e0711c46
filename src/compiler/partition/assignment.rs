//! Writes a placement into the attributes of nodes.

use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, Model, Node};
use crate::ir::op::{IPU_ATTRIBUTE, OpKind, STAGE_ATTRIBUTE};

fn remove_placement(node: &mut Node) {
    node.attributes
        .retain(|(name, _)| name != IPU_ATTRIBUTE && name != STAGE_ATTRIBUTE);
}

/// Makes `stage_index` both the IPU and the pipeline stage of `node`.
pub(super) fn assign_stage(node: &mut Node, stage_index: usize) {
    remove_placement(node);
    for name in [IPU_ATTRIBUTE, STAGE_ATTRIBUTE] {
        let value = Attribute::Int(stage_index as i64);
        node.attributes.push((name.into(), value));
    }
}

/// Replaces the placement of `model` with that of `graph`, which was built from it and has one
/// stage per IPU. Constant nodes are data, and get none.
pub fn copy_placement(graph: &Graph, model: &mut Model) {
    // A function's own placement would take precedence over that of its call.
    for function in &mut model.functions {
        function.body.nodes.iter_mut().for_each(remove_placement);
    }
    let nodes = &mut model.graph.nodes;
    nodes.iter_mut().for_each(remove_placement);
    for op in &graph.ops {
        if let OpKind::Model(node_index) = op.kind {
            assign_stage(&mut nodes[node_index], op.ipu.0);
        }
    }
}
