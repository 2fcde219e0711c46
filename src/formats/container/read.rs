//! Reads the object headers of a container.

use std::io::{self, BufReader, Read};
use std::iter::repeat_n;
use std::sync::Arc;

use super::layout::{DTYPES, MAX_NAME_LENGTH, ObjectKind};
use crate::base::error::{Error, ErrorKind, Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::formats::context::ReadContext;
use crate::formats::failure::ReadFailure;
use crate::formats::object::{EncryptedData, NamedTensor, Object, validate_object_count};
use crate::formats::role::Role;
use crate::tensor::storage::{Region, RegionReader, Storage};
use crate::tensor::{Shape, Tensor, TensorType};

const TRUNCATION: ErrorKind = ErrorKind::Io(io::ErrorKind::UnexpectedEof);

/// The storage of an encrypted tensor. Every read fails.
struct EncryptedStorage;

impl Storage for EncryptedStorage {
    fn read_at(&self, _offset: u64, _buffer: &mut [u8]) -> Result<()> {
        Err(invalid!(
            "the values are encrypted, and only the device can read them"
        ))
    }
}

/// The fields with which the payload of a tensor or feed starts.
struct TensorHeader {
    name: String,
    handle: String,
    element_type: TensorType,
    /// The number of bytes that follow each element. Only encrypted data has any.
    extra_byte_count: u64,
    role: Role,
}

impl TensorHeader {
    fn count_element_bytes(&self) -> u64 {
        self.element_type.count_bytes() + self.extra_byte_count
    }

    /// `values` contains exactly the elements of `shape`.
    fn into_tensor(self, object_name: String, shape: Shape, values: Region) -> NamedTensor {
        let dtype = self.element_type.dtype;
        let mut data = NamedTensor::new("", values.to_tensor(dtype, shape.clone()));
        if self.extra_byte_count > 0 {
            data.tensor = Tensor::new(dtype, shape, Arc::new(EncryptedStorage), 0);
            data.encrypted = Some(Box::new(EncryptedData {
                extra_byte_count: self.extra_byte_count,
                bytes: values,
            }));
        }
        if self.name != object_name {
            data.header_name = Some(self.name);
        }
        data.name = object_name;
        data.handle = self.handle;
        data.role = self.role;
        data
    }
}

struct Parser<'a> {
    region: &'a Region,
    reader: BufReader<RegionReader>,
    offset: u64,
    /// The offset of the most recently read field or payload, for error messages.
    field_offset: u64,
    /// The name of the object that is being read.
    object_name: Option<String>,
}

/// The objects before a failure are retained.
pub fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let mut parser = Parser {
        region: &context.region,
        reader: context.region.create_reader(),
        offset: 0,
        field_offset: 0,
        object_name: None,
    };
    let result = parser.read_objects(&mut context.objects);
    result.map_err(|error| parser.create_failure(&error))
}

