//! Everything that changes while a bundle runs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::task_sequence::{Cursor, RunPhase, Task};
use crate::base::ids::{FeedSlot, IdVec, ReplicaId, StreamId, TensorId};
use crate::ops::overflow::{Overflow, OverflowLog};
use crate::tensor::Array;

/// The size of one replica's entries in `first_elements` and `last_elements` of a [`FeedState`].
const BYTES_PER_REPLICA: usize = 32;
/// The approximate size of an entry in [`FeedState::elements`], without its values.
const BYTES_PER_ELEMENT: usize = 48;
/// The allocations of an array besides its values: its header, its shape and their padding.
const BYTES_PER_ARRAY: u64 = 128;

/// A step that has run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub cursor: Cursor,
    pub task: Task,
    pub batch: Option<usize>,
    /// For an infeed, the index of the element. For an outfeed, the number of earlier elements.
    pub element: Option<u64>,
    /// Whether the step transferred an infeed's last element.
    pub has_wrapped: bool,
}

impl Event {
    /// Returns the iteration, and the batch if the step belongs to one.
    pub fn describe_location(&self) -> String {
        let iteration = self.cursor.iteration;
        match self.batch {
            Some(batch) => format!("iteration {iteration}, batch {batch}"),
            None => format!("iteration {iteration}"),
        }
    }
}

/// One batch of a run.
#[derive(Clone, Copy)]
pub(super) struct BatchPosition {
    pub iteration: u64,
    /// Counted from the start of the iteration.
    pub batch: usize,
}

/// The progress of one stream of a feed.
#[derive(Clone, Default)]
pub struct FeedState {
    /// The index of an infeed's next element.
    pub position: usize,
    pub wrap_count: u64,
    /// The number of elements transferred in this run.
    pub transfer_count: u64,
    /// The number transferred before this run. Only a verified checkpoint records it.
    pub(super) earlier_transfer_count: u64,
    /// The first element that each replica transferred in its latest iteration.
    pub first_elements: IdVec<ReplicaId, Option<u64>>,
    /// The latest element that each replica transferred.
    pub last_elements: IdVec<ReplicaId, Option<u64>>,
    /// An outfeed's elements of the latest iteration, by batch and then by replica.
    pub elements: Vec<Array>,
}

impl FeedState {
    pub(super) fn new(replica_count: usize) -> Self {
        Self {
            first_elements: IdVec::from(vec![None; replica_count]),
            last_elements: IdVec::from(vec![None; replica_count]),
            ..Self::default()
        }
    }

    fn estimate_table_bytes(&self) -> usize {
        size_of::<Self>()
            + BYTES_PER_REPLICA * self.last_elements.len()
            + BYTES_PER_ELEMENT * self.elements.len()
    }
}

/// Identifies host data that the user has changed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum HostEditKey {
    /// A weight or input data, which all replicas share.
    Tensor(StreamId),
    /// The latest feed element of one replica.
    FeedElement(StreamId, ReplicaId),
}

/// The F16 overflows of one step.
#[derive(Clone)]
pub struct StepOverflow {
    /// The number of earlier steps.
    step_index: u64,
    /// The number of values, on all replicas.
    pub count: u64,
    pub first: Arc<Overflow>,
    /// The replica of `first`.
    pub replica: ReplicaId,
}

/// The mutable part of a run. A clone shares the arrays, so it is a cheap snapshot.
#[derive(Clone)]
pub struct State {
    /// The next task.
    pub cursor: Cursor,
    pub last_event: Option<Event>,
    /// The number of steps that have run.
    pub step_count: u64,
    /// The number of the iteration before which the run ends.
    pub iteration_count: u64,
    pub(super) feeds: IdVec<FeedSlot, FeedState>,
    /// Weights, constants and input data.
    pub shared_values: IdVec<TensorId, Option<Array>>,
    /// All other values: by batch in flight, then by replica, then by tensor.
    pub(super) frames: Vec<Option<Array>>,
    /// The batch that last produced each tensor.
    pub(super) last_writes: IdVec<TensorId, Option<BatchPosition>>,
    /// The latest value of each output stream that belongs to no feed.
    pub(super) outputs: HashMap<StreamId, Array>,
    pub(super) host_edits: HashMap<HostEditKey, Array>,
    /// The weight that the latest update replaced.
    pub previous_weight: Option<Array>,
    /// The iteration at whose start the weights are known to equal those of the bundle's program.
    pub synchronized_iteration: Option<u64>,
    /// The output streams whose latest transfer had no known value.
    pub(super) unknown_results: HashSet<StreamId>,
    /// The number of F16 results that have overflowed in this run.
    pub overflow_count: u64,
    /// The overflows of the latest op.
    pub(super) op_overflow: Option<StepOverflow>,
}

impl State {
    pub fn is_finished(&self) -> bool {
        self.cursor.phase == RunPhase::End
    }

    /// Returns the iteration of the latest step, or of the first if none has run.
    pub fn get_latest_iteration(&self) -> u64 {
        self.last_event
            .map_or(self.cursor, |event| event.cursor)
            .iteration
    }

    /// Returns the F16 overflows of the latest step, if it had any.
    pub fn get_step_overflow(&self) -> Option<&StepOverflow> {
        let overflow = self.op_overflow.as_ref()?;
        (overflow.step_index + 1 == self.step_count).then_some(overflow)
    }

    /// Adds the overflows of the running op, the first of which is on `replica`.
    pub(super) fn record_overflows(&mut self, log: OverflowLog, replica: ReplicaId) {
        self.overflow_count += log.count;
        self.op_overflow = log.first.map(|first| StepOverflow {
            step_index: self.step_count,
            count: log.count,
            first,
            replica,
        });
    }

    /// Estimates the memory that this state keeps alive and `other` does not.
    pub fn estimate_exclusive_bytes(&self, other: &Self) -> u64 {
        let mut counted_arrays: HashSet<usize> =
            other.iter_arrays().map(Array::get_data_address).collect();
        let mut array_bytes = 0;
        for array in self.iter_arrays() {
            if counted_arrays.insert(array.get_data_address()) {
                array_bytes += Array::count_memory_bytes(array.ty()) + BYTES_PER_ARRAY;
            }
        }
        // `last_writes` is about as large as `shared`.
        let slot_count = self.frames.len() + 2 * self.shared_values.len();
        let slot_bytes = size_of::<Option<Array>>() * slot_count;
        let feed_bytes: usize = self.feeds.iter().map(FeedState::estimate_table_bytes).sum();
        array_bytes + (slot_bytes + feed_bytes) as u64
    }

    fn iter_arrays(&self) -> impl Iterator<Item = &Array> {
        let device_arrays = self.shared_values.iter().chain(&self.frames).flatten();
        let outfeed_elements = self.feeds.iter().flat_map(|feed| &feed.elements);
        device_arrays
            .chain(&self.previous_weight)
            .chain(self.outputs.values())
            .chain(self.host_edits.values())
            .chain(outfeed_elements)
    }
}
