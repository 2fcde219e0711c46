//! Reads and writes safetensors. A tensor of narrow floats that the format cannot describe, such
//! as the IPU's, is stored as U8, with its type in the `__metadata__` entry `<name>.quarter`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::sync::Arc;

use ::safetensors::Dtype as StoredDtype;
use ::safetensors::tensor::{Metadata as Header, TensorInfo};
use serde_json::json;

use super::context::ReadContext;
use super::definition::{Detection, FormatDefinition, Probe};
use super::failure::ReadFailure;
use super::object::{NamedTensor, Object, select_tensors, validate_object_count};
use super::output::FileWriter;
use crate::base::error::{Context, Error, Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::tensor::storage::Region;
use crate::tensor::{Dtype, Shape, Tensor, check_allocation, fp8};

pub const FORMAT: FormatDefinition = FormatDefinition {
    extensions: &["safetensors"],
    write: Some(write_file),
    supports_dtype: |dtype| matches!(dtype, Dtype::Fp8(_)) || find_stored_dtype(dtype).is_some(),
    ..FormatDefinition::new("safetensors", detect_signature, read_file)
};

/// The header follows its 8-byte size.
const HEADER_OFFSET: u64 = 8;
const MAX_HEADER_SIZE: u64 = 100_000_000;
const METADATA_KEY: &str = "__metadata__";
const FP8_KEY_SUFFIX: &str = ".quarter";
const DTYPES: [(StoredDtype, Dtype); 19] = [
    (StoredDtype::F64, Dtype::F64),
    (StoredDtype::F32, Dtype::F32),
    (StoredDtype::F16, Dtype::F16),
    (StoredDtype::BF16, Dtype::BF16),
    (StoredDtype::I64, Dtype::S64),
    (StoredDtype::I32, Dtype::S32),
    (StoredDtype::I16, Dtype::S16),
    (StoredDtype::I8, Dtype::S8),
    (StoredDtype::U64, Dtype::U64),
    (StoredDtype::U32, Dtype::U32),
    (StoredDtype::U16, Dtype::U16),
    (StoredDtype::U8, Dtype::U8),
    (StoredDtype::BOOL, Dtype::Bool),
    (
        StoredDtype::F8_E4M3,
        Dtype::from_fp8_format(fp8::Format::E4M3),
    ),
    (
        StoredDtype::F8_E5M2,
        Dtype::from_fp8_format(fp8::Format::E5M2),
    ),
    (
        StoredDtype::F8_E4M3FNUZ,
        Dtype::from_fp8_format(fp8::Format::F143),
    ),
    (
        StoredDtype::F8_E5M2FNUZ,
        Dtype::from_fp8_format(fp8::Format::F152),
    ),
    (
        StoredDtype::F8_E8M0,
        Dtype::from_fp8_format(fp8::Format::E8M0),
    ),
    (StoredDtype::F4, Dtype::from_fp8_format(fp8::Format::E2M1)),
];

fn detect_signature(probe: &Probe) -> Detection {
    Detection::from_signature(matches!(probe.prefix, [_, _, _, _, 0, 0, 0, 0, b'{', ..]))
}

/// The tensors that are listed in the header but cannot be read.
#[derive(Default)]
struct UnreadTensors {
    truncated_names: Vec<String>,
    unsupported_names: Vec<String>,
    first_error: Option<Error>,
}

fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let header_size = read_header_size(&context.region)?;
    let header = parse_header(&context.region.get_subregion(HEADER_OFFSET, header_size))?;
    let mut entries: Vec<(String, &TensorInfo)> = header.tensors().into_iter().collect();
    validate_object_count(entries.len())?;
    entries.sort_by(|(name, info), (other_name, other_info)| {
        (info.data_offsets, name).cmp(&(other_info.data_offsets, other_name))
    });
    let data = context
        .region
        .get_subregion(HEADER_OFFSET + header_size, u64::MAX);
    let file_metadata = Arc::new(get_user_metadata(&header));
    let mut unread = UnreadTensors::default();
    for (name, info) in entries {
        let (_, end_offset) = info.data_offsets;
        if end_offset as u64 > data.len {
            unread.truncated_names.push(name);
            continue;
        }
        match create_tensor(&name, info, &header, &data) {
            Ok(mut tensor) => {
                tensor.file_metadata = Some(file_metadata.clone());
                context.add_tensor(tensor);
            }
            Err(error) => {
                let error = error.with_context(quote(&name));
                unread.first_error.get_or_insert(error);
                unread.unsupported_names.push(name);
            }
        }
    }
    validate_completeness(unread, &header, data.len, context.region.len)
}

