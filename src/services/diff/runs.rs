//! Compares two run directories, iteration by iteration.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::first_difference::locate_first_difference;
use super::options::Differ;
use super::outcome::{ItemKind, Outcome, Status};
use super::positions::PositionHistory;
use super::report::DiffReport;
use super::tensors::LengthTolerance;
use crate::base::error::Result;
use crate::bundle::Bundle;
use crate::bundle::checkpoint::Checkpoint;
use crate::bundle::onset::IterationRange;
use crate::bundle::run_directory::{RunDirectory, SavedIteration};
use crate::formats::Role;

/// The index of one iteration among the saved iterations of each run.
#[derive(Default)]
struct SavedIndices {
    actual: Option<usize>,
    expected: Option<usize>,
}

struct RunPair<'a> {
    actual: &'a RunDirectory,
    expected: &'a RunDirectory,
    history: PositionHistory,
    /// The replica count, if one run appears to have spliced the replicas' outfeed elements.
    replica_count: Option<usize>,
}

impl<'a> RunPair<'a> {
    fn new(actual: &'a RunDirectory, expected: &'a RunDirectory) -> Result<Self> {
        let actual_length = find_first_outfeed_length(actual);
        let expected_length = find_first_outfeed_length(expected);
        let history = PositionHistory {
            actual: read_checkpoints(actual)?,
            expected: read_checkpoints(expected)?,
            first_outfeed_length: actual_length.max(expected_length),
        };
        let mut replica_count = None;
        if let (Some(actual_length), Some(expected_length)) = (actual_length, expected_length) {
            replica_count = infer_replica_count(&history, actual_length, expected_length);
        }
        Ok(Self {
            actual,
            expected,
            history,
            replica_count,
        })
    }

    /// Two single checkpoints are paired as iteration 0, whatever their iterations are.
    fn pair_iterations(&self) -> BTreeMap<u64, SavedIndices> {
        let is_numbered = self.actual.is_numbered || self.expected.is_numbered;
        let mut pairs: BTreeMap<u64, SavedIndices> = BTreeMap::new();
        for (index, saved) in self.actual.saved_iterations.iter().enumerate() {
            let iteration = if is_numbered { saved.iteration } else { 0 };
            pairs.entry(iteration).or_default().actual = Some(index);
        }
        for (index, saved) in self.expected.saved_iterations.iter().enumerate() {
            let iteration = if is_numbered { saved.iteration } else { 0 };
            pairs.entry(iteration).or_default().expected = Some(index);
        }
        pairs
    }
}

