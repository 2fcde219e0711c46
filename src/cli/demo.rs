//! `demo`: opens or saves a built-in bundle.

use std::path::{Path, PathBuf};

use clap::value_parser;

use super::engine_args::{EngineInputs, MAX_ITERATIONS};
use super::open;
use super::output::{self, Output};
use super::script::ScriptArgs;
use crate::base::error::Result;
use crate::base::text;
use crate::debugger::reference::ComparisonOptions;
use crate::engine::EngineSettings;
use crate::formats::output::OverwritePolicy;
use crate::services::demo::{self, Demo};

/// Open a built-in bundle: a small classifier that trains on three IPUs
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ipuscope demo\n  ipuscope demo --save demo/")]
pub struct Args {
    /// Write the bundle and its model to a directory instead
    #[arg(long, value_name = "DIR", conflicts_with_all = ["commands", "script"])]
    save: Option<PathBuf>,
    /// How often MAIN_SEQUENCE runs [default: 200, 12 with --nan, 60 with --spike]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_ITERATIONS))]
    iterations: Option<u64>,
    /// Use an F16 model with a hidden overflow, to try the debugger on
    #[arg(long)]
    nan: bool,
    /// Use a training run whose loss spikes at one bad row of data, to try `backtrace` on
    #[arg(long, conflicts_with = "nan")]
    spike: bool,
    /// Replace the demo's files in a directory that is not empty
    #[arg(long, requires = "save")]
    force: bool,
    #[command(flatten)]
    script: ScriptArgs,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let demo = if args.nan {
        Demo::Overflow
    } else if args.spike {
        Demo::Spike
    } else {
        Demo::Training
    };
    if let Some(directory) = &args.save {
        demo::save_demo(demo, directory, &OverwritePolicy::new(args.force, []))?;
        // The prefix keeps a directory named `demo` from being parsed as the command.
        let path = text::format_path(&Path::new(".").join(directory));
        output::print_note(format_args!(
            "wrote the demo. Open it with: ipuscope {} --iterations 100",
            text::quote_for_shell(&path)
        ));
        return Ok(());
    }
    let command_lines = args.script.read_lines()?;
    let unpacked_demo = demo::open_demo(demo)?;
    let workspace = if command_lines.is_some() && !output.supports_escape_sequences {
        unpacked_demo.open_bundle()?
    } else {
        unpacked_demo.workspace.clone()
    };
    let inputs = EngineInputs {
        workspace,
        settings: EngineSettings {
            iteration_count: args
                .iterations
                .unwrap_or(demo.get_default_iteration_count()),
            ..EngineSettings::default()
        },
    };
    open::show_workspace(inputs, ComparisonOptions::default(), command_lines, output)
}
