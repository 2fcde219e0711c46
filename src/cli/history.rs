//! `history`: prints how a run's tensors develop, and the health of its checkpoints.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::output::{self, Output};
use crate::base::chart::Plot;
use crate::base::error::Result;
use crate::base::text;
use crate::bundle::onset::IterationRange;
use crate::services::history::{
    self, CheckpointRecord, Health, History, Metric, Point, RunReport, Series, SeriesKind,
};
use crate::services::name_pattern::NamePattern;
use crate::workspace::{Workspace, WorkspaceOptions};

const CHART_WIDTH: usize = 80;
const CHART_HEIGHT: usize = 9;
const MAX_CHART_COUNT: usize = 3;
const SPARKLINE_WIDTH: usize = 20;
/// A longer run lists only its ends and the checkpoints at which the health changes.
const MAX_UNABRIDGED_CHECKPOINTS: usize = 12;

/// Chart a run's outfeeds by iteration, and its weights by checkpoint
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ipuscope history run/
  ipuscope history run/ --tensor loss --json")]
pub struct Args {
    /// A run's output directory. With its bundle before it, the resume command is printed too
    #[arg(value_name = "RUN", required = true)]
    paths: Vec<PathBuf>,
    /// Only the tensors whose names match
    #[arg(long = "tensor", value_name = "REGEX")]
    pattern: Option<NamePattern>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    series: Vec<SeriesRow<'a>>,
    checkpoints: Vec<CheckpointRow<'a>>,
    resume_command: Option<&'a String>,
}

#[derive(Serialize)]
struct SeriesRow<'a> {
    name: &'a str,
    kind: SeriesKind,
    points: Vec<PointRow>,
}

#[derive(Serialize)]
struct PointRow {
    iteration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    iteration_range: Option<IterationRange>,
    mean: Option<f64>,
    min: Option<f64>,
    max: Option<f64>,
    l2: Option<f64>,
    nan: u64,
    inf: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    relative_change: Option<f64>,
}

#[derive(Serialize)]
struct CheckpointRow<'a> {
    iteration: u64,
    directory: String,
    health: Health,
    problem: Option<&'a str>,
    positions: &'a BTreeMap<String, i64>,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let workspace = Workspace::open(WorkspaceOptions {
        paths: args.paths,
        ..WorkspaceOptions::default()
    })?;
    let report = history::build_report(&workspace, args.pattern.as_ref())?;
    for record in &report.history.checkpoints {
        if record.health == Health::Damaged {
            let directory = text::format_path(&record.saved.directory);
            let problem = record.problem.as_deref().unwrap_or_default();
            output::print_error(format_args!("{}: {problem}", text::escape(&directory)));
            output.has_failed = true;
        }
    }
    if args.json {
        output.print_json(&create_document(&report))
    } else {
        print_report(&report, output)
    }
}

fn create_document(report: &RunReport) -> Document<'_> {
    let mut document = Document {
        series: Vec::new(),
        checkpoints: Vec::new(),
        resume_command: report.resume_command.as_ref().ok(),
    };
    for series in &report.history.series {
        document.series.push(SeriesRow {
            name: &series.name,
            kind: series.kind,
            points: series.points.iter().map(create_point_row).collect(),
        });
    }
    for record in &report.history.checkpoints {
        document.checkpoints.push(CheckpointRow {
            iteration: record.saved.iteration,
            directory: text::format_path(&record.saved.directory),
            health: record.health,
            problem: record.problem.as_deref(),
            positions: &record.positions,
        });
    }
    document
}

fn create_point_row(point: &Point) -> PointRow {
    let range = point.stats.range;
    let (min, max) = range.get_bounds().unzip();
    let iteration = point.iterations.get_exact();
    PointRow {
        iteration,
        iteration_range: iteration.is_none().then_some(point.iterations),
        mean: point.stats.get_mean(),
        min,
        max,
        l2: point.stats.get_norm(),
        nan: range.nan_count,
        inf: range.infinite_count,
        relative_change: point.relative_change,
    }
}

