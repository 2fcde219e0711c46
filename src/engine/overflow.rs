//! Reports the F16 overflow mode of a run, and how many values overflowed.

use serde::Serialize;

use super::instance::Engine;
use super::state::State;
use crate::base::text;
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ops::F16Overflow;
use crate::tensor::Dtype;

#[derive(Clone, Copy, Serialize)]
pub struct OverflowSummary {
    #[serde(rename = "f16_overflow")]
    mode: F16Overflow,
    #[serde(rename = "overflowed")]
    overflow_count: u64,
    #[serde(rename = "saturated")]
    saturation_count: u64,
}

impl OverflowSummary {
    /// Returns the mode and any count, short enough for the title of a pane.
    pub fn format_label(&self) -> String {
        match self.overflow_count {
            0 => format!("F16 {}", self.mode),
            count => format!("F16 {} ×{count}", self.mode),
        }
    }

    pub fn describe(&self) -> String {
        let verb = match self.mode {
            F16Overflow::Saturate => "saturated",
            F16Overflow::Infinity | F16Overflow::Nan => "overflowed",
        };
        let count = text::format_count(self.overflow_count, "value");
        format!("F16 overflow: {}; {count} {verb}", self.mode)
    }
}

pub(super) fn has_f16_output(graph: &Graph) -> bool {
    let output_ids = graph.ops.iter().flat_map(Op::iter_outputs);
    let mut types = output_ids.filter_map(|tensor_id| graph[tensor_id].ty.as_ref());
    types.any(|ty| ty.dtype == Dtype::F16)
}

impl Engine {
    /// Returns `None` if the mode has no effect, because no F16 value is computed.
    pub fn summarize_overflows(&self, state: &State) -> Option<OverflowSummary> {
        let is_requested = self.is_computed && self.workspace.options.f16_overflow.is_some();
        let overflow_count = state.overflow_count;
        if !self.computes_f16 && !is_requested && overflow_count == 0 {
            return None;
        }
        let mode = self.workspace.get_f16_overflow();
        let saturates = mode == F16Overflow::Saturate;
        Some(OverflowSummary {
            mode,
            overflow_count,
            saturation_count: if saturates { overflow_count } else { 0 },
        })
    }
}
