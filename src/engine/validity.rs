//! Tracks which values are known when the bundle's program may update weights and the model does
//! not.
//!
//! The supplied weights are then valid for one batch. Later values that depend on them are unknown.

use std::collections::HashSet;

use super::instance::Engine;
use super::state::{BatchPosition, Event, State};
use super::task_sequence::{Cursor, RunPhase, Task};
use crate::base::ids::{IdVec, StreamId, TensorId};
use crate::bundle::{Bundle, StreamKind};
use crate::workspace::binding::BoundModel;

fn collect_stream_names(bundle: &Bundle, kind: StreamKind) -> HashSet<&str> {
    bundle
        .iter_streams_of_kind(kind)
        .map(|stream_id| bundle.streams[stream_id].name.as_str())
        .collect()
}

/// Returns for each tensor whether it depends on a weight whose updates the model does not compute.
/// The table is empty if none does.
pub(super) fn find_update_dependents(
    bundle: &Bundle,
    bound_model: &BoundModel,
) -> IdVec<TensorId, bool> {
    if bound_model.covers_all_streams {
        return IdVec::new();
    }
    let parameter_names = collect_stream_names(bundle, StreamKind::Parameter);
    let updated_names = collect_stream_names(bundle, StreamKind::ParameterOut);
    // A write-back stream without a parameter of its name may belong to any parameter.
    let is_ambiguous = !updated_names.is_subset(&parameter_names);
    let mut updated_weights = Vec::new();
    for stream_id in bundle.iter_streams_of_kind(StreamKind::Parameter) {
        let name = bundle.streams[stream_id].name.as_str();
        if (is_ambiguous || updated_names.contains(name))
            && let Some(tensor_id) = bound_model.stream_tensors[stream_id]
        {
            updated_weights.push(tensor_id);
        }
    }
    if updated_weights.is_empty() {
        return IdVec::new();
    }
    let graph = &bound_model.plan.graph;
    graph.find_dependents(updated_weights)
}

impl Engine {
    pub(super) fn depends_on_updates(&self, tensor_id: TensorId) -> bool {
        self.update_dependents.get(tensor_id) == Some(&true)
    }

    /// Whether the model omits the weight updates, but the first batch has the right weights.
    pub(super) fn starts_with_valid_weights(&self) -> bool {
        !self.update_dependents.is_empty() && !self.workspace.is_resuming_with_initial_weights()
    }

    /// Whether the tensor has no known value in the batch at `position`.
    pub(super) fn is_unknown_in(
        &self,
        state: &State,
        tensor_id: TensorId,
        position: BatchPosition,
    ) -> bool {
        self.depends_on_updates(tensor_id)
            && (position.batch > 0 || state.synchronized_iteration != Some(position.iteration))
    }

    /// Whether the op of `event` is skipped, because an input is unknown.
    pub fn is_skipped(&self, state: &State, event: &Event) -> bool {
        let (Task::Op(op_id), Some(graph)) = (event.task, self.graph()) else {
            return false;
        };
        let position = BatchPosition {
            iteration: event.cursor.iteration,
            batch: event.batch.unwrap_or(0),
        };
        let mut inputs = graph.ops[op_id].iter_inputs();
        inputs.any(|tensor_id| self.is_unknown_in(state, tensor_id, position))
    }

    /// Whether the program may have updated the weights since they were supplied.
    pub(super) fn has_outdated_weights(&self, state: &State) -> bool {
        let Some(iteration) = state.synchronized_iteration else {
            return true;
        };
        let first_batch_end = Cursor {
            cycle: self.tasks.stages.len(),
            ..Cursor::from_phase(iteration, RunPhase::Batches)
        };
        state.cursor >= first_batch_end
    }

    /// Whether the latest transfer of an output stream had no known value.
    pub fn is_result_unknown(&self, state: &State, stream_id: StreamId) -> bool {
        state.unknown_results.contains(&stream_id)
    }

    /// Whether a stream has a computed value in every batch.
    pub fn is_always_computed(&self, stream_id: StreamId) -> bool {
        self.get_bound_tensor(stream_id)
            .is_some_and(|tensor_id| !self.depends_on_updates(tensor_id))
    }

    /// Records that a checkpoint's weights were loaded. They are valid for the first batch of the
    /// next iteration to start.
    pub fn mark_synchronized(&self, state: &mut State) {
        let cursor = state.cursor;
        let batches_start = Cursor::from_phase(cursor.iteration, RunPhase::Batches);
        state.synchronized_iteration = if cursor <= batches_start {
            Some(cursor.iteration)
        } else if cursor.phase > RunPhase::Batches {
            Some(cursor.iteration + 1)
        } else {
            None
        };
    }
}
