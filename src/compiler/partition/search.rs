//! Chooses the split. The solver proposes one under a lower bound on memory, and each stage that
//! the full estimate rejects is excluded from the next proposal.

use super::candidate::{Candidate, Problem};
use super::diagnosis::{
    check_stage_count, check_tensor_sizes, create_memory_error, describe_imbalance,
};
use super::solver::{ExcludedStages, Objective, Solver, Split};
use crate::base::error::{Result, ensure};
use crate::base::text::{self, quote};
use crate::compiler::ipu::memory::IpuUsage;
use crate::compiler::options::{AutoPlacement, MAX_IPU_COUNT, PlanOptions};
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;

/// The highest count that is tried if none is requested.
const MAX_SEARCHED_IPU_COUNT: usize = 64;
/// A split may be this much slower than the best, if it copies fewer bytes.
const FLOP_TOLERANCE_PERCENT: u128 = 5;
/// The ops that are planned for rejected splits, before the search gives up optimality.
const EXACT_SEARCH_OP_BUDGET: usize = 200_000;
/// The fixed cost of planning a split, in ops.
const MIN_EVALUATION_OP_COUNT: usize = 50;

pub struct Placement {
    /// The input graph, with the placement attributes.
    pub graph: Graph,
    /// A pipeline, if there are several IPUs.
    pub plan: Plan,
    pub usages: Vec<IpuUsage>,
    /// The name of the op with which each stage starts.
    pub first_op_names: Vec<String>,
    pub notes: Vec<String>,
}

/// Plans `graph`, which is placed first if `options` request that.
pub fn create_plan(graph: Graph, options: &PlanOptions, replica_count: usize) -> Result<Plan> {
    let Some(request) = options.auto_placement else {
        return Plan::new(graph, options, replica_count);
    };
    let placement = find_placement(&graph, options, replica_count, request)?;
    let mut plan = Plan::new(placement.graph, options, replica_count)?;
    plan.notes.extend(placement.notes);
    Ok(plan)
}

/// Finds the split with the lowest FLOPs on its busiest IPU that fits in memory as a pipeline, or
/// one within the tolerance that copies fewer bytes. `graph` has no inferred types yet.
pub fn find_placement(
    graph: &Graph,
    options: &PlanOptions,
    replica_count: usize,
    request: AutoPlacement,
) -> Result<Placement> {
    let problem = Problem::new(graph, options, replica_count, request.target)?;
    check_tensor_sizes(&problem)?;
    let mut search = Search {
        problem: &problem,
        excluded_stages: ExcludedStages::default(),
        remaining_op_budget: EXACT_SEARCH_OP_BUDGET,
    };
    let candidate = match request.ipu_count {
        Some(ipu_count) => search.place_on_ipus(ipu_count)?,
        None => search.place_on_fewest_ipus()?,
    };
    let stages = candidate.split.stages.iter();
    let first_ops = stages.map(|positions| problem.get_op(positions.start));
    Ok(Placement {
        first_op_names: first_ops.map(|op| op.node.name.clone()).collect(),
        graph: problem.apply_split(&candidate.split),
        notes: search.list_notes(&candidate),
        plan: candidate.plan,
        usages: candidate.usages,
    })
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    excluded_stages: ExcludedStages,
    remaining_op_budget: usize,
}

