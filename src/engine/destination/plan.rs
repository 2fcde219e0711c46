//! What happens to the existing checkpoints of an output directory.

use std::ops::Range;
use std::path::Path;

use super::file_set::{FileSet, has_same_bytes};
use super::layout::{self, Layout};
use super::permissions::InheritedPermissions;
use crate::base::error::{Result, rejected};
use crate::base::text;

#[derive(Default)]
pub struct DirectoryPlan {
    /// The numbers of the iterations to run. They start above 0 if the run is a continuation.
    pub iterations: Range<u64>,
    /// Removed when the first new checkpoint is ready, and the last of them after it is published.
    pub obsolete_sets: Vec<FileSet>,
    /// A checkpoint that moves between the output directory itself and `0/`, before the first new
    /// one is published.
    pub relocation: Option<FileSet>,
    pub permissions: InheritedPermissions,
}

impl DirectoryPlan {
    pub fn is_continuation(&self) -> bool {
        self.iterations.start > 0
    }

    /// Fails if the relocation would overwrite a file.
    pub fn check_relocation(&self, output_directory: &Path, layout: &Layout) -> Result<()> {
        let Some(source) = &self.relocation else {
            return Ok(());
        };
        let target_iteration = source.get_alternate_iteration();
        let target = layout::get_checkpoint_path(output_directory, target_iteration);
        let mut conflicts = Vec::new();
        if target_iteration.is_some()
            && let Ok(metadata) = target.symlink_metadata()
            && !metadata.is_dir()
        {
            conflicts.push(target.clone());
        }
        let is_target_obsolete = self.obsolete_sets.iter().any(|set| set.directory == target);
        if !is_target_obsolete {
            for name in layout.files.keys() {
                let path = target.join(name);
                // A kill during an earlier relocation leaves copies.
                if path.exists() && !has_same_bytes(&path, &source.directory.join(name)) {
                    conflicts.push(path);
                }
            }
        }
        let Some(conflict) = conflicts.iter().min() else {
            return Ok(());
        };
        Err(rejected!(
            "the checkpoint in {} has to move to {}, which would overwrite {}. Move that, or \
             choose another output directory",
            text::format_path(&source.directory),
            text::format_path(&target),
            text::format_path(conflict)
        ))
    }
}
