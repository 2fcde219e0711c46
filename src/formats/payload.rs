//! ipuscope's executable payload: compile options in JSON, and an ONNX model. `docs/formats.md`
//! specifies the layout.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::onnx;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text;
use crate::ir::model::Model;
use crate::tensor::storage::Region;

const SIGNATURE: &[u8; 8] = b"IPUSCOPE";
/// Version 2 added options. An absent option has the default that means what version 1 did.
const VERSION: u64 = 2;
/// The signature, the version and the sizes of the two sections.
const HEADER_SIZE: u64 = 32;
const MAX_OPTIONS_SIZE: u64 = 64 << 20;

/// The encoded sections of a payload.
pub struct Sections {
    pub options: Region,
    pub model: Region,
}

pub fn encode_payload(options: &impl Serialize, model: &Model) -> Result<Region> {
    let options = serde_json::to_vec(options).map_err(std::io::Error::from)?;
    let model = onnx::encode_model(model)?;
    let header_fields = [VERSION, options.len() as u64, model.len() as u64].map(u64::to_le_bytes);
    let bytes = [SIGNATURE, header_fields.as_flattened(), &options, &model].concat();
    Ok(Region::from_bytes(bytes))
}

/// Returns `None` for another kind of payload, such as a Poplar executable.
pub fn split_sections(program: &Region) -> Result<Option<Sections>> {
    let header = program.get_subregion(0, HEADER_SIZE).read_to_vec()?;
    let Some(header_fields) = header.strip_prefix(SIGNATURE) else {
        return Ok(None);
    };
    let &[version, options_size, model_size] = header_fields.as_chunks().0 else {
        return Err(invalid!("the compiled program is truncated"));
    };
    let version = u64::from_le_bytes(version);
    let options_size = u64::from_le_bytes(options_size);
    let model_size = u64::from_le_bytes(model_size);
    ensure!(
        (1..=VERSION).contains(&version),
        "the compiled program has format version {version}, and this ipuscope reads versions \
         1 to {VERSION}. Use a newer ipuscope"
    );
    let has_valid_sizes = options_size <= MAX_OPTIONS_SIZE
        && options_size.checked_add(model_size) == Some(program.len - HEADER_SIZE);
    ensure!(
        has_valid_sizes,
        "the compiled program is damaged: its sections do not add up to its size"
    );
    Ok(Some(Sections {
        options: program.get_subregion(HEADER_SIZE, options_size),
        model: program.get_subregion(HEADER_SIZE + options_size, model_size),
    }))
}

/// Returns `None` for another kind of payload, such as a Poplar executable.
pub fn decode_payload<Options: DeserializeOwned>(
    program: &Region,
) -> Result<Option<(Options, Model)>> {
    let Some(sections) = split_sections(program)? else {
        return Ok(None);
    };
    let options = serde_json::from_slice(&sections.options.read_to_vec()?).map_err(|error| {
        invalid!(
            "the compiled program's options are damaged: {}",
            text::escape(&error.to_string())
        )
    })?;
    let model = onnx::read_without_weights(&sections.model)
        .with_context(|| "the compiled program's model")?;
    Ok(Some((options, model)))
}
