//! Topological sorting of ops.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::liveness::Liveness;
use super::op::Op;
use crate::base::error::{Result, invalid};
use crate::base::ids::{IdVec, OpId};

/// Keeps the order of `ops`, except that each op follows its producers. Fails on a cycle.
pub fn sort_topologically(ops: IdVec<OpId, Op>, tensor_count: usize) -> Result<IdVec<OpId, Op>> {
    let liveness = Liveness::new(&ops, tensor_count);
    let mut pending_counts: IdVec<OpId, usize> = vec![0; ops.len()].into();
    for op in &ops {
        for successor in iter_successors(op, &liveness) {
            pending_counts[successor] += 1;
        }
    }

    let mut ready: BinaryHeap<Reverse<OpId>> = ops
        .keys()
        .filter(|&op_id| pending_counts[op_id] == 0)
        .map(Reverse)
        .collect();
    let mut order = Vec::with_capacity(ops.len());
    while let Some(Reverse(op_id)) = ready.pop() {
        order.push(op_id);
        for successor in iter_successors(&ops[op_id], &liveness) {
            pending_counts[successor] -= 1;
            if pending_counts[successor] == 0 {
                ready.push(Reverse(successor));
            }
        }
    }

    if let Some(blocked) = pending_counts.position(|&count| count > 0) {
        let op_id = find_op_on_cycle(&ops, &liveness, &pending_counts, blocked);
        let label = ops[op_id].format_label();
        return Err(invalid!(
            "the graph has a cycle: {label} depends on its own output"
        ));
    }
    let mut unsorted: IdVec<OpId, Option<Op>> = ops.into_iter().map(Some).collect();
    Ok(order
        .into_iter()
        .filter_map(|op_id| unsorted[op_id].take())
        .collect())
}

fn iter_successors(op: &Op, liveness: &Liveness) -> impl Iterator<Item = OpId> {
    op.iter_outputs()
        .flat_map(|tensor_id| liveness.get_consumers(tensor_id).iter().copied())
}

/// Following blocked producers for as many steps as there are ops ends on the cycle itself.
fn find_op_on_cycle(
    ops: &IdVec<OpId, Op>,
    liveness: &Liveness,
    pending_counts: &IdVec<OpId, usize>,
    blocked: OpId,
) -> OpId {
    let mut op_id = blocked;
    for _ in 0..ops.len() {
        let inputs = ops[op_id].iter_inputs();
        let mut producers = inputs.filter_map(|tensor_id| liveness.get_producer(tensor_id));
        op_id = producers
            .find(|&producer| pending_counts[producer] > 0)
            .unwrap_or(op_id);
    }
    op_id
}
