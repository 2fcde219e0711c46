//! Runs every check on a workspace, including those that read tensor values.

use crate::base::error::{Result, ensure};
use crate::base::progress::Progress;
use crate::workspace::check::{self, Finding, ScanScope};
use crate::workspace::{Workspace, WorkspaceOptions};

pub struct CheckReport {
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
}

pub fn check_workspace(options: WorkspaceOptions, progress: &Progress) -> Result<CheckReport> {
    let workspace = Workspace::open(options)?;
    ensure!(
        !workspace.bundle.files.is_empty() || workspace.start_checkpoint.is_some(),
        "this is a run directory. Name the bundle, and give the run with --ckpt"
    );
    let findings = check::check_run_inputs(&workspace, ScanScope::Everything, progress)?;
    let mut notes = workspace.notes;
    if workspace.bundle.executables.is_empty() && workspace.compile_error.is_none() {
        notes.push(
            "there is no executable here, so there are no streams to check the data against".into(),
        );
    }
    Ok(CheckReport { findings, notes })
}
