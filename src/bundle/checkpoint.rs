//! Checkpoints: `ckpt.json`, and the `checkpointClear` tensor of a verified bundle.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;

use super::contents::Bundle;
use super::files;
use super::names::parse_iteration;
pub use super::names::{POSITIONS_FILE, is_positions_file};
use super::streams::Direction;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::formats::json::UniqueFields;
use crate::formats::{NamedTensor, Role};
use crate::tensor::storage::InputFile;
use crate::tensor::{Dtype, Scalar, Shape, Tensor};

pub const WEIGHTS_FILE: &str = "parameters.bin";
pub const COUNTS_FILE: &str = "checkpoint.bin";
pub const COUNTS_TENSOR: &str = "checkpointClear";
const MAX_POSITIONS_FILE_SIZE: u64 = 16 << 20;
const FORMAT_HINT: &str = r#"A checkpoint looks like {"infeeds":{"<handle>":<next element>}}"#;

/// Finds the file called `name`, in any letter case, in `directory`.
pub fn find_file(directory: &Path, name: &str) -> Option<PathBuf> {
    let exact_path = directory.join(name);
    if exact_path.exists() {
        return Some(exact_path);
    }
    let mut paths = files::list_directory(directory).ok()?.into_iter();
    paths.find(|path| {
        path.file_name()
            .is_some_and(|actual| actual.eq_ignore_ascii_case(name))
    })
}

#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub source: PathBuf,
    /// The iteration after which it was saved, if its directory is numbered.
    pub iteration: Option<u64>,
    /// The next element of each infeed stream, by handle, as the file states it.
    pub positions: BTreeMap<String, i64>,
    /// For a verified bundle: one replica's transfers so far, per name in `checkpoint.feeds`.
    pub counts: Vec<i64>,
    /// Whether `positions` is derived from `counts`.
    pub is_verified: bool,
}

#[derive(serde::Deserialize)]
struct PositionsDocument<'a> {
    #[serde(borrow)]
    infeeds: Option<UniqueFields<&'a RawValue>>,
}

fn parse_json<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| invalid!("{}. {FORMAT_HINT}", text::escape(&error.to_string())))
}

fn parse_integer(json: &str) -> Option<i64> {
    if matches!(json, "true" | "false") {
        return None;
    }
    let scalar: Scalar = json.parse().ok()?;
    scalar.to_integer()?.try_into().ok()
}

fn parse_positions(json: &str) -> Result<BTreeMap<String, i64>> {
    let mut positions = BTreeMap::new();
    let Some(UniqueFields::<&RawValue>(fields)) = parse_json(json)? else {
        return Ok(positions);
    };
    ensure!(
        fields.is_empty() || fields.iter().any(|(name, _)| name == "infeeds"),
        "the file has {} but no 'infeeds'. {FORMAT_HINT}",
        quote(&fields[0].0)
    );
    let document: PositionsDocument = parse_json(json)?;
    let Some(UniqueFields(infeeds)) = document.infeeds else {
        return Ok(positions);
    };
    for (handle, value) in infeeds {
        let Some(index) = parse_integer(value.get()) else {
            return Err(invalid!(
                "the position of {} is {}, and must be a whole number, without quotes",
                quote(&handle),
                text::fit_to_width(&text::escape(value.get()), 40).trim_end()
            ));
        };
        positions.insert(handle, index);
    }
    Ok(positions)
}

/// Converts each feed's transfer count to the next element of its infeed streams.
fn derive_positions(bundle: &Bundle, counts: &[i64]) -> BTreeMap<String, i64> {
    let mut positions = BTreeMap::new();
    for (feed_index, &count) in bundle.resolve_counted_feeds().into_iter().zip(counts) {
        let Some(feed_index) = feed_index else {
            continue;
        };
        let feed = &bundle.feeds[feed_index];
        if feed.direction != Direction::In {
            continue;
        }
        for stream_id in feed.streams.clone() {
            let mut index = i128::from(count) * bundle.replica_count() as i128;
            if count > 0
                && let Some(length @ 1..) = bundle.get_feed_length(stream_id)
            {
                index %= length as i128;
            }
            let index = index.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            positions.insert(bundle.streams[stream_id].handle.0.clone(), index);
        }
    }
    positions
}

impl Checkpoint {
    /// Reads a `ckpt.json`, or a container with `checkpointClear`.
    pub fn read(path: &Path, bundle: &Bundle) -> Result<Self> {
        let mut checkpoint = if crate::formats::get_extension(path) == "bin" {
            Self::read_counts_file(path, bundle)?.ok_or_else(|| {
                invalid!(
                    "{}: the file has no {COUNTS_TENSOR} tensor for this bundle. \
                     Name a ckpt.json or its directory",
                    text::format_path(path)
                )
            })?
        } else {
            Self::read_positions_file(path, bundle)?
        };
        checkpoint.iteration = path.parent().and_then(parse_iteration);
        Ok(checkpoint)
    }

    fn read_counts_file(path: &Path, bundle: &Bundle) -> Result<Option<Self>> {
        let container = Bundle::open(&[path.into()], None)?.require_readable()?;
        Self::from_counts_tensor(&container, bundle)
    }

