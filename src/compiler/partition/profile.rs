//! What each position of the op order costs, with its share of the backward pass.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::order::OpOrder;
use crate::base::error::Result;
use crate::base::ids::{OpId, TensorId};
use crate::compiler::options::PlanOptions;
use crate::compiler::passes::context::PassContext;
use crate::compiler::passes::sequence::PASSES;
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::{Op, OpKind};
use crate::ops::cost::count_op_flops;

/// The size that a tensor of unknown shape has in a cut, so that other cuts are preferred.
const UNKNOWN_COPY_BYTES: u128 = 1 << 48;

/// The sum of a quantity over any range of positions.
pub struct PrefixSums(Vec<u128>);

impl PrefixSums {
    fn new(values: impl IntoIterator<Item = u128>) -> Self {
        let mut sums = vec![0];
        let mut total = 0;
        for value in values {
            total += value;
            sums.push(total);
        }
        Self(sums)
    }

    pub fn get_sum(&self, positions: &Range<usize>) -> u128 {
        self.0[positions.end] - self.0[positions.start]
    }
}

/// The first and the last of some positions.
#[derive(Clone, Copy)]
pub struct Span {
    pub first: usize,
    pub last: usize,
}

impl Span {
    fn from_positions(positions: impl Iterator<Item = usize>) -> Option<Self> {
        positions
            .map(|position| Self {
                first: position,
                last: position,
            })
            .reduce(Self::merge)
    }

    fn merge(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }

    /// Returns the cuts that separate the positions. Cut `i` comes before position `i`.
    fn get_cuts(self) -> Range<usize> {
        self.first + 1..self.last + 1
    }
}

/// A trained weight that ops at several positions read.
pub struct SharedWeight {
    pub name: String,
    pub span: Span,
}

pub struct Profile {
    /// The model with its backward pass. The IPU of each op is its position.
    pub graph: Graph,
    pub is_training: bool,
    pub flops: PrefixSums,
    /// Weights, constants, optimizer state and accumulators.
    resident_bytes: PrefixSums,
    /// One batch of the tensors that the backward pass reads.
    stash_bytes: PrefixSums,
    weight_gradient_bytes: PrefixSums,
    /// In inference, the activations that are live at each position.
    pub live_bytes: Vec<u128>,
    /// The bytes that cross the cut before each position, or `None` if no stage may start there.
    pub cut_bytes: Vec<Option<u128>>,
    pub shared_weights: Vec<SharedWeight>,
    pub unknown_cost_ops: Vec<OpId>,
}

impl Profile {
    pub fn new(
        mut graph: Graph,
        order: &OpOrder,
        options: &PlanOptions,
        replica_count: usize,
    ) -> Result<Self> {
        // Each op that a pass adds inherits the IPU of the op that it serves.
        for (op, &position) in graph.ops.iter_mut().zip(&order.positions) {
            op.ipu = Ipu(position);
        }
        let mut context = PassContext::new(options, replica_count);
        for run_pass in PASSES {
            run_pass(&mut graph, &mut context)?;
        }

        let position_count = order.op_ids.len();
        let mut flops = vec![0; position_count];
        let mut unknown_cost_ops = Vec::new();
        for (op_id, op) in graph.ops.iter_enumerated() {
            match count_op_flops(&graph, op) {
                Some(count) => flops[op.ipu.0] += u128::from(count),
                None => unknown_cost_ops.push(op_id),
            }
        }
        let is_training = options.training.is_some();
        let analysis = Analysis {
            liveness: graph.analyze_liveness(),
            trained_weights: context.gradients.iter().map(|pair| pair.weight).collect(),
            graph: &graph,
            position_count,
        };
        let shared_weights = analysis.list_shared_weights();
        Ok(Self {
            is_training,
            flops: PrefixSums::new(flops),
            resident_bytes: analysis.sum_bytes(Analysis::locate_resident),
            stash_bytes: analysis.sum_bytes(Analysis::locate_stash),
            weight_gradient_bytes: analysis.sum_bytes(Analysis::locate_weight_gradient),
            live_bytes: if is_training {
                vec![0; position_count]
            } else {
                analysis.count_live_bytes(order)
            },
            cut_bytes: analysis.count_cut_bytes(&shared_weights),
            shared_weights,
            unknown_cost_ops,
            graph,
        })
    }

