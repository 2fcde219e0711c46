//! Writes a model to memory or to files.

use std::io::Write;
use std::path::Path;

use super::encoder::encode_model_parts;
use super::tensor_encoder::DataFile;
use crate::base::error::{Result, invalid, rejected};
use crate::base::text;
use crate::formats::output::OverwritePolicy;
use crate::formats::protobuf::EncodedBytes;
use crate::ir::model::Model;
use crate::tensor::check_allocation;

/// The limit of the reference implementation of Protocol Buffers.
const MAX_MESSAGE_SIZE: u64 = i32::MAX as u64;

/// Encodes `model` with all its data inside.
pub fn encode_model(model: &Model) -> Result<Vec<u8>> {
    let message = encode_model_parts(model, None)?.message;
    check_allocation(message.count_bytes())?;
    let mut bytes = Vec::with_capacity(message.count_bytes() as usize);
    message.write_to(&mut bytes)?;
    Ok(bytes)
}

/// Writes `model` to `path` atomically, and never over the model's own data files. If it has
/// external data or exceeds 2 GiB, its large tensors are written to `path` with `.data` appended.
pub fn save_model(model: &Model, path: &Path, overwrite_policy: &OverwritePolicy) -> Result<()> {
    let mut overwrite_policy = overwrite_policy.clone();
    for external_file in &model.external_files {
        overwrite_policy.protect_input(external_file);
    }
    let message = encode_model_parts(model, None)?.message;
    if model.external_files.is_empty() && message.count_bytes() <= MAX_MESSAGE_SIZE {
        return overwrite_policy.write_file(path, |writer| message.write_to(writer));
    }
    save_with_external_data(model, path, &overwrite_policy)
}

fn save_with_external_data(
    model: &Model,
    path: &Path,
    overwrite_policy: &OverwritePolicy,
) -> Result<()> {
    let data_path = path.with_added_extension("data");
    let Some(data_name) = data_path.file_name().and_then(|name| name.to_str()) else {
        let path = text::format_path(path);
        return Err(invalid!("{path}: the file name must be UTF-8"));
    };
    let data_file = DataFile {
        name: data_name.into(),
        contents: EncodedBytes::default(),
    };
    let encoded = encode_model_parts(model, Some(data_file))?;
    if encoded.message.count_bytes() > MAX_MESSAGE_SIZE {
        return Err(rejected!(
            "the model takes {} without its large tensors, over ONNX's limit of 2 GiB",
            text::format_bytes(encoded.message.count_bytes())
        ));
    }
    let data = encoded.data_file.map(|file| file.contents);
    // The writes are nested, so that neither file is replaced until both are complete.
    overwrite_policy.write_file(path, |writer| {
        encoded.message.write_to(writer)?;
        writer.flush()?;
        match data.filter(|data| data.count_bytes() > 0) {
            Some(data) => overwrite_policy.write_file(&data_path, |writer| data.write_to(writer)),
            None => Ok(()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::onnx::read_model;
    use crate::tensor::storage::InputFile;

    #[test]
    fn external_data_is_saved_beside_the_model() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/onnx");
        let open_model = |path: &Path| read_model(&InputFile::open(path).unwrap()).unwrap();
        let model = open_model(&fixtures.join("external.onnx"));
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("copy.onnx");
        save_model(&model, &path, &OverwritePolicy::default()).unwrap();

        let copy = open_model(&path);
        let data_path = directory.path().join("copy.onnx.data");
        assert_eq!(data_path.metadata().unwrap().len(), 1200);
        assert_eq!(copy.external_files, [data_path]);
        assert_eq!(encode_model(&copy).unwrap(), encode_model(&model).unwrap());
        let error = save_model(&copy, &path, &OverwritePolicy::new(true, [])).unwrap_err();
        assert!(error.message().contains("is an input"), "{error}");
    }
}
