//! Declares the ONNX format, whose objects are the tensors that a model stores.

use super::read::decode_model_file;
use super::tensors::list_tensors;
use crate::formats::context::ReadContext;
use crate::formats::definition::{Detection, DirectoryScan, FormatDefinition, Probe};
use crate::formats::failure::ReadFailure;

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["onnx"],
    scan_in_directory: DirectoryScan::Never,
    is_model: true,
    may_have_unsupported_tensors: true,
    ..FormatDefinition::new("ONNX", detect_model, read_file)
};

fn detect_model(probe: &Probe) -> Detection {
    // ONNX has no signature. A model starts with `ir_version`, and then another field's tag.
    let has_ir_version = matches!(
        probe.prefix,
        [8, 3..=20, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..]
    );
    if has_ir_version || probe.extension_format == Some(FORMAT.name) {
        Detection::Plausible
    } else {
        Detection::Mismatch
    }
}

fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let model = decode_model_file(context)?;
    let stored = list_tensors(&model.graph);
    for tensor in stored.tensors {
        context.add_tensor(tensor);
    }
    context.model = Some(model);
    stored.unread.into_result()
}
