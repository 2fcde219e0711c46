//! Moves from an element to its dominant contributor, until it reaches an origin.

use std::ops::RangeInclusive;
use std::rc::Rc;

use super::batch_record::{BatchLocation, BatchRecord, OpRecord, visit_batches};
use super::report::{Backtrace, Frame, Origin};
use super::start::{TracedElement, select_start};
use super::weight_history::{find_decisive_update, find_latest_edit};
use crate::base::error::{Result, invalid};
use crate::base::ids::{ReplicaId, TensorId, iter_ids};
use crate::base::progress::Progress;
use crate::base::text::quote;
use crate::compiler::passes::optimizer_state::is_optimizer_tensor_name;
use crate::debugger::session::Debugger;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Task;
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::contribution::{Contributor, OutputElement, find_contributor};
use crate::tensor::Array;

/// What explains the element of a frame.
enum Cause {
    Element(TracedElement),
    Origin { origin: Origin, note: String },
}

impl Cause {
    fn from_origin(origin: Origin, note: impl Into<String>) -> Self {
        Self::Origin {
            origin,
            note: note.into(),
        }
    }
}

/// Traces `NAME[SLICE]`, or without `expression` the element of the current stop.
pub fn compute_backtrace(
    debugger: &Debugger,
    expression: Option<&str>,
    progress: &Progress,
) -> Result<Backtrace> {
    let Some(graph) = debugger.engine.graph() else {
        return Err(invalid!(
            "backtrace follows values, and none are computed. Name the model with --model"
        ));
    };
    let mut element = select_start(debugger, graph, expression)?;
    let mut walker = Walker {
        debugger,
        graph,
        progress,
        record: None,
    };
    let mut frames = Vec::new();
    loop {
        progress.check_cancelled()?;
        let name = &graph[element.tensor_id].name;
        let mut frame = Frame::new(name, element.array.clone(), element.element_index);
        let cause = match element.location {
            Some(location) => walker.explain_batch_value(&element, location, &mut frame)?,
            None => walker.explain_shared_value(&element, &mut frame)?,
        };
        match cause {
            Cause::Element(contributor) => {
                frames.push(frame);
                element = contributor;
            }
            Cause::Origin { origin, note } => {
                frame.note = Some(note);
                frames.push(frame);
                let has_replicas = debugger.engine.bundle().replica_count() > 1;
                return Ok(Backtrace {
                    frames,
                    origin,
                    has_replicas,
                });
            }
        }
    }
}

struct Walker<'a> {
    debugger: &'a Debugger,
    graph: &'a Graph,
    progress: &'a Progress,
    /// The batch that was replayed last.
    record: Option<Rc<BatchRecord>>,
}

/// Whether the element differs from that of `original`, which its producer wrote.
fn is_edited(element: &TracedElement, original: &Array) -> bool {
    let actual = element.array.get_scalar(element.element_index);
    let expected = original.get_scalar(element.element_index);
    let are_both_nan = actual.to_f64().is_nan() && expected.to_f64().is_nan();
    actual != expected && !are_both_nan
}

