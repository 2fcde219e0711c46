//! Follows a run directory to which another process adds checkpoints.

use std::path::{Path, PathBuf};

use crate::bundle::files;
use crate::bundle::run_directory::{RunDirectory, parse_iteration};
use crate::tensor::storage::FileVersion;
use crate::workspace::Workspace;

/// Lists the workspace's run directory, or else the paths that may become one.
fn list_run_candidates(workspace: &Workspace) -> Vec<PathBuf> {
    match workspace.run.as_ref().and_then(RunDirectory::get_root) {
        Some(root) => vec![root.into()],
        None => {
            let paths = workspace.options.paths.iter().rev();
            paths.filter(|path| path.is_dir()).cloned().collect()
        }
    }
}

/// Returns the workspace's run with the checkpoints that it has now.
pub fn find_current_run(workspace: &Workspace) -> Option<RunDirectory> {
    let candidates = list_run_candidates(workspace);
    candidates.iter().find_map(|path| RunDirectory::find(path))
}

/// Detects new checkpoints at a cost that does not depend on the number of existing ones.
pub struct RunChangeDetector {
    roots: Vec<PathBuf>,
    /// The roots, and the last iteration of each with its files, which the SDK writes in place.
    versions: Vec<(PathBuf, Option<FileVersion>)>,
}

impl RunChangeDetector {
    pub fn new(workspace: &Workspace) -> Self {
        let mut detector = Self {
            roots: list_run_candidates(workspace),
            versions: Vec::new(),
        };
        detector.record_versions();
        detector
    }

    /// Returns whether anything has changed since the previous call.
    pub fn detect_change(&mut self) -> bool {
        let mut versions = self.versions.iter();
        let has_changed = versions.any(|(path, version)| FileVersion::from_path(path) != *version);
        if has_changed {
            self.record_versions();
        }
        has_changed
    }

    fn record_versions(&mut self) {
        let read_version = |path: &Path| (path.to_owned(), FileVersion::from_path(path));
        self.versions.clear();
        for root in &self.roots {
            self.versions.push(read_version(root));
            let children = files::list_directory(root).unwrap_or_default();
            if let Some(last) = children.iter().max_by_key(|path| parse_iteration(path))
                && parse_iteration(last).is_some()
            {
                self.versions.push(read_version(last));
                for file in files::list_directory(last).unwrap_or_default() {
                    self.versions.push(read_version(&file));
                }
            }
        }
    }
}
