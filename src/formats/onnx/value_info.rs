//! Decodes and encodes the declared type of a value.

use super::field::{dimension, shape, tensor_type, value_info, value_type};
use crate::base::error::Result;
use crate::formats::protobuf::{EncodedBytes, Message, MessageBuilder};
use crate::ir::model::{Dim, SourceMessage, ValueInfo, decode_element_type, encode_element_type};

pub fn decode_value_infos(parent: &Message, number: u32) -> Result<Vec<ValueInfo>> {
    parent
        .read_messages(number)
        .map(|message| decode_value_info(&message?))
        .collect()
}

pub fn decode_value_info(message: &Message) -> Result<ValueInfo> {
    let mut info = ValueInfo {
        name: message.read_string(value_info::NAME)?,
        source: SourceMessage(Some(message.to_region())),
        ..ValueInfo::default()
    };
    if let Some(declared_type) = message.read_message(value_info::TYPE)?
        && let Some(tensor) = declared_type.read_message(value_type::TENSOR)?
    {
        let code = tensor.get_number(tensor_type::ELEMENT_TYPE);
        info.dtype = code.and_then(|code| decode_element_type(code.cast_signed()));
        info.dims = decode_dims(&tensor)?;
    }
    Ok(info)
}

fn decode_dims(tensor: &Message) -> Result<Option<Vec<Dim>>> {
    let Some(declared_shape) = tensor.read_message(tensor_type::SHAPE)? else {
        return Ok(None);
    };
    let mut dims = Vec::new();
    for message in declared_shape.read_messages(shape::DIMENSION) {
        let message = message?;
        let value = message.get_number(dimension::VALUE).map(u64::cast_signed);
        dims.push(match value.map(usize::try_from) {
            Some(Ok(length)) => Dim::Fixed(length),
            _ => Dim::Named(message.read_string(dimension::NAME)?),
        });
    }
    Ok(Some(dims))
}

pub fn encode_value_info(info: &ValueInfo) -> Result<EncodedBytes> {
    let source = info.source.0.as_ref().map(Message::parse).transpose()?;
    let mut builder = MessageBuilder::new(source.as_ref());
    builder.set_string(value_info::NAME, &info.name)?;
    let mut source_type = None;
    if let Some(source) = &source {
        let original = decode_value_info(source)?;
        if original.dtype == info.dtype && original.dims == info.dims {
            return builder.finish();
        }
        source_type = source.read_message(value_info::TYPE)?;
    }
    let mut type_builder = MessageBuilder::new(source_type.as_ref());
    for number in value_type::NON_TENSOR {
        type_builder.remove_field(number);
    }
    let source_tensor = match &source_type {
        Some(source_type) => source_type.read_message(value_type::TENSOR)?,
        None => None,
    };
    let tensor = encode_tensor_type(info, source_tensor.as_ref())?;
    type_builder.add_payload(value_type::TENSOR, tensor);
    builder.add_payload(value_info::TYPE, type_builder.finish()?);
    builder.finish()
}

fn encode_tensor_type(info: &ValueInfo, source: Option<&Message>) -> Result<EncodedBytes> {
    let mut builder = MessageBuilder::new(source);
    if let Some(dtype) = info.dtype {
        builder.add_integer(tensor_type::ELEMENT_TYPE, encode_element_type(dtype));
    }
    let source_dims = source.map(decode_dims).transpose()?.flatten();
    if source_dims != info.dims {
        builder.set_payloads(tensor_type::SHAPE, info.dims.as_deref(), encode_shape)?;
    }
    builder.finish()
}

fn encode_shape(dims: &[Dim]) -> Result<EncodedBytes> {
    let mut builder = MessageBuilder::default();
    builder.set_payloads(shape::DIMENSION, dims, encode_dimension)?;
    builder.finish()
}

fn encode_dimension(dim: &Dim) -> Result<EncodedBytes> {
    let mut builder = MessageBuilder::default();
    match dim {
        Dim::Fixed(length) => builder.add_integer(dimension::VALUE, *length as i64),
        Dim::Named(name) if name.is_empty() => {}
        Dim::Named(name) => builder.add_string(dimension::NAME, name),
    }
    builder.finish()
}
