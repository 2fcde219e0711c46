//! Finds a bundle's tensors and streams by name.

use std::collections::HashMap;

use super::contents::{Bundle, Entry};
use crate::base::error::{Result, invalid, rejected};
use crate::base::ids::{EntryId, StreamId};
use crate::base::text::{self, quote};

impl Bundle {
    /// Lists the entries that no later path overrides.
    pub fn list_current_entries(&self) -> Vec<EntryId> {
        let mut last_ranks = HashMap::with_capacity(self.entries.len());
        for entry in &self.entries {
            last_ranks.insert(&entry.data.name, self.files[entry.file].rank);
        }
        self.iter_entry_ids()
            .filter(|&id| last_ranks[&self.entries[id].data.name] == self.get_entry_file(id).rank)
            .collect()
    }

    /// Returns the one tensor called `name`, or the only tensor if `name` is `None`.
    pub fn require_entry(&self, name: Option<&str>) -> Result<&Entry> {
        let all_names = self.entries.iter().map(|entry| entry.data.name.as_str());
        let mut candidates = self.list_current_entries();
        let Some(name) = name else {
            if let [entry_id] = candidates[..] {
                return Ok(&self.entries[entry_id]);
            }
            return Err(invalid!(
                "there are {} tensors. Pick one with --tensor: {}",
                candidates.len(),
                text::join_abbreviated(all_names.map(quote), 5)
            ));
        };
        candidates.retain(|&id| self.entries[id].data.name == name);
        let Some(&last_id) = candidates.last() else {
            return Err(invalid!(
                "no tensor is named {}.{} `ipuscope ls` lists them",
                quote(name),
                text::format_suggestion(name, all_names)
            ));
        };
        let last_entry = &self.entries[last_id];
        if candidates
            .iter()
            .all(|&id| self.entries[id].file == last_entry.file)
        {
            return Ok(last_entry);
        }
        let file_labels = candidates
            .iter()
            .map(|&id| self.get_entry_file(id).format_label());
        Err(invalid!(
            "{} is in {}. Name just one of those files",
            quote(name),
            text::join_abbreviated(file_labels, 5)
        ))
    }

    /// As [`Self::require_entry`], but fails if a later, damaged file may override the tensor.
    pub fn find_current_entry(&self, name: Option<&str>) -> Result<&Entry> {
        let entry = self.require_entry(name)?;
        for file in &self.files {
            if file.rank > self.files[entry.file].rank
                && file.may_have_unread_tensor(|lost_name| lost_name == entry.data.name)
            {
                return Err(rejected!(
                    "{} is damaged and may replace {}",
                    text::format_path(&file.path),
                    quote(&entry.data.name)
                ));
            }
        }
        Ok(entry)
    }

    /// Finds the stream whose handle, with or without its sign, or else whose name is `name`.
    pub fn find_stream(&self, name: &str) -> Option<StreamId> {
        let by_handle = self.streams.position(|stream| stream.has_handle(name));
        by_handle.or_else(|| self.streams.position(|stream| stream.name == name))
    }

    /// As [`Self::find_stream`], but fails with a suggestion.
    pub fn require_stream(&self, name: &str) -> Result<StreamId> {
        if let Some(stream_id) = self.find_stream(name) {
            return Ok(stream_id);
        }
        let known_names = self
            .streams
            .iter()
            .flat_map(|stream| [&*stream.handle, &stream.name]);
        Err(invalid!(
            "no stream has the handle or name {}.{}",
            quote(name),
            text::format_suggestion(name, known_names)
        ))
    }
}
