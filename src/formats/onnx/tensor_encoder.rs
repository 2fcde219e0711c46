//! Encodes tensors, with their data in the model or in an external file.

use super::decoder::{ModelSource, is_external, read_tensor_type};
use super::field::{entry, tensor};
use super::schema::{MessageKind, validate_message_depth};
use crate::base::error::{Context, Result};
use crate::base::text::quote;
use crate::formats::protobuf::{EncodedBytes, Message, MessageBuilder};
use crate::ir::model::encode_element_type;
use crate::tensor::{Tensor, TensorType};

/// Smaller tensors stay in the model, where ONNX's shape inference needs them.
const MIN_EXTERNAL_SIZE: u64 = 1024;
/// The page size, so that a runtime can map each tensor.
const EXTERNAL_ALIGNMENT: u64 = 4096;

/// The external data file of a model that is being written.
pub struct DataFile {
    pub name: String,
    pub contents: EncodedBytes,
}

pub struct TensorEncoder<'a> {
    pub source: ModelSource<'a>,
    /// `None` if all data is stored in the model.
    pub data_file: Option<DataFile>,
}

impl TensorEncoder<'_> {
    /// Encodes a tensor that replaces `source`. A `name` of `None` keeps the name of `source`.
    pub fn encode_tensor(
        &mut self,
        name: Option<&str>,
        tensor_type: &TensorType,
        data: Option<&Tensor>,
        source: Option<&Message>,
    ) -> Result<EncodedBytes> {
        let mut builder = MessageBuilder::new(source);
        if let Some(name) = name {
            builder.set_string(tensor::NAME, name)?;
        }
        builder.remove_field(tensor::DIMS);
        for &dim in tensor_type.shape.iter() {
            builder.add_integer(tensor::DIMS, dim as i64);
        }
        builder.add_integer(tensor::DATA_TYPE, encode_element_type(tensor_type.dtype));
        if let Some(data) = data {
            data.check_available()
                .with_context(|| format!("tensor {}", quote(name.unwrap_or_default())))?;
        }
        self.replace_data(&mut builder, data.cloned())?;
        builder.finish()
    }

    /// Copies `message`, and the external data of the tensors in it.
    pub fn copy_message(
        &mut self,
        kind: MessageKind,
        message: &Message,
        depth: usize,
    ) -> Result<EncodedBytes> {
        validate_message_depth(depth)?;
        let mut builder = MessageBuilder::new(Some(message));
        if kind == MessageKind::Tensor && is_external(message) {
            let default_length =
                read_tensor_type(message).map_or(u64::MAX, |ty| ty.count_packed_bytes());
            let bytes = self.source.locate_raw_data(message, default_length)?;
            self.replace_data(&mut builder, bytes.map(|bytes| bytes.to_byte_tensor()))?;
        }
        for &(number, child_kind) in kind.list_children() {
            builder.set_payloads(number, message.read_messages(number), |child| {
                self.copy_message(child_kind, &child?, depth + 1)
            })?;
        }
        builder.finish()
    }

    fn replace_data(&mut self, builder: &mut MessageBuilder, data: Option<Tensor>) -> Result<()> {
        let location_fields = [
            tensor::RAW_DATA,
            tensor::EXTERNAL_DATA,
            tensor::DATA_LOCATION,
        ];
        for number in tensor::TYPED_DATA.into_iter().chain(location_fields) {
            builder.remove_field(number);
        }
        let Some(data) = data else { return Ok(()) };
        let bytes = EncodedBytes::from_tensor(data);
        match &mut self.data_file {
            Some(file) if bytes.count_bytes() >= MIN_EXTERNAL_SIZE => {
                file.append_tensor(builder, bytes)?;
            }
            _ => builder.add_payload(tensor::RAW_DATA, bytes),
        }
        Ok(())
    }
}

impl DataFile {
    /// Appends `bytes` to the file, and their location to the tensor in `builder`.
    fn append_tensor(&mut self, builder: &mut MessageBuilder, bytes: EncodedBytes) -> Result<()> {
        let file_size = self.contents.count_bytes();
        let offset = file_size.next_multiple_of(EXTERNAL_ALIGNMENT);
        let entries = [
            ("location".into(), self.name.clone()),
            ("offset".into(), offset.to_string()),
            ("length".into(), bytes.count_bytes().to_string()),
        ];
        builder.set_payloads(tensor::EXTERNAL_DATA, &entries, encode_entry)?;
        builder.add_integer(tensor::DATA_LOCATION, tensor::EXTERNAL_LOCATION as i64);
        let padding = vec![0; (offset - file_size) as usize];
        self.contents.append_bytes(&padding);
        self.contents.append(bytes);
        Ok(())
    }
}

pub fn encode_entry((key, value): &(String, String)) -> Result<EncodedBytes> {
    let mut builder = MessageBuilder::default();
    builder.add_string(entry::KEY, key);
    builder.add_string(entry::VALUE, value);
    builder.finish()
}
