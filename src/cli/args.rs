//! The path and model arguments that several commands share.
//!
//! The structs have no doc comments, which clap would use as the help of each such command.

use std::path::PathBuf;
use std::str::FromStr;

use super::output;
use super::placement_args::PlacementArgs;
use super::training_args::TrainingArgs;
use crate::base::error::{Result, ensure};
use crate::bundle::Bundle;
use crate::compiler::ipu::target::Target;
use crate::services::open::{self, BundleOptions};
use crate::tensor::Dtype;
use crate::workspace::{Workspace, WorkspaceOptions};

/// Parses `NAME=VALUE`. A name may contain `=`, so the last one is the separator.
pub fn parse_assignment<T: FromStr>(text: &str) -> Result<(String, T), &'static str> {
    if let Some((name, value)) = text.rsplit_once('=')
        && let Ok(value) = value.parse()
    {
        return Ok((name.into(), value));
    }
    Err("expected NAME=VALUE")
}

#[derive(clap::Args)]
pub struct PathArgs {
    /// Files and directories. Of two with the same data, the later takes precedence
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Select one of several executables
    #[arg(long, value_name = "NAME")]
    pub executable: Option<String>,
    /// Read byte tensors as this type, such as F143:-1
    #[arg(long = "as", value_name = "TYPE")]
    pub read_as: Option<Dtype>,
}

impl PathArgs {
    /// Uses `path` if the command line has no positional path.
    pub fn set_default_path(&mut self, path: Option<&PathBuf>) {
        if self.paths.is_empty()
            && let Some(path) = path
        {
            self.paths.push(path.clone());
        }
    }

    fn require_paths(&self) -> Result<()> {
        ensure!(
            !self.paths.is_empty(),
            "name a bundle: a directory, or its files. `ipuscope demo` has one to try"
        );
        Ok(())
    }

    /// Prints a warning for each file that could not be read.
    pub fn open_bundle(self) -> Result<Bundle> {
        self.require_paths()?;
        let report = open::open_bundle(&BundleOptions {
            paths: self.paths,
            executable: self.executable,
            read_as: self.read_as,
        })?;
        output::print_notes(report.notes);
        let bundle = report.bundle?;
        output::print_warnings(bundle.describe_read_failures());
        Ok(bundle)
    }

    pub fn into_workspace_options(self) -> Result<WorkspaceOptions> {
        self.require_paths()?;
        Ok(WorkspaceOptions {
            paths: self.paths,
            executable: self.executable,
            read_as: self.read_as,
            ..WorkspaceOptions::default()
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// Compute with this ONNX model, on the bundle's weights
    #[arg(long, value_name = "M.onnx")]
    model: Option<PathBuf>,
    /// Bind a tensor of the model to a stream
    #[arg(long = "bind", value_name = "ONNX_NAME=HANDLE")]
    #[arg(value_parser = parse_assignment::<String>)]
    bindings: Vec<(String, String)>,
    /// The size of a dynamic dimension; one without a name is INPUT:AXIS
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_assignment::<usize>)]
    dimensions: Vec<(String, usize)>,
    /// Run the model's IPUs as a pipeline
    #[arg(long)]
    pipeline: bool,
    #[command(flatten)]
    placement: PlacementArgs,
    // The target whose memory `--ipus` considers.
    #[arg(skip)]
    pub target: Target,
    /// Batches in one MAIN_SEQUENCE [default: as compiled, or as the run directory shows, or 1]
    #[arg(long, alias = "batches_per_step", value_name = "N")]
    batches_per_step: Option<usize>,
    #[command(flatten)]
    training: TrainingArgs,
}

impl ModelArgs {
    pub fn into_workspace_options(self, paths: PathArgs) -> Result<WorkspaceOptions> {
        Ok(WorkspaceOptions {
            model: self.model,
            explicit_bindings: self.bindings,
            dims: self.dimensions.into_iter().collect(),
            pipeline: self.pipeline,
            placement: self.placement.to_options(self.target),
            training: self.training.into_training(),
            batches_per_step: self.batches_per_step,
            ..paths.into_workspace_options()?
        })
    }

    /// Opens a workspace for a command that describes a model, for which `--model` suffices.
    /// Prints a warning for each file that could not be read.
    pub fn open_workspace(self, mut paths: PathArgs) -> Result<Workspace> {
        paths.set_default_path(self.model.as_ref());
        let workspace = open::open_model_workspace(self.into_workspace_options(paths)?)?;
        output::print_warnings(workspace.bundle.describe_read_failures());
        Ok(workspace)
    }
}