pub fn print_report(report: &RunReport, output: &mut Output) -> Result<()> {
    let history = &report.history;
    output.print_heading(format_args!(
        "{}: {}",
        report.title,
        history.describe_extent()
    ))?;
    print_charts(history, output)?;
    if !history.series.is_empty() {
        output.print_line("")?;
        let titles = [
            "series",
            "kind",
            "shows",
            ">first",
            ">last",
            "",
            ">last change",
        ];
        output.print_table(titles, history.series.iter().map(format_series_cells))?;
    }
    output.print_line("")?;
    print_checkpoints(history, output)?;
    output.print_line("")?;
    if history.series.iter().any(|series| series.has_ranges) {
        output.print_line(
            "The files do not give the iteration of some outfeed elements. Each such file is one \
             point, at its checkpoint.",
        )?;
    }
    if let Some(description) = history.describe_first_non_finite() {
        output.print_line(description)?;
    }
    match &report.resume_command {
        Ok(command) => output.print_line(format_args!("resume with: {command}")),
        Err(reason) => output.print_line(reason),
    }
}

/// Charts every series of a short selection, and otherwise the first outfeeds.
fn print_charts(history: &History, output: &mut Output) -> Result<()> {
    let is_short = history.series.len() <= MAX_CHART_COUNT;
    for series in history.series.iter().take(MAX_CHART_COUNT) {
        if series.points.len() < 2 || !(is_short || series.kind == SeriesKind::Outfeed) {
            continue;
        }
        let chart = &series.charts[0];
        let mut title = series.format_chart_title(chart.metric);
        if let Some(label) = chart.curve.scale.get_label() {
            title += &format!(" ({label})");
        }
        output.print_line("")?;
        output.print_heading(title)?;
        for line in Plot::new(&chart.curve, CHART_WIDTH, CHART_HEIGHT).format_lines() {
            output.print_line(line)?;
        }
    }
    Ok(())
}

fn format_series_cells(series: &Series) -> [String; 7] {
    let chart = &series.charts[0];
    let last_point = &series.points[series.points.len() - 1];
    let change = match series.kind {
        SeriesKind::Weight | SeriesKind::Optimizer => {
            Metric::RelativeChange.format_value(last_point)
        }
        _ => String::new(),
    };
    [
        text::escape(&series.name).into_owned(),
        series.kind.get_name().into(),
        chart.metric.get_name().into(),
        chart.metric.format_value(&series.points[0]),
        chart.metric.format_value(last_point),
        chart.curve.format_sparkline(SPARKLINE_WIDTH),
        change,
    ]
}

fn print_checkpoints(history: &History, output: &mut Output) -> Result<()> {
    let records = &history.checkpoints;
    let mut rows = Vec::new();
    for group in records.chunk_by(|left, right| left.health == right.health) {
        if records.len() > MAX_UNABRIDGED_CHECKPOINTS
            && let [first, _, _, .., last] = group
        {
            let mut omission: [String; 5] = Default::default();
            omission[0] = "…".into();
            omission[1] = format!("{} more", group.len() - 2);
            rows.extend([
                format_checkpoint_cells(first),
                omission,
                format_checkpoint_cells(last),
            ]);
        } else {
            rows.extend(group.iter().map(|record| format_checkpoint_cells(record)));
        }
    }
    output.print_table([">checkpoint", "health", ">size", "next element", ""], rows)
}

fn format_checkpoint_cells(record: &CheckpointRecord) -> [String; 5] {
    let positions = record.positions.iter();
    let labels = positions.map(|(handle, index)| format!("{} {index}", text::escape(handle)));
    [
        record.saved.iteration.to_string(),
        record.health.get_label().into(),
        text::format_bytes(record.byte_count),
        text::join_abbreviated(labels, 2),
        record.problem.clone().unwrap_or_default(),
    ]
}
