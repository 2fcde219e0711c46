//! Writes a container.

use std::io::Write;

use super::layout::{DTYPES, MAX_NAME_LENGTH, ObjectKind, SIGNATURE};
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::quote;
use crate::formats::object::{NamedTensor, Object};
use crate::tensor::storage::Region;

pub fn write_container(objects: &[Object], writer: &mut dyn Write) -> Result<()> {
    writer.write_all(SIGNATURE)?;
    for object in objects {
        match object {
            Object::Tensor(data) => write_tensor(data, writer)?,
            Object::Executable {
                name,
                is_verified: verified,
                program,
            } => {
                let verified_flag = u64::from(*verified);
                write_blob(ObjectKind::Executable, name, verified_flag, program, writer)?;
            }
            Object::Metadata { name, json } => {
                write_blob(ObjectKind::Metadata, name, json.len, json, writer)?;
            }
        }
    }
    Ok(())
}

fn write_tensor(data: &NamedTensor, writer: &mut dyn Write) -> Result<()> {
    let encoded_header = encode_tensor_header(data).with_context(|| quote(&data.name))?;
    writer.write_all(&encoded_header)?;
    let result = match &data.encrypted {
        Some(encrypted) => encrypted.bytes.to_byte_tensor().write_to(writer),
        None => data.tensor.write_to(writer),
    };
    result.with_context(|| quote(&data.name))
}

/// Writes an object whose payload is one integer and then `body`.
fn write_blob(
    kind: ObjectKind,
    name: &str,
    first_field: u64,
    body: &Region,
    writer: &mut dyn Write,
) -> Result<()> {
    let encoded_header = encode_object_header(kind, name, &first_field.to_le_bytes(), body.len)?;
    writer.write_all(&encoded_header)?;
    body.to_byte_tensor().write_to(writer)
}

/// Encodes the part of a tensor or feed object that precedes its values.
pub fn encode_tensor_header(data: &NamedTensor) -> Result<Vec<u8>> {
    let element_type = data.get_element_type();
    let Some(dtype_code) = DTYPES.iter().position(|&dtype| dtype == element_type.dtype) else {
        return Err(invalid!("a container cannot hold {}", element_type.dtype));
    };
    let extra_byte_count = match &data.encrypted {
        Some(encrypted) => encrypted.extra_byte_count,
        None => 0,
    };
    let mut fields = Vec::new();
    append_string(&mut fields, data.header_name.as_ref().unwrap_or(&data.name));
    append_string(&mut fields, &data.handle);
    append_integer(&mut fields, dtype_code as u64);
    append_integer(&mut fields, element_type.shape.rank() as u64);
    for &dimension in element_type.shape.iter() {
        append_integer(&mut fields, dimension as u64);
    }
    append_integer(&mut fields, extra_byte_count);
    append_integer(&mut fields, data.role as u64);
    if let Some(element_count) = data.count_feed_elements() {
        append_integer(&mut fields, element_count as u64);
    }
    let kind = if data.is_feed {
        ObjectKind::Feed
    } else {
        ObjectKind::Tensor
    };
    encode_object_header(kind, &data.name, &fields, data.count_stored_bytes())
}

/// Encodes an object's kind, name and payload size, and the `fields` that start the payload.
fn encode_object_header(
    kind: ObjectKind,
    name: &str,
    fields: &[u8],
    body_size: u64,
) -> Result<Vec<u8>> {
    ensure!(
        name.len() as u64 <= MAX_NAME_LENGTH,
        "the name has {} bytes, over the limit of {MAX_NAME_LENGTH}",
        name.len()
    );
    let mut bytes = Vec::new();
    append_integer(&mut bytes, kind as u64);
    append_string(&mut bytes, name);
    append_integer(&mut bytes, fields.len() as u64 + body_size);
    bytes.extend(fields);
    Ok(bytes)
}

fn append_integer(bytes: &mut Vec<u8>, value: u64) {
    bytes.extend(value.to_le_bytes());
}

fn append_string(bytes: &mut Vec<u8>, text: &str) {
    append_integer(bytes, text.len() as u64);
    bytes.extend(text.as_bytes());
}
