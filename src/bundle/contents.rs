//! The tables of an opened bundle, and their accessors.

use std::path::{Path, PathBuf};

use super::files::File;
use super::stream_sources::{StreamSource, StreamSources};
use super::streams::{Feed, Stream, StreamKind};
use crate::base::error::{Result, ensure};
use crate::base::ids::{EntryId, FileId, IdVec, StreamId, iter_ids};
use crate::formats::metadata::Config;
use crate::formats::{NamedTensor, Object};
use crate::ir::model::Model;
use crate::tensor::storage::Region;
use crate::tensor::{Dtype, Tensor};

/// The rank of a checkpoint's weights, which override those of every path.
pub const CHECKPOINT_RANK: usize = usize::MAX;

/// A tensor or feed, and the file that contains it.
#[derive(Clone)]
pub struct Entry {
    pub data: NamedTensor,
    pub file: FileId,
}

/// The file and the JSON text of an executable's metadata.
pub type MetadataText = (FileId, Region);

/// An executable with its metadata. Either may be missing.
#[derive(Clone, Default)]
pub struct Executable {
    pub name: String,
    pub file: FileId,
    pub flagged_verified: bool,
    pub program: Option<Region>,
    /// The metadata in a container.
    pub embedded_metadata: Option<MetadataText>,
    /// The metadata in a `.json` file.
    pub sidecar: Option<MetadataText>,
}

impl Executable {
    /// Returns the embedded metadata, or else the sidecar.
    pub fn get_metadata_text(&self) -> Option<&MetadataText> {
        self.embedded_metadata.as_ref().or(self.sidecar.as_ref())
    }
}

/// An executable or metadata object, and its position in the files.
pub struct ProgramObject {
    pub object: Object,
    pub file: FileId,
    pub preceding_entry_count: usize,
}

/// The reason why an executable's metadata could not be read.
pub struct MetadataError {
    pub file: FileId,
    pub cause: String,
}

/// An ONNX model, and the file that contains it.
pub struct ModelFile {
    pub path: PathBuf,
    pub model: Model,
}

#[derive(Default)]
pub struct Bundle {
    pub files: IdVec<FileId, File>,
    pub entries: IdVec<EntryId, Entry>,
    /// The executable and metadata objects, in file order.
    pub programs: Vec<ProgramObject>,
    pub executables: Vec<Executable>,
    /// The index of the executable that the streams belong to.
    pub selected_executable_index: Option<usize>,
    /// Whether that executable was selected by name, or is the only one.
    pub is_selection_unambiguous: bool,
    pub metadata_error: Option<MetadataError>,
    pub config: Config,
    pub is_verified: bool,
    /// The names of the feeds that a verified checkpoint counts, in its order.
    pub counted_feeds: Vec<String>,
    pub streams: IdVec<StreamId, Stream>,
    pub feeds: Vec<Feed>,
    pub stream_sources: StreamSources,
    /// The last ONNX model among the files.
    pub model: Option<ModelFile>,
}

impl Bundle {
    /// Returns the selected executable.
    pub fn executable(&self) -> Option<&Executable> {
        self.executables.get(self.selected_executable_index?)
    }

    pub fn has_metadata(&self) -> bool {
        let text = self.executable().and_then(Executable::get_metadata_text);
        self.metadata_error.is_none() && text.is_some()
    }

    pub fn has_popart_handles(&self) -> bool {
        self.streams.iter().any(|stream| stream.handle.is_popart())
    }

    pub fn get_entry_file(&self, entry_id: EntryId) -> &File {
        &self.files[self.entries[entry_id].file]
    }

    pub(crate) fn iter_entry_ids(&self) -> impl Iterator<Item = EntryId> + use<> {
        iter_ids(self.entries.len())
    }

    /// Iterates over the path of every file that was opened.
    pub fn iter_opened_paths(&self) -> impl Iterator<Item = &Path> {
        self.files
            .iter()
            .flat_map(|file| std::iter::once(&file.path).chain(&file.dependencies))
            .map(PathBuf::as_path)
    }

    pub fn replica_count(&self) -> usize {
        self.config.replication_count
    }

    /// Counts all replicas. TensorFlow's `num_ipus` does so too, whereas PopART's is per replica.
    pub fn ipu_count(&self) -> usize {
        let ipu_count = self.config.num_ipus.max(1);
        if self.has_popart_handles() {
            ipu_count * self.replica_count()
        } else {
            ipu_count
        }
    }

    /// Iterates over all objects in file order, each with its file.
    pub fn iter_objects(&self) -> impl Iterator<Item = (Object, FileId)> {
        let mut programs = self.programs.iter().peekable();
        let mut entry_count = 0;
        std::iter::from_fn(move || {
            let program = programs.next_if(|program| program.preceding_entry_count <= entry_count);
            if let Some(program) = program {
                return Some((program.object.clone(), program.file));
            }
            let entry = self.entries.get(EntryId::new(entry_count))?;
            entry_count += 1;
            Some((Object::Tensor(entry.data.clone()), entry.file))
        })
    }

    pub fn iter_streams_of_kind(&self, kind: StreamKind) -> impl Iterator<Item = StreamId> {
        self.streams
            .keys()
            .filter(move |&stream_id| self.streams[stream_id].kind == kind)
    }

    /// Returns the number of elements in an infeed stream's data.
    pub fn get_feed_length(&self, stream_id: StreamId) -> Option<usize> {
        if self.streams[stream_id].kind != StreamKind::Infeed {
            return None;
        }
        match &self.stream_sources.sources[stream_id] {
            StreamSource::Found { tensor, .. } => tensor.shape.first().copied(),
            source => self.entries[source.entry()?].data.count_feed_elements(),
        }
    }

    /// Reinterprets the untyped tensors as `dtype` or, if there is none, every tensor of one byte
    /// per value, except bools.
    pub fn reinterpret_byte_tensors(&mut self, dtype: Dtype) -> Result<()> {
        ensure!(
            dtype.size() == 1,
            "--as takes a type of one byte, such as F143:-1, not {dtype}"
        );
        let has_untyped_tensor = self
            .entries
            .iter()
            .any(|entry| entry.data.untyped_bytes.is_some());
        let mut has_byte_tensor = false;
        for entry in &mut self.entries {
            let tensor = &mut entry.data.tensor;
            let is_byte_tensor = tensor.dtype.get_bit_count() == 8 && tensor.dtype != Dtype::Bool;
            if let Some(bytes) = &entry.data.untyped_bytes {
                *tensor = Tensor::clone(bytes);
            } else if has_untyped_tensor {
                continue;
            }
            if is_byte_tensor {
                tensor.dtype = dtype;
                has_byte_tensor = true;
            }
        }
        ensure!(
            has_byte_tensor,
            "--as reads tensors of one byte per value, and there is none"
        );
        Ok(())
    }
}
