//! Replays batches, to recover the values that their ops read and wrote.

use std::collections::HashMap;
use std::ops::{ControlFlow, RangeInclusive};

use crate::base::error::Result;
use crate::base::ids::{OpId, ReplicaId, StageId, TensorId};
use crate::base::progress::Progress;
use crate::bundle::Direction;
use crate::debugger::history::Destination;
use crate::debugger::session::Debugger;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Task;
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;
use crate::tensor::Array;

/// One batch of a run, on one replica.
#[derive(Clone, Copy, PartialEq)]
pub struct BatchLocation {
    pub iteration: u64,
    pub batch: usize,
    pub replica: ReplicaId,
}

/// Calls `visit` after each step that has run for `batches` of `iteration`.
pub fn visit_batches(
    debugger: &Debugger,
    iteration: u64,
    batches: RangeInclusive<usize>,
    progress: &Progress,
    mut visit: impl FnMut(&State, &Event, usize),
) -> Result<()> {
    let tasks = &debugger.engine.tasks;
    let start = tasks.get_stage_start(iteration, *batches.start(), StageId::default());
    let end = tasks.find_batch_end(iteration, *batches.end());
    let history = &debugger.history;
    let limit = history.get_current_position(&debugger.state);
    let snapshot = history.find_snapshot(Destination::Cursor(start), Some(limit));
    let steps = snapshot.position.step_count..debugger.state.step_count;
    debugger.visit_steps(steps, progress, |state, event| {
        if event.cursor.iteration == iteration
            && let Some(batch) = event.batch
            && batches.contains(&batch)
        {
            visit(state, event, batch);
        }
        Ok(if state.cursor >= end {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })
}

/// One execution of an op.
pub struct OpRecord {
    pub op_id: OpId,
    /// The number of steps before it.
    pub step_count: u64,
    pub inputs: Vec<Option<Array>>,
    pub outputs: Vec<Option<Array>>,
}

/// One transfer of an infeed.
pub struct FeedRecord {
    /// `None` if the feed has no data.
    pub element: Option<u64>,
    pub array: Array,
}

/// What one replica computed for one batch.
pub struct BatchRecord {
    pub location: BatchLocation,
    pub feeds: HashMap<TensorId, FeedRecord>,
    ops: Vec<OpRecord>,
    /// The index in `ops` of each tensor's producer.
    producer_indices: HashMap<TensorId, usize>,
}

impl BatchRecord {
    pub fn replay(
        debugger: &Debugger,
        graph: &Graph,
        location: BatchLocation,
        progress: &Progress,
    ) -> Result<Self> {
        let mut record = Self {
            location,
            feeds: HashMap::new(),
            ops: Vec::new(),
            producer_indices: HashMap::new(),
        };
        let batches = location.batch..=location.batch;
        let visit =
            |state: &State, event: &Event, _| record.add_step(debugger, graph, state, event);
        visit_batches(debugger, location.iteration, batches, progress, visit)?;
        Ok(record)
    }

    fn add_step(&mut self, debugger: &Debugger, graph: &Graph, state: &State, event: &Event) {
        let engine = &debugger.engine;
        let BatchLocation { batch, replica, .. } = self.location;
        let get_value = |tensor_id| engine.get_value(state, tensor_id, batch, replica).cloned();
        match event.task {
            Task::Transfer {
                stream,
                replica: receiver,
            } => {
                if receiver == replica
                    && engine.bundle().streams[stream].direction == Direction::In
                    && let Some(tensor_id) = engine.get_bound_tensor(stream)
                    && let Some(array) = get_value(tensor_id)
                {
                    let element = event.element;
                    self.feeds.insert(tensor_id, FeedRecord { element, array });
                }
            }
            Task::Op(op_id) => {
                let op = &graph.ops[op_id];
                // An update has already replaced the weight that it read.
                let get_input = |tensor_id| {
                    if op.kind == OpKind::Update(tensor_id) {
                        state.previous_weight.clone()
                    } else {
                        get_value(tensor_id)
                    }
                };
                for tensor_id in op.iter_outputs() {
                    self.producer_indices.insert(tensor_id, self.ops.len());
                }
                self.ops.push(OpRecord {
                    op_id,
                    step_count: state.step_count - 1,
                    inputs: op
                        .inputs
                        .iter()
                        .map(|input| input.and_then(get_input))
                        .collect(),
                    outputs: op
                        .outputs
                        .iter()
                        .map(|output| output.and_then(get_value))
                        .collect(),
                });
            }
            Task::Idle => {}
        }
    }

    pub fn find_producer(&self, tensor_id: TensorId) -> Option<&OpRecord> {
        Some(&self.ops[*self.producer_indices.get(&tensor_id)?])
    }
}
