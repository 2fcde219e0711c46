//! `test`: runs model tests from TOML files, or from directories in ONNX's layout.

use std::path::PathBuf;

use serde::Serialize;

use super::output::Output;
use crate::base::error::Result;
use crate::services::test_suite::{self, CaseReport, TestStatus};

/// Build models, check their graphs, run them, and check the results
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ipuscope test cases/*/case.toml\n  ipuscope test onnx/node")]
pub struct Args {
    /// Case files, directories with a case.toml or in ONNX's test layout, or directories of those
    #[arg(value_name = "CASE", required = true)]
    cases: Vec<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    cases: &'a [CaseReport],
    #[serde(rename = "passed")]
    passed_count: usize,
    #[serde(rename = "failed")]
    failed_count: usize,
    #[serde(rename = "unsupported")]
    unsupported_count: usize,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let cases = test_suite::run_cases(&args.cases)?;
    let document = Document {
        cases: &cases,
        passed_count: count_cases(&cases, TestStatus::Passed),
        failed_count: count_cases(&cases, TestStatus::Failed),
        unsupported_count: count_cases(&cases, TestStatus::Unsupported),
    };
    output.has_failed = document.passed_count < cases.len();
    if args.json {
        return output.print_json(&document);
    }
    for case in &cases {
        print_case(case, output)?;
    }
    output.print_heading(format_args!(
        "{} passed, {} failed, {} unsupported",
        document.passed_count, document.failed_count, document.unsupported_count
    ))
}

fn count_cases(cases: &[CaseReport], status: TestStatus) -> usize {
    cases.iter().filter(|case| case.status == status).count()
}

fn print_case(case: &CaseReport, output: &mut Output) -> Result<()> {
    let label = match case.status {
        TestStatus::Passed => "✓ passed",
        TestStatus::Failed => "✗ failed",
        TestStatus::Unsupported => "! unsupported",
    };
    output.print_line(format_args!("{label:<13} {}", case.file))?;
    for failure in &case.failures {
        for line in failure.lines() {
            output.print_line(format_args!("    {line}"))?;
        }
    }
    for warning in &case.warnings {
        output.print_line(format_args!("    warning: {warning}"))?;
    }
    Ok(())
}
