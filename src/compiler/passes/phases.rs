//! Execution phases: the phase and the IPU of each op, and the phase of each copy.
//!
//! Until the backward pass exists, an op's `stage` holds its phase, so that the ops that are added
//! for it inherit that.

use std::collections::HashSet;

use super::context::PassContext;
use crate::base::error::{Error, PlacementRule, Result};
use crate::base::ids::{IdVec, OpId, StageId, TensorId};
use crate::compiler::options::Phases;
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::op::{IPU_ATTRIBUTE, Op, OpKind, PHASE_ATTRIBUTE};

/// What the attributes of an op declare.
#[derive(Clone, Copy)]
pub struct Declaration {
    pub phase: Option<usize>,
    pub ipu: Option<Ipu>,
}

/// The highest phase in which each tensor was produced, or was read.
struct TensorPhases(IdVec<TensorId, usize>);

impl TensorPhases {
    fn new(graph: &Graph) -> Self {
        Self(vec![0; graph.tensors.len()].into())
    }

    fn find_max(&self, tensor_ids: impl Iterator<Item = TensorId>) -> usize {
        tensor_ids.map(|id| self.0[id]).max().unwrap_or(0)
    }

    fn raise_to(&mut self, tensor_ids: impl Iterator<Item = TensorId>, phase: usize) {
        for tensor_id in tensor_ids {
            self.0[tensor_id] = self.0[tensor_id].max(phase);
        }
    }
}

/// Sets the IPU of each op of the model, and stores its phase as its stage.
pub fn place_in_phases(
    graph: &mut Graph,
    phases: Phases,
    declarations: &IdVec<OpId, Declaration>,
) -> Result<()> {
    let default_phases = divide_by_weight_bytes(graph, phases.count);
    let mut producer_phases = TensorPhases::new(graph);
    for (op_id, op) in graph.ops.iter_mut_enumerated() {
        let declaration = declarations[op_id];
        let min_phase = producer_phases.find_max(op.iter_inputs());
        let phase = resolve_phase(declaration, min_phase, default_phases[op_id], phases)
            .map_err(|error| error.with_context(op.format_label()))?;
        op.stage = StageId::new(phase);
        op.ipu = declaration.ipu.unwrap_or(phases.get_default_ipu(phase));
        producer_phases.raise_to(op.iter_outputs(), phase);
    }
    Ok(())
}

/// `min_phase` is the highest phase among the op's producers.
fn resolve_phase(
    declaration: Declaration,
    min_phase: usize,
    default_phase: usize,
    phases: Phases,
) -> Result<usize> {
    let phase_count = phases.count;
    let Some(declared_phase) = declaration.phase else {
        return match declaration.ipu {
            Some(ipu) => find_first_phase(ipu, min_phase, phases),
            None => Ok(default_phase.max(min_phase)),
        };
    };
    if declared_phase >= phase_count {
        let message = format!(
            "{PHASE_ATTRIBUTE} is {declared_phase}, and there are only {phase_count} phases. \
             Raise --phases to at least {}",
            declared_phase + 1
        );
        return Err(Error::placement(PlacementRule::PhaseOutOfRange, message));
    }
    let phase = declared_phase.max(min_phase);
    if let Some(ipu) = declaration.ipu {
        check_ipu(ipu, declared_phase, "its phase", phases)?;
        check_ipu(ipu, phase, "the phase of its producer", phases)?;
    }
    Ok(phase)
}

fn check_ipu(ipu: Ipu, phase: usize, phase_origin: &str, phases: Phases) -> Result<()> {
    if phases.can_run_on(phase, ipu) {
        return Ok(());
    }
    let message = format!(
        "{IPU_ATTRIBUTE} is {ipu} and {phase_origin} is {phase}, but even phases run on even IPUs \
         and odd phases on odd ones"
    );
    Err(Error::placement(PlacementRule::PhaseIpuMismatch, message))
}

