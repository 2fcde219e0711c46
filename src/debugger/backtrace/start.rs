//! Selects the element at which a backtrace starts.

use super::batch_record::BatchLocation;
use crate::base::error::{Result, invalid};
use crate::base::ids::{ReplicaId, StreamId, TensorId};
use crate::base::text::quote;
use crate::bundle::{Direction, StreamKind};
use crate::debugger::expression::{Expression, Reduction};
use crate::debugger::session::Debugger;
use crate::engine::inspect::InspectionTarget;
use crate::engine::task_sequence::{Cursor, RunPhase, Task};
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;
use crate::ops::contribution::{Contributor, select_dominant, select_maximum, select_minimum};
use crate::tensor::{Array, Selection};

/// An element of a tensor, as it was read at some point of the run.
pub struct TracedElement {
    pub tensor_id: TensorId,
    pub array: Array,
    pub element_index: usize,
    /// `None` for a tensor that belongs to no batch.
    pub location: Option<BatchLocation>,
    /// The number of steps before it was read.
    pub step_count: u64,
}

/// Selects an element of `NAME[SLICE]`, or without `expression` the element of the current stop.
pub fn select_start(
    debugger: &Debugger,
    graph: &Graph,
    expression: Option<&str>,
) -> Result<TracedElement> {
    let Some(text) = expression else {
        return select_stop_element(debugger, graph);
    };
    let expression = Expression::parse(&debugger.engine, text)?;
    let Some(reference) = expression.as_reference() else {
        return Err(invalid!(
            "backtrace takes NAME[INDEX], and {} is a computed expression",
            quote(text)
        ));
    };
    select_element(
        debugger,
        graph,
        reference.target,
        debugger.replica,
        &reference.slice,
        debugger.state.last_event.and_then(|event| event.batch),
    )
}

/// At a conditional breakpoint, selects from the condition's operand that the latest step wrote, or
/// else from its first operand that has a value.
fn select_condition_element(debugger: &Debugger, graph: &Graph) -> Result<Option<TracedElement>> {
    let (Some(hit), Some(event)) = (&debugger.stop.condition, debugger.state.last_event) else {
        return Ok(None);
    };
    let engine = &debugger.engine;
    let is_written = |target: InspectionTarget| match (event.task, target) {
        (Task::Op(op_id), InspectionTarget::Tensor(tensor_id)) => {
            let op = &graph.ops[op_id];
            op.outputs.contains(&Some(tensor_id)) || op.kind == OpKind::Update(tensor_id)
        }
        (Task::Transfer { stream, .. }, InspectionTarget::Tensor(tensor_id)) => {
            engine.get_bound_tensor(stream) == Some(tensor_id)
        }
        (Task::Transfer { stream, .. }, InspectionTarget::Stream(stream_id)) => stream == stream_id,
        _ => false,
    };
    let expression = Expression::parse(engine, &hit.expression)?;
    let mut references: Vec<_> = expression.iter_references().collect();
    references.sort_by_key(|reference| !is_written(reference.target));
    let replica = hit.replica.unwrap_or(debugger.replica);
    for reference in references {
        let inspection = engine.inspect_value(&debugger.state, reference.target, replica)?;
        if inspection.tensor.is_some() {
            let target = reference.target;
            let slice = &reference.slice;
            let mut element = select_element(debugger, graph, target, replica, slice, event.batch)?;
            let elements = list_elements(&element.array, slice)?;
            let extremum = match expression.find_enclosing_reduction(reference) {
                Some(Reduction::Max) => select_maximum(elements),
                Some(Reduction::Min) => select_minimum(elements),
                _ => select_dominant(elements),
            };
            if let Some(extremum) = extremum {
                element.element_index = extremum.element_index;
            }
            return Ok(Some(element));
        }
    }
    Ok(None)
}

fn select_stop_element(debugger: &Debugger, graph: &Graph) -> Result<TracedElement> {
    if let Some(element) = select_condition_element(debugger, graph)? {
        return Ok(element);
    }
    let mut replica = debugger.replica;
    let target = match debugger.state.last_event.map(|event| event.task) {
        Some(Task::Transfer {
            stream,
            replica: stream_replica,
        }) => {
            replica = stream_replica;
            Some(InspectionTarget::Stream(stream))
        }
        Some(Task::Op(op_id)) => graph.ops[op_id]
            .iter_outputs()
            .next()
            .map(InspectionTarget::Tensor),
        Some(Task::Idle) | None => None,
    };
    let Some(mut target) = target else {
        return Err(invalid!(
            "the current stop has no value. Name one: backtrace NAME[INDEX]"
        ));
    };
    let mut coordinates = None;
    if let Some(non_finite) = &debugger.stop.nan {
        replica = non_finite.replica;
        if non_finite.subgraphs.is_empty() {
            coordinates = Some(&non_finite.coordinates);
            if let InspectionTarget::Tensor(_) = target {
                target = InspectionTarget::Tensor(graph.require_tensor(&non_finite.tensor)?);
            }
        }
    } else if let Some(divergence) = &debugger.stop.divergence {
        // Weights are compared after an iteration's last step, which transfers another tensor.
        let streams = &debugger.engine.bundle().streams;
        let is_latest_transfer = matches!(
            target,
            InspectionTarget::Stream(stream_id) if streams[stream_id].name == divergence.name
        );
        if !is_latest_transfer {
            target = debugger.engine.resolve_name(&divergence.name)?;
        }
        let first_mismatch = divergence.comparison.first_mismatches.first();
        coordinates = first_mismatch.map(|mismatch| &mismatch.coordinates);
    }
    let mut element = select_element(debugger, graph, target, replica, "", None)?;
    if let Some(coordinates) = coordinates {
        element.element_index = element.array.ty().shape.compute_flat_index(coordinates);
    }
    Ok(element)
}

