//! Splits a handle into segments, each of which ends after a separator or with the handle.

const SEPARATORS: [char; 4] = ['_', '/', '.', ':'];
/// Bounds the depth of the tree. The last segment holds the remainder of a longer handle.
const MAX_SEGMENT_COUNT: usize = 48;
/// Every number with at most this many digits fits in a `u64`.
const MAX_DIGIT_COUNT: usize = 19;

/// The last segment is empty if `handle` ends in a separator.
pub(super) fn split_segments(handle: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    let mut remainder = handle;
    while segments.len() + 1 < MAX_SEGMENT_COUNT
        && let Some(offset) = remainder.find(SEPARATORS)
    {
        segments.push(&remainder[..=offset]);
        remainder = &remainder[offset + 1..];
    }
    segments.push(remainder);
    segments
}

/// A segment without its trailing number. Siblings with equal patterns merge into a range.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SegmentPattern<'a> {
    pub stem: &'a str,
    has_number: bool,
    pub separator: &'a str,
}

impl<'a> SegmentPattern<'a> {
    pub fn new(segment: &'a str) -> Self {
        let body = segment.strip_suffix(SEPARATORS).unwrap_or(segment);
        let stem = body.trim_end_matches(|character: char| character.is_ascii_digit());
        let has_number = (1..=MAX_DIGIT_COUNT).contains(&(body.len() - stem.len()));
        Self {
            stem: if has_number { stem } else { body },
            has_number,
            separator: &segment[body.len()..],
        }
    }

    /// `segment` must have this pattern.
    pub fn extract_digits(self, segment: &str) -> &str {
        &segment[self.stem.len()..segment.len() - self.separator.len()]
    }
}

/// Orders the segments of one pattern by their number of digits, and then by value.
pub(super) fn get_sort_key(segment: &str) -> impl Ord {
    (segment.len(), segment)
}

/// Splits `prefix` after the leading segments that it shares with `parent_prefix`.
pub fn split_inherited<'a>(prefix: &'a str, parent_prefix: &str) -> [&'a str; 2] {
    let segments = prefix.split_inclusive(SEPARATORS);
    let parent_segments = parent_prefix.split_inclusive(SEPARATORS);
    let mut length = 0;
    for (segment, parent_segment) in segments.zip(parent_segments) {
        if segment != parent_segment || length + segment.len() == prefix.len() {
            break;
        }
        length += segment.len();
    }
    prefix.split_at(length).into()
}
