//! The viewer's input: a tensor with its labels and its identity.

use std::path::PathBuf;

use crate::base::ids::EntryId;
use crate::base::text;
use crate::engine::inspect::{Inspection, InspectionTarget};
use crate::tensor::{Shape, Tensor};
use crate::tui::context::FixedTensor;
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::Focus;

/// Identifies a set of values in the keys of jobs.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum SourceId {
    Entry(EntryId),
    Engine {
        revision: u64,
        target: InspectionTarget,
    },
    /// With a serial number.
    Fixed(u64),
    Difference {
        source: Box<SourceId>,
        reference_path: PathBuf,
    },
}

/// The text that the viewer shows instead of values.
#[derive(Clone)]
pub enum Placeholder {
    Notice(String),
    Error(String),
}

#[derive(Clone)]
pub struct TensorSource {
    pub id: SourceId,
    pub name: String,
    pub type_label: String,
    pub tensor: Result<Tensor, Placeholder>,
    /// Whether the first axis counts the elements of a feed.
    pub is_feed: bool,
    /// Shown at the right of the pane's border.
    pub note: String,
}

impl TensorSource {
    pub fn from_fixed(id: SourceId, fixed: FixedTensor) -> Self {
        Self {
            id,
            name: fixed.name,
            type_label: fixed.tensor.get_type().to_string(),
            tensor: Ok(fixed.tensor),
            is_feed: false,
            note: fixed.note,
        }
    }

    pub fn from_inspection(id: SourceId, inspection: Inspection) -> Self {
        let name = inspection.format_label();
        let type_label = text::join(&inspection.ty, "");
        match inspection.tensor {
            Some(tensor) => Self {
                id,
                name,
                type_label,
                tensor: Ok(tensor),
                is_feed: false,
                note: inspection.note,
            },
            None => {
                let placeholder = Placeholder::Notice(format_sentence(&inspection.note));
                Self {
                    name,
                    type_label,
                    ..Self::from_placeholder(id, placeholder)
                }
            }
        }
    }

    /// Reads `target` in the replica that `snapshot` has selected.
    pub fn from_snapshot(snapshot: &Snapshot, target: InspectionTarget) -> Self {
        let id = SourceId::Engine {
            revision: snapshot.revision,
            target,
        };
        let engine = &snapshot.engine;
        match engine.inspect_value(&snapshot.state, target, snapshot.replica) {
            Ok(inspection) => Self::from_inspection(id, inspection),
            Err(error) => Self::from_placeholder(id, Placeholder::Error(error.to_string())),
        }
    }

    fn from_placeholder(id: SourceId, placeholder: Placeholder) -> Self {
        Self {
            id,
            name: String::new(),
            type_label: String::new(),
            tensor: Err(placeholder),
            is_feed: false,
            note: String::new(),
        }
    }

    pub(super) fn get_shape(&self) -> Option<&Shape> {
        Some(&self.tensor.as_ref().ok()?.shape)
    }
}

fn format_sentence(phrase: &str) -> String {
    let (initial, remainder) = phrase.split_at(phrase.ceil_char_boundary(1));
    format!("{}{remainder}.", initial.to_uppercase())
}

/// A source's non-empty tensor, as the drawing functions receive it.
#[derive(Clone, Copy)]
pub struct VisibleTensor<'a> {
    pub id: &'a SourceId,
    pub tensor: &'a Tensor,
    pub focus: Focus,
}

impl VisibleTensor<'_> {
    pub fn is_focused(self) -> bool {
        self.focus == Focus::Focused
    }
}