/// Returns the first phase from `min_phase` on that runs on `ipu`.
fn find_first_phase(ipu: Ipu, min_phase: usize, phases: Phases) -> Result<usize> {
    let phase = (min_phase..phases.count).find(|&phase| phases.can_run_on(phase, ipu));
    phase.ok_or_else(|| {
        let message = format!(
            "IPU {ipu} runs no phase after {min_phase}, which is that of the op's producer. \
             Raise --phases above {}",
            phases.count
        );
        Error::placement(PlacementRule::PhaseOutOfRange, message)
    })
}

/// Cuts the ops into parts that read equal bytes of weights and constants. If there are none,
/// the parts have equal op counts.
fn divide_by_weight_bytes(graph: &Graph, phase_count: usize) -> IdVec<OpId, usize> {
    let mut seen_tensors = HashSet::new();
    let mut sizes = Vec::new();
    for op in &graph.ops {
        let mut size = 0;
        for input in op.iter_inputs().filter(|&id| graph[id].is_persistent()) {
            if seen_tensors.insert(input)
                && let Some(ty) = &graph[input].ty
            {
                size += u128::from(ty.count_bytes());
            }
        }
        sizes.push(size);
    }
    if sizes.iter().all(|&size| size == 0) {
        sizes.fill(1);
    }

    let total_size: u128 = sizes.iter().sum();
    let mut preceding_size = 0;
    let mut phase = 0;
    let mut op_phases = IdVec::new();
    for size in sizes {
        // An op belongs to the part that holds the middle of its bytes, but no phase is skipped.
        let part = (2 * preceding_size + size) * phase_count as u128 / (2 * total_size);
        if size > 0 && preceding_size > 0 && part > phase as u128 {
            phase += 1;
        }
        op_phases.push(phase);
        preceding_size += size;
    }
    op_phases
}

/// Sets the `phase` of each op so far. A gradient op runs in the mirror of its forward phase.
pub fn mirror_gradient_phases(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let Some(phases) = context.options.phases else {
        return Ok(());
    };
    let mut producer_phases = TensorPhases::new(graph);
    for op in &mut graph.ops {
        let mut phase = std::mem::take(&mut op.stage).index();
        if op.kind == OpKind::Gradient {
            phase = 2 * (phases.count - 1) - phase;
        }
        phase = phase.max(producer_phases.find_max(op.iter_inputs()));
        if !phases.can_run_on(phase, op.ipu) {
            op.ipu = phases.get_default_ipu(phase);
        }
        op.phase = Some(phase);
        producer_phases.raise_to(op.iter_outputs(), phase);
    }
    Ok(())
}

/// Runs each op of the optimizer as early as it can, and sorts all ops by phase.
pub fn sort_by_phase(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    if context.options.phases.is_none() {
        return Ok(());
    }
    let mut producer_phases = TensorPhases::new(graph);
    let mut read_phases = TensorPhases::new(graph);
    for op in &mut graph.ops {
        let mut min_phase = producer_phases.find_max(op.iter_inputs());
        if let OpKind::Update(weight) = op.kind {
            min_phase = min_phase.max(read_phases.0[weight]);
        }
        let phase = *op.phase.get_or_insert(min_phase);
        producer_phases.raise_to(op.iter_outputs(), phase);
        read_phases.raise_to(op.iter_inputs(), phase);
    }
    graph.ops.sort_by_key(|op| op.phase);
    Ok(())
}

/// The inputs of a consumer share a copy op if they agree in this.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopySlot {
    pub phase: Option<usize>,
    is_between_phases: bool,
}

/// A copy between phases belongs to the phase of its source, and any other to that of `consumer`.
pub fn find_copy_slot(
    phases: Phases,
    source: Ipu,
    producer_phase: Option<usize>,
    consumer: &Op,
) -> CopySlot {
    let is_between_phases = phases.is_between_phases(source, consumer.ipu);
    let mut phase = consumer.phase;
    if is_between_phases {
        phase = producer_phase.or(phase.map(|phase| phase.saturating_sub(1)));
    }
    CopySlot {
        phase,
        is_between_phases,
    }
}
