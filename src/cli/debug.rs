//! `debug`: runs debugger commands without the terminal UI.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use super::engine_args::{ComparisonArgs, EngineArgs, EngineInputs};
use super::output::{self, Output};
use super::script::{CommandLine, ScriptArgs, ScriptLines};
use super::stats::print_stats;
use super::table::format_optional;
use super::values::{self, Abbreviation, TensorDocument};
use crate::base::error::{Context, Result};
use crate::base::progress::Progress;
use crate::base::signals::{self, CancelOn};
use crate::base::text;
use crate::debugger::coverage::CoverageStatus;
use crate::debugger::reference::ComparisonOptions;
use crate::debugger::report::Reply;
use crate::debugger::{Debugger, command};
use crate::engine::inspect::Inspection;
use crate::services::stats::{self, StatsOptions};

const STDIN_PATH: &str = "/dev/stdin";

const EXAMPLE: &str = "\
Example:
  ipuscope debug bundle/ --iterations 100 -c 'break nan' -c continue";

/// Step a run with debugger commands: from -c, a script, or standard input
#[derive(clap::Args)]
#[command(after_help = format!("Commands:\n{}\n\n{EXAMPLE}", command::format_help()))]
pub struct Args {
    #[command(flatten)]
    script: ScriptArgs,
    /// Print one line of JSON per command
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    comparison: ComparisonArgs,
}

/// Where a session's commands come from.
pub enum CommandSource {
    Lines(Vec<CommandLine>),
    StandardInput,
}

pub fn run_command(mut args: Args, output: &mut Output) -> Result<()> {
    let source = match args.script.read_lines()? {
        Some(lines) => {
            args.engine.script = args.script.path;
            CommandSource::Lines(lines)
        }
        None => {
            // Standard input may be redirected from a file, which must be protected like a script.
            args.engine.script = Some(STDIN_PATH.into());
            CommandSource::StandardInput
        }
    };
    let inputs = args.engine.open_inputs(args.comparison.against.clone())?;
    run_session(
        inputs,
        args.comparison.to_options()?,
        source,
        args.json,
        output,
    )
}

/// Executes the commands of `source`, and prints their replies.
pub fn run_session(
    inputs: EngineInputs,
    comparison: ComparisonOptions,
    source: CommandSource,
    is_json: bool,
    output: &mut Output,
) -> Result<()> {
    let is_interactive =
        matches!(source, CommandSource::StandardInput) && io::stdin().is_terminal();
    let progress = Progress::default();
    // Ctrl-C terminates a script, but at the prompt it only cancels the running command.
    if is_interactive {
        signals::set_cancel_flag(progress.cancel_flag.clone(), CancelOn::Interrupt)?;
    }
    let engine = Arc::new(inputs.create_validated_engine(&progress)?);
    let mut session = Session {
        debugger: Debugger::new(engine.clone(), comparison)?,
        output,
        progress,
        is_json,
        is_interactive,
    };
    session.debugger.print_tensor_line = output::print_tensor_line;
    // Entering the pool once saves two thread switches per command.
    engine.run_in_pool(|| match source {
        CommandSource::Lines(lines) => session.execute_lines(lines),
        CommandSource::StandardInput => session.execute_stdin_lines(),
    })?;
    session.report_verdict();
    Ok(())
}

struct Session<'a> {
    debugger: Debugger,
    output: &'a mut Output,
    progress: Progress,
    is_json: bool,
    is_interactive: bool,
}

