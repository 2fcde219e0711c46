//! Locates tensor values in a [`State`].
//!
//! A shared tensor has one value. Every other tensor has one per frame, and there is a frame for
//! each replica of each batch in flight.

use super::instance::Engine;
use super::state::{BatchPosition, State};
use crate::base::error::{Result, invalid};
use crate::base::ids::{ReplicaId, TensorId};
use crate::base::text::quote;
use crate::ir::op::Op;
use crate::tensor::Array;

impl Engine {
    pub(super) fn count_frames(&self) -> usize {
        self.tasks.stages.len() * self.bundle().replica_count()
    }

    /// Returns the index of a value in [`State::frames`].
    pub(super) fn get_value_index(
        &self,
        tensor_id: TensorId,
        batch: usize,
        replica: ReplicaId,
    ) -> usize {
        let stage_count = self.tasks.stages.len();
        // The test saves a division when there is no pipeline.
        let batch_slot = if stage_count == 1 {
            0
        } else {
            batch % stage_count
        };
        let frame_index = batch_slot * self.bundle().replica_count() + replica.index();
        frame_index * self.is_shared.len() + tensor_id.index()
    }

    /// Returns the value that a replica has for a batch in flight.
    pub fn get_value<'a>(
        &self,
        state: &'a State,
        tensor_id: TensorId,
        batch: usize,
        replica: ReplicaId,
    ) -> Option<&'a Array> {
        if self.is_shared[tensor_id] {
            state.shared_values[tensor_id].as_ref()
        } else {
            state.frames[self.get_value_index(tensor_id, batch, replica)].as_ref()
        }
    }

    /// As [`Self::get_value`], but a missing value is an error.
    pub(super) fn require_value<'a>(
        &self,
        state: &'a State,
        tensor_id: TensorId,
        batch: usize,
        replica: ReplicaId,
    ) -> Result<&'a Array> {
        if let Some(array) = self.get_value(state, tensor_id, batch, replica) {
            return Ok(array);
        }
        let name = self.graph().map_or("", |graph| &graph[tensor_id].name);
        Err(invalid!("{} has no value", quote(name)))
    }

    /// Writes a tensor that is not shared. `None` records that its value is unknown.
    pub(super) fn write_value(
        &self,
        state: &mut State,
        tensor_id: TensorId,
        position: BatchPosition,
        replica: ReplicaId,
        value: Option<Array>,
    ) {
        state.frames[self.get_value_index(tensor_id, position.batch, replica)] = value;
        state.last_writes[tensor_id] = Some(position);
    }

    /// Drops all op outputs. Between two iterations, no later step reads them.
    pub fn release_op_outputs(&self, state: &mut State) {
        let Some(graph) = self.graph() else {
            return;
        };
        for frame in state.frames.chunks_mut(self.is_shared.len().max(1)) {
            for tensor_id in graph.ops.iter().flat_map(Op::iter_outputs) {
                frame[tensor_id.index()] = None;
            }
        }
    }

    /// Returns the latest batch for which `replica` has the tensor. An infeed reaches the replicas
    /// one at a time, so this may precede the batch of the last write.
    pub(super) fn find_latest_batch(
        &self,
        state: &State,
        tensor_id: TensorId,
        replica: ReplicaId,
    ) -> usize {
        let batch = state.last_writes[tensor_id].map_or(0, |position| position.batch);
        if self.get_value(state, tensor_id, batch, replica).is_some() {
            batch
        } else {
            batch.saturating_sub(1)
        }
    }

    pub(super) fn get_latest_value<'a>(
        &self,
        state: &'a State,
        tensor_id: TensorId,
        replica: ReplicaId,
    ) -> Option<&'a Array> {
        let batch = self.find_latest_batch(state, tensor_id, replica);
        self.get_value(state, tensor_id, batch, replica)
    }
}
