//! Selects the entry that feeds each stream, from headers only.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::contents::Bundle;
use super::stream_sources::{StreamSource, StreamSources, UnselectedEntry, adapt_to_stream};
use super::streams::{Direction, Stream, StreamKind};
use crate::base::ids::{EntryId, IdVec, StreamId};
use crate::base::memory::reserve_prefaulted;
use crate::base::text::{self, quote};

const VERIFIED_CHECKPOINT_TENSORS: [&str; 3] = ["checkpoint", "checkpointClear", "checkpointIndex"];

/// The precedence of an entry as a stream's source. Fields compare in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    has_compatible_role: bool,
    /// The path's rank for a parameter, otherwise 0. A later path's weights win whatever their
    /// role, so that a run's `parameters.bin` can be named last. Other data is selected by role
    /// first, since an infeed and an outfeed may share a name.
    parameter_rank: usize,
    has_exact_role: bool,
    rank: usize,
}

fn compute_priority(bundle: &Bundle, stream: &Stream, entry_id: EntryId) -> Priority {
    let file = bundle.get_entry_file(entry_id);
    let role = bundle.entries[entry_id].data.role;
    Priority {
        has_compatible_role: file.is_non_container() || role.can_supply(stream.role),
        parameter_rank: if stream.kind == StreamKind::Parameter {
            file.rank
        } else {
            0
        },
        has_exact_role: file.is_non_container() || role == stream.role,
        rank: file.rank,
    }
}

struct SourceSelector<'a> {
    bundle: &'a Bundle,
    selection: StreamSources,
    is_used: IdVec<EntryId, bool>,
}

impl SourceSelector<'_> {
    /// Returns the candidate of the highest priority, and records the others.
    fn select_entry(&mut self, stream_id: StreamId, candidates: &[EntryId]) -> EntryId {
        let bundle = self.bundle;
        let stream = &bundle.streams[stream_id];
        let selected_id = candidates
            .iter()
            .copied()
            .max_by_key(|&entry_id| compute_priority(bundle, stream, entry_id))
            .unwrap_or_default();
        let selected_priority = compute_priority(bundle, stream, selected_id);
        for &entry_id in candidates {
            if entry_id == selected_id {
                continue;
            }
            let priority = compute_priority(bundle, stream, entry_id);
            let unselected = UnselectedEntry {
                stream: stream_id,
                entry: entry_id,
            };
            // The SDK's runner ignores whether weights were exported or written back by a run.
            let is_competing_weight_file = stream.kind == StreamKind::Parameter
                && priority.has_compatible_role
                && priority.rank == selected_priority.rank
                && bundle.entries[entry_id].file != bundle.entries[selected_id].file;
            if priority == selected_priority || is_competing_weight_file {
                self.selection.duplicates.push(unselected);
                self.is_used[entry_id] = true;
            } else if priority.rank < selected_priority.rank {
                self.selection.overridden.push(unselected);
                self.is_used[entry_id] = true;
            }
        }
        selected_id
    }

    /// Excepts a run's results and the tensors of a verified checkpoint, which are not inputs.
    fn list_unused_entries(&self) -> Vec<EntryId> {
        let mut unused = Vec::new();
        if !self.is_used.contains(&false) {
            return unused;
        }
        let mut results = HashSet::new();
        for stream in &self.bundle.streams {
            if stream.direction == Direction::Out {
                results.insert((stream.name.as_str(), stream.role));
            }
        }
        for (entry_id, &is_used) in self.is_used.iter_enumerated() {
            let data = &self.bundle.entries[entry_id].data;
            if !is_used
                && !results.contains(&(data.name.as_str(), data.role))
                && !VERIFIED_CHECKPOINT_TENSORS.contains(&data.name.as_str())
            {
                unused.push(entry_id);
            }
        }
        unused
    }
}

/// The entries that have each name.
struct NameIndex<'a> {
    first_entries: HashMap<&'a str, EntryId>,
    /// All entries of each name that has several. Few names do, so the others need no list.
    repeated_entries: HashMap<&'a str, Vec<EntryId>>,
}