impl Walker<'_> {
    fn load_record(&mut self, location: BatchLocation) -> Result<Rc<BatchRecord>> {
        if let Some(record) = self.record.take_if(|record| record.location == location) {
            return Ok(self.record.insert(record).clone());
        }
        self.record = None;
        let record = BatchRecord::replay(self.debugger, self.graph, location, self.progress)?;
        Ok(self.record.insert(Rc::new(record)).clone())
    }

    fn explain_shared_value(&self, element: &TracedElement, frame: &mut Frame) -> Result<Cause> {
        let update = find_decisive_update(self.debugger, self.graph, element, self.progress)?;
        if let Some(edit_step_count) = find_latest_edit(self.debugger, element)?
            && update
                .as_ref()
                .is_none_or(|update| update.step_count <= edit_step_count)
        {
            return Ok(Cause::from_origin(Origin::Edit, "changed by set"));
        }
        if let Some(update) = update {
            frame.note = Some("weight, from the update below".into());
            return Ok(Cause::Element(update));
        }
        let tensor = &self.graph[element.tensor_id];
        Ok(match tensor.origin {
            _ if is_optimizer_tensor_name(&tensor.name) => {
                Cause::from_origin(Origin::Weight, "optimizer tensor")
            }
            _ if tensor.is_weight() => Cause::from_origin(Origin::Weight, "weight"),
            TensorOrigin::Input => Cause::from_origin(Origin::Input, "input data"),
            _ => Cause::from_origin(Origin::Constant, "constant"),
        })
    }

    fn explain_batch_value(
        &mut self,
        element: &TracedElement,
        location: BatchLocation,
        frame: &mut Frame,
    ) -> Result<Cause> {
        frame.iteration = Some(location.iteration);
        frame.batch = Some(location.batch);
        frame.replica = Some(location.replica);
        let edit = Cause::from_origin(Origin::Edit, "changed by set");
        let record = self.load_record(location)?;
        if let Some(feed) = record.feeds.get(&element.tensor_id) {
            frame.element = feed.element;
            return Ok(match feed.element {
                _ if is_edited(element, &feed.array) => edit,
                Some(index) => Cause::from_origin(Origin::Feed, format!("feed element {index}")),
                None => Cause::from_origin(Origin::Feed, "a feed without data"),
            });
        }

        let create_error = || invalid!("the replay did not compute {}", quote(&frame.tensor));
        let execution = record
            .find_producer(element.tensor_id)
            .ok_or_else(create_error)?;
        let op = &self.graph.ops[execution.op_id];
        let output_index = op
            .outputs
            .iter()
            .position(|&output| output == Some(element.tensor_id))
            .ok_or_else(create_error)?;
        let output = execution.outputs[output_index]
            .as_ref()
            .ok_or_else(create_error)?;
        frame.op = Some(op.node.name.clone());
        frame.op_type = Some(op.node.op_type.clone());
        if is_edited(element, output) {
            return Ok(edit);
        }

        let element_index = element.element_index;
        let output_element = OutputElement {
            output_index,
            output,
            element_index,
        };
        let batch = location.batch;
        match op.kind {
            OpKind::Copy(_) => {
                Ok(self.select_input(&record, execution, output_index, element_index))
            }
            OpKind::AllReduce => {
                self.select_summand(execution, location, batch..=batch, element_index)
            }
            OpKind::Accumulate => {
                let first_batch = batch - batch % self.debugger.engine.tasks.batches_per_update;
                self.select_summand(execution, location, first_batch..=batch, element_index)
            }
            // Every replica takes the update that replica 0 computes.
            OpKind::Update(_) if location.replica.index() > 0 => {
                let replica = ReplicaId::default();
                self.explain_batch_value(
                    element,
                    BatchLocation {
                        replica,
                        ..location
                    },
                    frame,
                )
            }
            _ => Ok(
                match find_contributor(op, &execution.inputs, output_element) {
                    Ok(Some(Contributor {
                        input_index,
                        element_index,
                        ..
                    })) => self.select_input(&record, execution, input_index, element_index),
                    Ok(None) => {
                        Cause::from_origin(Origin::Generated, "depends on no input element")
                    }
                    Err(error) => Cause::from_origin(Origin::Unknown, error.to_string()),
                },
            ),
        }
    }

    fn select_input(
        &self,
        record: &BatchRecord,
        execution: &OpRecord,
        input_index: usize,
        element_index: usize,
    ) -> Cause {
        let input = self.graph.ops[execution.op_id].inputs[input_index];
        let (Some(tensor_id), Some(array)) = (input, &execution.inputs[input_index]) else {
            return Cause::from_origin(Origin::Unknown, "its input has no value");
        };
        let belongs_to_batch =
            record.feeds.contains_key(&tensor_id) || record.find_producer(tensor_id).is_some();
        Cause::Element(TracedElement {
            tensor_id,
            array: array.clone(),
            element_index,
            location: belongs_to_batch.then_some(record.location),
            step_count: execution.step_count,
        })
    }

    /// Selects the dominant term of an Accumulate over `batches`, or of an AllReduce over the
    /// replicas.
    fn select_summand(
        &self,
        execution: &OpRecord,
        location: BatchLocation,
        batches: RangeInclusive<usize>,
        element_index: usize,
    ) -> Result<Cause> {
        let engine = &self.debugger.engine;
        let op = &self.graph.ops[execution.op_id];
        let tensor_id: TensorId = op.iter_inputs().next().unwrap_or_default();
        let mut replicas = vec![location.replica];
        if op.kind == OpKind::AllReduce {
            replicas = iter_ids::<ReplicaId>(engine.bundle().replica_count()).collect();
        }
        let mut dominant: Option<TracedElement> = None;
        let visit = |state: &State, event: &Event, batch: usize| {
            if event.task != Task::Op(execution.op_id) {
                return;
            }
            for &replica in &replicas {
                let Some(array) = engine.get_value(state, tensor_id, batch, replica) else {
                    continue;
                };
                let term = Contributor::new(0, array, element_index);
                if dominant.as_ref().is_none_or(|earlier| {
                    term.dominates(Contributor::new(0, &earlier.array, element_index))
                }) {
                    let is_shared = state.shared_values[tensor_id].is_some();
                    dominant = Some(TracedElement {
                        tensor_id,
                        array: array.clone(),
                        element_index,
                        location: (!is_shared).then_some(BatchLocation {
                            batch,
                            replica,
                            ..location
                        }),
                        step_count: state.step_count - 1,
                    });
                }
            }
        };
        visit_batches(
            self.debugger,
            location.iteration,
            batches,
            self.progress,
            visit,
        )?;
        Ok(match dominant {
            Some(element) => Cause::Element(element),
            None => Cause::from_origin(Origin::Unknown, "its input has no value"),
        })
    }
}
