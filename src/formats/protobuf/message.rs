//! Reads the fields of a message by number.

use std::ops::Range;
use std::rc::Rc;

use super::wire::{Field, NumberEncoding, NumberRun, WindowReader};
use crate::base::error::Result;
use crate::base::text;
use crate::tensor::storage::Region;

/// One level of a message. Nested messages and byte strings are read on demand. As the
/// specification requires, a field with an unexpected wire type counts as unknown.
pub struct Message {
    pub(super) reader: Rc<WindowReader>,
    range: Range<u64>,
    pub(super) fields: Vec<Field>,
}

impl Message {
    pub fn parse(region: &Region) -> Result<Self> {
        Self::parse_range(Rc::new(WindowReader::new(region)), 0..region.len)
    }

    fn parse_range(reader: Rc<WindowReader>, range: Range<u64>) -> Result<Self> {
        Ok(Self {
            fields: reader.list_fields(&range)?,
            reader,
            range,
        })
    }

    pub fn to_region(&self) -> Region {
        self.reader.get_subregion(&self.range)
    }

    pub fn has_field(&self, number: u32) -> bool {
        self.iter_fields(number).next().is_some()
    }

    /// Lists the numbers of the fields that are present, in ascending order.
    pub fn list_field_numbers(&self) -> Vec<u32> {
        let mut numbers: Vec<u32> = self.fields.iter().map(|field| field.number).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }

    fn iter_fields(&self, number: u32) -> impl DoubleEndedIterator<Item = &Field> {
        self.fields
            .iter()
            .filter(move |field| field.number == number)
    }

    fn iter_payload_ranges(&self, number: u32) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.iter_fields(number)
            .filter_map(Field::get_payload_range)
    }

    /// Iterates over the elements of a repeated length-delimited field.
    pub fn iter_regions(&self, number: u32) -> impl Iterator<Item = Region> {
        self.iter_payload_ranges(number)
            .map(|range| self.reader.get_subregion(&range))
    }

    /// Returns the bits of a singular numeric field.
    pub fn get_number(&self, number: u32) -> Option<u64> {
        let field = self.iter_fields(number).rfind(|field| field.is_number())?;
        Some(field.value)
    }

    fn iter_number_runs(
        &self,
        number: u32,
        encoding: NumberEncoding,
    ) -> impl Iterator<Item = (Range<u64>, NumberRun)> {
        self.iter_fields(number).filter_map(move |field| {
            let is_packed = field.wire_type != encoding.to_wire_type();
            let range = if is_packed {
                field.get_payload_range()?
            } else {
                field.range.clone()
            };
            let run = NumberRun {
                bytes: self.reader.get_subregion(&range),
                encoding,
                is_packed,
            };
            Some((range, run))
        })
    }

    /// Locates the elements of a repeated numeric field, without reading them.
    pub fn list_number_runs(&self, number: u32, encoding: NumberEncoding) -> Vec<NumberRun> {
        let runs = self.iter_number_runs(number, encoding);
        runs.map(|(_, run)| run).collect()
    }

    /// Returns the bits of each element of a repeated numeric field, packed or not.
    pub fn read_numbers(&self, number: u32, encoding: NumberEncoding) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for (range, run) in self.iter_number_runs(number, encoding) {
            self.reader.read_range(&range, |bytes| {
                run.visit_buffered_numbers(bytes, |bits| numbers.push(bits))
            })??;
        }
        Ok(numbers)
    }

    /// Reads a repeated `int64` field.
    pub fn read_integers(&self, number: u32) -> Result<Vec<i64>> {
        let numbers = self.read_numbers(number, NumberEncoding::Varint)?;
        Ok(numbers.into_iter().map(u64::cast_signed).collect())
    }

    /// Reads a singular message field. If it occurs several times, the occurrences are merged.
    pub fn read_message(&self, number: u32) -> Result<Option<Self>> {
        if self.iter_payload_ranges(number).nth(1).is_none() {
            return self.read_messages(number).next().transpose();
        }
        Self::parse(&Region::concatenate(self.iter_regions(number))).map(Some)
    }

    pub fn read_messages(&self, number: u32) -> impl Iterator<Item = Result<Self>> {
        self.iter_payload_ranges(number)
            .map(|range| Self::parse_range(self.reader.clone(), range))
    }

    pub fn read_byte_strings(&self, number: u32) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.iter_payload_ranges(number)
            .map(|range| self.reader.read_range(&range, <[u8]>::to_vec))
    }

    pub fn read_strings(&self, number: u32) -> Result<Vec<String>> {
        self.iter_payload_ranges(number)
            .map(|range| self.reader.read_range(&range, text::decode_name))
            .collect()
    }

    /// An absent field is the empty string.
    pub fn read_string(&self, number: u32) -> Result<String> {
        match self.iter_payload_ranges(number).next_back() {
            Some(range) => self.reader.read_range(&range, text::decode_name),
            None => Ok(String::new()),
        }
    }
}
