//! Recognises an input that differs only because ops were inserted or removed before it.

use super::alignment::Alignment;
use super::bijection::Pair;
use super::index::Index;
use super::structure::{NodeId, ValueId};

/// Limits the work per op. The origins of an op's first inputs take precedence.
const MAX_ORIGIN_COUNT: usize = 16;

/// For each value, the nearest paired values that it is computed from, as ids of side B.
pub struct Splices {
    actual_origins: Vec<Vec<ValueId>>,
    expected_origins: Vec<Vec<ValueId>>,
}

impl Splices {
    pub fn new(alignment: &Alignment) -> Self {
        let Alignment { ops, values, .. } = alignment;
        Self {
            actual_origins: trace_origins(
                &alignment.actual.index,
                |node| ops.get_expected(node).is_some(),
                |value| values.get_expected(value),
            ),
            expected_origins: trace_origins(
                &alignment.expected.index,
                |node| ops.get_actual(node).is_some(),
                |value| values.get_actual(value).map(|_| value),
            ),
        }
    }

    /// Whether the values are paired, or come from one paired value through unpaired ops alone.
    pub fn are_connected(&self, values: Pair) -> bool {
        let expected_origins = &self.expected_origins[values.expected];
        let mut actual_origins = self.actual_origins[values.actual].iter();
        actual_origins.any(|origin| expected_origins.contains(origin))
    }
}

fn trace_origins(
    index: &Index,
    is_paired: impl Fn(NodeId) -> bool,
    find_paired_value: impl Fn(ValueId) -> Option<ValueId>,
) -> Vec<Vec<ValueId>> {
    let mut origins: Vec<Vec<ValueId>> = (0..index.uses.len())
        .map(|value| find_paired_value(value).into_iter().collect())
        .collect();
    for &node in index.ops.iter().filter(|&&node| !is_paired(node)) {
        let mut node_origins = Vec::new();
        for &origin in index.edges[node]
            .iter()
            .flat_map(|edge| &origins[edge.value])
        {
            if node_origins.len() < MAX_ORIGIN_COUNT && !node_origins.contains(&origin) {
                node_origins.push(origin);
            }
        }
        for &output in index.get_node(node).outputs.iter().flatten() {
            origins[output].clone_from(&node_origins);
        }
    }
    origins
}
