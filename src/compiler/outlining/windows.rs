//! Hashes every window of a sequence of ops, with its wiring, in linear time for each length.
//!
//! An input is encoded as the distance to the previous op that produces or reads its tensor. If
//! that op is outside the window, the input is an argument and adds nothing to the hash. Two
//! windows therefore have the same hash if one subgraph can replace both.

use std::cmp::Reverse;

use super::shared_ops::is_identity;
use super::signature::hash_values;
use crate::base::ids::{IdVec, OpId, TensorId};
use crate::ir::graph::Graph;

/// The hash is a polynomial in `BASE`, modulo this Mersenne prime.
const MODULUS: u64 = (1 << 61) - 1;
const BASE: u64 = 0x0123_4567_89ab_cdef;

fn add_modular(left: u64, right: u64) -> u64 {
    let sum = left + right;
    if sum >= MODULUS { sum - MODULUS } else { sum }
}

fn multiply_modular(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    add_modular(product as u64 & MODULUS, (product >> 61) as u64)
}

/// A summand of the hash of each window that contains the indices `first` and `last`.
struct Term {
    first: usize,
    last: usize,
    value: u64,
}

/// The latest input or output through which a tensor was accessed.
#[derive(Clone, Copy)]
struct Access {
    index: usize,
    /// Counts the op's inputs, and then its outputs.
    slot: usize,
}

/// The ops from index `start`, up to a given length.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub hash: u64,
    pub start: usize,
    /// The number of distinct tensors that it reads from outside, other than weights and constants.
    pub argument_count: usize,
}

pub struct OpSequence {
    pub op_ids: Vec<OpId>,
    terms: Vec<Term>,
    /// The terms that connect an input with an earlier access.
    edge_terms: Vec<Term>,
    /// The number of inputs before each index, other than weights and constants.
    input_counts: Vec<usize>,
    /// The powers of `BASE`.
    powers: Vec<u64>,
}

impl OpSequence {
    /// Takes the ops that have a label. An Identity without one is an alias of its input.
    pub fn new(graph: &Graph, labels: &IdVec<OpId, Option<u64>>) -> Self {
        let mut sequence = Self {
            op_ids: Vec::new(),
            terms: Vec::new(),
            edge_terms: Vec::new(),
            input_counts: vec![0],
            powers: vec![1],
        };
        let mut aliases: IdVec<TensorId, TensorId> = graph.tensor_ids().collect();
        let mut accesses: IdVec<TensorId, Option<Access>> = vec![None; aliases.len()].into();
        let mut input_count = 0;
        for (op_id, op) in graph.ops.iter_enumerated() {
            let Some(label) = labels[op_id] else {
                if is_identity(op)
                    && let ([Some(input)], [Some(output)]) = (&op.inputs[..], &op.outputs[..])
                {
                    aliases[*output] = aliases[*input];
                }
                continue;
            };
            let index = sequence.op_ids.len();
            sequence.terms.push(sequence.create_term(index, label));
            let tensors = op.iter_inputs().chain(op.iter_outputs());
            for (slot, tensor_id) in tensors.map(|tensor_id| aliases[tensor_id]).enumerate() {
                // An exporter merges equal weights, so their identity is not structural.
                if graph[tensor_id].is_persistent() {
                    continue;
                }
                if let Some(previous) = accesses[tensor_id].replace(Access { index, slot }) {
                    let value = hash_values([slot, index - previous.index, previous.slot]);
                    let term = sequence.create_term(previous.index, value);
                    sequence.edge_terms.push(term);
                }
            }
            let inputs = op.iter_inputs();
            input_count += inputs
                .filter(|&input| !graph[aliases[input]].is_persistent())
                .count();
            sequence.input_counts.push(input_count);
            let next_power = multiply_modular(sequence.powers[index], BASE);
            sequence.powers.push(next_power);
            sequence.op_ids.push(op_id);
        }
        sequence
    }

    /// Creates a term that ends at the op that is being appended.
    fn create_term(&self, first: usize, value: u64) -> Term {
        let last = self.op_ids.len();
        Term {
            first,
            last,
            value: multiply_modular(value % MODULUS, self.powers[last]),
        }
    }

    /// Returns the windows of `length` ops, ordered by hash and then by start. `length` must be
    /// from 1 to the length of the sequence.
    pub fn list_windows(&self, length: usize) -> Vec<Window> {
        let op_count = self.op_ids.len();
        // Each term is added at the first window that contains it, and subtracted after the last.
        let mut sum_deltas = vec![0; op_count + 1];
        let mut edge_deltas = vec![0isize; op_count + 1];
        for (terms, edge_count) in [(&self.terms, 0), (&self.edge_terms, 1)] {
            for term in terms.iter().filter(|term| term.last - term.first < length) {
                let start = (term.last + 1).saturating_sub(length);
                let end = term.first + 1;
                sum_deltas[start] = add_modular(sum_deltas[start], term.value);
                sum_deltas[end] = add_modular(sum_deltas[end], MODULUS - term.value);
                edge_deltas[start] += edge_count;
                edge_deltas[end] -= edge_count;
            }
        }
        let mut windows = Vec::with_capacity(op_count);
        let mut sum = 0;
        let mut edge_count = 0;
        for start in 0..=op_count - length {
            sum = add_modular(sum, sum_deltas[start]);
            edge_count += edge_deltas[start];
            let input_count = self.input_counts[start + length] - self.input_counts[start];
            windows.push(Window {
                hash: multiply_modular(sum, self.powers[op_count - start]),
                start,
                argument_count: input_count - edge_count.unsigned_abs(),
            });
        }
        windows.sort_unstable_by_key(|window| (window.hash, window.start));
        windows
    }

    /// Returns up to `max_count` lengths that a repeated sequence may have, the likeliest first.
    pub fn rank_lengths(&self, max_count: usize) -> Vec<usize> {
        let max_length = self.op_ids.len() / 2;
        let mut lengths: Vec<usize> = (1..=max_length).collect();
        if max_length <= max_count {
            return lengths;
        }
        let mut scores = vec![0; max_length + 1];
        for exponent in 0..=max_length.ilog2() {
            for (score, saved_count) in scores.iter_mut().zip(self.score_lengths(1 << exponent)) {
                *score = saved_count.max(*score);
            }
        }
        lengths.sort_by_key(|&length| Reverse(scores[length]));
        lengths.truncate(max_count);
        lengths
    }

    /// Estimates the ops that blocks of each length save, from the windows of `probe_length` ops.
    ///
    /// Consecutive windows at one distance from their previous occurrences are a repetition. If it
    /// is longer than that distance, the distance is its period.
    fn score_lengths(&self, probe_length: usize) -> Vec<usize> {
        let windows = self.list_windows(probe_length);
        let mut distances = vec![None; windows.len()];
        for [previous, window] in windows.array_windows() {
            if previous.hash == window.hash {
                distances[window.start] = Some(window.start - previous.start);
            }
        }
        let mut scores = vec![0; self.op_ids.len() + 1];
        for run in distances.chunk_by(|left, right| left == right) {
            if let Some(distance) = run[0] {
                let repeated_count = run.len() + probe_length - 1;
                scores[distance.min(repeated_count)] += repeated_count;
            }
        }
        scores
    }
}
