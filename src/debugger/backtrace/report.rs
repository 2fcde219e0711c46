//! The result of a backtrace, as data and as text.

use serde::Serialize;

use crate::base::ids::ReplicaId;
use crate::base::text;
use crate::tensor::{Array, Scalar};

/// What the last frame of a backtrace is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Feed,
    /// Input data that is the same for every batch.
    Input,
    Weight,
    Constant,
    /// A value that `set` wrote.
    Edit,
    /// A value that its op created from no input element, such as padding.
    Generated,
    /// The output of an op whose elements cannot be mapped exactly.
    Unknown,
}

/// One element on the path.
#[derive(Clone, Serialize)]
pub struct Frame {
    pub tensor: String,
    pub coordinates: Vec<usize>,
    pub value: Scalar,
    /// The name of the op that produced the tensor.
    pub op: Option<String>,
    pub op_type: Option<String>,
    /// Absent for a tensor that belongs to no batch, such as a weight.
    pub iteration: Option<u64>,
    pub batch: Option<usize>,
    pub replica: Option<ReplicaId>,
    /// The index of the element in its feed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<u64>,
    /// Where the value comes from, if that is not the next frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The whole tensor, as it was then.
    #[serde(skip)]
    pub array: Array,
    #[serde(skip)]
    pub element_index: usize,
}

impl Frame {
    pub(super) fn new(tensor_name: &str, array: Array, element_index: usize) -> Self {
        Self {
            tensor: tensor_name.into(),
            coordinates: array.ty().shape.compute_coordinates(element_index),
            value: array.get_scalar(element_index),
            op: None,
            op_type: None,
            iteration: None,
            batch: None,
            replica: None,
            element: None,
            note: None,
            array,
            element_index,
        }
    }

    /// Returns text such as `logits[2,5]`, or only the name of a scalar.
    pub fn format_element(&self) -> String {
        if self.coordinates.is_empty() {
            return text::escape(&self.tensor).to_string();
        }
        let shape = &self.array.ty().shape;
        shape.format_element(&self.tensor, self.element_index)
    }

    pub fn format_value(&self) -> String {
        self.value.format_significant(5)
    }

    /// Returns the op's type, its name if that is not the tensor's, and the note.
    pub fn format_source(&self) -> String {
        let mut parts = Vec::new();
        if let Some(op_type) = &self.op_type {
            let mut label = text::escape(op_type).to_string();
            if let Some(name) = &self.op
                && *name != self.tensor
            {
                label += &format!(" {}", text::quote(name));
            }
            parts.push(label);
        }
        parts.extend(self.note.clone());
        parts.join(": ")
    }
}

#[derive(Clone, Serialize)]
pub struct Backtrace {
    /// From the selected element backwards. There is at least one.
    pub frames: Vec<Frame>,
    pub origin: Origin,
    #[serde(skip)]
    pub(super) has_replicas: bool,
}

impl Backtrace {
    /// Returns the iteration, batch and replica of a frame, if it belongs to a batch.
    pub fn format_location(&self, frame: &Frame) -> Option<String> {
        let mut location = format!("iteration {}, batch {}", frame.iteration?, frame.batch?);
        if self.has_replicas {
            location += &format!(", replica {}", frame.replica?);
        }
        Some(location)
    }

    /// Returns one aligned line per frame, under a heading wherever the batch or replica changes.
    pub fn to_text(&self) -> String {
        let mut element_width = 0;
        let mut value_width = 0;
        for frame in &self.frames {
            element_width = element_width.max(frame.format_element().chars().count());
            value_width = value_width.max(frame.format_value().len());
        }
        let number_width = self.frames.len().saturating_sub(1).to_string().len();
        let mut lines = Vec::new();
        let mut current_location = None;
        for (number, frame) in self.frames.iter().enumerate() {
            if let Some(location) = self.format_location(frame)
                && current_location.as_ref() != Some(&location)
            {
                lines.push(location.clone());
                current_location = Some(location);
            }
            lines.push(format!(
                "  #{number:<number_width$}  {:<element_width$} = {:>value_width$}  {}",
                frame.format_element(),
                frame.format_value(),
                frame.format_source()
            ));
        }
        lines.join("\n")
    }
}
