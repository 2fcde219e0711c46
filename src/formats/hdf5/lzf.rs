//! Decodes the LZF filter, which h5py has built in.

use hdf5_reader::error::{Error, Result};
use hdf5_reader::messages::filter_pipeline::FilterDescription;

pub const FILTER_ID: u16 = 32000;
/// A control byte below this starts literal bytes, and any other a reference to earlier output.
const LITERAL_LIMIT: usize = 32;
/// This value of a reference's length field is followed by a byte that adds to it.
const EXTENDED_LENGTH: usize = 7;

/// The output is at most 88 times as large as `input`.
pub fn decode_chunk(_: &FilterDescription, input: &[u8], _element_size: usize) -> Result<Vec<u8>> {
    decompress_bytes(input).ok_or_else(|| Error::InvalidData("damaged LZF chunk".into()))
}

fn decompress_bytes(mut input: &[u8]) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    while let Some(&control) = input.split_off_first() {
        let control = usize::from(control);
        if control < LITERAL_LIMIT {
            output.extend_from_slice(input.split_off(..control + 1)?);
            continue;
        }
        let mut length = control / LITERAL_LIMIT;
        if length == EXTENDED_LENGTH {
            length += usize::from(*input.split_off_first()?);
        }
        let distance = ((control % LITERAL_LIMIT) << 8) + usize::from(*input.split_off_first()?);
        let start = output.len().checked_sub(distance + 1)?;
        // The range may overlap the bytes that it appends.
        for index in start..start + length + 2 {
            output.push(output[index]);
        }
    }
    Some(output)
}
