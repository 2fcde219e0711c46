//! The tensors that occupy each IPU when it is fullest.

use super::layout::Layout;
use super::timeline::{MemoryTimeline, TensorKind};
use crate::compiler::plan::Plan;
use crate::ir::copy::Ipu;
use crate::ir::model::Attribute;
use crate::ir::op::{Op, OpKind};
use crate::tensor::TensorType;

#[derive(Clone)]
pub struct TensorAllocation {
    pub name: String,
    pub ty: TensorType,
    /// Without a model, a tensor is distributed over all IPUs of its replica, from this one.
    pub ipu: Ipu,
    /// `None` without a model.
    pub kind: Option<TensorKind>,
    pub layout: Layout,
    /// The number of instances when its IPU is fullest: 0, 1, or the depth of its stash.
    pub instance_count: usize,
}

impl TensorAllocation {
    pub fn count_bytes(&self) -> u64 {
        self.ty
            .count_bytes()
            .saturating_mul(self.instance_count as u64)
    }
}

/// Returns an allocation for each tensor of `plan` whose type is known.
pub fn allocate_tensors(plan: &Plan, tile_count: usize) -> Vec<TensorAllocation> {
    let graph = &plan.graph;
    let liveness = graph.analyze_liveness();
    let timeline = MemoryTimeline::new(plan);

    let mut allocations = Vec::new();
    for (tensor_id, tensor) in graph.tensors.iter_enumerated() {
        let Some(ty) = &tensor.ty else { continue };
        let residency = &timeline.residencies[tensor_id];
        let producer_kind = liveness
            .get_producer(tensor_id)
            .map(|op_id| &graph.ops[op_id].kind);

        // A tensor that arrives from outside its IPU is laid out for its first consumer.
        let mut layout = None;
        if matches!(producer_kind, None | Some(OpKind::Copy(_)))
            && let Some(&consumer) = liveness.get_consumers(tensor_id).first()
            && graph.ops[consumer].inputs[0] == Some(tensor_id)
        {
            layout = create_input_layout(&graph.ops[consumer], ty, tile_count);
        }
        allocations.push(TensorAllocation {
            name: tensor.name.clone(),
            ty: ty.clone(),
            ipu: residency.ipu,
            kind: Some(residency.kind),
            layout: layout.unwrap_or_else(|| Layout::create_linear(ty, tile_count)),
            instance_count: timeline.count_instances_at_peak(tensor_id),
        });
    }
    allocations
}

/// Returns the layout that `op` prefers for its first input, if it has one.
fn create_input_layout(op: &Op, ty: &TensorType, tile_count: usize) -> Option<Layout> {
    match op.node.op_type.as_str() {
        "Conv" => {
            let group_count = find_unsigned_attribute(op, "group").unwrap_or(1);
            Layout::create_convolution_input(ty, group_count, tile_count)
        }
        "Gemm" | "MatMul" if find_unsigned_attribute(op, "transA").unwrap_or(0) == 0 => {
            Layout::create_fully_connected_input(ty, tile_count)
        }
        _ => None,
    }
}

fn find_unsigned_attribute(op: &Op, name: &str) -> Option<usize> {
    match op.node.find_attribute(name)? {
        Attribute::Int(value) => usize::try_from(*value).ok(),
        _ => None,
    }
}
