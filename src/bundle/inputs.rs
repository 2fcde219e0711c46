//! Verifies that the paths that the user gave were read completely, and are used.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::contents::{Bundle, CHECKPOINT_RANK};
use super::files::File;
use crate::base::error::{Result, ensure, rejected};
use crate::base::ids::{EntryId, FileId};
use crate::base::text::{self, quote};
use crate::formats::ReadFailure;

/// A path on the command line none of whose tensors matches a stream.
pub struct UnmatchedPath {
    /// The path's first file.
    pub file: FileId,
    pub entries: Vec<EntryId>,
}

type TensorNamesByPath<'a> = HashMap<&'a Path, HashSet<&'a String>>;

/// The shard may have been opened under another spelling of `shard_path`.
fn find_shard_tensors<'a>(
    names_by_path: &'a TensorNamesByPath,
    shard_path: &Path,
) -> Option<&'a HashSet<&'a String>> {
    if let Some(names) = names_by_path.get(shard_path) {
        return Some(names);
    }
    let canonical_path = shard_path.canonicalize().ok()?;
    for (path, names) in names_by_path {
        if path.canonicalize().is_ok_and(|path| path == canonical_path) {
            return Some(names);
        }
    }
    None
}

fn format_file_error(file: &File, cause: &str) -> String {
    format!("{}: {cause}", text::format_path(&file.path))
}

impl Bundle {
    /// Records, as a read failure of each shard index, the shards and tensors that are missing.
    pub(super) fn validate_shard_indexes(&mut self) {
        for file_id in self.files.keys() {
            if !self.files[file_id].shards.is_empty() {
                self.files[file_id].read_failure = self.find_missing_shards(&self.files[file_id]);
            }
        }
    }

    fn find_missing_shards(&self, index_file: &File) -> Option<ReadFailure> {
        let mut names_by_path = TensorNamesByPath::new();
        for entry in &self.entries {
            let path = &self.files[entry.file].path;
            names_by_path
                .entry(path)
                .or_default()
                .insert(&entry.data.name);
        }
        let mut lost_names = Vec::new();
        let mut causes = Vec::new();
        for (shard_path, expected_names) in &index_file.shards {
            let actual_names = find_shard_tensors(&names_by_path, shard_path);
            let missing_names: Vec<&String> = expected_names
                .iter()
                .filter(|name| !actual_names.is_some_and(|names| names.contains(name)))
                .collect();
            if missing_names.is_empty() {
                continue;
            }
            let shard = quote(&text::format_file_name(shard_path));
            let name_list = text::join_abbreviated(missing_names.iter().map(|name| quote(name)), 5);
            if shard_path.exists() {
                causes.push(format!("shard {shard} does not provide {name_list}"));
            } else {
                causes.push(format!("shard {shard} is missing, with {name_list}"));
            }
            lost_names.extend(missing_names.into_iter().cloned());
        }
        if lost_names.is_empty() {
            return None;
        }
        Some(ReadFailure {
            is_truncated: false,
            unread_names: lost_names,
            cause: text::join(causes, "; "),
        })
    }

    /// Returns a message for each file that could not be read completely.
    pub fn describe_read_failures(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for file in &self.files {
            if let Some(failure) = &file.read_failure {
                messages.push(format_file_error(file, &failure.cause));
            }
        }
        if let Some(error) = &self.metadata_error {
            messages.push(format_file_error(&self.files[error.file], &error.cause));
        }
        messages
    }

    /// Fails, with the causes, if nothing could be read from any file.
    pub fn require_readable(self) -> Result<Self> {
        ensure!(
            !self.files.is_empty(),
            "found no .bin, .ipu_bin, .safetensors, .npy, .npz, .pt, .pth, .h5 or .keras file. \
             Name a directory that contains some, or the files themselves"
        );
        let causes = self.describe_read_failures();
        let has_objects =
            !self.entries.is_empty() || !self.programs.is_empty() || self.model.is_some();
        ensure!(
            has_objects || causes.len() < self.files.len(),
            "{}",
            text::join(causes.iter().take(20), "\n")
        );
        Ok(self)
    }

    /// Whether the user named `file`, or named its directory after another path.
    pub fn is_required(&self, file: &File) -> bool {
        file.is_named
            || self
                .files
                .first()
                .is_some_and(|first| first.rank < file.rank)
    }

    /// Fails if there are several executables and `--executable` selects none of them.
    pub fn require_single_executable(&self) -> Result<()> {
        if self.is_selection_unambiguous {
            return Ok(());
        }
        let names = self
            .executables
            .iter()
            .map(|executable| quote(&executable.name));
        Err(rejected!(
            "there are several executables: {}. Select one with --executable NAME",
            text::join_abbreviated(names, 3)
        ))
    }

