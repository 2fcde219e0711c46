//! Encodes a message as changes to a source message, so that unknown fields are preserved.

use std::collections::BTreeMap;

use buffa::encoding::{Tag, WireType, encode_varint};

use super::encoded::EncodedBytes;
use super::message::Message;
use crate::base::error::Result;

/// A larger field of the source is not copied to memory.
const MAX_COPIED_SIZE: u64 = 4096;

/// Adding to a field replaces all its elements in the source. Fields are written in numeric order.
#[derive(Default)]
pub struct MessageBuilder<'a> {
    source: Option<&'a Message>,
    replacements: BTreeMap<u32, EncodedBytes>,
}

impl<'a> MessageBuilder<'a> {
    pub fn new(source: Option<&'a Message>) -> Self {
        Self {
            source,
            replacements: BTreeMap::new(),
        }
    }

    /// Omits the source's elements of a field.
    pub fn remove_field(&mut self, number: u32) {
        self.replacements.entry(number).or_default();
    }

    /// Appends a tag, and returns the bytes to which its value must be appended.
    fn add_tag(&mut self, number: u32, wire_type: WireType) -> &mut EncodedBytes {
        let mut tag = Vec::new();
        Tag::new(number, wire_type).encode(&mut tag);
        let field = self.replacements.entry(number).or_default();
        field.append_bytes(&tag);
        field
    }

    pub fn add_integer(&mut self, number: u32, value: i64) {
        let field = self.add_tag(number, WireType::Varint);
        append_varint(field, value.cast_unsigned());
    }

    pub fn add_float(&mut self, number: u32, value: f32) {
        let field = self.add_tag(number, WireType::Fixed32);
        field.append_bytes(&value.to_le_bytes());
    }

    pub fn add_string(&mut self, number: u32, value: &str) {
        let field = self.add_tag(number, WireType::LengthDelimited);
        append_varint(field, value.len() as u64);
        field.append_bytes(value.as_bytes());
    }

    /// Adds a nested message or a byte string.
    pub fn add_payload(&mut self, number: u32, payload: EncodedBytes) {
        let field = self.add_tag(number, WireType::LengthDelimited);
        append_varint(field, payload.count_bytes());
        field.append(payload);
    }

    /// Sets a repeated length-delimited field to the encodings of `items`.
    pub fn set_payloads<T>(
        &mut self,
        number: u32,
        items: impl IntoIterator<Item = T>,
        mut encode_item: impl FnMut(T) -> Result<EncodedBytes>,
    ) -> Result<()> {
        self.remove_field(number);
        for item in items {
            self.add_payload(number, encode_item(item)?);
        }
        Ok(())
    }

    /// An unchanged value keeps its bytes, which need not be UTF-8.
    pub fn set_string(&mut self, number: u32, value: &str) -> Result<()> {
        if let Some(source) = self.source
            && source.read_string(number)? == value
        {
            return Ok(());
        }
        self.add_string(number, value);
        Ok(())
    }

    /// As [`Self::set_string`], for a repeated field.
    pub fn set_strings(&mut self, number: u32, values: &[String]) -> Result<()> {
        if let Some(source) = self.source
            && source.read_strings(number)? == values
        {
            return Ok(());
        }
        self.remove_field(number);
        for value in values {
            self.add_string(number, value);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<EncodedBytes> {
        let mut fields: BTreeMap<u32, EncodedBytes> = BTreeMap::new();
        if let Some(source) = self.source {
            for field in &source.fields {
                if self.replacements.contains_key(&field.number) {
                    continue;
                }
                let copy = fields.entry(field.number).or_default();
                let region = source.reader.get_subregion(&field.range);
                if region.len > MAX_COPIED_SIZE {
                    copy.append(EncodedBytes::from_tensor(region.to_byte_tensor()));
                } else {
                    let append = |bytes: &[u8]| copy.append_bytes(bytes);
                    source.reader.read_range(&field.range, append)?;
                }
            }
        }
        fields.extend(self.replacements);
        let mut message = EncodedBytes::default();
        for field in fields.into_values() {
            message.append(field);
        }
        Ok(message)
    }
}

fn append_varint(output: &mut EncodedBytes, value: u64) {
    let mut bytes = Vec::new();
    encode_varint(value, &mut bytes);
    output.append_bytes(&bytes);
}
