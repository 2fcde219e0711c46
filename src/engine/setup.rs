//! Creates an engine for a workspace, and the state in which a run starts.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::device::Device;
use super::instance::{Engine, FeedStream};
use super::overflow::has_f16_output;
use super::settings::EngineSettings;
use super::state::{FeedState, State};
use super::task_sequence::TaskSequence;
use super::{compute, transfer, validity};
use crate::base::error::{Context, Result, invalid};
use crate::base::ids::{FeedSlot, IdVec, StreamId, TensorId};
use crate::base::text::quote;
use crate::bundle::{Bundle, Direction, StreamKind, StreamSource};
use crate::tensor::Array;
use crate::workspace::Workspace;
use crate::workspace::binding::BoundModel;

/// A step before the first program, such as attaching the device.
pub struct SetupStep {
    pub name: &'static str,
    pub detail: String,
}

fn require_executable(workspace: &Workspace) -> Result<()> {
    if let Some(error) = &workspace.compile_error {
        return Err(error.clone());
    }
    let bundle = &workspace.bundle;
    if !bundle.streams.is_empty() || bundle.has_metadata() {
        return Ok(());
    }
    let remedy = if bundle.model.is_some() {
        "Name data for the inputs after the model, or use `ipuscope compile MODEL.onnx -o DIR`"
    } else {
        "Name the directory or file that holds it"
    };
    Err(invalid!("there is no executable to run. {remedy}"))
}

fn has_usable_data(bundle: &Bundle, stream_id: StreamId, settings: &EngineSettings) -> bool {
    match &bundle.stream_sources.sources[stream_id] {
        StreamSource::Found { entry, tensor } => {
            let is_encrypted = bundle.entries[*entry].data.encrypted.is_some();
            let is_infeed = bundle.streams[stream_id].kind == StreamKind::Infeed;
            !(is_encrypted || is_infeed && tensor.shape[0] == 0)
        }
        StreamSource::Missing => settings.allow_missing,
        source => !matches!(source, StreamSource::Mismatched { .. }),
    }
}

/// Returns the reason why the workspace's model cannot be computed, if it has such a model.
fn find_disabled_reason(workspace: &Workspace, settings: &EngineSettings) -> Option<String> {
    let bound_model = match workspace.model.as_ref()? {
        Ok(bound_model) => bound_model,
        Err(error) => return Some(error.to_string()),
    };
    if let Some(mismatch) = bound_model.mismatches.first() {
        return Some(mismatch.message.clone());
    }
    let plan = &bound_model.plan;
    if let Err(error) = plan.graph.check_runnable() {
        return Some(error.to_string());
    }
    if let Err(error) = plan.create_schedule(workspace.batches.count / plan.accumulation_factor) {
        return Some(error.to_string());
    }
    let bundle = &workspace.bundle;
    for (stream_id, stream) in bundle.streams.iter_enumerated() {
        let is_bound = bound_model.stream_tensors[stream_id].is_some();
        if is_bound && !has_usable_data(bundle, stream_id, settings) {
            return Some(format!("{} has no usable data", quote(&stream.name)));
        }
    }
    None
}

fn list_feed_streams(bundle: &Bundle) -> IdVec<FeedSlot, FeedStream> {
    let mut feed_streams = IdVec::new();
    for feed in &bundle.feeds {
        // A stream without data stays aligned with the other streams of its feed.
        let mut stream_ids = feed.streams.clone();
        let common_length = stream_ids.find_map(|stream_id| bundle.get_feed_length(stream_id));
        for stream_id in feed.streams.clone() {
            let length = bundle.get_feed_length(stream_id).or(common_length);
            feed_streams.push(FeedStream {
                stream_id,
                length: length.filter(|&length| length > 0),
            });
        }
    }
    feed_streams
}

/// Loads the constants, and the initializers that no stream overwrites. Missing data is an error
/// only if the graph reads it.
fn load_stored_tensors(
    bundle: &Bundle,
    bound_model: &BoundModel,
) -> Result<IdVec<TensorId, Option<Array>>> {
    let mut streamed_tensors = HashSet::new();
    for (stream, tensor_id) in bundle.streams.iter().zip(&bound_model.stream_tensors) {
        if stream.direction == Direction::In
            && let Some(tensor_id) = tensor_id
        {
            streamed_tensors.insert(*tensor_id);
        }
    }
    let graph = &bound_model.plan.graph;
    let liveness = LazyCell::new(|| graph.analyze_liveness());
    let is_read = |tensor_id| {
        graph.outputs.contains(&tensor_id) || !liveness.get_consumers(tensor_id).is_empty()
    };
    let mut values = IdVec::from(vec![None; graph.tensors.len()]);
    for (tensor_id, tensor) in graph.tensors.iter_enumerated() {
        if !streamed_tensors.contains(&tensor_id)
            && let Some(data) = tensor.get_stored_data()
            && (data.check_available().is_ok() || is_read(tensor_id))
        {
            values[tensor_id] = Some(match &tensor.constant_value {
                Some(array) => array.clone(),
                None => data.load_array().with_context(|| quote(&tensor.name))?,
            });
        }
    }
    Ok(values)
}

