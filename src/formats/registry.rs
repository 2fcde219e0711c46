//! The table of all file formats, and lookups in it by file name.

use std::path::Path;

use super::definition::{Detection, DirectoryScan, FormatDefinition, Probe};
use super::{container, hdf5, json, npy, npz, onnx, safetensors, shard_index, torch};
use crate::tensor::storage::Region;

/// In the order of detection: among equally good matches, the first format is used.
pub const FORMATS: &[FormatDefinition] = &[
    shard_index::FORMAT,
    container::FORMAT,
    npy::FORMAT,
    torch::FORMAT,
    hdf5::KERAS_FORMAT,
    npz::FORMAT,
    hdf5::FORMAT,
    safetensors::FORMAT,
    json::FORMAT,
    onnx::FORMAT,
    onnx::TENSOR_FORMAT,
];

/// Returns the extension of `path` in lower case.
pub fn get_extension(path: &Path) -> String {
    let extension = path.extension().unwrap_or_default();
    extension.to_string_lossy().to_lowercase()
}

pub fn find_format_by_extension(path: &Path) -> Option<FormatDefinition> {
    let extension = get_extension(path);
    FORMATS
        .iter()
        .find(|format| format.extensions.contains(&extension.as_str()))
        .copied()
}

/// Finds the first format whose `detect` returns `detection` for a file that starts with `prefix`.
pub fn find_detected_format(
    path: &Path,
    region: Option<&Region>,
    prefix: &[u8],
    detection: Detection,
) -> Option<FormatDefinition> {
    let probe = Probe {
        path,
        region,
        prefix,
        extension_format: find_format_by_extension(path).map(|format| format.name),
    };
    FORMATS
        .iter()
        .find(|format| (format.detect)(&probe) == detection)
        .copied()
}

/// Finds the format that the file name implies, without opening the file.
pub fn find_format_by_name(path: &Path) -> Option<FormatDefinition> {
    find_detected_format(path, None, &[], Detection::Certain)
        .or_else(|| find_format_by_extension(path))
}

/// Returns whether opening the directory of `path` opens that file.
pub fn get_directory_scan(path: &Path) -> DirectoryScan {
    match find_format_by_name(path) {
        Some(format) => format.scan_in_directory,
        None => DirectoryScan::Never,
    }
}
