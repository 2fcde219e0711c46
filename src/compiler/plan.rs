//! A model that is ready to run: typed, placed, with its backward pass and its copies.

use super::ipu::schedule::Schedule;
use super::options::{Phases, PlanOptions};
use super::passes::backward::format_gradient_name;
use super::passes::context::{Hop, PassContext, ResultTensor, WeightGradient};
use super::passes::sequence::run_passes;
use crate::base::error::{Error, PlacementRule, Result};
use crate::base::ids::{IdVec, StageId, TensorId};
use crate::ir::copy::{Ipu, IpuCopy};
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;

/// When a copy runs.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyPriority {
    /// As late as it can.
    Lowest,
    /// Like any other op of its phase.
    Normal,
    /// After the other ops of its source's phase.
    EndOfPhase,
}

pub struct Plan {
    pub graph: Graph,
    /// The number of IPUs of one replica.
    pub ipu_count: usize,
    pub is_pipelined: bool,
    /// With phases, the ops are sorted by their `phase`.
    pub phases: Option<Phases>,
    /// The IPU of each stage, backward stages included. Without a pipeline there is one stage.
    pub stage_ipus: IdVec<StageId, Ipu>,
    pub forward_stage_count: usize,
    /// The IPU that holds each tensor; `None` if no op produces or consumes it.
    pub owner_ipus: IdVec<TensorId, Option<Ipu>>,
    pub hops: Vec<Hop>,
    /// The tensors that return to the host after each batch.
    pub results: Vec<ResultTensor>,
    pub gradients: Vec<WeightGradient>,
    /// The number of batches whose gradients are summed for one update.
    pub accumulation_factor: usize,
    pub notes: Vec<String>,
}

impl Plan {
    /// Runs every pass. A model with ops that cannot run still gets a plan, unless it is trained.
    pub fn new(mut graph: Graph, options: &PlanOptions, replica_count: usize) -> Result<Self> {
        let mut context = PassContext::new(options, replica_count);
        run_passes(&mut graph, &mut context)?;
        let last_ipu = graph.ops.iter().map(|op| op.ipu).max().unwrap_or_default();
        Ok(Self {
            graph,
            ipu_count: last_ipu.0 + 1,
            is_pipelined: options.pipeline,
            phases: options.phases,
            stage_ipus: context.stage_ipus,
            forward_stage_count: context.forward_stage_count,
            owner_ipus: context.owner_ipus,
            hops: context.hops,
            results: context.results,
            gradients: context.gradients,
            accumulation_factor: options
                .training
                .as_ref()
                .map_or(1, |training| training.accumulate),
            notes: context.notes,
        })
    }

    /// Returns the schedule of one fill and flush. Fails if the batches cannot fill the pipeline.
    pub fn create_schedule(&self, batches_per_step: usize) -> Result<Schedule> {
        let is_accumulating = self.accumulation_factor > 1;
        let batch_count = if is_accumulating {
            self.accumulation_factor
        } else {
            batches_per_step
        };
        let stage_count = self.stage_ipus.len();
        if batch_count < stage_count {
            let flag = if is_accumulating {
                "--accumulate"
            } else {
                "--batches-per-step"
            };
            let message = format!(
                "a pipeline of {stage_count} stages needs at least {stage_count} batches to fill, \
                 and has {batch_count}. Raise {flag}"
            );
            return Err(Error::placement(PlacementRule::TooFewBatches, message));
        }
        Ok(Schedule {
            stage_count,
            batch_count,
        })
    }

    /// Returns the lowest number of batches per step that fills the pipeline.
    pub fn get_min_batch_count(&self) -> usize {
        if self.accumulation_factor > 1 {
            1
        } else {
            self.stage_ipus.len()
        }
    }

    /// Iterates over the weight of each update op: trained weights, running statistics, and the
    /// initializers that a CopyVarUpdate writes.
    pub fn iter_updated_weights(&self) -> impl Iterator<Item = TensorId> {
        self.graph.ops.iter().filter_map(|op| match op.kind {
            OpKind::Update(weight) => Some(weight),
            _ => None,
        })
    }

    /// Returns the gradient of the loss with respect to a tensor. It is that of one batch on one
    /// replica, before any accumulation.
    pub fn find_gradient(&self, tensor_id: TensorId) -> Option<TensorId> {
        let name = format_gradient_name(&self.graph, tensor_id);
        self.graph.find_tensor(&name)
    }

    pub fn is_training(&self) -> bool {
        !self.gradients.is_empty()
    }

    /// Returns the number of execution phases, backward ones included, if there are any.
    pub fn count_phases(&self) -> Option<usize> {
        let forward_count = self.phases?.count;
        Some(if self.gradients.is_empty() {
            forward_count
        } else {
            2 * forward_count - 1
        })
    }

    pub fn get_copy_priority(&self, copy: &IpuCopy) -> CopyPriority {
        match (self.phases, copy.source_range()) {
            (Some(phases), Ok((_, source))) if !copy.copies_optimizer_tensors() => {
                if phases.is_between_phases(source, copy.destination) {
                    CopyPriority::EndOfPhase
                } else {
                    CopyPriority::Normal
                }
            }
            _ => CopyPriority::Lowest,
        }
    }

    /// Returns a label such as `fwd 0`, `fwd+bwd 2` or `bwd 1`.
    pub fn format_stage_name(&self, stage: StageId) -> String {
        let stage_index = stage.index();
        let last_forward_index = self.forward_stage_count - 1;
        if self.gradients.is_empty() || stage_index < last_forward_index {
            format!("fwd {stage}")
        } else if stage_index == last_forward_index {
            format!("fwd+bwd {stage}")
        } else {
            format!("bwd {}", self.stage_ipus.len() - 1 - stage_index)
        }
    }
}
