//! Runs one op on every replica.

use super::collectives::combine_replicas;
use super::instance::Engine;
use super::state::{BatchPosition, Event, State};
use super::transfer::generate_seed;
use crate::base::error::{Result, ensure};
use crate::base::ids::{IdVec, OpId, ReplicaId, TensorId, iter_ids};
use crate::bundle::{Bundle, Direction, StreamKind};
use crate::ir::graph::Graph;
use crate::ir::op::{Op, OpKind};
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::overflow::{OverflowLog, RoundedArray};
use crate::ops::printout::has_printout;
use crate::ops::{ExecutionContext, ExecutionPlan, F16Overflow, Registry, Retention, ValueStore};
use crate::tensor::{Array, Dtype};
use crate::workspace::binding::BoundModel;

/// Returns for each tensor whether one value serves all batches and replicas.
pub(super) fn find_shared_tensors(
    bundle: &Bundle,
    bound_model: &BoundModel,
) -> IdVec<TensorId, bool> {
    let tensors = &bound_model.plan.graph.tensors;
    let mut is_shared: IdVec<TensorId, bool> = tensors
        .iter()
        .map(|tensor| !matches!(tensor.origin, TensorOrigin::Computed))
        .collect();
    for stream_id in bundle.iter_streams_of_kind(StreamKind::Infeed) {
        if let Some(tensor_id) = bound_model.stream_tensors[stream_id] {
            is_shared[tensor_id] = false;
        }
    }
    for op in &bound_model.plan.graph.ops {
        if op.is_optimizer_copy() {
            for tensor_id in op.iter_outputs() {
                is_shared[tensor_id] = true;
            }
        }
    }
    is_shared
}

/// Runs an optimizer-tensor copy, whose inputs and outputs are shared.
pub(super) fn copy_shared_values(state: &mut State, op: &Op) {
    for (input, output) in op.iter_inputs().zip(op.iter_outputs()) {
        state.shared_values[output] = state.shared_values[input].clone();
    }
}

fn add_slices<T: Copy>(left: &[T], right: &[T], add: impl Fn(T, T) -> T) -> Vec<T> {
    left.iter().zip(right).map(|(&x, &y)| add(x, y)).collect()
}

/// Adds two arrays of the same type elementwise. Integers wrap around.
pub fn add_arrays(left: &Array, right: &Array, mode: F16Overflow) -> Result<RoundedArray> {
    ensure!(
        left.ty() == right.ty(),
        "{} and {} cannot be summed",
        left.ty(),
        right.ty()
    );
    let ty = left.ty().clone();
    let total = if ty.dtype == Dtype::F64 {
        Array::new(
            ty,
            add_slices::<f64>(left.values(), right.values(), |x, y| x + y),
        )
    } else if ty.dtype.is_float() {
        Array::new(
            ty,
            add_slices::<f32>(left.values(), right.values(), |x, y| x + y),
        )
    } else {
        Array::new(
            ty,
            add_slices(left.values(), right.values(), i64::wrapping_add),
        )
    };
    Ok(RoundedArray::new(total, mode))
}

/// The values of one batch on one replica.
struct Frame<'a> {
    engine: &'a Engine,
    state: &'a mut State,
    position: BatchPosition,
    replica: ReplicaId,
    context: &'a ExecutionContext,
}

impl ValueStore for Frame<'_> {
    fn get_value(&self, tensor_id: TensorId) -> Option<&Array> {
        let batch = self.position.batch;
        self.engine
            .get_value(self.state, tensor_id, batch, self.replica)
    }

    fn set_value(&mut self, tensor_id: TensorId, value: Option<Array>) {
        if value.is_some() {
            self.state.last_writes[tensor_id] = Some(self.position);
        }
        let batch = self.position.batch;
        let value_index = self.engine.get_value_index(tensor_id, batch, self.replica);
        self.state.frames[value_index] = value;
    }
}

