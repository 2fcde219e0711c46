//! The row model of the Streams tab: which groups and streams are listed, in which order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};

use crate::base::error::Result;
use crate::base::ids::{GroupId, StreamId};
use crate::base::progress::Progress;
use crate::bundle::Bundle;
use crate::bundle::prefix_tree::PrefixTree;
use crate::tui::filter;
use crate::tui::finding_index::FindingIndex;
use crate::workspace::check::Severity;

/// What a row stands for. A group of one stream is listed as that stream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Group(GroupId),
    Stream(StreamId),
}

impl Subject {
    pub fn get_streams<'a>(&'a self, tree: &'a PrefixTree) -> &'a [StreamId] {
        match self {
            Self::Group(group_id) => tree.get_members(*group_id),
            Self::Stream(stream_id) => std::slice::from_ref(stream_id),
        }
    }
}

/// Counts streams by their most severe finding.
#[derive(Clone, Copy, Default)]
pub struct FindingCounts {
    pub error_count: usize,
    pub warning_count: usize,
    /// The streams that have data and no finding.
    pub supplied_count: usize,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub subject: Subject,
    pub parent: Option<GroupId>,
    pub is_unfolded: bool,
    pub counts: FindingCounts,
}

/// Which groups are unfolded, unless the user toggled them individually.
#[derive(Clone, Copy, Default, Hash)]
pub enum FoldMode {
    /// As many as fit in the pane.
    #[default]
    Fit,
    AllFolded,
    AllUnfolded,
}

/// The user's choices that determine the rows.
#[derive(Clone, Default, Hash)]
pub struct RowFilter {
    pub query: String,
    pub shows_findings_only: bool,
    pub fold_mode: FoldMode,
    /// Whether each group that the user toggled is unfolded.
    pub fold_overrides: BTreeMap<GroupId, bool>,
    /// A stream that a link selected. The groups that contain it are unfolded.
    pub revealed_stream: Option<StreamId>,
}

impl RowFilter {
    /// Whether the rows are a flat list of matches, without groups.
    pub fn is_filtering(&self) -> bool {
        self.shows_findings_only || !self.query.is_empty()
    }

    pub fn clear_filter(&mut self) {
        self.query.clear();
        self.shows_findings_only = false;
    }

    /// Turns the effect of `revealed_stream` into overrides, which the user can toggle.
    pub fn apply_revealed_stream(&mut self, tree: &PrefixTree) {
        if let Some(stream_id) = self.revealed_stream.take() {
            for group_id in tree.list_enclosing_groups(stream_id) {
                self.fold_overrides.insert(group_id, true);
            }
        }
    }
}

pub struct RowBuilder<'a> {
    pub bundle: &'a Bundle,
    pub tree: &'a PrefixTree,
    pub findings: &'a FindingIndex,
}

/// A folded group. The greatest is unfolded first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnfoldCandidate {
    has_findings: bool,
    has_subgroups: bool,
    depth: Reverse<usize>,
    bytes: u64,
    group_id: Reverse<GroupId>,
}

