//! Finds the test cases that a list of paths names.

use std::path::{Path, PathBuf};

use crate::base::error::{Context, Result};

pub const CASE_FILE_NAME: &str = "case.toml";
pub const MODEL_FILE_NAME: &str = "model.onnx";

/// Whether `path` is a directory in ONNX's layout. A `case.toml` in it takes precedence.
pub fn is_onnx_case(path: &Path) -> bool {
    path.join(MODEL_FILE_NAME).exists() && !path.join(CASE_FILE_NAME).exists()
}

fn is_case_directory(path: &Path) -> bool {
    path.join(MODEL_FILE_NAME).exists() || path.join(CASE_FILE_NAME).exists()
}

/// Replaces each directory of cases with its subdirectories. Those that are no case are kept, so
/// that they are reported.
pub fn list_case_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut case_paths = Vec::new();
    for path in paths {
        let mut subdirectories = Vec::new();
        if path.is_dir() && !is_case_directory(path) {
            subdirectories = list_entries(path)?;
            subdirectories.retain(|entry| entry.is_dir());
        }
        if subdirectories.iter().any(|entry| is_case_directory(entry)) {
            case_paths.extend(subdirectories);
        } else {
            case_paths.push(path.clone());
        }
    }
    Ok(case_paths)
}

/// Lists the entries of `directory`, sorted by name.
pub fn list_entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in directory.read_dir().with_path(directory)? {
        paths.push(entry.with_path(directory)?.path());
    }
    paths.sort();
    Ok(paths)
}
