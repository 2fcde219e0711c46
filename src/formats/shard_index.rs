//! Reads `*.safetensors.index.json` and `*.bin.index.json`, which list the shard of each tensor.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::context::{ReadContext, is_descendant_path};
use super::definition::{Detection, FormatDefinition, Probe};
use super::failure::ReadFailure;
use crate::base::error::{Result, ensure, invalid};
use crate::base::text;

pub(super) const FORMAT: FormatDefinition = FormatDefinition {
    is_shard_index: true,
    ..FormatDefinition::new("shard index", detect_file_name, read_file)
};

const MAX_FILE_SIZE: u64 = 100_000_000;

/// The tensor names by the path of their shard.
pub type ShardIndex = BTreeMap<PathBuf, Vec<String>>;

#[derive(Deserialize)]
struct IndexDocument {
    weight_map: BTreeMap<String, PathBuf>,
}

fn detect_file_name(probe: &Probe) -> Detection {
    let name = text::format_file_name(probe.path).to_lowercase();
    let is_index = name.contains(".safetensors.index.") || name.contains(".bin.index.");
    Detection::from_signature(is_index && name.ends_with(".json"))
}

fn read_file(context: &mut ReadContext) -> Result<(), ReadFailure> {
    context.shards = parse_index(context)?;
    Ok(())
}

fn parse_index(context: &ReadContext) -> Result<ShardIndex> {
    let file_size = context.region.len;
    ensure!(
        file_size <= MAX_FILE_SIZE,
        "the shard index has {file_size} bytes, over the limit of {MAX_FILE_SIZE}"
    );
    let bytes = context.region.read_to_vec()?;
    let document: IndexDocument = serde_json::from_str(&text::decode_text(&bytes))
        .map_err(|error| invalid!("invalid shard index: {}", text::escape(&error.to_string())))?;
    let mut index = ShardIndex::new();
    for (tensor_name, shard) in document.weight_map {
        ensure!(
            is_descendant_path(&shard),
            "shard {} is outside the directory of the index",
            text::format_path(&shard)
        );
        let relative_path = shard.strip_prefix(".").unwrap_or(&shard);
        let shard_path = context.path.with_file_name(relative_path);
        index.entry(shard_path).or_default().push(tensor_name);
    }
    Ok(index)
}
