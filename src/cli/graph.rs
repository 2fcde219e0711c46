//! `graph`: prints a model's ops, placement, copies and schedule.

use serde::Serialize;
use serde_json::{Value, json};

use super::args::{ModelArgs, PathArgs};
use super::cost_table::CostCells;
use super::output::{self, Output};
use super::table::format_optional;
use crate::base::error::Result;
use crate::base::ids::StageId;
use crate::base::text;
use crate::compiler::ipu::exchange::CopyCost;
use crate::compiler::ipu::schedule::Schedule;
use crate::compiler::ipu::target::Target;
use crate::compiler::outline::Outline;
use crate::compiler::outlining::{BlockSummary, Outlining};
use crate::compiler::plan::{CopyPriority, Plan};
use crate::compiler::stage_costs::{COST_SCOPE, PhaseCost, StageCost, StageCosts, format_known};
use crate::ir::op::{Op, OpKind};
use crate::ops::cost::count_op_flops;
use crate::ops::flops::sum_counts;
use crate::services::graph::{self, GraphReport};

const MAX_CHART_CYCLES: usize = 24;
const MAX_PRINTED_BLOCKS: usize = 10;

const EXAMPLES: &str = "\
Examples:
  ipuscope graph model.onnx --pipeline --batches-per-step 8
  ipuscope graph model.onnx --dot | dot -Tsvg > model.svg";

/// Show a model's ops, their costs and IPUs, and the copies between them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Print the graph in Graphviz's DOT
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    /// mk1, mk2, bow or c600, for the time of copies and for --ipus [default: mk2]
    #[arg(long, value_name = "T")]
    target: Option<Target>,
    /// Override the target's clock
    #[arg(long, value_name = "GHZ")]
    clock: Option<f64>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    outline: Outline,
    blocks: Vec<BlockSummary>,
    exchanges: Vec<Exchange>,
    schedule: Option<Value>,
    stage_costs: Vec<StageCost>,
    bottleneck_stage: Option<usize>,
    stages_inferred: bool,
    phase_costs: Vec<PhaseCost>,
}

/// A copy op. Its cost is unknown if a copied tensor has no static shape.
#[derive(Serialize)]
struct Exchange {
    name: String,
    from_to: String,
    phase: Option<usize>,
    priority: CopyPriority,
    bytes: Option<u64>,
    seconds_at_least: Option<f64>,
    limited_by: Option<String>,
    /// Whether the copy runs when the optimizer is loaded, and not in each step.
    optimizer: bool,
}

pub fn run_command(mut args: Args, output: &mut Output) -> Result<()> {
    let target = args
        .target
        .unwrap_or_default()
        .with_overrides(None, None, args.clock)?;
    args.model.target = target;
    let is_json = args.json;
    let Err(error) = print_graph(args, target.clock_hz, output) else {
        return Ok(());
    };
    if is_json && let Some(code) = graph::get_model_error_code(&error) {
        output.print_json(&json!({
            "ops": [],
            "copies": [],
            "error": { "code": code, "message": error.to_string() },
        }))?;
    }
    Err(graph::add_placement_code(error))
}

fn print_graph(args: Args, clock_hz: f64, output: &mut Output) -> Result<()> {
    let workspace = args.model.open_workspace(args.paths)?;
    let report = graph::describe_graph(&workspace)?;
    output::print_notes(&report.notes);
    if args.json {
        return output.print_json(&create_document(&report, clock_hz));
    }
    if args.dot {
        return output.print_text(&report.plan.to_dot());
    }
    print_ops(&report, clock_hz, output)?;
    print_blocks(report.plan, output)?;
    if report.plan.is_pipelined {
        print_schedule(report.plan, report.schedule, output)?;
    } else if let Some(phase_count) = report.plan.count_phases() {
        print_phases(report.plan, phase_count, output)?;
    } else if report.plan.ipu_count > 1 {
        print_ipu_costs(report.plan, output)?;
    }
    output.print_line(COST_SCOPE)
}