impl Frame<'_> {
    fn require_value(&self, tensor_id: TensorId, replica: ReplicaId) -> Result<&Array> {
        let batch = self.position.batch;
        self.engine
            .require_value(self.state, tensor_id, batch, replica)
    }

    /// Returns the op's outputs for this frame.
    fn evaluate_op(&self, plan: &ExecutionPlan, graph: &Graph, op_id: OpId) -> Result<Vec<Array>> {
        let op = &graph.ops[op_id];
        match op.kind {
            OpKind::Copy(_) => self.copy_inputs(op),
            OpKind::AllReduce => Ok(vec![self.sum_over_replicas(graph, op)?]),
            OpKind::Accumulate => Ok(vec![self.accumulate_gradient(graph, op)?]),
            OpKind::RandomSeed => Ok(vec![self.advance_seed(op)?]),
            _ => plan.evaluate_or_defer_step(graph, op_id, self, self.context),
        }
    }

    fn copy_inputs(&self, op: &Op) -> Result<Vec<Array>> {
        op.iter_inputs()
            .map(|tensor_id| self.require_value(tensor_id, self.replica).cloned())
            .collect()
    }

    /// Returns the value of this replica's seed stream, plus the op's batch count.
    fn advance_seed(&self, op: &Op) -> Result<Array> {
        let input_id = op.iter_inputs().next().unwrap_or_default();
        let batch_count = self.require_value(input_id, self.replica)?.values::<i64>()[0];
        let seed = generate_seed(self.replica).cast_signed();
        Array::from_i64(&[], vec![seed.wrapping_add(batch_count)])
    }

    /// Adds two terms of the sum that `op` computes, and records the F16 overflows.
    fn add_terms(&self, graph: &Graph, op: &Op, left: &Array, right: &Array) -> Result<Array> {
        let total = add_arrays(left, right, self.context.f16_overflow)?;
        let output_id = op.iter_outputs().next().unwrap_or_default();
        let overflows = total.create_log(&op.node, &graph[output_id].name);
        self.context.record_overflows(overflows);
        Ok(total.array)
    }

    fn sum_over_replicas(&self, graph: &Graph, op: &Op) -> Result<Array> {
        let input_id = op.iter_inputs().next().unwrap_or_default();
        let mut total = self.require_value(input_id, ReplicaId::default())?.clone();
        for replica in iter_ids::<ReplicaId>(self.engine.bundle().replica_count()).skip(1) {
            total = self.add_terms(graph, op, &total, self.require_value(input_id, replica)?)?;
        }
        Ok(total)
    }

    /// Adds the op's input to its output of the previous batch, unless an update starts here.
    fn accumulate_gradient(&self, graph: &Graph, op: &Op) -> Result<Array> {
        let engine = self.engine;
        let batch = self.position.batch;
        let input_id = op.iter_inputs().next().unwrap_or_default();
        let gradient = self.require_value(input_id, self.replica)?;
        if batch.is_multiple_of(engine.tasks.batches_per_update) {
            return Ok(gradient.clone());
        }
        let output_id = op.iter_outputs().next().unwrap_or_default();
        let previous_total =
            engine.require_value(self.state, output_id, batch - 1, self.replica)?;
        self.add_terms(graph, op, previous_total, gradient)
    }

    fn replace_weight(&mut self, weight_id: TensorId, value: Option<Array>) {
        let previous_weight = std::mem::replace(&mut self.state.shared_values[weight_id], value);
        if self.engine.settings.retains_all_values {
            self.state.previous_weight = previous_weight;
        }
    }
}

