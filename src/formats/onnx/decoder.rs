//! Converts a `TensorProto` or `SparseTensorProto` to a lazy tensor.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::field::{sparse_tensor, tensor};
use super::schema::{MessageKind, read_entries, validate_message_depth};
use super::typed_data::locate_typed_data;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::text;
use crate::formats::context::ReadContext;
use crate::formats::protobuf::Message;
use crate::ir::model::decode_element_type;
use crate::tensor::storage::Region;
use crate::tensor::{Shape, Tensor, TensorType};

/// The names of the element types that have no dtype, by code.
const UNSUPPORTED_TYPE_NAMES: [(u64, &str); 3] =
    [(8, "STRING"), (14, "COMPLEX64"), (15, "COMPLEX128")];

/// The location of the model that is being decoded.
pub enum ModelSource<'a> {
    /// A model file, which may refer to external data.
    File(&'a mut ReadContext),
    /// A model that was read earlier, with its external data files by location.
    Opened(&'a HashMap<PathBuf, Region>),
    /// A compiled bundle, whose parameters are initializers without data.
    Embedded,
}

impl ModelSource<'_> {
    pub fn is_embedded(&self) -> bool {
        matches!(self, Self::Embedded)
    }

    /// Whether `message` is a parameter of a compiled model.
    pub fn is_parameter(&self, message: &Message, tensor_type: &TensorType) -> bool {
        let mut data_fields = tensor::TYPED_DATA.into_iter().chain([tensor::RAW_DATA]);
        self.is_embedded()
            && tensor_type.count_bytes() > 0
            && !data_fields.any(|number| message.has_field(number))
    }

    pub fn decode_tensor(&mut self, message: &Message) -> Result<Tensor> {
        let tensor_type = read_tensor_type(message)?;
        if message.has_field(tensor::SEGMENT) {
            return Err(unsupported!("segments of tensors are not supported"));
        }
        let TensorType { dtype, shape } = tensor_type.clone();
        let raw_data = self.locate_raw_data(message, tensor_type.count_packed_bytes())?;
        // `int32_data` packs 4-bit and 2-bit values, but has one entry for each 6-bit value.
        let is_packed = raw_data.is_some() || dtype.get_bit_count() != 6;
        let expected_size = if is_packed {
            tensor_type.count_packed_bytes()
        } else {
            tensor_type.count_bytes()
        };
        let bytes = match raw_data {
            Some(bytes) => bytes,
            None => locate_typed_data(message, dtype, expected_size)?,
        };
        ensure!(
            bytes.len == expected_size,
            "{tensor_type} takes {expected_size} bytes, but {} are stored",
            bytes.len
        );
        if is_packed {
            Ok(bytes.unpack_tensor(dtype, shape))
        } else {
            Ok(bytes.to_tensor(dtype, shape))
        }
    }

    pub fn decode_sparse_tensor(&mut self, message: &Message) -> Result<Tensor> {
        let shape = read_sparse_type(message)?.shape;
        let values = self.decode_tensor(&read_sparse_part(message, sparse_tensor::VALUES)?)?;
        let indices = self.decode_tensor(&read_sparse_part(message, sparse_tensor::INDICES)?)?;
        Tensor::from_sparse(shape, values, indices)
    }

    /// Returns the external or raw bytes of a tensor, if it has any. `default_length` applies to
    /// external data without a `length` entry.
    pub fn locate_raw_data(
        &mut self,
        message: &Message,
        default_length: u64,
    ) -> Result<Option<Region>> {
        if !is_external(message) {
            return Ok(message.iter_regions(tensor::RAW_DATA).last());
        }
        let entries = read_entries(message, tensor::EXTERNAL_DATA)?;
        let location = find_entry(&entries, "location").unwrap_or_default();
        let file = self.open_external_file(Path::new(location))?;
        let offset = parse_number_entry(&entries, "offset")?.unwrap_or(0);
        let length = parse_number_entry(&entries, "length")?.unwrap_or(default_length);
        Ok(Some(file.get_subregion(offset, length)))
    }

    /// Opens the external data of each tensor in a `message` that is not decoded, to record the
    /// files as inputs. A missing file is an error only for a writer that copies the message.
    pub fn record_external_files(
        &mut self,
        kind: MessageKind,
        message: &Message,
        depth: usize,
    ) -> Result<()> {
        validate_message_depth(depth)?;
        if kind == MessageKind::Tensor {
            self.locate_raw_data(message, 0).ok();
        }
        for &(number, child_kind) in kind.list_children() {
            for child in message.read_messages(number) {
                self.record_external_files(child_kind, &child?, depth + 1)?;
            }
        }
        Ok(())
    }

    fn open_external_file(&mut self, location: &Path) -> Result<Region> {
        match self {
            Self::File(context) => context.open_sibling(location),
            Self::Opened(regions) => regions.get(location).cloned().ok_or_else(|| {
                let path = text::format_path(location);
                invalid!("the data file {path} could not be opened")
            }),
            Self::Embedded => Err(invalid!("a compiled model cannot have external data")),
        }
    }
}

pub fn is_external(message: &Message) -> bool {
    message.get_number(tensor::DATA_LOCATION) == Some(tensor::EXTERNAL_LOCATION)
}

pub fn read_tensor_type(message: &Message) -> Result<TensorType> {
    let Some(code) = message.get_number(tensor::DATA_TYPE) else {
        return Err(invalid!("the element type is missing"));
    };
    let Some(dtype) = decode_element_type(code.cast_signed()) else {
        let mut names = UNSUPPORTED_TYPE_NAMES.into_iter();
        let entry = names.find(|(known_code, _)| *known_code == code);
        let name = entry.map_or(code.to_string(), |(_, name)| name.into());
        return Err(unsupported!("element type {name} is not supported"));
    };
    let shape = Shape::new(&message.read_integers(tensor::DIMS)?)?;
    Ok(TensorType::new(dtype, shape))
}

/// Returns the type of the dense equivalent of a sparse tensor.
pub fn read_sparse_type(message: &Message) -> Result<TensorType> {
    let values = read_sparse_part(message, sparse_tensor::VALUES)?;
    let shape = Shape::new(&message.read_integers(sparse_tensor::DIMS)?)?;
    Ok(TensorType::new(read_tensor_type(&values)?.dtype, shape))
}

fn read_sparse_part(message: &Message, number: u32) -> Result<Message> {
    let part = message.read_message(number)?;
    part.ok_or_else(|| invalid!("the values or indices of the sparse tensor are missing"))
}

fn find_entry<'a>(entries: &'a [(String, String)], key: &str) -> Option<&'a str> {
    let (_, value) = entries.iter().find(|(entry_key, _)| entry_key == key)?;
    Some(value)
}

fn parse_number_entry(entries: &[(String, String)], key: &str) -> Result<Option<u64>> {
    let Some(text) = find_entry(entries, key) else {
        return Ok(None);
    };
    match text.trim().parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(invalid!("the {key} of the external data is not a number")),
    }
}
