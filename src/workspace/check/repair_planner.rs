//! Decides which findings have a mechanical remedy, and which files it changes.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::finding::{Finding, Severity};
use super::fitting::{FittedTensor, fit_to_stream};
use super::repair::{FileAction, Repair, TensorEdit};
use super::{feeds, files, missing_data, names, types, unused_data, values};
use crate::base::ids::{EntryId, FileId, IdVec, StreamId};
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::bundle::checkpoint::POSITIONS_FILE;
use crate::bundle::{Bundle, CHECKPOINT_RANK, StreamSource, stream_sources};
use crate::formats::{FormatDefinition, container};

pub(super) struct Remedy {
    pub repairs: Vec<Repair>,
    /// The predicate of a sentence whose subject is "The fix".
    pub description: String,
}

impl Remedy {
    fn new(file: FileId, action: FileAction, edits: Vec<TensorEdit>, description: String) -> Self {
        Self {
            repairs: vec![Repair {
                file,
                action,
                edits,
            }],
            description,
        }
    }
}

pub(super) struct RepairPlanner<'a> {
    bundle: &'a Bundle,
    /// `None` if values may not be read, which excludes every dtype conversion.
    progress: Option<&'a Progress>,
    input_streams_by_name: HashMap<&'a str, Vec<StreamId>>,
    entries_by_file: IdVec<FileId, Vec<EntryId>>,
    /// The element count of the first stream of each feed that has data.
    feed_lengths: Vec<Option<usize>>,
    /// The entries that compete with another one for a stream.
    competing_entries: HashSet<EntryId>,
    /// The unused entries whose names resemble a stream that reads from another file.
    misnamed_entries: HashSet<EntryId>,
    /// The files in a directory that has a `ckpt.json`.
    checkpoint_files: HashSet<FileId>,
    corrupt_files: HashSet<FileId>,
    shard_paths: HashSet<&'a Path>,
    has_missing_data: bool,
}

impl<'a> RepairPlanner<'a> {
    pub fn new(bundle: &'a Bundle, findings: &[Finding], progress: Option<&'a Progress>) -> Self {
        let sources = &bundle.stream_sources;
        let mut planner = Self {
            bundle,
            progress,
            input_streams_by_name: HashMap::new(),
            entries_by_file: vec![Vec::new(); bundle.files.len()].into(),
            feed_lengths: Vec::new(),
            competing_entries: HashSet::new(),
            misnamed_entries: HashSet::new(),
            checkpoint_files: HashSet::new(),
            corrupt_files: HashSet::new(),
            shard_paths: HashSet::new(),
            has_missing_data: false,
        };
        for (stream_id, stream) in bundle.streams.iter_enumerated() {
            if stream.needs_data() {
                let stream_ids = planner.input_streams_by_name.entry(&stream.name);
                stream_ids.or_default().push(stream_id);
            }
            planner.has_missing_data |= matches!(sources.sources[stream_id], StreamSource::Missing);
        }
        for (entry_id, entry) in bundle.entries.iter_enumerated() {
            planner.entries_by_file[entry.file].push(entry_id);
        }
        for feed in &bundle.feeds {
            let mut stream_ids = feed.streams.clone();
            let length = stream_ids.find_map(|stream_id| bundle.get_feed_length(stream_id));
            planner.feed_lengths.push(length);
        }
        for duplicate in &sources.duplicates {
            let selected_id = sources.sources[duplicate.stream].entry();
            planner.competing_entries.extend(selected_id);
        }
        if !sources.unused.is_empty() {
            for similar in unused_data::match_input_streams(bundle, &sources.unused) {
                let entry = &bundle.entries[similar.entry_id];
                let source_id = sources.sources[similar.stream_id].entry();
                if entry.data.name != bundle.streams[similar.stream_id].name
                    && source_id.is_some_and(|id| bundle.entries[id].file != entry.file)
                {
                    planner.misnamed_entries.insert(similar.entry_id);
                }
            }
            for (file_id, file) in bundle.files.iter_enumerated() {
                let positions_path = file.path.with_file_name(POSITIONS_FILE);
                if file.rank == CHECKPOINT_RANK || positions_path.exists() {
                    planner.checkpoint_files.insert(file_id);
                }
            }
        }
        for finding in findings {
            if finding.code == values::UNREADABLE_VALUES.code
                && let Some(entry_id) = finding.entry
            {
                planner.corrupt_files.insert(bundle.entries[entry_id].file);
            }
        }
        for (shard_path, _) in bundle.files.iter().flat_map(|file| &file.shards) {
            planner.shard_paths.insert(shard_path);
        }
        planner
    }

