//! Tests each step for a NaN, an infinity or an F16 overflow that should stop the run.

use std::sync::OnceLock;

use super::masks;
use super::op_analysis::{OpExecution, Term};
use super::report::NonFinite;
use crate::base::error::Result;
use crate::base::ids::{IdVec, OpId, ReplicaId, StreamId, TensorId, iter_ids};
use crate::base::progress::Progress;
use crate::bundle::Direction;
use crate::engine::Engine;
use crate::engine::inspect::InspectionTarget;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Task;
use crate::ir::op::OpKind;
use crate::ops::ReplicaReduction;
use crate::tensor::analysis::stats::RangeStats;

#[derive(Default)]
pub struct NanDetector {
    masked_tensors: OnceLock<IdVec<TensorId, bool>>,
    /// The step of the first report. After it, values that are only propagated are not reported.
    pub first_report_step: Option<u64>,
}

impl NanDetector {
    /// Tests the step `event`, which led to `state`.
    pub fn check_step(
        &mut self,
        engine: &Engine,
        state: &State,
        event: &Event,
    ) -> Result<Option<NonFinite>> {
        let mut report = None;
        match event.task {
            Task::Transfer { stream, replica } => {
                report = self.check_transfer(engine, state, stream, replica)?;
            }
            Task::Op(op_id) => {
                let batch = event.batch.unwrap_or(0);
                for replica in iter_ids::<ReplicaId>(engine.bundle().replica_count()) {
                    report = self.check_op(engine, state, op_id, batch, replica)?;
                    if report.is_some() {
                        break;
                    }
                }
            }
            Task::Idle => {}
        }
        if report.is_some() {
            self.first_report_step.get_or_insert(state.step_count);
        }
        Ok(report)
    }

    pub fn discard_after(&mut self, step_count: u64) {
        self.first_report_step.take_if(|step| *step > step_count);
    }

    fn is_masked(&self, engine: &Engine, tensor_id: TensorId) -> bool {
        let Some(bound_model) = engine.bound_model() else {
            return false;
        };
        self.masked_tensors
            .get_or_init(|| masks::find_masked_tensors(bound_model))[tensor_id]
    }

    /// Whether the non-finite values of a stream are those of a mask in the model.
    fn is_masked_stream(&self, engine: &Engine, stream_id: StreamId, stats: &RangeStats) -> bool {
        if engine.bundle().streams[stream_id].direction == Direction::In {
            let bound_model = engine.workspace.bound_model();
            return bound_model.is_some_and(|model| model.is_embedded_mask(stream_id, stats));
        }
        let tensor_id = engine.get_bound_tensor(stream_id);
        stats.nan_count == 0 && tensor_id.is_some_and(|tensor_id| self.is_masked(engine, tensor_id))
    }

    fn check_transfer(
        &self,
        engine: &Engine,
        state: &State,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> Result<Option<NonFinite>> {
        let stream = &engine.bundle().streams[stream_id];
        let can_only_repeat_report =
            stream.direction == Direction::Out && self.first_report_step.is_some();
        if !stream.ty.dtype.is_float() || can_only_repeat_report {
            return Ok(None);
        }
        let target = InspectionTarget::Stream(stream_id);
        let Some(tensor) = engine.inspect_value(state, target, replica)?.tensor else {
            return Ok(None);
        };
        let progress = Progress::default();
        let stats = tensor.compute_range_stats(&progress)?;
        if stats.nan_count + stats.infinite_count == 0
            || self.is_masked_stream(engine, stream_id, &stats)
        {
            return Ok(None);
        }
        let first_index = if stats.nan_count > 0 {
            tensor.find_index(0, &progress, f64::is_nan)?
        } else {
            tensor.find_index(0, &progress, f64::is_infinite)?
        };
        NonFinite::new(&stream.name, &tensor, first_index.unwrap_or(0), replica).map(Some)
    }

    fn check_op(
        &self,
        engine: &Engine,
        state: &State,
        op_id: OpId,
        batch: usize,
        replica: ReplicaId,
    ) -> Result<Option<NonFinite>> {
        let Some(graph) = engine.graph() else {
            return Ok(None);
        };
        let op = &graph.ops[op_id];
        let get_value = |tensor_id: TensorId| {
            if op.kind == OpKind::Update(tensor_id) {
                state.previous_weight.as_ref()
            } else {
                engine.get_value(state, tensor_id, batch, replica)
            }
        };
        let mode = engine.settings.execution_context.f16_overflow;
        let mut execution = OpExecution::new(graph, op, replica, mode, &get_value);
        if (op.kind == OpKind::AllReduce || ReplicaReduction::from_node(&op.node).is_some())
            && let Some(tensor_id) = op.iter_inputs().next()
        {
            for other_replica in iter_ids::<ReplicaId>(engine.bundle().replica_count()) {
                if other_replica != replica
                    && let Some(array) = engine.get_value(state, tensor_id, batch, other_replica)
                {
                    execution.other_terms.push(Term { tensor_id, array });
                }
            }
        }
        if let Some(overflow) = state.get_step_overflow()
            && overflow.replica == replica
        {
            let mut origin = execution.describe_overflow(&overflow.first)?;
            origin.overflow_count = overflow.count;
            return Ok(Some(origin));
        }
        let is_first_report = self.first_report_step.is_none();
        // An accumulator holds earlier batches, whose non-finite values were already reported.
        if (is_first_report || op.kind != OpKind::Accumulate)
            && let Some(origin) = execution.find_origin()?
        {
            return Ok(Some(origin));
        }
        if !is_first_report {
            return Ok(None);
        }
        execution.find_inherited(&|tensor_id| self.is_masked(engine, tensor_id))
    }
}
