//! `export`: writes tensors in another format, or converts them to fit a bundle.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::args::{PathArgs, parse_assignment};
use super::output::{self, Output};
use super::precision_args::PrecisionArgs;
use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::services::export::{self, ExportOptions, ExportReport, PrefixRename};
use crate::services::model_export::{export_model, is_model_path};
use crate::services::name_pattern::NamePattern;
use crate::tensor::Dtype;

const EXAMPLES: &str = "\
Examples:
  ipuscope export bundle/ --tensor '^dense/' -o dense.npz
  ipuscope export weights.npz --for bundle/ -o weights.bin
  ipuscope export model.onnx --precision f16 --keep-f32 softmax -o half.onnx";

/// Write tensors as .json, .npy, .npz, .safetensors or .bin, or a model as .onnx
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// The file to write; its extension selects the format
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Only the tensors whose names match
    #[arg(long, value_name = "REGEX")]
    tensor: Option<NamePattern>,
    /// Give the tensors the roles and dtypes that this bundle's streams need
    #[arg(long = "for", value_name = "BUNDLE")]
    bundle: Option<PathBuf>,
    /// Replace the start of the names that begin with OLD; an empty OLD adds a prefix
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename, allow_hyphen_values = true)]
    rename: Vec<PrefixRename>,
    /// Reverse the axes of the tensors whose names match
    #[arg(long, value_name = "REGEX")]
    transpose: Vec<NamePattern>,
    /// Convert to this type, such as F16 or F143:-1
    #[arg(long, value_name = "TYPE", conflicts_with = "bundle")]
    dtype: Option<Dtype>,
    /// Let --for and --dtype round floats. An overflow is still rejected
    #[arg(long)]
    round: bool,
    #[command(flatten)]
    precision: PrecisionArgs,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

fn parse_rename(text: &str) -> Result<PrefixRename, &'static str> {
    let (old_prefix, new_prefix) = parse_assignment(text)?;
    Ok(PrefixRename {
        old_prefix,
        new_prefix,
    })
}

pub fn run_command(mut args: Args, output: &mut Output) -> Result<()> {
    let options = ExportOptions {
        output_path: args.output,
        tensor_pattern: args.tensor,
        target_path: args.bundle,
        // `--executable` applies to the bundle of `--for`, not to the source.
        target_executable: args.paths.executable.take(),
        renames: args.rename,
        transpose_patterns: args.transpose,
        dtype: args.dtype,
        allows_rounding: args.round,
        force: args.force,
    };
    let f16_options = args.precision.into_options();
    let report = if is_model_path(&options.output_path) {
        ensure!(
            options.is_plain_copy(),
            "--tensor, --for, --rename, --transpose and --dtype apply to tensor files. \
             For an .onnx output, use --precision f16"
        );
        let source = args.paths.open_bundle()?;
        export_model(
            &source,
            f16_options.as_ref(),
            &options.output_path,
            options.force,
        )?
    } else {
        ensure!(
            f16_options.is_none(),
            "--precision needs an .onnx output. For a tensor file, use --dtype F16 --round"
        );
        export::export_tensors(&args.paths.open_bundle()?, &options)?
    };
    print_report_notes(&report, &options.output_path);
    if args.json {
        print_report_json(&report, &options.output_path, output)?;
    }
    Ok(())
}

pub fn print_report_notes(report: &ExportReport, path: &Path) {
    output::print_notes(&report.notes);
    output::print_note(format_args!(
        "wrote {} to {}",
        text::format_count(report.tensor_names.len(), "tensor"),
        text::format_path(path)
    ));
}

pub fn print_report_json(report: &ExportReport, path: &Path, output: &mut Output) -> Result<()> {
    output.print_json(&json!({ "file": text::format_path(path), "tensors": report.tensor_names }))
}
