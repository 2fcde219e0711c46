//! `compile`: turns an ONNX model into a bundle that ipuscope can compute.

use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use serde_json::{Value, json};

use super::args::parse_assignment;
use super::output::{self, Output};
use super::placement_args::{PlacementArgs, TargetArgs};
use super::precision_args::PrecisionArgs;
use super::training_args::TrainingArgs;
use crate::base::error::Result;
use crate::base::text;
use crate::compiler::options::{MAX_BATCHES, PlanOptions};
use crate::compiler::passes::context::ResultTensor;
use crate::compiler::plan::Plan;
use crate::ir::tensor_def::TensorDef;
use crate::services::compile::{self, CompileRequest};
use crate::workspace::compilation::CompiledBundle;

const EXAMPLES: &str = "\
Examples:
  ipuscope compile model.onnx --dim batch=4 -o bundle/
  ipuscope compile model.onnx --train --loss nll --lr 0.05 -o training/
  ipuscope compile model.onnx --train --loss mse --optimizer adamw --lr 0.001 -o training/";

/// Make a bundle that ipuscope can compute. It is not a Poplar executable
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The ONNX model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The directory to write
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The size of a dynamic dimension; one without a name is INPUT:AXIS
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_assignment::<usize>)]
    dimensions: Vec<(String, usize)>,
    /// Return an intermediate tensor too, as an outfeed
    #[arg(long = "anchor", value_name = "TENSOR")]
    anchors: Vec<String>,
    /// Copies of the model, each of which takes its own elements
    #[arg(long, value_name = "N", default_value_t = 1)]
    replicas: usize,
    /// Batches in one MAIN_SEQUENCE [default: 1, or the fewest that fill the pipeline]
    #[arg(long, alias = "batches_per_step", value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_BATCHES as u64))]
    batches_per_step: Option<usize>,
    /// Run the model's IPUs as a pipeline
    #[arg(long)]
    pipeline: bool,
    #[command(flatten)]
    placement: PlacementArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    precision: PrecisionArgs,
    /// Replace the bundle's two files in a directory that is not empty
    #[arg(long)]
    force: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    training: TrainingArgs,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let mut request = CompileRequest {
        model_path: args.model,
        output_directory: args.output,
        plan_options: PlanOptions {
            dims: args.dimensions.into_iter().collect(),
            anchors: args.anchors,
            pipeline: args.pipeline,
            training: args.training.into_training(),
            ..PlanOptions::default()
        },
        f16_options: args.precision.into_options(),
        replica_count: args.replicas,
        batches_per_step: args.batches_per_step,
        force: args.force,
    };
    let placement = args.placement.to_options(args.target.to_target()?);
    request.plan_options.apply_placement(placement)?;
    let bundle = compile::compile_model(&request)?;
    let plan = &bundle.plan;
    output::print_notes(&plan.notes);
    if args.json {
        return output.print_json(&create_document(&request, &bundle));
    }
    output.print_line(format_args!(
        "compiled {} for {} into {}, with {} per step",
        text::format_count(plan.graph.ops.len(), "op"),
        text::format_count(plan.ipu_count * request.replica_count, "IPU"),
        text::format_path(&request.output_directory),
        text::format_count(bundle.batches_per_step * plan.accumulation_factor, "batch")
    ))?;
    print_feeds(plan, output)?;
    if !plan.graph.inputs.is_empty() {
        print_fill_hint(&request.output_directory);
    }
    Ok(())
}

fn create_document(request: &CompileRequest, bundle: &CompiledBundle) -> Value {
    let plan = &bundle.plan;
    let input_ids = plan.graph.inputs.iter();
    let infeed_names: Vec<_> = input_ids
        .map(|&tensor_id| &plan.graph[tensor_id].name)
        .collect();
    let outfeed_names: Vec<_> = plan.results.iter().map(|result| &result.name).collect();
    json!({
        "folder": text::format_path(&request.output_directory),
        "ops": plan.graph.ops.len(),
        "ipus": plan.ipu_count * request.replica_count,
        "batches_per_step": bundle.batches_per_step,
        "infeeds": infeed_names,
        "outfeeds": outfeed_names,
    })
}

fn print_feeds(plan: &Plan, output: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for &tensor_id in &plan.graph.inputs {
        let tensor = &plan.graph[tensor_id];
        rows.push(format_feed_cells("infeed", &tensor.name, tensor));
    }
    for ResultTensor {
        name,
        tensor: tensor_id,
    } in &plan.results
    {
        rows.push(format_feed_cells("outfeed", name, &plan.graph[*tensor_id]));
    }
    output.print_table(["", "", ""], rows)
}

fn format_feed_cells(role: &str, name: &str, tensor: &TensorDef) -> [String; 3] {
    [
        format!("  {role}"),
        text::escape(name).into_owned(),
        tensor.format_type(),
    ]
}

fn print_fill_hint(directory: &Path) {
    output::print_note(format_args!(
        "to run it, name data for the infeeds after the directory, or make some: \
         ipuscope fill {} -o {}",
        text::quote_for_shell(&text::format_path(directory)),
        text::quote_for_shell(&text::format_path(&directory.join("data.bin")))
    ));
}
