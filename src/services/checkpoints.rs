//! Lists a workspace's checkpoints, and describes where each one resumes.

use crate::base::error::{Result, invalid};
use crate::bundle::checkpoint::{self, Checkpoint};
use crate::bundle::positions::Position;
use crate::bundle::run_directory::RunDirectory;
use crate::bundle::{Bundle, StreamKind};
use crate::workspace::check::{self, Finding};
use crate::workspace::run_command::ResumeCommandBuilder;
use crate::workspace::{Workspace, WorkspaceOptions};

#[derive(Clone, Copy, PartialEq)]
pub enum CheckpointKind {
    /// The start of every feed. No file stores it.
    Initial,
    Saved,
    /// An iteration whose directory was not written completely.
    Unfinished,
}

pub struct CheckpointEntry {
    pub kind: CheckpointKind,
    /// In a timeline: the saved iteration of the run that this entry describes.
    pub iteration: Option<u64>,
    /// The error says why the checkpoint is unreadable or unfinished.
    pub checkpoint: Result<Checkpoint>,
    /// The mismatches between a saved checkpoint and the bundle.
    pub findings: Vec<Finding>,
}

pub struct CheckpointDetails {
    pub positions: Vec<Position>,
    /// The shell command that runs from this entry, or the reason why there is none.
    pub command: Result<String, String>,
}

/// Opens a workspace in order to list its checkpoints. Without an explicit checkpoint, a
/// positions file among the paths is used.
pub fn open_workspace(mut options: WorkspaceOptions) -> Result<Workspace> {
    if options.checkpoint.is_none() {
        let mut paths = options.paths.iter();
        options.checkpoint = paths
            .find(|path| checkpoint::is_positions_file(path))
            .cloned();
    }
    let workspace = Workspace::open(options)?;
    // A positions file is read as a checkpoint, not as tensors.
    if !workspace
        .options
        .paths
        .iter()
        .any(|path| checkpoint::is_positions_file(path))
    {
        workspace.bundle.require_named_files()?;
    }
    Ok(workspace)
}

/// Lists the checkpoints that the user named, and then the unfinished iterations.
pub fn list_requested_checkpoints(workspace: &Workspace) -> Vec<CheckpointEntry> {
    let saved_checkpoints = workspace.read_checkpoints(false);
    create_entries(&workspace.bundle, saved_checkpoints, workspace.run.as_ref())
}

/// Lists the initial position, the checkpoints of `run`, and its unfinished iterations.
pub fn list_timeline(workspace: &Workspace, run: Option<&RunDirectory>) -> Vec<CheckpointEntry> {
    let bundle = &workspace.bundle;
    let saved_checkpoints = workspace.read_run_checkpoints(run);
    let has_verified_checkpoint = saved_checkpoints
        .iter()
        .flatten()
        .any(|checkpoint| checkpoint.is_verified);
    let mut entries = create_entries(bundle, saved_checkpoints, run);
    let saved_iterations = run.iter().flat_map(|run| &run.saved_iterations);
    let complete_iterations = saved_iterations.filter(|saved| saved.positions_file.is_some());
    let saved_entries = entries
        .iter_mut()
        .filter(|entry| entry.kind == CheckpointKind::Saved);
    for (entry, saved) in saved_entries.rev().zip(complete_iterations.rev()) {
        entry.iteration = Some(saved.iteration);
    }
    if bundle.has_metadata() && !has_verified_checkpoint {
        let initial_entry = CheckpointEntry {
            kind: CheckpointKind::Initial,
            checkpoint: Ok(create_initial_checkpoint(bundle)),
            iteration: None,
            findings: Vec::new(),
        };
        entries.insert(0, initial_entry);
    }
    entries.sort_by_key(|entry| entry.iteration);
    entries
}

fn create_entries(
    bundle: &Bundle,
    saved_checkpoints: Vec<Result<Checkpoint>>,
    run: Option<&RunDirectory>,
) -> Vec<CheckpointEntry> {
    let mut entries = Vec::new();
    for checkpoint in saved_checkpoints {
        let findings = match &checkpoint {
            Ok(checkpoint) => check::checkpoint::check_positions(bundle, checkpoint),
            Err(_) => Vec::new(),
        };
        entries.push(CheckpointEntry {
            kind: CheckpointKind::Saved,
            iteration: None,
            checkpoint,
            findings,
        });
    }
    if let Some(run) = run {
        for (iteration, reason) in run.describe_interrupted_saves() {
            entries.push(CheckpointEntry {
                kind: CheckpointKind::Unfinished,
                iteration: Some(iteration),
                checkpoint: Err(invalid!("{reason}")),
                findings: Vec::new(),
            });
        }
    }
    entries
}

fn create_initial_checkpoint(bundle: &Bundle) -> Checkpoint {
    let mut checkpoint = Checkpoint::default();
    for stream_id in bundle.iter_streams_of_kind(StreamKind::Infeed) {
        let handle = bundle.streams[stream_id].handle.0.clone();
        checkpoint.positions.insert(handle, 0);
    }
    checkpoint
}

impl CheckpointEntry {
    /// Fails if the checkpoint is unreadable or unfinished.
    pub fn load_details(
        &self,
        workspace: &Workspace,
        run: Option<&RunDirectory>,
    ) -> Result<CheckpointDetails> {
        let checkpoint = self.checkpoint.as_ref().map_err(Clone::clone)?;
        let command = match self.kind {
            CheckpointKind::Initial => workspace.format_start_command(),
            _ => ResumeCommandBuilder::new(workspace, run).format_command(checkpoint),
        };
        Ok(CheckpointDetails {
            positions: checkpoint.list_positions(&workspace.bundle, workspace.batches),
            command,
        })
    }

    /// Returns the options that reopen `workspace` with this entry as the engine's start, or `None`
    /// if the checkpoint is unreadable or unfinished.
    pub fn create_start_options(
        &self,
        workspace: &Workspace,
        run: Option<&RunDirectory>,
    ) -> Option<WorkspaceOptions> {
        let checkpoint = self.checkpoint.as_ref().ok()?;
        let mut options = workspace.options.clone();
        options.checkpoint = match self.kind {
            CheckpointKind::Initial => None,
            _ => Some(checkpoint.source.clone()),
        };
        options.run = run.map(|run| run.saved_iterations[0].directory.clone());
        Some(options)
    }

    /// Returns whether the workspace's engine starts from this entry.
    pub fn is_engine_start(&self, workspace: &Workspace) -> bool {
        let Some(start) = workspace.start_checkpoint() else {
            return self.kind == CheckpointKind::Initial;
        };
        let Ok(checkpoint) = &self.checkpoint else {
            return false;
        };
        self.kind == CheckpointKind::Saved
            && start.iteration == checkpoint.iteration
            && start.positions == checkpoint.positions
    }
}
