//! Names the tensor or the stage that prevents a placement, or an even one.

use std::cmp::Reverse;
use std::ops::Range;

use super::candidate::{Candidate, Problem};
use super::profile::SharedWeight;
use crate::base::error::{Error, PlacementRule, Result};
use crate::base::text::{self, quote};
use crate::ir::copy::Ipu;

const LISTED_TENSOR_COUNT: usize = 3;

/// Fails if one tensor is larger than an IPU.
pub fn check_tensor_sizes(problem: &Problem) -> Result<()> {
    let capacity = problem.get_capacity();
    for tensor in &problem.profile.graph.tensors {
        if let Some(ty) = &tensor.ty
            && u128::from(ty.count_bytes()) > capacity
        {
            let message = format!(
                "the tensor {} ({ty}) takes {}, and an IPU of {} has {}. \
                 No number of IPUs helps, because a tensor stays on one",
                quote(&tensor.name),
                text::format_bytes(ty.count_bytes()),
                problem.target.name,
                text::format_bytes(capacity as u64)
            );
            return Err(Error::placement(PlacementRule::OutOfMemory, message));
        }
    }
    Ok(())
}

/// Fails if the model cannot be cut into `stage_count` stages, whatever their memory.
pub fn check_stage_count(problem: &Problem, stage_count: usize) -> Result<()> {
    let profile = &problem.profile;
    let max_stage_count = profile.count_max_stages();
    if stage_count <= max_stage_count {
        return Ok(());
    }
    let limit = format!(
        "the model can be split into at most {}, and not {stage_count}",
        text::format_count(max_stage_count, "stage")
    );
    let position_count = profile.count_positions();
    Err(match find_widest_weight(problem, &(0..position_count)) {
        Some(weight) if stage_count <= position_count => {
            let cause = describe_shared_weight(problem, weight);
            Error::placement(PlacementRule::SharedWeight, format!("{limit}. {cause}"))
        }
        _ => {
            let message = format!("{limit}, because each needs a node. Lower --ipus");
            Error::placement(PlacementRule::TooFewOps, message)
        }
    })
}

/// Describes the fullest stage of `candidate`, which is the split that needs the least memory.
pub fn create_memory_error(problem: &Problem, candidate: &Candidate, subject: &str) -> Error {
    let usages = candidate.usages.iter();
    let fullest = usages.max_by_key(|usage| usage.max_tile_bytes);
    let stage_index = fullest.map_or(0, |usage| usage.ipu);
    let usage = candidate.usages[stage_index];
    let positions = &candidate.split.stages[stage_index];
    let mut ops = problem.get_op(positions.start).format_label();
    if positions.len() > 1 {
        ops = format!(
            "{ops} to {}",
            problem.get_op(positions.end - 1).format_label()
        );
    }
    let mut message = format!(
        "the model does not fit on {subject} of {}. In the split with the most even memory, \
         stage {stage_index}, which has {ops}, takes {}, with {} on a tile of {}. \
         Its largest tensors are {}",
        problem.target.name,
        text::format_bytes(usage.bytes),
        text::format_bytes(usage.max_tile_bytes),
        text::format_bytes(problem.target.tile_bytes),
        format_largest_tensors(candidate, Ipu(stage_index))
    );
    if let Some(weight) = find_widest_weight(problem, positions) {
        message += &format!(". {}", describe_shared_weight(problem, weight));
    }
    Error::placement(PlacementRule::OutOfMemory, message)
}

/// Names the shared weight, if any, that alone ties more FLOPs together than an even split of
/// `stage_count` stages gives to one.
pub fn describe_imbalance(problem: &Problem, stage_count: usize) -> Option<String> {
    let profile = &problem.profile;
    let count_flops = |weight: &SharedWeight| {
        profile
            .flops
            .get_sum(&(weight.span.first..weight.span.last + 1))
    };
    let weight = profile
        .shared_weights
        .iter()
        .max_by_key(|weight| count_flops(weight))?;
    let total_flops = profile.flops.get_sum(&(0..profile.count_positions()));
    if count_flops(weight) <= total_flops / stage_count as u128 {
        return None;
    }
    let cause = describe_shared_weight(problem, weight);
    Some(format!("the split is uneven. {cause}"))
}

fn format_largest_tensors(candidate: &Candidate, ipu: Ipu) -> String {
    let mut tensors: Vec<_> = candidate.estimate.tensors.iter().collect();
    tensors.retain(|tensor| tensor.ipu == ipu && tensor.instance_count > 0);
    tensors.sort_by_key(|tensor| Reverse(tensor.count_bytes()));
    let mut descriptions = Vec::new();
    for tensor in tensors.iter().take(LISTED_TENSOR_COUNT) {
        let mut size = text::format_bytes(tensor.count_bytes());
        if tensor.instance_count > 1 {
            size += &format!(" in a stash of {}", tensor.instance_count);
        }
        descriptions.push(format!("{} ({size})", quote(&tensor.name)));
    }
    descriptions.join(", ")
}

/// Returns the shared weight that ties the most of `positions` together.
fn find_widest_weight<'a>(
    problem: &'a Problem,
    positions: &Range<usize>,
) -> Option<&'a SharedWeight> {
    let weights = problem.profile.shared_weights.iter();
    weights
        .filter(|weight| positions.contains(&weight.span.first))
        .max_by_key(|weight| weight.span.last - weight.span.first)
}

fn describe_shared_weight(problem: &Problem, weight: &SharedWeight) -> String {
    format!(
        "The trained weight {} is read by {} and by {}, so they and the ops between them must \
         share an IPU. Give each its own weight, or --freeze it",
        quote(&weight.name),
        problem.get_op(weight.span.first).format_label(),
        problem.get_op(weight.span.last).format_label()
    )
}
