//! Reads the current value of a stream or a tensor.

use super::instance::Engine;
use super::state::{Event, HostEditKey, State};
use super::transfer;
use crate::base::error::{Result, invalid};
use crate::base::ids::{ReplicaId, StreamId, TensorId};
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::{Direction, StreamKind, checkpoint};
use crate::ir::tensor_def::TensorOrigin;
use crate::tensor::{Array, Dtype, Shape, Tensor, TensorType};

/// A summary lists the values of a tensor that has at most this many.
const MAX_LISTED_VALUE_COUNT: usize = 3;
const NOT_COMPUTED: &str = "not computed";
const NOT_TRANSFERRED: &str = "not transferred yet";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InspectionTarget {
    Stream(StreamId),
    Tensor(TensorId),
}

#[derive(Clone)]
pub struct InspectedSlice {
    /// Includes the brackets.
    pub text: String,
    /// The flat index of the slice's first value in the whole tensor.
    pub first_index: usize,
}

/// A value, or the reason why there is none.
#[derive(Clone)]
pub struct Inspection {
    /// `None` for the result of an expression.
    pub target: Option<InspectionTarget>,
    /// Present if `tensor` is a slice of the target.
    pub slice: Option<InspectedSlice>,
    pub name: String,
    pub ty: Option<TensorType>,
    pub tensor: Option<Tensor>,
    /// The origin of the value, or the reason why it is absent.
    pub note: String,
}

impl Inspection {
    /// Returns the name, followed by the slice.
    pub fn format_label(&self) -> String {
        match &self.slice {
            Some(slice) => format!("{}{}", self.name, slice.text),
            None => self.name.clone(),
        }
    }

    /// Lists the values if there are few, and otherwise describes their range.
    pub fn format_summary(&self) -> Result<String> {
        let Some(tensor) = &self.tensor else {
            return Ok(self.note.clone());
        };
        if !(1..=MAX_LISTED_VALUE_COUNT).contains(&tensor.len()) {
            return Ok(tensor
                .compute_range_stats(&Progress::default())?
                .format_summary());
        }
        let mut values = Vec::new();
        for index in 0..tensor.len() {
            values.push(tensor.read_scalar(index)?.format_significant(4));
        }
        Ok(text::join(values, ", "))
    }
}

/// The host side and the device side of a target. An inbound stream is inspected and changed in the
/// tensor that receives it.
#[derive(Clone, Copy)]
pub(super) struct Endpoints {
    pub stream_id: Option<StreamId>,
    pub tensor_id: Option<TensorId>,
}

/// The fields of an [`Inspection`] that depend on the state.
struct CurrentValue {
    tensor: Option<Tensor>,
    note: String,
}

impl CurrentValue {
    fn from_tensor(tensor: Tensor, origin: impl Into<String>) -> Self {
        Self {
            tensor: Some(tensor),
            note: origin.into(),
        }
    }

    fn from_missing_reason(reason: &str) -> Self {
        Self {
            tensor: None,
            note: reason.into(),
        }
    }
}

fn describe_host_origin(element: Option<u64>) -> String {
    match element {
        Some(element) => format!("element {element}"),
        None => "as the host has it".into(),
    }
}

impl Engine {
    pub(super) fn find_endpoints(&self, target: InspectionTarget) -> Endpoints {
        match target {
            InspectionTarget::Stream(stream_id) => Endpoints {
                stream_id: Some(stream_id),
                tensor_id: match self.bundle().streams[stream_id].direction {
                    Direction::In => self.get_bound_tensor(stream_id),
                    Direction::Out => None,
                },
            },
            InspectionTarget::Tensor(tensor_id) => Endpoints {
                stream_id: self.find_inbound_stream(tensor_id),
                tensor_id: Some(tensor_id),
            },
        }
    }

    fn find_inbound_stream(&self, tensor_id: TensorId) -> Option<StreamId> {
        let bound_model = self.bound_model()?;
        if matches!(
            bound_model.plan.graph[tensor_id].origin,
            TensorOrigin::Computed
        ) {
            return None;
        }
        let streams = &self.bundle().streams;
        streams.keys().find(|&stream_id| {
            bound_model.stream_tensors[stream_id] == Some(tensor_id)
                && streams[stream_id].direction == Direction::In
        })
    }

