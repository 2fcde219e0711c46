//! `check`: prints every finding in a bundle.

use std::path::PathBuf;

use serde::Serialize;

use super::args::{ModelArgs, PathArgs};
use super::output::{self, Output};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::services::check::check_workspace;
use crate::workspace::WorkspaceOptions;
use crate::workspace::check::{self, Finding};

/// Report every mismatch between streams and data, with a suggested fix
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ipuscope check bundle/ --ckpt run/40")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Also check this ckpt.json, its directory, or the last checkpoint of a run directory
    #[arg(long = "ckpt", value_name = "PATH")]
    checkpoint: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct Document<'a> {
    findings: &'a [Finding],
    #[serde(rename = "errors")]
    error_count: usize,
    #[serde(rename = "warnings")]
    warning_count: usize,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let options = WorkspaceOptions {
        checkpoint: args.checkpoint,
        ..args.model.into_workspace_options(args.paths)?
    };
    let report = check_workspace(options, &Progress::default())?;
    output::print_notes(&report.notes);
    let (error_count, warning_count) = check::count_by_severity(&report.findings);
    output.has_failed = error_count > 0;
    if args.json {
        output.print_json(&Document {
            findings: &report.findings,
            error_count,
            warning_count,
        })
    } else if report.findings.is_empty() {
        output.print_line("✓ no findings")
    } else {
        print_findings(&report.findings, output)
    }
}

/// Prints the findings, followed by their counts.
pub fn print_findings(findings: &[Finding], output: &mut Output) -> Result<()> {
    let (error_count, warning_count) = check::count_by_severity(findings);
    output.print_text(&check::format_report(findings))?;
    output.print_heading(format_args!(
        "{}, {}",
        text::format_count(error_count, "error"),
        text::format_count(warning_count, "warning")
    ))
}