impl Parser<'_> {
    fn create_failure(&self, error: &Error) -> ReadFailure {
        let location = match &self.object_name {
            Some(name) => format!("offset {}, in {}", self.field_offset, quote(name)),
            None => format!("offset {}", self.field_offset),
        };
        ReadFailure {
            is_truncated: error.kind() == TRUNCATION,
            cause: format!("{location}: {error}"),
            unread_names: self.object_name.iter().cloned().collect(),
        }
    }

    /// Starts a field of `length` bytes. Fails if the file ends before the field does.
    fn begin_field(&mut self, length: u64, field_name: &str) -> Result<()> {
        self.field_offset = self.offset;
        let remaining_length = self.region.len - self.offset;
        if length > remaining_length {
            let message = format!(
                "the file is truncated: {field_name} takes {length} bytes, \
                 but only {remaining_length} are left"
            );
            return Err(Error::new(TRUNCATION, message));
        }
        Ok(())
    }

    #[inline(always)]
    fn read_bytes(&mut self, buffer: &mut [u8], field_name: &str) -> Result<()> {
        self.begin_field(buffer.len() as u64, field_name)?;
        self.offset += buffer.len() as u64;
        Ok(self.reader.read_exact(buffer)?)
    }

    fn read_integer(&mut self, field_name: &str) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read_bytes(&mut bytes, field_name)?;
        let value = i64::from_le_bytes(bytes);
        u64::try_from(value).map_err(|_| invalid!("{field_name} is negative ({value})"))
    }

    /// Reads an index into `variants`.
    fn read_enum<T: Copy>(&mut self, field_name: &str, variants: &[T]) -> Result<T> {
        let code = self.read_integer(field_name)?;
        match variants.get(saturate_to_usize(code)) {
            Some(&variant) => Ok(variant),
            None => Err(invalid!("{field_name} has the unknown code {code}")),
        }
    }

    fn read_string(&mut self, field_name: &str) -> Result<String> {
        let length = self.read_integer(field_name)?;
        ensure!(
            length <= MAX_NAME_LENGTH,
            "{field_name} has {length} bytes, over the limit of {MAX_NAME_LENGTH}"
        );
        let mut bytes: Vec<u8> = repeat_n(0, length as usize).collect();
        self.read_bytes(&mut bytes, field_name)?;
        Ok(String::from_utf8(bytes).unwrap_or_else(|error| text::decode_name(error.as_bytes())))
    }

    /// Advances to `end_offset`, and returns the skipped bytes without reading them.
    fn skip_to(&mut self, end_offset: u64) -> Result<Region> {
        ensure!(
            self.offset <= end_offset,
            "the header is longer than the payload"
        );
        let skipped = self
            .region
            .get_subregion(self.offset, end_offset - self.offset);
        self.reader.seek_relative(skipped.len as i64)?;
        self.offset = end_offset;
        Ok(skipped)
    }

    fn read_objects(&mut self, objects: &mut Vec<Object>) -> Result<()> {
        let version = self.read_string("the version")?;
        ensure!(
            version == "v4.0",
            "the file is a container of version {}, and only v4.0 can be read",
            text::escape(&version)
        );
        while self.offset < self.region.len {
            validate_object_count(objects.len() + 1)?;
            objects.push(self.read_object()?);
        }
        Ok(())
    }

    fn read_object(&mut self) -> Result<Object> {
        self.object_name = None;
        let kind = self.read_enum("the object kind", &ObjectKind::ALL)?;
        let name = self.read_string("the object name")?;
        self.object_name = Some(name.clone());
        let payload_size = self.read_integer("the payload size")?;
        self.begin_field(payload_size, "the payload")?;
        let end_offset = self.offset + payload_size;
        match kind {
            ObjectKind::Executable => Ok(Object::Executable {
                name,
                is_verified: self.read_integer("the verified flag")? != 0,
                program: self.skip_to(end_offset)?,
            }),
            ObjectKind::Metadata => self.read_metadata(name, end_offset),
            ObjectKind::Tensor => self.read_tensor(name, end_offset),
            ObjectKind::Feed if payload_size == 0 => self.read_unfinished_feed(name),
            ObjectKind::Feed => self.read_feed(name, end_offset),
        }
    }

    fn read_metadata(&mut self, name: String, end_offset: u64) -> Result<Object> {
        let declared_length = self.read_integer("the length of the metadata")?;
        let json = self.skip_to(end_offset)?;
        ensure!(
            declared_length == json.len,
            "the metadata declares {declared_length} bytes in a payload of {}",
            json.len
        );
        Ok(Object::Metadata { name, json })
    }

    fn read_tensor_header(&mut self) -> Result<TensorHeader> {
        let name = self.read_string("the tensor name")?;
        let handle = self.read_string("the handle")?;
        let dtype = self.read_enum("the dtype", &DTYPES)?;
        let rank = self.read_integer("the rank")?;
        Shape::check_rank(saturate_to_usize(rank))?;
        let mut dimensions = Vec::with_capacity(rank as usize);
        for _ in 0..rank {
            dimensions.push(self.read_integer("a dimension")?);
        }
        Ok(TensorHeader {
            name,
            handle,
            element_type: TensorType::new(dtype, Shape::new(&dimensions)?),
            extra_byte_count: self.read_integer("the number of extra bytes")?,
            role: self.read_enum("the role", &Role::ALL)?,
        })
    }

    fn read_tensor(&mut self, name: String, end_offset: u64) -> Result<Object> {
        let header = self.read_tensor_header()?;
        let values = self.skip_to(end_offset)?;
        validate_payload_size(&header, 1, &values)?;
        let shape = header.element_type.shape.clone();
        Ok(Object::Tensor(header.into_tensor(name, shape, values)))
    }

    fn read_feed(&mut self, name: String, end_offset: u64) -> Result<Object> {
        let header = self.read_tensor_header()?;
        let element_count = self.read_integer("the element count")?;
        let values = self.skip_to(end_offset)?;
        validate_payload_size(&header, element_count, &values)?;
        let feed = create_feed(name, header, element_count, values)?;
        Ok(Object::Tensor(feed))
    }

    /// A writer that was killed did not store the sizes, so the elements extend to the file's end.
    fn read_unfinished_feed(&mut self, name: String) -> Result<Object> {
        let header = self.read_tensor_header()?;
        self.read_integer("the element count")?;
        let remainder = self.skip_to(self.region.len)?;
        let element_size = header.count_element_bytes();
        let element_count = remainder.len.checked_div(element_size).unwrap_or(0);
        let values = remainder.get_subregion(0, element_count * element_size);
        let mut feed = create_feed(name, header, element_count, values)?;
        feed.is_recovered = true;
        Ok(Object::Tensor(feed))
    }
}

fn create_feed(
    name: String,
    header: TensorHeader,
    element_count: u64,
    values: Region,
) -> Result<NamedTensor> {
    let element_shape = &header.element_type.shape;
    let shape = element_shape.prepend_axis(saturate_to_usize(element_count))?;
    let mut feed = header.into_tensor(name, shape, values);
    feed.is_feed = true;
    Ok(feed)
}

fn validate_payload_size(header: &TensorHeader, element_count: u64, values: &Region) -> Result<()> {
    ensure!(
        element_count.checked_mul(header.count_element_bytes()) == Some(values.len),
        "{element_count} × {} does not match the payload size of {} bytes",
        header.element_type,
        values.len
    );
    Ok(())
}

fn saturate_to_usize(value: u64) -> usize {
    value.try_into().unwrap_or(usize::MAX)
}
