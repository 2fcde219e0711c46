//! The tensors of one saved iteration of the reference run, indexed by file and by name.

use std::collections::HashMap;

use crate::base::error::Result;
use crate::base::ids::{EntryId, iter_ids};
use crate::base::text;
use crate::bundle::Bundle;
use crate::bundle::checkpoint::WEIGHTS_FILE;
use crate::bundle::run_directory::SavedIteration;
use crate::formats::{self, NamedTensor};

pub struct SavedResults {
    contents: Bundle,
    first_entry_by_file_name: HashMap<String, EntryId>,
    weights_by_name: HashMap<String, EntryId>,
}

impl SavedResults {
    pub fn open(saved: &SavedIteration) -> Result<Self> {
        let contents = saved.open_results()?;
        let mut first_entry_by_file_name = HashMap::new();
        let mut weights_by_name = HashMap::new();
        for (entry_id, entry) in iter_ids::<EntryId>(contents.entries.len()).zip(&contents.entries)
        {
            let file_name = text::format_file_name(&contents.files[entry.file].path);
            if file_name == WEIGHTS_FILE {
                weights_by_name
                    .entry(entry.data.name.clone())
                    .or_insert(entry_id);
            }
            first_entry_by_file_name
                .entry(file_name)
                .or_insert(entry_id);
        }
        Ok(Self {
            contents,
            first_entry_by_file_name,
            weights_by_name,
        })
    }

    /// Finds the output or outfeed that is stored in the file `file_name`.
    pub fn find_output(&self, file_name: &str) -> Option<&NamedTensor> {
        let entry_id = *self.first_entry_by_file_name.get(file_name)?;
        Some(&self.contents.entries[entry_id].data)
    }

    pub fn find_weight(&self, name: &str) -> Option<&NamedTensor> {
        let entry_id = *self.weights_by_name.get(name)?;
        Some(&self.contents.entries[entry_id].data)
    }

    /// Iterates over the file name and the tensor name of each tensor.
    pub fn iter_names(&self) -> impl Iterator<Item = (String, &str)> {
        self.contents.entries.iter().map(|entry| {
            let file_name = text::format_file_name(&self.contents.files[entry.file].path);
            (file_name, entry.data.name.as_str())
        })
    }

    pub fn list_damaged_containers(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for file in &self.contents.files {
            let is_container = formats::get_extension(&file.path) == "bin" && !file.is_unrelated();
            if is_container && file.read_failure.is_some() {
                paths.push(text::format_path(&file.path));
            }
        }
        paths
    }
}
