//! Finds the iteration in which two runs first differ.

use std::path::Path;

use super::outcome::Outcome;
use crate::base::error::Result;
use crate::bundle::Bundle;
use crate::bundle::onset::IterationRange;
use crate::bundle::run_directory::RunDirectory;

/// Finds the iteration that produced the first mismatch of `outcome`, if that is about a feed
/// whose name is unique in `results`.
fn locate_mismatch(
    run: &RunDirectory,
    iteration: u64,
    results: &Bundle,
    outcome: &Outcome,
) -> Option<IterationRange> {
    let element_index = *outcome
        .comparison
        .first_mismatches
        .first()?
        .coordinates
        .first()?;
    let mut entries = results
        .entries
        .iter()
        .filter(|entry| entry.data.name == outcome.name);
    let feed = &entries.next()?.data;
    if !feed.is_feed || entries.next().is_some() {
        return None;
    }
    Some(run.locate_element(iteration, feed, element_index))
}

/// Returns `None` if the `outcomes` of comparing the two runs identify no such iteration.
pub fn locate_first_difference(
    path_a: &Path,
    path_b: &Path,
    outcomes: &[Outcome],
) -> Result<Option<IterationRange>> {
    let differences = outcomes
        .iter()
        .filter(|outcome| outcome.status.is_difference());
    let Some(label) = differences
        .clone()
        .filter_map(|outcome| outcome.iteration)
        .min()
    else {
        return Ok(None);
    };
    let Some(run_a) = RunDirectory::find(path_a) else {
        return Ok(None);
    };
    let Some(run_b) = RunDirectory::find(path_b) else {
        return Ok(None);
    };
    // The comparison of two single checkpoints is labelled 0, whatever their iterations are.
    let is_single = !run_a.is_numbered && !run_b.is_numbered;
    let [Some(saved_a), Some(saved_b)] = [&run_a, &run_b].map(|run| {
        run.saved_iterations
            .iter()
            .find(|saved| is_single || saved.iteration == label)
    }) else {
        return Ok(Some(IterationRange::from_iteration(label)));
    };
    let iteration = saved_a.iteration;
    if saved_b.iteration != iteration {
        return Ok(None);
    }
    let run_a = run_a.get_enclosing_run();
    let run_b = run_b.get_enclosing_run();
    let interval = run_a
        .get_interval(iteration)
        .min(run_b.get_interval(iteration));
    if interval.get_exact().is_some() {
        return Ok(Some(interval));
    }
    let results_a = saved_a.open_results()?;
    let results_b = saved_b.open_results()?;
    let mut ranges = Vec::new();
    for outcome in differences.filter(|outcome| outcome.iteration == Some(label)) {
        let range_a = locate_mismatch(&run_a, iteration, &results_a, outcome);
        let range_b = locate_mismatch(&run_b, iteration, &results_b, outcome);
        match range_a {
            Some(range) if range_a == range_b => ranges.push(range),
            _ => ranges.push(interval),
        }
    }
    Ok(ranges.into_iter().reduce(IterationRange::min))
}
