//! The groups of a prefix tree, and their members.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::ids::{GroupId, IdVec, StreamId};
use crate::bundle::streams::{Direction, Program};

/// The streams of one direction whose handles start with one expansion of `prefix`. Every
/// expansion matches a stream.
pub struct StreamGroup {
    /// In a group without subgroups, this describes the whole handles.
    pub prefix: String,
    /// As `prefix`, with only the count and the bounds of each long, irregular set of numbers.
    pub short_prefix: String,
    pub direction: Direction,
    pub depth: usize,
    pub parent: Option<GroupId>,
    /// The number of groups below this one, which directly follow it.
    pub descendant_count: usize,
    pub bytes: u64,
    pub programs: BTreeSet<Program>,
    pub(super) member_range: Range<usize>,
}

impl StreamGroup {
    pub fn count_streams(&self) -> usize {
        self.member_range.len()
    }
}

/// The groups of depth 0 partition the streams, and the subgroups of a group partition its streams.
#[derive(Default)]
pub struct PrefixTree {
    /// In pre-order: inputs first, and siblings in the order of their first streams.
    pub groups: IdVec<GroupId, StreamGroup>,
    /// All streams, ordered so that the members of each group are adjacent.
    pub(super) members: Vec<StreamId>,
}

impl PrefixTree {
    /// Never empty.
    pub fn get_members(&self, group_id: GroupId) -> &[StreamId] {
        &self.members[self.groups[group_id].member_range.clone()]
    }

    /// Iterates over the subgroups of `parent`, or over the groups of depth 0 for `None`.
    pub fn iter_children(&self, parent: Option<GroupId>) -> impl Iterator<Item = GroupId> {
        let mut index = parent.map_or(0, |group_id| group_id.index() + 1);
        std::iter::from_fn(move || {
            let group_id = GroupId::new(index);
            let group = self.groups.get(group_id)?;
            index += 1 + group.descendant_count;
            (group.parent == parent).then_some(group_id)
        })
    }

    /// Iterates over the groups whose depth is at most `max_depth`, in pre-order.
    pub fn iter_to_depth(&self, max_depth: usize) -> impl Iterator<Item = GroupId> {
        let group_ids = self.groups.keys();
        group_ids.filter(move |&group_id| self.groups[group_id].depth <= max_depth)
    }

    /// Lists the groups that contain a stream, the outermost first.
    pub fn list_enclosing_groups(&self, stream_id: StreamId) -> Vec<GroupId> {
        let Some(index) = self.members.iter().position(|&member| member == stream_id) else {
            return Vec::new();
        };
        let group_ids = self.groups.keys();
        group_ids
            .filter(|&group_id| self.groups[group_id].member_range.contains(&index))
            .collect()
    }
}
