//! Selects the blocks: first the one that saves the most ops, and so on among the remaining ops.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use super::shared_ops::{find_shared_ops, is_product};
use super::signature::{compute_signature, hash_values};
use super::windows::{OpSequence, Window};
use crate::base::ids::{IdVec, OpId};
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;

/// The number of windows that are hashed. A graph of up to 1,000 ops has every length tried.
const WINDOW_BUDGET: usize = 500_000;
/// The number of lengths that are tried however large the graph is.
const MIN_LENGTH_COUNT: usize = 12;
/// Two equal ops in a row are not worth a block.
const MIN_SAVED_OPS: usize = 2;

/// A sequence of ops that occurs several times.
pub struct Block {
    /// The ops of each instance, in execution order. The instances are equally long and do not
    /// overlap. A shared op may lie between the ops of an instance without belonging to it.
    pub instances: Vec<Vec<OpId>>,
}

pub struct Outlining {
    /// The block that saves the most ops is first.
    pub blocks: Vec<Block>,
    /// A hash of each op's type, attributes and tensor types, if they can be compared.
    signatures: IdVec<OpId, Option<u64>>,
    is_shared: IdVec<OpId, bool>,
}

/// Equal windows of one sequence. The fields are in the order of their priority.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    saved_op_count: usize,
    /// A run of layers matches at several offsets. A layer starts where the fewest tensors are
    /// live, and usually with a product.
    argument_count: Reverse<usize>,
    starts_with_product: bool,
    first_op: Reverse<OpId>,
    sequence_index: usize,
    length: usize,
    /// The starts of the windows, which may overlap.
    starts: Vec<usize>,
}

impl Outlining {
    pub fn from_plan(plan: &Plan) -> Self {
        let has_phases = plan.phases.is_some_and(|phases| phases.count > 1);
        Self::new(&plan.graph, has_phases)
    }

    /// Unless `can_outline_copies` is set, no block contains a copy.
    pub fn new(graph: &Graph, can_outline_copies: bool) -> Self {
        let ops = graph.ops.iter();
        let signatures = ops.map(|op| compute_signature(graph, op)).collect();
        let is_shared = find_shared_ops(graph, &signatures);

        let mut labels: IdVec<OpId, Option<u64>> = IdVec::new();
        for (op_id, op) in graph.ops.iter_enumerated() {
            let can_match = can_outline_copies || !matches!(op.kind, OpKind::Copy(_));
            labels.push(Some(match signatures[op_id] {
                Some(signature) if can_match => hash_values([(signature, op.ipu)]),
                _ => hash_values([op_id]),
            }));
        }
        // Shared ops that are in every layer are part of the block, so both sequences compete.
        let mut sequences = vec![OpSequence::new(graph, &labels)];
        if is_shared.contains(&true) {
            for (label, &is_shared) in labels.iter_mut().zip(&is_shared) {
                label.take_if(|_| is_shared);
            }
            sequences.push(OpSequence::new(graph, &labels));
        }
        Self {
            blocks: BlockSelector::new(graph, &sequences).select_blocks(),
            signatures,
            is_shared,
        }
    }

    /// Whether the op is an Identity or serves several layers, as an attention mask does.
    pub fn is_shared_op(&self, op_id: OpId) -> bool {
        self.is_shared[op_id]
    }

    /// Hashes the types, attributes and tensor types of those of `op_ids` that are not shared.
    pub fn hash_ops(&self, op_ids: impl Iterator<Item = OpId>) -> u64 {
        let own_ops = op_ids.filter(|&op_id| !self.is_shared[op_id]);
        hash_values(own_ops.map(|op_id| self.signatures[op_id].ok_or(op_id)))
    }
}

struct BlockSelector<'a> {
    graph: &'a Graph,
    sequences: &'a [OpSequence],
    candidates: BinaryHeap<Candidate>,
    /// The last op of each selected instance, by its first op.
    selected_spans: BTreeMap<OpId, OpId>,
}

impl<'a> BlockSelector<'a> {
    fn new(graph: &'a Graph, sequences: &'a [OpSequence]) -> Self {
        let mut selector = Self {
            graph,
            sequences,
            candidates: BinaryHeap::new(),
            selected_spans: BTreeMap::new(),
        };
        let length_count = (WINDOW_BUDGET / graph.ops.len().max(1)).max(MIN_LENGTH_COUNT);
        for (sequence_index, sequence) in sequences.iter().enumerate() {
            for length in sequence.rank_lengths(length_count) {
                let windows = sequence.list_windows(length);
                // A single op is a block only where it repeats in a row.
                let groups = windows.chunk_by(|left, right| {
                    left.hash == right.hash && (length > 1 || left.start + 1 == right.start)
                });
                for group in groups.filter(|group| group.len() > 1) {
                    selector.add_candidate(sequence_index, length, group);
                }
            }
        }
        selector
    }

    fn add_candidate(&mut self, sequence_index: usize, length: usize, windows: &[Window]) {
        let first_op = self.sequences[sequence_index].op_ids[windows[0].start];
        let argument_counts = windows.iter().map(|window| window.argument_count);
        let mut candidate = Candidate {
            saved_op_count: 0,
            argument_count: Reverse(argument_counts.max().unwrap_or(0)),
            starts_with_product: is_product(&self.graph.ops[first_op]),
            first_op: Reverse(first_op),
            sequence_index,
            length,
            starts: windows.iter().map(|window| window.start).collect(),
        };
        let instance_count = self.list_free_instances(&candidate).len();
        candidate.saved_op_count = (instance_count - 1) * length;
        if candidate.saved_op_count >= MIN_SAVED_OPS {
            self.candidates.push(candidate);
        }
    }

    /// Returns as many windows as possible that overlap neither each other nor a selected instance.
    fn list_free_instances(&self, candidate: &Candidate) -> Vec<Range<usize>> {
        let op_ids = &self.sequences[candidate.sequence_index].op_ids;
        let mut instances = Vec::new();
        let mut previous_end = 0;
        for &start in &candidate.starts {
            let end = start + candidate.length;
            if start < previous_end {
                continue;
            }
            let preceding_span = self.selected_spans.range(..=op_ids[end - 1]).next_back();
            if preceding_span.is_none_or(|(_, &last_op)| last_op < op_ids[start]) {
                instances.push(start..end);
                previous_end = end;
            }
        }
        instances
    }

    /// A selection only lowers the savings of the other candidates, so each is recounted when it
    /// reaches the top of the heap.
    fn select_blocks(mut self) -> Vec<Block> {
        let mut blocks = Vec::new();
        while let Some(mut candidate) = self.candidates.pop() {
            let ranges = self.list_free_instances(&candidate);
            let saved_op_count = ranges.len().saturating_sub(1) * candidate.length;
            if saved_op_count < MIN_SAVED_OPS {
                continue;
            }
            if saved_op_count < candidate.saved_op_count {
                candidate.saved_op_count = saved_op_count;
                self.candidates.push(candidate);
                continue;
            }
            let op_ids = &self.sequences[candidate.sequence_index].op_ids;
            let mut instances = Vec::new();
            for range in ranges {
                self.selected_spans
                    .insert(op_ids[range.start], op_ids[range.end - 1]);
                instances.push(op_ids[range].to_vec());
            }
            blocks.push(Block { instances });
        }
        blocks
    }
}
