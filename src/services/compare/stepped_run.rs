//! Steps one side's engine, and returns the operands of each op and each result.

use std::collections::HashMap;
use std::sync::Arc;

use super::program::Program;
use super::stored_tensors::{StoredTensor, take_stored_tensors};
use crate::base::error::{Result, invalid};
use crate::base::ids::{IdVec, OpId, ReplicaId, StageId, StreamId, TensorId, iter_ids};
use crate::base::text::quote;
use crate::bundle::StreamKind;
use crate::bundle::checkpoint::Checkpoint;
use crate::compiler::plan::Plan;
use crate::engine::state::State;
use crate::engine::task_sequence::{ReadbackPolicy, Task};
use crate::engine::{Engine, EngineSettings};
use crate::formats::{NamedTensor, Role};
use crate::ops::{ExecutionContext, F16Overflow};
use crate::services::planned_workspace::create_workspace;
use crate::tensor::{Array, Dtype, Tensor};
use crate::workspace::stream_metadata::INPUT_HANDLE_PREFIX;

/// What a step computes or transfers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Site {
    Op(OpId),
    /// The result with this index in the plan. Its step has the value as its only output.
    Result(usize),
}

/// The values of a step on one replica.
pub struct Operands {
    /// The index of the feed element: `batch * replica_count + replica`. Two sides with different
    /// replica counts correspond by it.
    pub element: usize,
    pub inputs: Vec<Option<Array>>,
    pub outputs: Vec<Option<Array>>,
}

pub struct Step {
    pub site: Site,
    /// Counted from the start of the run.
    pub batch: usize,
    pub replicas: Vec<Operands>,
}

pub struct SteppedRun {
    engine: Engine,
    state: State,
    releases: IdVec<OpId, Vec<TensorId>>,
    stored_tensors: HashMap<TensorId, StoredTensor>,
    result_indices: HashMap<StreamId, usize>,
    /// The batch that each pipeline stage is processing.
    stage_batches: IdVec<StageId, usize>,
    batch_count: usize,
}

impl SteppedRun {
    /// Prepares a run of the first `element_count` feed elements.
    pub fn new(
        program: &Program,
        element_count: usize,
        context: &ExecutionContext,
    ) -> Result<Self> {
        let mut plan = program.create_plan()?;
        let stored_tensors = take_stored_tensors(&mut plan);
        let stage_batches = vec![0; plan.stage_ipus.len()].into();
        let mut start = Checkpoint::default();
        let feeds = create_feeds(program, &plan, &mut start)?;
        let iteration_length = program.iteration_batch_count;
        let mut workspace = create_workspace(plan, feeds, program.replica_count, iteration_length)?;
        workspace.options.f16_overflow = Some(program.f16_overflow);
        let batch_count = element_count.div_ceil(program.replica_count);
        let settings = EngineSettings {
            iteration_count: batch_count.div_ceil(iteration_length) as u64,
            readback: ReadbackPolicy::Never,
            retains_all_values: false,
            execution_context: context.clone(),
            ..EngineSettings::default()
        };
        let mut engine = Engine::new(Arc::new(workspace), settings)?;
        if !engine.is_computed {
            return Err(invalid!("{}", engine.notes.join(". ")));
        }
        let releases = engine.take_releases();
        let mut state = engine.create_initial_state()?;
        engine.restore_positions(&mut state, &start);
        let outfeed_ids = engine.bundle().iter_streams_of_kind(StreamKind::Outfeed);
        Ok(Self {
            result_indices: outfeed_ids.zip(0..).collect(),
            engine,
            state,
            releases,
            stored_tensors,
            stage_batches,
            batch_count,
        })
    }

    pub fn get_plan(&self) -> &Plan {
        let bound_model = self.engine.bound_model();
        &bound_model
            .expect("`new` checks that the model is computed")
            .plan
    }

    pub fn has_dtype(&self, dtype: Dtype) -> bool {
        let tensors = &self.get_plan().graph.tensors;
        tensors
            .iter()
            .flat_map(|tensor| &tensor.ty)
            .any(|ty| ty.dtype == dtype)
    }

