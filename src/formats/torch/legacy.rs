//! Reads the layout before PyTorch 1.6: five pickles, and then each storage after its length.

use std::collections::HashMap;

use super::pickle::Pickle;
use super::storages::{StorageData, StorageReference, StorageTable};
use super::traversal::collect_tensors;
use super::unpickler::Unpickler;
use crate::base::error::{Result, ensure, invalid};
use crate::base::text::quote;
use crate::formats::context::ReadContext;
use crate::formats::failure::{ReadFailure, UnreadTensors};
use crate::tensor::storage::Region;

/// The pickled integer that `torch.serialization` calls `MAGIC_NUMBER`.
const SIGNATURE: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The magic number, the version, and a description of the writer's system.
const HEADER_PICKLE_COUNT: usize = 3;
const LENGTH_SIZE: u64 = 8;

pub fn has_signature(prefix: &[u8]) -> bool {
    match prefix {
        [0x80, 2 | 3, pickle @ ..] => pickle.starts_with(SIGNATURE),
        // Later protocols start with a frame of 13 bytes.
        [0x80, 4 | 5, 0x95, 13, 0, 0, 0, 0, 0, 0, 0, pickle @ ..] => pickle.starts_with(SIGNATURE),
        _ => false,
    }
}

pub fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    let mut unpickler = Unpickler::new(&context.region);
    for _ in 0..HEADER_PICKLE_COUNT {
        unpickler.read_pickle()?;
    }
    let contents = unpickler.read_pickle()?;
    let keys = list_keys(&unpickler.read_pickle()?)?;
    let element_sizes = list_element_sizes(&contents);

    let mut offset = unpickler.get_position();
    let mut storages = StorageTable::new();
    let mut failure = None;
    for key in keys {
        // The storages after an unreadable one cannot be located.
        let data = match failure.clone() {
            Some(error) => Err(error),
            None => read_storage(&context.region, offset, &key, &element_sizes),
        };
        match &data {
            Ok(data) => offset += LENGTH_SIZE + data.bytes.len,
            Err(error) => failure = Some(error.clone()),
        }
        storages.insert(key, data);
    }

    let mut unread = UnreadTensors::default();
    collect_tensors(&contents, &storages, None, context, &mut unread)?;
    unread.into_result()?;
    if offset < context.region.len {
        return Err(invalid!("offset {offset}: the file continues after its last storage").into());
    }
    Ok(())
}

fn list_keys(pickle: &Pickle) -> Result<Vec<String>> {
    let keys = pickle[pickle.root].as_sequence().and_then(|ids| {
        let keys = ids.iter().map(|&id| pickle[id].format_scalar());
        keys.collect()
    });
    keys.ok_or_else(|| invalid!("the list of storage keys is invalid"))
}

fn list_element_sizes(pickle: &Pickle) -> HashMap<String, u64> {
    let mut sizes = HashMap::new();
    for value in &pickle.values {
        if let Some(reference) = StorageReference::parse(pickle, value)
            && let Some(storage_type) = reference.storage_type
        {
            let size = storage_type.get_element_size();
            sizes.entry(reference.key).or_insert(size);
        }
    }
    sizes
}

fn read_storage(
    file: &Region,
    offset: u64,
    key: &str,
    element_sizes: &HashMap<String, u64>,
) -> Result<StorageData> {
    let Some(&element_size) = element_sizes.get(key) else {
        return Err(invalid!("storage {} has an unknown type", quote(key)));
    };
    let length_bytes = file.get_subregion(offset, LENGTH_SIZE).read_to_vec()?;
    let length = length_bytes.try_into().map_or(u64::MAX, u64::from_le_bytes);
    let size = length.saturating_mul(element_size);
    let bytes = file.get_subregion(offset + LENGTH_SIZE, size);
    ensure!(
        bytes.len == size,
        "offset {offset}: the file is truncated in storage {}",
        quote(key)
    );
    Ok(StorageData {
        bytes,
        is_big_endian: false,
        checksum_verifier: None,
    })
}