    pub fn plan_remedy(&self, finding: &Finding) -> Option<Remedy> {
        let fitting_codes = [
            missing_data::MISSING_DATA.code,
            types::SHAPE_MISMATCH.code,
            types::DTYPE_MISMATCH.code,
            types::ROLE_MISMATCH.code,
        ];
        let code = finding.code;
        if code == files::UNREADABLE_FILE.code {
            return self.plan_file_exclusion(finding.file?);
        }
        let entry_id = finding.entry?;
        let file_id = self.bundle.entries[entry_id].file;
        if fitting_codes.contains(&code) {
            self.plan_fit(entry_id, finding.stream?)
        } else if code == feeds::RECOVERED_FEED.code {
            self.get_writable_format(file_id)?;
            let description = "writes a complete file with the recovered elements".into();
            Some(Remedy::new(
                file_id,
                FileAction::Rewrite,
                Vec::new(),
                description,
            ))
        } else if code == files::NOT_FOR_SDK.code {
            self.plan_conversion(file_id)
        } else if code != unused_data::UNUSED_DATA.code {
            None
        } else if finding.severity == Severity::Error {
            self.plan_path_renames(file_id)
        } else {
            self.plan_removal(entry_id)
        }
    }

    /// Returns `None` unless all of the file can be read, and written again.
    fn get_writable_format(&self, file_id: FileId) -> Option<FormatDefinition> {
        let file = &self.bundle.files[file_id];
        let is_intact = file.read_failure.is_none() && !self.corrupt_files.contains(&file_id);
        file.format
            .filter(|format| is_intact && format.write.is_some())
    }

    /// Whether a shard index lists the file's name and its tensors' names.
    fn is_shard(&self, file_id: FileId) -> bool {
        self.shard_paths.contains(&*self.bundle.files[file_id].path)
    }

    /// Whether the same command line still opens if the file's path ceases to exist.
    fn is_movable(&self, file_id: FileId) -> bool {
        let file = &self.bundle.files[file_id];
        !file.is_named && file.rank != CHECKPOINT_RANK && !self.is_shard(file_id)
    }

    /// Returns `None` if the result would have another fault.
    fn fit_entry(&self, entry_id: EntryId, stream_id: StreamId) -> Option<FittedTensor> {
        let source = &self.bundle.entries[entry_id].data;
        let stream = &self.bundle.streams[stream_id];
        let fitted = fit_to_stream(source, stream)?;
        if let Some(feed_index) = stream.feed_index {
            let length = fitted.data.count_feed_elements()?;
            let was_counted = self.bundle.get_feed_length(stream_id) == Some(length);
            let is_consistent = self.feed_lengths[feed_index].is_none_or(|other| other == length);
            if !was_counted && (length == 0 || !is_consistent) {
                return None;
            }
        }
        if source.tensor.dtype != stream.ty.dtype {
            let converted = &fitted.data.tensor;
            converted.compute_range_stats(self.progress?).ok()?;
        }
        Some(fitted)
    }

    /// Whether `fitted` is compatible with every stream that would read it instead of the entry.
    fn matches_all_readers(&self, entry_id: EntryId, fitted: &FittedTensor) -> bool {
        let bundle = self.bundle;
        let format = bundle.get_entry_file(entry_id).format;
        let stream_ids = self.input_streams_by_name.get(fitted.data.name.as_str());
        stream_ids.into_iter().flatten().all(|&stream_id| {
            let source_id = bundle.stream_sources.sources[stream_id].entry();
            let stream = &bundle.streams[stream_id];
            source_id.is_some_and(|source_id| source_id != entry_id)
                || stream_sources::adapt_to_stream(&fitted.data, format, stream).is_ok()
        })
    }

