//! Lists the differences of two executables' streams, configuration and compile options.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Map, Value};

use crate::base::error::Result;
use crate::base::text::{self, quote};
use crate::compiler::options::Training;
use crate::formats::metadata::{Metadata, StreamInfo};
use crate::ir::diff::{Change, ChangeKind, format_mismatch};
use crate::tensor::storage::Region;

const STREAM_SECTIONS: [&str; 4] = ["inputs", "outputs", "infeeds", "outfeeds"];
const MAX_VALUE_WIDTH: usize = 60;

#[derive(Default)]
pub struct MetadataDiff {
    pub changes: Vec<Change>,
    /// The tensor names of the streams that changed.
    changed_names: HashSet<String>,
}

/// A stream, and the part of the metadata that lists it.
struct ListedStream<'a> {
    info: &'a StreamInfo,
    section: &'static str,
    feed_name: Option<&'a str>,
}

/// A handle may be used once in each direction.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StreamKey<'a> {
    handle: &'a str,
    is_output: bool,
}

pub fn compare_metadata(actual: &Region, expected: &Region) -> Result<MetadataDiff> {
    let mut diff = MetadataDiff::default();
    let [mut actual_fields, mut expected_fields] = match parse_objects(actual, expected)? {
        Objects::Parsed(objects) => objects,
        Objects::Identical => return Ok(diff),
        Objects::Invalid => {
            diff.changes.push(create_content_change("metadata"));
            return Ok(diff);
        }
    };
    if let (Ok(actual), Ok(expected)) = (Metadata::from_json(actual), Metadata::from_json(expected))
    {
        diff.compare_streams(&index_streams(&actual), &index_streams(&expected));
    }
    let has_stream_changes = !diff.changes.is_empty();
    for section in STREAM_SECTIONS {
        if actual_fields.remove(section) != expected_fields.remove(section) && !has_stream_changes {
            let message = "the order or the encoding of the streams differs";
            diff.changes
                .push(Change::new(ChangeKind::Config, section, message));
        }
    }
    let mut settings = compare_settings(&actual_fields, &expected_fields);
    for change in &mut settings {
        change.subject = change.subject.trim_start_matches("config.").into();
    }
    diff.changes.extend(settings);
    Ok(diff)
}

pub fn compare_options(actual: &Region, expected: &Region) -> Result<Vec<Change>> {
    Ok(match parse_objects(actual, expected)? {
        Objects::Parsed([mut actual, mut expected]) => {
            add_training_defaults(&mut actual);
            add_training_defaults(&mut expected);
            compare_settings(&actual, &expected)
        }
        Objects::Identical => Vec::new(),
        Objects::Invalid => vec![create_content_change("compile options")],
    })
}

/// An earlier payload version omits the options that were added since, and means their defaults.
fn add_training_defaults(options: &mut Map<String, Value>) {
    if let Some(Value::Object(training)) = options.get_mut("training")
        && let Ok(Value::Object(defaults)) = serde_json::to_value(Training::default())
    {
        for (key, value) in defaults {
            training.entry(key).or_insert(value);
        }
    }
}

impl MetadataDiff {
    /// Whether `change` is that of a model's input, output or weight whose stream is listed here.
    pub fn explains(&self, change: &Change) -> bool {
        use ChangeKind::{StreamAdded, StreamRemoved, StreamType};
        matches!(change.kind, StreamAdded | StreamRemoved | StreamType)
            && self.changed_names.contains(&change.subject)
    }

    fn compare_streams(
        &mut self,
        actual: &BTreeMap<StreamKey, ListedStream>,
        expected: &BTreeMap<StreamKey, ListedStream>,
    ) {
        for (key, stream) in actual {
            let Some(other) = expected.get(key) else {
                self.add_change(ChangeKind::StreamAdded, stream, stream.describe());
                continue;
            };
            let mut messages = Vec::new();
            let properties = stream.list_properties().into_iter();
            for ((noun, value), (_, other_value)) in properties.zip(other.list_properties()) {
                if value != other_value {
                    messages.push(format_mismatch(noun, value, other_value));
                }
            }
            if !messages.is_empty() {
                self.add_change(ChangeKind::StreamType, stream, messages.join("; "));
            }
        }
        for (key, stream) in expected {
            if !actual.contains_key(key) {
                self.add_change(ChangeKind::StreamRemoved, stream, stream.describe());
            }
        }
    }

