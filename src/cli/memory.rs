//! `memory`: prints the estimate of tile memory.

use serde_json::{Value, json};

use super::args::{ModelArgs, PathArgs};
use super::output::{self, Output};
use super::placement_args::TargetArgs;
use super::table::format_optional;
use crate::base::error::Result;
use crate::base::text;
use crate::compiler::ipu::allocation::TensorAllocation;
use crate::compiler::ipu::memory::{ESTIMATE_SCOPE, IpuUsage, MappingOptions};
use crate::compiler::ipu::phase_usage::PhaseUsage;
use crate::compiler::ipu::target::Target;
use crate::compiler::ipu::timeline::{IpuTimeline, MemoryStep, TensorKind};
use crate::compiler::plan::Plan;
use crate::services::memory::{self, MemoryOptions, MemoryReport};
use crate::services::name_pattern::NamePattern;

const MAX_PRINTED_DIFFERENCES: usize = 20;
const GAUGE_WIDTH: usize = 16;
const CHART_WIDTH: usize = 48;

const EXAMPLES: &str = "\
Examples:
  ipuscope memory bundle/ --target mk1
  ipuscope memory model.onnx --compare input conv1";

/// Estimate the tile memory that the tensors take on each IPU
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    #[command(flatten)]
    target: TargetArgs,
    /// Start each tensor on the tile after the previous tensor, not on tile 0
    #[arg(long)]
    spread: bool,
    /// Count tiles down from the last
    #[arg(long)]
    descending: bool,
    /// List the tensors whose names match [default: the ten largest]
    #[arg(long, value_name = "REGEX")]
    tensor: Option<NamePattern>,
    /// Report whether two tensors' layouts are identical
    #[arg(long, num_args = 2, value_names = ["A", "B"])]
    compare: Vec<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run_command(mut args: Args, output: &mut Output) -> Result<()> {
    let options = MemoryOptions {
        target: args.target.to_target()?,
        mapping: MappingOptions {
            spread: args.spread,
            descending: args.descending,
        },
    };
    args.model.target = options.target;
    let workspace = args.model.open_workspace(args.paths)?;

    if let [left_name, right_name] = &args.compare[..] {
        let differences = memory::compare_layouts(&workspace, &options, left_name, right_name)?;
        let is_identical = differences.is_empty();
        output.has_failed = !is_identical;
        if args.json {
            let document = json!({ "identical": is_identical, "differences": differences });
            return output.print_json(&document);
        }
        return print_layout_differences(&differences, output);
    }

    let report = memory::estimate_memory(&workspace, &options)?;
    output::print_notes(&report.notes);
    output.has_failed = !report.fits_target();
    let tensors = report.select_tensors(args.tensor.as_ref());
    if args.json {
        let mut document = create_document(&report, &options.target, &tensors);
        document["timeline"] = match workspace.plan() {
            Some(plan) => serialize_timelines(&report, plan),
            None => Value::Null,
        };
        return output.print_json(&document);
    }
    print_usages(&report, &options.target, output)?;
    print_phase_usages(&report.phase_usages, output)?;
    if let Some(plan) = workspace.plan() {
        print_timelines(&report, plan, output)?;
    }
    output.print_line("")?;
    print_tensors(&report, &tensors, output)
}

fn print_layout_differences(differences: &[String], output: &mut Output) -> Result<()> {
    if differences.is_empty() {
        return output.print_heading("✓ The layouts are identical");
    }
    for difference in differences.iter().take(MAX_PRINTED_DIFFERENCES) {
        output.print_line(difference)?;
    }
    output.print_heading(format_args!(
        "✗ The layouts differ, in {}",
        text::format_count(differences.len(), "location")
    ))
}

fn create_document(report: &MemoryReport, target: &Target, tensors: &[&TensorAllocation]) -> Value {
    let tensors: Vec<Value> = tensors.iter().copied().map(serialize_tensor).collect();
    json!({
        "estimate": true,
        "target": target,
        "replicas": report.replica_count,
        "notes": report.notes,
        "ipus": report.list_replicated_usages(),
        "phases": report.phase_usages,
        "tensors": tensors,
    })
}

fn serialize_tensor(tensor: &TensorAllocation) -> Value {
    let mapping = &tensor.layout.mapping;
    json!({
        "name": tensor.name,
        "ipu": tensor.ipu,
        "kind": tensor.kind,
        "bytes": tensor.count_bytes(),
        "layout": tensor.layout.name,
        "grain": mapping.grain,
        "tiles": mapping.count_used_tiles(),
        "imbalance": mapping.compute_imbalance(),
    })
}

fn print_usages(report: &MemoryReport, target: &Target, output: &mut Output) -> Result<()> {
    let tile_size = text::format_bytes(target.tile_bytes);
    let mut heading = format!("{}: {} tiles of {tile_size}", target.name, target.tiles);
    if report.replica_count > 1 {
        heading.push_str(&format!(", for each of {} replicas", report.replica_count));
    }
    output.print_heading(heading)?;
    output.print_line(format_args!("This is {ESTIMATE_SCOPE}.\n"))?;
    let titles = [">ipu", ">tensors", ">fullest tile", "", ">imbalance", ""];
    let usages = report.usages.iter();
    output.print_table(
        titles,
        usages.map(|usage| format_usage_cells(usage, report, target)),
    )
}

