//! The history of a workspace's run, with the command that resumes it.

use super::record::{CheckpointRecord, Health, RecordReader};
use super::series::History;
use crate::base::error::{Result, invalid};
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::checkpoint::{Checkpoint, POSITIONS_FILE};
use crate::bundle::run_directory::RunDirectory;
use crate::services::name_pattern::NamePattern;
use crate::workspace::Workspace;
use crate::workspace::check::checkpoint::check_positions;
use crate::workspace::run_command::ResumeCommandBuilder;

pub struct RunReport {
    /// The run's directory, safe to print.
    pub title: String,
    pub history: History,
    /// Resumes the last healthy checkpoint. The error says what prevents that.
    pub resume_command: Result<String, String>,
}

/// Fails if the workspace has no run, or if `pattern` selects none of its tensors.
pub fn build_report(workspace: &Workspace, pattern: Option<&NamePattern>) -> Result<RunReport> {
    let Some(run) = &workspace.run else {
        let paths = workspace.options.paths.iter();
        return Err(invalid!(
            "{}: no {POSITIONS_FILE} here or in a numbered directory. \
             Name the --output_folder of a run",
            text::join(paths.map(|path| text::format_path(path)), ", ")
        ));
    };
    let history = History::read(run, pattern, &History::default(), &Progress::default())?;
    if let Some(pattern) = pattern
        && history.series.is_empty()
    {
        return Err(invalid!(
            "no tensor of the run matches {}. Without --tensor, all are listed",
            text::quote(pattern.source())
        ));
    }
    let root = run.get_root().map(text::format_path).unwrap_or_default();
    Ok(RunReport {
        title: text::escape(&root).into_owned(),
        resume_command: format_resume_command(workspace, run, &history),
        history,
    })
}

/// Reads the tensors that a pattern has excluded too, since their weights may be non-finite.
fn find_last_resumable<'a>(
    run: &RunDirectory,
    history: &'a History,
) -> Option<&'a CheckpointRecord> {
    let enclosing_run = run.get_enclosing_run();
    let reader = RecordReader {
        feed_rates: enclosing_run.read_feed_rates(),
        enclosing_run,
        pattern: None,
        cancellation: Progress::default(),
    };
    let is_resumable = |record: &CheckpointRecord| record.health < Health::NonFiniteWeights;
    for record in history.checkpoints.iter().rev() {
        if !is_resumable(record) {
            continue;
        }
        let is_confirmed = record.health == Health::Ok
            || reader
                .read_batch(None, std::slice::from_ref(&record.saved))
                .is_ok_and(|records| records.iter().all(is_resumable));
        if is_confirmed {
            return Some(record.as_ref());
        }
    }
    None
}

fn format_resume_command(
    workspace: &Workspace,
    run: &RunDirectory,
    history: &History,
) -> Result<String, String> {
    let positions_file = find_last_resumable(run, history)
        .and_then(|record| record.saved.positions_file.as_ref())
        .ok_or("no checkpoint is complete and has finite weights, so none can be resumed")?;
    let checkpoint =
        Checkpoint::read(positions_file, &workspace.bundle).map_err(|error| error.to_string())?;
    if let Some(finding) = check_positions(&workspace.bundle, &checkpoint).first() {
        return Err(finding.message.clone());
    }
    ResumeCommandBuilder::new(workspace, Some(run)).format_command(&checkpoint)
}