impl Differ<'_> {
    pub fn compare_runs(
        &self,
        actual: &RunDirectory,
        expected: &RunDirectory,
    ) -> Result<Vec<Outcome>> {
        let runs = RunPair::new(actual, expected)?;
        let outcomes_by_iteration: Vec<Vec<Outcome>> = runs
            .pair_iterations()
            .into_par_iter()
            .map(|(iteration, indices)| self.compare_iteration(&runs, iteration, indices))
            .collect::<Result<_>>()?;
        Ok(outcomes_by_iteration.into_iter().flatten().collect())
    }

    fn compare_iteration(
        &self,
        runs: &RunPair,
        iteration: u64,
        indices: SavedIndices,
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = match (indices.actual, indices.expected) {
            (Some(actual_index), Some(expected_index)) => {
                self.compare_checkpoints(runs, actual_index, expected_index)?
            }
            (Some(_), None) => vec![create_unpaired_outcome(iteration, Status::OnlyA)],
            (None, _) => vec![create_unpaired_outcome(iteration, Status::OnlyB)],
        };
        for outcome in &mut outcomes {
            if outcome.kind != ItemKind::Program {
                outcome.iteration = Some(iteration);
            }
        }
        Ok(outcomes)
    }

    fn compare_checkpoints(
        &self,
        runs: &RunPair,
        actual_index: usize,
        expected_index: usize,
    ) -> Result<Vec<Outcome>> {
        let actual = runs.actual.saved_iterations[actual_index].open_results()?;
        let expected = runs.expected.saved_iterations[expected_index].open_results()?;
        let length_tolerance = LengthTolerance {
            actual_interval: runs.actual.count_covered_iterations(actual_index),
            expected_interval: runs.expected.count_covered_iterations(expected_index),
            replica_count: runs.replica_count,
        };
        let mut outcomes =
            self.compare_bundle_tensors(&actual, &expected, Some(length_tolerance))?;
        for outcome in runs.history.compare_positions(actual_index, expected_index) {
            if self.is_selected(&outcome.name) {
                outcomes.push(outcome);
            }
        }
        if !self.has_name_pattern() {
            outcomes.extend(self.compare_executables(&actual, &expected)?);
        }
        Ok(outcomes)
    }

    /// Finds the iterations in which a value of the two runs first differs. An iteration that only
    /// one run saved shows neither a difference nor the absence of one.
    pub fn locate_first_difference(&self, report: &DiffReport) -> Result<Option<IterationRange>> {
        let first_difference = report.find_first_value_difference();
        let Some(iteration) = first_difference.and_then(|outcome| outcome.iteration) else {
            return Ok(None);
        };
        let mut differences = Vec::new();
        let mut first_unverified_iteration = 0;
        let mut has_unpaired_predecessor = false;
        for outcome in &report.outcomes {
            match outcome.iteration {
                Some(earlier) if earlier < iteration => {
                    has_unpaired_predecessor = outcome.kind == ItemKind::Iteration;
                    if !has_unpaired_predecessor {
                        first_unverified_iteration = earlier + 1;
                    }
                }
                Some(same) if same == iteration && outcome.status.is_difference() => {
                    differences.push(outcome.clone());
                }
                _ => {}
            }
        }
        let actual_path = &self.options.actual_path;
        let expected_path = &self.options.expected_path;
        let mut range = locate_first_difference(actual_path, expected_path, &differences)?;
        if has_unpaired_predecessor && let Some(range) = &mut range {
            range.earliest = range.earliest.min(first_unverified_iteration);
        }
        Ok(range)
    }
}

fn create_unpaired_outcome(iteration: u64, status: Status) -> Outcome {
    let name = format!("{iteration}/");
    Outcome::new(ItemKind::Iteration, &name, status, "the whole iteration")
}

fn read_checkpoints(run: &RunDirectory) -> Result<Vec<Option<Checkpoint>>> {
    run.saved_iterations
        .par_iter()
        .map(read_checkpoint)
        .collect()
}

fn read_checkpoint(saved: &SavedIteration) -> Result<Option<Checkpoint>> {
    match &saved.positions_file {
        Some(path) => Checkpoint::read(path, &Bundle::default()).map(Some),
        None => Ok(None),
    }
}

fn find_first_outfeed_length(run: &RunDirectory) -> Option<usize> {
    let results = run.saved_iterations.first()?.open_results().ok()?;
    let mut tensors = results.entries.iter().map(|entry| &entry.data);
    let outfeed = tensors.find(|data| data.role == Role::Outfeed && !data.is_recovered)?;
    outfeed.count_feed_elements().filter(|&length| length > 0)
}

/// If both first iterations consumed the same elements, but one produced a multiple of the other's
/// outfeed elements, then that multiple is the replica count.
fn infer_replica_count(
    history: &PositionHistory,
    actual_length: usize,
    expected_length: usize,
) -> Option<usize> {
    let first_positions = history.compare_positions(0, 0);
    let has_same_positions = first_positions
        .iter()
        .all(|outcome| outcome.status.is_match());
    let min_length = actual_length.min(expected_length);
    let max_length = actual_length.max(expected_length);
    if has_same_positions && min_length < max_length && max_length.is_multiple_of(min_length) {
        Some(max_length / min_length)
    } else {
        None
    }
}