impl Engine {
    pub(super) fn create_execution_plan(&self, bound_model: &BoundModel) -> ExecutionPlan {
        let graph = &bound_model.plan.graph;
        if self.settings.retains_all_values {
            return ExecutionPlan::new(graph, Retention::All, &Registry);
        }
        let mut retained: Vec<TensorId> = graph
            .tensor_ids()
            .filter(|&tensor_id| self.is_shared[tensor_id])
            .collect();
        for op in &graph.ops {
            if op.kind == OpKind::Accumulate {
                retained.extend(op.iter_outputs());
            }
        }
        for (stream_id, stream) in self.bundle().streams.iter_enumerated() {
            if stream.direction == Direction::Out
                && let Some(tensor_id) = bound_model.stream_tensors[stream_id]
            {
                retained.push(tensor_id);
            }
        }
        let mut plan = ExecutionPlan::new(graph, Retention::Outputs(retained), &Registry);
        if self.settings.fuses_ops {
            plan.fuse_ops(graph);
        }
        plan
    }

    /// Returns how often one step computes `op`: once if all replicas have the same outputs.
    pub fn count_evaluations(&self, op: &Op) -> usize {
        match op.kind {
            OpKind::AllReduce | OpKind::Optimizer | OpKind::Update(_) => 1,
            _ => self.bundle().replica_count(),
        }
    }

    pub(super) fn run_op(
        &self,
        state: &mut State,
        op_id: OpId,
        event: &Event,
        print: &mut dyn FnMut(&str),
    ) -> Result<()> {
        let (Some(graph), Some(execution_plan)) = (self.graph(), &self.execution_plan) else {
            return Ok(());
        };
        let op = &graph.ops[op_id];
        if op.is_optimizer_copy() {
            copy_shared_values(state, op);
            return Ok(());
        }
        let position = BatchPosition {
            iteration: event.cursor.iteration,
            batch: event.batch.unwrap_or(0),
        };
        if self.is_skipped(state, event) {
            self.mark_outputs_unknown(state, op, position);
            return Ok(());
        }
        let mut context = self.settings.execution_context.with_overflow_log();
        if has_printout(&op.node) {
            context.start_printout_log();
        }
        let mut frame = Frame {
            engine: self,
            state,
            position,
            replica: ReplicaId::default(),
            context: &context,
        };

        // Nothing is stored until every replica has its outputs, so a failed op changes nothing.
        let replica_count = self.bundle().replica_count();
        let evaluation_count = self.count_evaluations(op);
        let mut replica_outputs: Vec<Vec<Array>> = Vec::with_capacity(replica_count);
        let mut overflows = OverflowLog::default();
        let mut first_replica = None;
        for replica in iter_ids::<ReplicaId>(replica_count) {
            frame.replica = replica;
            let outputs = if replica.index() >= evaluation_count {
                replica_outputs[0].clone()
            } else {
                let result = frame.evaluate_op(execution_plan, graph, op_id);
                for printout in context.take_printouts() {
                    print(&printout.format_line((replica_count > 1).then_some(replica)));
                }
                result?
            };
            replica_outputs.push(outputs);
            if let Some(log) = context.take_overflows() {
                overflows.append(log);
                first_replica.get_or_insert(replica);
            }
        }
        combine_replicas(op, &mut replica_outputs, |array, replica| {
            let rounded = RoundedArray::new(array, context.f16_overflow);
            let output_id = op.iter_outputs().next().unwrap_or_default();
            if let Some(log) = rounded.create_log(&op.node, &graph[output_id].name) {
                overflows.append(log);
                first_replica.get_or_insert(replica);
            }
            rounded.array
        })?;
        frame
            .state
            .record_overflows(overflows, first_replica.unwrap_or_default());

        if let OpKind::Update(weight_id) = op.kind {
            frame.replace_weight(weight_id, replica_outputs[0].first().cloned());
        }
        for (replica, outputs) in iter_ids::<ReplicaId>(replica_count).zip(replica_outputs) {
            frame.replica = replica;
            execution_plan.commit_step(graph, op_id, outputs, &mut frame);
        }
        Ok(())
    }

    fn mark_outputs_unknown(&self, state: &mut State, op: &Op, position: BatchPosition) {
        for tensor_id in op.iter_outputs() {
            for replica in iter_ids::<ReplicaId>(self.bundle().replica_count()) {
                self.write_value(state, tensor_id, position, replica, None);
            }
        }
    }
}