    pub fn get_f16_overflow(&self) -> F16Overflow {
        self.engine.workspace.get_f16_overflow()
    }

    fn get_replica_count(&self) -> usize {
        self.engine.bundle().replica_count()
    }

    /// Returns the tensors that no op reads after `op_id`.
    pub fn get_releases(&self, op_id: OpId) -> &[TensorId] {
        &self.releases[op_id]
    }

    /// Returns the first feed element that has not passed all stages.
    pub fn get_oldest_element(&self) -> usize {
        self.stage_batches
            .last()
            .map_or(0, |batch| batch * self.get_replica_count())
    }

    /// Whether no later step is at `site` and has the feed element `element`.
    pub fn has_passed(&self, site: Site, element: usize) -> bool {
        let stage = match site {
            Site::Op(op_id) => self.get_plan().graph.ops[op_id].stage,
            Site::Result(_) => StageId::new(self.stage_batches.len() - 1),
        };
        self.stage_batches[stage] > element / self.get_replica_count()
    }

    /// Runs up to and including the next op or result. Returns `None` after the last batch.
    pub fn run_step(&mut self) -> Result<Option<Step>> {
        while !self.state.is_finished() {
            let Some(pending) = self.engine.get_pending_task(&self.state) else {
                self.engine.step(&mut self.state)?;
                continue;
            };
            let cursor = self.state.cursor;
            let batch = cursor.iteration as usize * self.engine.tasks.batch_count + pending.batch;
            self.stage_batches[cursor.stage] = batch;
            if self.stage_batches.last() >= Some(&self.batch_count) {
                break;
            }
            let step = match pending.task {
                Task::Op(op_id) => Some(self.run_op(op_id, batch)?),
                Task::Transfer { stream, replica } => self.run_transfer(stream, replica, batch)?,
                Task::Idle => self.engine.step(&mut self.state).map(|_| None)?,
            };
            // A pipeline starts later batches before it finishes the last one that is compared.
            if step.is_some() && batch < self.batch_count {
                return Ok(step);
            }
        }
        Ok(None)
    }

    /// Returns the outputs of an op that has a kernel, for other inputs than those of the run.
    pub fn evaluate_op(&self, op_id: OpId, inputs: &[Option<Array>]) -> Result<Vec<Array>> {
        let mut inputs = inputs.to_vec();
        if let Some(table) = self.find_lookup_table(op_id) {
            inputs[0] = Some(table.load_rows(inputs.get(1).into_iter().flatten())?);
        }
        self.engine.evaluate_on_inputs(op_id, &inputs)
    }

    /// Returns all values of a weight or a constant that no op updates, if the model has them.
    pub fn load_stored_tensor(&self, tensor_id: TensorId) -> Result<Option<Array>> {
        if let Some(stored) = self.stored_tensors.get(&tensor_id) {
            return stored.load_all().map(Some);
        }
        let data = self.get_plan().graph[tensor_id].get_stored_data();
        data.map(Tensor::load_array).transpose()
    }

    fn find_lookup_table(&self, op_id: OpId) -> Option<&StoredTensor> {
        let tensor_id = (*self.get_plan().graph.ops[op_id].inputs.first()?)?;
        let stored = self.stored_tensors.get(&tensor_id)?;
        stored.is_lookup_table.then_some(stored)
    }

    fn read_values(
        &self,
        tensor_ids: &[Option<TensorId>],
        batch: usize,
        replica: ReplicaId,
    ) -> Vec<Option<Array>> {
        let batch = batch % self.engine.tasks.batch_count;
        let read_value = |tensor_id: &Option<TensorId>| {
            let value = self
                .engine
                .get_value(&self.state, (*tensor_id)?, batch, replica);
            value.cloned()
        };
        tensor_ids.iter().map(read_value).collect()
    }

