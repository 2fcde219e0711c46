//! The `compare` command, which explains op by op why two models or runs differ.

use std::path::PathBuf;

use serde::Serialize;

use super::args::parse_assignment;
use super::compare_text;
use super::output::{self, Output};
use super::overflow_args::OverflowArgs;
use super::precision_args::PrecisionArgs;
use super::training_args::TrainingArgs;
use crate::base::error::{Result, ensure};
use crate::base::progress::Progress;
use crate::ir::diff::Change;
use crate::ops::F16Overflow;
use crate::services::compare::{
    CompareOptions, CompareReport, Comparer, LossScaling, OpRow, OutputRow, SideOptions,
    Suggestion, Unmatched,
};
use crate::tensor::fill::DEFAULT_SEED;
use crate::tui;

const EXAMPLES: &str = "\
Examples:
  ipuscope compare new.onnx old.onnx --data inputs.npz
  ipuscope compare model.onnx --precision f16 --suggest --data inputs.npz";

/// Run two models or bundles on the same inputs, and find the ops at which they differ
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model or bundle to examine
    #[arg(value_name = "A")]
    actual_path: PathBuf,
    /// The reference: a model, a bundle, or a file of intermediate tensors [default: A in F32]
    #[arg(value_name = "B")]
    expected_path: Option<PathBuf>,
    /// Files and directories with the inputs [default: a bundle's own data, or random values]
    #[arg(long = "data", value_name = "PATH", num_args = 1..)]
    data_paths: Vec<PathBuf>,
    /// The number of batches to run [default: 1, or those of one weight update]
    #[arg(long = "batches", value_name = "N")]
    batch_count: Option<usize>,
    /// The largest rel_l2 that is not a divergence [default: 1e-4; with F16, 1e-2]
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    tolerance: Option<f64>,
    #[command(flatten)]
    precision: PrecisionArgs,
    #[command(flatten)]
    overflow: OverflowArgs,
    /// Find a minimal list of ops to keep in F32, with which the outputs are within the tolerance
    #[arg(long, requires = "precision")]
    suggest: bool,
    /// Start the bundle A from this checkpoint
    #[arg(long = "ckpt", value_name = "PATH")]
    actual_checkpoint: Option<PathBuf>,
    /// Start the bundle B from this checkpoint
    #[arg(
        long = "reference-ckpt",
        value_name = "PATH",
        requires = "expected_path"
    )]
    expected_checkpoint: Option<PathBuf>,
    /// The ONNX model of a bundle that ipuscope did not compile
    #[arg(long = "model", value_name = "M.onnx")]
    model_path: Option<PathBuf>,
    /// The size of a dynamic dimension of the random inputs; one without a name is INPUT:AXIS
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_assignment::<usize>)]
    dimensions: Vec<(String, usize)>,
    /// The seed of the random inputs
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED)]
    seed: u32,
    /// List every op, and not only those that add the most error
    #[arg(long = "all")]
    lists_all: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Browse the ops and their tensors in the terminal UI
    #[arg(long, conflicts_with_all = ["json", "lists_all"])]
    ui: bool,
    #[command(flatten)]
    training: TrainingArgs,
}

#[derive(Serialize)]
struct JsonDivergence<'a> {
    op: &'a str,
    tensor: &'a str,
}

#[derive(Serialize)]
struct JsonReport<'a> {
    equal: bool,
    first_divergence: Option<JsonDivergence<'a>>,
    first_divergent_batch: Option<usize>,
    tolerance: f64,
    batches: usize,
    random_inputs: bool,
    f16_overflow: F16Overflow,
    /// Absent without `--suggest`, and null if no list suffices.
    #[serde(skip_serializing_if = "Option::is_none")]
    keep_f32: Option<&'a Option<Vec<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    loss_scaling: Option<&'a LossScaling>,
    outputs: &'a [OutputRow],
    unmatched: &'a Unmatched,
    changes: &'a [Change],
    ops: &'a [OpRow],
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let comparer = Comparer::open(CompareOptions {
        actual: SideOptions {
            path: args.actual_path,
            checkpoint: args.actual_checkpoint,
        },
        expected: args.expected_path.map(|path| SideOptions {
            path,
            checkpoint: args.expected_checkpoint,
        }),
        data_paths: args.data_paths,
        model_path: args.model_path,
        dims: args.dimensions.into_iter().collect(),
        seed: args.seed,
        batch_count: args.batch_count,
        tolerance: args.tolerance,
        training: args.training.into_training(),
        f16_options: args.precision.into_options(),
        f16_overflow: args.overflow.f16_overflow,
    })?;
    if args.ui {
        ensure!(output.supports_escape_sequences, "--ui needs a terminal");
        return tui::run_comparison(comparer, args.suggest);
    }
    output::print_notes(&comparer.notes);
    let progress = Progress::default();
    let report = comparer.compare(&progress)?;
    output.has_failed = !report.is_equal();
    let mut suggestion = None;
    if args.suggest {
        suggestion = Some(comparer.suggest_f32_ops(&report, &progress)?);
    }
    if args.json {
        print_json(&report, suggestion.as_ref(), output)
    } else {
        compare_text::print_report(&report, suggestion.as_ref(), args.lists_all, output)
    }
}

fn print_json(
    report: &CompareReport,
    suggestion: Option<&Suggestion>,
    output: &mut Output,
) -> Result<()> {
    let first_row = report
        .find_first_divergence()
        .map(|index| &report.ops[index]);
    output.print_json(&JsonReport {
        equal: report.is_equal(),
        first_divergence: first_row.map(|row| JsonDivergence {
            op: &row.name,
            tensor: &row.tensor,
        }),
        first_divergent_batch: first_row.and_then(|row| row.first_divergent_batch),
        tolerance: report.tolerance,
        batches: report.batch_count,
        random_inputs: report.has_random_inputs,
        f16_overflow: report.f16_overflow,
        keep_f32: suggestion.map(|suggestion| &suggestion.op_names),
        loss_scaling: report.loss_scaling.as_ref(),
        outputs: &report.outputs,
        unmatched: &report.unmatched,
        changes: &report.changes,
        ops: &report.ops,
    })
}
