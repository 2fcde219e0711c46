//! Reads a file that contains one `TensorProto`, as in ONNX's test data.

use std::path::Path;

use super::decoder::ModelSource;
use super::field::tensor;
use crate::base::error::{Context, Result, ensure};
use crate::formats::context::ReadContext;
use crate::formats::definition::{Detection, DirectoryScan, FormatDefinition, Probe};
use crate::formats::failure::ReadFailure;
use crate::formats::object::NamedTensor;
use crate::formats::protobuf::Message;
use crate::tensor::storage::InputFile;

pub const TENSOR_FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["pb"],
    // Most `.pb` files are TensorFlow graphs.
    scan_in_directory: DirectoryScan::Never,
    has_unnamed_tensor: true,
    is_single_tensor: true,
    ..FormatDefinition::new("TensorProto", detect_extension, read_file)
};

/// The tensor's name is empty if the file has none.
pub fn read_tensor_file(path: &Path) -> Result<NamedTensor> {
    let mut context = ReadContext::new(&InputFile::open(path)?);
    decode_tensor_file(&mut context).with_path(path)
}

fn detect_extension(probe: &Probe) -> Detection {
    if probe.extension_format == Some(TENSOR_FORMAT.name) {
        Detection::Plausible
    } else {
        Detection::Mismatch
    }
}

fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let mut tensor = decode_tensor_file(context)?;
    if tensor.name.is_empty() {
        tensor.name = context.get_file_stem();
    }
    context.add_tensor(tensor);
    Ok(())
}

fn decode_tensor_file(context: &mut ReadContext) -> Result<NamedTensor> {
    let message = Message::parse(&context.region)
        .with_context(|| "not an ONNX TensorProto, or a damaged one")?;
    // A sequence or an optional has an element type too, and its values in the field `SEGMENT`.
    ensure!(
        message.get_number(tensor::DATA_TYPE).is_some() && !message.has_field(tensor::SEGMENT),
        "the file is not an ONNX TensorProto. TensorFlow graphs and ONNX sequences, maps and \
         optionals are not supported"
    );
    let tensor = ModelSource::File(context).decode_tensor(&message)?;
    Ok(NamedTensor::new(
        &message.read_string(tensor::NAME)?,
        tensor,
    ))
}
