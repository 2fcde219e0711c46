//! The `diff` command, which compares two files, bundles or run directories.

use std::path::PathBuf;

use super::output::{self, Output};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::onset::IterationRange;
use crate::ir::diff::Change;
use crate::services::diff::{DiffOptions, DiffReport, Outcome, Status, diff_paths};
use crate::services::name_pattern::NamePattern;
use crate::tensor::Dtype;
use crate::tensor::analysis::compare::Tolerance;

/// The number of tensors whose first mismatches are printed.
const MAX_DETAILED_TENSOR_COUNT: usize = 5;

/// Compare two files, bundles or run directories
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ipuscope diff my-run/ hardware-run/ --rtol 1e-4 --atol 1e-5")]
pub struct Args {
    /// The actual side
    #[arg(value_name = "A")]
    actual_path: PathBuf,
    /// The expected side
    #[arg(value_name = "B")]
    expected_path: PathBuf,
    /// Relative tolerance, as a fraction of the smaller magnitude
    #[arg(
        long,
        value_name = "R",
        default_value_t = 0.0,
        allow_negative_numbers = true
    )]
    rtol: f64,
    /// Absolute tolerance. Either tolerance is enough; they are not added
    #[arg(
        long,
        value_name = "A",
        default_value_t = 0.0,
        allow_negative_numbers = true
    )]
    atol: f64,
    /// Also accept two values that are both within --rtol of zero
    #[arg(long)]
    near_zero: bool,
    /// Only the tensors whose names match
    #[arg(long = "tensor", value_name = "REGEX")]
    name_pattern: Option<NamePattern>,
    /// Read byte tensors as this type, such as F143:-1
    #[arg(long = "as", value_name = "TYPE")]
    byte_dtype: Option<Dtype>,
    /// List the equal tensors and the new names too
    #[arg(long = "all")]
    list_all: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct JsonReport<'a> {
    equal: bool,
    first_different_iteration: Option<u64>,
    first_different_range: Option<IterationRange>,
    positions_only: bool,
    tensors_only: bool,
    changes: &'a [Change],
    tensors: &'a [Outcome],
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let options = DiffOptions {
        actual_path: args.actual_path,
        expected_path: args.expected_path,
        tolerance: Tolerance {
            accepts_near_zero: args.near_zero,
            ..Tolerance::new(args.rtol, args.atol, true)?
        },
        name_pattern: args.name_pattern,
        byte_dtype: args.byte_dtype,
    };
    let report = diff_paths(&options, &Progress::default())?;
    output.has_failed = !report.is_equal();
    output::print_notes(&report.notes);
    if args.json {
        return output.print_json(&JsonReport {
            equal: report.is_equal(),
            first_different_iteration: report
                .first_different_range
                .and_then(IterationRange::get_exact),
            first_different_range: report.first_different_range,
            positions_only: report.is_positions_only,
            tensors_only: report.is_tensors_only,
            changes: &report.changes,
            tensors: &report.outcomes,
        });
    }
    let listed_outcomes: Vec<&Outcome> = report
        .outcomes
        .iter()
        .filter(|outcome| args.list_all || outcome.status != Status::Equal)
        .collect();
    print_changes(&report.changes, args.list_all, output)?;
    print_table(&listed_outcomes, output)?;
    print_mismatches(&report, output)?;
    let verdict = format_verdict(&report);
    let summary = format_summary(&report);
    output.print_heading(format!("{verdict}: {summary}"))
}

fn print_changes(changes: &[Change], lists_renames: bool, output: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for change in changes {
        if lists_renames || change.is_difference() {
            let subject = text::escape(&change.subject).into_owned();
            rows.push([change.kind.name().into(), subject, change.message.clone()]);
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    output.print_table(["change", "subject", "A against B"], rows)?;
    output.print_line("")
}

fn print_table(outcomes: &[&Outcome], output: &mut Output) -> Result<()> {
    if outcomes.is_empty() {
        return Ok(());
    }
    let has_iterations = outcomes.iter().any(|outcome| outcome.iteration.is_some());
    let iteration_title = if has_iterations { ">iteration" } else { "" };
    let titles = [
        iteration_title,
        "name",
        "status",
        ">mismatches",
        ">max abs",
        ">max rel",
        ">rel L2",
        ">cosine",
        "",
    ];
    output.print_table(titles, outcomes.iter().copied().map(format_row))?;
    output.print_line("")
}

fn format_row(outcome: &Outcome) -> [String; 9] {
    let comparison = &outcome.comparison;
    let metrics = comparison.metrics.filter(|_| comparison.unequal_count > 0);
    let [mismatch_count, max_abs, max_rel, rel_l2, cosine] = if let Some(metrics) = metrics {
        [
            comparison.mismatch_count.to_string(),
            comparison.max_absolute_error.format_significant(4),
            text::format_number(comparison.max_relative_error),
            text::format_number(metrics.get_rel_l2()),
            text::format_significant(metrics.get_cosine(), 7),
        ]
    } else {
        Default::default()
    };
    [
        text::join(outcome.iteration, ""),
        text::escape(&outcome.name).into_owned(),
        outcome.status.name().into(),
        mismatch_count,
        max_abs,
        max_rel,
        rel_l2,
        cosine,
        outcome.note.clone(),
    ]
}

/// Prints the first mismatching elements of the worst tensors in the first different iteration.
fn print_mismatches(report: &DiffReport, output: &mut Output) -> Result<()> {
    let first_difference = report.find_first_value_difference();
    let iteration = first_difference.and_then(|outcome| outcome.iteration);
    let mismatched_outcomes = report.outcomes.iter().filter(|outcome| {
        outcome.iteration == iteration && !outcome.comparison.first_mismatches.is_empty()
    });
    for outcome in mismatched_outcomes.take(MAX_DETAILED_TENSOR_COUNT) {
        for line in outcome.comparison.format_mismatches(&outcome.name) {
            output.print_line(line)?;
        }
        output.print_line("")?;
    }
    Ok(())
}

fn format_verdict(report: &DiffReport) -> String {
    if let Some(range) = report.first_different_range {
        format!("✗ The first difference is in {range}")
    } else if report.find_first_value_difference().is_some() {
        "✗ They differ".into()
    } else if report.has_difference() {
        "✗ They differ in which iterations were saved".into()
    } else if report.is_equal() {
        "✓ No difference".into()
    } else {
        "! No difference in what could be compared".into()
    }
}

fn format_summary(report: &DiffReport) -> String {
    let mut parts = Vec::new();
    for (status, count) in report.count_by_status() {
        parts.push(format!("{count} {}", status.name()));
    }
    let changes = report.changes.iter();
    let renamed_count = changes.filter(|change| !change.is_difference()).count();
    if renamed_count > 0 {
        parts.push(format!("{renamed_count} renamed"));
    }
    let nan_count = report.count_shared_nans();
    if nan_count > 0 {
        parts.push(format!("{nan_count} NaN on both sides"));
    }
    if report.equal_program_count > 0 {
        parts.push(text::format_count(
            report.equal_program_count,
            "equal program",
        ));
    }
    if report.equal_file_count > 0 {
        parts.push(text::format_count(
            report.equal_file_count,
            "other identical file",
        ));
    }
    if report.is_positions_only {
        parts.push("only positions were compared".into());
    }
    if report.is_tensors_only {
        parts.push("only tensors were compared".into());
    }
    if parts.is_empty() {
        return "there is nothing to compare".into();
    }
    parts.join(", ")
}