    pub fn count_positions(&self) -> usize {
        self.live_bytes.len()
    }

    pub fn count_max_stages(&self) -> usize {
        self.cut_bytes[1..].iter().flatten().count() + 1
    }

    /// Returns how many batches a stage keeps for its backward pass.
    pub fn get_stash_depth(&self, stage_index: usize, stage_count: usize) -> usize {
        if self.is_training {
            2 * (stage_count - 1 - stage_index) + 1
        } else {
            1
        }
    }

    /// Returns a lower bound on the memory of a stage, which grows with `positions`.
    /// `max_live_bytes` is the highest of their `live_bytes`.
    pub fn bound_memory(
        &self,
        positions: &Range<usize>,
        stash_depth: usize,
        max_live_bytes: u128,
    ) -> u128 {
        let stash_bytes = self.stash_bytes.get_sum(positions);
        let gradient_bytes = self.weight_gradient_bytes.get_sum(positions);
        let training_bytes = if stash_depth > 1 {
            stash_bytes * stash_depth as u128 + gradient_bytes
        } else {
            stash_bytes.max(gradient_bytes)
        };
        self.resident_bytes.get_sum(positions) + training_bytes + max_live_bytes
    }
}

/// Adds values to ranges of indices, in constant time each.
struct RangeTotals(Vec<i128>);

impl RangeTotals {
    fn new(length: usize) -> Self {
        Self(vec![0; length + 1])
    }

    fn add(&mut self, indices: Range<usize>, value: u128) {
        self.0[indices.start] += value as i128;
        self.0[indices.end] -= value as i128;
    }

    fn into_totals(mut self) -> Vec<u128> {
        self.0.pop();
        let mut totals = Vec::new();
        let mut total = 0;
        for difference in self.0 {
            total += difference;
            totals.push(total as u128);
        }
        totals
    }
}

struct Analysis<'a> {
    graph: &'a Graph,
    liveness: Liveness,
    trained_weights: HashSet<TensorId>,
    position_count: usize,
}

