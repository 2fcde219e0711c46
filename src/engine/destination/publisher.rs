//! Locks an output directory, and moves staged checkpoints into it.

use std::fs;
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::file_set::{FileSet, normalize_file_name};
use super::layout::{self, Layout};
use super::plan::DirectoryPlan;
use super::{continuation, replacement};
use crate::base::error::{Context, Result};
use crate::base::{staging, text};
use crate::bundle::checkpoint::POSITIONS_FILE;
use crate::formats::output::{self, DirectoryLock, OverwritePolicy};

const MAX_LISTED_CHECKPOINT_COUNT: usize = 20;

pub struct Destination {
    directory: PathBuf,
    plan: DirectoryPlan,
    /// The checkpoints that were removed and not yet reported.
    removed_checkpoints: Vec<PathBuf>,
    _lock: DirectoryLock,
}

impl Destination {
    /// Creates and locks `directory`. No checkpoint in it changes before a new one is published.
    pub fn open(directory: &Path, layout: &Layout, policy: &OverwritePolicy) -> Result<Self> {
        let lock = output::lock_directory(directory)?;
        let file_sets = FileSet::read_all(directory, layout)?;
        let plan = match continuation::find_resumed_set(&file_sets, layout) {
            Some(set_index) => {
                continuation::plan_continuation(directory, file_sets, set_index, layout, policy)?
            }
            None => {
                continuation::check_source_has_not_moved(directory, layout)?;
                replacement::plan_replacement(directory, file_sets, layout, policy)?
            }
        };
        plan.check_relocation(directory, layout)?;
        Ok(Self {
            directory: directory.into(),
            plan,
            removed_checkpoints: Vec::new(),
            _lock: lock,
        })
    }

    pub fn iterations(&self) -> &Range<u64> {
        &self.plan.iterations
    }

    pub fn take_removed_checkpoints(&mut self) -> Vec<PathBuf> {
        mem::take(&mut self.removed_checkpoints)
    }

    /// Returns the subdirectory of `iteration`, or else the output directory itself.
    pub fn get_target(&self, iteration: Option<u64>) -> PathBuf {
        layout::get_checkpoint_path(&self.directory, iteration)
    }

    pub fn is_iteration_directory(&self, path: &Path) -> bool {
        layout::is_iteration_directory(&self.directory, path)
    }

    pub fn is_checkpoint_location(&self, path: &Path) -> bool {
        layout::is_checkpoint_location(&self.directory, path)
    }

    /// Moves a staged checkpoint to [`Self::get_target`], and returns that path. The first call
    /// also carries out the plan.
    pub fn publish_checkpoint(
        &mut self,
        staged: TempDir,
        iteration: Option<u64>,
    ) -> Result<PathBuf> {
        let target = self.get_target(iteration);
        self.plan
            .permissions
            .apply_to_files(staged.path(), &target)?;
        let mut obsolete_sets = mem::take(&mut self.plan.obsolete_sets);
        let relocation = self.plan.relocation.take();

        // A power failure must not lose the old checkpoints together with the new one.
        let removes_checkpoint = relocation.is_some() || !obsolete_sets.is_empty();
        if removes_checkpoint {
            sync_files(staged.path())?;
        }

        let _commit = staging::begin_commit();
        // One old checkpoint remains until the new one is published.
        let mut remaining_set = None;
        if relocation.is_none() {
            remaining_set = obsolete_sets.pop_if(|set| set.is_checkpoint);
        }
        for set in &obsolete_sets {
            self.remove_obsolete_set(set)?;
        }
        let relocated_set = match &relocation {
            Some(source) => Some(self.relocate_checkpoint(source)?),
            None => None,
        };

        output::publish_directory(staged, &target, POSITIONS_FILE)?;
        if removes_checkpoint {
            self.sync_published(&target)?;
        }
        if iteration.is_some() {
            self.plan.permissions.apply_to_directory(&target)?;
        }

        if let Some(set) = &remaining_set {
            self.remove_obsolete_set(set)?;
        }
        if let Some(set) = &relocated_set
            && !self.plan.is_continuation()
        {
            set.remove_files(&self.directory)?;
            self.removed_checkpoints.push(target.clone());
        }
        Ok(target)
    }

    /// Completes the checkpoint at its alternate location before removing it from its current one.
    fn relocate_checkpoint(&self, source: &FileSet) -> Result<FileSet> {
        let iteration = source.get_alternate_iteration();
        let directory = self.get_target(iteration);
        let staged = output::create_staging_directory(&self.directory)?;
        let mut files = Vec::new();
        for path in &source.files {
            let name = normalize_file_name(path);
            let staged_path = staged.path().join(&name);
            // Some file systems have no hard links.
            if fs::hard_link(path.canonicalize().with_path(path)?, &staged_path).is_err() {
                fs::copy(path, &staged_path).with_path(path)?;
            }
            files.push(directory.join(name));
        }
        sync_files(staged.path())?;
        output::publish_directory(staged, &directory, POSITIONS_FILE)?;
        self.sync_published(&directory)?;
        source.remove_files(&self.directory)?;
        Ok(FileSet {
            directory,
            iteration,
            files,
            is_checkpoint: true,
            foreign_outputs: Vec::new(),
        })
    }

    /// Makes the renames that published `target` durable.
    fn sync_published(&self, target: &Path) -> Result<()> {
        sync_path(target)?;
        sync_path(&self.directory)
    }

    fn remove_obsolete_set(&mut self, set: &FileSet) -> Result<()> {
        set.remove_files(&self.directory)?;
        if set.is_checkpoint {
            self.removed_checkpoints.push(set.directory.clone());
        }
        Ok(())
    }
}

fn sync_path(path: &Path) -> Result<()> {
    // Windows cannot sync a directory, or a file that is opened for reading.
    if cfg!(unix) {
        let file = fs::File::open(path).with_path(path)?;
        file.sync_all().with_path(path)?;
    }
    Ok(())
}

fn sync_files(directory: &Path) -> Result<()> {
    for entry in fs::read_dir(directory).with_path(directory)? {
        sync_path(&entry?.path())?;
    }
    Ok(())
}

/// Names the removed checkpoints. Of a long list, it names both ends.
pub fn describe_removal(checkpoints: &[PathBuf]) -> String {
    let mut paths: Vec<String> = checkpoints
        .iter()
        .map(|path| text::format_path(path))
        .collect();
    if paths.len() > MAX_LISTED_CHECKPOINT_COUNT {
        let end_count = MAX_LISTED_CHECKPOINT_COUNT / 2;
        let omitted = end_count..paths.len() - end_count;
        paths.splice(omitted, ["…".to_owned()]);
    }
    format!(
        "--force removed {}: {}",
        text::format_count(checkpoints.len(), "checkpoint"),
        paths.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moved_resume_source_is_rejected_despite_force() {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        fs::create_dir(directory.join("0")).unwrap();
        fs::write(directory.join("0/ckpt.json"), "null").unwrap();
        for source in ["ckpt.json", "5/ckpt.json"] {
            let source = directory.join(source);
            let layout = Layout {
                has_model: false,
                files: [(POSITIONS_FILE.to_owned(), layout::Availability::Always)].into(),
                resumed_from: Some(&source),
                iteration_count: 1,
                checkpoint_interval: 1,
            };
            let result = Destination::open(directory, &layout, &OverwritePolicy::new(true, []));
            assert!(result.err().unwrap().to_string().contains("was moved"));
        }
    }
}
