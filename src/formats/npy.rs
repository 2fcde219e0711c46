//! Reads and writes NumPy's `.npy` format.

use std::io::{self, Read, Write};

use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};

use super::context::ReadContext;
use super::definition::{Detection, FormatDefinition, Probe};
use super::failure::ReadFailure;
use super::object::{NamedTensor, Object, select_tensors};
use super::output::FileWriter;
use crate::base::error::{Error, ErrorKind, Result, ensure, invalid};
use crate::base::text;
use crate::tensor::storage::Region;
use crate::tensor::{Dtype, Shape, Tensor, TensorType, fp8};

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["npy"],
    write: Some(write_file),
    supports_dtype: |dtype| find_type_code(dtype).is_some(),
    has_unnamed_tensor: true,
    is_single_tensor: true,
    ..FormatDefinition::new("npy", detect_signature, read_file)
};

const SIGNATURE: &[u8] = b"\x93NUMPY";
const MAX_HEADER_SIZE: usize = 10_000;
/// The signature, the version and the longest size field.
const PREAMBLE_SIZE: usize = 12;
/// NumPy's type codes, without the byte order.
const TYPE_CODES: [(&str, Dtype); 12] = [
    ("f8", Dtype::F64),
    ("f4", Dtype::F32),
    ("f2", Dtype::F16),
    ("i8", Dtype::S64),
    ("i4", Dtype::S32),
    ("i2", Dtype::S16),
    ("i1", Dtype::S8),
    ("u8", Dtype::U64),
    ("u4", Dtype::U32),
    ("u2", Dtype::U16),
    ("u1", Dtype::U8),
    ("b1", Dtype::Bool),
];
/// The codes with which NumPy saves the types of `ml_dtypes`. They are not written, since NumPy
/// loads them as raw bytes or not at all.
const EXTENSION_TYPE_CODES: [(&str, Dtype); 3] = [
    ("V2", Dtype::BF16),
    ("f1", Dtype::from_fp8_format(fp8::Format::E5M2)),
    ("V1", Dtype::V1),
];

fn find_type_code(dtype: Dtype) -> Option<&'static str> {
    let (code, _) = TYPE_CODES.iter().find(|(_, other)| *other == dtype)?;
    Some(code)
}

fn detect_signature(probe: &Probe) -> Detection {
    Detection::from_signature(probe.prefix.starts_with(SIGNATURE))
}

pub struct ArrayHeader {
    pub tensor_type: TensorType,
    /// The offset of the first value, which is the size of the header.
    pub data_offset: u64,
    is_big_endian: bool,
    is_column_major: bool,
}

impl ArrayHeader {
    pub fn from_reader(reader: &mut dyn Read) -> Result<Self> {
        let mut bytes = read_header_bytes(reader)?;
        let is_one_byte_float = normalize_dictionary(&mut bytes[PREAMBLE_SIZE..]);
        let header = NpyHeader::from_reader(&bytes[..]).map_err(convert_header_error)?;
        ensure!(
            !header.uses_pickled_array(),
            "the array is an object array, which is a pickle, and pickles are never loaded. \
             Save it with a numeric dtype"
        );
        let DType::Plain(descriptor) = header.dtype() else {
            return Err(create_structured_array_error());
        };
        let type_character = if is_one_byte_float {
            "f"
        } else {
            descriptor.type_char().to_str()
        };
        let type_code = format!("{type_character}{}", descriptor.size_field());
        let mut known_codes = TYPE_CODES.iter().chain(&EXTENSION_TYPE_CODES);
        let Some(&(_, dtype)) = known_codes.find(|(code, _)| *code == type_code) else {
            return Err(invalid!("dtype '{descriptor}' is not a real number type"));
        };
        Ok(Self {
            tensor_type: TensorType::new(dtype, Shape::new(header.shape())?),
            data_offset: bytes.len() as u64,
            is_big_endian: descriptor.endianness() == Endianness::Big,
            is_column_major: header.order() == Order::Fortran,
        })
    }

    /// Fails unless `region` contains the header and all values of the array `name`.
    pub fn from_region(region: &Region, name: &str) -> Result<Self, ReadFailure> {
        let header = match Self::from_reader(&mut region.create_reader()) {
            Ok(header) => header,
            Err(error) if error.kind() == ErrorKind::Io(io::ErrorKind::UnexpectedEof) => {
                let cause = format!("offset {}: the file is truncated in its header", region.len);
                return Err(ReadFailure::from_truncation(cause, vec![name.into()]));
            }
            Err(error) => return Err(error.into()),
        };
        header.validate_file_size(name, region.len)?;
        Ok(header)
    }

    /// Fails unless a file of `file_size` bytes can contain all values.
    pub fn validate_file_size(&self, name: &str, file_size: u64) -> Result<(), ReadFailure> {
        let required_size = self.tensor_type.count_bytes();
        let available_size = file_size.saturating_sub(self.data_offset);
        if required_size > available_size {
            let cause = format!(
                "offset {}: the file is truncated: {} takes {required_size} bytes, \
                 but only {available_size} are left",
                self.data_offset, self.tensor_type
            );
            return Err(ReadFailure::from_truncation(cause, vec![name.into()]));
        }
        Ok(())
    }

    pub fn reject_trailing_bytes(&self, file_size: u64) -> Result<()> {
        let end_offset = self.data_offset + self.tensor_type.count_bytes();
        ensure!(
            file_size <= end_offset,
            "offset {end_offset}: {} bytes follow the first array and are not read. \
             Save several arrays as .npz, not with repeated np.save calls",
            file_size - end_offset
        );
        Ok(())
    }

