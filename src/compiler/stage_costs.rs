//! The work of each stage or phase of a plan, and the utilisation that it allows. These are counts
//! from shapes, and not timings.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::ipu::schedule::Schedule;
use super::passes::optimizer_state::is_optimizer_tensor_name;
use super::plan::Plan;
use crate::base::ids::TensorId;
use crate::ir::copy::Ipu;
use crate::ir::op::{Op, OpKind, STAGE_ATTRIBUTE};
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::cost::count_op_flops;
use crate::ops::flops::sum_counts;

pub const COST_SCOPE: &str = "Costs are counts from shapes, not hardware timings.";

/// Formats a count that may be unknown, such as `1.2 G` or `?`.
pub fn format_known(count: Option<u64>, format: fn(u64) -> String) -> String {
    count.map_or("?".into(), format)
}

/// The work of some ops of one IPU, for one batch. A count is `None` if a part of it is unknown.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    pub ipu: Ipu,
    pub flops: Option<u64>,
    /// The size of the initializers.
    pub parameter_bytes: u64,
    /// The bytes that are sent to other IPUs.
    pub copy_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct StageCost {
    pub stage: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct PhaseCost {
    pub phase: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

impl Cost {
    fn new(ipu: Ipu) -> Self {
        Self {
            ipu,
            flops: Some(0),
            parameter_bytes: 0,
            copy_bytes: Some(0),
        }
    }

    /// Returns the FLOPs as a fraction of `reference_flops`, if both are known.
    pub fn compute_flop_fraction(&self, reference_flops: Option<u64>) -> Option<f64> {
        Some(self.flops? as f64 / reference_flops?.max(1) as f64)
    }

    fn add_flops(&mut self, plan: &Plan, op: &Op) {
        self.flops = sum_counts([self.flops, count_op_flops(&plan.graph, op)]);
    }

    fn add_copy(&mut self, plan: &Plan, tensor_id: TensorId) {
        let byte_count = plan.graph[tensor_id].ty.as_ref().map(|ty| ty.count_bytes());
        self.copy_bytes = sum_counts([self.copy_bytes, byte_count]);
    }

    /// Does nothing unless the tensor is an initializer of the model.
    fn add_parameter(&mut self, plan: &Plan, tensor_id: TensorId) {
        let tensor = &plan.graph[tensor_id];
        if let (TensorOrigin::Initializer(_), Some(ty)) = (&tensor.origin, &tensor.ty)
            && !is_optimizer_tensor_name(&tensor.name)
        {
            self.parameter_bytes = self.parameter_bytes.saturating_add(ty.count_bytes());
        }
    }
}

/// The cost of each stage. Without a pipeline, each IPU counts as the stage of its number.
pub struct StageCosts {
    pub stages: Vec<StageCost>,
}

impl StageCosts {
    /// Returns the first stage with the most FLOPs, if those of all stages are known.
    pub fn find_bottleneck(&self) -> Option<&StageCost> {
        sum_counts(self.stages.iter().map(|stage| stage.cost.flops))?;
        self.stages
            .iter()
            .rev()
            .max_by_key(|stage| stage.cost.flops)
    }

    pub fn find_max_flops(&self) -> Option<u64> {
        self.find_bottleneck()?.cost.flops
    }

    /// Returns the FLOPs of the busiest IPU when only `stages` have a batch.
    fn count_cycle_flops(stages: &[StageCost]) -> Option<f64> {
        let mut flops_by_ipu: BTreeMap<Ipu, f64> = BTreeMap::new();
        for stage in stages {
            *flops_by_ipu.entry(stage.cost.ipu).or_default() += stage.cost.flops? as f64;
        }
        flops_by_ipu.into_values().reduce(f64::max)
    }

    /// Returns the share of a full pipeline's time in which the IPUs compute, if each cycle lasts
    /// as long as its busiest IPU. Returns `None` if the FLOPs are unknown or 0.
    pub fn compute_balance(&self) -> Option<f64> {
        let total_flops = sum_counts(self.stages.iter().map(|stage| stage.cost.flops))?;
        let ipus: HashSet<Ipu> = self.stages.iter().map(|stage| stage.cost.ipu).collect();
        let available_flops = Self::count_cycle_flops(&self.stages)? * ipus.len() as f64;
        (total_flops > 0).then(|| total_flops as f64 / available_flops)
    }

    /// As [`Self::compute_balance`], over the fill and the flush of `schedule` too.
    pub fn compute_utilisation(&self, schedule: Schedule) -> Option<f64> {
        let full_cycle_flops = Self::count_cycle_flops(&self.stages)?;
        let [_, (_, main_cycles), _] = schedule.list_phases();
        let mut duration = full_cycle_flops * main_cycles.len() as f64;
        for stage_index in 1..self.stages.len() {
            let (filled_stages, flushed_stages) = self.stages.split_at(stage_index);
            duration += Self::count_cycle_flops(filled_stages)?;
            duration += Self::count_cycle_flops(flushed_stages)?;
        }
        let ideal_duration = full_cycle_flops * schedule.batch_count as f64;
        Some(self.compute_balance()? * ideal_duration / duration)
    }

    /// Returns a line on what the imbalance allows, if the FLOPs are known and above 0.
    pub fn format_summary(&self, plan: &Plan, schedule: Schedule) -> Option<String> {
        Some(format!(
            "slowest: {}; the imbalance allows {:.0}% utilisation ({:.0}% once full)",
            plan.format_stage_name(self.find_bottleneck()?.stage.into()),
            100.0 * self.compute_utilisation(schedule)?,
            100.0 * self.compute_balance()?
        ))
    }
}

impl Plan {
    /// An initializer counts once, in the first stage that reads it.
    pub fn compute_stage_costs(&self) -> StageCosts {
        let stage_ipus: Vec<Ipu> = if self.is_pipelined {
            self.stage_ipus.raw.clone()
        } else {
            (0..self.ipu_count).map(Ipu).collect()
        };
        let mut costs: Vec<Cost> = stage_ipus.into_iter().map(Cost::new).collect();
        let get_stage_index = |op: &Op, ipu: Ipu| {
            if self.is_pipelined {
                op.stage.index()
            } else {
                ipu.0
            }
        };
        let mut seen_inputs = HashSet::new();
        for op in self.graph.ops.iter().filter(|op| !op.is_optimizer_copy()) {
            costs[get_stage_index(op, op.ipu)].add_flops(self, op);
            for input in op.iter_inputs() {
                let owner_ipu = self.owner_ipus[input].unwrap_or_default();
                let cost = &mut costs[get_stage_index(op, owner_ipu)];
                if matches!(op.kind, OpKind::Copy(_)) {
                    cost.add_copy(self, input);
                }
                if seen_inputs.insert(input) {
                    cost.add_parameter(self, input);
                }
            }
        }
        let stages = costs.into_iter().enumerate();
        StageCosts {
            stages: stages
                .map(|(stage, cost)| StageCost { stage, cost })
                .collect(),
        }
    }

    /// Lists each IPU that works in each phase. An initializer counts in each phase that reads it.
    pub fn list_phase_costs(&self) -> Vec<PhaseCost> {
        let mut costs: BTreeMap<(usize, Ipu), Cost> = BTreeMap::new();
        let mut seen_inputs = HashSet::new();
        for op in &self.graph.ops {
            let Some(phase) = op.phase else { continue };
            let is_copy = matches!(op.kind, OpKind::Copy(_));
            if !is_copy {
                let cost = costs.entry((phase, op.ipu)).or_insert(Cost::new(op.ipu));
                cost.add_flops(self, op);
            }
            for input in op.iter_inputs() {
                let ipu = self.owner_ipus[input].unwrap_or_default();
                let cost = costs.entry((phase, ipu)).or_insert(Cost::new(ipu));
                if is_copy {
                    cost.add_copy(self, input);
                }
                if seen_inputs.insert((phase, input)) {
                    cost.add_parameter(self, input);
                }
            }
        }
        let entries = costs.into_iter();
        entries
            .map(|((phase, _), cost)| PhaseCost { phase, cost })
            .collect()
    }

    /// Whether the stages follow from the IPU numbers, and not from `__pipeline_stage`.
    pub fn has_inferred_stages(&self) -> bool {
        let mut ops = self.graph.ops.iter();
        !self.is_pipelined || ops.all(|op| op.node.find_attribute(STAGE_ATTRIBUTE).is_none())
    }
}
