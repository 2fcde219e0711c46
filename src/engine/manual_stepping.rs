//! Supports a caller that reads the operands of each step, and then releases them itself.

use super::instance::Engine;
use super::state::State;
use super::task_sequence::Task;
use crate::base::error::{Result, invalid};
use crate::base::ids::{IdVec, OpId, ReplicaId, TensorId, iter_ids};
use crate::ops::{ExecutionPlan, Registry, Retention, ValueStore};
use crate::tensor::Array;

/// A task of a batch that has not run yet.
#[derive(Clone, Copy)]
pub struct PendingTask {
    pub task: Task,
    /// Counted from the start of the iteration.
    pub batch: usize,
}

/// The inputs of one op.
struct InputStore<'a> {
    tensor_ids: &'a [Option<TensorId>],
    values: &'a [Option<Array>],
}

impl ValueStore for InputStore<'_> {
    fn get_value(&self, tensor_id: TensorId) -> Option<&Array> {
        let index = self
            .tensor_ids
            .iter()
            .position(|&id| id == Some(tensor_id))?;
        self.values[index].as_ref()
    }

    fn set_value(&mut self, _: TensorId, _: Option<Array>) {}
}

impl Engine {
    /// Stops the engine from releasing values. Returns for each op the tensors that it would have
    /// released, which the caller passes to [`Self::release_value`].
    pub fn take_releases(&mut self) -> IdVec<OpId, Vec<TensorId>> {
        let (Some(graph), Some(plan)) = (self.graph(), &self.execution_plan) else {
            return IdVec::new();
        };
        let op_ids = graph.ops.keys();
        let releases = op_ids.map(|id| plan.get_releases(id).to_vec()).collect();
        self.execution_plan = Some(ExecutionPlan::new(graph, Retention::All, &Registry));
        releases
    }

    /// Returns the next task, if it belongs to a batch.
    pub fn get_pending_task(&self, state: &State) -> Option<PendingTask> {
        Some(PendingTask {
            task: self.tasks.get_task(state.cursor)?,
            batch: self.tasks.get_batch(state.cursor)?,
        })
    }

    /// Drops the values that all replicas have for a tensor that is not shared.
    pub fn release_value(&self, state: &mut State, tensor_id: TensorId, batch: usize) {
        for replica in iter_ids::<ReplicaId>(self.bundle().replica_count()) {
            state.frames[self.get_value_index(tensor_id, batch, replica)] = None;
        }
    }

    /// Returns the outputs of an op that has a kernel, for `inputs` instead of those in a state.
    pub fn evaluate_on_inputs(&self, op_id: OpId, inputs: &[Option<Array>]) -> Result<Vec<Array>> {
        let (Some(graph), Some(plan)) = (self.graph(), &self.execution_plan) else {
            return Err(invalid!("the model is not computed"));
        };
        let store = InputStore {
            tensor_ids: &graph.ops[op_id].inputs,
            values: inputs,
        };
        plan.evaluate_step(graph, op_id, &store, &self.settings.execution_context)
    }
}
