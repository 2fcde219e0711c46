//! Expands the paths that a user gives to files, and reads their headers.

use std::collections::HashSet;
use std::fs::FileType;
use std::path::{Path, PathBuf};

use crate::base::error::{Context, Result};
use crate::base::text;
use crate::formats::shard_index::ShardIndex;
use crate::formats::{self, DirectoryScan, FormatDefinition, Object, ReadFailure, list_shards};
use crate::ir::model::Model;
use crate::tensor::storage::{FileVersion, InputFile};

#[derive(Default)]
pub struct File {
    pub path: PathBuf,
    /// The index, on the command line, of the path that selected this file.
    pub rank: usize,
    pub size: u64,
    pub format: Option<FormatDefinition>,
    pub read_failure: Option<ReadFailure>,
    /// Whether the user gave this file's own path, and not its directory's.
    pub is_named: bool,
    /// Whether it is an ONNX model that could be decoded.
    pub has_model: bool,
    /// The other files that were opened to read it: external data or a sidecar.
    pub dependencies: Vec<PathBuf>,
    /// Empty unless it is a shard index.
    pub shards: ShardIndex,
}

impl File {
    pub(super) fn read(path: PathBuf, rank: usize) -> (Self, Vec<Object>, Option<Model>) {
        let mut file = Self {
            path,
            rank,
            ..Self::default()
        };
        let input = match InputFile::open(&file.path) {
            Ok(input) => input,
            Err(error) => {
                file.read_failure = Some(ReadFailure {
                    is_truncated: false,
                    unread_names: Vec::new(),
                    cause: error.message().to_owned(),
                });
                return (file, Vec::new(), None);
            }
        };
        let contents = formats::read_file(&input);
        file.size = input.len();
        file.format = contents.format;
        file.read_failure = contents.failure;
        file.has_model = contents.model.is_some();
        file.dependencies = contents.dependencies;
        file.shards = contents.shards;
        (file, contents.objects, contents.model)
    }

    pub(super) fn in_memory(name: &str) -> Self {
        Self {
            path: name.into(),
            ..Self::default()
        }
    }

    pub fn format_name(&self) -> String {
        text::format_file_name(&self.path)
    }

    /// The name, safe to print.
    pub fn format_label(&self) -> String {
        text::escape(&self.format_name()).into_owned()
    }

    /// Whether the part that was not read may hold a tensor whose name `is_selected` accepts.
    pub fn may_have_unread_tensor(&self, is_selected: impl Fn(&str) -> bool) -> bool {
        let Some(damage) = &self.read_failure else {
            return false;
        };
        // A container has no table of contents, so the names after the damage are unknown.
        let are_names_known = !damage.unread_names.is_empty()
            && self
                .format
                .is_none_or(|format| format.has_table_of_contents);
        !are_names_known || damage.unread_names.iter().any(|name| is_selected(name))
    }

    /// Whether it is a `.bin` file with other content than tensors, such as a vocabulary.
    pub fn is_unrelated(&self) -> bool {
        let is_lfs_pointer = || formats::is_lfs_pointer(&InputFile::open(&self.path)?.to_region());
        self.format.is_none()
            && self.size > 0
            && formats::get_extension(&self.path) == "bin"
            && matches!(is_lfs_pointer(), Ok(false))
    }

    /// Whether its tensors have no roles.
    pub fn is_non_container(&self) -> bool {
        !self.format.is_some_and(|format| format.has_roles)
    }
}

/// A path in a directory, and the type that the listing reports for it.
pub struct DirectoryEntry {
    pub path: PathBuf,
    file_type: FileType,
}

impl DirectoryEntry {
    pub fn is_symbolic_link(&self) -> bool {
        self.file_type.is_symlink()
    }

    /// Follows a symbolic link. Other entries need no system call.
    pub fn is_directory(&self) -> bool {
        self.file_type.is_dir() || (self.is_symbolic_link() && self.path.is_dir())
    }
}

/// Lists `directory` in byte order, without the `._` files that macOS creates.
pub fn list_entries(directory: &Path) -> Result<Vec<DirectoryEntry>> {
    let mut entries = Vec::new();
    for entry in directory.read_dir().with_path(directory)? {
        let entry = entry.with_path(directory)?;
        let path = entry.path();
        if !text::format_file_name(&path).starts_with("._") {
            let file_type = entry.file_type().with_path(&path)?;
            entries.push(DirectoryEntry { path, file_type });
        }
    }
    entries.sort_unstable_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
    Ok(entries)
}

/// Returns the paths of [`list_entries`].
pub fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = list_entries(directory)?;
    Ok(entries.into_iter().map(|entry| entry.path).collect())
}

/// Lists the data files in `directory`, followed by further shards that their indexes name.
fn list_data_files(directory: &Path, include_json: bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in list_entries(directory)? {
        let is_data_file = match formats::get_directory_scan(&entry.path) {
            DirectoryScan::Always => !entry.is_directory(),
            DirectoryScan::OnlyRunOutputs => {
                include_json && !super::names::is_positions_file(&entry.path)
            }
            DirectoryScan::Never => false,
        };
        if is_data_file {
            files.push(entry.path);
        }
    }
    let shards: Vec<PathBuf> = files.iter().flat_map(|file| list_shards(file)).collect();
    for shard in shards {
        if !files.contains(&shard) {
            files.push(shard);
        }
    }
    Ok(files)
}

/// Lists every file once, with the index of the last of `paths` that selects it.
/// A directory's JSON outputs are listed only if `include_json` is set.
pub fn expand_paths(paths: &[PathBuf], include_json: bool) -> Result<Vec<(PathBuf, usize)>> {
    let mut files = Vec::new();
    for (rank, path) in paths.iter().enumerate() {
        let selected_files = if path.metadata().with_path(path)?.is_dir() {
            list_data_files(path, include_json)?
        } else {
            [vec![path.clone()], list_shards(path)].concat()
        };
        files.extend(selected_files.into_iter().map(|file| (file, rank)));
    }
    if paths.len() > 1 {
        let mut seen = HashSet::new();
        files.reverse();
        files.retain(|(path, _)| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        files.reverse();
    }
    Ok(files)
}

/// Returns the version of each file that `paths` select, sorted by path. The result changes when
/// such a file is modified, created or deleted.
pub fn read_file_versions(paths: &[PathBuf]) -> Vec<(PathBuf, Option<FileVersion>)> {
    let mut versions = Vec::new();
    for path in paths {
        for (file, _) in expand_paths(std::slice::from_ref(path), false).unwrap_or_default() {
            let version = FileVersion::from_path(&file);
            versions.push((file, version));
        }
    }
    versions.sort_by(|(left, _), (right, _)| left.cmp(right));
    versions.dedup();
    versions
}
