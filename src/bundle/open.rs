//! Builds a bundle from the headers of its files.

use std::collections::HashMap;
use std::path::PathBuf;

use rayon::prelude::*;

use super::contents::{
    Bundle, CHECKPOINT_RANK, Entry, Executable, MetadataError, ModelFile, ProgramObject,
};
use super::files::{self, File};
use super::metadata_prefetch::MetadataPrefetcher;
use super::{source_selection, streams};
use crate::base::error::{Result, invalid};
use crate::base::ids::{FileId, IdVec};
use crate::base::memory::reserve_prefaulted;
use crate::base::text::{self, quote};
use crate::formats::metadata::Metadata;
use crate::formats::{self, NamedTensor, Object};
use crate::tensor::storage::{InputFile, Region};

/// Starting threads takes longer than reading this many headers.
const MAX_SEQUENTIAL_FILE_COUNT: usize = 32;

impl Bundle {
    /// Reads headers only. A file that cannot be read is recorded, and the others still open.
    pub fn open(paths: &[PathBuf], executable_name: Option<&str>) -> Result<Self> {
        let mut bundle = Self::from_files(files::expand_paths(paths, false)?, executable_name)?;
        bundle.mark_named_files(paths);
        Ok(bundle)
    }

    /// As [`Self::open`], with a checkpoint's `weights_path` overriding the bundle's weights.
    pub fn open_with_checkpoint(
        paths: &[PathBuf],
        weights_path: PathBuf,
        executable_name: Option<&str>,
    ) -> Result<Self> {
        let mut ranked_paths = files::expand_paths(&[paths, &[weights_path]].concat(), false)?;
        for (_, rank) in &mut ranked_paths {
            if *rank == paths.len() {
                *rank = CHECKPOINT_RANK;
            }
        }
        let mut bundle = Self::from_files(ranked_paths, executable_name)?;
        bundle.mark_named_files(paths);
        Ok(bundle)
    }

    /// Creates a bundle without files, whose `tensors` bind by name alone.
    pub fn in_memory(metadata: Metadata, tensors: Vec<NamedTensor>) -> Self {
        let mut bundle = Self {
            is_selection_unambiguous: true,
            ..Self::default()
        };
        let objects = tensors.into_iter().map(Object::Tensor).collect();
        bundle.add_file(File::in_memory("the inputs"), objects);
        bundle.apply_metadata(metadata);
        bundle
    }

    /// Reads each path. Data of a higher rank overrides data of a lower one.
    pub(super) fn from_files(
        ranked_paths: Vec<(PathBuf, usize)>,
        executable_name: Option<&str>,
    ) -> Result<Self> {
        // An executable is read first, so that its metadata is parsed while the others are read.
        let mut indexed_paths: Vec<_> = ranked_paths.into_iter().enumerate().collect();
        indexed_paths.sort_by_key(|(_, (path, _))| formats::get_extension(path) != "ipu_bin");
        let prefetcher = MetadataPrefetcher::default();
        let read_file = |(index, (path, rank))| {
            let (file, objects, model) = File::read(path, rank);
            prefetcher.start_parsing(&objects);
            (index, file, objects, model)
        };
        let mut files: Vec<_> = if indexed_paths.len() > MAX_SEQUENTIAL_FILE_COUNT {
            indexed_paths.into_par_iter().map(read_file).collect()
        } else {
            indexed_paths.into_iter().map(read_file).collect()
        };
        files.sort_by_key(|&(index, ..)| index);
        let mut bundle = Self::default();
        let object_count = files.iter().map(|(_, _, objects, _)| objects.len()).sum();
        reserve_prefaulted(&mut bundle.entries.raw, object_count);
        for (_, file, objects, model) in files {
            if let Some(model) = model {
                let path = file.path.clone();
                bundle.model = Some(ModelFile { path, model });
            }
            bundle.add_file(file, objects);
        }
        bundle.validate_shard_indexes();
        bundle.collect_executables();
        bundle.select_executable(executable_name)?;
        bundle.load_metadata(prefetcher);
        Ok(bundle)
    }

    /// Replaces the tensors of the file `file_id` with `objects`, which are an executable, its
    /// metadata and its weights. The bundle must have no other executable.
    pub fn attach_program(&mut self, file_id: FileId, objects: Vec<Object>) -> Result<()> {
        let mut objects_by_file: IdVec<FileId, _> = vec![Vec::new(); self.files.len()].into();
        for entry in std::mem::take(&mut self.entries) {
            objects_by_file[entry.file].push(Object::Tensor(entry.data));
        }
        objects_by_file[file_id] = objects;
        for (file, objects) in std::mem::take(&mut self.files)
            .into_iter()
            .zip(objects_by_file)
        {
            self.add_file(file, objects);
        }
        self.collect_executables();
        self.select_executable(None)?;
        self.load_metadata(MetadataPrefetcher::default());
        Ok(())
    }

