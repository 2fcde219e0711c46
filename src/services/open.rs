//! Opens the user's paths for the commands that inspect a bundle or a model.

use std::path::PathBuf;

use crate::base::error::{Result, invalid};
use crate::base::text;
use crate::bundle::run_directory::RunDirectory;
use crate::bundle::{Bundle, files};
use crate::formats;
use crate::tensor::Dtype;
use crate::workspace::{Workspace, WorkspaceOptions};

pub struct BundleOptions {
    pub paths: Vec<PathBuf>,
    /// Selects one of several executables.
    pub executable: Option<String>,
    /// The dtype as which byte tensors are read.
    pub read_as: Option<Dtype>,
}

pub struct OpenReport {
    pub bundle: Result<Bundle>,
    /// These also apply if `bundle` is an error, and may explain it.
    pub notes: Vec<String>,
}

/// Opens a bundle. It may have damaged files, but not among those that the user named.
pub fn open_bundle(options: &BundleOptions) -> Result<OpenReport> {
    let bundle = Bundle::open(&options.paths, options.executable.as_deref())?.require_readable();
    let run = options
        .paths
        .iter()
        .find_map(|path| RunDirectory::find(path));

    let mut notes = Vec::new();
    if let Some(run) = &run
        && !run.is_numbered
        && !bundle.as_ref().is_ok_and(Bundle::has_metadata)
    {
        let json_paths = list_json_outputs(run);
        if !json_paths.is_empty() {
            notes.push(format!(
                "JSON outputs are read when they are named: {}",
                text::join_abbreviated(json_paths, 3)
            ));
        }
    }

    let bundle = match (bundle, &run) {
        (Ok(bundle), _) => prepare_bundle(bundle, options),
        (Err(_), Some(run))
            if run.is_numbered
                && let Some(last_saved) = run.saved_iterations.last() =>
        {
            Err(invalid!(
                "this is a run directory. Name one of its iterations, such as {}",
                text::format_path(&last_saved.directory)
            ))
        }
        (Err(error), _) => Err(error),
    };
    Ok(OpenReport { bundle, notes })
}

fn prepare_bundle(mut bundle: Bundle, options: &BundleOptions) -> Result<Bundle> {
    bundle.require_named_files()?;
    if let Some(dtype) = options.read_as {
        bundle.reinterpret_byte_tensors(dtype)?;
    }
    Ok(bundle)
}

/// Returns the formatted paths of the JSON files of a run that has a single iteration.
fn list_json_outputs(run: &RunDirectory) -> Vec<String> {
    let directory = std::slice::from_ref(&run.saved_iterations[0].directory);
    let mut json_paths = Vec::new();
    for (path, _) in files::expand_paths(directory, true).unwrap_or_default() {
        if formats::get_extension(&path) == "json" {
            json_paths.push(text::format_path(&path));
        }
    }
    json_paths
}

/// Opens a workspace for a command that describes exactly one executable or model.
pub fn open_model_workspace(options: WorkspaceOptions) -> Result<Workspace> {
    let workspace = Workspace::open(options)?;
    workspace.bundle.require_named_files()?;
    workspace.bundle.require_single_executable()?;
    Ok(workspace)
}
