//! Naming conventions for tensors, checkpoint files and iteration directories.

use std::path::Path;

pub const POSITIONS_FILE: &str = "ckpt.json";

/// Removes TensorFlow's `:0` output suffix from `name`.
pub fn strip_output_suffix(name: &str) -> &str {
    name.strip_suffix(":0").unwrap_or(name)
}

/// Whether `path` names a `ckpt.json`, in any letter case.
pub fn is_positions_file(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case(POSITIONS_FILE))
}

/// Parses the name of a run's numbered directory.
pub fn parse_iteration(directory: &Path) -> Option<u64> {
    let name = directory.file_name()?.to_str()?;
    if !name.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    name.parse().ok()
}
