//! Writes an ONNX model, optionally converted to F16.

use std::path::Path;

use super::export::ExportReport;
use super::precision::apply_precision;
use crate::base::error::{Context, Result, invalid};
use crate::bundle::Bundle;
use crate::compiler::precision::F16Options;
use crate::formats::output::OverwritePolicy;
use crate::formats::{find_format_by_extension, onnx};
use crate::workspace;

/// Whether the extension of `path` selects a model, and not a tensor file.
pub fn is_model_path(path: &Path) -> bool {
    find_format_by_extension(path).is_some_and(|format| format.is_model)
}

/// `source` must be one ONNX file. The report lists the initializers.
pub fn export_model(
    source: &Bundle,
    f16_options: Option<&F16Options>,
    output_path: &Path,
    force: bool,
) -> Result<ExportReport> {
    let model_path = match &source.files.raw[..] {
        [file] if file.has_model => &file.path,
        _ => {
            return Err(invalid!(
                "an .onnx output needs one ONNX model as the only input"
            ));
        }
    };
    let overwrite_policy = OverwritePolicy::new(force, source.iter_opened_paths());
    overwrite_policy.check_file(output_path)?;
    let model = workspace::read_model(model_path)?;
    let converted = apply_precision(model, f16_options).with_path(model_path)?;
    onnx::save_model(&converted.model, output_path, &overwrite_policy)?;
    let initializers = converted.model.graph.initializers.into_iter();
    Ok(ExportReport {
        tensor_names: initializers.map(|initializer| initializer.name).collect(),
        notes: converted.notes,
    })
}
