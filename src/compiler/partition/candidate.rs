//! Plans a split as a pipeline, and estimates its memory as `memory` does.

use super::assignment::assign_stage;
use super::order::OpOrder;
use super::profile::Profile;
use super::solver::Split;
use crate::base::error::{Result, ensure};
use crate::compiler::ipu::memory::{IpuUsage, MappingOptions, MemoryEstimate};
use crate::compiler::ipu::target::Target;
use crate::compiler::options::PlanOptions;
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ops::{self, Registry};

/// A model that is to be split.
pub struct Problem<'a> {
    pub graph: &'a Graph,
    pub order: OpOrder,
    pub profile: Profile,
    pub target: Target,
    options: PlanOptions,
    replica_count: usize,
}

pub struct Candidate {
    pub split: Split,
    pub plan: Plan,
    pub estimate: MemoryEstimate,
    /// One per stage.
    pub usages: Vec<IpuUsage>,
}

impl Candidate {
    pub fn exceeds_memory(&self) -> bool {
        self.usages.iter().any(|usage| usage.fits == Some(false))
    }
}

impl<'a> Problem<'a> {
    pub fn new(
        graph: &'a Graph,
        options: &PlanOptions,
        replica_count: usize,
        target: Target,
    ) -> Result<Self> {
        graph.check_input_shapes()?;
        ensure!(!graph.ops.is_empty(), "the model has no ops to place");
        let options = PlanOptions {
            pipeline: false,
            ..options.clone()
        };
        let mut typed_graph = graph.clone();
        ops::infer_types(&mut typed_graph, &Registry)?;
        let order = OpOrder::new(&typed_graph, options.training.is_some());
        Ok(Self {
            profile: Profile::new(typed_graph, &order, &options, replica_count)?,
            graph,
            order,
            target,
            options,
            replica_count,
        })
    }

    /// Returns the bytes of all tiles of one IPU.
    pub fn get_capacity(&self) -> u128 {
        u128::from(self.target.tile_bytes) * self.target.tiles as u128
    }

    /// Returns the graph with the placement attributes of `split`.
    pub fn apply_split(&self, split: &Split) -> Graph {
        let mut graph = self.graph.clone();
        for (stage_index, positions) in split.stages.iter().enumerate() {
            for &op_id in &self.order.op_ids[positions.clone()] {
                assign_stage(&mut graph.ops[op_id].node, stage_index);
            }
        }
        graph
    }

    pub fn evaluate_split(&self, split: Split) -> Result<Candidate> {
        let options = PlanOptions {
            pipeline: split.stages.len() > 1,
            ..self.options.clone()
        };
        let plan = Plan::new(self.apply_split(&split), &options, self.replica_count)?;
        let estimate =
            MemoryEstimate::from_plan(&plan, &[], self.target, MappingOptions::default())?;
        Ok(Candidate {
            usages: estimate.list_ipu_usage(),
            split,
            plan,
            estimate,
        })
    }

    pub fn get_op(&self, position: usize) -> &Op {
        &self.graph.ops[self.order.op_ids[position]]
    }
}