impl Engine {
    /// Attaches a device. If the model cannot be computed, the engine simulates only transfers.
    pub fn new(workspace: Arc<Workspace>, mut settings: EngineSettings) -> Result<Self> {
        settings.execution_context.f16_overflow = workspace.get_f16_overflow();
        let bundle = &workspace.bundle;
        require_executable(&workspace)?;
        let device = Device::attach(bundle.ipu_count(), settings.device_id)?;
        let disabled_reason = find_disabled_reason(&workspace, &settings);
        let bound_model = match disabled_reason {
            Some(_) => None,
            None => workspace.bound_model(),
        };
        let plan = bound_model.map(|bound_model| &bound_model.plan);
        let tasks = TaskSequence::new(bundle, plan, workspace.batches.count, settings.readback)?;

        let feed_streams = list_feed_streams(bundle);
        let mut feed_slots = IdVec::from(vec![FeedSlot::default(); bundle.streams.len()]);
        for (slot, feed_stream) in feed_streams.iter_enumerated() {
            feed_slots[feed_stream.stream_id] = slot;
        }
        let cached_feed_count = feed_streams.len().min(transfer::MAX_CACHED_FEED_COUNT);

        let mut engine = Self {
            workspace: workspace.clone(),
            settings,
            device,
            tasks,
            is_computed: bound_model.is_some(),
            computes_f16: plan.is_some_and(|plan| has_f16_output(&plan.graph)),
            notes: Vec::new(),
            feed_slots,
            feed_streams,
            cached_inputs: IdVec::new(),
            cached_feeds: IdVec::from(vec![OnceLock::new(); cached_feed_count]),
            is_shared: IdVec::new(),
            execution_plan: None,
            update_dependents: IdVec::new(),
        };
        if let Some(bound_model) = bound_model {
            engine.prepare_model(bundle, bound_model)?;
        }
        engine.notes = engine.collect_notes(disabled_reason);
        Ok(engine)
    }

    fn prepare_model(&mut self, bundle: &Bundle, bound_model: &BoundModel) -> Result<()> {
        self.cached_inputs = IdVec::from(vec![OnceLock::new(); bundle.streams.len()]);
        self.is_shared = compute::find_shared_tensors(bundle, bound_model);
        self.execution_plan = Some(self.create_execution_plan(bound_model));
        if !self.settings.frozen_weights {
            self.update_dependents = validity::find_update_dependents(bundle, bound_model);
        }
        self.check_peak_memory()
            .with_context(|| "the model cannot be computed")
    }

    /// Returns the steps that precede the first program.
    pub fn list_setup_steps(&self) -> Vec<SetupStep> {
        let mut steps = vec![SetupStep {
            name: "attach",
            detail: self.device.describe(),
        }];
        if self.tasks.is_fused {
            for name in ["prepare", "deploy"] {
                steps.push(SetupStep {
                    name,
                    detail: String::new(),
                });
            }
        }
        steps
    }

    /// Returns the state before the first transfer.
    pub fn create_initial_state(&self) -> Result<State> {
        let shared = match self.bound_model() {
            Some(bound_model) => load_stored_tensors(self.bundle(), bound_model)?,
            None => IdVec::new(),
        };
        let tensor_count = shared.len();
        let feed_state = FeedState::new(self.bundle().replica_count());
        let mut state = State {
            cursor: self.tasks.find_first_cursor(self.settings.iteration_count),
            last_event: None,
            step_count: 0,
            iteration_count: self.settings.iteration_count,
            feeds: IdVec::from(vec![feed_state; self.feed_streams.len()]),
            shared_values: shared,
            frames: vec![None; self.count_frames() * tensor_count],
            last_writes: IdVec::from(vec![None; tensor_count]),
            outputs: HashMap::new(),
            host_edits: HashMap::new(),
            previous_weight: None,
            synchronized_iteration: None,
            unknown_results: HashSet::new(),
            overflow_count: 0,
            op_overflow: None,
        };
        if self.starts_with_valid_weights() {
            self.mark_synchronized(&mut state);
        }
        if let Some(checkpoint) = self.workspace.start_checkpoint() {
            self.restore_positions(&mut state, checkpoint);
        }
        Ok(state)
    }
}