    fn plan_fit(&self, entry_id: EntryId, stream_id: StreamId) -> Option<Remedy> {
        let entry = &self.bundle.entries[entry_id];
        let stream = &self.bundle.streams[stream_id];
        let format = self.get_writable_format(entry.file)?;
        let is_renamed = entry.data.name != stream.name;
        let is_ambiguous = is_renamed && names::is_other_number(&stream.name, &entry.data.name);
        if is_ambiguous
            || self.competing_entries.contains(&entry_id)
            || (is_renamed && self.is_shard(entry.file))
        {
            return None;
        }
        let fitted = self.fit_entry(entry_id, stream_id)?;
        if !self.matches_all_readers(entry_id, &fitted) {
            return None;
        }
        let mut description = fitted.describe_changes(&entry.data, format.has_roles);
        let mut action = FileAction::Rewrite;
        if !(format.supports_dtype)(stream.ty.dtype) || (is_renamed && format.has_unnamed_tensor) {
            if !format.is_single_tensor || !self.is_movable(entry.file) {
                return None;
            }
            action = FileAction::Convert;
            description += " in a .bin file";
        }
        let edit = TensorEdit {
            entry: entry_id,
            stream: Some(stream_id),
        };
        Some(Remedy::new(entry.file, action, vec![edit], description))
    }

    /// Renames the tensors of a path on the command line of which no stream reads any.
    fn plan_path_renames(&self, file_id: FileId) -> Option<Remedy> {
        let bundle = self.bundle;
        let rank = bundle.files[file_id].rank;
        let mut entry_ids: Vec<EntryId> = bundle.iter_entry_ids().collect();
        entry_ids.retain(|&entry_id| bundle.get_entry_file(entry_id).rank == rank);
        let mut repairs = Vec::new();
        for similar in unused_data::match_input_streams(bundle, &entry_ids) {
            if let Some(remedy) = self.plan_fit(similar.entry_id, similar.stream_id) {
                repairs.extend(remedy.repairs);
            }
        }
        if repairs.is_empty() {
            return None;
        }
        let tensors = text::format_count(repairs.len(), "tensor");
        Some(Remedy {
            repairs,
            description: format!("gives {tensors} the name and type of the similar stream"),
        })
    }

    fn plan_conversion(&self, file_id: FileId) -> Option<Remedy> {
        self.get_writable_format(file_id)?;
        if !self.is_movable(file_id) {
            return None;
        }
        let mut edits = Vec::new();
        for &entry_id in &self.entries_by_file[file_id] {
            let data = &self.bundle.entries[entry_id].data;
            let Some(stream_ids) = self.input_streams_by_name.get(data.name.as_str()) else {
                if !(container::FORMAT.supports_dtype)(data.tensor.dtype) {
                    return None;
                }
                continue;
            };
            for &stream_id in stream_ids {
                self.fit_entry(entry_id, stream_id)?;
                edits.push(TensorEdit {
                    entry: entry_id,
                    stream: Some(stream_id),
                });
            }
        }
        let description = "writes a .bin file with the streams' roles and types".into();
        Some(Remedy::new(
            file_id,
            FileAction::Convert,
            edits,
            description,
        ))
    }

    fn plan_removal(&self, entry_id: EntryId) -> Option<Remedy> {
        let entry = &self.bundle.entries[entry_id];
        self.get_writable_format(entry.file)?;
        // The tensor may be meant for a stream without data, or for another executable.
        let may_be_needed = self.has_missing_data || self.bundle.executables.len() > 1;
        let is_only_tensor = self.entries_by_file[entry.file].len() == 1;
        if may_be_needed
            || self.misnamed_entries.contains(&entry_id)
            || self.checkpoint_files.contains(&entry.file)
            || self.is_shard(entry.file)
            || (is_only_tensor && !self.is_movable(entry.file))
        {
            return None;
        }
        let edit = TensorEdit {
            entry: entry_id,
            stream: None,
        };
        let description = format!("leaves out {}", quote(&entry.data.name));
        Some(Remedy::new(
            entry.file,
            FileAction::Rewrite,
            vec![edit],
            description,
        ))
    }

    fn plan_file_exclusion(&self, file_id: FileId) -> Option<Remedy> {
        if !self.is_movable(file_id) || !self.bundle.files[file_id].is_unrelated() {
            return None;
        }
        let description = "takes it out of the bundle".into();
        Some(Remedy::new(
            file_id,
            FileAction::Exclude,
            Vec::new(),
            description,
        ))
    }
}
