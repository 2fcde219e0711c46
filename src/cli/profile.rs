//! `profile`: prints the time that this host spends on each op.

use super::engine_args::EngineArgs;
use super::output::Output;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::compiler::stage_costs::format_known;
use crate::services::profile::{self, DEFAULT_ITERATION_COUNT, Measurement, Profile};

const BAR_WIDTH: usize = 10;

const EXAMPLES: &str = "\
Examples:
  ipuscope profile model.onnx inputs.npz
  ipuscope profile bundle/ --iterations 20 --top 50";

/// Measure the time that this host's CPU spends on each op
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("iterations", |arg| arg.help(format!(
    "The number of iterations to measure [default: {DEFAULT_ITERATION_COUNT}]"
))))]
pub struct Args {
    /// The number of slowest ops to list; --json lists all
    #[arg(long = "top", value_name = "N", default_value_t = 10)]
    listed_op_count: usize,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run_command(mut args: Args, output: &mut Output) -> Result<()> {
    let progress = Progress::default();
    args.engine
        .iterations
        .get_or_insert(DEFAULT_ITERATION_COUNT);
    let mut inputs = args.engine.open_inputs(None)?;
    inputs.settings = profile::configure_engine(inputs.settings);
    let engine = inputs.create_validated_engine(&progress)?;
    let profile = profile::profile_engine(&engine, &progress)?;
    if args.json {
        return output.print_json(&profile);
    }
    output.print_heading(format_args!(
        "host CPU time, not IPU time: {} per iteration for {} on {}",
        text::format_duration(profile.total.seconds),
        text::format_count(profile.ops.len(), "op"),
        text::format_count(profile.thread_count, "thread"),
    ))?;
    print_op_types(&profile, output)?;
    if args.listed_op_count > 0 {
        output.print_line("")?;
        print_slowest_ops(&profile, args.listed_op_count, output)?;
    }
    output.print_line("")?;
    output.print_line(format_args!(
        "Each op's time is its shortest in {}. Bytes are its inputs and outputs.",
        text::format_count(profile.iteration_count as usize, "iteration")
    ))
}

/// The cells that both tables have.
struct MeasurementCells {
    time: String,
    share: String,
    bar: String,
    rate: String,
    bytes: String,
}

impl MeasurementCells {
    fn new(measurement: &Measurement, profile: &Profile) -> Self {
        let fraction = measurement.seconds / profile.total.seconds.max(f64::MIN_POSITIVE);
        let rate = measurement.flops_per_second.map(|rate| rate as u64);
        Self {
            time: text::format_duration(measurement.seconds),
            share: format!("{:.1}%", 100.0 * fraction),
            bar: text::format_gauge(fraction, BAR_WIDTH),
            rate: format_known(rate, text::format_si_count),
            bytes: format_known(measurement.bytes, text::format_bytes),
        }
    }
}

fn print_op_types(profile: &Profile, output: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for op_type in &profile.op_types {
        let cells = MeasurementCells::new(&op_type.measurement, profile);
        rows.push([
            text::escape(&op_type.op_type).into_owned(),
            op_type.op_count.to_string(),
            cells.time,
            cells.share,
            cells.bar,
            cells.rate,
            cells.bytes,
        ]);
    }
    let titles = [
        "op type",
        ">ops",
        ">host time",
        ">share",
        "",
        ">FLOP/s",
        ">bytes",
    ];
    output.print_table(titles, rows)
}

fn print_slowest_ops(profile: &Profile, op_count: usize, output: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for op in profile.ops.iter().take(op_count) {
        let cells = MeasurementCells::new(&op.measurement, profile);
        rows.push([
            text::escape(&op.name).into_owned(),
            text::escape(&op.op_type).into_owned(),
            cells.time,
            cells.share,
            cells.rate,
            cells.bytes,
        ]);
    }
    let titles = ["op", "op type", ">host time", ">share", ">FLOP/s", ">bytes"];
    output.print_table(titles, rows)
}
