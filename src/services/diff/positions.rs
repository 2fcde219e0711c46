//! Compares the infeed positions in the checkpoints of two runs.

use std::collections::BTreeSet;

use super::outcome::{ItemKind, Outcome, Status};
use crate::bundle::checkpoint::Checkpoint;

/// The number of checkpoints from which the length of a feed is inferred.
const MAX_SAMPLE_COUNT: usize = 64;

/// The checkpoints of both runs, by saved iteration. `None` is an unfinished iteration.
pub struct PositionHistory {
    pub actual: Vec<Option<Checkpoint>>,
    pub expected: Vec<Option<Checkpoint>>,
    /// The length of an outfeed in the first iteration: one element per consumed element.
    pub first_outfeed_length: Option<usize>,
}

/// A position in an iteration, or the difference between two such samples.
#[derive(Clone, Copy)]
struct Sample {
    iteration: i128,
    position: i128,
}

impl PositionHistory {
    pub fn compare_positions(&self, actual_index: usize, expected_index: usize) -> Vec<Outcome> {
        let actual = self.actual[actual_index].as_ref();
        let expected = self.expected[expected_index].as_ref();
        let mut handles = BTreeSet::new();
        for checkpoint in [actual, expected].into_iter().flatten() {
            handles.extend(checkpoint.positions.keys());
        }
        let mut outcomes = Vec::new();
        for handle in handles {
            let actual_position = get_position(actual, handle);
            let expected_position = get_position(expected, handle);
            outcomes.push(match (actual_position, expected_position) {
                (Some(actual), Some(expected)) => self.compare_position(handle, actual, expected),
                (Some(_), None) => create_outcome(handle, Status::OnlyA, "a position".into()),
                (None, _) => create_outcome(handle, Status::OnlyB, "a position".into()),
            });
        }
        outcomes
    }

    /// At the end of a feed, the SDK writes the feed's length where ipuscope writes 0.
    fn compare_position(&self, handle: &str, actual: i64, expected: i64) -> Outcome {
        if actual == expected {
            return create_outcome(handle, Status::Equal, format!("position {actual}"));
        }
        let feed_length = actual.max(expected);
        if actual.min(expected) == 0
            && self.is_consistent_length(&self.actual, handle, feed_length)
            && self.is_consistent_length(&self.expected, handle, feed_length)
        {
            let note = format!(
                "positions {actual} and {expected}, \
                 both taken as the end of a feed of {feed_length} elements"
            );
            return create_outcome(handle, Status::Close, note);
        }
        let note = format!("position {actual}, expected {expected}");
        create_outcome(handle, Status::Different, note)
    }

    /// Whether the positions of `handle` advance at a constant rate modulo `feed_length`. A single
    /// checkpoint shows no rate, so then the first outfeed's length must confirm `feed_length`.
    fn is_consistent_length(
        &self,
        checkpoints: &[Option<Checkpoint>],
        handle: &str,
        feed_length: i64,
    ) -> bool {
        let feed_length = i128::from(feed_length);
        let samples = collect_samples(checkpoints, handle);
        let is_confirmed_by_outfeed = feed_length > 1
            && self
                .first_outfeed_length
                .is_some_and(|length| length as i128 % feed_length == 0);
        (samples.len() > 2 || is_confirmed_by_outfeed)
            && has_constant_rate(&samples, feed_length)
            && samples.iter().all(|sample| sample.position <= feed_length)
    }
}

fn create_outcome(handle: &str, status: Status, note: String) -> Outcome {
    let mut outcome = Outcome::new(ItemKind::Position, handle, status, note);
    outcome.comparison.mismatch_count = (status == Status::Different).into();
    outcome
}

fn get_position(checkpoint: Option<&Checkpoint>, handle: &str) -> Option<i64> {
    checkpoint?.positions.get(handle).copied()
}

fn collect_samples(checkpoints: &[Option<Checkpoint>], handle: &str) -> Vec<Sample> {
    let mut samples = Vec::new();
    for checkpoint in checkpoints.iter().flatten().take(MAX_SAMPLE_COUNT) {
        if let Some(&position) = checkpoint.positions.get(handle) {
            samples.push(Sample {
                iteration: checkpoint.iteration.unwrap_or(0).into(),
                position: position.into(),
            });
        }
    }
    if samples.len() < 3 {
        let run_start = Sample {
            iteration: -1,
            position: 0,
        };
        samples.insert(0, run_start);
    }
    samples
}

fn has_constant_rate(samples: &[Sample], feed_length: i128) -> bool {
    let mut steps = Vec::new();
    for [previous, next] in samples.array_windows() {
        steps.push(Sample {
            iteration: next.iteration - previous.iteration,
            position: next.position - previous.position,
        });
    }
    steps.array_windows().all(|[first, second]| {
        let first_product = first.position.wrapping_mul(second.iteration);
        let second_product = second.position.wrapping_mul(first.iteration);
        first_product.wrapping_sub(second_product) % feed_length == 0
    })
}
