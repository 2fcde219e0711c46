//! The output directory of a run: its saved iterations and the names of its files.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::checkpoint::{self, COUNTS_FILE, Checkpoint, WEIGHTS_FILE};
use super::contents::Bundle;
use super::files;
use super::names::POSITIONS_FILE;
pub use super::names::parse_iteration;
use super::streams::StreamKind;
use crate::base::error::{Context, Result, invalid};
use crate::base::ids::StreamId;
use crate::base::text;

/// File systems allow 255 bytes, and a number and an extension may follow the stem.
const MAX_STEM_LENGTH: usize = 230;

#[derive(Clone, Debug)]
pub struct SavedIteration {
    pub iteration: u64,
    pub directory: PathBuf,
    /// The path of its `ckpt.json`. `None` if the run was killed while saving this iteration.
    pub positions_file: Option<PathBuf>,
}

impl SavedIteration {
    fn new(iteration: u64, directory: PathBuf) -> Self {
        Self {
            iteration,
            positions_file: checkpoint::find_file(&directory, POSITIONS_FILE),
            directory,
        }
    }

    /// Opens all tensors of the iteration, including the JSON outputs.
    pub fn open_results(&self) -> Result<Bundle> {
        let ranked_paths = files::expand_paths(std::slice::from_ref(&self.directory), true)?;
        Bundle::from_files(ranked_paths, None)
    }

