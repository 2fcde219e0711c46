//! `run`: runs a bundle as the SDK's runner does, and prints its progress and results.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::value_parser;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::value::RawValue;

use super::engine_args::{EngineArgs, SdkFlag};
use super::output::{self, Output};
use super::values::{self, TensorDocument};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::progress::Progress;
use crate::base::signals::{self, CancelOn};
use crate::base::text;
use crate::bundle::{Direction, Stream};
use crate::debugger::report::Report;
use crate::engine::run::{Observer, RunSummary};
use crate::engine::state::{Event, State};
use crate::engine::{Engine, destination};
use crate::formats::json;
use crate::services::run::{self, RunOptions, RunOutcome};
use crate::tensor::Tensor;

const PROGRESS_TEMPLATE: &str = "{bar:30} {pos}/{len} iterations, {per_sec:0}, {eta} left";
/// An iteration that only transfers data is cheaper than an update of the progress bar.
const TRANSFER_ITERATIONS_PER_UPDATE: u64 = 64;

const EXAMPLES: &str = "\
Examples:
  ipuscope run bundle/ --iterations 100 --ckpt_frequency 10 --output_folder run/
  ipuscope run bundle/ --iterations 50 --ckpt run/ -o run/
  ipuscope run bundle/ --model model.onnx --print_output

Flags take _ or - alike.";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum FailureKind {
    /// NaN or infinity, as in the debugger's `break nan`
    Nan,
}

/// Run a bundle as the SDK's runner does, on a simulated device
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Save outputs and checkpoints here: in numbered directories, if there are several
    /// iterations. With --ckpt DIR, the run continues there
    #[arg(short = 'o', long = "output-folder", visible_alias = "output_folder")]
    #[arg(value_name = "DIR")]
    output_directory: Option<PathBuf>,
    /// Save the iterations whose numbers are multiples of this, and the last
    #[arg(long = "ckpt-frequency", visible_alias = "ckpt_frequency")]
    #[arg(value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    checkpoint_frequency: u64,
    /// Print each iteration's results
    #[arg(long, visible_alias = "print_output", sdk_boolean())]
    print_output: Option<bool>,
    /// Name each program as it ends
    #[arg(long, sdk_boolean())]
    verbose: Option<bool>,
    /// Write one JSON line per transfer to this file
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Stop with exit code 1 at the first such value, and keep the earlier checkpoints
    #[arg(long, alias = "fail_on", value_name = "KIND", ignore_case = true)]
    fail_on: Option<FailureKind>,
    /// Replace the trace, and remove an earlier run's checkpoints from the output directory
    #[arg(long)]
    force: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    // A termination signal cancels the run. A second signal ends the process at once.
    let progress = Progress::default();
    signals::set_cancel_flag(progress.cancel_flag.clone(), CancelOn::AnyTermination)?;
    let options = RunOptions {
        output_directory: args.output_directory,
        checkpoint_frequency: args.checkpoint_frequency,
        trace_path: args.trace,
        observes_results: args.print_output == Some(true),
        fails_on_nan: args.fail_on == Some(FailureKind::Nan),
        force: args.force,
    };
    let mut inputs = args.engine.open_inputs(None)?;
    inputs.settings = options.configure_engine(inputs.settings);
    let engine = inputs.create_validated_engine(&progress)?;

    let is_verbose = args.verbose == Some(true);
    let progress_bar = if is_verbose || (options.observes_results && output.is_terminal) {
        ProgressBar::hidden()
    } else {
        create_progress_bar(engine.settings.iteration_count)
    };
    let mut printer = RunPrinter {
        engine: &engine,
        output,
        progress_bar,
        is_verbose,
        is_json: args.json,
        prints_results: options.observes_results,
        writes_files: options.writes_files(),
        has_open_document: false,
        completed_iteration_count: 0,
    };
    printer.print_setup_steps();
    let result = run::run_engine(&engine, &options, &mut printer, &progress);
    printer.finish_run(result)
}

/// Returns one JSON object with the fields of both. They agree in the fields that they share.
fn merge_documents(summary: &RunSummary, report: &Report) -> String {
    // The values stay raw, because `serde_json::Value` cannot hold an infinity.
    let mut fields = BTreeMap::<String, Box<RawValue>>::new();
    for document in [text::to_json(summary), text::to_json(report)] {
        let mut object = serde_json::from_str(&document).expect("a struct serialises as an object");
        fields.append(&mut object);
    }
    text::to_json(&fields)
}

fn create_progress_bar(iteration_count: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(PROGRESS_TEMPLATE).expect("the template is valid");
    ProgressBar::new(iteration_count).with_style(style)
}

struct RunPrinter<'a> {
    engine: &'a Engine,
    output: &'a mut Output,
    progress_bar: ProgressBar,
    is_verbose: bool,
    is_json: bool,
    prints_results: bool,
    writes_files: bool,
    /// Whether the JSON document and its `outputs` array have been started.
    has_open_document: bool,
    completed_iteration_count: u64,
}