impl RowBuilder<'_> {
    /// Lists the streams that pass the filter, best match first.
    pub fn list_matching_rows(&self, filter: &RowFilter, progress: &Progress) -> Result<Vec<Row>> {
        let mut candidates = Vec::new();
        for (stream_id, stream) in self.bundle.streams.iter_enumerated() {
            if !filter.shows_findings_only || self.find_worst_severity(stream_id).is_some() {
                candidates.push((stream_id, [&*stream.handle, &stream.name]));
            }
        }
        let matches = filter::find_matches(&filter.query, candidates.into_iter(), progress)?;
        let subjects = matches.into_iter().map(Subject::Stream);
        Ok(subjects
            .map(|subject| self.create_row(subject, None))
            .collect())
    }

    /// Lists the visible part of the tree, for a pane of `row_capacity` rows.
    pub fn list_tree_rows(&self, mut filter: RowFilter, row_capacity: usize) -> Vec<Row> {
        filter.apply_revealed_stream(self.tree);
        let fitting_groups = self.select_fitting_groups(row_capacity);
        let is_unfolded = |group_id| match filter.fold_overrides.get(&group_id) {
            Some(&is_unfolded) => is_unfolded,
            None => match filter.fold_mode {
                FoldMode::Fit => fitting_groups.contains(&group_id),
                FoldMode::AllFolded => false,
                FoldMode::AllUnfolded => true,
            },
        };
        let mut rows = Vec::new();
        self.append_rows(None, &is_unfolded, &mut rows);
        rows
    }

    fn append_rows(
        &self,
        parent: Option<GroupId>,
        is_unfolded: &impl Fn(GroupId) -> bool,
        rows: &mut Vec<Row>,
    ) {
        for subject in self.list_children(parent) {
            let mut row = self.create_row(subject, parent);
            if let Subject::Group(group_id) = subject
                && is_unfolded(group_id)
            {
                row.is_unfolded = true;
                rows.push(row);
                self.append_rows(Some(group_id), is_unfolded, rows);
            } else {
                rows.push(row);
            }
        }
    }

    /// Lists the subgroups of `parent`, or its streams if it has none.
    fn list_children(&self, parent: Option<GroupId>) -> Vec<Subject> {
        if let Some(group_id) = parent
            && self.tree.groups[group_id].descendant_count == 0
        {
            let members = self.tree.get_members(group_id).iter().copied();
            return members.map(Subject::Stream).collect();
        }
        let create_subject = |group_id| match self.tree.get_members(group_id) {
            &[stream_id] => Subject::Stream(stream_id),
            _ => Subject::Group(group_id),
        };
        self.tree
            .iter_children(parent)
            .map(create_subject)
            .collect()
    }

    /// Selects groups to unfold while the rows fit: those with findings first, then by depth.
    fn select_fitting_groups(&self, row_capacity: usize) -> HashSet<GroupId> {
        let roots = self.list_children(None);
        let mut row_count = roots.len();
        let mut candidates: BinaryHeap<_> = self.iter_candidates(&roots).collect();
        let mut selected = HashSet::new();
        while let Some(candidate) = candidates.pop() {
            let Reverse(group_id) = candidate.group_id;
            let children = self.list_children(Some(group_id));
            if row_count + children.len() <= row_capacity {
                row_count += children.len();
                selected.insert(group_id);
                candidates.extend(self.iter_candidates(&children));
            }
        }
        selected
    }

    fn iter_candidates(&self, subjects: &[Subject]) -> impl Iterator<Item = UnfoldCandidate> {
        subjects.iter().filter_map(|&subject| {
            let Subject::Group(group_id) = subject else {
                return None;
            };
            let group = &self.tree.groups[group_id];
            let counts = self.count_findings(subject);
            Some(UnfoldCandidate {
                has_findings: counts.error_count + counts.warning_count > 0,
                has_subgroups: group.descendant_count > 0,
                depth: Reverse(group.depth),
                bytes: group.bytes,
                group_id: Reverse(group_id),
            })
        })
    }

    fn create_row(&self, subject: Subject, parent: Option<GroupId>) -> Row {
        Row {
            subject,
            parent,
            is_unfolded: false,
            counts: self.count_findings(subject),
        }
    }

    fn count_findings(&self, subject: Subject) -> FindingCounts {
        let mut counts = FindingCounts::default();
        for &stream_id in subject.get_streams(self.tree) {
            match self.find_worst_severity(stream_id) {
                Some(Severity::Error) => counts.error_count += 1,
                Some(Severity::Warning) => counts.warning_count += 1,
                None if self.bundle.streams[stream_id].needs_data() => counts.supplied_count += 1,
                None => {}
            }
        }
        counts
    }

    fn find_worst_severity(&self, stream_id: StreamId) -> Option<Severity> {
        if self.bundle.stream_sources.sources[stream_id].is_faulty() {
            return Some(Severity::Error);
        }
        let finding = self.findings.iter_stream_findings(stream_id).next()?;
        Some(finding.severity)
    }
}
