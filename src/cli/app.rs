//! Parses the process's arguments, dispatches to a command, and chooses the exit code.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use super::output::{self, Output};
use super::{
    check, checkpoints, compare, compile, debug, demo, diff, export, fill, fix, graph, history, ls,
    memory, open, place, profile, run, show, stats, streams, test,
};
use crate::base::error::{Error, ErrorKind, Result, invalid};
use crate::base::text::quote;
use crate::base::{signals, staging};

const EXAMPLES: &str = "\
Examples:
  ipuscope demo              Try it on a built-in bundle
  ipuscope bundle/           Browse a bundle and step it
  ipuscope check bundle/     Find why it will not run

Exit codes: 0 success; 1 a check failed or a request was rejected; \
2 bad usage or unreadable input.";

const COMPLETIONS_EXAMPLE: &str = "\
Example:
  ipuscope completions bash > ~/.local/share/bash-completion/completions/ipuscope";

/// Inspect and debug Graphcore IPU executable bundles, without the SDK or an IPU
#[derive(Parser)]
#[command(
    name = "ipuscope",
    version,
    args_conflicts_with_subcommands = true,
    arg_required_else_help = true,
    after_help = EXAMPLES,
    max_term_width = 110
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    open: open::Args,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Ls(ls::Args),
    Streams(streams::Args),
    Check(check::Args),
    Fix(fix::Args),
    Checkpoints(checkpoints::Args),
    History(history::Args),
    Show(show::Args),
    Stats(stats::Args),
    Diff(diff::Args),
    Compare(compare::Args),
    Export(export::Args),
    Fill(fill::Args),
    Run(run::Args),
    Debug(debug::Args),
    Graph(graph::Args),
    Memory(memory::Args),
    Profile(profile::Args),
    Place(place::Args),
    Compile(compile::Args),
    Test(test::Args),
    /// Print completions for a shell
    #[command(after_help = COMPLETIONS_EXAMPLE)]
    Completions {
        shell: Shell,
    },
    /// Print the man page, or that of one command
    #[command(after_help = "Example:\n  ipuscope man > ipuscope.1")]
    Man {
        command: Option<String>,
    },
}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut output = Output::new();
    let command_result = dispatch_command(cli, &mut output);
    let flush_result = output.flush().map_err(Error::from);
    // Background writers may still be running. If a signal is terminating the process, this call
    // never returns.
    let shutdown_guard = staging::remove_all();
    let exit_code = match command_result.and(flush_result) {
        Err(error) if error.kind() != ErrorKind::Io(io::ErrorKind::BrokenPipe) => {
            output::print_error(&error);
            get_exit_code(error.kind())
        }
        _ => u8::from(output.has_failed),
    };
    std::mem::forget(shutdown_guard);
    ExitCode::from(exit_code)
}

fn get_exit_code(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Rejected
        | ErrorKind::LossyConversion
        | ErrorKind::Unsupported
        | ErrorKind::Placement(_) => 1,
        ErrorKind::InvalidInput | ErrorKind::Io(_) => 2,
        ErrorKind::Cancelled => signals::INTERRUPTED_EXIT_CODE,
    }
}

fn dispatch_command(cli: Cli, output: &mut Output) -> Result<()> {
    #[cfg(unix)]
    signals::install_handlers()?;
    let Some(command) = cli.command else {
        return open::run_command(cli.open, Cli::command, output);
    };
    // These print without bound and give no verdict. `run` continues if it has files to write.
    output.fails_when_closed = matches!(command, Command::Show(_) | Command::Run(_));
    match command {
        Command::Demo(args) => demo::run_command(args, output),
        Command::Ls(args) => ls::run_command(args, output),
        Command::Streams(args) => streams::run_command(args, output),
        Command::Check(args) => check::run_command(args, output),
        Command::Fix(args) => fix::run_command(args, output),
        Command::Checkpoints(args) => checkpoints::run_command(args, output),
        Command::History(args) => history::run_command(args, output),
        Command::Show(args) => show::run_command(args, output),
        Command::Stats(args) => stats::run_command(args, output),
        Command::Diff(args) => diff::run_command(args, output),
        Command::Compare(args) => compare::run_command(args, output),
        Command::Export(args) => export::run_command(args, output),
        Command::Fill(args) => fill::run_command(args, output),
        Command::Run(args) => run::run_command(args, output),
        Command::Debug(args) => debug::run_command(args, output),
        Command::Graph(args) => graph::run_command(args, output),
        Command::Memory(args) => memory::run_command(args, output),
        Command::Profile(args) => profile::run_command(args, output),
        Command::Place(args) => place::run_command(args, output),
        Command::Compile(args) => compile::run_command(args, output),
        Command::Test(args) => test::run_command(args, output),
        Command::Man { command } => print_man_page(command.as_deref(), output),
        Command::Completions { shell } => print_completions(shell, output),
    }
}

fn print_man_page(command_name: Option<&str>, output: &mut Output) -> Result<()> {
    let mut command = Cli::command();
    command.build();
    if let Some(name) = command_name {
        let Some(subcommand) = command.find_subcommand(name) else {
            return Err(invalid!("{} is not a command", quote(name)));
        };
        command = subcommand.clone();
    }
    Ok(clap_mangen::Man::new(command).render(output)?)
}

fn print_completions(shell: Shell, output: &mut Output) -> Result<()> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ipuscope", &mut script);
    Ok(output.write_all(&script)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_a_summary_and_an_example() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let name = command.get_name();
            let example = command.get_after_help().expect(name).to_string();
            assert!(command.get_about().is_some(), "{name}");
            assert!(example.contains(&format!("ipuscope {name}")), "{name}");
        }
    }
}
