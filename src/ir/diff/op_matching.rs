//! Pairs the ops of two models, best candidate first.
//!
//! Ops that share a rare feature are candidates, and each accepted pair votes for pairs of its
//! neighbors. An edge yields a bounded number of candidates, so the time is O(n log n).

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::bijection::{Bijection, Pair};
use super::index::Slot;
use super::key_matching::{Duplicates, Keyed, compute_hash, pair_by_key};
use super::signatures::{Feature, Side};
use super::structure::{NodeId, Port, ValueId};

/// Later rounds find the features that are unique among the ops that are left.
const MAX_ROUND_COUNT: usize = 4;
/// Among more consumers of one value than this, the order of equal ones is weak evidence: one edit
/// shifts all later ones. It is ignored until [`FIRST_FALLBACK_ROUND`].
const MAX_ORDERED_CONSUMERS: usize = 16;
const FIRST_FALLBACK_ROUND: usize = 2;
/// The number of consecutive unpaired ops across which a producer is searched.
const MAX_SKIPPED_OPS: usize = 3;
/// Exceeds the scores of `Upstream` and of any number of votes together.
const DOWNSTREAM_FIRST_SCORE: usize = 24;
const VOTE_SCORE: usize = 3;
const MAX_COUNTED_VOTES: usize = 4;

const FEATURE_SCORES: [(Feature, usize); 8] = [
    (Feature::Upstream, 8),
    (Feature::Downstream, 8),
    (Feature::Weights, 4),
    (Feature::Label, 4),
    (Feature::OpType, 4),
    (Feature::Neighbors, 2),
    (Feature::WeightNames, 2),
    (Feature::Name, 1),
];

/// Two ops are candidates if no other op has their values of one of these feature sets.
const SEED_KEYS: [&[Feature]; 6] = [
    &[Feature::Upstream],
    &[Feature::Downstream],
    &[Feature::Weights],
    &[Feature::WeightNames],
    &[Feature::Neighbors],
    &[Feature::Name, Feature::OpType],
];

/// The consumers of a paired value are proposed in order, among those that share one of these.
const CONSUMER_KEYS: [&[Feature]; 8] = [
    &[Feature::Upstream],
    &[Feature::Downstream],
    &[Feature::DownstreamTopology],
    &[Feature::Weights],
    &[Feature::Name],
    &[Feature::Label],
    &[Feature::OpType],
    &[],
];

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    /// Pairs equal names, and only the remaining ops by structure.
    Names,
    /// Prefers equal dependencies. Names only decide between structurally equal candidates.
    Upstream,
    /// Prefers equal dependents, for an inserted op that resembles another consumer of its input.
    Downstream,
}

/// The values that correspond whatever the ops are.
#[derive(Default)]
pub struct Terminals {
    pub inputs: Vec<Pair>,
    pub outputs: Vec<Pair>,
}

/// The number of paired neighbors that agree with a candidate.
#[derive(Clone, Copy, Default)]
struct Votes {
    from_producers: usize,
    from_consumers: usize,
}

struct Matcher<'a> {
    actual: &'a Side<'a>,
    expected: &'a Side<'a>,
    ops: Bijection,
    votes: HashMap<Pair, Votes>,
    /// By score, and then in file order.
    candidates: BinaryHeap<(usize, Reverse<Pair>)>,
    strategy: Strategy,
    round: usize,
}

pub fn match_ops(
    actual: &Side,
    expected: &Side,
    terminals: &Terminals,
    strategy: Strategy,
) -> Bijection {
    let mut matcher = Matcher {
        actual,
        expected,
        ops: Bijection::new(actual.index.edges.len(), expected.index.edges.len()),
        votes: HashMap::new(),
        candidates: BinaryHeap::new(),
        strategy,
        round: 0,
    };
    if strategy == Strategy::Names {
        for pair in matcher.pair_free_ops(&[Feature::Name], Duplicates::Skip) {
            matcher.ops.insert(pair);
        }
    }
    for round in 0..MAX_ROUND_COUNT {
        let paired_count = matcher.ops.iter_pairs().count();
        if paired_count == actual.index.ops.len().min(expected.index.ops.len()) {
            break;
        }
        matcher.round = round;
        matcher.run_round(terminals);
    }
    matcher.remove_cross_scope_pairs()
}