    /// Creates a lazy little-endian, row-major view of `values`.
    pub fn create_tensor(&self, name: &str, values: &Region) -> NamedTensor {
        let mut tensor = values.to_tensor(self.tensor_type.dtype, self.tensor_type.shape.clone());
        if self.is_big_endian {
            tensor = tensor.view_as_big_endian();
        }
        if self.is_column_major && tensor.shape.rank() > 1 && tensor.len() > 1 {
            tensor = tensor.view_as_column_major();
        }
        let mut data = NamedTensor::new(name, tensor);
        if data.tensor.dtype == Dtype::V1 {
            let unreadable = create_untyped_tensor(&data.tensor.get_type());
            let bytes = std::mem::replace(&mut data.tensor, unreadable);
            data.untyped_bytes = Some(Box::new(bytes));
        }
        data
    }
}

fn create_untyped_tensor(ty: &TensorType) -> Tensor {
    let error = invalid!(
        "the dtype V1 stands for any one-byte type of ml_dtypes. \
         Name it with --as, such as --as E4M3, E4M3FNUZ, E8M0 or S4"
    );
    Tensor::from_error(ty, error)
}

/// Rewrites what NumPy writes and `npyz` rejects: Python 2's `L` after an integer becomes a space,
/// and the type code `f1` becomes `V1`. Returns whether the type code was `f1`.
fn normalize_dictionary(dictionary: &mut [u8]) -> bool {
    let mut is_one_byte_float = false;
    for index in 0..dictionary.len() {
        match &mut dictionary[index..] {
            [b'0'..=b'9', suffix @ b'L', ..] => *suffix = b' ',
            [kind @ b'f', b'1', b'\'' | b'"', ..] => {
                *kind = b'V';
                is_one_byte_float = true;
            }
            _ => {}
        }
    }
    is_one_byte_float
}

/// `npyz` trusts the header's size, nesting and dimensions, so they are validated here first.
fn read_header_bytes(reader: &mut dyn Read) -> Result<Vec<u8>> {
    let mut bytes = vec![0; PREAMBLE_SIZE];
    reader.read_exact(&mut bytes)?;
    ensure!(bytes.starts_with(SIGNATURE), "the data is not a .npy array");
    let major_version = bytes[6];
    let size_field = if major_version == 1 { 8..10 } else { 8..12 };
    let dictionary_offset = size_field.end;
    let mut size_bytes = [0; 4];
    size_bytes[..size_field.len()].copy_from_slice(&bytes[size_field]);
    let dictionary_size = u32::from_le_bytes(size_bytes) as usize;
    ensure!(
        (2..=MAX_HEADER_SIZE).contains(&dictionary_size),
        "the header has {dictionary_size} bytes, and the limit is {MAX_HEADER_SIZE}"
    );
    bytes.resize(dictionary_offset + dictionary_size, 0);
    reader.read_exact(&mut bytes[PREAMBLE_SIZE..])?;
    validate_dictionary(&String::from_utf8_lossy(&bytes[dictionary_offset..]))?;
    Ok(bytes)
}

fn validate_dictionary(dictionary: &str) -> Result<()> {
    if dictionary.matches(['(', '[', '{']).count() > 3 {
        return Err(create_structured_array_error());
    }
    let mut product = 1.0;
    for digits in dictionary.split(|character: char| !character.is_ascii_digit()) {
        if !digits.is_empty() {
            product *= digits.parse().unwrap_or(f64::MAX).max(1.0);
        }
    }
    ensure!(product < 1e18, "the array's shape is too large");
    Ok(())
}

fn create_structured_array_error() -> Error {
    invalid!("the array is a structured array. Save each field as a separate array")
}

fn convert_header_error(error: io::Error) -> Error {
    let message = error.to_string();
    let first_line = message.lines().next().unwrap_or_default();
    invalid!("the .npy header is damaged: {}", text::escape(first_line))
}

/// The first array is retained if further bytes follow it.
fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let name = context.get_file_stem();
    let header = ArrayHeader::from_region(&context.region, &name)?;
    let values = context.region.get_subregion(header.data_offset, u64::MAX);
    context.add_tensor(header.create_tensor(&name, &values));
    Ok(header.reject_trailing_bytes(context.region.len)?)
}

fn write_file(objects: &[Object], sink: &mut FileWriter) -> Result<Vec<String>> {
    let [data] = select_tensors(objects)[..] else {
        return Err(invalid!("a .npy file holds exactly one tensor"));
    };
    write_array(&data.tensor, sink)?;
    Ok(Vec::new())
}

pub fn write_array(tensor: &Tensor, writer: &mut dyn Write) -> Result<()> {
    let Some(type_code) = find_type_code(tensor.dtype) else {
        return Err(invalid!("NumPy has no {}", tensor.dtype));
    };
    let byte_order = if tensor.dtype.size() == 1 { '|' } else { '<' };
    let descriptor = format!("{byte_order}{type_code}")
        .parse()
        .map_err(|error| invalid!("{error}"))?;
    let dimensions: Vec<u64> = tensor.shape.iter().map(|&size| size as u64).collect();
    WriteOptions::new_header_only()
        .dtype(DType::Plain(descriptor))
        .shape(&dimensions)
        .writer(&mut *writer)
        .write_header_only()?;
    tensor.write_to(writer)
}
