//! The live bytes of each IPU at each of its ops, by kind of tensor.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use serde::Serialize;

use crate::base::ids::{IdVec, OpId, TensorId};
use crate::compiler::plan::Plan;
use crate::ir::copy::Ipu;
use crate::ir::op::OpKind;
use crate::ir::tensor_def::TensorOrigin;

const KIND_COUNT: usize = 4;

/// The purpose for which a tensor occupies memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TensorKind {
    /// An initializer or a constant, or a copy of one.
    Weight,
    Activation,
    /// A result of the backward pass, an accumulator, or an intermediate value of an update.
    Gradient,
    /// A tensor of which a pipeline keeps several batches.
    Stash,
}

impl TensorKind {
    pub const ALL: [Self; KIND_COUNT] =
        [Self::Weight, Self::Activation, Self::Gradient, Self::Stash];

    pub fn get_plural_name(self) -> &'static str {
        match self {
            Self::Weight => "weights",
            Self::Activation => "activations",
            Self::Gradient => "gradients",
            Self::Stash => "stashes",
        }
    }
}

/// Where, when and why a tensor occupies memory.
pub struct Residency {
    pub ipu: Ipu,
    pub kind: TensorKind,
    /// The ops during which it is live. Only a weight in phases has several ranges.
    op_indices: Vec<RangeInclusive<usize>>,
    /// 1, the depth of a stash, or 0 for the result of an update, which overwrites its weight.
    instance_count: usize,
}

/// The live bytes of an IPU while one of its ops runs.
#[derive(Clone, Copy)]
pub struct MemoryStep {
    pub op_id: OpId,
    bytes_by_kind: [u64; KIND_COUNT],
}

impl MemoryStep {
    pub fn get_bytes(&self, kind: TensorKind) -> u64 {
        self.bytes_by_kind[kind as usize]
    }

    pub fn count_total_bytes(&self) -> u64 {
        self.bytes_by_kind.into_iter().fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Default)]
pub struct IpuTimeline {
    /// One per op of the IPU, in execution order.
    pub steps: Vec<MemoryStep>,
    /// The index of the first step with the most bytes.
    pub peak_index: usize,
}

impl IpuTimeline {
    /// Returns `None` if the IPU has no ops.
    pub fn get_peak(&self) -> Option<&MemoryStep> {
        self.steps.get(self.peak_index)
    }

    fn append_step(&mut self, step: MemoryStep) {
        let peak_bytes = self.get_peak().map(MemoryStep::count_total_bytes);
        if Some(step.count_total_bytes()) > peak_bytes {
            self.peak_index = self.steps.len();
        }
        self.steps.push(step);
    }

    /// Divides the steps among `column_count` columns, and returns the most bytes in each.
    pub fn resample_bytes(
        &self,
        column_count: usize,
        get_bytes: impl Fn(&MemoryStep) -> u64,
    ) -> Vec<u64> {
        let mut columns = Vec::new();
        for column_index in 0..column_count {
            let start = column_index * self.steps.len() / column_count;
            let end = ((column_index + 1) * self.steps.len() / column_count).max(start + 1);
            let steps = self.steps.get(start..end).unwrap_or_default();
            columns.push(steps.iter().map(&get_bytes).max().unwrap_or(0));
        }
        columns
    }

    /// Returns the last column of [`Self::resample_bytes`] that contains the peak.
    pub fn find_peak_column(&self, column_count: usize) -> usize {
        let end = ((self.peak_index + 1) * column_count).div_ceil(self.steps.len().max(1));
        end.saturating_sub(1)
    }
}

pub struct MemoryTimeline {
    /// One per IPU.
    pub ipus: Vec<IpuTimeline>,
    pub residencies: IdVec<TensorId, Residency>,
}

/// A change in the live bytes of an IPU, before the op at `op_index` runs.
struct MemoryEvent {
    op_index: usize,
    ipu: Ipu,
    kind: TensorKind,
    byte_delta: i128,
}

impl MemoryTimeline {
    /// A tensor whose type is unknown counts as 0 bytes.
    pub fn new(plan: &Plan) -> Self {
        let residencies = list_residencies(plan);
        let mut events = list_events(plan, &residencies).into_iter().peekable();
        let mut live_bytes = vec![[0i128; KIND_COUNT]; plan.ipu_count];
        let mut ipus = vec![IpuTimeline::default(); plan.ipu_count];
        for (op_id, op) in plan.graph.ops.iter_enumerated() {
            while let Some(event) = events.next_if(|event| event.op_index <= op_id.index()) {
                live_bytes[event.ipu.0][event.kind as usize] += event.byte_delta;
            }
            let bytes_by_kind =
                live_bytes[op.ipu.0].map(|bytes| u64::try_from(bytes).unwrap_or(u64::MAX));
            ipus[op.ipu.0].append_step(MemoryStep {
                op_id,
                bytes_by_kind,
            });
        }
        Self { ipus, residencies }
    }

