//! The [`Debugger`] type, and the operations that its commands are built from.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::breakpoint::Breakpoint;
use super::checkpoint_loader::LoadedCheckpoint;
use super::coverage::ComparisonSummary;
use super::expression::Expression;
use super::history::{self, Edit, History, HistoryPosition, RecordedEdit};
use super::nan::NanDetector;
use super::reference::{ComparisonOptions, Reference};
use super::report::{Reply, Report, WatchedValue};
use super::series::ScalarSeries;
use super::stop::{Stop, StopReason};
use super::stop_conditions::StopConditions;
use super::timeline::Timeline;
use crate::base::error::Result;
use crate::base::ids::ReplicaId;
use crate::engine::Engine;
use crate::engine::inspect::Inspection;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Task;

/// The point before a move or an edit, to which `back` returns.
#[derive(Clone)]
pub(super) struct UndoPoint {
    pub position: HistoryPosition,
    pub last_edit: Option<Arc<RecordedEdit>>,
    pub first_nan_step: Option<u64>,
    pub stop: Stop,
}

pub struct Debugger {
    pub engine: Arc<Engine>,
    pub state: State,
    /// The replica whose values are inspected and changed.
    pub replica: ReplicaId,
    pub breakpoints: Vec<Breakpoint>,
    pub series: Vec<ScalarSeries>,
    pub timeline: Timeline,
    /// Whether any result has differed from the reference run. Going back does not reset it.
    pub has_ever_diverged: bool,
    /// Receives the lines of PrintTensor ops in forward moves. By default they are dropped.
    pub print_tensor_line: fn(&str),
    pub(super) last_breakpoint_number: usize,
    pub(super) stop: Stop,
    pub(super) watched_expressions: Vec<String>,
    pub(super) history: History,
    pub(super) undo_stack: Vec<UndoPoint>,
    /// The file of every checkpoint that was loaded, even if that was undone later.
    pub(super) loaded_checkpoints: HashSet<PathBuf>,
    pub(super) nan_detector: NanDetector,
    pub(super) reference: Option<Reference>,
}

impl Debugger {
    pub fn new(engine: Arc<Engine>, comparison_options: ComparisonOptions) -> Result<Self> {
        let state = engine.run_in_pool(|| engine.create_initial_state())?;
        let reference = match &engine.workspace.options.reference_run {
            Some(directory) => Some(Reference::open(&engine, directory, comparison_options)?),
            None => None,
        };
        Ok(Self {
            history: History::new(&engine, &state),
            series: ScalarSeries::create_all(&engine),
            timeline: Timeline::new(&engine.workspace),
            engine,
            state,
            replica: ReplicaId::default(),
            breakpoints: Vec::new(),
            has_ever_diverged: false,
            print_tensor_line: |_| {},
            last_breakpoint_number: 0,
            stop: Stop::default(),
            watched_expressions: Vec::new(),
            undo_stack: Vec::new(),
            loaded_checkpoints: HashSet::new(),
            nan_detector: NanDetector::default(),
            reference,
        })
    }

    pub fn create_report(&self) -> Report {
        let mut report = Report::new(&self.engine, &self.state, self.stop.clone());
        for expression in &self.watched_expressions {
            let summary = self.summarize_expression(expression);
            report.watches.push(WatchedValue {
                expression: expression.clone(),
                summary: summary.unwrap_or_else(|error| error.to_string()),
            });
        }
        report.comparison = self.summarize_comparison();
        report
    }

    /// Returns `None` without `--against`.
    pub fn summarize_comparison(&self) -> Option<ComparisonSummary> {
        Some(self.reference.as_ref()?.summarize_coverage(&self.state))
    }

    pub(super) fn evaluate_expression(&self, text: &str) -> Result<Inspection> {
        let expression = Expression::parse(&self.engine, text)?;
        expression.evaluate(&self.engine, &self.state, self.replica)
    }

    pub(super) fn summarize_expression(&self, text: &str) -> Result<String> {
        self.evaluate_expression(text)?.format_summary()
    }

    pub(super) fn create_undo_point(&self) -> UndoPoint {
        UndoPoint {
            position: self.history.get_current_position(&self.state),
            last_edit: self.history.get_last_edit(),
            first_nan_step: self.nan_detector.first_report_step,
            stop: self.stop.clone(),
        }
    }

