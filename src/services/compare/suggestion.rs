//! Finds a minimal list of ops that must stay in F32.

use std::collections::{HashMap, HashSet};

use super::comparer::Comparer;
use super::lockstep::Subject;
use super::report::CompareReport;
use super::stepped_run::{Site, SteppedRun};
use super::subset_search::SubsetSearch;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::compiler::precision::{F16Options, convert_to_f16};
use crate::tensor::Array;
use crate::tensor::analysis::compare::ErrorMetrics;

pub struct Suggestion {
    /// The ops of `--keep-f32`, and then the others in execution order. `None` if the outputs
    /// differ even with every op in F32.
    pub op_names: Option<Vec<String>>,
    /// The largest `rel_l2` of an output in the run with `op_names`, or else all ops, in F32.
    pub rel_l2: f64,
    pub run_count: usize,
}

/// The reference's values of the outputs, by the actual side's result index and the feed element.
type ExpectedOutputs = HashMap<(usize, usize), Array>;

impl Comparer {
    /// `report` is the result of [`Self::compare`]. Each candidate list is verified by a run.
    pub fn suggest_f32_ops(
        &self,
        report: &CompareReport,
        progress: &Progress,
    ) -> Result<Suggestion> {
        self.context
            .install(|| self.search_f32_ops(report, progress))
    }

    fn search_f32_ops(&self, report: &CompareReport, progress: &Progress) -> Result<Suggestion> {
        let options = self.options.f16_options.clone().unwrap_or_default();
        let conversion = convert_to_f16(&self.original.model, &options)?;
        let given_names = options.keep_f32;
        let mut listed_names: HashSet<&String> = given_names.iter().collect();
        let mut candidates: Vec<&String> = conversion.converted_ops.iter().collect();
        candidates.retain(|name| listed_names.insert(name));
        let ranking = rank_candidates(&candidates, report);
        let list_names = |ranks: &[usize]| {
            let mut indices: Vec<usize> = ranks.iter().map(|&rank| ranking[rank]).collect();
            indices.sort_unstable();
            let mut names = given_names.clone();
            names.extend(indices.into_iter().map(|index| candidates[index].clone()));
            names
        };

        let expected = self.collect_expected_outputs(progress)?;
        let run_trial = |ranks: &[usize]| self.run_trial(list_names(ranks), &expected, progress);
        let mut search = SubsetSearch::new(report.tolerance, run_trial);
        let ranks = search.find_minimal_subset(ranking.len())?;
        let all_ranks: Vec<usize> = (0..ranking.len()).collect();
        Ok(Suggestion {
            rel_l2: search.measure_error(ranks.as_ref().unwrap_or(&all_ranks))?,
            op_names: ranks.as_deref().map(list_names),
            run_count: search.count_runs(),
        })
    }

    fn collect_expected_outputs(&self, progress: &Progress) -> Result<ExpectedOutputs> {
        let mut outputs = ExpectedOutputs::new();
        let mut lockstep = self.start_lockstep(&self.original)?;
        while let Some(observations) = lockstep.run_step()? {
            progress.check_cancelled()?;
            for observation in observations {
                if let Subject::Result(index) = observation.subject {
                    outputs.insert((index, observation.element), observation.expected);
                }
            }
        }
        Ok(outputs)
    }

    /// Returns the largest `rel_l2` of an output, in a run with the ops `keep_f32` in F32. It is
    /// infinite if no output has a reference.
    fn run_trial(
        &self,
        keep_f32: Vec<String>,
        expected: &ExpectedOutputs,
        progress: &Progress,
    ) -> Result<f64> {
        let mut program = self.original.clone();
        program.model = convert_to_f16(&program.model, &F16Options { keep_f32 })?.model;
        let mut run = SteppedRun::new(&program, self.element_count, &self.context)?;
        let mut totals: HashMap<usize, ErrorMetrics> = HashMap::new();
        while let Some(step) = run.run_step()? {
            progress.check_cancelled()?;
            if let Site::Result(index) = step.site
                && let [operands] = &step.replicas[..]
                && let Some(actual) = &operands.outputs[0]
                && let Some(expected) = expected.get(&(index, operands.element))
            {
                let Some(metrics) = ErrorMetrics::from_arrays(actual, expected) else {
                    return Ok(f64::INFINITY);
                };
                totals.entry(index).or_default().merge(metrics);
            }
        }
        let errors = totals.values().map(ErrorMetrics::get_rel_l2);
        Ok(errors.reduce(f64::max).unwrap_or(f64::INFINITY))
    }
}

/// Returns the indices of `names`, in descending order of their ops' local errors.
fn rank_candidates(names: &[&String], report: &CompareReport) -> Vec<usize> {
    let mut errors: HashMap<&str, f64> = names.iter().map(|name| (name.as_str(), 0.0)).collect();
    for row in &report.ops {
        // The inner ops of a composite op are named OP/INNER.
        let scopes = row
            .name
            .rmatch_indices('/')
            .map(|(end, _)| &row.name[..end]);
        let mut op_names = std::iter::once(row.name.as_str()).chain(scopes);
        if let Some(name) = op_names.find(|name| errors.contains_key(name)) {
            errors.insert(name, errors[name].max(row.estimate_own_error()));
        }
    }
    let get_error = |index: usize| errors[names[index].as_str()];
    let mut indices: Vec<usize> = (0..names.len()).collect();
    indices.sort_by(|&left, &right| get_error(right).total_cmp(&get_error(left)));
    indices
}
