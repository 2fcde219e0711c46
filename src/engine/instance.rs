//! The [`Engine`] type and its accessors.

use std::sync::{Arc, OnceLock};

use super::device::Device;
use super::settings::EngineSettings;
use super::task_sequence::{ReadbackPolicy, TaskSequence};
use crate::base::ids::{FeedSlot, IdVec, StreamId, TensorId};
use crate::bundle::positions::Batches;
use crate::bundle::{Bundle, StreamKind};
use crate::ir::graph::Graph;
use crate::ops::ExecutionPlan;
use crate::tensor::{Array, Tensor};
use crate::workspace::Workspace;
use crate::workspace::binding::BoundModel;

/// A stream that belongs to a feed.
#[derive(Clone, Copy)]
pub(super) struct FeedStream {
    pub stream_id: StreamId,
    /// The number of elements of an infeed. `None` for an outfeed, or an infeed without data.
    pub length: Option<usize>,
}

/// Everything that is constant while a bundle runs.
pub struct Engine {
    pub workspace: Arc<Workspace>,
    pub settings: EngineSettings,
    pub device: Device,
    pub tasks: TaskSequence,
    /// Whether a model is computed. Otherwise only transfers are simulated.
    pub is_computed: bool,
    /// Whether an op of the model has an F16 output.
    pub(super) computes_f16: bool,
    pub notes: Vec<String>,
    /// The entry of a stream that belongs to no feed is meaningless.
    pub(super) feed_slots: IdVec<StreamId, FeedSlot>,
    pub(super) feed_streams: IdVec<FeedSlot, FeedStream>,
    /// Host data that was already read, so that a replay neither reads nor stores it again.
    pub(super) cached_inputs: IdVec<StreamId, OnceLock<Array>>,
    /// In-memory copies of small infeeds. Only the first few slots have an entry.
    pub(super) cached_feeds: IdVec<FeedSlot, OnceLock<Tensor>>,
    /// Whether one value serves all batches and replicas.
    pub(super) is_shared: IdVec<TensorId, bool>,
    /// Absent if only transfers are simulated.
    pub(super) execution_plan: Option<ExecutionPlan>,
    /// Whether a tensor depends on weight updates that are not computed. Empty if none does.
    pub(super) update_dependents: IdVec<TensorId, bool>,
}

impl Engine {
    pub fn bundle(&self) -> &Bundle {
        &self.workspace.bundle
    }

    /// The model, if it is computed.
    pub fn bound_model(&self) -> Option<&BoundModel> {
        if self.is_computed {
            self.workspace.bound_model()
        } else {
            None
        }
    }

    /// The model's graph, if it is computed.
    pub fn graph(&self) -> Option<&Graph> {
        Some(&self.bound_model()?.plan.graph)
    }

    /// Returns the tensor that a stream writes or reads, if the model computes it.
    pub fn get_bound_tensor(&self, stream_id: StreamId) -> Option<TensorId> {
        let bound_model = self.bound_model()?;
        if !bound_model.covers_all_streams
            && self.bundle().streams[stream_id].kind == StreamKind::ParameterOut
        {
            return None;
        }
        bound_model.stream_tensors[stream_id]
    }

    /// Returns the batch count that the feed positions depend on, if the bundle has feeds.
    pub fn get_batches_per_step(&self) -> Option<Batches> {
        let has_feeds = !self.bundle().feeds.is_empty();
        has_feeds.then_some(self.workspace.batches)
    }

    /// Returns the number of elements that each stream of a feed transfers in one iteration.
    pub fn count_elements_per_iteration(&self) -> usize {
        self.tasks.batch_count * self.bundle().replica_count()
    }

    /// Whether the model computes everything that the bundle's program does, including updates.
    pub(super) fn computes_weights(&self) -> bool {
        self.bound_model()
            .is_some_and(|model| model.covers_all_streams)
    }

    /// Whether all outfeed elements of an iteration are retained, and not only the latest.
    pub(super) fn retains_outfeeds(&self) -> bool {
        self.settings.readback != ReadbackPolicy::Never
    }

    pub fn describe_mode(&self) -> &'static str {
        if self.is_computed {
            "computed"
        } else {
            "transfers only"
        }
    }

    /// Runs `work` on the kernels' thread pool, if a model is computed.
    pub fn run_in_pool<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        if self.is_computed {
            self.settings.execution_context.install(work)
        } else {
            work()
        }
    }
}
