//! One structural difference between two models or bundles.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    OpAdded,
    OpRemoved,
    OpType,
    Attribute,
    Input,
    Placement,
    Opset,
    StreamAdded,
    StreamRemoved,
    StreamType,
    Config,
    Renamed,
}

impl ChangeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::OpAdded => "op-added",
            Self::OpRemoved => "op-removed",
            Self::OpType => "op-type",
            Self::Attribute => "attribute",
            Self::Input => "input",
            Self::Placement => "placement",
            Self::Opset => "opset",
            Self::StreamAdded => "stream-added",
            Self::StreamRemoved => "stream-removed",
            Self::StreamType => "stream-type",
            Self::Config => "config",
            Self::Renamed => "renamed",
        }
    }
}

impl Serialize for ChangeKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// An op's name, a stream's handle or a setting: as in A, unless only B has it. Not escaped.
    pub subject: String,
    /// Safe to print.
    pub message: String,
}

impl Change {
    pub fn new(kind: ChangeKind, subject: &str, message: impl Into<String>) -> Self {
        Self {
            kind,
            subject: subject.into(),
            message: message.into(),
        }
    }

    /// Whether the change makes the two sides unequal, which a new name does not.
    pub fn is_difference(&self) -> bool {
        self.kind != ChangeKind::Renamed
    }
}

/// Returns text such as `axis is 1, expected 0`. A value that is `None` is absent.
pub fn format_mismatch<T: Display>(noun: &str, actual: Option<T>, expected: Option<T>) -> String {
    match (actual, expected) {
        (Some(actual), Some(expected)) => format!("{noun} is {actual}, expected {expected}"),
        (Some(actual), None) => format!("{noun} is {actual}, and absent in B"),
        (None, Some(expected)) => format!("{noun} is absent, expected {expected}"),
        (None, None) => format!("{noun} differs"),
    }
}
