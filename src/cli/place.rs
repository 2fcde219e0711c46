//! `place`: splits a model over IPUs, and writes it with the placement attributes.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::args::parse_assignment;
use super::cost_table::CostCells;
use super::output::{self, Output};
use super::placement_args::{TargetArgs, create_count_parser};
use super::training_args::TrainingArgs;
use crate::base::error::Result;
use crate::base::text;
use crate::compiler::ipu::memory::{ESTIMATE_SCOPE, IpuUsage};
use crate::compiler::ipu::target::Target;
use crate::compiler::options::{AutoPlacement, MAX_IPU_COUNT, PlanOptions};
use crate::compiler::partition::search::Placement;
use crate::compiler::stage_costs::{COST_SCOPE, StageCosts};
use crate::services::place::{self, PlaceRequest};

const EXAMPLES: &str = "\
Examples:
  ipuscope place model.onnx --ipus 4 -o placed.onnx
  ipuscope place model.onnx --dim batch=8 --train --target mk1 -o placed.onnx";

/// Split a model into balanced pipeline stages, one per IPU
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The ONNX model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "PLACED.onnx")]
    output: PathBuf,
    /// The number of IPUs [default: the fewest that fit]
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_IPU_COUNT))]
    ipus: Option<usize>,
    /// The size of a dynamic dimension, for the estimate; the written model stays dynamic
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_assignment::<usize>)]
    dimensions: Vec<(String, usize)>,
    #[command(flatten)]
    target: TargetArgs,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingArgs,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let request = PlaceRequest {
        model_path: args.model,
        output_path: args.output,
        plan_options: PlanOptions {
            dims: args.dimensions.into_iter().collect(),
            training: args.training.into_training(),
            ..PlanOptions::default()
        },
        placement: AutoPlacement {
            ipu_count: args.ipus,
            target: args.target.to_target()?,
        },
        force: args.force,
    };
    let placement = place::place_model(&request)?;
    output::print_notes(&placement.notes);
    let costs = placement.plan.compute_stage_costs();
    if args.json {
        return output.print_json(&create_document(&request, &placement, &costs));
    }
    let target = &request.placement.target;
    output.print_heading(format_args!(
        "placed {} on {} of {} into {}",
        text::format_count(placement.graph.ops.len(), "op"),
        text::format_count(placement.plan.ipu_count, "IPU"),
        target.name,
        text::format_path(&request.output_path)
    ))?;
    print_stages(&placement, &costs, output)?;
    output.print_line("")?;
    print_ipus(&placement, target, output)?;
    output.print_line("")?;
    if let Some(balance) = costs.compute_balance()
        && placement.plan.is_pipelined
    {
        output.print_line(format_args!(
            "The imbalance allows {:.0}% utilisation once the pipeline is full.",
            100.0 * balance
        ))?;
    }
    output.print_line(COST_SCOPE)?;
    output.print_line(format_args!("Memory is {ESTIMATE_SCOPE}."))
}

fn create_document(request: &PlaceRequest, placement: &Placement, costs: &StageCosts) -> Value {
    json!({
        "output": text::format_path(&request.output_path),
        "ipus": placement.plan.ipu_count,
        "target": request.placement.target,
        "first_ops": placement.first_op_names,
        "stage_costs": costs.stages,
        "bottleneck_stage": costs.find_bottleneck().map(|stage| stage.stage),
        "balance": costs.compute_balance(),
        "memory": placement.usages,
        "notes": placement.notes,
    })
}

fn print_stages(placement: &Placement, costs: &StageCosts, output: &mut Output) -> Result<()> {
    let max_flops = costs.find_max_flops();
    let mut rows = Vec::new();
    for stage in &costs.stages {
        let name = placement.plan.format_stage_name(stage.stage.into());
        rows.push(CostCells::new(&stage.cost, max_flops).into_row(name));
    }
    output.print_table(CostCells::list_titles("stage"), rows)
}

fn print_ipus(placement: &Placement, target: &Target, output: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for (usage, op_name) in placement.usages.iter().zip(&placement.first_op_names) {
        let percentage = 100.0 * usage.max_tile_bytes as f64 / target.tile_bytes as f64;
        rows.push([
            usage.ipu.to_string(),
            text::format_bytes(usage.bytes),
            format!("{percentage:.0}%"),
            format_verdict(usage).into(),
            text::escape(op_name).into_owned(),
        ]);
    }
    output.print_table([">ipu", ">memory", ">fullest tile", "", "first op"], rows)
}

/// A split that does not fit is never chosen.
fn format_verdict(usage: &IpuUsage) -> &'static str {
    match usage.fits {
        Some(true) => "✓ fits",
        _ => "! incomplete",
    }
}
