//! The memory of each IPU in each execution phase.

use std::collections::BTreeMap;

use serde::Serialize;

use super::timeline::{MemoryTimeline, TensorKind};
use crate::compiler::plan::Plan;
use crate::ir::copy::Ipu;
use crate::ir::op::OpKind;

/// The field names are keys of `memory --json`.
#[derive(Clone, Copy, Serialize)]
pub struct PhaseUsage {
    pub phase: usize,
    pub ipu: Ipu,
    /// The weights and constants among `bytes`.
    pub weight_bytes: u64,
    /// The most that the IPU holds while an op of the phase runs.
    pub bytes: u64,
}

/// Lists each IPU that computes in each phase, or nothing if `plan` has no phases.
pub fn list_phase_usages(plan: &Plan) -> Vec<PhaseUsage> {
    if plan.phases.is_none() {
        return Vec::new();
    }
    let mut usages: BTreeMap<(usize, Ipu), PhaseUsage> = BTreeMap::new();
    let timeline = MemoryTimeline::new(plan);
    for step in timeline.ipus.iter().flat_map(|ipu| &ipu.steps) {
        let op = &plan.graph.ops[step.op_id];
        if let Some(phase) = op.phase
            && !matches!(op.kind, OpKind::Copy(_))
        {
            let usage = PhaseUsage {
                phase,
                ipu: op.ipu,
                weight_bytes: step.get_bytes(TensorKind::Weight),
                bytes: step.count_total_bytes(),
            };
            let peak = usages.entry((phase, op.ipu)).or_insert(usage);
            if usage.bytes > peak.bytes {
                *peak = usage;
            }
        }
    }
    usages.into_values().collect()
}
