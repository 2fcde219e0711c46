//! Assigns each op of a training graph to the forward pass, the backward pass or the update.

use super::instance::Engine;
use crate::base::ids::{IdVec, OpId, TensorId};
use crate::compiler::passes::optimizer_state::BATCH_COUNT_NAME;
use crate::ir::op::OpKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrainingRole {
    Forward,
    Backward,
    Update,
}

impl TrainingRole {
    pub const ALL: [Self; 3] = [Self::Forward, Self::Backward, Self::Update];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Update => "update",
        }
    }
}

impl Engine {
    /// Returns `None` unless a model is trained. A copy has the latest role among its producers.
    pub fn find_training_roles(&self) -> Option<IdVec<OpId, TrainingRole>> {
        let plan = &self.bound_model()?.plan;
        if plan.gradients.is_empty() {
            return None;
        }
        let mut tensor_roles: IdVec<TensorId, TrainingRole> =
            IdVec::from(vec![TrainingRole::Forward; plan.graph.tensors.len()]);
        let mut op_roles = IdVec::new();
        for op in &plan.graph.ops {
            let role = match op.kind {
                OpKind::Model(_) | OpKind::Loss | OpKind::RandomSeed => TrainingRole::Forward,
                OpKind::Update(target) if plan.graph[target].name == BATCH_COUNT_NAME => {
                    TrainingRole::Forward
                }
                OpKind::Gradient => TrainingRole::Backward,
                OpKind::AllReduce | OpKind::Accumulate | OpKind::Optimizer | OpKind::Update(_) => {
                    TrainingRole::Update
                }
                OpKind::Copy(_) => {
                    let input_roles = op.iter_inputs().map(|input| tensor_roles[input]);
                    input_roles.max().unwrap_or(TrainingRole::Forward)
                }
            };
            for output in op.iter_outputs() {
                tensor_roles[output] = role;
            }
            op_roles.push(role);
        }
        Some(op_roles)
    }
}
