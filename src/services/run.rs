//! Validates a bundle, and runs it as the SDK's runner does.

use std::path::PathBuf;

use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::bundle::run_directory::RunDirectory;
use crate::debugger::nan_guard::NanGuard;
use crate::debugger::report::Report;
use crate::engine::run::{Observer, OutputOptions, RunSummary, StepGuard};
use crate::engine::task_sequence::ReadbackPolicy;
use crate::engine::{Engine, EngineSettings};
use crate::workspace::{Workspace, check};

pub struct RunOptions {
    pub output_directory: Option<PathBuf>,
    /// The iterations whose numbers are multiples of this are saved, and so is the last.
    pub checkpoint_frequency: u64,
    pub trace_path: Option<PathBuf>,
    /// Whether the observer reads the results of every iteration.
    pub observes_results: bool,
    /// Whether the first NaN or infinity ends the run.
    pub fails_on_nan: bool,
    pub force: bool,
}

pub struct RunOutcome {
    pub summary: RunSummary,
    /// The NaN or infinity that ended the run.
    pub failure: Option<Report>,
}

impl RunOptions {
    pub fn writes_files(&self) -> bool {
        self.output_directory.is_some() || self.trace_path.is_some()
    }

    /// Adjusts `settings`, so that the engine retains and reads back only what this run uses.
    pub fn configure_engine(&self, settings: EngineSettings) -> EngineSettings {
        let readback = if self.observes_results {
            ReadbackPolicy::Every(1)
        } else if self.output_directory.is_some() {
            ReadbackPolicy::Every(self.checkpoint_frequency)
        } else {
            ReadbackPolicy::Never
        };
        EngineSettings {
            readback,
            // The report on a NaN reads the inputs of its op.
            retains_all_values: self.fails_on_nan,
            fuses_ops: true,
            ..settings
        }
    }
}

/// Returns the iteration count that reaches the end of the run given to `--against`, if any.
pub fn count_reference_iterations(workspace: &Workspace) -> Option<u64> {
    let reference_run = RunDirectory::find(workspace.options.reference_run.as_deref()?)?;
    let remaining_run = reference_run.renumber_after(workspace.start_checkpoint());
    remaining_run
        .saved_iterations
        .last()?
        .iteration
        .checked_add(1)
}

/// Fails if `check` finds an error that prevents a run. Returns a message per group of warnings.
pub fn validate_run(
    workspace: &Workspace,
    settings: &EngineSettings,
    progress: &Progress,
) -> Result<Vec<String>> {
    let warnings = check::validate_run(workspace, settings.allow_missing, progress)?;
    let mut messages = Vec::new();
    for group in check::group_findings(&warnings) {
        let (_, message) = check::describe_group(&warnings, &group);
        messages.push(message);
    }
    Ok(messages)
}

/// Runs an engine whose settings came from [`RunOptions::configure_engine`].
pub fn run_engine(
    engine: &Engine,
    options: &RunOptions,
    observer: &mut impl Observer,
    progress: &Progress,
) -> Result<RunOutcome> {
    if let Some(trace_path) = &options.trace_path {
        let policy = engine.workspace.create_overwrite_policy(options.force);
        policy.check_replaceable(std::slice::from_ref(trace_path))?;
    }
    let outputs = OutputOptions {
        directory: options.output_directory.clone(),
        checkpoint_interval: options.checkpoint_frequency,
        trace_path: options.trace_path.clone(),
        overwrite_policy: engine
            .workspace
            .create_output_directory_policy(options.force),
    };
    let mut nan_guard = NanGuard::default();
    let guard = options
        .fails_on_nan
        .then_some(&mut nan_guard as &mut dyn StepGuard);
    let summary = engine.run(&outputs, observer, guard, progress)?;
    Ok(RunOutcome {
        summary,
        failure: nan_guard.report,
    })
}
