//! Reads a file of any format.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::ReadContext;
use super::definition::FormatDefinition;
use super::detection::detect_format;
use super::failure::ReadFailure;
use super::object::Object;
use super::registry::find_format_by_name;
use super::shard_index::ShardIndex;
use crate::ir::model::Model;
use crate::tensor::storage::InputFile;

/// Everything that could be read from one file.
#[derive(Default)]
pub struct FileContents {
    pub format: Option<FormatDefinition>,
    pub objects: Vec<Object>,
    pub model: Option<Model>,
    /// The other files that the reader opened.
    pub dependencies: Vec<PathBuf>,
    pub shards: ShardIndex,
    pub failure: Option<ReadFailure>,
}

/// Detects the format of `file` and reads its headers.
pub fn read_file(file: &Arc<InputFile>) -> FileContents {
    let mut context = ReadContext::new(file);
    let format = match detect_format(&context.region, &context.path) {
        Ok(format) => format,
        Err(error) => {
            return FileContents {
                failure: Some(error.into()),
                ..FileContents::default()
            };
        }
    };
    let failure = (format.read)(&mut context).err();
    FileContents {
        format: Some(format),
        dependencies: context.dependencies().to_vec(),
        objects: context.objects,
        model: context.model,
        shards: context.shards,
        failure,
    }
}

/// Lists the existing shards of `path`, if it is a shard index. Errors and missing shards are
/// reported when the index itself is read.
pub fn list_shards(path: &Path) -> Vec<PathBuf> {
    if !find_format_by_name(path).is_some_and(|format| format.is_shard_index) {
        return Vec::new();
    }
    let Ok(file) = InputFile::open(path) else {
        return Vec::new();
    };
    let shard_paths = read_file(&file).shards.into_keys();
    shard_paths.filter(|shard| shard.exists()).collect()
}
