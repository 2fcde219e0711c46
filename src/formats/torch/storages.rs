//! The storages that a pickle refers to, whose bytes are elsewhere in the file.

use std::collections::HashMap;

use super::dtypes::{StorageType, find_storage_type};
use super::pickle::{Pickle, Value, ValueId};
use crate::base::error::{Result, invalid};
use crate::formats::object::ChecksumVerifier;
use crate::tensor::storage::Region;

/// The bytes of each storage by its key, or the reason why they cannot be read.
pub type StorageTable = HashMap<String, Result<StorageData>>;

#[derive(Clone)]
pub struct StorageData {
    pub bytes: Region,
    pub is_big_endian: bool,
    pub checksum_verifier: Option<ChecksumVerifier>,
}

/// The persistent id `("storage", class, key, device, element count[, view])`.
pub struct StorageReference<'a> {
    pub class: &'a str,
    pub storage_type: Option<StorageType>,
    pub key: String,
    /// Before PyTorch 0.4, a storage could be a view that starts at an element of another.
    pub view_offset: u64,
}

impl<'a> StorageReference<'a> {
    /// Returns `None` if `value` is no persistent id, or that of a class's source code.
    pub fn parse(pickle: &'a Pickle, value: &Value) -> Option<Self> {
        let &Value::PersistentId(id) = value else {
            return None;
        };
        let &[kind, class, key, _, _, ref view @ ..] = pickle[id].as_sequence()? else {
            return None;
        };
        if pickle[kind].as_text()? != "storage" {
            return None;
        }
        let view_offset = match view.first().and_then(|&id| pickle[id].as_sequence()) {
            Some(view_fields) => pickle[*view_fields.get(1)?].to_size()?,
            None => 0,
        };
        let class = pickle[class].as_global()?;
        Some(Self {
            class,
            storage_type: find_storage_type(class),
            key: pickle[key].format_scalar()?,
            view_offset,
        })
    }

    pub fn require(pickle: &'a Pickle, id: ValueId) -> Result<Self> {
        Self::parse(pickle, &pickle[id]).ok_or_else(|| invalid!("the storage reference is invalid"))
    }
}
