//! `ipuscope PATH…`: starts the terminal UI, or prints the overview if there is no terminal.

use std::path::Path;

use super::check::print_findings;
use super::debug::{self, CommandSource};
use super::engine_args::{ComparisonArgs, EngineArgs, EngineInputs};
use super::history::print_report;
use super::output::{self, Output};
use super::script::{CommandLine, ScriptArgs};
use crate::base::error::{Context, Error, Result, invalid};
use crate::base::progress::Progress;
use crate::base::text;
use crate::debugger::command::parse_command;
use crate::debugger::reference::ComparisonOptions;
use crate::services::history;
use crate::services::overview::{build_flow, flow_diagram};
use crate::tui::{self, StartupCommand};
use crate::workspace::Workspace;
use crate::workspace::check::{self, Finding, ScanScope};
use crate::workspace::overview::{FileSummary, Share};

const FLOW_WIDTH: usize = 120;
const MAX_ENDPOINT_COUNT: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    script: ScriptArgs,
    #[command(flatten)]
    comparison: ComparisonArgs,
}

/// `create_parser` supplies the command names to suggest for a misspelled one.
pub fn run_command(
    mut args: Args,
    create_parser: fn() -> clap::Command,
    output: &mut Output,
) -> Result<()> {
    if let Some(path) = args.engine.paths.paths.first()
        && !path.exists()
        && path.components().count() == 1
    {
        return Err(create_unknown_command_error(path, &create_parser()));
    }
    let command_lines = args.script.read_lines()?;
    args.engine.script = args.script.path;
    let inputs = args.engine.open_inputs(args.comparison.against.clone())?;
    show_workspace(inputs, args.comparison.to_options()?, command_lines, output)
}

fn create_unknown_command_error(path: &Path, parser: &clap::Command) -> Error {
    let name = text::format_file_name(path);
    let command_names = parser.get_subcommands().map(clap::Command::get_name);
    invalid!(
        "{} is not a command, a file or a directory.{}",
        text::quote(&name),
        text::format_suggestion(&name, command_names)
    )
}

/// Without the UI, `command_lines` run as in `debug`, and their replies replace the overview.
pub fn show_workspace(
    inputs: EngineInputs,
    comparison: ComparisonOptions,
    command_lines: Option<Vec<CommandLine>>,
    output: &mut Output,
) -> Result<()> {
    if output.supports_escape_sequences {
        let commands = parse_startup_commands(command_lines.unwrap_or_default())?;
        tui::run(inputs.workspace, inputs.settings, comparison, commands)
    } else if let Some(lines) = command_lines {
        debug::run_session(
            inputs,
            comparison,
            CommandSource::Lines(lines),
            false,
            output,
        )
    } else {
        inputs.workspace.bundle.require_named_files()?;
        print_overview(&inputs.workspace, output)
    }
}

/// A syntax error in any line is reported before the UI starts.
fn parse_startup_commands(lines: Vec<CommandLine>) -> Result<Vec<StartupCommand>> {
    let mut commands = Vec::new();
    for line in lines {
        if let Some(command) = parse_command(&line.text).with_context(|| &line.location)? {
            commands.push(StartupCommand {
                location: line.location,
                text: line.text,
                command,
            });
        }
    }
    Ok(commands)
}

fn print_overview(workspace: &Workspace, output: &mut Output) -> Result<()> {
    output::print_notes(&workspace.notes);
    if workspace.run.is_some() && workspace.bundle.files.is_empty() {
        return print_report(&history::build_report(workspace, None)?, output);
    }
    let findings = check::check_workspace(workspace, ScanScope::Errors, &Progress::default())?;
    let overview = workspace.build_overview();
    output.print_heading(workspace.format_title())?;
    let facts = overview.facts.into_iter();
    output.print_properties(facts.map(|fact| (fact.label, fact.value)))?;
    if !workspace.bundle.files.is_empty() {
        print_flow(workspace, &findings, output)?;
        output.print_line("")?;
        let rows = overview.files.into_iter().map(format_file_cells);
        output.print_table(["file", ">size", "holds"], rows)?;
    }
    if !overview.streams_by_role.is_empty() {
        output.print_line("")?;
        let rows = overview.streams_by_role.iter().map(format_share_cells);
        output.print_table(["role", ">count", ">bytes"], rows)?;
    }
    output.print_line("")?;

    if findings.is_empty() {
        output.print_line("✓ no findings in the headers; `ipuscope check` reads the values too")
    } else {
        print_findings(&findings, output)
    }
}

fn print_flow(workspace: &Workspace, findings: &[Finding], output: &mut Output) -> Result<()> {
    let flow = build_flow(workspace, findings, MAX_ENDPOINT_COUNT);
    output.print_line("")?;
    for line in flow_diagram::format_diagram(&flow, FLOW_WIDTH, false) {
        output.print_line(line.format_plain())?;
    }
    Ok(())
}

fn format_file_cells(file: FileSummary) -> [String; 3] {
    [file.name, text::format_bytes(file.size), file.contents]
}

fn format_share_cells(share: &Share) -> [String; 3] {
    [
        share.name.into(),
        share.count.to_string(),
        text::format_bytes(share.byte_count),
    ]
}
