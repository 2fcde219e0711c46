//! Reads the feeds' positions and transfer counts, and restores them from a checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::instance::Engine;
use super::state::{FeedState, State};
use crate::base::ids::StreamId;
use crate::bundle::checkpoint::Checkpoint;
use crate::bundle::{Bundle, Direction};

impl Engine {
    /// Iterates over the streams of all infeeds, or of all outfeeds.
    pub fn iter_feed_streams(&self, direction: Direction) -> impl Iterator<Item = StreamId> {
        let streams = &self.bundle().streams;
        self.feed_streams
            .iter()
            .map(|feed_stream| feed_stream.stream_id)
            .filter(move |&stream_id| streams[stream_id].direction == direction)
    }

    /// Replaces the bundle with one that differs only in the values of its infeeds. Panics if the
    /// workspace is shared.
    pub fn replace_feed_data(&mut self, bundle: Bundle) {
        let workspace = Arc::get_mut(&mut self.workspace).expect("the engine owns its workspace");
        workspace.bundle = bundle;
        for cached_feed in &mut self.cached_feeds {
            cached_feed.take();
        }
    }

    /// Returns the state of a stream, which must belong to a feed.
    pub fn get_feed_state<'a>(&self, state: &'a State, stream_id: StreamId) -> &'a FeedState {
        &state.feeds[self.feed_slots[stream_id]]
    }

    /// Returns the index of each infeed stream's next element, by handle.
    pub fn collect_positions(&self, state: &State) -> BTreeMap<String, usize> {
        let mut positions = BTreeMap::new();
        for stream_id in self.iter_feed_streams(Direction::In) {
            let handle = &self.bundle().streams[stream_id].handle;
            positions.insert(
                handle.0.clone(),
                self.get_feed_state(state, stream_id).position,
            );
        }
        positions
    }

    /// Returns the values of `checkpointClear`: one replica's transfers, for each counted feed.
    pub fn count_transfers(&self, state: &State) -> Vec<i64> {
        let bundle = self.bundle();
        let mut counts = Vec::new();
        for feed_index in bundle.resolve_counted_feeds() {
            let Some(feed_index) = feed_index else {
                counts.push(0);
                continue;
            };
            let feed = self.get_feed_state(state, bundle.feeds[feed_index].streams.start());
            let total_count = feed
                .earlier_transfer_count
                .wrapping_add(feed.transfer_count);
            counts.push((total_count / bundle.replica_count() as u64) as i64);
        }
        counts
    }

    /// Moves the feeds to a checkpoint's positions. A position that is out of range becomes 0.
    pub fn restore_positions(&self, state: &mut State, checkpoint: &Checkpoint) {
        let bundle = self.bundle();
        let counted_feeds = bundle.resolve_counted_feeds().into_iter();
        let counts_by_feed: HashMap<_, _> = counted_feeds.zip(&checkpoint.counts).collect();
        for (feed, feed_stream) in state.feeds.iter_mut().zip(&self.feed_streams) {
            let stream = &bundle.streams[feed_stream.stream_id];
            feed.position = 0;
            if stream.direction == Direction::In
                && let Some(&position) = checkpoint.positions.get(&*stream.handle)
                && let Ok(position) = usize::try_from(position)
                && position < feed_stream.length.unwrap_or(0)
            {
                feed.position = position;
            }
            let total_count = match counts_by_feed.get(&stream.feed_index) {
                Some(&&count) => {
                    (count.max(0) as u64).saturating_mul(bundle.replica_count() as u64)
                }
                None => feed.position as u64,
            };
            feed.earlier_transfer_count = total_count.wrapping_sub(feed.transfer_count);
        }
    }
}
