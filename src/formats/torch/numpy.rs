//! Decodes the NumPy arrays that checkpoints contain besides tensors, such as generator states.

use std::sync::Arc;

use super::pickle::{Object, Pickle, Value, ValueId};
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::text::quote;
use crate::tensor::storage::{LazyStorage, Region, Spool};
use crate::tensor::{Dtype, Shape, Tensor, TensorType};

/// The fields of a pickled array.
struct ArrayFields {
    shape: ValueId,
    dtype: ValueId,
    data: ValueId,
    is_column_major: bool,
}

pub fn is_array_constructor(function: &str) -> bool {
    function.starts_with("numpy.")
        && (function.ends_with(".multiarray._reconstruct") || function.ends_with("._frombuffer"))
}

/// Returns `None` for an array of objects, whose state may contain tensors.
pub fn decode_array(pickle: &Pickle, array: &Object) -> Option<Result<Tensor>> {
    let state = array.state.and_then(|id| pickle[id].as_sequence());
    let fields = match (state, &array.arguments[..]) {
        (Some(&[_, shape, dtype, order, data, ..]), _) => ArrayFields {
            shape,
            dtype,
            data,
            is_column_major: matches!(pickle[order], Value::Bool(true)),
        },
        // Protocol 5 passes the fields as arguments.
        (None, &[data, dtype, shape, order]) => ArrayFields {
            shape,
            dtype,
            data,
            is_column_major: pickle[order].as_text() == Some("F"),
        },
        _ => return Some(Err(unsupported!("the NumPy array has an unknown layout"))),
    };
    if pickle[fields.data].as_sequence().is_some() {
        return None;
    }
    Some(decode_fields(pickle, &fields))
}

fn decode_fields(pickle: &Pickle, fields: &ArrayFields) -> Result<Tensor> {
    let descriptor = pickle[fields.dtype].as_object();
    let code = descriptor.and_then(|descriptor| pickle[*descriptor.arguments.first()?].as_text());
    let byte_order = descriptor.and_then(|descriptor| {
        let state = pickle[descriptor.state?].as_sequence()?;
        pickle[*state.get(1)?].as_text()
    });
    let dims = pickle.list_sizes(fields.shape);
    let (Some(code), Some(byte_order), Some(dims)) = (code, byte_order, dims) else {
        return Err(invalid!("the dtype or shape of the NumPy array is invalid"));
    };
    let Some(dtype) = find_dtype(code) else {
        return Err(unsupported!("NumPy dtype {} is not supported", quote(code)));
    };
    let tensor_type = TensorType::new(dtype, Shape::new(&dims)?);
    let bytes = locate_data(pickle, fields.data, tensor_type.count_bytes())?;
    let mut tensor = bytes.to_tensor(dtype, tensor_type.shape);
    if byte_order == ">" {
        tensor = tensor.view_as_big_endian();
    }
    if fields.is_column_major && tensor.len() > 1 {
        tensor = tensor.view_as_column_major();
    }
    Ok(tensor)
}

fn find_dtype(code: &str) -> Option<Dtype> {
    Some(match code {
        "f8" => Dtype::F64,
        "f4" => Dtype::F32,
        "f2" => Dtype::F16,
        "i8" => Dtype::S64,
        "i4" => Dtype::S32,
        "i2" => Dtype::S16,
        "i1" => Dtype::S8,
        "u8" => Dtype::U64,
        "u4" => Dtype::U32,
        "u2" => Dtype::U16,
        "u1" => Dtype::U8,
        "b1" => Dtype::Bool,
        _ => return None,
    })
}

/// Protocol 2 has no bytes type, and stores a call that encodes a string as Latin-1.
fn locate_data(pickle: &Pickle, data: ValueId, size: u64) -> Result<Region> {
    let Some(call) = pickle[data].as_object() else {
        let bytes = pickle[data].to_region().filter(|bytes| bytes.len == size);
        return bytes.ok_or_else(|| invalid!("the NumPy array does not have {size} bytes"));
    };
    let text = call
        .arguments
        .first()
        .and_then(|&id| pickle[id].to_region());
    let text = text.unwrap_or(Region::from_bytes(Vec::new()));
    ensure!(
        size <= text.len,
        "the NumPy array has fewer than {size} bytes"
    );
    Ok(Region {
        storage: Arc::new(LazyStorage::new(None, move || encode_latin1(&text, size))),
        start: 0,
        len: size,
    })
}

fn encode_latin1(text: &Region, size: u64) -> Result<Spool> {
    let utf8 = text.read_to_vec()?;
    ensure!(
        encoding_rs::mem::is_utf8_latin1(&utf8),
        "the data of the NumPy array is not Latin-1"
    );
    let mut bytes = vec![0; utf8.len()];
    let byte_count = encoding_rs::mem::convert_utf8_to_latin1_lossy(&utf8, &mut bytes);
    ensure!(
        byte_count as u64 == size,
        "the NumPy array takes {size} bytes, but {byte_count} are stored"
    );
    Spool::from_bytes(&bytes[..byte_count])
}