    fn run_transfer(
        &mut self,
        stream_id: StreamId,
        replica: ReplicaId,
        batch: usize,
    ) -> Result<Option<Step>> {
        self.engine.step(&mut self.state)?;
        let Some(&result_index) = self.result_indices.get(&stream_id) else {
            return Ok(None);
        };
        let tensor_id = self.engine.get_bound_tensor(stream_id);
        let operands = Operands {
            element: batch * self.get_replica_count() + replica.index(),
            inputs: Vec::new(),
            outputs: self.read_values(&[tensor_id], batch, replica),
        };
        Ok(Some(Step {
            site: Site::Result(result_index),
            batch,
            replicas: vec![operands],
        }))
    }

    fn run_op(&mut self, op_id: OpId, batch: usize) -> Result<Step> {
        let input_ids = self.get_plan().graph.ops[op_id].inputs.clone();
        let replica_ids = iter_ids::<ReplicaId>(self.get_replica_count());
        self.load_stored_inputs(&input_ids, batch)?;
        let mut replicas = Vec::new();
        for replica in replica_ids.clone() {
            replicas.push(Operands {
                element: batch * self.get_replica_count() + replica.index(),
                inputs: self.read_values(&input_ids, batch, replica),
                outputs: Vec::new(),
            });
        }
        self.engine.step(&mut self.state)?;
        let output_ids = &self.get_plan().graph.ops[op_id].outputs;
        for (replica, operands) in replica_ids.zip(&mut replicas) {
            operands.outputs = self.read_values(output_ids, batch, replica);
        }

        let iteration_batch = batch % self.engine.tasks.batch_count;
        for &tensor_id in &self.releases[op_id] {
            self.engine
                .release_value(&mut self.state, tensor_id, iteration_batch);
        }
        let is_last_batch = batch + 1 == self.batch_count;
        for tensor_id in input_ids.into_iter().flatten() {
            if let Some(stored) = self.stored_tensors.get(&tensor_id)
                && (stored.is_lookup_table || is_last_batch && stored.last_consumer == Some(op_id))
            {
                self.state.shared_values[tensor_id] = None;
            }
        }
        Ok(Step {
            site: Site::Op(op_id),
            batch,
            replicas,
        })
    }

    fn load_stored_inputs(&mut self, input_ids: &[Option<TensorId>], batch: usize) -> Result<()> {
        for &tensor_id in input_ids.iter().flatten() {
            let Some(stored) = self.stored_tensors.get(&tensor_id) else {
                continue;
            };
            if stored.is_lookup_table {
                let mut indices = Vec::new();
                for replica in iter_ids::<ReplicaId>(self.get_replica_count()) {
                    indices.extend(self.read_values(&input_ids[1..], batch, replica));
                }
                let table = stored.load_rows(indices.iter().flatten())?;
                self.state.shared_values[tensor_id] = Some(table);
            } else if self.state.shared_values[tensor_id].is_none() {
                self.state.shared_values[tensor_id] = Some(stored.load_all()?);
            }
        }
        Ok(())
    }
}

/// Converts each feed to its input's dtype, and records its first element in `start`.
fn create_feeds(
    program: &Program,
    plan: &Plan,
    start: &mut Checkpoint,
) -> Result<Vec<NamedTensor>> {
    let mut feeds = Vec::new();
    for &tensor_id in &plan.graph.inputs {
        let tensor = &plan.graph[tensor_id];
        let (Some(feed), Some(ty)) = (program.feeds.get(&tensor.name), &tensor.ty) else {
            return Err(invalid!("the input {} has no data", quote(&tensor.name)));
        };
        let handle = format!("{INPUT_HANDLE_PREFIX}{}", tensor.name);
        start.positions.insert(handle, feed.start_index as i64);
        let elements = feed.elements.convert_to(ty.dtype, !ty.dtype.is_float());
        feeds.push(NamedTensor {
            role: Role::Infeed,
            is_feed: true,
            ..NamedTensor::new(&tensor.name, elements)
        });
    }
    Ok(feeds)
}
