//! Compiles a model that is opened with data and without an executable.

use super::compilation::build_bundle;
use super::data_dims::infer_dims;
use super::options::WorkspaceOptions;
use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::bundle::{Bundle, CHECKPOINT_RANK, File};
use crate::compiler::options::PlanOptions;

/// Replaces the objects of the model's file with those that `compile` would write. Leaves `bundle`
/// unchanged if it has an executable, no model or no data file, and on failure.
pub(super) fn compile_opened_model(bundle: &mut Bundle, options: &WorkspaceOptions) -> Result<()> {
    let is_data_file = |file: &File| !file.has_model && file.rank != CHECKPOINT_RANK;
    if !bundle.executables.is_empty() || !bundle.files.iter().any(is_data_file) {
        return Ok(());
    }
    let Some(model_file) = &bundle.model else {
        return Ok(());
    };
    let mut model_file_ids: Vec<_> = bundle.files.keys().collect();
    model_file_ids.retain(|&file_id| bundle.files[file_id].has_model);
    let model_labels = model_file_ids
        .iter()
        .map(|&id| bundle.files[id].format_label());
    ensure!(
        model_file_ids.len() == 1,
        "there are several models: {}. Name only the one to run",
        text::join_abbreviated(model_labels, 3)
    );

    let mut plan_options = PlanOptions {
        dims: infer_dims(&model_file.model, bundle, &options.dims)?,
        pipeline: options.pipeline,
        training: options.training.clone(),
        ..PlanOptions::default()
    };
    plan_options.apply_placement(options.placement)?;
    let compiled = build_bundle(&model_file.model, plan_options, 1, options.batches_per_step)?;
    let objects = compiled.files.into_iter().flat_map(|file| file.objects);
    bundle.attach_program(model_file_ids[0], objects.collect())
}