impl RunPrinter<'_> {
    fn print_setup_steps(&self) {
        if self.is_verbose {
            for step in self.engine.list_setup_steps() {
                output::print_diagnostic("ran", format_args!("{} {}", step.name, step.detail));
            }
        }
    }

    fn print_results(&mut self, state: &State, iteration: u64) -> Result<()> {
        if !self.is_json {
            self.output
                .print_heading(format_args!("iteration {iteration}"))?;
        }
        let engine = self.engine;
        for (stream_id, stream) in engine.bundle().streams.iter_enumerated() {
            if stream.direction != Direction::Out || !stream.carries_values() {
                continue;
            }
            let tensor = engine.collect_result(state, stream_id)?;
            if self.is_json {
                self.print_result_json(stream, tensor.as_ref(), iteration)?;
            } else {
                self.print_result_text(stream, tensor.as_ref())?;
            }
        }
        Ok(())
    }

    fn print_result_json(
        &mut self,
        stream: &Stream,
        tensor: Option<&Tensor>,
        iteration: u64,
    ) -> Result<()> {
        let prefix = if self.has_open_document {
            ","
        } else {
            r#"{"outputs":["#
        };
        self.output.print_text(prefix)?;
        let ty = match tensor {
            Some(tensor) => tensor.get_type(),
            None => stream.ty.clone(),
        };
        let document = TensorDocument {
            name: &stream.name,
            ty: Some(&ty),
            extra_fields: &[
                ("iteration", iteration.into()),
                ("handle", (*stream.handle).into()),
            ],
            values: tensor,
        };
        values::print_tensor_json(&document, self.output)?;
        self.has_open_document = true;
        Ok(())
    }

    fn print_result_text(&mut self, stream: &Stream, tensor: Option<&Tensor>) -> Result<()> {
        write!(
            self.output,
            "{} ({}): ",
            text::escape(&stream.name),
            stream.format_label()
        )?;
        let Some(tensor) = tensor else {
            return self.output.print_line("not computed");
        };
        json::write_tensor(tensor, self.output)?;
        self.output.print_line("")
    }

    /// Prints the summary. Fails if the run failed or was interrupted.
    fn finish_run(&mut self, result: Result<RunOutcome>) -> Result<()> {
        self.progress_bar.finish_and_clear();
        if let Err(error) = &result
            && self.has_open_document
        {
            // If closing the document fails too, the run's error is the one to report.
            let message = text::to_json(&error.to_string());
            let _ = self
                .output
                .print_line(format_args!(r#"],"error":{message}}}"#));
        }
        let RunOutcome { summary, failure } = result?;
        self.output.has_failed |= failure.is_some();
        if self.is_json {
            self.print_summary_json(&summary, failure.as_ref())?;
        } else {
            if let Some(report) = &failure {
                self.output.print_line(report.to_text())?;
            }
            self.print_summary_text(&summary)?;
        }
        if !summary.is_interrupted {
            return Ok(());
        }
        if let Some(directory) = &summary.last_checkpoint {
            let path = text::format_path(directory);
            output::print_note(format_args!(
                "resume with --ckpt {}",
                text::quote_for_shell(&path)
            ));
        }
        Err(Error::cancelled())
    }

    fn print_summary_json(&mut self, summary: &RunSummary, failure: Option<&Report>) -> Result<()> {
        let document = match failure {
            Some(report) => merge_documents(summary, report),
            None => text::to_json(summary),
        };
        if self.has_open_document {
            // The summary's fields, without its opening brace, complete the open document.
            self.output.print_line(format_args!("],{}", &document[1..]))
        } else {
            self.output.print_line(document)
        }
    }

    fn print_summary_text(&mut self, summary: &RunSummary) -> Result<()> {
        self.output.print_line(format_args!(
            "ran {} on {}: {}",
            text::format_count(summary.iteration_count, "iteration"),
            self.engine.device.describe(),
            self.engine.describe_mode()
        ))?;
        if let Some(overflows) = &summary.overflows {
            self.output.print_line(overflows.describe())?;
        }
        if !summary.positions.is_empty() {
            let positions = summary
                .positions
                .iter()
                .map(|(handle, index)| format!("{} {index}", text::escape(handle)));
            self.output.print_line(format_args!(
                "next elements: {}{}",
                text::join_abbreviated(positions, 8),
                self.engine.workspace.batches.describe_assumption()
            ))?;
        }
        if let Some(directory) = &summary.last_checkpoint {
            self.output.print_line(format_args!(
                "saved {}, the last in {}",
                text::format_count(summary.checkpoint_count, "checkpoint"),
                text::format_path(directory)
            ))?;
        }
        Ok(())
    }
}

impl Observer for RunPrinter<'_> {
    fn program_ended(&mut self, _: &State, event: &Event) {
        if self.is_verbose
            && let Some(program) = self.engine.tasks.get_program(event.cursor)
        {
            let iteration = event.cursor.iteration;
            let message = format!("{}, iteration {iteration}", program.name());
            output::print_diagnostic("ran", message);
        }
    }

    fn tensor_printed(&mut self, line: &str) {
        self.progress_bar
            .suspend(|| output::print_tensor_line(line));
    }

    fn checkpoints_removed(&mut self, directories: &[PathBuf]) {
        let note = destination::describe_removal(directories);
        self.progress_bar.suspend(|| output::print_note(note));
    }

    fn iteration_ended(&mut self, state: &State, iteration: u64) -> Result<()> {
        self.completed_iteration_count += 1;
        if self.engine.is_computed || iteration.is_multiple_of(TRANSFER_ITERATIONS_PER_UPDATE) {
            self.progress_bar
                .set_position(self.completed_iteration_count);
        }
        if !self.prints_results {
            return Ok(());
        }
        let Err(error) = self.print_results(state, iteration) else {
            return Ok(());
        };
        // A run that writes files continues after standard output has been closed.
        if self.writes_files && error.kind() == ErrorKind::Io(io::ErrorKind::BrokenPipe) {
            self.prints_results = false;
            return Ok(());
        }
        Err(error)
    }
}
