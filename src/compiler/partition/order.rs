//! The order of ops in which stages are contiguous.

use std::collections::HashMap;

use crate::base::ids::{IdVec, OpId, TensorId};
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::{Op, OpKind};

/// The execution order, except that an op on constants comes just before its first consumer, and
/// an op that reads only a shape just after its producer.
pub struct OpOrder {
    /// The op at each position.
    pub op_ids: Vec<OpId>,
    pub positions: IdVec<OpId, usize>,
    /// For each position, whether its op has left the execution order.
    pub is_moved: Vec<bool>,
}

impl OpOrder {
    /// `graph` must have inferred types.
    pub fn new(graph: &Graph, is_training: bool) -> Self {
        let anchors = find_anchors(graph, is_training);
        let mut op_ids: Vec<OpId> = graph.ops.keys().collect();
        op_ids.sort_by_key(|&op_id| anchors[op_id]);
        let mut positions: IdVec<OpId, usize> = vec![0; op_ids.len()].into();
        for (position, &op_id) in op_ids.iter().enumerate() {
            positions[op_id] = position;
        }
        let is_moved = op_ids.iter().map(|&op_id| anchors[op_id] != op_id);
        Self {
            is_moved: is_moved.collect(),
            op_ids,
            positions,
        }
    }
}

/// Returns for each op the one beside which it belongs, which is itself unless it moves.
fn find_anchors(graph: &Graph, is_training: bool) -> IdVec<OpId, OpId> {
    let mut anchors: IdVec<OpId, OpId> = graph.ops.keys().collect();
    if graph.inputs.is_empty() {
        return anchors;
    }
    let liveness = graph.analyze_liveness();
    let depends_on_inputs = graph.find_dependents(graph.inputs.iter().copied());
    let mut constant_op_ids = Vec::new();
    for op_id in list_whole_node_ops(graph) {
        let op = &graph.ops[op_id];
        if !op.iter_inputs().any(|input| depends_on_inputs[input]) {
            constant_op_ids.push(op_id);
        } else if let Some(input) = find_shape_only_input(graph, op)
            && let Some(first_use) = liveness.find_first_use(input)
        {
            anchors[op_id] = anchors[first_use];
        }
    }

    for &op_id in constant_op_ids.iter().rev() {
        let outputs = graph.ops[op_id].iter_outputs();
        anchors[op_id] = find_first_anchor(&liveness, &anchors, outputs).unwrap_or(op_id);
    }
    if is_training {
        anchor_at_shared_weights(graph, &liveness, &constant_op_ids, &mut anchors);
    }
    anchors
}

/// A trained weight must stay on one IPU, so an op that only transforms it joins its first reader.
fn anchor_at_shared_weights(
    graph: &Graph,
    liveness: &Liveness,
    constant_op_ids: &[OpId],
    anchors: &mut IdVec<OpId, OpId>,
) {
    let mut first_anchors = HashMap::new();
    for weight in graph.tensor_ids().filter(|&id| graph[id].is_weight()) {
        if let Some(anchor) = find_first_anchor(liveness, anchors, [weight]) {
            first_anchors.insert(weight, anchor);
        }
    }
    for &op_id in constant_op_ids.iter().rev() {
        let op = &graph.ops[op_id];
        let weight_anchors = op.iter_inputs().filter_map(|id| first_anchors.get(&id));
        let consumer_anchor = find_first_anchor(liveness, anchors, op.iter_outputs());
        let candidates = weight_anchors.copied().chain(consumer_anchor);
        anchors[op_id] = candidates.fold(anchors[op_id], OpId::min);
    }
}

/// Returns the lowest anchor among the consumers of `tensor_ids`.
fn find_first_anchor(
    liveness: &Liveness,
    anchors: &IdVec<OpId, OpId>,
    tensor_ids: impl IntoIterator<Item = TensorId>,
) -> Option<OpId> {
    tensor_ids
        .into_iter()
        .flat_map(|tensor_id| liveness.get_consumers(tensor_id))
        .map(|&consumer| anchors[consumer])
        .min()
}

/// Returns the only input of an op whose outputs are known without that input's value.
fn find_shape_only_input(graph: &Graph, op: &Op) -> Option<TensorId> {
    let is_known = |tensor_id: TensorId| graph[tensor_id].constant_value.is_some();
    let [Some(input)] = op.inputs[..] else {
        return None;
    };
    (!is_known(input) && op.iter_outputs().all(is_known)).then_some(input)
}

/// Lists the ops that share their node with no other op. Only they can move alone.
fn list_whole_node_ops(graph: &Graph) -> Vec<OpId> {
    let mut op_counts: HashMap<usize, usize> = HashMap::new();
    for op in &graph.ops {
        if let OpKind::Model(node_index) = op.kind {
            *op_counts.entry(node_index).or_default() += 1;
        }
    }
    let is_whole_node = |op: &Op| matches!(op.kind, OpKind::Model(index) if op_counts[&index] == 1);
    let op_ids = graph.ops.keys();
    op_ids.filter(|&id| is_whole_node(&graph.ops[id])).collect()
}