    fn has_objects_from(&self, file_id: FileId) -> bool {
        let file = &self.files[file_id];
        if !file.shards.is_empty() {
            // A shard index has no objects itself, and its shards have its rank.
            return self
                .entries
                .iter()
                .any(|entry| self.files[entry.file].rank == file.rank);
        }
        self.entries.iter().any(|entry| entry.file == file_id)
            || self.programs.iter().any(|program| program.file == file_id)
    }

    /// Fails if nothing could be read from a named file, even if other files were read.
    pub fn require_named_files(&self) -> Result<()> {
        for (file_id, file) in self.files.iter_enumerated() {
            if let Some(failure) = &file.read_failure
                && file.is_named
                && !file.has_model
                && !self.has_objects_from(file_id)
            {
                return Err(rejected!("{}", format_file_error(file, &failure.cause)));
            }
        }
        Ok(())
    }

    /// Fails if a tensor whose name `is_selected` accepts may be in an unread part of a file.
    /// A damaged container with the tensor `exact_name` passes, so that it can be recovered.
    pub fn require_complete(
        &self,
        is_selected: impl Fn(&str) -> bool,
        exact_name: Option<&str>,
    ) -> Result<()> {
        let exact_entry = exact_name.and_then(|name| self.require_entry(Some(name)).ok());
        for (file_id, file) in self.files.iter_enumerated() {
            if !file.is_non_container() && exact_entry.is_some_and(|entry| entry.file == file_id) {
                continue;
            }
            if let Some(failure) = &file.read_failure
                && (self.is_required(file) || !file.is_unrelated())
                && file.may_have_unread_tensor(&is_selected)
            {
                return Err(rejected!("{}", format_file_error(file, &failure.cause)));
            }
        }
        Ok(())
    }

    /// Finds the paths with no entry that `is_matched` accepts, except those with a program or
    /// a read failure.
    pub fn find_unmatched_paths(&self, is_matched: impl Fn(EntryId) -> bool) -> Vec<UnmatchedPath> {
        let mut paths_by_rank = BTreeMap::new();
        for (file_id, file) in self.files.iter_enumerated() {
            if self.is_required(file) && file.rank != CHECKPOINT_RANK {
                paths_by_rank.entry(file.rank).or_insert(UnmatchedPath {
                    file: file_id,
                    entries: Vec::new(),
                });
            }
        }
        for file in &self.files {
            if file.read_failure.is_some() {
                paths_by_rank.remove(&file.rank);
            }
        }
        for program in &self.programs {
            paths_by_rank.remove(&self.files[program.file].rank);
        }
        for entry_id in self.iter_entry_ids() {
            let rank = self.get_entry_file(entry_id).rank;
            if is_matched(entry_id) {
                paths_by_rank.remove(&rank);
            } else if let Some(path) = paths_by_rank.get_mut(&rank) {
                path.entries.push(entry_id);
            }
        }
        // A model without weights is not a data file.
        paths_by_rank
            .retain(|_, path| !path.entries.is_empty() || !self.files[path.file].has_model);
        paths_by_rank.into_values().collect()
    }

    /// Finds the paths that provide nothing to this bundle's streams.
    pub fn find_unused_paths(&self) -> Vec<UnmatchedPath> {
        let unused_entries = &self.stream_sources.unused;
        if unused_entries.is_empty() && self.files.iter().all(|file| !file.is_named) {
            return Vec::new();
        }
        let stream_names: HashSet<&String> =
            self.streams.iter().map(|stream| &stream.name).collect();
        self.find_unmatched_paths(|entry_id| {
            stream_names.contains(&self.entries[entry_id].data.name)
                || unused_entries.binary_search(&entry_id).is_err()
        })
    }

    pub fn describe_unmatched(&self, path: &UnmatchedPath) -> String {
        let file = text::format_path(&self.files[path.file].path);
        if path.entries.is_empty() {
            return format!("{file} contains no tensors");
        }
        let names = path
            .entries
            .iter()
            .map(|&id| quote(&self.entries[id].data.name));
        format!(
            "no tensor in {file} matches a stream: it has {}",
            text::join_abbreviated(names, 3)
        )
    }

    /// Fails with a description of the first of `paths`, if there is one.
    pub fn reject_unmatched(&self, paths: &[UnmatchedPath]) -> Result<()> {
        let Some(path) = paths.first() else {
            return Ok(());
        };
        if path.entries.is_empty() {
            return Err(rejected!("{}", self.describe_unmatched(path)));
        }
        let advice = "`ipuscope export --for BUNDLE --rename OLD=NEW` changes names";
        Err(rejected!("{}. {advice}", self.describe_unmatched(path)))
    }
}
