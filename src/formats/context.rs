//! The input and the results of a format's reader.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::object::{NamedTensor, Object};
use super::output;
use crate::base::error::{Context, Result, ensure};
use crate::base::text;
use crate::ir::model::Model;
use crate::tensor::storage::{InputFile, Region};

const SHARED_BLOBS_MARKER: &str = ".huggingface-shared-blobs";

/// The state of reading one file. Results that were stored before a failure are retained.
pub struct ReadContext {
    pub path: PathBuf,
    /// All bytes of the file.
    pub region: Region,
    pub objects: Vec<Object>,
    pub model: Option<Model>,
    /// For an index file, the tensor names by the path of their shard.
    pub shards: BTreeMap<PathBuf, Vec<String>>,
    siblings: HashMap<PathBuf, Region>,
    dependencies: Vec<PathBuf>,
}

impl ReadContext {
    pub fn new(file: &Arc<InputFile>) -> Self {
        Self {
            path: file.path.clone(),
            region: file.to_region(),
            objects: Vec::new(),
            model: None,
            shards: BTreeMap::new(),
            siblings: HashMap::new(),
            dependencies: Vec::new(),
        }
    }

    /// The paths that [`Self::open_sibling`] opened, in order.
    pub fn dependencies(&self) -> &[PathBuf] {
        &self.dependencies
    }

    /// The contents of the files that [`Self::open_sibling`] opened, by relative path.
    pub fn get_siblings(&self) -> &HashMap<PathBuf, Region> {
        &self.siblings
    }

    /// The file name without its extension, which names an object that has no name in the file.
    pub fn get_file_stem(&self) -> String {
        let stem = self.path.file_stem().unwrap_or_default();
        text::decode_name(stem.as_encoded_bytes())
    }

    pub fn add_tensor(&mut self, tensor: NamedTensor) {
        self.objects.push(Object::Tensor(tensor));
    }

    /// Opens a file that this one refers to, and records it for overwrite protection and
    /// reloading. Fails if `relative_path` is absolute, has `..`, or is a link to a file outside
    /// both this file's directory and its blob directories.
    pub fn open_sibling(&mut self, relative_path: &Path) -> Result<Region> {
        if let Some(region) = self.siblings.get(relative_path) {
            return Ok(region.clone());
        }
        let directory = output::get_parent_directory(&self.path);
        let path = directory.join(relative_path);
        ensure!(
            is_descendant_path(relative_path) && resolves_beside(&path, &self.path)?,
            "the data file {} is outside the directory of the file that refers to it. \
             Move it into that directory",
            text::format_path(relative_path)
        );
        let region = InputFile::open(&path)?.to_region();
        self.siblings.insert(relative_path.into(), region.clone());
        self.dependencies.push(path);
        Ok(region)
    }
}

/// Whether `path` is relative and has no `..` component.
pub fn is_descendant_path(path: &Path) -> bool {
    path.components()
        .all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}

/// Whether `path` is `CACHE/blobs/PREFIX/HASH` in the Hugging Face cache that contains `directory`.
/// Its repositories share their large files there.
fn is_shared_blob(path: &Path, directory: &Path) -> bool {
    path.ancestors().nth(2).is_some_and(|store| {
        store.join(SHARED_BLOBS_MARKER).is_file()
            && store
                .parent()
                .is_some_and(|cache| directory.starts_with(cache))
    })
}

/// In the Hugging Face cache, a model and its data are both links into one `blobs` directory.
fn resolves_beside(path: &Path, referrer: &Path) -> Result<bool> {
    let resolved_path = path.canonicalize().with_path(path)?;
    let directory = output::get_parent_directory(referrer);
    let resolved_directory = directory.canonicalize().with_path(directory)?;
    let resolved_referrer = referrer.canonicalize().with_path(referrer)?;
    Ok(resolved_path.starts_with(&resolved_directory)
        || is_shared_blob(&resolved_path, &resolved_directory)
        || resolved_path.parent() == resolved_referrer.parent())
}
