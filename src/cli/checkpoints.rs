//! `checkpoints`: prints the feed positions of each checkpoint.

use std::path::PathBuf;

use serde::Serialize;

use super::args::{ModelArgs, PathArgs};
use super::output::{self, Output};
use super::overflow_args::OverflowArgs;
use super::table::format_optional;
use crate::base::error::Result;
use crate::base::text;
use crate::bundle::positions::{Batches, Position};
use crate::services::checkpoints::{self, CheckpointKind};
use crate::workspace::check::{self, Finding};
use crate::workspace::run_command::ResumeCommandBuilder;
use crate::workspace::{Workspace, WorkspaceOptions};

const GAUGE_WIDTH: usize = 12;

/// Show where in its data each checkpoint resumes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ipuscope checkpoints bundle/ --ckpt run/")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// A ckpt.json, its directory, or a whole run directory [default: what the paths contain]
    #[arg(long = "ckpt", value_name = "PATH")]
    checkpoint: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    overflow: OverflowArgs,
}

#[derive(Serialize)]
struct Document {
    checkpoints: Vec<CheckpointRow>,
    batches_per_step: Option<Batches>,
}

#[derive(Serialize)]
struct CheckpointRow {
    source: String,
    iteration: Option<u64>,
    verified: bool,
    positions: Vec<Position>,
    resume_command: Option<String>,
    /// Why there is no `resume_command`, unless `findings` is the reason.
    #[serde(skip)]
    resume_error: Option<String>,
    findings: Vec<Finding>,
}

pub fn run_command(mut args: Args, output: &mut Output) -> Result<()> {
    args.paths.set_default_path(args.checkpoint.as_ref());
    let workspace = checkpoints::open_workspace(WorkspaceOptions {
        checkpoint: args.checkpoint,
        f16_overflow: args.overflow.f16_overflow,
        ..args.model.into_workspace_options(args.paths)?
    })?;
    let rows = collect_rows(&workspace, output)?;
    let known_batches = workspace
        .batches
        .get_known_count()
        .and(Some(workspace.batches));
    if args.json {
        return output.print_json(&Document {
            checkpoints: rows,
            batches_per_step: known_batches,
        });
    }
    let Some(last_row) = rows.last() else {
        return output
            .print_line("There is no checkpoint here. Name one, or a run directory, with --ckpt.");
    };
    if rows.len() > 1 {
        let titles = [">iteration", "checkpoint", "next element", ""];
        output.print_table(titles, rows.iter().map(format_summary_cells))?;
        output.print_line("")?;
    }
    print_positions(last_row, known_batches, output)?;
    print_resume_advice(last_row, output)
}

/// Returns a row per readable checkpoint, and prints a diagnostic for each of the others. Fails if
/// the only checkpoint is unreadable.
fn collect_rows(workspace: &Workspace, output: &mut Output) -> Result<Vec<CheckpointRow>> {
    let entries = checkpoints::list_requested_checkpoints(workspace);
    let saved_count = entries
        .iter()
        .filter(|entry| entry.kind == CheckpointKind::Saved)
        .count();
    let command_builder = ResumeCommandBuilder::new(workspace, workspace.run.as_ref());
    let mut rows = Vec::new();
    for entry in entries {
        let checkpoint = match &entry.checkpoint {
            Ok(checkpoint) => checkpoint,
            Err(reason) if entry.kind != CheckpointKind::Saved => {
                output::print_note(reason);
                continue;
            }
            Err(error) if saved_count == 1 => return Err(error.clone()),
            Err(error) => {
                output::print_error(error);
                output.has_failed = true;
                continue;
            }
        };
        output.has_failed |= !entry.findings.is_empty();
        let command = entry
            .findings
            .is_empty()
            .then(|| command_builder.format_command(checkpoint));
        rows.push(CheckpointRow {
            source: text::format_path(&checkpoint.source),
            iteration: checkpoint.iteration,
            verified: checkpoint.is_verified,
            positions: checkpoint.list_positions(&workspace.bundle, workspace.batches),
            resume_command: command.clone().and_then(Result::ok),
            resume_error: command.and_then(Result::err),
            findings: entry.findings,
        });
    }
    Ok(rows)
}

fn format_summary_cells(row: &CheckpointRow) -> [String; 4] {
    let status = match row.findings.first() {
        Some(finding) => format!("✗ {}", finding.code.name()),
        None => String::new(),
    };
    [
        format_optional(row.iteration),
        row.source.clone(),
        format_next_elements(&row.positions),
        status,
    ]
}

/// The streams of one feed are listed once if their positions agree.
fn format_next_elements(positions: &[Position]) -> String {
    let groups = positions.chunk_by(|left, right| {
        left.feed.is_some() && left.feed == right.feed && left.index == right.index
    });
    let labels = groups.map(|group| {
        let position = &group[0];
        let name = position.feed.as_ref().unwrap_or(&position.handle);
        format!("{} {}", text::escape(name), position.index)
    });
    text::join_abbreviated(labels, 6)
}

fn print_positions(
    row: &CheckpointRow,
    batches: Option<Batches>,
    output: &mut Output,
) -> Result<()> {
    let heading = match row.iteration {
        Some(iteration) => format!("{}, after iteration {iteration}", row.source),
        None => row.source.clone(),
    };
    output.print_heading(heading)?;
    if row.positions.is_empty() {
        return output.print_line("It has no positions, since there are no infeeds.");
    }
    let titles = [
        "feed",
        "handle",
        ">next",
        ">length",
        "",
        ">per iteration",
        "",
        "",
    ];
    output.print_table(titles, row.positions.iter().map(format_position_cells))?;
    let batch_count = match batches {
        Some(batches) => batches.describe(),
        None => "unknown; --batches-per-step sets it".into(),
    };
    output.print_line(format_args!("\nbatches per step: {batch_count}"))
}

fn format_position_cells(position: &Position) -> [String; 8] {
    let gauge = match position.length {
        Some(length) => text::format_gauge(position.index as f64 / length as f64, GAUGE_WIDTH),
        None => String::new(),
    };
    let elements_per_iteration = match position.elements_per_iteration {
        Some(element_count) => element_count.to_string(),
        None => "?".into(),
    };
    let mut verification = Vec::new();
    if let Some(transfer_count) = position.count {
        verification.push(format!("{transfer_count} transfers"));
    }
    if let Some(key) = position.key {
        verification.push(format!("key {} id {}", key.key, key.id));
    }
    [
        text::escape(position.feed.as_deref().unwrap_or("?")).into_owned(),
        text::escape(&position.handle).into_owned(),
        position.index.to_string(),
        format_optional(position.length),
        gauge,
        elements_per_iteration,
        position.describe_wrap(),
        verification.join(", "),
    ]
}

fn print_resume_advice(row: &CheckpointRow, output: &mut Output) -> Result<()> {
    if let Some(command) = &row.resume_command {
        output.print_line(format_args!("resume with: {command}"))
    } else if let Some(reason) = &row.resume_error {
        output.print_line(reason)
    } else {
        output.print_text(&check::format_report(&row.findings))
    }
}
