//! Finds the results that a run of another bundle left in a checkpoint.

use std::path::{Path, PathBuf};

use crate::base::text;
use crate::bundle::Bundle;
use crate::formats::{self, NamedTensor, Role};

/// Reads a file that holds exactly one tensor.
fn read_single_tensor(path: &Path) -> Option<NamedTensor> {
    let contents = Bundle::open(&[PathBuf::from(path)], None).ok()?;
    if contents.entries.len() != 1 {
        return None;
    }
    Some(contents.entries.first()?.data.clone())
}

/// Whether `path` holds an outfeed, under the file name that a run gives it.
pub fn is_outfeed_file(path: &Path) -> bool {
    if formats::get_extension(path) != "bin" {
        return false;
    }
    let Some(tensor) = read_single_tensor(path) else {
        return false;
    };
    let stem = tensor.name.replace(['/', '\\'], "_");
    tensor.role == Role::Outfeed && text::format_file_name(path) == format!("{stem}.bin")
}

/// Whether `path` has the format of an output. Nothing in such a file proves that a run wrote it.
pub fn is_json_tensor_file(path: &Path) -> bool {
    formats::get_extension(path) == "json" && read_single_tensor(path).is_some()
}