    fn mark_named_files(&mut self, paths: &[PathBuf]) {
        for file in &mut self.files {
            file.is_named = paths.get(file.rank) == Some(&file.path);
        }
    }

    fn add_file(&mut self, file: File, objects: Vec<Object>) {
        let file_id = self.files.push_and_get_key(file);
        for object in objects {
            match object {
                Object::Tensor(data) => self.entries.push(Entry {
                    data,
                    file: file_id,
                }),
                object => self.programs.push(ProgramObject {
                    object,
                    file: file_id,
                    preceding_entry_count: self.entries.len(),
                }),
            }
        }
    }

    /// Groups the program objects by name. Of two objects of one kind, the later one is kept.
    fn collect_executables(&mut self) {
        let mut indices_by_name = HashMap::new();
        for ProgramObject { object, file, .. } in &self.programs {
            let (Object::Executable { name, .. } | Object::Metadata { name, .. }) = object else {
                continue;
            };
            let index = *indices_by_name
                .entry(name)
                .or_insert(self.executables.len());
            if index == self.executables.len() {
                self.executables.push(Executable {
                    name: name.clone(),
                    file: *file,
                    ..Executable::default()
                });
            }
            let executable = &mut self.executables[index];
            match object {
                Object::Executable {
                    is_verified: verified,
                    program,
                    ..
                } => {
                    executable.flagged_verified = *verified;
                    executable.program = Some(program.clone());
                    executable.file = *file;
                }
                Object::Metadata { json, .. } => {
                    let text = (*file, json.clone());
                    if self.files[*file]
                        .format
                        .is_some_and(|format| !format.is_sdk_readable)
                    {
                        executable.sidecar = Some(text);
                    } else {
                        executable.embedded_metadata = Some(text);
                    }
                }
                Object::Tensor(_) => {}
            }
        }
    }

    /// Selects the executable called `requested_name`, or else the first one.
    fn select_executable(&mut self, requested_name: Option<&str>) -> Result<()> {
        self.is_selection_unambiguous = requested_name.is_some() || self.executables.len() < 2;
        let Some(requested_name) = requested_name else {
            if !self.executables.is_empty() {
                self.selected_executable_index = Some(0);
            }
            return Ok(());
        };
        let names = self
            .executables
            .iter()
            .map(|executable| executable.name.as_str());
        self.selected_executable_index = names.clone().position(|name| name == requested_name);
        if self.selected_executable_index.is_some() {
            return Ok(());
        }
        let available_names = if self.executables.is_empty() {
            "none".into()
        } else {
            text::join_abbreviated(names.map(quote), 8)
        };
        Err(invalid!(
            "no executable is named {}. The files hold: {available_names}",
            quote(requested_name)
        ))
    }

    /// Reads the selected executable's metadata, or records why that fails.
    fn load_metadata(&mut self, prefetcher: MetadataPrefetcher) {
        let Some(executable) = self.executable().cloned() else {
            return;
        };
        let Some((file_id, json)) = executable.get_metadata_text() else {
            return;
        };
        let mut metadata = match prefetcher.finish_parsing(json) {
            Ok(metadata) => metadata,
            Err(error) => {
                self.metadata_error = Some(MetadataError {
                    file: *file_id,
                    cause: error.to_string(),
                });
                return;
            }
        };
        let sidecar_json = match &executable.sidecar {
            Some((_, json)) => Some(json.clone()),
            None => self.open_adjacent_sidecar(*file_id),
        };
        if let Some(json) = sidecar_json
            && let Ok(keys) = Metadata::read_keys(&json)
        {
            metadata.verification_info.extend(keys);
        }
        self.is_verified = executable.flagged_verified;
        self.apply_metadata(metadata);
    }

    /// Opens the `.json` file with the same stem, and records it as a dependency.
    fn open_adjacent_sidecar(&mut self, file_id: FileId) -> Option<Region> {
        let file = &mut self.files[file_id];
        let sidecar = InputFile::open(&file.path.with_extension("json")).ok()?;
        file.dependencies.push(sidecar.path.clone());
        Some(sidecar.to_region())
    }

    fn apply_metadata(&mut self, mut metadata: Metadata) {
        self.counted_feeds = metadata.checkpoint.take().unwrap_or_default().feeds;
        self.is_verified |=
            !self.counted_feeds.is_empty() || !metadata.verification_info.is_empty();
        self.config = metadata.config.clone();
        let table = streams::build_stream_table(metadata, self.is_verified);
        self.streams = table.streams;
        self.feeds = table.feeds;
        self.stream_sources = source_selection::select_sources(self);
    }
}
