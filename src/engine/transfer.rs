//! Transfers one stream's values between host and device. Without a model, no values are read.

use std::sync::Arc;

use rand_mt::Mt64;

use super::instance::Engine;
use super::state::{BatchPosition, Event, HostEditKey, State};
use crate::base::error::{Result, invalid, rejected};
use crate::base::ids::{ReplicaId, StreamId, TensorId};
use crate::bundle::{Direction, StreamKind, StreamSource};
use crate::tensor::storage::ZeroStorage;
use crate::tensor::{Array, Tensor};

/// This many small feeds are cached in memory, which saves a system call per element.
pub(super) const MAX_CACHED_FEED_COUNT: usize = 32;
const MAX_CACHED_FEED_BYTES: u64 = 1 << 20;
/// The default seed of `std::mt19937_64`.
const GENERATOR_SEED: u64 = 5489;

/// Replica `r` receives value `r` of a default-seeded generator, in every iteration.
pub(super) fn generate_seed(replica: ReplicaId) -> u64 {
    let mut generator = Mt64::new(GENERATOR_SEED);
    for _ in 0..replica.index() {
        generator.next_u64();
    }
    generator.next_u64()
}

/// One transfer of a stream.
#[derive(Clone, Copy)]
struct Transfer {
    stream_id: StreamId,
    replica: ReplicaId,
    position: BatchPosition,
    /// See [`Event::element`].
    element: Option<u64>,
}

impl Engine {
    /// Runs a transfer, and records its element and any wraparound in `event`.
    pub(super) fn run_transfer(
        &self,
        state: &mut State,
        stream_id: StreamId,
        replica: ReplicaId,
        event: &mut Event,
    ) -> Result<()> {
        let stream = &self.bundle().streams[stream_id];
        event.element = self.get_next_element(state, stream_id);
        let transfer = Transfer {
            stream_id,
            replica,
            position: BatchPosition {
                iteration: event.cursor.iteration,
                // A transfer outside the batches reads the last batch.
                batch: event.batch.unwrap_or(self.tasks.batch_count - 1),
            },
            element: event.element,
        };
        if let Some(tensor_id) = self.get_bound_tensor(stream_id) {
            match stream.direction {
                Direction::In => self.copy_to_device(state, transfer, tensor_id)?,
                Direction::Out => self.copy_to_host(state, transfer, tensor_id)?,
            }
        }
        if stream.feed_index.is_some() {
            event.has_wrapped = self.advance_feed(state, transfer);
        }
        Ok(())
    }

    fn get_next_element(&self, state: &State, stream_id: StreamId) -> Option<u64> {
        let slot = self.feed_slots[stream_id];
        match self.bundle().streams[stream_id].kind {
            StreamKind::Infeed if self.feed_streams[slot].length.is_some() => {
                Some(state.feeds[slot].position as u64)
            }
            StreamKind::Outfeed => Some(state.feeds[slot].transfer_count),
            _ => None,
        }
    }

    fn copy_to_device(
        &self,
        state: &mut State,
        transfer: Transfer,
        tensor_id: TensorId,
    ) -> Result<()> {
        let stream_id = transfer.stream_id;
        if self.bundle().streams[stream_id].feed_index.is_some() {
            let array = self.load_host_array(stream_id, transfer.element)?;
            self.write_value(
                state,
                tensor_id,
                transfer.position,
                transfer.replica,
                Some(array),
            );
            return Ok(());
        }
        let cache = &self.cached_inputs[stream_id];
        let edited_array = state.host_edits.get(&HostEditKey::Tensor(stream_id));
        let array = match edited_array.or(cache.get()) {
            Some(array) => array,
            None => {
                let loaded_array = self.load_host_array(stream_id, None)?;
                cache.get_or_init(|| loaded_array)
            }
        };
        state.shared_values[tensor_id] = Some(array.clone());
        Ok(())
    }

    fn copy_to_host(
        &self,
        state: &mut State,
        transfer: Transfer,
        tensor_id: TensorId,
    ) -> Result<()> {
        let Transfer {
            stream_id,
            replica,
            position,
            ..
        } = transfer;
        let is_feed = self.bundle().streams[stream_id].feed_index.is_some();
        let slot = self.feed_slots[stream_id];
        if self.is_unknown_in(state, tensor_id, position) {
            state.unknown_results.insert(stream_id);
            state.outputs.remove(&stream_id);
            // A partial iteration would be read back as a smaller batch count.
            if is_feed {
                state.feeds[slot].elements.clear();
            }
            return Ok(());
        }
        if self.depends_on_updates(tensor_id) {
            state.unknown_results.remove(&stream_id);
        }
        let device_array = self.require_value(state, tensor_id, position.batch, replica)?;
        let array = self.convert_to_stream_type(stream_id, device_array)?;
        if !is_feed {
            state.outputs.insert(stream_id, array);
            return Ok(());
        }
        let elements = &mut state.feeds[slot].elements;
        let starts_iteration = position.batch == 0 && replica.index() == 0;
        if starts_iteration || !self.retains_outfeeds() {
            elements.clear();
        }
        elements.push(array);
        Ok(())
    }