fn validate_completeness(
    unread: UnreadTensors,
    header: &Header,
    data_size: u64,
    file_size: u64,
) -> Result<(), ReadFailure> {
    let expected_size = header.data_len() as u64;
    if let Some(first_name) = unread.truncated_names.first() {
        let cause = format!(
            "offset {file_size}, in {}: the file is truncated: {} bytes are missing",
            quote(first_name),
            expected_size - data_size
        );
        let names = [unread.truncated_names, unread.unsupported_names].concat();
        return Err(ReadFailure::from_truncation(cause, names));
    }
    if data_size > expected_size {
        let trailing_size = data_size - expected_size;
        let error = invalid!("{trailing_size} bytes follow the last tensor and are not read");
        return Err(error.into());
    }
    match unread.first_error {
        Some(error) => Err(ReadFailure {
            unread_names: unread.unsupported_names,
            ..error.into()
        }),
        None => Ok(()),
    }
}

fn read_header_size(region: &Region) -> Result<u64, ReadFailure> {
    let size_bytes = region.get_subregion(0, HEADER_OFFSET).read_to_vec()?;
    let header_size = u64::from_le_bytes(size_bytes.try_into().unwrap_or_default());
    let available_size = region.len.saturating_sub(HEADER_OFFSET);
    if header_size > available_size {
        let cause = format!(
            "offset {HEADER_OFFSET}: the file is truncated: the header takes {header_size} bytes, \
             but only {available_size} are left"
        );
        return Err(ReadFailure::from_truncation(cause, Vec::new()));
    }
    Ok(header_size)
}

fn parse_header(json: &Region) -> Result<Header> {
    ensure!(
        json.len <= MAX_HEADER_SIZE,
        "the header has {} bytes, over the limit of {MAX_HEADER_SIZE}",
        json.len
    );
    check_allocation(8 * json.len)?;
    serde_json::from_slice(&json.read_to_vec()?).map_err(|error| {
        invalid!(
            "offset {HEADER_OFFSET}: the safetensors header is damaged: {}",
            text::escape(&error.to_string())
        )
    })
}

fn create_tensor(
    name: &str,
    info: &TensorInfo,
    header: &Header,
    data: &Region,
) -> Result<NamedTensor> {
    let (start_offset, end_offset) = info.data_offsets;
    let bytes = data.get_subregion(start_offset as u64, (end_offset - start_offset) as u64);
    let dtype = decode_dtype(name, info.dtype, header)?;
    let shape = Shape::new(&info.shape)?;
    let tensor = match info.dtype {
        StoredDtype::U8 => bytes.to_tensor(dtype, shape),
        _ => bytes.unpack_tensor(dtype, shape),
    };
    Ok(NamedTensor::new(name, tensor))
}

fn decode_dtype(name: &str, stored_dtype: StoredDtype, header: &Header) -> Result<Dtype> {
    if stored_dtype == StoredDtype::U8
        && let Some(metadata) = header.metadata()
        && let Some(fp8_name) = metadata.get(&format!("{name}{FP8_KEY_SUFFIX}"))
    {
        let dtype: Dtype = fp8_name.trim().parse()?;
        ensure!(matches!(dtype, Dtype::Fp8(_)), "{dtype} is not an FP8 type");
        return Ok(dtype);
    }
    match DTYPES.iter().find(|(stored, _)| *stored == stored_dtype) {
        Some(&(_, dtype)) => Ok(dtype),
        None => Err(invalid!("dtype {stored_dtype:?} is not supported")),
    }
}

/// Returns the `__metadata__` entries, except the FP8 types, which the writer derives again.
fn get_user_metadata(header: &Header) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::new();
    for (key, value) in header.metadata().iter().flatten() {
        let tensor_name = key.strip_suffix(FP8_KEY_SUFFIX);
        if tensor_name.is_none_or(|name| header.info(name).is_none()) {
            entries.insert(key.clone(), value.clone());
        }
    }
    entries
}