    /// Adds the counts of the adjacent `checkpoint.bin` if they imply the same positions.
    fn read_positions_file(path: &Path, bundle: &Bundle) -> Result<Self> {
        let file = InputFile::open(path)?;
        ensure!(
            file.len() <= MAX_POSITIONS_FILE_SIZE,
            "{}: the file is too large to be a checkpoint",
            text::format_path(path)
        );
        let bytes = file.to_region().read_to_vec()?;
        let positions = parse_positions(&text::decode_text(&bytes)).with_path(path)?;
        let mut checkpoint = Self {
            source: path.into(),
            positions,
            ..Self::default()
        };
        let counts_path = path.with_file_name(COUNTS_FILE);
        if bundle.is_verified
            && counts_path.exists()
            && let Some(verified) = Self::read_counts_file(&counts_path, bundle)?
            && verified.positions == checkpoint.positions
        {
            checkpoint.counts = verified.counts;
        }
        Ok(checkpoint)
    }

    /// Reads the checkpoint of `bundle` from the `checkpointClear` tensor in `container`, if any.
    pub fn from_counts_tensor(container: &Bundle, bundle: &Bundle) -> Result<Option<Self>> {
        let feed_count = bundle.counted_feeds.len();
        if feed_count == 0 {
            return Ok(None);
        }
        let Some(entry) = container
            .entries
            .iter()
            .rfind(|entry| entry.data.name == COUNTS_TENSOR)
        else {
            return Ok(None);
        };
        let source = container.files[entry.file].path.clone();
        let tensor = &entry.data.tensor;
        // Each 64-bit count is stored as two S32 values.
        ensure!(
            tensor.dtype == Dtype::S32 && tensor.len() == 2 * feed_count,
            "{}: {COUNTS_TENSOR} is {}, but the {feed_count} feeds in checkpoint.feeds \
             take S32 [{}]",
            text::format_path(&source),
            tensor.get_type(),
            2 * feed_count
        );
        let mut bytes = vec![0; 8 * feed_count];
        tensor.read_bytes(0, &mut bytes).with_path(&source)?;
        let (words, _) = bytes.as_chunks();
        let counts: Vec<i64> = words.iter().copied().map(i64::from_le_bytes).collect();
        Ok(Some(Self {
            source,
            iteration: None,
            positions: derive_positions(bundle, &counts),
            counts,
            is_verified: true,
        }))
    }

    pub fn directory(&self) -> &Path {
        crate::formats::output::get_parent_directory(&self.source)
    }
}

impl Bundle {
    /// Returns the feed index for each name in `checkpoint.feeds`.
    /// Of an infeed and an outfeed with one name, the infeed comes first.
    pub fn resolve_counted_feeds(&self) -> Vec<Option<usize>> {
        let mut indices_by_name = HashMap::<&str, Vec<usize>>::new();
        for (feed_index, feed) in self.feeds.iter().enumerate().rev() {
            indices_by_name
                .entry(&feed.name)
                .or_default()
                .push(feed_index);
        }
        self.counted_feeds
            .iter()
            .map(|name| indices_by_name.get_mut(name.as_str())?.pop())
            .collect()
    }
}

/// The text of a `ckpt.json`, as the SDK writes it.
pub fn format_positions_json(positions: &BTreeMap<&str, usize>) -> String {
    if positions.is_empty() {
        "null".into()
    } else {
        format!("{{\"infeeds\":{}}}", text::to_json(positions))
    }
}

/// Creates the `checkpointClear` tensor of a verified checkpoint.
pub fn create_counts_tensor(counts: &[i64]) -> NamedTensor {
    let bytes = counts
        .iter()
        .flat_map(|count| count.to_le_bytes())
        .collect();
    let tensor = Tensor::from_bytes(Dtype::S32, Shape::new_unchecked(&[2 * counts.len()]), bytes);
    NamedTensor {
        handle: "checkpointOutClear".into(),
        role: Role::OutputData,
        ..NamedTensor::new(COUNTS_TENSOR, tensor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_accepts_reformatted_json_and_rejects_malformed_positions() {
        let expected = BTreeMap::from([("a".to_owned(), 2), ("b".to_owned(), 3)]);
        assert_eq!(
            parse_positions("{ \"note\": \"x\",\r\n\"infeeds\" : {\"b\": 3.0,\t\"a\": 2} }\r\n")
                .unwrap(),
            expected
        );
        assert!(parse_positions("null").unwrap().is_empty());
        for malformed in [
            "",
            r#"{"infeeds":{"a":1,"a":2}}"#,
            r#"{"Infeeds":{"a":1}}"#,
            r#"{"infeeds":{"a":"1"}}"#,
            r#"{"infeeds":{"a":1.5}}"#,
            r#"{"infeeds":{"a":1},"infeeds":{}}"#,
            r#"{"infeeds":[1]}"#,
        ] {
            assert!(parse_positions(malformed).is_err(), "{malformed}");
        }
    }
}