    /// Returns the number of instances of a tensor at the peak of its IPU.
    pub fn count_instances_at_peak(&self, tensor_id: TensorId) -> usize {
        let residency = &self.residencies[tensor_id];
        let peak = self.ipus[residency.ipu.0].get_peak();
        let op_index = peak.map_or(0, |step| step.op_id.index());
        let mut ranges = residency.op_indices.iter();
        if ranges.any(|range| range.contains(&op_index)) {
            residency.instance_count
        } else {
            0
        }
    }
}

/// Returns the allocation and the release of each tensor, in execution order.
fn list_events(plan: &Plan, residencies: &IdVec<TensorId, Residency>) -> Vec<MemoryEvent> {
    let mut events = Vec::new();
    for (tensor, residency) in plan.graph.tensors.iter().zip(residencies) {
        let Some(ty) = &tensor.ty else { continue };
        let byte_count = i128::from(ty.count_bytes()) * residency.instance_count as i128;
        for range in &residency.op_indices {
            let allocation = MemoryEvent {
                op_index: *range.start(),
                ipu: residency.ipu,
                kind: residency.kind,
                byte_delta: byte_count,
            };
            events.push(MemoryEvent {
                op_index: range.end() + 1,
                byte_delta: -byte_count,
                ..allocation
            });
            events.push(allocation);
        }
    }
    events.sort_unstable_by_key(|event| event.op_index);
    events
}

/// Returns the kind of each tensor, as if none were stashed.
fn classify_tensors(plan: &Plan) -> IdVec<TensorId, TensorKind> {
    let mut kinds = IdVec::new();
    for tensor in &plan.graph.tensors {
        kinds.push(if tensor.is_persistent() {
            TensorKind::Weight
        } else {
            TensorKind::Activation
        });
    }
    for op in &plan.graph.ops {
        for (output_index, output) in op.iter_outputs().enumerate() {
            kinds[output] = match op.kind {
                OpKind::Model(_) | OpKind::Loss | OpKind::RandomSeed => TensorKind::Activation,
                OpKind::Update(_) => TensorKind::Weight,
                OpKind::Copy(_) => match op.iter_inputs().nth(output_index) {
                    Some(input) => kinds[input],
                    None => TensorKind::Activation,
                },
                _ => TensorKind::Gradient,
            };
        }
    }
    kinds
}

/// Returns the op indices of each phase that has one of `op_ids`, which are in execution order.
fn list_phase_ranges(plan: &Plan, op_ids: &[OpId]) -> Vec<RangeInclusive<usize>> {
    let ops = &plan.graph.ops;
    let mut phases: Vec<Option<usize>> = op_ids.iter().map(|&op_id| ops[op_id].phase).collect();
    phases.dedup();
    let mut ranges = Vec::new();
    for phase in phases {
        let start = ops.raw.partition_point(|op| op.phase < phase);
        let end = ops.raw.partition_point(|op| op.phase <= phase);
        ranges.push(start..=end - 1);
    }
    ranges
}

fn list_residencies(plan: &Plan) -> IdVec<TensorId, Residency> {
    let graph = &plan.graph;
    let liveness = graph.analyze_liveness();
    let kinds = classify_tensors(plan);
    let results: HashSet<TensorId> = plan.results.iter().map(|result| result.tensor).collect();
    let stash_depths: HashMap<TensorId, usize> = plan
        .list_stashes()
        .iter()
        .map(|stash| (stash.tensor, stash.depth))
        .collect();

    let end = graph.ops.len();
    let whole_schedule = 0..=end;
    let mut residencies = IdVec::new();
    for (tensor_id, tensor) in graph.tensors.iter_enumerated() {
        let producer = liveness.get_producer(tensor_id);
        let producer_kind = producer.map(|op_id| &graph.ops[op_id].kind);
        let start = producer.map_or(0, OpId::index);
        let last_use = liveness.find_last_use(tensor_id).map_or(start, OpId::index);
        let mut residency = Residency {
            ipu: plan.owner_ipus[tensor_id].unwrap_or_default(),
            kind: kinds[tensor_id],
            op_indices: vec![RangeInclusive::new(start, last_use)],
            instance_count: 1,
        };
        if let Some(OpKind::Update(_)) = producer_kind {
            residency.instance_count = 0;
        } else if let Some(&depth) = stash_depths.get(&tensor_id) {
            residency.kind = TensorKind::Stash;
            residency.op_indices = vec![whole_schedule.clone()];
            residency.instance_count = depth;
        } else if plan.phases.is_some() && matches!(tensor.origin, TensorOrigin::Initializer(_)) {
            residency.op_indices = list_phase_ranges(plan, liveness.get_consumers(tensor_id));
        } else if tensor.is_persistent() || producer_kind == Some(&OpKind::Accumulate) {
            residency.op_indices = vec![whole_schedule.clone()];
        } else if results.contains(&tensor_id) {
            residency.op_indices = vec![RangeInclusive::new(start, end)];
        }
        residencies.push(residency);
    }
    residencies
}
