//! The workspace's findings, indexed by stream and by entry so that rows can show them.

use std::collections::HashMap;

use crate::base::ids::{EntryId, StreamId};
use crate::workspace::check::{self, Finding, Severity};

/// How much of the workspace has been checked.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Hash)]
pub enum CheckStage {
    #[default]
    Unchecked,
    Headers,
    Values,
}

#[derive(Default)]
pub struct FindingIndex {
    pub findings: Vec<Finding>,
    /// Indices into `findings`. Findings with the same code and cause share a group.
    pub groups: Vec<Vec<usize>>,
    pub error_count: usize,
    pub warning_count: usize,
    pub stage: CheckStage,
    indices_by_stream: HashMap<StreamId, Vec<usize>>,
    first_index_by_entry: HashMap<EntryId, usize>,
}

impl FindingIndex {
    pub fn new(findings: Vec<Finding>, stage: CheckStage) -> Self {
        let mut indices_by_stream: HashMap<StreamId, Vec<usize>> = HashMap::new();
        let mut first_index_by_entry = HashMap::new();
        let mut error_count = 0;
        for (index, finding) in findings.iter().enumerate() {
            if let Some(stream_id) = finding.stream {
                indices_by_stream.entry(stream_id).or_default().push(index);
            }
            if let Some(entry_id) = finding.entry {
                first_index_by_entry.entry(entry_id).or_insert(index);
            }
            if finding.severity == Severity::Error {
                error_count += 1;
            }
        }
        Self {
            groups: check::group_findings(&findings),
            error_count,
            warning_count: findings.len() - error_count,
            findings,
            stage,
            indices_by_stream,
            first_index_by_entry,
        }
    }

    /// Returns the indices in `findings` of a stream's findings, the most severe first.
    pub fn get_stream_finding_indices(&self, stream_id: StreamId) -> &[usize] {
        self.indices_by_stream
            .get(&stream_id)
            .map_or(&[], Vec::as_slice)
    }

    /// Iterates over a stream's findings, the most severe first.
    pub fn iter_stream_findings(&self, stream_id: StreamId) -> impl Iterator<Item = &Finding> {
        let indices = self.get_stream_finding_indices(stream_id).iter();
        indices.map(|&index| &self.findings[index])
    }

    /// Returns an entry's most severe finding.
    pub fn find_entry_finding(&self, entry_id: EntryId) -> Option<&Finding> {
        let &index = self.first_index_by_entry.get(&entry_id)?;
        Some(&self.findings[index])
    }
}