impl Matcher<'_> {
    fn run_round(&mut self, terminals: &Terminals) {
        self.votes.clear();
        let mut seeds = self.pair_free_ops(
            &[Feature::Upstream, Feature::Downstream],
            Duplicates::PairInOrder,
        );
        for features in SEED_KEYS {
            seeds.extend(self.pair_free_ops(features, Duplicates::Skip));
        }
        seeds.sort();
        seeds.dedup();
        for pair in seeds {
            self.push_candidate(pair);
        }
        for &values in &terminals.inputs {
            self.vote_for_consumers(values);
        }
        for &values in &terminals.outputs {
            self.vote_for_producers(values);
        }
        let accepted: Vec<Pair> = self.ops.iter_pairs().collect();
        for pair in accepted {
            self.vote_for_neighbors(pair);
        }
        while let Some((_, Reverse(pair))) = self.candidates.pop() {
            if self.ops.insert(pair) {
                self.vote_for_neighbors(pair);
            }
        }
    }

    fn pair_free_ops(&self, features: &[Feature], duplicates: Duplicates) -> Vec<Pair> {
        let list_keys = |side: &Side, is_free: &dyn Fn(NodeId) -> bool| {
            let mut keys = Vec::new();
            for &index in side.index.ops.iter().filter(|&&node| is_free(node)) {
                keys.extend(
                    side.compute_key(index, features)
                        .map(|key| Keyed { key, index }),
                );
            }
            keys
        };
        pair_by_key(
            list_keys(self.actual, &|node| self.ops.get_expected(node).is_none()),
            list_keys(self.expected, &|node| self.ops.get_actual(node).is_none()),
            duplicates,
        )
    }

    fn has_equal(&self, pair: Pair, feature: Feature) -> bool {
        let hash = self.actual.get_feature(pair.actual, feature);
        hash != 0 && hash == self.expected.get_feature(pair.expected, feature)
    }

    fn push_candidate(&mut self, pair: Pair) {
        let actual_scope = self.actual.index.scopes[pair.actual];
        let expected_scope = self.expected.index.scopes[pair.expected];
        if !self.ops.is_free(pair) || actual_scope.key != expected_scope.key {
            return;
        }
        let votes = self.votes.get(&pair).copied().unwrap_or_default();
        if !self.has_equal(pair, Feature::OpType) && !self.is_type_change(pair, votes) {
            return;
        }
        let vote_count = votes.from_producers + votes.from_consumers;
        let mut score = VOTE_SCORE * vote_count.min(MAX_COUNTED_VOTES);
        for (feature, feature_score) in FEATURE_SCORES {
            if self.has_equal(pair, feature) {
                score += feature_score;
            }
        }
        if self.strategy == Strategy::Downstream && self.has_equal(pair, Feature::Downstream) {
            score += DOWNSTREAM_FIRST_SCORE;
        }
        self.candidates.push((score, Reverse(pair)));
    }

    /// Ops of different types correspond only if their positions agree on both sides.
    fn is_type_change(&self, pair: Pair, votes: Votes) -> bool {
        let agrees_before =
            votes.from_producers > 0 || self.has_equal(pair, Feature::UpstreamTopology);
        let agrees_after =
            votes.from_consumers > 0 || self.has_equal(pair, Feature::DownstreamTopology);
        agrees_before && agrees_after
    }

    fn vote_for_neighbors(&mut self, pair: Pair) {
        let actual = &self.actual.index;
        let expected = &self.expected.index;
        for values in list_defined_values(self.actual, self.expected, pair) {
            self.vote_for_consumers(values);
        }
        for edge in &actual.edges[pair.actual] {
            if let Some(expected_value) = expected.find_input(pair.expected, edge.slot) {
                self.vote_for_producers(Pair {
                    actual: edge.value,
                    expected: expected_value,
                });
            }
        }
    }

    fn vote_for_producers(&mut self, values: Pair) {
        let depth = if self.round > 0 {
            MAX_SKIPPED_OPS + 1
        } else {
            1
        };
        let actual_chain = list_producers(self.actual, values.actual, depth, |node| {
            self.ops.get_expected(node).is_none()
        });
        let expected_chain = list_producers(self.expected, values.expected, depth, |node| {
            self.ops.get_actual(node).is_none()
        });
        for (actual_depth, &actual) in actual_chain.iter().enumerate() {
            for (expected_depth, &expected) in expected_chain.iter().enumerate() {
                let pair = Pair { actual, expected };
                if actual_depth == 0 && expected_depth == 0 {
                    self.votes.entry(pair).or_default().from_consumers += 1;
                } else if !self.has_equal(pair, Feature::OpType) {
                    continue;
                }
                self.push_candidate(pair);
            }
        }
    }

    fn vote_for_consumers(&mut self, values: Pair) {
        let list_keys =
            |side: &Side, value: ValueId, features, is_free: &dyn Fn(NodeId) -> bool| {
                let mut keys = Vec::new();
                for consumer in side.index.uses[value]
                    .iter()
                    .filter(|used| is_free(used.node))
                {
                    keys.extend(side.compute_key(consumer.node, features).map(|key| Keyed {
                        key: compute_hash((key, consumer.slot)),
                        index: consumer.node,
                    }));
                }
                keys
            };
        let has_single_use = self.actual.index.uses[values.actual].len() <= 1
            && self.expected.index.uses[values.expected].len() <= 1;
        let is_order_reliable =
            self.actual.index.uses[values.actual].len() <= MAX_ORDERED_CONSUMERS;
        let duplicates = if is_order_reliable || self.round >= FIRST_FALLBACK_ROUND {
            Duplicates::PairInOrder
        } else {
            Duplicates::Skip
        };
        let mut pairs = Vec::new();
        for features in CONSUMER_KEYS {
            if has_single_use && !features.is_empty() {
                continue;
            }
            let actual = list_keys(self.actual, values.actual, features, &|node| {
                self.ops.get_expected(node).is_none()
            });
            let expected = list_keys(self.expected, values.expected, features, &|node| {
                self.ops.get_actual(node).is_none()
            });
            pairs.extend(pair_by_key(actual, expected, duplicates));
        }
        pairs.sort();
        pairs.dedup();
        for pair in pairs {
            self.votes.entry(pair).or_default().from_producers += 1;
            self.push_candidate(pair);
        }
    }

    /// Keeps the ops of a subgraph paired only if the ops that own the two subgraphs are paired.
    fn remove_cross_scope_pairs(&self) -> Bijection {
        let mut kept = Bijection::new(
            self.actual.index.edges.len(),
            self.expected.index.edges.len(),
        );
        // A node's id is smaller than the ids in its subgraphs.
        for pair in self.ops.iter_pairs() {
            let actual_parent = self.actual.index.scopes[pair.actual].parent;
            let expected_parent = self.expected.index.scopes[pair.expected].parent;
            if actual_parent.map(|parent| kept.get_expected(parent)) == expected_parent.map(Some) {
                kept.insert(pair);
            }
        }
        kept
    }
}

