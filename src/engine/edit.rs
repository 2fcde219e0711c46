//! Changes a [`State`] between two steps, for the debugger.

use super::compute::copy_shared_values;
use super::inspect::InspectionTarget;
use super::instance::Engine;
use super::state::{HostEditKey, State};
use super::task_sequence::{ReadbackPolicy, RunPhase};
use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::{ReplicaId, TensorId};
use crate::base::text::quote;
use crate::bundle::Direction;
use crate::tensor::Array;

impl Engine {
    /// Fails if `target` is a stream whose data the run does not read from the host.
    pub fn check_changeable(&self, target: InspectionTarget) -> Result<()> {
        if let InspectionTarget::Tensor(tensor_id) = target {
            self.check_not_optimizer_copy(tensor_id)?;
        }
        let Some(stream_id) = self.find_endpoints(target).stream_id else {
            return Ok(());
        };
        let stream = &self.bundle().streams[stream_id];
        if stream.needs_data() {
            return Ok(());
        }
        let reason = match stream.direction {
            Direction::In => "the runner supplies it",
            Direction::Out => {
                "it is a result. Set the tensor that it comes from, before it is sent"
            }
        };
        Err(invalid!(
            "{} cannot be set: {reason}",
            stream.format_label()
        ))
    }

    /// A checkpoint saves only the source of such a copy, so it would lose the change.
    fn check_not_optimizer_copy(&self, tensor_id: TensorId) -> Result<()> {
        let Some(graph) = self.graph() else {
            return Ok(());
        };
        for op in graph.ops.iter().take_while(|op| op.is_optimizer_copy()) {
            for (input, output) in op.iter_inputs().zip(op.iter_outputs()) {
                ensure!(
                    output != tensor_id,
                    "{} is a copy. Set {}, which changes it on every IPU",
                    quote(&graph[output].name),
                    quote(&graph[input].name)
                );
            }
        }
        Ok(())
    }

    /// Replaces a value that [`Self::inspect_value`] returned. Weights and input data change for
    /// all replicas, and on the host too.
    pub fn replace_value(
        &self,
        state: &mut State,
        target: InspectionTarget,
        replica: ReplicaId,
        array: &Array,
    ) -> Result<()> {
        let endpoints = self.find_endpoints(target);
        let mut array = array.clone();
        if let Some(stream_id) = endpoints.stream_id {
            array = self.convert_to_tensor_type(stream_id, &array)?;
            if self.bundle().streams[stream_id].feed_index.is_none() {
                let key = HostEditKey::Tensor(stream_id);
                state.host_edits.insert(key, array.clone());
            } else if endpoints.tensor_id.is_none() {
                let key = HostEditKey::FeedElement(stream_id, replica);
                state.host_edits.insert(key, array.clone());
            }
        }
        let Some(tensor_id) = endpoints.tensor_id else {
            return Ok(());
        };
        let device_value = if self.is_shared[tensor_id] {
            &mut state.shared_values[tensor_id]
        } else {
            let batch = self.find_latest_batch(state, tensor_id, replica);
            &mut state.frames[self.get_value_index(tensor_id, batch, replica)]
        };
        // A value that is not on the device yet arrives with its transfer.
        if let Some(device_value) = device_value {
            *device_value = array;
        }
        self.reload_optimizer_tensor(state, tensor_id);
        Ok(())
    }

    /// Repeats each optimizer-tensor copy of `tensor_id` that has already run.
    fn reload_optimizer_tensor(&self, state: &mut State, tensor_id: TensorId) {
        let ops = self.graph().into_iter().flat_map(|graph| &graph.ops);
        for op in ops.take_while(|op| op.is_optimizer_copy()) {
            let has_run = op
                .iter_outputs()
                .all(|id| state.shared_values[id].is_some());
            if has_run && op.inputs.contains(&Some(tensor_id)) {
                copy_shared_values(state, op);
            }
        }
    }

    /// Raises the number of iterations. A finished run continues with the next iteration.
    pub fn extend_run(&self, state: &mut State, iteration_count: u64) {
        let cursor = state.cursor;
        // Such a DEVICE_TO_HOST was due only because this was the last iteration.
        let is_before_final_readback = cursor.phase == RunPhase::Readback
            && cursor.task_index == 0
            && self.tasks.readback == ReadbackPolicy::Last;
        state.iteration_count = iteration_count;
        if state.is_finished() || is_before_final_readback {
            state.cursor = self
                .tasks
                .find_cursor_after(cursor.iteration, iteration_count);
        }
    }
}
