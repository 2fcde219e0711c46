//! The description of a NaN, an infinity or an F16 overflow, and of its cause.

use serde::Serialize;

use crate::base::error::Result;
use crate::base::ids::ReplicaId;
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::tensor::{Scalar, Tensor};

fn format_element(name: &str, coordinates: &[usize], value: Scalar) -> String {
    let coordinates = text::join(coordinates, ",");
    format!(
        "{}[{coordinates}] = {}",
        text::escape(name),
        value.format_significant(7)
    )
}

/// An op inside an If or a Loop.
#[derive(Clone, Debug, Serialize)]
pub struct SubgraphFrame {
    /// The attribute of the enclosing op that holds the subgraph.
    pub attribute: &'static str,
    pub loop_iteration: Option<i64>,
    pub op: String,
    pub op_type: String,
}

impl SubgraphFrame {
    fn describe(&self) -> String {
        let iteration = match self.loop_iteration {
            Some(iteration) => format!(", loop iteration {iteration}"),
            None => String::new(),
        };
        format!(
            "in {}{iteration}: op {} ({})",
            self.attribute,
            quote(&self.op),
            text::escape(&self.op_type)
        )
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Operand {
    pub name: String,
    /// The element that went into the result, or else the input's first non-finite one.
    pub coordinates: Option<Vec<usize>>,
    pub value: Option<Scalar>,
    /// The range of all its values.
    pub range: String,
}

impl Operand {
    fn describe(&self) -> String {
        if let Some(coordinates) = &self.coordinates
            && let Some(value) = self.value
        {
            let element = format_element(&self.name, coordinates, value);
            return format!("input {element} (all: {})", self.range);
        }
        format!("input {}: {}", text::escape(&self.name), self.range)
    }
}

#[derive(Clone, Serialize)]
pub struct NonFinite {
    pub tensor: String,
    pub replica: ReplicaId,
    pub coordinates: Vec<usize>,
    pub value: Scalar,
    #[serde(rename = "nan")]
    pub nan_count: u64,
    #[serde(rename = "inf")]
    pub infinity_count: u64,
    #[serde(rename = "f16_overflow")]
    pub is_f16_overflow: bool,
    /// The number of F16 results that overflowed in the step, on all replicas.
    #[serde(rename = "overflowed")]
    pub overflow_count: u64,
    /// The result before it was rounded to its dtype, if only that rounding overflowed.
    pub unrounded: Option<f64>,
    /// Whether an input had it already.
    #[serde(rename = "inherited")]
    pub is_inherited: bool,
    pub inputs: Vec<Operand>,
    /// The path to the op, outermost first, if it is inside an If or a Loop.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subgraphs: Vec<SubgraphFrame>,
    /// All values of `tensor`. The engine does not retain those of a subgraph.
    #[serde(skip)]
    pub values: Tensor,
    #[serde(skip)]
    pub index: usize,
}

impl NonFinite {
    /// Describes the value at the flat `index` of `tensor`, without a cause.
    pub(super) fn new(
        name: &str,
        tensor: &Tensor,
        index: usize,
        replica: ReplicaId,
    ) -> Result<Self> {
        let stats = tensor.compute_range_stats(&Progress::default())?;
        Ok(Self {
            tensor: name.into(),
            replica,
            coordinates: tensor.shape.compute_coordinates(index),
            value: tensor.read_scalar(index)?,
            nan_count: stats.nan_count,
            infinity_count: stats.infinite_count,
            is_f16_overflow: false,
            overflow_count: 0,
            unrounded: None,
            is_inherited: false,
            inputs: Vec::new(),
            subgraphs: Vec::new(),
            values: tensor.clone(),
            index,
        })
    }

    /// Returns the flat index of the value, if it is in an output of the latest op.
    pub fn get_output_index(&self) -> Option<usize> {
        self.subgraphs.is_empty().then_some(self.index)
    }

    pub fn is_saturated(&self) -> bool {
        self.value.to_f64().is_finite()
    }

    fn describe_counts(&self) -> String {
        if self.is_saturated() {
            format!("{} saturated", self.overflow_count)
        } else {
            format!("{} NaN, {} inf", self.nan_count, self.infinity_count)
        }
    }

    fn describe_cause(&self) -> String {
        match self.unrounded.map(text::format_number) {
            Some(result) if self.is_f16_overflow => {
                format!("F16 overflow: the result was {result}, and F16 ends at 65504")
            }
            Some(result) => format!("overflow: the result was {result} before rounding"),
            None if self.is_f16_overflow => {
                "F16 overflow: the result exceeded even F32, and F16 ends at 65504".into()
            }
            None if self.inputs.is_empty() => "it is in the data that was transferred".into(),
            None if self.is_inherited => {
                "it came in through an input; `restart` finds where it began".into()
            }
            None => "it arose in this op".into(),
        }
    }

    pub fn format_lines(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.subgraphs.iter().map(SubgraphFrame::describe).collect();
        lines.push(format!(
            "{} ({} in all): {}",
            format_element(&self.tensor, &self.coordinates, self.value),
            self.describe_counts(),
            self.describe_cause()
        ));
        lines.extend(self.inputs.iter().map(Operand::describe));
        lines
    }
}
