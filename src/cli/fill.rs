//! `fill`: writes seeded random data.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::args::PathArgs;
use super::export::{print_report_json, print_report_notes};
use super::output::{self, Output};
use crate::base::error::{Result, ensure};
use crate::services::fill::{self, FillOptions};
use crate::tensor::fill::{DEFAULT_SEED, FillPattern};
use crate::tensor::{Dtype, Shape};

const EXAMPLES: &str = "\
Examples:
  ipuscope fill bundle/ --count 100 -o bundle/random.bin
  ipuscope fill --shape '{2,3}' --dtype half --pattern binary -o x.npy";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PatternName {
    /// From --min up to --max
    Uniform,
    /// Only --min and --max: ±1
    Binary,
    /// Uniform, but one common value with --probability
    Repeats,
}

/// Generate seeded random data for what a bundle lacks, or for a shape
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// The file to write; its extension selects the format
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The seed of the MT19937 generator
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED)]
    seed: u32,
    /// Elements per feed [default: as many as the feed's other streams have, or 8]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    count: Option<usize>,
    /// Generate one tensor of this shape, such as '{2,3}'
    #[arg(long, allow_hyphen_values = true)]
    #[arg(conflicts_with = "paths", required_unless_present = "paths")]
    shape: Option<Shape>,
    /// That tensor's type [default: F32]
    #[arg(long, value_name = "TYPE", requires = "shape")]
    dtype: Option<Dtype>,
    /// That tensor's name [default: the file's]
    #[arg(long, requires = "shape")]
    name: Option<String>,
    /// How values are drawn
    #[arg(long, value_enum, default_value_t = PatternName::Uniform)]
    pattern: PatternName,
    /// The lower bound [default: -1 for floats and for binary, 0 for integers]
    #[arg(long, allow_negative_numbers = true)]
    min: Option<f64>,
    /// The upper bound [default: 1]
    #[arg(long, allow_negative_numbers = true)]
    max: Option<f64>,
    /// The probability of the common value, with --pattern repeats
    #[arg(long, value_name = "P", default_value_t = 0.5)]
    probability: f64,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Args {
    fn to_options(&self) -> Result<FillOptions> {
        ensure!(
            (0.0..=1.0).contains(&self.probability),
            "--probability must be from 0 to 1"
        );
        let pattern = match self.pattern {
            PatternName::Uniform => FillPattern::Uniform,
            PatternName::Binary => FillPattern::Binary,
            PatternName::Repeats => FillPattern::Repeats(self.probability),
        };
        Ok(FillOptions {
            output_path: self.output.clone(),
            seed: self.seed,
            pattern,
            min: self.min,
            max: self.max,
            element_count: self.count,
            force: self.force,
        })
    }
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let options = args.to_options()?;
    let report = match args.shape {
        Some(shape) => {
            let dtype = args.dtype.unwrap_or(Dtype::F32);
            Some(fill::fill_tensor(args.name, dtype, shape, &options)?)
        }
        None => fill::fill_bundle(&args.paths.open_bundle()?, &options)?,
    };
    let Some(report) = report else {
        output::print_note("the bundle lacks no data, so nothing was written");
        if args.json {
            output.print_json(&json!({ "file": null, "tensors": [] }))?;
        }
        return Ok(());
    };
    print_report_notes(&report, &args.output);
    if args.json {
        print_report_json(&report, &args.output, output)?;
    }
    Ok(())
}
