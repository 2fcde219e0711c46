//! The result of comparing one tensor, position, program or file.

use serde::Serialize;

use crate::ir::diff::Change;
use crate::tensor::analysis::compare::Comparison;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Equal,
    Close,
    NotComparable,
    OnlyA,
    OnlyB,
    #[serde(rename = "shape")]
    ShapeMismatch,
    Different,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Equal => "equal",
            Self::Close => "close",
            Self::NotComparable => "not-comparable",
            Self::OnlyA => "only-a",
            Self::OnlyB => "only-b",
            Self::ShapeMismatch => "shape",
            Self::Different => "different",
        }
    }

    pub fn is_difference(self) -> bool {
        self > Self::NotComparable
    }

    /// `NotComparable` is neither a difference nor a match.
    pub fn is_match(self) -> bool {
        self <= Self::Close
    }
}

/// The kind of item that an [`Outcome`] describes.
#[derive(Clone, Copy, PartialEq)]
pub enum ItemKind {
    Tensor,
    Position,
    /// A model's structure, or an executable.
    Program,
    File,
    /// An iteration that only one run saved.
    Iteration,
}

#[derive(Clone, Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub kind: ItemKind,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iteration: Option<u64>,
    pub status: Status,
    #[serde(flatten)]
    pub comparison: Comparison,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// For a program. The report takes them.
    #[serde(skip)]
    pub changes: Vec<Change>,
}

impl Outcome {
    pub(super) fn new(kind: ItemKind, name: &str, status: Status, note: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            iteration: None,
            status,
            comparison: Comparison::default(),
            note: note.into(),
            changes: Vec::new(),
        }
    }
}
