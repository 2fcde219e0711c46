//! Describes the checkpoints that a run is going to write, and their locations.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::bundle::run_directory;
use crate::formats::output;

/// The checkpoints for which a run computes a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Availability {
    Never,
    /// The model omits the weight updates, so later values are unknown.
    FirstIteration,
    Always,
}

pub struct Layout<'a> {
    /// Whether the user named a model, or the bundle has one.
    pub has_model: bool,
    /// Each file name of the bundle's checkpoints, and when this run computes its contents.
    pub files: HashMap<String, Availability>,
    /// The checkpoint file that the run resumes from.
    pub resumed_from: Option<&'a Path>,
    pub iteration_count: u64,
    pub checkpoint_interval: u64,
}

/// Returns the subdirectory of `iteration`, or else `output_directory` itself.
pub fn get_checkpoint_path(output_directory: &Path, iteration: Option<u64>) -> PathBuf {
    match iteration {
        Some(iteration) => output_directory.join(iteration.to_string()),
        None => output_directory.into(),
    }
}

pub fn is_same_directory(left: &Path, right: &Path) -> bool {
    match (left.canonicalize(), right.canonicalize()) {
        (Ok(left), Ok(right)) => left == right,
        _ => false,
    }
}

/// Whether `path`, which need not exist, names a numbered subdirectory of `output_directory`.
pub fn is_iteration_directory(output_directory: &Path, path: &Path) -> bool {
    run_directory::parse_iteration(path).is_some()
        && is_same_directory(output::get_parent_directory(path), output_directory)
}

/// Whether `path` is `output_directory` or a numbered subdirectory of it.
pub fn is_checkpoint_location(output_directory: &Path, path: &Path) -> bool {
    is_same_directory(path, output_directory) || is_iteration_directory(output_directory, path)
}
