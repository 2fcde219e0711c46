//! Interprets a checkpoint for each feed: its next element, and when it wraps.

use std::collections::HashMap;

use serde::Serialize;

use super::checkpoint::Checkpoint;
use super::contents::Bundle;
use super::streams::StreamKind;
use crate::base::ids::StreamId;
use crate::base::text;
use crate::formats::metadata::VerificationKey;

/// Where the number of batches per step comes from.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BatchCountSource {
    Given,
    Compiled,
    Outfeed,
    Positions,
    Assumed,
}

/// The batches in one MAIN_SEQUENCE, which the metadata does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Batches {
    pub count: usize,
    pub basis: BatchCountSource,
}

impl Batches {
    pub fn get_known_count(self) -> Option<usize> {
        (self.basis != BatchCountSource::Assumed).then_some(self.count)
    }

    /// The suffix for positions that depend on an assumed count. It is empty if the count is known.
    pub fn describe_assumption(self) -> &'static str {
        if self.basis == BatchCountSource::Assumed {
            " (1 batch per step assumed)"
        } else {
            ""
        }
    }

    pub fn describe(self) -> String {
        let basis = match self.basis {
            BatchCountSource::Given => "given",
            BatchCountSource::Compiled => "compiled in",
            BatchCountSource::Outfeed => "from an outfeed's length",
            BatchCountSource::Positions => "the fewest that the checkpoints allow",
            BatchCountSource::Assumed => "assumed",
        };
        format!("{} ({basis})", self.count)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Position {
    pub feed: Option<String>,
    pub handle: String,
    /// The next element. A position at the feed's end is 0.
    pub index: i64,
    pub length: Option<usize>,
    pub elements_per_iteration: Option<usize>,
    pub elements_until_wrap: Option<usize>,
    /// Counts the iteration that takes the last element.
    pub iterations_until_wrap: Option<usize>,
    /// One replica's transfers so far, in a verified checkpoint.
    pub count: Option<i64>,
    pub key: Option<VerificationKey>,
    /// Why the checkpoint cannot be resumed from here.
    pub problem: Option<&'static str>,
}

impl Position {
    /// Describes an infeed stream whose next element is `index`.
    pub fn new(bundle: &Bundle, stream_id: StreamId, mut index: i64, batches: Batches) -> Self {
        let stream = &bundle.streams[stream_id];
        let length = bundle.get_feed_length(stream_id);
        if length.is_some_and(|length| length as i64 == index) {
            index = 0;
        }
        let mut position = Self {
            feed: stream
                .feed_index
                .map(|feed_index| bundle.feeds[feed_index].name.clone()),
            handle: stream.handle.0.clone(),
            index,
            length,
            elements_per_iteration: batches
                .get_known_count()
                .map(|count| count * bundle.replica_count()),
            key: stream.key,
            ..Self::default()
        };
        let Ok(index) = usize::try_from(index) else {
            position.problem = Some("negative");
            return position;
        };
        let Some(length) = length else {
            return position;
        };
        let Some(remaining_count) = length.checked_sub(index) else {
            position.problem = Some("past the end");
            return position;
        };
        position.elements_until_wrap = Some(remaining_count);
        position.iterations_until_wrap = position
            .elements_per_iteration
            .map(|count| remaining_count.div_ceil(count));
        position
    }

    /// Describes when the feed restarts at element 0.
    pub fn describe_wrap(&self) -> String {
        if let Some(problem) = self.problem {
            return format!("✗ {problem}");
        }
        let Some(element_count) = self.elements_until_wrap else {
            return "length unknown".into();
        };
        let elements = text::format_count(element_count, "element");
        let Some(iteration_count) = self.iterations_until_wrap else {
            return format!("wraps in {elements}");
        };
        let iterations = text::format_count(iteration_count, "iteration");
        format!("wraps in {iterations} ({elements})")
    }
}

impl Checkpoint {
    /// Lists the positions in the order of the bundle's streams, then those of unknown handles.
    pub fn list_positions(&self, bundle: &Bundle, batches: Batches) -> Vec<Position> {
        let counts_by_feed: HashMap<_, _> = bundle
            .resolve_counted_feeds()
            .into_iter()
            .zip(&self.counts)
            .collect();
        let mut unlisted = self.positions.clone();
        let mut positions = Vec::new();
        for stream_id in bundle.iter_streams_of_kind(StreamKind::Infeed) {
            let stream = &bundle.streams[stream_id];
            if let Some(index) = unlisted.remove(&*stream.handle) {
                let mut position = Position::new(bundle, stream_id, index, batches);
                position.count = counts_by_feed.get(&stream.feed_index).map(|&&count| count);
                positions.push(position);
            }
        }
        let problem = bundle
            .has_metadata()
            .then_some("not an infeed of this bundle");
        for (handle, index) in unlisted {
            positions.push(Position {
                handle,
                index,
                problem,
                ..Position::default()
            });
        }
        positions
    }
}
