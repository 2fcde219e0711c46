//! `stats`: prints exact statistics, for files or for each iteration of a run.

use clap::builder::RangedU64ValueParser;
use serde::Serialize;

use super::args::PathArgs;
use super::output::{self, Output};
use super::table::format_optional;
use crate::base::error::Result;
use crate::base::text::{self, quote};
use crate::bundle::onset::{IterationRange, Onset};
use crate::services::name_pattern::{self, NamePattern};
use crate::services::stats::{self, DEFAULT_BIN_COUNT, StatsOptions, StatsReport, TensorStats};
use crate::tensor::Scalar;
use crate::tensor::analysis::histogram::MAX_BIN_COUNT;

const SIGNIFICANT_DIGITS: usize = 4;

const EXAMPLES: &str = "\
Examples:
  ipuscope stats model.safetensors --tensor 'attn.*weight'
  ipuscope stats run/";

/// Exact statistics of the finite values; on a run directory, by iteration
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Only the tensors whose names match
    #[arg(long, value_name = "REGEX")]
    tensor: Option<NamePattern>,
    /// The histogram's number of bins
    #[arg(long, value_name = "N", default_value_t = DEFAULT_BIN_COUNT)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_BIN_COUNT as u64))]
    bins: usize,
    /// Add quantiles, and how the values fit in F16 and FP8
    #[arg(long)]
    full: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    tensors: &'a [TensorStats],
    first_nan_iteration: Option<u64>,
    first_nan_range: Option<IterationRange>,
    first_inf_iteration: Option<u64>,
    first_inf_range: Option<IterationRange>,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let options = StatsOptions {
        tensor_pattern: args.tensor,
        bin_count: args.bins,
        includes_profile: args.full,
    };
    let run = stats::find_run(&args.paths.paths);
    let report = match &run {
        Some(run) => stats::compute_run_stats(run, &options)?,
        None => stats::compute_bundle_stats(&args.paths.open_bundle()?, &options)?,
    };
    output::print_warnings(&report.warnings);
    output::print_notes(&report.notes);
    if report.tensors.is_empty() {
        return Err(name_pattern::create_no_match_error(
            options.tensor_pattern.as_ref(),
        ));
    }
    output.has_failed = report.first_damaged_iteration.is_some();
    if args.json {
        return output.print_json(&create_document(&report));
    }
    print_stats(&report.tensors, output)?;
    if run.is_some() {
        output.print_heading(format_args!("\n{}", summarize_run(&report)))?;
    }
    Ok(())
}

fn create_document(report: &StatsReport) -> Document<'_> {
    let nan_range = report.first_nan.as_ref().map(|onset| onset.range);
    let infinity_range = report.first_infinity.as_ref().map(|onset| onset.range);
    Document {
        tensors: &report.tensors,
        first_nan_iteration: nan_range.and_then(IterationRange::get_exact),
        first_nan_range: nan_range,
        first_inf_iteration: infinity_range.and_then(IterationRange::get_exact),
        first_inf_range: infinity_range,
    }
}

/// Prints a table with a row per tensor, followed by the tensors' profiles.
pub fn print_stats(tensors: &[TensorStats], output: &mut Output) -> Result<()> {
    let has_iterations = tensors.iter().any(|tensor| tensor.iteration.is_some());
    let titles = [
        if has_iterations { ">iteration" } else { "" },
        "name",
        "type",
        ">min",
        ">max",
        ">mean",
        ">std",
        ">NaN",
        ">inf",
        ">zeros",
        "histogram",
    ];
    output.print_table(titles, tensors.iter().map(format_cells))?;
    for tensor in tensors {
        if let Some(profile) = &tensor.profile {
            output.print_heading(format_args!("\n{}", text::escape(&tensor.name)))?;
            output.print_properties(profile.format_rows())?;
        }
    }
    Ok(())
}

fn format_cells(tensor: &TensorStats) -> [String; 11] {
    let stats = &tensor.stats;
    [
        format_optional(tensor.iteration),
        text::escape(&tensor.name).into_owned(),
        format!("{} {}", tensor.dtype, tensor.shape),
        format_statistic(stats.min),
        format_statistic(stats.max),
        format_statistic(stats.mean),
        stats.std.map_or("-".into(), text::format_number),
        stats.nan_count.to_string(),
        stats.infinite_count.to_string(),
        stats.zero_count.to_string(),
        text::format_sparkline(&tensor.histogram.counts),
    ]
}

fn format_statistic(value: Option<Scalar>) -> String {
    match value {
        Some(value) => value.format_significant(SIGNIFICANT_DIGITS),
        None => "-".into(),
    }
}

fn summarize_run(report: &StatsReport) -> String {
    let mut sentences = Vec::new();
    match &report.first_nan {
        Some(onset) => sentences.push(describe_onset("NaN", onset)),
        None => sentences.push("No tensor that was read has a NaN.".into()),
    }
    if let Some(onset) = &report.first_infinity {
        sentences.push(describe_onset("infinity", onset));
    }
    if let Some(iteration) = report.first_damaged_iteration {
        sentences.push(format!(
            "The checkpoint of iteration {iteration} is damaged, so the search is incomplete."
        ));
    }
    sentences.join(" ")
}

fn describe_onset(value_name: &str, onset: &Onset) -> String {
    let name = quote(&onset.name);
    let range = onset.range;
    if range.get_exact().is_some() {
        return format!("The first {value_name} is in {range}, in {name}.");
    }
    format!(
        "The first {value_name} is in {range}: {name} has one in iteration {}, \
         and not every tensor was saved in each iteration.",
        range.latest
    )
}
