//! Pairs the ops of two models, and then their inputs, results, weights and constants.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::bijection::{Bijection, Pair};
use super::index::Index;
use super::key_matching::{Duplicates, Keyed, compute_hash, pair_by_key};
use super::op_matching::{Strategy, Terminals, list_defined_values, match_ops, pair_ports};
use super::signatures::Side;
use super::structure::{Port, Source, ValueId};

pub struct Alignment<'a> {
    pub actual: &'a Side<'a>,
    pub expected: &'a Side<'a>,
    pub ops: Bijection,
    pub values: Bijection,
}

impl<'a> Alignment<'a> {
    pub fn new(actual: &'a Side<'a>, expected: &'a Side<'a>, strategy: Strategy) -> Self {
        let terminals = pair_terminals(&actual.index, &expected.index);
        let mut alignment = Self {
            actual,
            expected,
            ops: match_ops(actual, expected, &terminals, strategy),
            values: Bijection::new(actual.index.uses.len(), expected.index.uses.len()),
        };
        let mut pairs = terminals.inputs;
        for ops in alignment.ops.iter_pairs() {
            pairs.extend(list_defined_values(actual, expected, ops));
        }
        alignment.insert_values(pairs);
        alignment.pair_stored_values(&terminals.outputs, strategy);
        alignment
    }

    pub fn has_equal_fingerprints(&self, values: Pair) -> bool {
        self.actual.fingerprints[values.actual] == self.expected.fingerprints[values.expected]
    }

    fn insert_values(&mut self, pairs: impl IntoIterator<Item = Pair>) {
        for pair in pairs {
            self.values.insert(pair);
        }
    }

    fn pair_stored_values(&mut self, outputs: &[Pair], strategy: Strategy) {
        let get_name = |side: &Side, value| compute_hash(side.index.get_value_name(value));
        let get_content = |side: &Side, value: ValueId| side.fingerprints[value];
        if strategy == Strategy::Names {
            self.pair_stored_by_key(get_name, Duplicates::Skip);
        }
        let (unchanged, changed): (Vec<Pair>, Vec<Pair>) = self
            .list_stored_by_position(outputs)
            .into_iter()
            .partition(|&values| self.has_equal_fingerprints(values));
        self.insert_values(unchanged);
        self.pair_stored_by_key(
            |side, value| get_name(side, value) ^ get_content(side, value),
            Duplicates::PairInOrder,
        );
        self.insert_values(changed);
        self.pair_stored_by_key(get_content, Duplicates::PairInOrder);
        self.pair_stored_by_key(get_name, Duplicates::PairInOrder);
    }

    /// Lists the stored values that paired ops read in the same slot, the most often read first.
    fn list_stored_by_position(&self, outputs: &[Pair]) -> Vec<Pair> {
        let actual = &self.actual.index;
        let expected = &self.expected.index;
        let mut candidates = outputs.to_vec();
        for ops in self.ops.iter_pairs() {
            for edge in &actual.edges[ops.actual] {
                let expected_value = expected.find_input(ops.expected, edge.slot);
                candidates.extend(expected_value.map(|expected| Pair {
                    actual: edge.value,
                    expected,
                }));
            }
        }
        let mut read_counts: BTreeMap<Pair, usize> = BTreeMap::new();
        for pair in candidates {
            let actual_content = actual.get_stored(pair.actual);
            if actual_content.is_some() && expected.get_stored(pair.expected).is_some() {
                *read_counts.entry(pair).or_default() += 1;
            }
        }
        let mut pairs: Vec<Pair> = read_counts.keys().copied().collect();
        pairs.sort_by_cached_key(|pair| Reverse(read_counts[pair]));
        pairs
    }

    fn pair_stored_by_key(
        &mut self,
        get_key: impl Fn(&Side, ValueId) -> u64,
        duplicates: Duplicates,
    ) {
        let create_keyed = |side, index| Keyed {
            key: get_key(side, index),
            index,
        };
        let actual = self.actual.index.iter_stored_values();
        let actual = actual.filter(|&value| self.values.get_expected(value).is_none());
        let expected = self.expected.index.iter_stored_values();
        let expected = expected.filter(|&value| self.values.get_actual(value).is_none());
        let pairs = pair_by_key(
            actual.map(|value| create_keyed(self.actual, value)),
            expected.map(|value| create_keyed(self.expected, value)),
            duplicates,
        );
        self.insert_values(pairs);
    }
}

/// Pairs positions in two port lists by the names of their values.
pub fn pair_ports_by_name(indices: [&Index; 2], ports: [&[Port]; 2]) -> Bijection {
    let [actual, expected] = [0, 1].map(|side| {
        ports[side]
            .iter()
            .enumerate()
            .map(move |(index, port)| Keyed {
                key: compute_hash(indices[side].get_value_name(port.value)),
                index,
            })
    });
    let mut positions = Bijection::new(ports[0].len(), ports[1].len());
    for pair in pair_by_key(actual, expected, Duplicates::PairInOrder) {
        positions.insert(pair);
    }
    positions
}

/// Pairs ports by name, and the rest by position, so that a renamed one does not affect its ops.
fn pair_port_values(indices: [&Index; 2], ports: [&[Port]; 2]) -> Vec<Pair> {
    let positions = pair_ports_by_name(indices, ports);
    let [actual, expected] = ports;
    let free_actual = (0..actual.len()).filter(|&index| positions.get_expected(index).is_none());
    let free_expected = (0..expected.len()).filter(|&index| positions.get_actual(index).is_none());
    let remaining = free_actual
        .zip(free_expected)
        .map(|(actual, expected)| Pair { actual, expected });
    let to_values = |pair: Pair| Pair {
        actual: actual[pair.actual].value,
        expected: expected[pair.expected].value,
    };
    positions
        .iter_pairs()
        .chain(remaining)
        .map(to_values)
        .collect()
}

fn pair_terminals(actual: &Index, expected: &Index) -> Terminals {
    let indices = [actual, expected];
    let graphs = indices.map(|index| &index.structure.main_graph);
    let mut terminals = Terminals {
        inputs: pair_port_values(indices, graphs.map(|graph| &graph.inputs[..])),
        outputs: pair_port_values(indices, graphs.map(|graph| &graph.outputs[..])),
    };
    for (name, function) in &actual.structure.functions {
        if let Some(other) = expected.structure.functions.get(name) {
            let inputs = pair_ports(&function.body.inputs, &other.body.inputs);
            terminals.inputs.extend(inputs);
            let outputs = pair_ports(&function.body.outputs, &other.body.outputs);
            terminals.outputs.extend(outputs);
        }
    }
    let [actual_undefined, expected_undefined] = indices.map(|index| {
        let values = index.structure.values.iter().enumerate();
        let undefined = values.filter(|(_, value)| matches!(value.source, Source::Undefined));
        undefined.map(|(index, value)| Keyed {
            key: compute_hash(&value.name),
            index,
        })
    });
    let undefined = pair_by_key(
        actual_undefined,
        expected_undefined,
        Duplicates::PairInOrder,
    );
    terminals.inputs.extend(undefined);
    terminals
}
