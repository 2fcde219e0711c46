//! Builds a prefix tree from the root down, one segment at a time.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

use super::number_set::{format_number_set, summarize_number_set};
use super::segments::{SegmentPattern, get_sort_key, split_segments};
use super::tree::{PrefixTree, StreamGroup};
use crate::base::ids::{GroupId, IdVec, StreamId};
use crate::base::text;
use crate::bundle::streams::{Direction, Stream};

/// A short prefix summarises a set of numbers that needs more columns.
const MAX_SHORT_SET_WIDTH: usize = 24;

impl PrefixTree {
    pub fn new(streams: &IdVec<StreamId, Stream>) -> Self {
        let segments = streams.iter().map(|stream| split_segments(&stream.handle));
        let mut builder = TreeBuilder {
            streams,
            segments: segments.collect(),
            tree: Self::default(),
        };
        for direction in [Direction::In, Direction::Out] {
            let members: Vec<StreamId> = streams
                .keys()
                .filter(|&stream_id| streams[stream_id].direction == direction)
                .collect();
            for root_members in builder.split_at_segment(&members, 0) {
                builder.add_group(root_members, 1, None);
            }
        }
        builder.tree
    }
}

/// Returns the parts in no particular order.
fn partition_by_key<Key: Hash + Eq>(
    members: &[StreamId],
    get_key: impl Fn(StreamId) -> Key,
) -> Vec<Vec<StreamId>> {
    let mut parts = HashMap::<Key, Vec<StreamId>>::new();
    for &stream_id in members {
        parts.entry(get_key(stream_id)).or_default().push(stream_id);
    }
    parts.into_values().collect()
}

#[derive(Default)]
struct PrefixTexts {
    exact: String,
    short: String,
}

struct TreeBuilder<'a> {
    streams: &'a IdVec<StreamId, Stream>,
    segments: IdVec<StreamId, Vec<&'a str>>,
    tree: PrefixTree,
}

impl TreeBuilder<'_> {
    /// Adds a group and its descendants. The first `segment_count` segments of `members` have equal
    /// patterns, and their numbers occur in every combination.
    fn add_group(
        &mut self,
        mut members: Vec<StreamId>,
        mut segment_count: usize,
        parent: Option<GroupId>,
    ) {
        let total_segment_count = self.segments[members[0]].len();
        if members.len() == 1 {
            segment_count = total_segment_count;
        }
        // A group with a single subgroup absorbs it.
        let mut subgroups = Vec::new();
        while segment_count < total_segment_count {
            let parts = self.split_at_segment(&members, segment_count);
            if parts.len() > 1 {
                subgroups = parts;
                break;
            }
            segment_count += 1;
        }
        let group = self.create_group(&members, segment_count, parent);
        let group_id = self.tree.groups.push_and_get_key(group);
        if subgroups.is_empty() {
            self.sort_by_numbers(&mut members);
            self.tree.members.extend(members);
        }
        for subgroup in subgroups {
            self.add_group(subgroup, segment_count + 1, Some(group_id));
        }
        let descendant_count = self.tree.groups.len() - group_id.index() - 1;
        self.tree.groups[group_id].descendant_count = descendant_count;
    }

    fn create_group(
        &self,
        members: &[StreamId],
        segment_count: usize,
        parent: Option<GroupId>,
    ) -> StreamGroup {
        let streams = members.iter().map(|&stream_id| &self.streams[stream_id]);
        let sizes = streams.clone().map(Stream::count_transfer_bytes);
        let prefix = self.format_prefix(members, segment_count);
        let first_index = self.tree.members.len();
        StreamGroup {
            prefix: prefix.exact,
            short_prefix: prefix.short,
            direction: self.streams[members[0]].direction,
            depth: parent.map_or(0, |parent| self.tree.groups[parent].depth + 1),
            parent,
            descendant_count: 0,
            bytes: sizes.fold(0, u64::saturating_add),
            programs: streams.map(|stream| stream.program).collect(),
            member_range: first_index..first_index + members.len(),
        }
    }

    fn format_prefix(&self, members: &[StreamId], segment_count: usize) -> PrefixTexts {
        let mut prefix = PrefixTexts::default();
        for (index, &segment) in self.segments[members[0]][..segment_count]
            .iter()
            .enumerate()
        {
            if !self.is_varying(members, index) {
                prefix.exact += segment;
                prefix.short += segment;
                continue;
            }
            let pattern = SegmentPattern::new(segment);
            let mut numbers: Vec<&str> = members
                .iter()
                .map(|&stream_id| pattern.extract_digits(self.segments[stream_id][index]))
                .collect();
            numbers.sort_unstable_by_key(|&digits| get_sort_key(digits));
            numbers.dedup();
            let mut set = format_number_set(&numbers);
            prefix.exact.extend([pattern.stem, &set, pattern.separator]);
            if text::measure_width(&set) > MAX_SHORT_SET_WIDTH {
                set = summarize_number_set(&numbers);
            }
            prefix.short.extend([pattern.stem, &set, pattern.separator]);
        }
        prefix
    }

    fn sort_by_numbers(&self, members: &mut [StreamId]) {
        let iter_keys = |stream_id: StreamId| {
            let segments = self.segments[stream_id].iter();
            segments.map(|&segment| get_sort_key(segment))
        };
        members.sort_by(|&left, &right| iter_keys(left).cmp(iter_keys(right)));
    }

    /// Whether `members` differ in their segment at `index`.
    fn is_varying(&self, members: &[StreamId], index: usize) -> bool {
        let first_segment = self.segments[members[0]][index];
        members
            .iter()
            .any(|&stream_id| self.segments[stream_id][index] != first_segment)
    }

    /// Partitions the members of a group by their segment at `index`. The subgroups, and the
    /// members of each, are in stream order.
    fn split_at_segment(&self, members: &[StreamId], index: usize) -> Vec<Vec<StreamId>> {
        if !members.is_empty() && !self.is_varying(members, index) {
            return vec![members.to_vec()];
        }
        let get_pattern =
            |stream_id: StreamId| SegmentPattern::new(self.segments[stream_id][index]);
        let mut subgroups = Vec::new();
        for part in partition_by_key(members, get_pattern) {
            self.split_into_products(part, 0..index + 1, &mut subgroups);
        }
        subgroups.sort_unstable_by_key(|subgroup| subgroup[0]);
        subgroups
    }

    /// Appends parts of `members` in each of which the segments at `indices` occur in every
    /// combination. Otherwise `infeed_{1,4}.{0,1}` would imply an `infeed_4.1` that is absent.
    fn split_into_products(
        &self,
        mut members: Vec<StreamId>,
        indices: Range<usize>,
        products: &mut Vec<Vec<StreamId>>,
    ) {
        members.sort_unstable();
        let mut varying = indices.clone().filter(|&i| self.is_varying(&members, i));
        let (Some(first_index), Some(second_index)) = (varying.next(), varying.next()) else {
            products.push(members);
            return;
        };
        let tail_indices = second_index..indices.end;
        let mut members_by_tails = HashMap::<Vec<&[&str]>, Vec<StreamId>>::new();
        for part in partition_by_key(&members, |id| self.segments[id][first_index]) {
            let mut tails: Vec<&[&str]> = part
                .iter()
                .map(|&stream_id| &self.segments[stream_id][tail_indices.clone()])
                .collect();
            tails.sort_unstable();
            tails.dedup();
            members_by_tails.entry(tails).or_default().extend(part);
        }
        for part in members_by_tails.into_values() {
            self.split_into_products(part, tail_indices.clone(), products);
        }
    }
}