    pub fn inspect_value(
        &self,
        state: &State,
        target: InspectionTarget,
        replica: ReplicaId,
    ) -> Result<Inspection> {
        let (name, declared_type) = match target {
            InspectionTarget::Stream(stream_id) => {
                let stream = &self.bundle().streams[stream_id];
                (&stream.name, Some(&stream.ty))
            }
            InspectionTarget::Tensor(tensor_id) => {
                let Some(graph) = self.graph() else {
                    return Err(invalid!("the model is not computed"));
                };
                (&graph[tensor_id].name, graph[tensor_id].ty.as_ref())
            }
        };
        let value = self.read_current_value(state, self.find_endpoints(target), replica)?;
        let ty = match &value.tensor {
            Some(tensor) => Some(tensor.get_type()),
            None => declared_type.cloned(),
        };
        Ok(Inspection {
            target: Some(target),
            slice: None,
            name: name.clone(),
            ty,
            tensor: value.tensor,
            note: value.note,
        })
    }

    /// Returns the value of `target` on the device: that of `batch` if the pipeline has produced
    /// it, and otherwise the one that [`Self::inspect_value`] returns.
    pub fn find_device_value<'a>(
        &self,
        state: &'a State,
        target: InspectionTarget,
        batch: Option<usize>,
        replica: ReplicaId,
    ) -> Option<&'a Array> {
        let tensor_id = self.find_endpoints(target).tensor_id?;
        if self.is_value_unknown(state, tensor_id, replica) {
            return None;
        }
        if let Some(batch) = batch
            && let Some(last_write) = state.last_writes[tensor_id]
            && let Some(last_event) = state.last_event
            && last_write.iteration == last_event.cursor.iteration
            && last_write.batch > batch
        {
            return self.get_value(state, tensor_id, batch, replica);
        }
        self.get_latest_value(state, tensor_id, replica)
    }

    /// Whether `target` has a value per batch, and its latest precedes the batch of `event`.
    pub fn is_outdated(&self, state: &State, target: InspectionTarget, event: &Event) -> bool {
        if let Some(tensor_id) = self.find_endpoints(target).tensor_id
            && !self.is_shared[tensor_id]
            && let Some(last_write) = state.last_writes[tensor_id]
            && let Some(batch) = event.batch
        {
            return (last_write.iteration, last_write.batch) < (event.cursor.iteration, batch);
        }
        false
    }

    /// Prefers the value on the device to that on the host.
    fn read_current_value(
        &self,
        state: &State,
        endpoints: Endpoints,
        replica: ReplicaId,
    ) -> Result<CurrentValue> {
        if let Some(tensor_id) = endpoints.tensor_id {
            if self.is_value_unknown(state, tensor_id, replica) {
                return Ok(CurrentValue::from_missing_reason(NOT_COMPUTED));
            }
            if let Some(array) = self.get_latest_value(state, tensor_id, replica) {
                let origin = if let Some(stream_id) = endpoints.stream_id
                    && let Some(element) = self.get_latest_element(state, stream_id, replica)
                {
                    format!("element {element}")
                } else if let Some(position) = state.last_writes[tensor_id] {
                    format!("iteration {}, batch {}", position.iteration, position.batch)
                } else {
                    "on the device".into()
                };
                return Ok(CurrentValue::from_tensor(array.to_tensor(), origin));
            }
        }
        match endpoints.stream_id {
            Some(stream_id) => self.read_stream_value(state, stream_id, replica),
            None => Ok(CurrentValue::from_missing_reason("not computed yet")),
        }
    }

    fn is_value_unknown(&self, state: &State, tensor_id: TensorId, replica: ReplicaId) -> bool {
        if !self.depends_on_updates(tensor_id) {
            return false;
        }
        match state.last_writes[tensor_id] {
            Some(position) => self
                .get_value(state, tensor_id, position.batch, replica)
                .is_none(),
            None => self.is_shared[tensor_id] && self.has_outdated_weights(state),
        }
    }

    /// Returns the element that `replica` transferred last, if the stream belongs to a feed.
    fn get_latest_element(
        &self,
        state: &State,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> Option<u64> {
        if self.bundle().streams[stream_id].feed_index.is_some() {
            self.get_feed_state(state, stream_id).last_elements[replica]
        } else {
            None
        }
    }

    fn is_encrypted(&self, stream_id: StreamId) -> bool {
        let bundle = self.bundle();
        let entry_id = bundle.stream_sources.sources[stream_id].entry();
        entry_id.is_some_and(|entry_id| bundle.entries[entry_id].data.encrypted.is_some())
    }

    fn read_stream_value(
        &self,
        state: &State,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> Result<CurrentValue> {
        let stream = &self.bundle().streams[stream_id];
        if stream.kind == StreamKind::Seed {
            let bytes = transfer::generate_seed(replica).to_le_bytes();
            let seed = Tensor::from_bytes(Dtype::U64, Shape::default(), bytes.into());
            return Ok(CurrentValue::from_tensor(
                seed,
                format!("the seed of replica {replica}"),
            ));
        }
        if stream.kind == StreamKind::CheckpointClear {
            let counts = checkpoint::create_counts_tensor(&self.count_transfers(state));
            return Ok(CurrentValue::from_tensor(
                counts.tensor,
                "the transfers so far",
            ));
        }
        if self.is_encrypted(stream_id) {
            return Ok(CurrentValue::from_missing_reason("encrypted"));
        }
        match stream.direction {
            Direction::In => self.read_inbound_value(state, stream_id, replica),
            Direction::Out => Ok(self.read_outbound_value(state, stream_id, replica)),
        }
    }

    fn read_inbound_value(
        &self,
        state: &State,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> Result<CurrentValue> {
        let mut edit_key = HostEditKey::Tensor(stream_id);
        if self.bundle().streams[stream_id].kind == StreamKind::Infeed {
            if self.get_feed_state(state, stream_id).transfer_count <= replica.index() as u64 {
                return Ok(CurrentValue::from_missing_reason(NOT_TRANSFERRED));
            }
            edit_key = HostEditKey::FeedElement(stream_id, replica);
        }
        let element = self.get_latest_element(state, stream_id, replica);
        let tensor = match state.host_edits.get(&edit_key) {
            Some(array) => Some(array.to_tensor()),
            None => self.read_host_data(stream_id, element)?,
        };
        Ok(match tensor {
            Some(tensor) => CurrentValue::from_tensor(tensor, describe_host_origin(element)),
            None => CurrentValue::from_missing_reason("no usable data"),
        })
    }

    fn read_outbound_value(
        &self,
        state: &State,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> CurrentValue {
        if self.get_bound_tensor(stream_id).is_none() || self.is_result_unknown(state, stream_id) {
            return CurrentValue::from_missing_reason(NOT_COMPUTED);
        }
        if self.bundle().streams[stream_id].kind == StreamKind::Outfeed {
            let elements = self.get_feed_state(state, stream_id).elements.iter();
            let replica_count = self.bundle().replica_count();
            let mut replica_elements = elements.skip(replica.index()).step_by(replica_count);
            if let Some(array) = replica_elements.next_back() {
                let element = self.get_latest_element(state, stream_id, replica);
                return CurrentValue::from_tensor(array.to_tensor(), describe_host_origin(element));
            }
        } else if let Some(array) = state.outputs.get(&stream_id) {
            return CurrentValue::from_tensor(array.to_tensor(), "as the device sent it");
        }
        CurrentValue::from_missing_reason(NOT_TRANSFERRED)
    }

    /// Returns what an output stream transferred in the latest iteration. An outfeed's elements are
    /// stacked along a new first axis.
    pub fn collect_result(&self, state: &State, stream_id: StreamId) -> Result<Option<Tensor>> {
        if self.bundle().streams[stream_id].feed_index.is_none() {
            return Ok(state.outputs.get(&stream_id).map(Array::to_tensor));
        }
        let elements = &self.get_feed_state(state, stream_id).elements;
        let Some(element_type) = elements.first().map(Array::ty) else {
            return Ok(None);
        };
        let shape = element_type.shape.prepend_axis(elements.len())?;
        let stacked_type = TensorType::new(element_type.dtype, shape);
        Ok(Some(
            Array::from_concatenation(elements, stacked_type).to_tensor(),
        ))
    }
}