    fn add_change(&mut self, kind: ChangeKind, stream: &ListedStream, message: String) {
        self.changes
            .push(Change::new(kind, &stream.info.handle, message));
        self.changed_names.insert(stream.info.name.clone());
        self.changed_names
            .extend(stream.feed_name.map(String::from));
    }
}

impl ListedStream<'_> {
    fn describe(&self) -> String {
        let (ty, _) = &self.info.shape;
        format!("{} {} of type {ty}", self.section, quote(&self.info.name))
    }

    fn list_properties(&self) -> [(&'static str, Option<String>); 6] {
        let (ty, extra_byte_count) = &self.info.shape;
        [
            ("the type", Some(ty.to_string())),
            ("the extra byte count", Some(extra_byte_count.to_string())),
            ("the name", Some(quote(&self.info.name))),
            ("the role", Some(self.info.role.name().into())),
            ("the kind", Some(self.section.into())),
            ("the feed", self.feed_name.map(quote)),
        ]
    }
}

fn index_streams(metadata: &Metadata) -> BTreeMap<StreamKey<'_>, ListedStream<'_>> {
    let mut streams = BTreeMap::new();
    for (is_output, plain_streams, feeds) in [
        (false, &metadata.inputs, &metadata.infeeds),
        (true, &metadata.outputs, &metadata.outfeeds),
    ] {
        let mut listed: Vec<_> = plain_streams.iter().map(|info| (info, None)).collect();
        for feed in feeds {
            listed.extend(
                feed.streams
                    .iter()
                    .map(|info| (info, Some(feed.name.as_str()))),
            );
        }
        for (info, feed_name) in listed {
            let section = match (is_output, feed_name) {
                (false, None) => "input",
                (false, Some(_)) => "infeed",
                (true, None) => "output",
                (true, Some(_)) => "outfeed",
            };
            let handle = &info.handle;
            streams.insert(
                StreamKey { handle, is_output },
                ListedStream {
                    info,
                    section,
                    feed_name,
                },
            );
        }
    }
    streams
}

/// The subject of each change is the setting's path, such as `training.lr`.
fn compare_settings(actual: &Map<String, Value>, expected: &Map<String, Value>) -> Vec<Change> {
    let empty = Map::new();
    let mut changes = Vec::new();
    let keys: BTreeSet<&String> = actual.keys().chain(expected.keys()).collect();
    for key in keys {
        let values = [actual.get(key), expected.get(key)];
        let objects = values.map(|value| value.map_or(Some(&empty), Value::as_object));
        if let [Some(actual), Some(expected)] = objects {
            for mut change in compare_settings(actual, expected) {
                change.subject = format!("{key}.{}", change.subject);
                changes.push(change);
            }
        } else if values[0] != values[1] {
            let [actual, expected] = values.map(|value| value.map(format_setting));
            let message = format_mismatch("the value", actual, expected);
            changes.push(Change::new(ChangeKind::Config, key, message));
        }
    }
    changes
}

fn format_setting(value: &Value) -> String {
    let json = text::to_json(value);
    if text::measure_width(&json) > MAX_VALUE_WIDTH {
        return text::fit_to_width(&json, MAX_VALUE_WIDTH);
    }
    json
}

fn create_content_change(subject: &str) -> Change {
    Change::new(
        ChangeKind::Config,
        subject,
        "the content differs, and is not a JSON object",
    )
}

enum Objects {
    Identical,
    Invalid,
    Parsed([Map<String, Value>; 2]),
}

fn parse_objects(actual: &Region, expected: &Region) -> Result<Objects> {
    if actual
        .to_byte_tensor()
        .has_same_bytes(&expected.to_byte_tensor())?
    {
        return Ok(Objects::Identical);
    }
    let documents = [actual.read_to_vec()?, expected.read_to_vec()?];
    let objects = documents.map(|bytes| serde_json::from_str(&text::decode_text(&bytes)).ok());
    Ok(match objects {
        [Some(actual), Some(expected)] => Objects::Parsed([actual, expected]),
        _ => Objects::Invalid,
    })
}
