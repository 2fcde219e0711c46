//! Splits encoded bytes into fields, and decodes repeated numbers.

use std::cell::RefCell;
use std::ops::Range;

use buffa::DecodeError;
use buffa::encoding::{Tag, WireType, decode_varint};

use crate::base::error::{Error, Result, ensure, invalid};
use crate::tensor::storage::Region;

const WINDOW_SIZE: u64 = 4096;
/// The size of a tag and a varint.
const MAX_HEADER_SIZE: u64 = 20;
const MAX_FIELD_COUNT: usize = 4_000_000;

/// Reads ranges of a region through a buffer, so that adjacent fields cost one file read.
pub struct WindowReader {
    region: Region,
    window: RefCell<Window>,
}

#[derive(Default)]
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

/// One field, or consecutive numbers that have the same tag.
pub struct Field {
    pub number: u32,
    pub wire_type: WireType,
    /// The position of the field, with its tag.
    pub range: Range<u64>,
    /// The last number, or the size of a length-delimited payload.
    pub value: u64,
}

/// The encoding of the elements of a repeated numeric field.
#[derive(Clone, Copy, PartialEq)]
pub enum NumberEncoding {
    Varint,
    Fixed32,
    Fixed64,
}

/// Consecutive elements of a repeated numeric field.
#[derive(Clone)]
pub struct NumberRun {
    pub bytes: Region,
    pub encoding: NumberEncoding,
    /// Otherwise each element follows its own tag.
    pub is_packed: bool,
}

fn convert_decode_error(error: DecodeError) -> Error {
    invalid!("{error}")
}

impl Field {
    /// Returns `None` unless the field is length-delimited.
    pub fn get_payload_range(&self) -> Option<Range<u64>> {
        let has_payload = self.wire_type == WireType::LengthDelimited;
        has_payload.then(|| self.range.end - self.value..self.range.end)
    }

    pub fn is_number(&self) -> bool {
        matches!(
            self.wire_type,
            WireType::Varint | WireType::Fixed32 | WireType::Fixed64
        )
    }
}

impl NumberEncoding {
    pub(super) fn to_wire_type(self) -> WireType {
        match self {
            Self::Varint => WireType::Varint,
            Self::Fixed32 => WireType::Fixed32,
            Self::Fixed64 => WireType::Fixed64,
        }
    }

    fn decode_number(self, bytes: &mut &[u8]) -> Result<u64> {
        let size = match self {
            Self::Varint => return decode_varint(bytes).map_err(convert_decode_error),
            Self::Fixed32 => 4,
            Self::Fixed64 => 8,
        };
        let Some(encoded) = bytes.split_off(..size) else {
            return Err(invalid!("a number of {size} bytes is truncated"));
        };
        let mut word = [0; 8];
        word[..size].copy_from_slice(encoded);
        Ok(u64::from_le_bytes(word))
    }
}

impl NumberRun {
    /// Calls `visit` with the bits of each element.
    pub fn visit_numbers(&self, visit: impl FnMut(u64)) -> Result<()> {
        self.visit_buffered_numbers(&self.bytes.read_to_vec()?, visit)
    }

    /// `bytes` is a copy of `self.bytes`.
    pub(super) fn visit_buffered_numbers(
        &self,
        mut bytes: &[u8],
        mut visit: impl FnMut(u64),
    ) -> Result<()> {
        while !bytes.is_empty() {
            if !self.is_packed {
                Tag::decode(&mut bytes).map_err(convert_decode_error)?;
            }
            visit(self.encoding.decode_number(&mut bytes)?);
        }
        Ok(())
    }
}

impl WindowReader {
    pub fn new(region: &Region) -> Self {
        Self {
            region: region.clone(),
            window: RefCell::default(),
        }
    }

    pub fn get_subregion(&self, range: &Range<u64>) -> Region {
        self.region
            .get_subregion(range.start, range.end - range.start)
    }

    /// Calls `decode` with the bytes in `range`, which must be inside the region.
    pub fn read_range<T>(&self, range: &Range<u64>, decode: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let size = range.end - range.start;
        let mut window = self.window.borrow_mut();
        if range.start < window.start || range.end > window.start + window.bytes.len() as u64 {
            let source = self
                .region
                .get_subregion(range.start, size.max(WINDOW_SIZE));
            window.bytes = source.read_to_vec()?;
            window.start = range.start;
        }
        let offset = (range.start - window.start) as usize;
        Ok(decode(&window.bytes[offset..offset + size as usize]))
    }

    /// Lists the fields of the message in `range`, without reading their payloads.
    pub fn list_fields(&self, range: &Range<u64>) -> Result<Vec<Field>> {
        let mut fields: Vec<Field> = Vec::new();
        let mut position = range.start;
        while position < range.end {
            let field = self
                .read_field(position..range.end)
                .map_err(|error| error.with_context(format!("offset {position}")))?;
            position = field.range.end;
            if let Some(previous) = fields.last_mut()
                && field.is_number()
                && previous.number == field.number
                && previous.wire_type == field.wire_type
            {
                previous.range.end = field.range.end;
                previous.value = field.value;
            } else {
                fields.push(field);
            }
            ensure!(
                fields.len() <= MAX_FIELD_COUNT,
                "a message has more than the limit of {MAX_FIELD_COUNT} fields"
            );
        }
        Ok(fields)
    }

    /// Reads the first field in `range`. A group extends to its matching end tag.
    fn read_field(&self, range: Range<u64>) -> Result<Field> {
        let mut field = self.read_token(range.clone())?;
        ensure!(
            field.wire_type != WireType::EndGroup,
            "field {} ends a group that was not started",
            field.number
        );
        let mut group_depth = u64::from(field.wire_type == WireType::StartGroup);
        while group_depth > 0 {
            let token = self.read_token(field.range.end..range.end)?;
            field.range.end = token.range.end;
            match token.wire_type {
                WireType::StartGroup => group_depth += 1,
                WireType::EndGroup => group_depth -= 1,
                _ => {}
            }
        }
        Ok(field)
    }

    /// Reads the first tag in `range`, and the number or the payload size after it.
    fn read_token(&self, range: Range<u64>) -> Result<Field> {
        let header_range = range.start..range.end.min(range.start + MAX_HEADER_SIZE);
        self.read_range(&header_range, |mut bytes| {
            let tag = Tag::decode(&mut bytes).map_err(convert_decode_error)?;
            let value = match tag.wire_type() {
                WireType::StartGroup | WireType::EndGroup => 0,
                WireType::Fixed32 => NumberEncoding::Fixed32.decode_number(&mut bytes)?,
                WireType::Fixed64 => NumberEncoding::Fixed64.decode_number(&mut bytes)?,
                _ => NumberEncoding::Varint.decode_number(&mut bytes)?,
            };
            let mut end = header_range.end - bytes.len() as u64;
            if tag.wire_type() == WireType::LengthDelimited {
                ensure!(
                    value <= range.end - end,
                    "field {} has {value} bytes, but only {} remain",
                    tag.field_number(),
                    range.end - end
                );
                end += value;
            }
            Ok(Field {
                number: tag.field_number(),
                wire_type: tag.wire_type(),
                range: range.start..end,
                value,
            })
        })?
    }
}
