//! Selects the alignment of two models that needs the fewest changes to explain.

use super::alignment::Alignment;
use super::bijection::{Bijection, Pair};
use super::change::{Change, ChangeKind};
use super::index::Index;
use super::op_matching::Strategy;
use super::signatures::Side;
use super::splices::Splices;
use super::structure::{Constant, Source, Structure};
use crate::base::error::Result;
use crate::base::text::quote;
use crate::tensor::Tensor;

/// Two weights or constants that correspond. The caller compares their values.
pub struct ConstantPair {
    /// The name in A, unless only B has the tensor.
    pub name: String,
    pub actual: Option<Tensor>,
    pub expected: Option<Tensor>,
}

pub struct StructureDiff {
    pub changes: Vec<Change>,
    pub constants: Vec<ConstantPair>,
    pub(super) ops: Bijection,
    /// The size of this explanation.
    cost: usize,
}

/// Collects the changes that one alignment implies.
pub(super) struct Explainer<'a> {
    pub alignment: &'a Alignment<'a>,
    pub actual: &'a Index<'a>,
    pub expected: &'a Index<'a>,
    pub splices: Splices,
    pub changes: Vec<Change>,
    pub constants: Vec<ConstantPair>,
    /// The cost of the alignment beyond its number of changes.
    pub penalty: usize,
}

/// Reads a few values of each weight, to recognise it under another name.
pub fn compare_structures(actual: &Structure, expected: &Structure) -> Result<StructureDiff> {
    let (actual, expected) = rayon::join(
        || Side::new(Index::new(actual)),
        || Side::new(Index::new(expected)),
    );
    let actual = actual?;
    let expected = expected?;
    let mut best = list_changes(Alignment::new(&actual, &expected, Strategy::Names));
    // After renumbering, equal names denote different ops, and explain the models poorly.
    for strategy in [Strategy::Upstream, Strategy::Downstream] {
        if best.cost > 0 {
            let alternative = list_changes(Alignment::new(&actual, &expected, strategy));
            best = std::cmp::min_by_key(best, alternative, |diff| diff.cost);
        }
    }
    Ok(best)
}

fn list_changes(alignment: Alignment) -> StructureDiff {
    let mut explainer = Explainer {
        alignment: &alignment,
        actual: &alignment.actual.index,
        expected: &alignment.expected.index,
        splices: Splices::new(&alignment),
        changes: Vec::new(),
        constants: Vec::new(),
        penalty: 0,
    };
    explainer.compare_interfaces();
    explainer.compare_ops();
    explainer.compare_stored_values();
    let Explainer {
        mut changes,
        constants,
        penalty,
        ..
    } = explainer;
    changes.sort_by_key(|change| !change.is_difference());
    let cost = penalty + changes.partition_point(Change::is_difference);
    StructureDiff {
        changes,
        constants,
        ops: alignment.ops,
        cost,
    }
}

impl Explainer<'_> {
    pub fn add_change(&mut self, kind: ChangeKind, subject: &str, message: impl Into<String>) {
        self.changes.push(Change::new(kind, subject, message));
    }

    fn compare_stored_values(&mut self) {
        let values = &self.alignment.values;
        for actual in self.actual.iter_stored_values() {
            match values.get_expected(actual) {
                Some(expected) => self.compare_stored_pair(Pair { actual, expected }),
                None => self.add_unpaired_value(self.actual, actual, |data| [Some(data), None]),
            }
        }
        for expected in self.expected.iter_stored_values() {
            if values.get_actual(expected).is_none() {
                self.add_unpaired_value(self.expected, expected, |data| [None, Some(data)]);
            }
        }
    }

    fn add_unpaired_value(
        &mut self,
        index: &Index,
        value: usize,
        assign_side: fn(Tensor) -> [Option<Tensor>; 2],
    ) {
        self.penalty += 1;
        let constants = index.get_stored(value).unwrap_or_default();
        if let Some(data) = constants.iter().find_map(|constant| constant.data.clone()) {
            let [actual, expected] = assign_side(data);
            self.constants.push(ConstantPair {
                name: index.get_value_name(value).into(),
                actual,
                expected,
            });
        }
    }

    fn compare_stored_pair(&mut self, values: Pair) {
        let name = self.actual.get_value_name(values.actual);
        let expected_name = self.expected.get_value_name(values.expected);
        if name != expected_name {
            let message = format!("the tensor is {} in B", quote(expected_name));
            self.add_change(ChangeKind::Renamed, name, message);
        }
        self.penalty += usize::from(!self.alignment.has_equal_fingerprints(values));
        let actual = self.actual.get_stored(values.actual).unwrap_or_default();
        let expected = self
            .expected
            .get_stored(values.expected)
            .unwrap_or_default();
        if let Some(message) = self.compare_constants(name, actual, expected) {
            match self.actual.structure.values[values.actual].source {
                Source::NodeOutput { node, .. } => {
                    self.add_change(
                        ChangeKind::Attribute,
                        self.actual.get_op_name(node),
                        message,
                    );
                }
                _ => self.add_change(ChangeKind::StreamType, name, message),
            }
        }
    }

    /// Records the pairs whose values can be compared, and describes any other difference.
    pub fn compare_constants(
        &mut self,
        name: &str,
        actual: &[Constant],
        expected: &[Constant],
    ) -> Option<String> {
        let mut difference = None;
        if actual.len() != expected.len() {
            return Some("the number of stored tensors differs".into());
        }
        for (actual, expected) in actual.iter().zip(expected) {
            let actual_type = actual.format_type();
            let expected_type = expected.format_type();
            if actual_type != expected_type {
                difference = Some(format!(
                    "the tensor is {actual_type}, expected {expected_type}"
                ));
            } else if actual.literals != expected.literals
                || actual.data.is_some() != expected.data.is_some()
            {
                difference = Some("the stored data differs".into());
            }
            if actual.data.is_some() && expected.data.is_some() {
                self.constants.push(ConstantPair {
                    name: name.into(),
                    actual: actual.data.clone(),
                    expected: expected.data.clone(),
                });
            }
        }
        difference
    }
}
