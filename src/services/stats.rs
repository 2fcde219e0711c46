//! Computes exact statistics of a bundle's tensors, or of each saved iteration of a run.

use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;

use super::name_pattern::{self, NamePattern};
use crate::base::error::{Context, Result, rejected};
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::bundle::onset::{NonFinite, Onset};
use crate::bundle::run_directory::{RunDirectory, SavedIteration};
use crate::formats::{self, NamedTensor};
use crate::tensor::analysis::histogram::Histogram;
use crate::tensor::analysis::profile::ValueProfile;
use crate::tensor::analysis::stats::Stats;
use crate::tensor::{Dtype, Shape, Tensor};

pub const DEFAULT_BIN_COUNT: usize = 20;

pub struct StatsOptions {
    pub tensor_pattern: Option<NamePattern>,
    pub bin_count: usize,
    /// Adds quantiles, and how the values fit in F16 and FP8.
    pub includes_profile: bool,
}

impl Default for StatsOptions {
    fn default() -> Self {
        Self {
            tensor_pattern: None,
            bin_count: DEFAULT_BIN_COUNT,
            includes_profile: false,
        }
    }
}

#[derive(Serialize)]
pub struct TensorStats {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iteration: Option<u64>,
    pub dtype: Dtype,
    pub shape: Shape,
    #[serde(flatten)]
    pub stats: Stats,
    pub histogram: Histogram,
    #[serde(flatten)]
    pub profile: Option<ValueProfile>,
}

/// The fields from `first_nan` on are set only for a run.
#[derive(Default)]
pub struct StatsReport {
    /// Ordered by iteration.
    pub tensors: Vec<TensorStats>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub first_nan: Option<Onset>,
    pub first_infinity: Option<Onset>,
    pub first_damaged_iteration: Option<u64>,
}

/// Returns the run that `paths` names, if it is one run directory that contains no executable.
pub fn find_run(paths: &[PathBuf]) -> Option<RunDirectory> {
    let [path] = paths else {
        return None;
    };
    let run = RunDirectory::find(path)?;
    let is_bundle = Bundle::open(paths, None).is_ok_and(|bundle| !bundle.executables.is_empty());
    if is_bundle { None } else { Some(run) }
}

pub fn compute_tensor_stats(
    name: &str,
    tensor: &Tensor,
    options: &StatsOptions,
) -> Result<TensorStats> {
    // Tensors are scanned in parallel, and a shared counter would be contended.
    let progress = Progress::default();
    let (stats, histogram) = tensor
        .compute_stats_and_histogram(options.bin_count, &progress)
        .with_context(|| quote(name))?;
    let profile = if options.includes_profile {
        Some(tensor.compute_profile(&progress)?)
    } else {
        None
    };
    Ok(TensorStats {
        name: name.into(),
        iteration: None,
        dtype: tensor.dtype,
        shape: tensor.shape.clone(),
        stats,
        histogram,
        profile,
    })
}

/// Fails if all the selected tensors are encrypted.
pub fn compute_bundle_stats(bundle: &Bundle, options: &StatsOptions) -> Result<StatsReport> {
    let mut encrypted_names = Vec::new();
    let mut readable_tensors: Vec<&NamedTensor> = Vec::new();
    for entry in &bundle.entries {
        let data = &entry.data;
        if !name_pattern::is_selected(options.tensor_pattern.as_ref(), &data.name) {
            continue;
        }
        if data.encrypted.is_some() {
            encrypted_names.push(quote(&data.name));
        } else {
            readable_tensors.push(data);
        }
    }

    let mut report = StatsReport::default();
    if !encrypted_names.is_empty() {
        let message = format!(
            "encrypted, and so without statistics: {}",
            text::join_abbreviated(encrypted_names, 5)
        );
        if readable_tensors.is_empty() {
            return Err(rejected!("{message}"));
        }
        report.notes.push(message);
    }
    for data in &readable_tensors {
        if data.is_recovered {
            report.notes.push(format!(
                "{} was recovered from a run that was killed: {}",
                quote(&data.name),
                data.format_type()
            ));
        }
    }
    report.tensors = readable_tensors
        .par_iter()
        .map(|data| compute_tensor_stats(&data.name, &data.tensor, options))
        .collect::<Result<_>>()?;
    Ok(report)
}

/// Also locates the run's first NaN and first infinity.
pub fn compute_run_stats(run: &RunDirectory, options: &StatsOptions) -> Result<StatsReport> {
    let iteration_reports: Vec<StatsReport> = run
        .saved_iterations
        .par_iter()
        .map(|saved| compute_iteration_stats(saved, options))
        .collect::<Result<_>>()?;
    let mut report = StatsReport::default();
    for iteration_report in iteration_reports {
        report.tensors.extend(iteration_report.tensors);
        report.warnings.extend(iteration_report.warnings);
        report.notes.extend(iteration_report.notes);
        if report.first_damaged_iteration.is_none() {
            report.first_damaged_iteration = iteration_report.first_damaged_iteration;
        }
    }
    report.first_nan = find_onset(run, &report, NonFinite::Nan)?;
    report.first_infinity = find_onset(run, &report, NonFinite::Infinity)?;
    Ok(report)
}

fn compute_iteration_stats(saved: &SavedIteration, options: &StatsOptions) -> Result<StatsReport> {
    let results = saved.open_results()?;
    let mut report = compute_bundle_stats(&results, options)?;
    report.warnings = results.describe_read_failures();
    for tensor in &mut report.tensors {
        tensor.iteration = Some(saved.iteration);
    }
    // A run's results are `.bin` files. The last files of a killed run, which have no positions
    // file, are expected to be incomplete.
    let has_damaged_result = results
        .files
        .iter()
        .any(|file| file.read_failure.is_some() && formats::get_extension(&file.path) == "bin");
    if has_damaged_result && saved.positions_file.is_some() {
        report.first_damaged_iteration = Some(saved.iteration);
    }
    Ok(report)
}

/// Locates the first value of `kind`, in the earliest checkpoint for which `report` counts one.
fn find_onset(run: &RunDirectory, report: &StatsReport, kind: NonFinite) -> Result<Option<Onset>> {
    let affected_tensors = report.tensors.iter().filter(|tensor| match kind {
        NonFinite::Nan => tensor.stats.nan_count > 0,
        NonFinite::Infinity => tensor.stats.infinite_count > 0,
    });
    let Some(iteration) = affected_tensors.clone().find_map(|tensor| tensor.iteration) else {
        return Ok(None);
    };
    let names = affected_tensors
        .filter(|tensor| tensor.iteration == Some(iteration))
        .map(|tensor| tensor.name.as_str())
        .collect();
    let mut onset = run.find_non_finite_onset(iteration, &names, kind)?;
    if let Some(onset) = &mut onset
        && let Some(damaged_iteration) = report.first_damaged_iteration
    {
        run.include_damaged_checkpoint(onset, damaged_iteration);
    }
    Ok(onset)
}
