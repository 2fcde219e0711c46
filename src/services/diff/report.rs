//! The result of a whole comparison.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use super::outcome::{ItemKind, Outcome, Status};
use crate::base::text::quote;
use crate::bundle::onset::IterationRange;
use crate::ir::diff::Change;

const MAX_NOT_COMPARABLE_NOTE_COUNT: usize = 3;

pub struct DiffReport {
    /// By iteration, and then from worst to best. Equal programs and files are only counted.
    pub outcomes: Vec<Outcome>,
    /// The structural differences of the programs, with the new names last.
    pub changes: Vec<Change>,
    pub equal_program_count: usize,
    pub equal_file_count: usize,
    /// For two runs, the iterations in which a value first differs.
    pub first_different_range: Option<IterationRange>,
    /// Whether a model or executable was ignored because the other side was opened as tensors.
    pub is_tensors_only: bool,
    /// Whether the sides are checkpoints without values.
    pub is_positions_only: bool,
    pub notes: Vec<String>,
}

impl DiffReport {
    pub(super) fn new(mut outcomes: Vec<Outcome>) -> Self {
        let mut changes = Vec::new();
        for outcome in &mut outcomes {
            changes.append(&mut outcome.changes);
        }
        changes.sort_by_key(|change| !change.is_difference());
        let equal_program_count = remove_equal_items(&mut outcomes, ItemKind::Program);
        let equal_file_count = remove_equal_items(&mut outcomes, ItemKind::File);
        outcomes.sort_by(compare_report_order);
        let mut notes = Vec::new();
        for Outcome {
            name, status, note, ..
        } in &outcomes
        {
            if *status == Status::NotComparable && notes.len() < MAX_NOT_COMPARABLE_NOTE_COUNT {
                notes.push(format!("{} is not comparable: {note}", quote(name)));
            }
        }
        Self {
            outcomes,
            changes,
            equal_program_count,
            equal_file_count,
            first_different_range: None,
            is_tensors_only: false,
            is_positions_only: false,
            notes,
        }
    }

    pub fn is_equal(&self) -> bool {
        self.outcomes
            .iter()
            .all(|outcome| outcome.status.is_match())
    }

    pub fn has_difference(&self) -> bool {
        self.outcomes
            .iter()
            .any(|outcome| outcome.status.is_difference())
    }

    /// Finds the first difference other than an iteration that only one run saved.
    pub fn find_first_value_difference(&self) -> Option<&Outcome> {
        self.outcomes
            .iter()
            .find(|outcome| outcome.status.is_difference() && outcome.kind != ItemKind::Iteration)
    }

    pub fn count_by_status(&self) -> BTreeMap<Status, usize> {
        let mut counts = BTreeMap::new();
        for outcome in &self.outcomes {
            *counts.entry(outcome.status).or_default() += 1;
        }
        counts
    }

    /// Counts the elements that are NaN on both sides.
    pub fn count_shared_nans(&self) -> u64 {
        self.outcomes
            .iter()
            .map(|outcome| outcome.comparison.shared_nan_count)
            .sum()
    }
}

/// Returns the number of removed outcomes.
fn remove_equal_items(outcomes: &mut Vec<Outcome>, kind: ItemKind) -> usize {
    let previous_count = outcomes.len();
    outcomes.retain(|outcome| outcome.kind != kind || outcome.status != Status::Equal);
    previous_count - outcomes.len()
}

fn compare_report_order(left: &Outcome, right: &Outcome) -> Ordering {
    let left_key = (
        left.iteration.is_none(),
        left.iteration,
        Reverse(left.status),
    );
    let right_key = (
        right.iteration.is_none(),
        right.iteration,
        Reverse(right.status),
    );
    let by_largest_error = right
        .comparison
        .max_absolute_error
        .total_cmp(&left.comparison.max_absolute_error);
    let get_rel_l2 = |outcome: &Outcome| {
        let metrics = outcome.comparison.metrics;
        metrics.map_or(0.0, |metrics| metrics.get_rel_l2())
    };
    let by_rel_l2 = get_rel_l2(right).total_cmp(&get_rel_l2(left));
    left_key
        .cmp(&right_key)
        .then(by_rel_l2)
        .then(by_largest_error)
}