/// Selects the first non-finite element of `slice`, or else the largest in magnitude. In a
/// pipeline, `batch` selects among the batches in flight, and `None` selects the latest.
fn select_element(
    debugger: &Debugger,
    graph: &Graph,
    target: InspectionTarget,
    replica: ReplicaId,
    slice: &str,
    batch: Option<usize>,
) -> Result<TracedElement> {
    let engine = &debugger.engine;
    let inspection = engine.inspect_value(&debugger.state, target, replica)?;
    let name = quote(&inspection.name);
    let Some(tensor) = &inspection.tensor else {
        return Err(invalid!("{name} has no value: {}", inspection.note));
    };
    let (tensor_id, mut location) = match target {
        InspectionTarget::Tensor(tensor_id) => (
            tensor_id,
            locate_tensor(debugger, graph, tensor_id, replica),
        ),
        InspectionTarget::Stream(stream_id) => {
            let Some(tensor_id) = engine.get_bound_tensor(stream_id) else {
                return Err(invalid!("{name} belongs to no tensor of the model"));
            };
            (
                tensor_id,
                locate_stream(debugger, graph, stream_id, tensor_id, replica),
            )
        }
    };
    let mut array = tensor.load_array()?;
    if let Some(batch) = batch
        && let Some(location) = &mut location
        && location.iteration == debugger.state.get_latest_iteration()
        && location.batch > batch
        && let Some(batch_array) =
            engine.find_device_value(&debugger.state, target, Some(batch), replica)
    {
        location.batch = batch;
        array = batch_array.clone();
    }
    // The host's copy of a weight is as old as the last readback, and the device's is traced.
    if location.is_none()
        && let Some(device_array) = &debugger.state.shared_values[tensor_id]
    {
        array = device_array.clone();
    }
    let Some(dominant) = select_dominant(list_elements(&array, slice)?) else {
        return Err(invalid!("the selection of {name} has no elements"));
    };
    Ok(TracedElement {
        tensor_id,
        element_index: dominant.element_index,
        array,
        location,
        step_count: debugger.state.step_count,
    })
}

fn list_elements(array: &Array, slice: &str) -> Result<Vec<Contributor>> {
    let shape = &array.ty().shape;
    let layout = Selection::parse(slice, shape)?.compute_layout(shape);
    let indices = layout.iter_indices();
    Ok(indices
        .map(|index| Contributor::new(0, array, index))
        .collect())
}

/// Returns the batch that produced the latest value of a tensor.
fn locate_tensor(
    debugger: &Debugger,
    graph: &Graph,
    tensor_id: TensorId,
    replica: ReplicaId,
) -> Option<BatchLocation> {
    let engine = &debugger.engine;
    find_latest_batch(debugger, replica, |task| match task {
        Task::Op(op_id) => graph.ops[op_id].outputs.contains(&Some(tensor_id)),
        Task::Transfer {
            stream,
            replica: receiver,
        } => {
            receiver == replica
                && engine.bundle().streams[stream].direction == Direction::In
                && engine.get_bound_tensor(stream) == Some(tensor_id)
        }
        Task::Idle => false,
    })
}

/// Returns the batch that produced the value which a stream transferred last.
fn locate_stream(
    debugger: &Debugger,
    graph: &Graph,
    stream_id: StreamId,
    tensor_id: TensorId,
    replica: ReplicaId,
) -> Option<BatchLocation> {
    let engine = &debugger.engine;
    let latest_location = locate_tensor(debugger, graph, tensor_id, replica)?;
    let transfer = Task::Transfer {
        stream: stream_id,
        replica,
    };
    match engine.bundle().streams[stream_id].kind {
        StreamKind::Outfeed => find_latest_batch(debugger, replica, |task| task == transfer),
        StreamKind::Output => {
            // Output data is the last batch of replica 0.
            let replica = ReplicaId::default();
            let transfer = Task::Transfer {
                stream: stream_id,
                replica,
            };
            let cursor = debugger.state.cursor;
            let transfers = engine
                .tasks
                .get_tasks(RunPhase::Outputs, Default::default());
            let transfer_cursor = Cursor {
                iteration: cursor.iteration,
                phase: RunPhase::Outputs,
                task_index: transfers.iter().position(|&task| task == transfer)?,
                ..Cursor::default()
            };
            let is_pending = cursor <= transfer_cursor;
            Some(BatchLocation {
                iteration: cursor.iteration.checked_sub(is_pending.into())?,
                batch: engine.tasks.batch_count - 1,
                replica,
            })
        }
        _ => Some(latest_location),
    }
}

/// Returns the latest batch for which the task that `is_match` accepts has run.
fn find_latest_batch(
    debugger: &Debugger,
    replica: ReplicaId,
    is_match: impl Fn(Task) -> bool,
) -> Option<BatchLocation> {
    let tasks = &debugger.engine.tasks;
    let current = debugger.state.cursor;
    let (stage, task_index) = tasks
        .stages
        .iter_enumerated()
        .find_map(|(stage, stage_tasks)| {
            Some((stage, stage_tasks.iter().position(|&task| is_match(task))?))
        })?;
    // Every task is due at least once per iteration.
    for iteration in [current.iteration, current.iteration.saturating_sub(1)] {
        for batch in (0..tasks.batch_count).rev() {
            let cursor = Cursor {
                task_index,
                ..tasks.get_stage_start(iteration, batch, stage)
            };
            if cursor < current && tasks.is_due(cursor, tasks.stages[stage][task_index]) {
                return Some(BatchLocation {
                    iteration,
                    batch,
                    replica,
                });
            }
        }
    }
    None
}