fn create_document(report: &GraphReport, clock_hz: f64) -> Document {
    let plan = report.plan;
    let mut exchanges = Vec::new();
    for op in &plan.graph.ops {
        let OpKind::Copy(copy) = &op.kind else {
            continue;
        };
        let mut exchange = Exchange {
            name: op.node.name.clone(),
            from_to: copy.to_string(),
            optimizer: op.is_optimizer_copy(),
            phase: op.phase,
            priority: plan.get_copy_priority(copy),
            bytes: None,
            seconds_at_least: None,
            limited_by: None,
        };
        if let Some(CopyCost {
            byte_count: bytes,
            time: bound,
        }) = plan.estimate_copy_cost(op, clock_hz)
        {
            exchange.bytes = Some(bytes);
            exchange.seconds_at_least = Some(bound.seconds);
            exchange.limited_by = bound.bottleneck.map(|limit| limit.to_string());
        }
        exchanges.push(exchange);
    }
    let costs = plan.compute_stage_costs();
    Document {
        outline: plan.to_outline(),
        blocks: Outlining::from_plan(plan).summarize_blocks(&plan.graph),
        exchanges,
        schedule: plan
            .is_pipelined
            .then(|| serialize_schedule(plan, report.schedule, &costs)),
        bottleneck_stage: costs.find_bottleneck().map(|stage| stage.stage),
        stage_costs: costs.stages,
        stages_inferred: plan.has_inferred_stages(),
        phase_costs: plan.list_phase_costs(),
    }
}

fn serialize_schedule(plan: &Plan, schedule: Schedule, costs: &StageCosts) -> Value {
    let [fill, main, flush] = schedule.list_phases().map(|(_, cycles)| cycles.len());
    json!({
        "stages": schedule.stage_count,
        "batches": schedule.batch_count,
        "cycles": schedule.count_cycles(),
        "fill": fill,
        "main": main,
        "flush": flush,
        "utilisation": schedule.compute_utilisation(),
        "cost_utilisation": costs.compute_utilisation(schedule),
        "balance": costs.compute_balance(),
        "stage_ipus": plan.stage_ipus.iter().collect::<Vec<_>>(),
        "stash_depths": plan.find_max_stash_depths().iter().collect::<Vec<_>>(),
    })
}

fn print_ops(report: &GraphReport, clock_hz: f64, output: &mut Output) -> Result<()> {
    let plan = report.plan;
    let ops = &plan.graph.ops;
    let stage_title = if plan.is_pipelined { ">stage" } else { "" };
    let rows = ops.iter().map(|op| format_op_cells(plan, op, clock_hz));
    let titles = [stage_title, "ipu", "op", "type", "output", ">FLOPs", ""];
    output.print_table(titles, rows)?;
    let total_flops = sum_counts(ops.iter().map(|op| count_op_flops(&plan.graph, op)));
    output.print_heading(format_args!(
        "\n{} on {}, {}, {} FLOPs",
        text::format_count(ops.len() - report.copy_op_count, "op"),
        text::format_count(plan.ipu_count, "IPU"),
        text::format_count(plan.hops.len(), "copy"),
        format_known(total_flops, text::format_si_count)
    ))?;
    if report.copy_op_count > 0 {
        output
            .print_line("Times are lower bounds, in PopLibs' model of the links between IPUs.")?;
    }
    Ok(())
}

fn print_blocks(plan: &Plan, output: &mut Output) -> Result<()> {
    let blocks = Outlining::from_plan(plan).summarize_blocks(&plan.graph);
    if blocks.is_empty() {
        return Ok(());
    }
    let mut heading = text::format_count(blocks.len(), "repeated block");
    if blocks.len() > MAX_PRINTED_BLOCKS {
        heading += &format!("; these {MAX_PRINTED_BLOCKS} save the most ops");
    }
    output.print_heading(format_args!("\n{heading}"))?;
    let mut rows = Vec::new();
    for (block_index, block) in blocks.iter().enumerate().take(MAX_PRINTED_BLOCKS) {
        rows.push([
            block_index.to_string(),
            format!("×{}", block.count),
            block.op_count.to_string(),
            block.flops.map_or("?".into(), text::format_si_count),
            text::escape(&block.first_op).into_owned(),
        ]);
    }
    output.print_table(
        [">block", ">count", ">ops each", ">FLOPs each", "first op"],
        rows,
    )
}

