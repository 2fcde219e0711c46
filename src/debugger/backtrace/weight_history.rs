//! Finds the update or the edit that gave a weight's element its value.

use super::batch_record::BatchLocation;
use super::start::TracedElement;
use crate::base::error::Result;
use crate::base::ids::{ReplicaId, StageId};
use crate::base::progress::Progress;
use crate::debugger::session::Debugger;
use crate::engine::inspect::InspectionTarget;
use crate::engine::state::State;
use crate::engine::task_sequence::{RunPhase, Task};
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;
use crate::ops::contribution::{OutputElement, find_contributor};
use crate::tensor::Array;

/// Returns the number of steps before the latest `set` that changed the element of `weight`.
pub fn find_latest_edit(debugger: &Debugger, weight: &TracedElement) -> Result<Option<u64>> {
    for (step_count, edit) in debugger.history.iter_value_edits().rev() {
        let tensor_id = match edit.target {
            InspectionTarget::Tensor(tensor_id) => Some(tensor_id),
            InspectionTarget::Stream(stream_id) => debugger.engine.get_bound_tensor(stream_id),
        };
        if step_count > weight.step_count || tensor_id != Some(weight.tensor_id) {
            continue;
        }
        // This state precedes the edit.
        let state = debugger.start_replay(step_count)?.state;
        let read_bits = |array: &Array| array.get_scalar(weight.element_index).to_f64().to_bits();
        let original = state.shared_values[weight.tensor_id].as_ref();
        if original.is_some_and(|original| read_bits(original) != read_bits(&edit.array)) {
            return Ok(Some(step_count));
        }
    }
    Ok(None)
}

/// Returns the output of the update that made `weight` non-finite, or that raised it above half its
/// magnitude by a step larger than the weight was. Returns `None` for a value that was loaded or
/// set, or that grew gradually.
pub fn find_decisive_update(
    debugger: &Debugger,
    graph: &Graph,
    weight: &TracedElement,
    progress: &Progress,
) -> Result<Option<TracedElement>> {
    let TracedElement {
        tensor_id,
        element_index,
        ..
    } = *weight;
    let mut ops = graph.ops.iter_enumerated();
    let Some((op_id, op)) = ops.find(|(_, op)| op.kind == OpKind::Update(tensor_id)) else {
        return Ok(None);
    };
    let value = weight.array.get_scalar(element_index).to_f64();
    let has_reached_value = |state: &State| {
        state.shared_values[tensor_id]
            .as_ref()
            .is_some_and(|array| {
                let earlier_value = array.get_scalar(element_index).to_f64();
                !earlier_value.is_finite() || earlier_value.abs() >= value.abs() / 2.0
            })
    };

    let engine = &debugger.engine;
    let mut before = engine
        .tasks
        .get_tasks(RunPhase::Load, StageId::default())
        .len() as u64;
    let mut after = weight.step_count;
    if after <= before || has_reached_value(&debugger.reconstruct_state(before)?) {
        return Ok(None);
    }
    while after - before > 1 {
        progress.check_cancelled()?;
        let middle = before.midpoint(after);
        if has_reached_value(&debugger.reconstruct_state(middle)?) {
            after = middle;
        } else {
            before = middle;
        }
    }

    // This state precedes any edit that was made after the step.
    let state = debugger.start_replay(after)?.state;
    let replica = ReplicaId::default();
    if has_reached_value(&state)
        && let Some(event) = state.last_event
        && event.task == Task::Op(op_id)
        && let Some(batch) = event.batch
        && let Some(output_id) = op.iter_outputs().next()
        && let Some(output) = engine.get_value(&state, output_id, batch, replica)
    {
        let mut inputs = vec![state.previous_weight.clone()];
        for operand_id in op.iter_inputs().skip(1) {
            inputs.push(
                engine
                    .get_value(&state, operand_id, batch, replica)
                    .cloned(),
            );
        }
        let element = OutputElement {
            output_index: 0,
            output,
            element_index,
        };
        let contributor = find_contributor(op, &inputs, element)?;
        if contributor.is_some_and(|contributor| contributor.input_index > 0) {
            return Ok(Some(TracedElement {
                tensor_id: output_id,
                array: output.clone(),
                element_index,
                location: Some(BatchLocation {
                    iteration: event.cursor.iteration,
                    batch,
                    replica,
                }),
                step_count: after,
            }));
        }
    }
    Ok(None)
}
