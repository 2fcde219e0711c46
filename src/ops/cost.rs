//! The FLOPs and bytes of an op. They are counts from shapes, and not timings.

use super::flops::sum_counts;
use super::preparation::KernelFactory;
use super::registry::Registry;
use crate::base::ids::TensorId;
use crate::ir::graph::Graph;
use crate::ir::op::{Op, OpKind};

/// Returns the FLOPs of one run of `op`, with those of its subgraphs. Returns `None` if the op
/// cannot run, or if the count depends on a shape or a value that is not known.
pub fn count_op_flops(graph: &Graph, op: &Op) -> Option<u64> {
    match op.kind {
        OpKind::Copy(_) => Some(0),
        _ => Registry.count_flops(graph, op),
    }
}

/// Returns the total size of the distinct inputs and outputs of `op`, or for a copy the size of
/// what it moves. Returns `None` if a shape is not known.
pub fn count_op_bytes(graph: &Graph, op: &Op) -> Option<u64> {
    let mut tensor_ids: Vec<TensorId> = op.iter_inputs().collect();
    if !matches!(op.kind, OpKind::Copy(_)) {
        tensor_ids.extend(op.iter_outputs());
    }
    tensor_ids.sort_unstable();
    tensor_ids.dedup();
    let types = tensor_ids.iter().map(|&tensor_id| &graph[tensor_id].ty);
    sum_counts(types.map(|ty| Some(ty.as_ref()?.count_bytes())))
}