impl Search<'_> {
    fn place_on_ipus(&mut self, ipu_count: usize) -> Result<Candidate> {
        ensure!(
            (1..=MAX_IPU_COUNT).contains(&ipu_count),
            "the number of IPUs must be from 1 to {MAX_IPU_COUNT}, not {ipu_count}"
        );
        check_stage_count(self.problem, ipu_count)?;
        match self.find_best_candidate(ipu_count)? {
            Some(candidate) => Ok(candidate),
            None => self.place_by_memory(ipu_count, &text::format_count(ipu_count, "IPU")),
        }
    }

    fn place_on_fewest_ipus(&mut self) -> Result<Candidate> {
        let max_stage_count = self.problem.profile.count_max_stages();
        let max_ipu_count = max_stage_count.min(MAX_SEARCHED_IPU_COUNT);
        for ipu_count in 1..=max_ipu_count {
            if let Some(candidate) = self.find_best_candidate(ipu_count)? {
                return Ok(candidate);
            }
        }
        let subject = format!("up to {}", text::format_count(max_ipu_count, "IPU"));
        self.place_by_memory(max_ipu_count, &subject)
    }

    fn find_best_candidate(&mut self, stage_count: usize) -> Result<Option<Candidate>> {
        let mut capacities = vec![self.problem.get_capacity(); stage_count];
        let Some(fastest) = self.find_fitting_candidate(Objective::Flops, &mut capacities)? else {
            return Ok(None);
        };
        if stage_count == 1 {
            return Ok(Some(fastest));
        }
        let max_flops = fastest.split.max_flops * (100 + FLOP_TOLERANCE_PERCENT) / 100;
        let objective = Objective::CopyBytes { max_flops };
        let cheapest = self.find_fitting_candidate(objective, &mut capacities)?;
        Ok(Some(cheapest.unwrap_or(fastest)))
    }

    fn find_split(&self, objective: Objective, capacities: &[u128]) -> Option<Split> {
        let solver = Solver {
            profile: &self.problem.profile,
            excluded_stages: &self.excluded_stages,
            objective,
            capacities,
        };
        solver.find_split()
    }

    /// Once the budget is spent, a stage that does not fit lowers its entry of `capacities` too.
    fn find_fitting_candidate(
        &mut self,
        objective: Objective,
        capacities: &mut [u128],
    ) -> Result<Option<Candidate>> {
        let problem = self.problem;
        let profile = &problem.profile;
        while let Some(split) = self.find_split(objective, capacities) {
            let candidate = problem.evaluate_split(split)?;
            if !candidate.exceeds_memory() {
                return Ok(Some(candidate));
            }
            let op_count = candidate.plan.graph.ops.len().max(MIN_EVALUATION_OP_COUNT);
            self.remaining_op_budget = self.remaining_op_budget.saturating_sub(op_count);
            for (usage, positions) in candidate.usages.iter().zip(&candidate.split.stages) {
                if usage.fits != Some(false) {
                    continue;
                }
                let stash_depth = profile.get_stash_depth(usage.ipu, capacities.len());
                self.excluded_stages.insert(positions, stash_depth);
                if self.remaining_op_budget == 0 {
                    let live_bytes = profile.live_bytes[positions.clone()].iter().copied();
                    let max_live_bytes = live_bytes.max().unwrap_or(0);
                    let bound = profile.bound_memory(positions, stash_depth, max_live_bytes);
                    if bound == 0 {
                        return Ok(None);
                    }
                    let tile_bytes = u128::from(problem.target.tile_bytes);
                    capacities[usage.ipu] =
                        bound.saturating_mul(tile_bytes) / u128::from(usage.max_tile_bytes);
                }
            }
        }
        Ok(None)
    }

    /// Returns the split with the lowest bound on memory, or else the reason that it does not fit.
    fn place_by_memory(&mut self, stage_count: usize, subject: &str) -> Result<Candidate> {
        self.excluded_stages = ExcludedStages::default();
        let profile = &self.problem.profile;
        let find_split = |capacity| self.find_split(Objective::Flops, &vec![capacity; stage_count]);
        let max_live_bytes = profile.live_bytes.iter().copied().max().unwrap_or(0);
        let all_positions = 0..profile.count_positions();
        let max_stash_depth = profile.get_stash_depth(0, stage_count);
        let mut sufficient = profile.bound_memory(&all_positions, max_stash_depth, max_live_bytes);
        let mut insufficient: u128 = 0;
        // One percent is precise enough.
        while sufficient - insufficient > 1 + sufficient / 100 {
            let capacity = insufficient.midpoint(sufficient);
            match find_split(capacity) {
                Some(_) => sufficient = capacity,
                None => insufficient = capacity,
            }
        }
        let split = find_split(sufficient).expect("the stage count is within the number of cuts");
        let candidate = self.problem.evaluate_split(split)?;
        if candidate.exceeds_memory() {
            return Err(create_memory_error(self.problem, &candidate, subject));
        }
        Ok(candidate)
    }

    fn list_notes(&self, candidate: &Candidate) -> Vec<String> {
        let problem = self.problem;
        let mut notes = Vec::new();
        let profile = &problem.profile;
        if !profile.unknown_cost_ops.is_empty() {
            let op_ids = profile.unknown_cost_ops.iter();
            let names = op_ids.map(|&op_id| quote(&profile.graph.ops[op_id].node.name));
            notes.push(format!(
                "the split does not balance the FLOPs of {}, which are unknown",
                text::join_abbreviated(names, 3)
            ));
        }
        notes.extend(describe_imbalance(problem, candidate.split.stages.len()));
        for note in candidate.estimate.list_notes() {
            notes.push(format!("the split may not fit in memory; {note}"));
        }
        if self.remaining_op_budget == 0 {
            notes.push(
                "too many splits are at the memory limit to check them all, \
                 so a slightly better one may exist"
                    .into(),
            );
        }
        notes
    }
}