fn print_phase_usages(usages: &[PhaseUsage], output: &mut Output) -> Result<()> {
    if usages.is_empty() {
        return Ok(());
    }
    let mut rows = Vec::new();
    for usage in usages {
        rows.push([
            usage.phase.to_string(),
            usage.ipu.to_string(),
            text::format_bytes(usage.weight_bytes),
            text::format_bytes(usage.bytes),
        ]);
    }
    output.print_line("")?;
    output.print_table([">phase", ">ipu", ">resident weights", ">peak"], rows)
}

fn format_usage_cells(usage: &IpuUsage, report: &MemoryReport, target: &Target) -> [String; 6] {
    let used_fraction = usage.max_tile_bytes as f64 / target.tile_bytes as f64;
    let verdict = match usage.fits {
        Some(true) if report.has_model => "✓ fits",
        Some(true) => "✓ fits (streams only)",
        Some(false) => "✗ does not fit",
        None => "! incomplete",
    };
    [
        usage.ipu.to_string(),
        text::format_bytes(usage.bytes),
        text::format_bytes(usage.max_tile_bytes),
        text::format_gauge(used_fraction, GAUGE_WIDTH),
        text::format_bytes(usage.imbalance),
        verdict.into(),
    ]
}

fn print_tensors(
    report: &MemoryReport,
    tensors: &[&TensorAllocation],
    output: &mut Output,
) -> Result<()> {
    let mut rows = Vec::new();
    for tensor in tensors {
        rows.push([
            text::escape(&tensor.name).into_owned(),
            tensor.ty.to_string(),
            format_optional(report.has_model.then_some(tensor.ipu)),
            text::format_bytes(tensor.count_bytes()),
            tensor.layout.mapping.count_used_tiles().to_string(),
            tensor.layout.name.into(),
        ]);
    }
    let ipu_title = if report.has_model { ">ipu" } else { "" };
    output.print_table(
        ["tensor", "type", ipu_title, ">bytes", ">tiles", "layout"],
        rows,
    )
}

fn serialize_timelines(report: &MemoryReport, plan: &Plan) -> Value {
    let peak_tensors = report.list_peak_tensors();
    let mut documents = Vec::new();
    for (ipu_index, timeline) in report.timelines.iter().enumerate() {
        let mut live_tensors = Vec::new();
        for tensor in &peak_tensors[ipu_index] {
            let bytes = tensor.count_bytes();
            live_tensors.push(json!({ "name": tensor.name, "kind": tensor.kind, "bytes": bytes }));
        }
        let steps = timeline.steps.iter();
        let steps: Value = steps.map(|step| serialize_step(step, plan)).collect();
        let mut peak = Value::Null;
        if let Some(step) = timeline.get_peak() {
            peak = serialize_step(step, plan);
            peak["step"] = timeline.peak_index.into();
            peak["live"] = live_tensors.into();
        }
        let mut document = json!({ "ipu": ipu_index });
        document["peak"] = peak;
        document["steps"] = steps;
        documents.push(document);
    }
    documents.into()
}

fn serialize_step(step: &MemoryStep, plan: &Plan) -> Value {
    let op_name = &plan.graph.ops[step.op_id].node.name;
    let mut document = json!({ "op": op_name, "bytes": step.count_total_bytes() });
    for kind in TensorKind::ALL {
        document[kind.get_plural_name()] = step.get_bytes(kind).into();
    }
    document
}

fn print_timelines(report: &MemoryReport, plan: &Plan, output: &mut Output) -> Result<()> {
    for (ipu_index, timeline) in report.timelines.iter().enumerate() {
        let Some(peak) = timeline.get_peak() else {
            continue;
        };
        output.print_heading(format_args!(
            "\nIPU {ipu_index}: peak of {} at {}, step {} of {}",
            text::format_bytes(peak.count_total_bytes()),
            plan.graph.ops[peak.op_id].format_label(),
            timeline.peak_index + 1,
            timeline.steps.len()
        ))?;
        let marker = format!("{}▼", " ".repeat(timeline.find_peak_column(CHART_WIDTH)));
        let rows = TensorKind::ALL.into_iter();
        let rows = rows.filter_map(|kind| format_kind_cells(timeline, peak, kind));
        output.print_table(["live", ">at peak", &marker, ">max"], rows)?;
    }
    Ok(())
}

/// Returns `None` if the IPU never holds a tensor of `kind`.
fn format_kind_cells(
    timeline: &IpuTimeline,
    peak: &MemoryStep,
    kind: TensorKind,
) -> Option<[String; 4]> {
    let columns = timeline.resample_bytes(CHART_WIDTH, |step| step.get_bytes(kind));
    let max_bytes = columns.iter().copied().max().filter(|&bytes| bytes > 0)?;
    Some([
        kind.get_plural_name().into(),
        text::format_bytes(peak.get_bytes(kind)),
        text::format_sparkline(&columns),
        text::format_bytes(max_bytes),
    ])
}
