//! The arguments of the commands that run a bundle, and the engine that they describe.
//!
//! The argument structs have no doc comments, which clap would use as each command's help.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use clap::{Arg, value_parser};

use super::args::{ModelArgs, PathArgs};
use super::output;
use super::overflow_args::OverflowArgs;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::compiler::ipu::target::Target;
use crate::debugger::reference::ComparisonOptions;
use crate::engine::{Engine, EngineSettings};
use crate::services::run;
use crate::tensor::analysis::compare::Tolerance;
use crate::workspace::{Workspace, WorkspaceOptions};

pub const MAX_ITERATIONS: u64 = 1 << 48;

/// The syntax of the boolean flags of the SDK's runner: `--flag` or `--flag=BOOL`.
pub trait SdkFlag {
    fn sdk_boolean(self) -> Self;
}

impl SdkFlag for Arg {
    fn sdk_boolean(self) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .hide_possible_values(true)
            .value_parser(BoolishValueParser::new())
    }
}

#[derive(clap::Args)]
pub struct EngineArgs {
    #[command(flatten)]
    pub paths: PathArgs,
    /// More paths, separated by commas, as the SDK's runner takes them
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    #[arg(help_heading = "Engine")]
    binaries: Vec<PathBuf>,
    /// How often MAIN_SEQUENCE runs [default: 1]
    #[arg(long, value_name = "N", help_heading = "Engine")]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_ITERATIONS))]
    pub iterations: Option<u64>,
    /// Resume from a ckpt.json, its directory, or the last checkpoint of a run directory
    #[arg(long = "ckpt", value_name = "PATH", help_heading = "Engine")]
    checkpoint: Option<PathBuf>,
    /// The simulated device's id; -1 takes the first that fits
    #[arg(long, value_name = "ID", help_heading = "Engine")]
    #[arg(allow_negative_numbers = true, value_parser = value_parser!(i64).range(-1..))]
    device: Option<i64>,
    /// Use zeros where data is missing
    #[arg(long, alias = "allow_missing", help_heading = "Engine")]
    allow_missing: bool,
    /// Keep computing on the initial weights, although the model lacks the bundle's weight updates
    #[arg(long, alias = "frozen_weights", help_heading = "Engine")]
    frozen_weights: bool,
    /// Changes nothing: missing data is always rejected
    #[arg(long, sdk_boolean(), help_heading = "Engine")]
    strict: Option<bool>,
    /// mk1, mk2, bow or c600 [default: mk2]
    #[arg(long, value_name = "T", help_heading = "Engine")]
    target: Option<Target>,
    #[command(flatten, next_help_heading = "Engine")]
    overflow: OverflowArgs,
    #[command(flatten)]
    model: ModelArgs,
    // The file from which `debug` reads its commands.
    #[arg(skip)]
    pub script: Option<PathBuf>,
}

/// What an engine is created from.
pub struct EngineInputs {
    pub workspace: Arc<Workspace>,
    pub settings: EngineSettings,
}

impl EngineArgs {
    /// `reference_run` is the value of `--against`, whose length is the default iteration count.
    pub fn open_inputs(mut self, reference_run: Option<PathBuf>) -> Result<EngineInputs> {
        self.paths.paths.append(&mut self.binaries);
        self.model.target = self.target.unwrap_or_default();
        let workspace = Workspace::open(WorkspaceOptions {
            checkpoint: self.checkpoint,
            reference_run,
            script: self.script,
            f16_overflow: self.overflow.f16_overflow,
            ..self.model.into_workspace_options(self.paths)?
        })?;
        let iteration_count = self
            .iterations
            .or_else(|| run::count_reference_iterations(&workspace));
        let settings = EngineSettings {
            iteration_count: iteration_count.unwrap_or(1),
            device_id: self.device.and_then(|id| id.try_into().ok()),
            target: self.target.unwrap_or_default(),
            allow_missing: self.allow_missing,
            frozen_weights: self.frozen_weights,
            ..EngineSettings::default()
        };
        Ok(EngineInputs {
            workspace: Arc::new(workspace),
            settings,
        })
    }
}

impl EngineInputs {
    /// Fails if `check` finds an error. Prints its warnings, and the engine's notes.
    pub fn create_validated_engine(self, progress: &Progress) -> Result<Engine> {
        let warnings = run::validate_run(&self.workspace, &self.settings, progress)?;
        output::print_warnings(warnings);
        let engine = Engine::new(self.workspace, self.settings)?;
        output::print_notes(&engine.workspace.notes);
        output::print_notes(&engine.notes);
        Ok(engine)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Comparing with another run")]
pub struct ComparisonArgs {
    /// Stop at the first result that differs from this run directory's
    #[arg(long, value_name = "RUN_DIR")]
    pub against: Option<PathBuf>,
    /// Relative tolerance, as a fraction [default: 0.01 with --atol 1e-6; for F16, 0.1 with 1e-5]
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    rtol: Option<f64>,
    /// Absolute tolerance
    #[arg(long, value_name = "A", allow_negative_numbers = true)]
    atol: Option<f64>,
    /// Restart from each of that run's checkpoints, so that rounding errors do not accumulate
    #[arg(long, requires = "against")]
    resync: bool,
}

impl ComparisonArgs {
    pub fn to_options(&self) -> Result<ComparisonOptions> {
        let tolerance = if self.rtol.is_some() || self.atol.is_some() {
            let rtol = self.rtol.unwrap_or(0.0);
            let atol = self.atol.unwrap_or(0.0);
            Some(Tolerance::new(rtol, atol, true)?)
        } else {
            None
        };
        Ok(ComparisonOptions {
            tolerance,
            resync: self.resync,
        })
    }
}
