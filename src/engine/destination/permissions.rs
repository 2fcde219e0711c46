//! Carries the permissions of replaced checkpoints over to the new ones.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::path::{Path, PathBuf};

use super::file_set::{FileSet, normalize_file_name};
use crate::base::error::{Context, Result};
use crate::formats::output;

#[derive(Default)]
pub struct InheritedPermissions {
    /// The permissions of each replaced file and directory. A new path gets the common ones.
    by_path: HashMap<PathBuf, Permissions>,
    /// By file name, the permissions that all replaced files of that name grant.
    common_by_file_name: HashMap<String, Permissions>,
    /// The permissions that all replaced numbered directories grant.
    common_for_directories: Option<Permissions>,
}

impl InheritedPermissions {
    pub fn read(replaced_sets: &[FileSet]) -> Self {
        let mut paths_by_name: HashMap<String, Vec<&Path>> = HashMap::new();
        let mut directories = Vec::new();
        for set in replaced_sets {
            if set.iteration.is_some() {
                directories.push(&set.directory);
            }
            for path in &set.files {
                let name = normalize_file_name(path);
                paths_by_name.entry(name).or_default().push(path);
            }
        }
        let mut inherited = Self {
            common_for_directories: output::intersect_permissions(directories),
            ..Self::default()
        };
        for set in replaced_sets {
            inherited.record_path(&set.directory, set.directory.clone());
            for path in &set.files {
                inherited.record_path(path, set.directory.join(normalize_file_name(path)));
            }
        }
        for (name, paths) in paths_by_name {
            if let Some(permissions) = output::intersect_permissions(paths) {
                inherited.common_by_file_name.insert(name, permissions);
            }
        }
        inherited
    }

    fn record_path(&mut self, old_path: &Path, new_path: PathBuf) {
        if let Ok(metadata) = old_path.metadata() {
            self.by_path.insert(new_path, metadata.permissions());
        }
    }

    /// Sets the permissions of the files in `staged`, which are going to move to `target`.
    pub fn apply_to_files(&self, staged: &Path, target: &Path) -> Result<()> {
        for (name, common_permissions) in &self.common_by_file_name {
            let staged_path = staged.join(name);
            if staged_path.exists() {
                let target_path = target.join(name);
                let permissions = self.by_path.get(&target_path).unwrap_or(common_permissions);
                fs::set_permissions(&staged_path, permissions.clone()).with_path(&target_path)?;
            }
        }
        Ok(())
    }

    pub fn apply_to_directory(&self, directory: &Path) -> Result<()> {
        if let Some(common_permissions) = &self.common_for_directories {
            let permissions = self.by_path.get(directory).unwrap_or(common_permissions);
            fs::set_permissions(directory, permissions.clone()).with_path(directory)?;
        }
        Ok(())
    }
}