fn format_op_cells(plan: &Plan, op: &Op, clock_hz: f64) -> [String; 7] {
    let location = match &op.kind {
        OpKind::Copy(copy) => copy.to_string(),
        _ => op.ipu.to_string(),
    };
    let remarks = match &op.kind {
        OpKind::Copy(copy) => {
            let cost = format_copy_cost(plan, op, clock_hz);
            match (op.phase, plan.get_copy_priority(copy)) {
                (Some(phase), CopyPriority::EndOfPhase) => format!("end of phase {phase}, {cost}"),
                (Some(phase), _) => format!("phase {phase}, {cost}"),
                (None, _) => cost,
            }
        }
        _ => format_op_remarks(op),
    };
    let flops = match count_op_flops(&plan.graph, op) {
        Some(0) => String::new(),
        count => format_known(count, text::format_si_count),
    };
    let output_types = op
        .iter_outputs()
        .map(|tensor_id| plan.graph[tensor_id].format_type());
    [
        format_optional((plan.is_pipelined && !op.is_optimizer_copy()).then_some(op.stage)),
        location,
        text::escape(&op.node.name).into_owned(),
        text::escape(&op.node.op_type).into_owned(),
        text::join_abbreviated(output_types, 2),
        flops,
        remarks,
    ]
}

fn format_copy_cost(plan: &Plan, op: &Op, clock_hz: f64) -> String {
    let Some(CopyCost {
        byte_count: bytes,
        time: bound,
    }) = plan.estimate_copy_cost(op, clock_hz)
    else {
        return String::new();
    };
    format!(
        "{}, {bound}, limited by {}",
        text::format_bytes(bytes),
        format_optional(bound.bottleneck)
    )
}

fn format_op_remarks(op: &Op) -> String {
    let mut remarks = Vec::new();
    if let Some(phase) = op.get_phase() {
        remarks.push(format!("phase {phase}"));
    }
    if op.prepare_error.is_some() {
        remarks.push("✗ cannot be computed".into());
    }
    remarks.join(", ")
}

fn print_schedule(plan: &Plan, schedule: Schedule, output: &mut Output) -> Result<()> {
    output.print_heading(format_args!(
        "\n{} of {}: {}",
        text::format_count(schedule.stage_count, "stage"),
        text::format_count(schedule.batch_count, "batch"),
        schedule.format_summary()
    ))?;
    let stash_depths = plan.find_max_stash_depths();
    let costs = plan.compute_stage_costs();
    let max_flops = costs.find_max_flops();
    let mut rows = Vec::new();
    for stage in &costs.stages {
        let stage_id = StageId::new(stage.stage);
        let cells = CostCells::new(&stage.cost, max_flops);
        rows.push([
            plan.format_stage_name(stage_id),
            cells.ipu,
            format_optional(stash_depths[stage_id]),
            cells.flops,
            cells.bar,
            format_chart_row(schedule, |cycle| schedule.find_batch(cycle, stage_id)),
        ]);
    }
    let chart_title = format!("{}  cycle", format_chart_row(schedule, Some));
    let titles = ["stage", ">ipu", ">stash", ">FLOPs", "", &chart_title];
    output.print_table(titles, rows)?;
    if let Some(summary) = costs.format_summary(plan, schedule) {
        output.print_line(summary)?;
    }
    if plan.has_inferred_stages() {
        output.print_line("The stages are inferred from the IPU numbers.")?;
    }
    Ok(())
}

fn print_phases(plan: &Plan, phase_count: usize, output: &mut Output) -> Result<()> {
    output.print_heading(format_args!(
        "\n{}",
        text::format_count(phase_count, "phase")
    ))?;
    let costs = plan.list_phase_costs();
    let flops: Option<Vec<u64>> = costs.iter().map(|entry| entry.cost.flops).collect();
    let max_flops = flops.and_then(|flops| flops.into_iter().max());
    let rows = costs
        .iter()
        .map(|entry| CostCells::new(&entry.cost, max_flops).into_row(entry.phase.to_string()));
    output.print_table(CostCells::list_titles(">phase"), rows)
}

fn print_ipu_costs(plan: &Plan, output: &mut Output) -> Result<()> {
    let costs = plan.compute_stage_costs();
    let max_flops = costs.find_max_flops();
    let stages = costs.stages.iter();
    let rows = stages.map(|stage| CostCells::new(&stage.cost, max_flops).into_row(String::new()));
    output.print_line("")?;
    output.print_table(CostCells::list_titles(""), rows)
}

/// Formats a cell per cycle: the number that `get_cell` returns for it, or a dot.
fn format_chart_row(schedule: Schedule, get_cell: impl Fn(usize) -> Option<usize>) -> String {
    let mut row = String::new();
    for cycle in 0..schedule.count_cycles().min(MAX_CHART_CYCLES) {
        match get_cell(cycle) {
            Some(number) => row.push_str(&format!("{number:>3}")),
            None => row.push_str("  ·"),
        }
    }
    if schedule.count_cycles() > MAX_CHART_CYCLES {
        row.push_str(" …");
    }
    row
}