impl Analysis<'_> {
    fn get_producer(&self, tensor_id: TensorId) -> Option<&Op> {
        Some(&self.graph.ops[self.liveness.get_producer(tensor_id)?])
    }

    fn iter_consumers(&self, tensor_id: TensorId) -> impl Iterator<Item = &Op> {
        let op_ids = self.liveness.get_consumers(tensor_id).iter();
        op_ids.map(|&op_id| &self.graph.ops[op_id])
    }

    /// Iterates over the positions of the producer and the consumers.
    fn iter_uses(&self, tensor_id: TensorId) -> impl Iterator<Item = usize> {
        let consumers = self.iter_consumers(tensor_id);
        consumers
            .chain(self.get_producer(tensor_id))
            .map(|op| op.ipu.0)
    }

    fn find_forward_reads(&self, tensor_id: TensorId) -> Option<Span> {
        let consumers = self.iter_consumers(tensor_id);
        let readers = consumers.filter(|op| matches!(op.kind, OpKind::Model(_)));
        Span::from_positions(readers.map(|op| op.ipu.0))
    }

    fn count_bytes(&self, tensor_id: TensorId) -> Option<u128> {
        Some(self.graph[tensor_id].ty.as_ref()?.count_bytes().into())
    }

    /// Charges each tensor to the position that `locate` returns for it.
    fn sum_bytes(&self, locate: fn(&Self, TensorId) -> Option<usize>) -> PrefixSums {
        let mut byte_counts = vec![0; self.position_count];
        for tensor_id in self.graph.tensor_ids() {
            if let Some(position) = locate(self, tensor_id) {
                byte_counts[position] += self.count_bytes(tensor_id).unwrap_or(0);
            }
        }
        PrefixSums::new(byte_counts)
    }

    fn locate_resident(&self, tensor_id: TensorId) -> Option<usize> {
        if let Some(producer) = self.get_producer(tensor_id) {
            return (producer.kind == OpKind::Accumulate).then_some(producer.ipu.0);
        }
        if !self.graph[tensor_id].is_persistent() {
            return None;
        }
        if let Some(reads) = self.find_forward_reads(tensor_id) {
            return Some(reads.first);
        }
        match Span::from_positions(self.iter_uses(tensor_id)) {
            Some(uses) => (uses.first == uses.last).then_some(uses.first),
            None => Some(0),
        }
    }

    fn locate_stash(&self, tensor_id: TensorId) -> Option<usize> {
        let is_forward = match self.get_producer(tensor_id) {
            Some(producer) => matches!(producer.kind, OpKind::Model(_)),
            None => !self.graph[tensor_id].is_persistent(),
        };
        if !is_forward {
            return None;
        }
        let consumers = self.iter_consumers(tensor_id);
        let readers = consumers.filter(|op| op.kind == OpKind::Gradient);
        readers.map(|op| op.ipu.0).min()
    }

    /// The updates of a stage follow all its gradient ops, so their gradients are live together.
    fn locate_weight_gradient(&self, weight: TensorId) -> Option<usize> {
        let reads = self.find_forward_reads(weight)?;
        self.trained_weights
            .contains(&weight)
            .then_some(reads.first)
    }

    /// Counts what is live while the op at each position runs. A moved op does not run at its
    /// position, and so is left out.
    fn count_live_bytes(&self, order: &OpOrder) -> Vec<u128> {
        let mut op_counts = vec![0; self.position_count];
        for op in &self.graph.ops {
            op_counts[op.ipu.0] += 1;
        }
        let mut totals = RangeTotals::new(self.position_count);
        for (tensor_id, tensor) in self.graph.tensors.iter_enumerated() {
            let uses = self.iter_uses(tensor_id);
            let fixed_uses = uses.filter(|&position| !order.is_moved[position]);
            if !tensor.is_persistent()
                && let Some(span) = Span::from_positions(fixed_uses)
            {
                let byte_count = self.count_bytes(tensor_id).unwrap_or(0);
                // The outputs of a composite op's inner ops are not all live at once.
                let start = span.first + usize::from(op_counts[span.first] > 1);
                totals.add(start..span.last + 1, byte_count);
            }
        }
        let mut live_bytes = totals.into_totals();
        for (byte_count, &is_moved) in live_bytes.iter_mut().zip(&order.is_moved) {
            if is_moved {
                *byte_count = 0;
            }
        }
        live_bytes
    }

    fn list_shared_weights(&self) -> Vec<SharedWeight> {
        let mut seen_weights = HashSet::new();
        let mut shared_weights = Vec::new();
        for op in &self.graph.ops {
            if let OpKind::Update(weight) = op.kind
                && seen_weights.insert(weight)
                && let Some(span) = self.find_forward_reads(weight)
                && span.first < span.last
            {
                let name = self.graph[weight].name.clone();
                shared_weights.push(SharedWeight { name, span });
            }
        }
        shared_weights
    }

    /// Returns the positions of each node of the model. Only a function has several.
    fn list_node_spans(&self) -> impl Iterator<Item = Span> {
        let mut spans: HashMap<usize, Span> = HashMap::new();
        for op in &self.graph.ops {
            if let OpKind::Model(node_index) = op.kind {
                let span = Span {
                    first: op.ipu.0,
                    last: op.ipu.0,
                };
                let node_span = spans.entry(node_index).or_insert(span);
                *node_span = node_span.merge(span);
            }
        }
        spans.into_values()
    }

    fn count_cut_bytes(&self, shared_weights: &[SharedWeight]) -> Vec<Option<u128>> {
        let mut byte_counts = RangeTotals::new(self.position_count);
        for tensor_id in self.graph.tensor_ids() {
            if let Some(uses) = Span::from_positions(self.iter_uses(tensor_id)) {
                let byte_count = self.count_bytes(tensor_id).unwrap_or(UNKNOWN_COPY_BYTES);
                byte_counts.add(uses.get_cuts(), byte_count);
            }
        }
        let mut conflict_counts = RangeTotals::new(self.position_count);
        let weight_spans = shared_weights.iter().map(|weight| weight.span);
        for span in weight_spans.chain(self.list_node_spans()) {
            conflict_counts.add(span.get_cuts(), 1);
        }
        let cuts = byte_counts.into_totals().into_iter();
        cuts.zip(conflict_counts.into_totals())
            .map(|(byte_count, conflict_count)| (conflict_count == 0).then_some(byte_count))
            .collect()
    }
}
