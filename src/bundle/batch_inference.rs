//! Infers the batches per step, which the metadata lacks, from the files of a run.

use std::collections::HashSet;

use super::checkpoint::Checkpoint;
use super::contents::Bundle;
use super::positions::{BatchCountSource, Batches};
use super::run_directory::{self, RunDirectory};
use super::streams::StreamKind;
use crate::base::ids::StreamId;

/// The number of leading checkpoints that are read, besides the last one.
const SAMPLED_CHECKPOINT_COUNT: usize = 16;
const MAX_CANDIDATE_COUNT: u128 = 1 << 22;

/// The change in one infeed's position between two checkpoints, modulo the feed's length.
#[derive(PartialEq, Eq, Hash)]
struct Advance {
    /// The change that one batch per step would cause.
    per_batch: u128,
    actual: u128,
    feed_length: u128,
}

/// Without a `start` checkpoint, measures from the beginning of the run.
fn measure_advance(
    bundle: &Bundle,
    stream_id: StreamId,
    start: Option<&Checkpoint>,
    end: &Checkpoint,
) -> Option<Advance> {
    let handle = &*bundle.streams[stream_id].handle;
    let feed_length = bundle
        .get_feed_length(stream_id)
        .filter(|&length| length > 0)? as u128;
    let mut iteration_count = u128::from(end.iteration?) + 1;
    let mut distance = i128::from(*end.positions.get(handle)?);
    if let Some(start) = start {
        iteration_count = iteration_count.checked_sub(u128::from(start.iteration?) + 1)?;
        distance -= i128::from(*start.positions.get(handle)?);
    }
    Some(Advance {
        per_batch: iteration_count * bundle.replica_count() as u128 % feed_length,
        actual: distance.rem_euclid(feed_length as i128) as u128,
        feed_length,
    })
}

fn measure_advances(
    bundle: &Bundle,
    start: Option<&Checkpoint>,
    end: &Checkpoint,
) -> HashSet<Advance> {
    bundle
        .iter_streams_of_kind(StreamKind::Infeed)
        .filter_map(|stream_id| measure_advance(bundle, stream_id, start, end))
        .collect()
}

fn is_consistent(advances: &HashSet<Advance>, batch_count: u128) -> bool {
    advances
        .iter()
        .all(|advance| advance.per_batch * batch_count % advance.feed_length == advance.actual)
}

/// Finds the smallest batch count that explains `advances`.
fn infer_from_positions(
    bundle: &Bundle,
    advances: &HashSet<Advance>,
    first_checkpoint: &Checkpoint,
) -> Option<u128> {
    if advances.is_empty() {
        return None;
    }
    let lengths: HashSet<u128> = advances.iter().map(|advance| advance.feed_length).collect();
    let period = lengths.iter().copied().fold(1, u128::saturating_mul);
    let mut candidates =
        (1..=period.min(MAX_CANDIDATE_COUNT)).filter(|&count| is_consistent(advances, count));
    let min_count = candidates.clone().next()?;
    let has_unique_stride = candidates.clone().all(|count| {
        let stride_difference = (count - min_count) * bundle.replica_count() as u128;
        lengths
            .iter()
            .all(|&length| stride_difference.is_multiple_of(length))
    });
    if has_unique_stride {
        return Some(min_count);
    }
    // Checkpoints several iterations apart can fit several strides. Assume a start at element 0.
    let initial_advances = measure_advances(bundle, None, first_checkpoint);
    candidates.find(|&count| is_consistent(&initial_advances, count))
}

impl RunDirectory {
    /// Infers the batches per step from an outfeed's length, or else from checkpoint positions.
    pub fn infer_batches(&self, bundle: &Bundle) -> Option<Batches> {
        let last_file = self
            .iter_checkpoint_files()
            .skip(SAMPLED_CHECKPOINT_COUNT)
            .last();
        let sampled_files = self
            .iter_checkpoint_files()
            .take(SAMPLED_CHECKPOINT_COUNT)
            .chain(last_file);
        let checkpoints: Vec<Checkpoint> = sampled_files
            .filter_map(|path| Checkpoint::read(path, bundle).ok())
            .collect();
        let mut advances = HashSet::new();
        for pair in checkpoints.windows(2) {
            advances.extend(measure_advances(bundle, Some(&pair[0]), &pair[1]));
        }
        if let Some(count) = self.infer_from_outfeed(bundle, &advances) {
            return Some(Batches {
                count: count.try_into().ok()?,
                basis: BatchCountSource::Outfeed,
            });
        }
        let count = infer_from_positions(bundle, &advances, checkpoints.first()?)?;
        Some(Batches {
            count: count.try_into().ok()?,
            basis: BatchCountSource::Positions,
        })
    }

    fn infer_from_outfeed(&self, bundle: &Bundle, advances: &HashSet<Advance>) -> Option<u128> {
        let element_count = self.count_outfeed_elements(bundle)? as u128;
        let replica_count = bundle.replica_count() as u128;
        if element_count.is_multiple_of(replica_count)
            && is_consistent(advances, element_count / replica_count)
        {
            return Some(element_count / replica_count);
        }
        // The SDK concatenates the replicas' elements, so its files have one element per batch.
        is_consistent(advances, element_count).then_some(element_count)
    }

    /// Counts the first outfeed's elements in a checkpoint that covers exactly one iteration.
    fn count_outfeed_elements(&self, bundle: &Bundle) -> Option<usize> {
        let (_, saved) = self
            .saved_iterations
            .iter()
            .enumerate()
            .find(|&(index, saved)| {
                let covers_one_iteration = saved.iteration == 0
                    || (index > 0 && self.count_covered_iterations(index) == 1);
                saved.positions_file.is_some() && covers_one_iteration
            })?;
        let stream_id = bundle.iter_streams_of_kind(StreamKind::Outfeed).next()?;
        let file_name = run_directory::assign_file_names(bundle).remove(&stream_id)?;
        let results = Bundle::open(&[saved.directory.join(file_name)], None).ok()?;
        let feed = &results.entries.first()?.data;
        if feed.is_recovered {
            return None;
        }
        feed.count_feed_elements().filter(|&count| count > 0)
    }
}
