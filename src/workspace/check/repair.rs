//! The changes to files that remove a finding.

use std::path::{Path, PathBuf};

use crate::base::ids::{EntryId, FileId, StreamId};

/// Of two actions on one file, the greater one applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileAction {
    /// Replaces the file with one of the same name and format.
    Rewrite,
    /// Replaces the file with a `.bin` container.
    Convert,
    /// Only renames the file to its backup path.
    Exclude,
}

#[derive(Clone, Copy, Debug)]
pub struct TensorEdit {
    pub entry: EntryId,
    /// The stream to which the entry is fitted. `None` omits the entry.
    pub stream: Option<StreamId>,
}

/// Every repair first renames the file to its backup path.
#[derive(Clone, Debug)]
pub struct Repair {
    pub file: FileId,
    pub action: FileAction,
    pub edits: Vec<TensorEdit>,
}

/// Returns `PREFIX.EXTENSION` in `directory`, or else the first unused `PREFIX.N.EXTENSION`.
pub fn find_unused_path(directory: &Path, prefix: &Path, extension: &str) -> PathBuf {
    let mut path = directory.join(prefix).with_added_extension(extension);
    let mut number = 1;
    while path.symlink_metadata().is_ok() {
        number += 1;
        let suffix = format!("{number}.{extension}");
        path = directory.join(prefix).with_added_extension(suffix);
    }
    path
}

/// Returns an unused path beside `path` that neither a directory scan nor a shell's `*` selects.
pub fn find_backup_path(path: &Path) -> PathBuf {
    let mut hidden_name = std::ffi::OsString::from(".");
    hidden_name.push(path.file_name().unwrap_or_default());
    let directory = path.parent().unwrap_or(Path::new(""));
    find_unused_path(directory, Path::new(&hidden_name), "orig")
}

/// Returns an unused `.bin` path beside `path`, with the same stem.
pub fn find_container_path(path: &Path) -> PathBuf {
    let directory = path.parent().unwrap_or(Path::new(""));
    let stem = path.file_stem().unwrap_or_default();
    find_unused_path(directory, Path::new(stem), "bin")
}