impl Session<'_> {
    fn execute_lines(&mut self, lines: Vec<CommandLine>) -> Result<()> {
        for line in lines {
            let flow = self
                .execute_line(&line.text)
                .with_context(|| line.location)?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// An error ends the session, unless it is interactive.
    fn execute_stdin_lines(&mut self) -> Result<()> {
        let mut lines = ScriptLines::new(io::stdin().lock());
        for line_number in 1u64.. {
            if self.is_interactive {
                let _ = write!(io::stderr(), "(ipuscope) ");
            }
            let Some(line) = lines.next() else {
                break;
            };
            match self.execute_line(&line?) {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => break,
                Err(error) if self.is_interactive => output::print_error(error),
                Err(error) => return Err(error.with_context(format!("line {line_number}"))),
            }
        }
        Ok(())
    }

    /// Breaks on `quit`.
    fn execute_line(&mut self, line: &str) -> Result<ControlFlow<()>> {
        self.progress.cancel_flag.store(false, Relaxed);
        let Some(command) = command::parse_command(line)? else {
            return Ok(ControlFlow::Continue(()));
        };
        let reply = self
            .debugger
            .execute_command(command, &self.progress, &mut |_| {})?;
        if self.is_json {
            print_reply_json(&reply, self.output)?;
        } else {
            print_reply_text(&reply, self.output)?;
        }
        self.output.flush()?;
        if let Reply::Assertion(assertion) = &reply {
            self.output.has_failed |= !assertion.has_passed;
        }
        match reply {
            Reply::Quit => Ok(ControlFlow::Break(())),
            _ => Ok(ControlFlow::Continue(())),
        }
    }

    /// Sets the exit code for `--against`, and explains it. Only a finished run that matched in
    /// full passes.
    fn report_verdict(&mut self) {
        let Some(summary) = self.debugger.summarize_comparison() else {
            return;
        };
        let has_ever_diverged = self.debugger.has_ever_diverged;
        let has_failed = has_ever_diverged || summary.verdict != CoverageStatus::Equal;
        self.output.has_failed |= has_failed;
        output::print_notes(&summary.not_compared);
        if has_ever_diverged && summary.verdict != CoverageStatus::Diverged {
            output::print_note("the run diverged before it was rewound");
        } else if has_failed {
            output::print_note(summary.describe());
        }
        if !has_ever_diverged && !self.debugger.state.is_finished() {
            output::print_note(
                "the run did not finish, so its remaining results were not compared. \
                 Add `continue`",
            );
        }
    }
}

fn print_reply_json(reply: &Reply, output: &mut Output) -> Result<()> {
    match reply {
        Reply::Stopped(report) => output.print_json(report),
        Reply::History(history) => output.print_json(history.as_ref()),
        Reply::Assertion(assertion) => output.print_json(assertion),
        Reply::Backtrace(backtrace) => output.print_json(backtrace.as_ref()),
        Reply::Message(message) => output.print_json(&json!({ "message": message })),
        Reply::Quit => output.print_json(&json!({ "message": "quit" })),
        Reply::Stats(inspection) if let Some(tensor) = &inspection.tensor => {
            let options = StatsOptions::default();
            output.print_json(&stats::compute_tensor_stats(
                &inspection.name,
                tensor,
                &options,
            )?)
        }
        Reply::Values(inspection) | Reply::Stats(inspection) => {
            let document = TensorDocument {
                name: &inspection.name,
                ty: inspection.ty.as_ref(),
                extra_fields: &[("note", inspection.note.as_str().into())],
                values: inspection.tensor.as_ref(),
            };
            values::print_tensor_json(&document, output)
        }
    }
}

fn print_reply_text(reply: &Reply, output: &mut Output) -> Result<()> {
    match reply {
        Reply::Stopped(report) => output.print_line(report.to_text()),
        Reply::History(history) => output.print_line(history.to_text()),
        Reply::Assertion(assertion) => output.print_line(assertion.to_text()),
        Reply::Backtrace(backtrace) => output.print_line(backtrace.to_text()),
        Reply::Message(message) => output.print_line(message),
        Reply::Quit => Ok(()),
        Reply::Stats(inspection) if let Some(tensor) = &inspection.tensor => {
            let options = StatsOptions::default();
            let stats = stats::compute_tensor_stats(&inspection.name, tensor, &options)?;
            print_stats(&[stats], output)
        }
        Reply::Values(inspection) | Reply::Stats(inspection) => {
            print_inspection(inspection, output)
        }
    }
}

fn print_inspection(inspection: &Inspection, output: &mut Output) -> Result<()> {
    output.print_heading(format_args!(
        "{}  {}  ({})",
        text::escape(&inspection.format_label()),
        format_optional(inspection.ty.as_ref()),
        inspection.note
    ))?;
    if let Some(tensor) = &inspection.tensor {
        values::print_values(tensor, Abbreviation::IfLarge, output)?;
    }
    Ok(())
}