/// The `__metadata__` entries of all source files of some tensors.
#[derive(Default)]
struct MergedMetadata {
    entries: BTreeMap<String, String>,
    /// Keys with different values in different files. The last value is retained.
    conflicting_keys: Vec<String>,
}

fn merge_metadata(tensors: &[&NamedTensor]) -> MergedMetadata {
    let mut merged = MergedMetadata::default();
    let mut visited = HashSet::new();
    for tensor in tensors {
        let Some(metadata) = &tensor.file_metadata else {
            continue;
        };
        if !visited.insert(Arc::as_ptr(metadata)) {
            continue;
        }
        for (key, value) in metadata.iter() {
            let previous_value = merged.entries.insert(key.clone(), value.clone());
            if previous_value.is_some_and(|previous| previous != *value) {
                merged.conflicting_keys.push(key.clone());
            }
        }
    }
    merged
}

fn write_file(objects: &[Object], sink: &mut FileWriter) -> Result<Vec<String>> {
    let mut tensors = select_tensors(objects);
    let metadata = merge_metadata(&tensors);
    // Wide dtypes come first, so that every tensor is aligned.
    tensors.sort_by_key(|data| Reverse(data.tensor.dtype.size()));
    let header = encode_header(&tensors, metadata.entries)?;
    sink.write_all(&(header.len() as u64).to_le_bytes())?;
    sink.write_all(&header)?;
    for NamedTensor { name, tensor, .. } in tensors {
        let result = match select_stored_dtype(tensor) {
            Some(_) => tensor.write_packed_to(sink),
            None => tensor.write_to(sink),
        };
        result.with_context(|| quote(name))?;
    }
    if metadata.conflicting_keys.is_empty() {
        return Ok(Vec::new());
    }
    let keys = metadata.conflicting_keys.iter().map(|key| quote(key));
    Ok(vec![format!(
        "the inputs have different {METADATA_KEY} values for {}, and the last was kept",
        text::join_abbreviated(keys, 3)
    )])
}

/// The library's header type is not used, because it writes metadata in a random order.
fn encode_header(
    tensors: &[&NamedTensor],
    mut metadata: BTreeMap<String, String>,
) -> Result<Vec<u8>> {
    let mut tensor_fields = Vec::new();
    let mut offset = 0;
    for NamedTensor { name, tensor, .. } in tensors {
        ensure!(
            name != METADATA_KEY,
            "safetensors reserves the name '{METADATA_KEY}'"
        );
        let stored_dtype = select_stored_dtype(tensor);
        if stored_dtype.is_none() {
            let fp8_name = match tensor.dtype {
                Dtype::Fp8(fp8) if fp8.format.is_ipu() => {
                    format!("{}:{}", tensor.dtype.name(), fp8.scale)
                }
                dtype => dtype.to_string(),
            };
            metadata.insert(format!("{name}{FP8_KEY_SUFFIX}"), fp8_name);
        }
        let dtype = stored_dtype.unwrap_or(StoredDtype::U8);
        let end_offset = offset + tensor.len() * dtype.bitsize() / 8;
        let info = TensorInfo {
            dtype,
            shape: tensor.shape.to_vec(),
            data_offsets: (offset, end_offset),
        };
        tensor_fields.push((name.clone(), json!(info)));
        offset = end_offset;
    }
    let mut fields = serde_json::Map::new();
    if !metadata.is_empty() {
        fields.insert(METADATA_KEY.into(), json!(metadata));
    }
    fields.extend(tensor_fields);
    let mut header = serde_json::Value::Object(fields).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    Ok(header)
}

fn find_stored_dtype(dtype: Dtype) -> Option<StoredDtype> {
    let (stored_dtype, _) = DTYPES.iter().find(|(_, other)| *other == dtype)?;
    Some(*stored_dtype)
}

/// Returns `None` for a tensor that is stored as U8, with its type in the metadata.
fn select_stored_dtype(tensor: &Tensor) -> Option<StoredDtype> {
    let is_ipu_type = matches!(tensor.dtype, Dtype::Fp8(fp8) if fp8.format.is_ipu());
    let fills_whole_bytes = (tensor.len() % 8 * tensor.dtype.get_bit_count()).is_multiple_of(8);
    if is_ipu_type || !fills_whole_bytes {
        return None;
    }
    find_stored_dtype(tensor.dtype)
}
