//! The JSON that describes an executable's streams.
//!
//! Fields are declared in the sorted order in which the SDK writes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::role::Role;
use crate::base::error::{Result, ensure, invalid};
use crate::base::text;
use crate::tensor::storage::Region;
use crate::tensor::{TensorType, check_allocation};

const MAX_JSON_SIZE: u64 = 128 << 20;
pub const MAX_REPLICAS: usize = 4096;
pub const MAX_IPUS: usize = 1 << 16;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointInfo>,
    pub config: Config,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub infeeds: Vec<FeedInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<StreamInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outfeeds: Vec<FeedInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<StreamInfo>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub verification_info: BTreeMap<String, VerificationKey>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckpointInfo {
    pub feeds: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub device_options: BTreeMap<String, serde_json::Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub engine_options: BTreeMap<String, serde_json::Value>,
    pub num_ipus: usize,
    pub random_number_seed_handle: String,
    pub replication_count: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            device_options: BTreeMap::new(),
            engine_options: BTreeMap::new(),
            num_ipus: 1,
            random_number_seed_handle: String::new(),
            replication_count: 1,
        }
    }
}

/// Identifies the key with which a verified stream is encrypted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VerificationKey {
    pub id: i64,
    pub key: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FeedInfo {
    pub name: String,
    pub streams: Vec<StreamInfo>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StreamInfo {
    pub handle: String,
    pub name: String,
    #[serde(with = "shape_info")]
    pub shape: (TensorType, u64),
    #[serde(rename = "type", default)]
    pub role: Role,
}

/// Serializes an element type, and the number of extra bytes that follow each element.
mod shape_info {
    use std::borrow::Cow;

    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::tensor::{Shape, TensorType};

    #[derive(Serialize, Deserialize)]
    struct StoredShape<'a> {
        #[serde(borrow)]
        data_type: Cow<'a, str>,
        #[serde(default)]
        metadata: u32,
        #[serde(default)]
        shape: Vec<usize>,
    }

    pub fn serialize<S: Serializer>(
        (element_type, extra_byte_count): &(TensorType, u64),
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        StoredShape {
            data_type: element_type.dtype.name().into(),
            metadata: *extra_byte_count as u32,
            shape: element_type.shape.to_vec(),
        }
        .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<(TensorType, u64), D::Error> {
        let stored = StoredShape::deserialize(deserializer)?;
        let dtype = stored.data_type.parse().map_err(D::Error::custom)?;
        let shape = Shape::new(&stored.shape).map_err(D::Error::custom)?;
        Ok((TensorType::new(dtype, shape), stored.metadata.into()))
    }
}

fn read_json_bytes(json: &Region) -> Result<Vec<u8>> {
    ensure!(
        json.len <= MAX_JSON_SIZE,
        "the metadata has {}, over the limit of {}",
        text::format_bytes(json.len),
        text::format_bytes(MAX_JSON_SIZE)
    );
    // The parsed streams take several times the size of the text.
    check_allocation(4 * json.len)?;
    json.read_to_vec()
}

impl Metadata {
    pub fn from_json(json: &Region) -> Result<Self> {
        let bytes = read_json_bytes(json)?;
        let metadata: Self = serde_json::from_str(&text::decode_text(&bytes)).map_err(|error| {
            let cause = error.to_string();
            invalid!("the metadata is damaged: {}", text::escape(&cause))
        })?;
        let replica_count = metadata.config.replication_count;
        let ipu_count = metadata.config.num_ipus;
        ensure!(
            (1..=MAX_REPLICAS).contains(&replica_count),
            "replication_count is {replica_count}, and must be from 1 to {MAX_REPLICAS}"
        );
        ensure!(
            ipu_count <= MAX_IPUS,
            "num_ipus is {ipu_count}, over the limit of {MAX_IPUS}"
        );
        for feed in metadata.infeeds.iter().chain(&metadata.outfeeds) {
            ensure!(
                !feed.streams.is_empty(),
                "the feed {} has no streams",
                text::quote(&feed.name)
            );
        }
        Ok(metadata)
    }

    /// Reads the key ids, which only the sidecar copy of the metadata has.
    pub fn read_keys(json: &Region) -> Result<BTreeMap<String, VerificationKey>> {
        if !text::decode_text(&read_json_bytes(json)?).contains("\"verification_info\"") {
            return Ok(BTreeMap::new());
        }
        Ok(Self::from_json(json)?.verification_info)
    }

    pub fn to_json(&self) -> Result<Region> {
        let bytes = serde_json::to_vec(self).map_err(std::io::Error::from)?;
        Ok(Region::from_bytes(bytes))
    }
}