    /// Counts a transfer of a feed's stream. Returns whether the feed wrapped around.
    fn advance_feed(&self, state: &mut State, transfer: Transfer) -> bool {
        let Transfer {
            stream_id,
            replica,
            position,
            element,
        } = transfer;
        if !state.host_edits.is_empty() {
            let key = HostEditKey::FeedElement(stream_id, replica);
            state.host_edits.remove(&key);
        }
        let slot = self.feed_slots[stream_id];
        let feed = &mut state.feeds[slot];
        feed.transfer_count += 1;
        feed.last_elements[replica] = element;
        if position.batch == 0 {
            feed.first_elements[replica] = element;
        }
        let Some(length) = self.feed_streams[slot].length else {
            return false;
        };
        feed.position += 1;
        let has_wrapped = feed.position == length;
        if has_wrapped {
            feed.position = 0;
            feed.wrap_count += 1;
        }
        has_wrapped
    }

    /// Returns the host's data for a stream: the whole tensor, or one `element` of a feed.
    pub(super) fn read_host_data(
        &self,
        stream_id: StreamId,
        element: Option<u64>,
    ) -> Result<Option<Tensor>> {
        let stream = &self.bundle().streams[stream_id];
        match &self.bundle().stream_sources.sources[stream_id] {
            StreamSource::Found { tensor, .. } => match element {
                Some(element) => self.read_feed_element(stream_id, tensor, element as usize),
                None if stream.kind == StreamKind::Infeed => Ok(None),
                None => Ok(Some(tensor.clone())),
            },
            StreamSource::Missing if self.settings.allow_missing => {
                let shape = stream.ty.shape.clone();
                Ok(Some(Tensor::new(
                    stream.ty.dtype,
                    shape,
                    Arc::new(ZeroStorage),
                    0,
                )))
            }
            _ => Ok(None),
        }
    }

    fn read_feed_element(
        &self,
        stream_id: StreamId,
        feed: &Tensor,
        element_index: usize,
    ) -> Result<Option<Tensor>> {
        if element_index >= feed.shape[0] {
            return Ok(None);
        }
        if self.is_computed
            && feed.count_bytes() <= MAX_CACHED_FEED_BYTES
            && let Some(cache) = self.cached_feeds.get(self.feed_slots[stream_id])
        {
            if let Some(cached_feed) = cache.get() {
                return Ok(Some(cached_feed.index_first_axis(element_index)));
            }
            let mut bytes = vec![0; feed.count_bytes() as usize];
            feed.read_bytes(0, &mut bytes)?;
            let copy = Tensor::from_bytes(feed.dtype, feed.shape.clone(), bytes);
            return Ok(Some(
                cache.get_or_init(|| copy).index_first_axis(element_index),
            ));
        }
        Ok(Some(feed.index_first_axis(element_index)))
    }

    /// Loads the host's data, in the dtype of the tensor that receives it.
    fn load_host_array(&self, stream_id: StreamId, element: Option<u64>) -> Result<Array> {
        let Some(tensor) = self.read_host_data(stream_id, element)? else {
            return Err(invalid!("the stream has no data"));
        };
        self.convert_to_tensor_type(stream_id, &tensor.load_array()?)
    }

    /// Converts a stream's value to the dtype of the tensor that receives it.
    pub(super) fn convert_to_tensor_type(
        &self,
        stream_id: StreamId,
        array: &Array,
    ) -> Result<Array> {
        let mut dtype = array.ty().dtype;
        if let Some(graph) = self.graph()
            && let Some(tensor_id) = self.get_bound_tensor(stream_id)
            && let Some(tensor_type) = &graph[tensor_id].ty
        {
            dtype = tensor_type.dtype;
        }
        array.try_cast_integers(dtype)
    }

    /// Converts a tensor's value to the type that its stream carries.
    fn convert_to_stream_type(&self, stream_id: StreamId, array: &Array) -> Result<Array> {
        if self
            .bound_model()
            .is_some_and(|model| model.keeps_computed_types)
        {
            return Ok(array.clone());
        }
        let expected = &self.bundle().streams[stream_id].ty;
        let actual = array.ty();
        let is_convertible = actual.dtype == expected.dtype
            || !actual.dtype.is_float() && !expected.dtype.is_float();
        if actual.shape != expected.shape || !is_convertible {
            return Err(rejected!(
                "the model gave {actual}, but the stream carries {expected}"
            ));
        }
        array.try_cast_integers(expected.dtype)
    }
}
