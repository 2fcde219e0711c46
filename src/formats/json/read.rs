//! Reads a JSON file: one tensor, an object of tensors by name, or a sidecar's metadata.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::value::RawValue;

use super::array::parse_tensor;
use super::fields::UniqueFields;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::formats::context::ReadContext;
use crate::formats::failure::ReadFailure;
use crate::formats::object::{NamedTensor, Object};
use crate::tensor::check_allocation;
use crate::tensor::storage::Region;

const MAX_FILE_SIZE: u64 = 2 << 30;
/// A document is an executable's metadata if one of these keys contains an object.
const METADATA_KEYS: [&str; 4] = ["config", "inputs", "outputs", "outfeeds"];

pub fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let bytes = read_bytes(&context.region)?;
    let source = text::decode_text(&bytes);
    if source.trim_start().starts_with('{') {
        return Ok(read_object(&source, context)?);
    }
    let tensor = parse_tensor(&source)?;
    context.add_tensor(NamedTensor::new(&context.get_file_stem(), tensor));
    Ok(())
}

/// Fails if the file, or the memory that parsing it requires, is too large.
fn read_bytes(region: &Region) -> Result<Vec<u8>> {
    ensure!(
        region.len <= MAX_FILE_SIZE,
        "the file has {}, over the limit of {} for JSON",
        text::format_bytes(region.len),
        text::format_bytes(MAX_FILE_SIZE)
    );
    let bytes = region.read_to_vec()?;
    check_allocation(bytes.iter().copied().map(estimate_parsed_size).sum())?;
    Ok(bytes)
}

/// Each comma implies a number, and each colon a named tensor.
fn estimate_parsed_size(byte: u8) -> u64 {
    match byte {
        b',' => 12,
        b':' => 300,
        _ => 0,
    }
}

fn read_object(source: &str, context: &mut ReadContext) -> Result<()> {
    let standard_source;
    let UniqueFields::<&RawValue>(fields) = match serde_json::from_str(source) {
        Ok(fields) => fields,
        Err(_) => {
            standard_source = replace_non_finite_tokens(source);
            serde_json::from_str(&standard_source)
                .map_err(|error| invalid!("the file is not valid JSON: {error}"))?
        }
    };
    if METADATA_KEYS.iter().any(|key| has_object(&fields, key)) {
        context.objects.push(Object::Metadata {
            name: context.get_file_stem(),
            json: context.region.clone(),
        });
        return Ok(());
    }
    ensure!(
        !has_object(&fields, "infeeds"),
        "the file is a checkpoint. Name it with --ckpt"
    );
    for (name, value) in &fields {
        let tensor = parse_tensor(value.get()).with_context(|| quote(name))?;
        context.add_tensor(NamedTensor::new(name, tensor));
    }
    Ok(())
}

/// Whether the value of `key` is an object, or an array that starts with one.
fn has_object(fields: &[(String, &RawValue)], key: &str) -> bool {
    let Some((_, value)) = fields.iter().find(|(name, _)| name == key) else {
        return false;
    };
    let first_item = value.get().trim_start_matches(['[', ' ', '\t', '\r', '\n']);
    first_item.starts_with('{')
}

/// Replaces tokens such as Python's `NaN` and `Infinity`, outside strings, with the SDK's.
fn replace_non_finite_tokens(source: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|(?i-u)(?<nan>-?\bnan\b)|(?<infinity>\binf(?:inity)?\b)"#)
            .expect("the pattern is valid")
    });
    TOKEN.replace_all(source, |captures: &Captures| {
        if captures.name("nan").is_some() {
            "null".to_owned()
        } else if captures.name("infinity").is_some() {
            "1e+9999".to_owned()
        } else {
            captures[0].to_owned()
        }
    })
}
