//! The reason why a move ended.

use serde::Serialize;

use super::expression::ConditionHit;
use super::nan::NonFinite;
use super::reference::Divergence;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StopReason {
    #[default]
    Step,
    Breakpoint,
    Nan,
    Wrap,
    Finished,
}

#[derive(Clone, Default, Serialize)]
pub struct Stop {
    pub reason: StopReason,
    #[serde(rename = "breakpoint", skip_serializing_if = "Option::is_none")]
    pub breakpoint_number: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<Box<ConditionHit>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nan: Option<Box<NonFinite>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Box<Divergence>>,
    #[serde(rename = "interrupted", skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
}

impl Stop {
    /// Returns `None` for a move that simply completed.
    pub fn format_title(&self) -> Option<String> {
        let title = match self.reason {
            StopReason::Step if self.is_interrupted => "interrupted",
            StopReason::Step => return None,
            StopReason::Breakpoint => match self.breakpoint_number {
                Some(number) => return Some(format!("breakpoint {number}")),
                None => "first divergence",
            },
            StopReason::Nan => match &self.nan {
                Some(non_finite) if non_finite.value.to_f64().is_infinite() => "infinity",
                Some(non_finite) if non_finite.is_saturated() => "F16 overflow",
                _ => "NaN",
            },
            StopReason::Wrap => "the feed wrapped",
            StopReason::Finished => "finished",
        };
        Some(title.into())
    }

    pub fn format_details(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(hit) = &self.condition {
            lines.extend(hit.format_lines());
        }
        if let Some(non_finite) = &self.nan {
            lines.extend(non_finite.format_lines());
        }
        if let Some(divergence) = &self.divergence {
            lines.extend(divergence.format_lines());
        }
        lines
    }
}
