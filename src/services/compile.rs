//! Turns a model into a bundle that ipuscope can compute. It is not a Poplar executable.

use std::path::{Path, PathBuf};

use super::graph::add_placement_code;
use super::precision::apply_precision;
use crate::base::error::{Context, Result};
use crate::compiler::options::PlanOptions;
use crate::compiler::precision::F16Options;
use crate::formats::container;
use crate::formats::output::{self, OverwritePolicy};
use crate::workspace;
use crate::workspace::compilation::{BundleFile, CompiledBundle, EXECUTABLE_FILE, build_bundle};

pub struct CompileRequest {
    pub model_path: PathBuf,
    pub output_directory: PathBuf,
    pub plan_options: PlanOptions,
    pub f16_options: Option<F16Options>,
    pub replica_count: usize,
    /// Defaults to the minimum that can run.
    pub batches_per_step: Option<usize>,
    pub force: bool,
}

/// Reads the model, compiles it, and writes the bundle.
pub fn compile_model(request: &CompileRequest) -> Result<CompiledBundle> {
    let model = workspace::read_model(&request.model_path)?;
    let converted =
        apply_precision(model, request.f16_options.as_ref()).with_path(&request.model_path)?;
    let model = converted.model;
    let mut bundle = build_bundle(
        &model,
        request.plan_options.clone(),
        request.replica_count,
        request.batches_per_step,
    )
    .map_err(add_placement_code)
    .with_path(&request.model_path)?;
    bundle.plan.notes.extend(converted.notes);
    let input_paths = model.external_files.iter().chain([&request.model_path]);
    let overwrite_policy = OverwritePolicy::new(request.force, input_paths.map(PathBuf::as_path));
    save_bundle(&bundle.files, &request.output_directory, &overwrite_policy)?;
    Ok(bundle)
}

/// Stages the files, and publishes them only if they form a valid bundle.
fn save_bundle(
    files: &[BundleFile],
    directory: &Path,
    overwrite_policy: &OverwritePolicy,
) -> Result<()> {
    let paths: Vec<PathBuf> = files.iter().map(|file| directory.join(file.name)).collect();
    let _lock = overwrite_policy.acquire_directory(directory, &paths)?;
    let staging_directory = output::create_staging_directory(directory)?;
    let mut staged_paths = Vec::new();
    for (file, path) in files.iter().zip(&paths) {
        let staged_path = staging_directory.path().join(file.name);
        output::write_staged_file(&staged_path, |writer| {
            container::write_container(&file.objects, writer)
        })
        .with_path(path)?;
        staged_paths.push(staged_path);
    }
    workspace::validate_compiled(staged_paths)
        .with_context(|| "the compiled bundle would be invalid, and was not written")?;
    output::publish_directory(staging_directory, directory, EXECUTABLE_FILE)
}