    /// Starts a move that `back` can undo.
    pub(super) fn start_move(&mut self) {
        self.undo_stack.push(self.create_undo_point());
        self.stop = Stop::default();
        self.history.resume_clock();
    }

    pub(super) fn finish_move(&mut self, stop: Stop) -> Reply {
        self.timeline.record_stop(&self.state, stop.reason);
        self.stop = stop;
        Reply::Stopped(Box::new(self.create_report()))
    }

    /// Applies the edit that `create_edit` returns with its message, so that `back` can undo it.
    pub(super) fn edit_state(
        &mut self,
        create_edit: impl FnOnce(&Self) -> Result<DescribedEdit>,
    ) -> Result<String> {
        let undo_point = self.create_undo_point();
        // A pending resynchronization comes first, or it would overwrite the edit.
        self.resynchronize()?;
        let DescribedEdit { edit, message } = create_edit(self)?;
        self.apply_edit(edit)?;
        self.undo_stack.push(undo_point);
        if self.stop.reason == StopReason::Finished && !self.state.is_finished() {
            self.stop = Stop::default();
        }
        Ok(message)
    }

    pub(super) fn apply_edit(&mut self, edit: Edit) -> Result<()> {
        if let Edit::Load { checkpoint, .. } = &edit {
            self.loaded_checkpoints.insert(checkpoint.source.clone());
        }
        self.timeline.discard_after(self.state.cursor);
        self.history.apply_edit(&self.engine, &mut self.state, edit)
    }

    /// With `--resync`, loads the reference run's checkpoint of the iteration that has just ended.
    pub(super) fn resynchronize(&mut self) -> Result<()> {
        if let Some(reference) = &self.reference
            && reference.options.resync
            && let Some(last_event) = self.state.last_event
            && self.state.cursor.iteration > last_event.cursor.iteration
            && !self.history.has_edit_since_last_step(&self.state)
            && let Some(path) = reference.find_checkpoint_file(last_event.cursor.iteration)
        {
            let bundle = self.engine.bundle();
            let edit = LoadedCheckpoint::read(bundle, path)?.into_edit(bundle);
            self.apply_edit(edit)?;
        }
        Ok(())
    }

    /// Runs one transfer or op. Returns `None` at the end of the run.
    #[inline(always)]
    pub(super) fn run_step(&mut self) -> Result<Option<Event>> {
        if self.reference.is_some() {
            self.resynchronize()?;
        }
        let print = &mut self.print_tensor_line;
        let event = self.engine.step_and_print(&mut self.state, print)?;
        if let Some(event) = &event {
            self.extend_series(event);
            self.timeline.record_step(event);
            if history::is_poll_due(&self.engine, &self.state) {
                self.history.take_snapshot_if_due(&self.engine, &self.state);
            }
        }
        Ok(event)
    }

    /// Tests the stop conditions for the step that has just run.
    #[inline(always)]
    pub(super) fn find_stop(&mut self, event: &Event) -> Result<Option<Stop>> {
        if self.breakpoints.is_empty() && self.reference.is_none() {
            return Ok(None);
        }
        let mut conditions = StopConditions {
            breakpoints: &self.breakpoints,
            nan_detector: &mut self.nan_detector,
            reference: self.reference.as_mut(),
        };
        let stop = conditions.find_stop(&self.engine, &self.state, event)?;
        if let Some(stop) = &stop {
            self.has_ever_diverged |= stop.divergence.is_some();
        }
        Ok(stop)
    }

    /// Appends a mean if `event` transferred the last element of an iteration.
    fn extend_series(&mut self, event: &Event) {
        let engine = &self.engine;
        if let Task::Transfer { stream, replica } = event.task
            && event.batch == Some(engine.tasks.batch_count - 1)
            && replica.index() + 1 == engine.bundle().replica_count()
            && let Some(series) = self
                .series
                .iter_mut()
                .find(|series| series.stream_id == stream)
        {
            series.append_mean(engine, &self.state);
        }
    }
}

/// An edit, and the message that confirms it to the user.
pub(super) struct DescribedEdit {
    pub edit: Edit,
    pub message: String,
}