/// Follows first inputs back from `value`, through at most `depth` ops that are free.
fn list_producers(
    side: &Side,
    value: ValueId,
    depth: usize,
    is_free: impl Fn(NodeId) -> bool,
) -> Vec<NodeId> {
    let index = &side.index;
    let producers = std::iter::successors(index.get_producer(value), |&node| {
        index.get_producer(index.find_input(node, Slot::Input(0))?)
    });
    producers
        .take(depth)
        .take_while(|&node| is_free(node))
        .collect()
}

/// Pairs the outputs of two ops, and the inputs of their subgraphs.
pub fn list_defined_values(actual: &Side, expected: &Side, ops: Pair) -> Vec<Pair> {
    let actual = actual.index.get_node(ops.actual);
    let expected = expected.index.get_node(ops.expected);
    let mut pairs = Vec::new();
    for outputs in actual.outputs.iter().zip(&expected.outputs) {
        if let (&Some(actual), &Some(expected)) = outputs {
            pairs.push(Pair { actual, expected });
        }
    }
    for (name, attribute) in &actual.attributes {
        let Some(expected_attribute) = expected.attributes.get(name) else {
            continue;
        };
        for (actual, expected) in attribute.graphs.iter().zip(&expected_attribute.graphs) {
            pairs.extend(pair_ports(&actual.inputs, &expected.inputs));
        }
    }
    pairs
}

/// Pairs the values of two port lists by position.
pub fn pair_ports(actual: &[Port], expected: &[Port]) -> impl Iterator<Item = Pair> {
    actual.iter().zip(expected).map(|(actual, expected)| Pair {
        actual: actual.value,
        expected: expected.value,
    })
}
