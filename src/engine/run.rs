//! Runs a bundle to its end, and writes its checkpoints and its trace.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::Serialize;

use super::instance::Engine;
use super::overflow::OverflowSummary;
use super::save::Recorder;
use super::state::{Event, State};
use super::task_sequence::ReadbackPolicy;
use super::trace::TraceWriter;
use crate::base::error::{Result, ensure};
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::positions::Batches;
use crate::formats::output::OverwritePolicy;

/// Receives the events of a run. By default, each is ignored.
pub trait Observer: Send {
    fn program_ended(&mut self, _state: &State, _event: &Event) {}

    /// Receives the line that a PrintTensor op prints.
    fn tensor_printed(&mut self, _line: &str) {}

    fn checkpoints_removed(&mut self, _directories: &[PathBuf]) {}

    /// Called when an iteration's results are on the host.
    fn iteration_ended(&mut self, _state: &State, _iteration: u64) -> Result<()> {
        Ok(())
    }
}

/// Tests each step of a run.
pub trait StepGuard: Send {
    /// Breaks to end the run after the step `event`, without saving its iteration.
    fn check_step(
        &mut self,
        engine: &Engine,
        state: &State,
        event: &Event,
    ) -> Result<ControlFlow<()>>;
}

/// The files that a run writes.
#[derive(Default)]
pub struct OutputOptions {
    pub directory: Option<PathBuf>,
    /// Every iteration whose number is a multiple of this is saved, and the last.
    pub checkpoint_interval: u64,
    pub trace_path: Option<PathBuf>,
    pub overwrite_policy: OverwritePolicy,
}

#[derive(Default, Serialize)]
pub struct RunSummary {
    #[serde(rename = "iterations")]
    pub iteration_count: u64,
    #[serde(rename = "computed")]
    pub is_computed: bool,
    pub positions: BTreeMap<String, usize>,
    /// Absent if the bundle has no feeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batches_per_step: Option<Batches>,
    /// Above 0 if the run continued in its own directory.
    pub first_iteration: u64,
    #[serde(rename = "interrupted")]
    pub is_interrupted: bool,
    #[serde(rename = "saved")]
    pub checkpoint_count: u64,
    pub removed_checkpoints: Vec<String>,
    #[serde(flatten)]
    pub overflows: Option<OverflowSummary>,
    #[serde(skip)]
    pub last_checkpoint: Option<PathBuf>,
}

/// A run in progress.
struct Runner<'a> {
    engine: &'a Engine,
    state: State,
    summary: RunSummary,
    recorder: Option<Recorder<'a>>,
    checkpoint_policy: ReadbackPolicy,
    observer: &'a mut dyn Observer,
    guard: Option<&'a mut dyn StepGuard>,
    is_stopped_by_guard: bool,
    progress: &'a Progress,
}

impl Runner<'_> {
    fn run_steps(&mut self, mut trace_writer: Option<TraceWriter>) -> Result<()> {
        while self.progress.check_cancelled().is_ok()
            && let Some(event) = self.run_step()?
        {
            if let Some(trace_writer) = &mut trace_writer {
                trace_writer.write_event(&event)?;
            }
            if let Some(guard) = &mut self.guard
                && guard
                    .check_step(self.engine, &self.state, &event)?
                    .is_break()
            {
                self.is_stopped_by_guard = true;
                break;
            }
            if !self
                .engine
                .tasks
                .ends_program(event.cursor, self.state.cursor)
            {
                continue;
            }
            self.observer.program_ended(&self.state, &event);
            let iteration = event.cursor.iteration;
            if self.state.cursor.iteration != iteration || self.state.is_finished() {
                self.summary.iteration_count += 1;
                self.record_iteration(iteration)?;
                self.observer.iteration_ended(&self.state, iteration)?;
            }
        }
        Ok(())
    }

    fn run_step(&mut self) -> Result<Option<Event>> {
        let mut print = |line: &str| self.observer.tensor_printed(line);
        self.engine.step_and_print(&mut self.state, &mut print)
    }

    /// Buffers the iteration's outfeed elements, and saves a checkpoint if one is due.
    fn record_iteration(&mut self, iteration: u64) -> Result<()> {
        let Some(recorder) = &mut self.recorder else {
            return Ok(());
        };
        let state = &self.state;
        recorder.record_outfeeds(state)?;
        if !self
            .checkpoint_policy
            .is_due_after(iteration, state.iteration_count)
        {
            return Ok(());
        }
        let is_numbered = state.iteration_count > 1;
        let result = recorder.save_checkpoint(state, is_numbered.then_some(iteration));
        // A save that fails may already have removed checkpoints.
        let removed_checkpoints = recorder.take_removed_checkpoints();
        if !removed_checkpoints.is_empty() {
            self.observer.checkpoints_removed(&removed_checkpoints);
        }
        for path in &removed_checkpoints {
            self.summary
                .removed_checkpoints
                .push(text::format_path(path));
        }
        self.summary.last_checkpoint = Some(result?);
        self.summary.checkpoint_count += 1;
        Ok(())
    }
}

impl Engine {
    /// Steps to the end, or until `progress` is cancelled. The checkpoints that were saved before
    /// an interruption or an error remain.
    pub fn run(
        &self,
        outputs: &OutputOptions,
        observer: &mut dyn Observer,
        guard: Option<&mut dyn StepGuard>,
        progress: &Progress,
    ) -> Result<RunSummary> {
        if let Some(trace_path) = &outputs.trace_path {
            outputs.overwrite_policy.check_file(trace_path)?;
        }
        let mut state = self.run_in_pool(|| self.create_initial_state())?;
        let recorder = self.open_recorder(outputs)?;
        if let Some(recorder) = &recorder {
            state.cursor.iteration = recorder.iterations().start;
            state.iteration_count = recorder.iterations().end;
        }
        let mut runner = Runner {
            engine: self,
            summary: RunSummary {
                is_computed: self.is_computed,
                batches_per_step: self.get_batches_per_step(),
                first_iteration: state.cursor.iteration,
                ..RunSummary::default()
            },
            state,
            recorder,
            checkpoint_policy: ReadbackPolicy::Every(outputs.checkpoint_interval),
            observer,
            guard: guard.map(|guard| guard as &mut dyn StepGuard),
            is_stopped_by_guard: false,
            progress,
        };
        if let Some(trace_path) = &outputs.trace_path {
            // The trace is also written if the run fails, since it helps to find the cause.
            let mut result = Ok(());
            outputs.overwrite_policy.write_file(trace_path, |output| {
                let trace_writer = TraceWriter::new(self, output);
                result = self.run_in_pool(|| runner.run_steps(Some(trace_writer)));
                Ok(())
            })?;
            result?;
        } else {
            self.run_in_pool(|| runner.run_steps(None))?;
        }
        Ok(RunSummary {
            positions: self.collect_positions(&runner.state),
            overflows: self.summarize_overflows(&runner.state),
            is_interrupted: !runner.state.is_finished() && !runner.is_stopped_by_guard,
            ..runner.summary
        })
    }

    fn open_recorder(&self, outputs: &OutputOptions) -> Result<Option<Recorder<'_>>> {
        let Some(directory) = &outputs.directory else {
            return Ok(None);
        };
        let recorder = Recorder::for_run(
            self,
            directory,
            &outputs.overwrite_policy,
            outputs.checkpoint_interval,
        )?;
        if let Some(trace_path) = &outputs.trace_path {
            ensure!(
                !recorder.may_write(trace_path),
                "the trace has the name of a file that the run saves. Choose another"
            );
        }
        Ok(Some(recorder))
    }
}
