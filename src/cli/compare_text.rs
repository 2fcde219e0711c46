//! Prints the report of `compare` as text.

use super::output::Output;
use super::table::format_optional;
use crate::base::error::Result;
use crate::base::text::{self, quote};
use crate::services::compare::{CompareReport, OpRow, Suggestion, format_cosine, format_error};

/// Without `--all`, a longer table lists only the ops that add the most error.
const MAX_ROW_COUNT: usize = 20;
const MAX_LISTED_NAME_COUNT: usize = 8;

pub fn print_report(
    report: &CompareReport,
    suggestion: Option<&Suggestion>,
    lists_all: bool,
    output: &mut Output,
) -> Result<()> {
    print_ops(report, lists_all, output)?;
    print_outputs(report, output)?;
    let max_name_count = if lists_all {
        usize::MAX
    } else {
        MAX_LISTED_NAME_COUNT
    };
    for finding in report.list_findings(max_name_count) {
        output.print_line(finding)?;
    }
    if let Some(suggestion) = suggestion {
        output.print_line(suggestion.describe())?;
        let names = suggestion.op_names.iter().flatten();
        let flags = names.map(|name| text::quote_for_shell(&format!("--keep-f32={name}")));
        let flags = text::join(flags, " \\\n  ");
        if !flags.is_empty() {
            output.print_line(format!("  {flags}"))?;
        }
    }
    output.print_heading(report.describe_verdict())
}

/// Returns the indices of the first divergence and of the ops that add the most error.
fn select_rows(report: &CompareReport) -> Vec<usize> {
    let first_index = report.find_first_divergence();
    let mut indices = report.rank_by_own_error();
    indices.retain(|&index| Some(index) != first_index);
    indices.splice(..0, first_index);
    indices.truncate(MAX_ROW_COUNT);
    indices.sort_unstable();
    indices
}

fn print_ops(report: &CompareReport, lists_all: bool, output: &mut Output) -> Result<()> {
    let indices = if lists_all || report.ops.len() <= MAX_ROW_COUNT {
        (0..report.ops.len()).collect()
    } else {
        select_rows(report)
    };
    if indices.is_empty() {
        return Ok(());
    }
    let rows = indices.iter().map(|&index| &report.ops[index]);
    let titles = [
        "",
        "op",
        "type",
        ">rel_l2",
        ">local",
        ">cosine",
        ">max abs",
        ">F16 headroom",
        "",
    ];
    output.print_table(titles, rows.map(format_row))?;
    let omitted_count = report.ops.len() - indices.len();
    if omitted_count > 0 {
        let has_omitted_errors = report.rank_by_own_error().len() > indices.len();
        let amount = if has_omitted_errors { "less" } else { "no" };
        output.print_line(format!(
            "… and {omitted_count} that add {amount} error; --all lists them"
        ))?;
    }
    output.print_line("")
}

fn format_row(row: &OpRow) -> [String; 9] {
    let error = &row.error;
    let mut remarks = row.list_remarks();
    if row.is_one_of_several {
        remarks.insert(0, format!("output {}", quote(&row.tensor)));
    }
    [
        if error.diverges { "✗" } else { "" }.into(),
        text::escape(&row.name).into_owned(),
        text::escape(&row.op_type).into_owned(),
        format_error(error.rel_l2),
        format_optional(row.local_rel_l2.map(format_error)),
        format_optional(error.cosine.map(format_cosine)),
        format_error(error.max_abs),
        format_optional(
            error
                .f16_headroom
                .map(|ratio| text::format_significant(ratio, 3)),
        ),
        remarks.join(", "),
    ]
}

fn print_outputs(report: &CompareReport, output: &mut Output) -> Result<()> {
    if report.outputs.is_empty() {
        return Ok(());
    }
    let rows = report.outputs.iter().map(|row| {
        let error = &row.error;
        [
            if error.diverges { "✗" } else { "✓" }.into(),
            text::escape(&row.name).into_owned(),
            format_error(error.rel_l2),
            format_optional(error.cosine.map(format_cosine)),
            format_error(error.max_abs),
            error.list_remarks().join(", "),
        ]
    });
    output.print_table(["", "output", ">rel_l2", ">cosine", ">max abs", ""], rows)?;
    output.print_line("")
}