impl<'a> NameIndex<'a> {
    fn new(bundle: &'a Bundle) -> Self {
        let mut first_entries = HashMap::with_capacity(bundle.entries.len());
        let mut repeated_entries = HashMap::new();
        for (entry_id, entry) in bundle.entries.iter_enumerated() {
            let name = entry.data.name.as_str();
            let first_id = *first_entries.entry(name).or_insert(entry_id);
            if first_id != entry_id {
                let entry_ids = repeated_entries
                    .entry(name)
                    .or_insert_with(|| vec![first_id]);
                entry_ids.push(entry_id);
            }
        }
        Self {
            first_entries,
            repeated_entries,
        }
    }

    fn find_entries(&self, name: &str) -> Option<&[EntryId]> {
        match self.repeated_entries.get(name) {
            Some(entry_ids) => Some(entry_ids),
            None => self.first_entries.get(name).map(std::slice::from_ref),
        }
    }
}

pub(super) fn select_sources(bundle: &Bundle) -> StreamSources {
    let name_index = NameIndex::new(bundle);
    let mut selector = SourceSelector {
        bundle,
        selection: StreamSources::default(),
        is_used: vec![false; bundle.entries.len()].into(),
    };
    reserve_prefaulted(&mut selector.selection.sources.raw, bundle.streams.len());
    // Streams with one name and role share a selection, so that its duplicates are listed once.
    let mut selected_ids = HashMap::new();
    for (stream_id, stream) in bundle.streams.iter_enumerated() {
        if !stream.needs_data() {
            selector.selection.sources.push(StreamSource::Unneeded);
            continue;
        }
        let Some(candidates) = name_index.find_entries(&stream.name) else {
            selector.selection.sources.push(StreamSource::Missing);
            continue;
        };
        let entry = match candidates[..] {
            [entry_id] => entry_id,
            _ => *selected_ids
                .entry((&stream.name, stream.role))
                .or_insert_with(|| selector.select_entry(stream_id, candidates)),
        };
        selector.is_used[entry] = true;
        let format = bundle.get_entry_file(entry).format;
        let source = match adapt_to_stream(&bundle.entries[entry].data, format, stream) {
            Ok(tensor) => StreamSource::Found { entry, tensor },
            Err(mismatch) => StreamSource::Mismatched { entry, mismatch },
        };
        selector.selection.sources.push(source);
    }
    selector.selection.unused = selector.list_unused_entries();
    selector.selection
}

impl Bundle {
    /// Names the origin of a stream's values. The error is a short label of what is wrong.
    pub fn describe_source(&self, stream_id: StreamId) -> Result<String, String> {
        match &self.stream_sources.sources[stream_id] {
            StreamSource::Unneeded => match self.streams[stream_id].direction {
                Direction::In => Ok("the runner".into()),
                Direction::Out => Ok("the device".into()),
            },
            StreamSource::Found { entry, .. } => Ok(self.get_entry_file(*entry).format_label()),
            StreamSource::Missing => Err("missing".into()),
            StreamSource::Mismatched { mismatch, .. } => Err(mismatch.format_properties()),
        }
    }

    /// Returns one note for each pair of files of which one overrides tensors of the other.
    pub fn describe_overrides(&self) -> Vec<String> {
        let mut names_by_files = BTreeMap::<_, Vec<String>>::new();
        for overridden in &self.stream_sources.overridden {
            let Some(selected_id) = self.stream_sources.sources[overridden.stream].entry() else {
                continue;
            };
            let new_file = self.entries[selected_id].file;
            let old_file = self.entries[overridden.entry].file;
            let name = quote(&self.streams[overridden.stream].name);
            names_by_files
                .entry((new_file, old_file))
                .or_default()
                .push(name);
        }
        let mut notes = Vec::new();
        for ((new_file, old_file), names) in names_by_files {
            notes.push(format!(
                "{} replaces {} for {}",
                text::format_path(&self.files[new_file].path),
                text::format_path(&self.files[old_file].path),
                text::join_abbreviated(names, 3)
            ));
        }
        notes
    }
}
