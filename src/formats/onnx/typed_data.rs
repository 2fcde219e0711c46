//! Converts the typed fields of a `TensorProto`, such as `int32_data`, to raw bytes.

use std::sync::Arc;

use super::field::tensor;
use crate::base::error::{Result, ensure};
use crate::formats::protobuf::{Message, NumberEncoding, NumberRun};
use crate::tensor::Dtype;
use crate::tensor::storage::{LazyStorage, Region, Spool};

/// A larger field is decoded by the first read of its tensor.
const MAX_EAGER_SIZE: u64 = 4096;

/// Returns the little-endian bytes of the values. The caller compares their size with
/// `expected_size`, unless they are decoded later.
pub fn locate_typed_data(message: &Message, dtype: Dtype, expected_size: u64) -> Result<Region> {
    let (number, encoding) = match dtype {
        Dtype::F32 => (tensor::FLOAT_DATA, NumberEncoding::Fixed32),
        Dtype::F64 => (tensor::DOUBLE_DATA, NumberEncoding::Fixed64),
        Dtype::S64 => (tensor::INT64_DATA, NumberEncoding::Varint),
        Dtype::U32 | Dtype::U64 => (tensor::UINT64_DATA, NumberEncoding::Varint),
        // Narrow types, F16 among them, are the low bytes of 32-bit integers.
        _ => (tensor::INT32_DATA, NumberEncoding::Varint),
    };
    let runs = message.list_number_runs(number, encoding);
    if encoding != NumberEncoding::Varint && runs.iter().all(|run| run.is_packed) {
        return Ok(Region::concatenate(runs.into_iter().map(|run| run.bytes)));
    }
    let value_size = dtype.size();
    let encoded_size: u64 = runs.iter().map(|run| run.bytes.len).sum();
    if encoded_size <= MAX_EAGER_SIZE {
        let mut bytes = Vec::new();
        for bits in message.read_numbers(number, encoding)? {
            append_value(&mut bytes, bits, value_size);
        }
        return Ok(Region::from_bytes(bytes));
    }
    ensure!(
        expected_size / value_size as u64 <= encoded_size,
        "{encoded_size} encoded bytes cannot hold {expected_size} bytes of {dtype} values"
    );
    let create_spool = move || decode_runs(&runs, value_size, expected_size);
    Ok(Region {
        storage: Arc::new(LazyStorage::new(None, create_spool)),
        start: 0,
        len: expected_size,
    })
}

fn append_value(bytes: &mut Vec<u8>, bits: u64, value_size: usize) {
    bytes.extend_from_slice(&bits.to_le_bytes()[..value_size]);
}

fn decode_runs(runs: &[NumberRun], value_size: usize, expected_size: u64) -> Result<Spool> {
    let mut bytes = Vec::new();
    for run in runs {
        run.visit_numbers(|bits| append_value(&mut bytes, bits, value_size))?;
    }
    ensure!(
        bytes.len() as u64 == expected_size,
        "the tensor takes {expected_size} bytes, but {} are stored",
        bytes.len()
    );
    Spool::from_bytes(&bytes)
}