    pub fn describe_interruption(&self) -> String {
        let mut description = format!(
            "{} has no {POSITIONS_FILE}: the run was stopped while writing it, \
             and cannot resume there.",
            text::format_path(&self.directory)
        );
        let results = self.open_results().unwrap_or_default();
        for entry in results
            .entries
            .iter()
            .filter(|entry| entry.data.is_recovered)
            .take(3)
        {
            let name = text::quote(&entry.data.name);
            let elements =
                text::format_count(entry.data.count_feed_elements().unwrap_or(0), "element");
            description += &format!(" Of {name}, {elements} can be recovered.");
        }
        description
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunDirectory {
    /// In ascending order. Empty only after [`Self::renumber_after`] its last checkpoint.
    pub saved_iterations: Vec<SavedIteration>,
    /// Whether each iteration has its own numbered directory.
    pub is_numbered: bool,
}

impl RunDirectory {
    /// Returns `None` unless `path`, or a numbered directory in it, contains a checkpoint.
    pub fn find(path: &Path) -> Option<Self> {
        let mut saved_iterations = Vec::new();
        for child in files::list_entries(path).ok()? {
            if let Some(iteration) = parse_iteration(&child.path)
                && child.is_directory()
            {
                saved_iterations.push(SavedIteration::new(iteration, child.path));
            }
        }
        saved_iterations.sort_by_key(|saved| saved.iteration);
        if saved_iterations
            .iter()
            .any(|saved| saved.positions_file.is_some())
        {
            return Some(Self {
                saved_iterations,
                is_numbered: true,
            });
        }
        let saved = SavedIteration::new(parse_iteration(path).unwrap_or(0), path.into());
        saved.positions_file.is_some().then(|| Self {
            saved_iterations: vec![saved],
            is_numbered: false,
        })
    }

    /// Finds the run that contains the checkpoint file or directory `path`.
    pub fn find_enclosing(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let directory = if path.is_dir() { &path } else { path.parent()? };
        let local_run = Self::find(directory);
        let has_numbered_children = local_run.as_ref().is_some_and(|run| run.is_numbered);
        if parse_iteration(directory).is_some()
            && !has_numbered_children
            && let Some(enclosing_run) = directory.parent().and_then(Self::find)
        {
            return Some(enclosing_run);
        }
        local_run
    }

    /// Keeps the iterations after `checkpoint`, numbered as a run resumed from it counts them.
    /// A checkpoint of another run changes nothing.
    pub fn renumber_after(mut self, checkpoint: Option<&Checkpoint>) -> Self {
        let Some(checkpoint) = checkpoint else {
            return self;
        };
        let Ok(directory) = checkpoint.directory().canonicalize() else {
            return self;
        };
        let start_index = self.saved_iterations.iter().position(|saved| {
            saved
                .directory
                .canonicalize()
                .is_ok_and(|path| path == directory)
        });
        let Some(start_index) = start_index else {
            return self;
        };
        let first_iteration = self.saved_iterations[start_index]
            .iteration
            .saturating_add(1);
        self.saved_iterations.drain(..=start_index);
        for saved in &mut self.saved_iterations {
            saved.iteration = saved.iteration.saturating_sub(first_iteration);
        }
        self
    }

    /// Returns the directory in which [`Self::find`] found the run.
    pub fn get_root(&self) -> Option<&Path> {
        let directory = &self.saved_iterations.first()?.directory;
        if self.is_numbered {
            Some(crate::formats::output::get_parent_directory(directory))
        } else {
            Some(directory)
        }
    }

    pub fn iter_checkpoint_files(&self) -> impl DoubleEndedIterator<Item = &PathBuf> {
        self.saved_iterations
            .iter()
            .filter_map(|saved| saved.positions_file.as_ref())
    }

    pub fn read_checkpoints(&self, bundle: &Bundle) -> Vec<Result<Checkpoint>> {
        self.iter_checkpoint_files()
            .map(|path| Checkpoint::read(path, bundle))
            .collect()
    }

    /// Yields each iteration whose saving was interrupted, with a description of what remains.
    pub fn describe_interrupted_saves(&self) -> impl Iterator<Item = (u64, String)> {
        self.saved_iterations
            .iter()
            .filter(|saved| saved.positions_file.is_none())
            .map(|saved| (saved.iteration, saved.describe_interruption()))
    }

    /// Counts the iterations since the previous saved one. The first counts as 1.
    pub fn count_covered_iterations(&self, saved_index: usize) -> u64 {
        if saved_index == 0 {
            return 1;
        }
        let distance = self.saved_iterations[saved_index].iteration
            - self.saved_iterations[saved_index - 1].iteration;
        distance.max(1)
    }
}

/// Resolves `path` to a checkpoint file. A run directory resolves to its last complete checkpoint.
pub fn resolve_checkpoint_file(path: &Path) -> Result<PathBuf> {
    if !path.metadata().with_path(path)?.is_dir() {
        return Ok(path.into());
    }
    if let Some(run) = RunDirectory::find(path)
        && let Some(last_file) = run.iter_checkpoint_files().next_back()
    {
        return Ok(last_file.clone());
    }
    checkpoint::find_file(path, COUNTS_FILE).ok_or_else(|| {
        invalid!(
            "{}: the directory holds no {POSITIONS_FILE}, itself or in a numbered directory. \
             If its run was killed, name the previous iteration's directory",
            text::format_path(path)
        )
    })
}

/// Allocates unique names. A repeated stem gets the suffix `.1`, `.2` and so on.
#[derive(Default)]
pub struct NameAllocator {
    allocated: HashSet<String>,
    repeat_counts: HashMap<String, usize>,
}

impl NameAllocator {
    /// `extension` includes its dot, and is empty for a name that is not a file name.
    pub fn allocate_name(&mut self, stem: &str, extension: &str) -> String {
        // File names that differ only in case denote one file on some systems.
        let is_case_sensitive = extension.is_empty() || cfg!(target_os = "linux");
        let to_key = |name: &str| {
            if is_case_sensitive {
                name.to_owned()
            } else {
                name.to_lowercase()
            }
        };
        let mut name = format!("{stem}{extension}");
        let base_key = to_key(&name);
        while !self.allocated.insert(to_key(&name)) {
            let repeat_count = self.repeat_counts.entry(base_key.clone()).or_default();
            *repeat_count += 1;
            name = format!("{stem}.{repeat_count}{extension}");
        }
        name
    }
}

fn is_unsafe_in_file_name(character: char) -> bool {
    matches!(character, '/' | '\\')
        || text::is_terminal_control(character)
        || (cfg!(windows) && "<>:\"|?*".contains(character))
}

fn to_file_stem(stream_name: &str) -> String {
    let mut stem = stream_name.replace(is_unsafe_in_file_name, "_");
    // These stems would give a hidden file, which directory listings may skip.
    if stem.is_empty() || stem.starts_with("._") {
        stem.insert(0, '_');
    }
    stem.truncate(stem.floor_char_boundary(MAX_STEM_LENGTH));
    stem
}

/// Assigns a file name to each output and outfeed stream. No name can escape the directory.
pub fn assign_file_names(bundle: &Bundle) -> HashMap<StreamId, String> {
    let mut allocator = NameAllocator::default();
    allocator.allocated.insert(POSITIONS_FILE.into());
    allocator.allocated.insert(WEIGHTS_FILE.into());
    if bundle.is_verified {
        allocator.allocated.insert(COUNTS_FILE.into());
    }
    let mut names = HashMap::new();
    for (kind, extension) in [(StreamKind::Output, ".json"), (StreamKind::Outfeed, ".bin")] {
        for stream_id in bundle.iter_streams_of_kind(kind) {
            let stem = to_file_stem(&bundle.streams[stream_id].name);
            names.insert(stream_id, allocator.allocate_name(&stem, extension));
        }
    }
    names
}

/// Assigns the name under which each weight is saved in `parameters.bin`.
pub fn assign_weight_names(bundle: &Bundle) -> Vec<(StreamId, String)> {
    let mut allocator = NameAllocator::default();
    bundle
        .iter_streams_of_kind(StreamKind::ParameterOut)
        .map(|stream_id| {
            (
                stream_id,
                allocator.allocate_name(&bundle.streams[stream_id].name, ""),
            )
        })
        .collect()
}
