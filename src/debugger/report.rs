//! The debugger's replies, as data and as text.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::assertion::Assertion;
use super::backtrace::Backtrace;
use super::coverage::ComparisonSummary;
use super::stop::Stop;
use super::value_history::ValueHistory;
use crate::base::ids::ReplicaId;
use crate::base::text;
use crate::bundle::positions::Batches;
use crate::bundle::{Direction, Program};
use crate::engine::Engine;
use crate::engine::inspect::Inspection;
use crate::engine::overflow::OverflowSummary;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::{RunPhase, Task};
use crate::ir::op::{Op, OpKind};

const MAX_LISTED_POSITION_COUNT: usize = 8;

#[derive(Clone)]
pub enum Reply {
    Stopped(Box<Report>),
    Values(Inspection),
    Stats(Inspection),
    History(Arc<ValueHistory>),
    Assertion(Assertion),
    Backtrace(Arc<Backtrace>),
    Message(String),
    Quit,
}

#[derive(Clone)]
pub struct WatchedValue {
    pub expression: String,
    pub summary: String,
}

/// The JSON form is `[expression, summary]`.
impl Serialize for WatchedValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        [&self.expression, &self.summary].serialize(serializer)
    }
}

/// The latest step, and the state after it.
#[derive(Clone, Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub stop: Stop,
    pub iteration: u64,
    pub program: Option<Program>,
    pub batch: Option<usize>,
    pub op: Option<String>,
    pub handle: Option<String>,
    pub direction: Option<Direction>,
    pub replica: Option<ReplicaId>,
    pub element: Option<u64>,
    pub positions: BTreeMap<String, usize>,
    /// Absent if the bundle has no feeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batches_per_step: Option<Batches>,
    #[serde(rename = "computed")]
    pub is_computed: bool,
    #[serde(flatten)]
    pub overflows: Option<OverflowSummary>,
    /// Present during the batches of a pipeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycle: Option<usize>,
    /// The batch that each stage processes in `cycle`.
    #[serde(rename = "stages", skip_serializing_if = "Vec::is_empty")]
    pub stage_batches: Vec<Option<usize>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<WatchedValue>,
    /// Present with `--against`.
    #[serde(flatten)]
    pub comparison: Option<ComparisonSummary>,
    #[serde(skip)]
    task_description: String,
}

fn describe_op(op: &Op) -> String {
    match &op.kind {
        OpKind::Copy(copy) => format!("{} {copy}", text::escape(&op.node.name)),
        _ => format!("{} on IPU {}", op.format_label(), op.ipu),
    }
}

impl Report {
    pub(super) fn new(engine: &Engine, state: &State, stop: Stop) -> Self {
        let mut report = Self {
            stop,
            positions: engine.collect_positions(state),
            batches_per_step: engine.get_batches_per_step(),
            is_computed: engine.is_computed,
            overflows: engine.summarize_overflows(state),
            ..Self::default()
        };
        if let Some(event) = &state.last_event {
            report.set_location(engine, event);
            report.set_task(engine, event);
        } else {
            report.task_description = format!("at the start, on {}", engine.device.describe());
        }
        report
    }

    fn set_location(&mut self, engine: &Engine, event: &Event) {
        let cursor = event.cursor;
        let tasks = &engine.tasks;
        self.iteration = cursor.iteration;
        self.program = tasks.get_program(cursor);
        self.batch = event.batch;
        if cursor.phase == RunPhase::Batches && tasks.stages.len() > 1 {
            self.cycle = Some(cursor.cycle);
            for stage in tasks.stages.keys() {
                self.stage_batches
                    .push(tasks.get_stage_batch(cursor.cycle, stage));
            }
        }
    }

    fn set_task(&mut self, engine: &Engine, event: &Event) {
        match event.task {
            Task::Op(op_id) if let Some(graph) = engine.graph() => {
                let op = &graph.ops[op_id];
                self.op = Some(op.node.name.clone());
                self.task_description = describe_op(op);
            }
            Task::Transfer { stream, replica } => {
                let stream = &engine.bundle().streams[stream];
                self.handle = Some(stream.handle.0.clone());
                self.direction = Some(stream.direction);
                self.replica = Some(replica);
                self.element = event.element;
                self.task_description = format!("{} {}", stream.format_label(), stream.ty);
                if let Some(element) = event.element {
                    self.task_description += &format!(", element {element}");
                }
                if stream.feed_index.is_some() && engine.bundle().replica_count() > 1 {
                    self.task_description += &format!(", replica {replica}");
                }
            }
            Task::Op(_) | Task::Idle => self.task_description = "nothing to transfer".into(),
        }
    }

    /// Returns the stop reason, the location in the run, and the task that ran there.
    pub fn format_headline(&self) -> String {
        let mut parts = Vec::new();
        if let Some(title) = self.stop.format_title() {
            parts.push(title);
        }
        if let Some(program) = self.program {
            let mut location = format!("{}, iteration {}", program.name(), self.iteration);
            if let Some(batch) = self.batch {
                location += &format!(", batch {batch}");
            }
            parts.push(location);
        }
        parts.push(self.task_description.clone());
        parts.join(": ")
    }

    fn format_pipeline(&self) -> Option<String> {
        let cycle = self.cycle?;
        let mut stages = Vec::new();
        for (stage_index, batch) in self.stage_batches.iter().enumerate() {
            stages.push(match batch {
                Some(batch) => format!("stage {stage_index} batch {batch}"),
                None => format!("stage {stage_index} idle"),
            });
        }
        Some(format!("cycle {cycle}: {}", stages.join(", ")))
    }

    fn format_positions(&self) -> String {
        let positions = self
            .positions
            .iter()
            .map(|(handle, index)| format!("{} {index}", text::escape(handle)));
        let positions = text::join_abbreviated(positions, MAX_LISTED_POSITION_COUNT);
        let assumption = self
            .batches_per_step
            .map_or("", Batches::describe_assumption);
        format!("positions: {positions}{assumption}")
    }

    pub fn to_text(&self) -> String {
        let mut lines = vec![self.format_headline()];
        lines.extend(self.stop.format_details());
        if let Some(pipeline) = self.format_pipeline() {
            lines.push(pipeline);
        }
        if !self.positions.is_empty() {
            lines.push(self.format_positions());
        }
        if let Some(overflows) = &self.overflows {
            lines.push(overflows.describe());
        }
        if let Some(comparison) = &self.comparison {
            lines.push(comparison.describe());
        }
        for watch in &self.watches {
            lines.push(format!(
                "{} = {}",
                text::escape(&watch.expression),
                watch.summary
            ));
        }
        lines.join("\n  ")
    }
}
