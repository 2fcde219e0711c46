//! Finds the groups of ops that can be fused.

use super::group::{FusedGroup, Member};
use crate::base::ids::{OpId, TensorId};
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::OpKind;
use crate::ops::inference::prepare_op;
use crate::ops::overflow::may_overflow_internally;
use crate::ops::preparation::{KernelFactory, Preparation};
use crate::tensor::{Dtype, TensorType};

/// Smaller tensors stay in the cache anyway.
const MIN_ELEMENT_COUNT: usize = 1 << 12;
const MAX_GROUP_LENGTH: usize = 12;

/// `is_candidate` selects the ops that may be fused, and `is_released` the tensors that may stay
/// uncomputed.
pub fn find_fused_groups(
    graph: &Graph,
    factory: &dyn KernelFactory,
    is_candidate: impl Fn(OpId) -> bool,
    is_released: impl Fn(TensorId) -> bool,
) -> Vec<FusedGroup> {
    let liveness = graph.analyze_liveness();
    let mut groups = Vec::new();
    let mut members: Vec<Member> = Vec::new();
    let mut take_groups = |members: &mut Vec<Member>, remaining_count: usize| {
        while members.len() > remaining_count {
            let mut lengths = 2..=members.len();
            match lengths.rfind(|&length| is_closed(&members[..length], &liveness, &is_released)) {
                Some(length) => groups.push(FusedGroup::new(members.drain(..length).collect())),
                None => drop(members.remove(0)),
            }
        }
    };
    for op_id in graph.ops.keys() {
        let member = is_candidate(op_id).then(|| create_member(graph, op_id, factory));
        let Some(member) = member.flatten() else {
            take_groups(&mut members, 0);
            continue;
        };
        if !members.last().is_some_and(|last| can_follow(&member, last)) {
            take_groups(&mut members, 0);
        }
        members.push(member);
        take_groups(&mut members, MAX_GROUP_LENGTH - 1);
    }
    take_groups(&mut members, 0);
    groups
}

/// Returns `None` unless the op is a large elementwise op or product.
fn create_member<'a>(
    graph: &'a Graph,
    op_id: OpId,
    factory: &dyn KernelFactory,
) -> Option<Member<'a>> {
    let op = &graph.ops[op_id];
    let [Some(output_id)] = op.outputs[..] else {
        return None;
    };
    let output_type = graph[output_id].ty.clone()?;
    // The kernel checks the range of a U64 result, which a chunk function does not.
    if !matches!(op.kind, OpKind::Model(_) | OpKind::Loss | OpKind::Gradient)
        || output_type.shape.len() < MIN_ELEMENT_COUNT
        || output_type.dtype == Dtype::U64
    {
        return None;
    }
    let Ok(Preparation::Ready(kernel)) = prepare_op(graph, op, factory) else {
        return None;
    };
    let input_type = op.iter_inputs().next().and_then(|id| graph[id].ty.as_ref());
    let is_producer = kernel.applies_epilogue() && is_stored_as_f32(&output_type);
    (is_producer || kernel.get_chunk_function().is_some()).then_some(Member {
        op_id,
        op,
        kernel,
        output_id,
        output_type,
        may_overflow_internally: may_overflow_internally(&op.node, input_type.map(|ty| ty.dtype)),
    })
}

fn can_follow(member: &Member, previous: &Member) -> bool {
    member.kernel.get_chunk_function().is_some()
        && member.output_type.shape.len() == previous.output_type.shape.len()
        && member.op.get_location() == previous.op.get_location()
}

/// Whether only `members` read their outputs, except that of the last.
fn is_closed(
    members: &[Member],
    liveness: &Liveness,
    is_released: impl Fn(TensorId) -> bool,
) -> bool {
    let Some((last, others)) = members.split_last() else {
        return false;
    };
    is_stored_as_f32(&last.output_type)
        && others.iter().all(|member| {
            let last_consumer = liveness.get_consumers(member.output_id).last();
            is_released(member.output_id) && last_consumer.is_some_and(|&op_id| op_id <= last.op_id)
        })
}

fn is_stored_as_f32(ty: &TensorType) -> bool {
    ty.dtype.is_float() && ty.dtype != Dtype::F64
}
