//! The mean of each scalar outfeed by iteration.

use crate::base::ids::StreamId;
use crate::bundle::Direction;
use crate::engine::Engine;
use crate::engine::state::State;

/// The history of an outfeed whose elements are single values.
#[derive(Clone)]
pub struct ScalarSeries {
    pub stream_id: StreamId,
    /// The mean of each iteration so far.
    pub means: Vec<f32>,
    /// The means that a jump to a later snapshot needs. The next iteration's is the last.
    later_means: Vec<f32>,
}

impl ScalarSeries {
    pub(super) fn create_all(engine: &Engine) -> Vec<Self> {
        let mut all_series = Vec::new();
        for stream_id in engine.iter_feed_streams(Direction::Out) {
            let value_count = engine.bundle().streams[stream_id].ty.shape.len();
            if value_count == 1 && engine.is_always_computed(stream_id) {
                all_series.push(Self {
                    stream_id,
                    means: Vec::new(),
                    later_means: Vec::new(),
                });
            }
        }
        all_series
    }

    /// Appends the mean of the iteration whose last element has just been transferred.
    pub(super) fn append_mean(&mut self, engine: &Engine, state: &State) {
        let elements = &engine.get_feed_state(state, self.stream_id).elements;
        let total: f64 = elements
            .iter()
            .map(|array| array.get_scalar(0).to_f64())
            .sum();
        self.means.push((total / elements.len() as f64) as f32);
        self.later_means.pop();
    }

    /// Makes `means` end at `state`, which was reached before.
    pub(super) fn move_to(&mut self, engine: &Engine, state: &State) {
        let element_count = engine.get_feed_state(state, self.stream_id).transfer_count;
        let mean_count = (element_count / engine.count_elements_per_iteration() as u64) as usize;
        if mean_count < self.means.len() {
            self.later_means
                .extend(self.means.drain(mean_count..).rev());
        }
        while self.means.len() < mean_count
            && let Some(mean) = self.later_means.pop()
        {
            self.means.push(mean);
        }
    }
}
