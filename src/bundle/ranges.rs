//! Folds numbered handles into ranges, and reproduces the SDK's stream listings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use regex::Regex;

use super::streams::{Direction, Stream};
use crate::base::ids::{IdVec, StreamId};

/// Only this many numbers of a handle, counted from its end, can be the varying one.
const MAX_NUMBER_COUNT: usize = 8;

/// Streams of one direction whose handles differ in one number, which counts up by one.
pub struct StreamRange {
    /// Never empty.
    pub members: Vec<StreamId>,
    pub bytes: u64,
}

impl StreamRange {
    pub fn get_endpoints<'a>(
        &self,
        streams: &'a IdVec<StreamId, Stream>,
    ) -> (&'a Stream, &'a Stream) {
        (
            &streams[self.members[0]],
            &streams[self.members[self.members.len() - 1]],
        )
    }
}

/// Iterates over the byte ranges of the digit sequences in `handle`, last first.
fn iter_digit_ranges(handle: &str) -> impl Iterator<Item = Range<usize>> {
    let mut unscanned = handle.as_bytes();
    std::iter::from_fn(move || {
        let end = unscanned.iter().rposition(u8::is_ascii_digit)? + 1;
        let last_non_digit = unscanned[..end]
            .iter()
            .rposition(|byte| !byte.is_ascii_digit());
        let start = last_non_digit.map_or(0, |offset| offset + 1);
        unscanned = &unscanned[..start];
        Some(start..end)
    })
}

/// One number in a stream's handle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HandleNumber {
    /// Identifies the direction and the text around the number.
    pattern_index: usize,
    value: u64,
    stream_id: StreamId,
    index_from_end: usize,
    width: usize,
}

impl HandleNumber {
    fn is_followed_by(&self, next: &Self) -> bool {
        let natural_width = next
            .value
            .checked_ilog10()
            .map_or(1, |digits| digits as usize + 1);
        self.pattern_index == next.pattern_index
            && self.value.checked_add(1) == Some(next.value)
            && next.width == natural_width.max(self.width)
    }
}

/// Lists the numbers of all handles, sorted by pattern and value, without duplicates.
fn list_handle_numbers(streams: &IdVec<StreamId, Stream>) -> Vec<HandleNumber> {
    let mut pattern_indices = HashMap::with_capacity(streams.len());
    let mut numbers = Vec::new();
    for (stream_id, stream) in streams.iter_enumerated() {
        let handle = &stream.handle;
        let digit_ranges = iter_digit_ranges(handle).take(MAX_NUMBER_COUNT);
        for (index_from_end, digits) in digit_ranges.enumerate() {
            let Ok(value) = handle[digits.clone()].parse() else {
                continue;
            };
            let pattern = (
                stream.direction,
                &handle[..digits.start],
                &handle[digits.end..],
            );
            let next_index = pattern_indices.len();
            let pattern_index = *pattern_indices.entry(pattern).or_insert(next_index);
            numbers.push(HandleNumber {
                pattern_index,
                value,
                stream_id,
                index_from_end,
                width: digits.len(),
            });
        }
    }
    numbers.sort_unstable();
    numbers.dedup_by_key(|number| (number.pattern_index, number.value));
    numbers
}

fn create_range(streams: &IdVec<StreamId, Stream>, members: Vec<StreamId>) -> StreamRange {
    let sizes = members
        .iter()
        .map(|&stream_id| streams[stream_id].count_transfer_bytes());
    StreamRange {
        bytes: sizes.fold(0, u64::saturating_add),
        members,
    }
}

/// Assigns every stream to exactly one range. Where ranges overlap, the longer one is kept.
pub fn fold_streams(streams: &IdVec<StreamId, Stream>) -> Vec<StreamRange> {
    let numbers = list_handle_numbers(streams);
    let mut sequences: Vec<&[HandleNumber]> = numbers
        .chunk_by(HandleNumber::is_followed_by)
        .filter(|sequence| sequence.len() > 1)
        .collect();
    sequences.sort_by_key(|sequence| (Reverse(sequence.len()), sequence[0].index_from_end));
    let mut is_assigned: IdVec<StreamId, bool> = vec![false; streams.len()].into();
    let mut ranges = Vec::new();
    for sequence in sequences {
        let segments: Vec<_> = sequence
            .split(|number| is_assigned[number.stream_id])
            .filter(|segment| segment.len() > 1)
            .collect();
        for segment in segments {
            let members: Vec<StreamId> = segment.iter().map(|number| number.stream_id).collect();
            for &stream_id in &members {
                is_assigned[stream_id] = true;
            }
            ranges.push(create_range(streams, members));
        }
    }
    for stream_id in streams.keys() {
        if !is_assigned[stream_id] {
            ranges.push(create_range(streams, vec![stream_id]));
        }
    }
    ranges.sort_by_key(|range| range.members[0]);
    ranges
}

struct NumberedStream<'a> {
    number: u64,
    stream: &'a Stream,
}

fn format_sdk_section(
    streams: &IdVec<StreamId, Stream>,
    direction: Direction,
    suffix_pattern: &Regex,
) -> String {
    let mut groups_by_prefix = BTreeMap::<&str, Vec<NumberedStream>>::new();
    let mut unnumbered_lines = String::new();
    for stream in streams
        .iter()
        .filter(|stream| stream.direction == direction)
    {
        if let Some(suffix) = suffix_pattern.find(&stream.handle)
            && let Ok(number) = suffix.as_str()[..suffix.len() - ".0".len()].parse()
        {
            let prefix = &stream.handle[..suffix.start()];
            groups_by_prefix
                .entry(prefix)
                .or_default()
                .push(NumberedStream { number, stream });
        } else {
            unnumbered_lines += &format!("  {}\n", stream.format_label());
        }
    }
    let mut lines = String::new();
    for group in groups_by_prefix.values_mut() {
        group.sort_by_key(|member| member.number);
        for sequence in group.chunk_by(|previous, next| next.number - previous.number <= 1) {
            let first = sequence[0].stream.format_label();
            let last = sequence[sequence.len() - 1].stream.format_label();
            lines += &format!("  {first} --> {last}\n");
        }
    }
    lines + &unnumbered_lines
}

/// Reproduces the SDK's summary. Where the SDK aborts on a gap, each sequence gets a line.
pub fn format_sdk_summary(streams: &IdVec<StreamId, Stream>) -> String {
    let suffix_pattern = Regex::new(r"[0-9]+\.0$").expect("the pattern is valid");
    let inputs = format_sdk_section(streams, Direction::In, &suffix_pattern);
    let outputs = format_sdk_section(streams, Direction::Out, &suffix_pattern);
    format!("Input streams:\n{inputs}\nOutput streams:\n{outputs}")
}

pub fn format_sdk_listing(streams: &IdVec<StreamId, Stream>) -> String {
    streams
        .iter()
        .enumerate()
        .map(|(index, stream)| format!("[{index}] {}\n", stream.format_label()))
        .collect()
}
