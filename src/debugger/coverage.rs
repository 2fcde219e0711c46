//! What `--against` has compared and omitted so far, and the verdict that follows from it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::base::text::{self, quote};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CoverageStatus {
    Diverged,
    NothingCompared,
    /// All compared tensors match, but others were omitted.
    Incomplete,
    /// All tensors match, but the run has not finished.
    EqualSoFar,
    Equal,
}

impl CoverageStatus {
    pub fn label(self) -> &'static str {
        match self {
            Self::Diverged => "diverged",
            Self::NothingCompared => "nothing compared",
            Self::Incomplete => "comparison incomplete",
            Self::EqualSoFar => "equal so far",
            Self::Equal => "no divergence",
        }
    }
}

/// Each event is recorded with its step count, so that going back can discard it.
#[derive(Default)]
pub(super) struct Coverage {
    output_steps: Vec<u64>,
    weight_steps: Vec<u64>,
    first_divergence_step: Option<u64>,
    /// The description of each omission, and its first step.
    omissions: BTreeMap<String, u64>,
}

impl Coverage {
    pub fn record_output(&mut self, step: u64) {
        self.output_steps.push(step);
    }

    pub fn record_weight(&mut self, step: u64) {
        self.weight_steps.push(step);
    }

    pub fn record_divergence(&mut self, step: u64) {
        self.first_divergence_step.get_or_insert(step);
    }

    pub fn record_omission(&mut self, step: u64, description: String) {
        self.omissions.entry(description).or_insert(step);
    }

    pub fn record_missing(&mut self, step: u64, name: &str) {
        let name = quote(name);
        let description =
            format!("{name} is missing or unreadable in the other run, and was not compared");
        self.record_omission(step, description);
    }

    pub fn record_not_computed(&mut self, step: u64, name: &str) {
        let name = quote(name);
        let description = format!("{name} is not computed in this run, and was not compared");
        self.record_omission(step, description);
    }

    pub fn discard_after(&mut self, last_step: u64) {
        for steps in [&mut self.output_steps, &mut self.weight_steps] {
            steps.truncate(steps.partition_point(|&step| step <= last_step));
        }
        self.first_divergence_step.take_if(|step| *step > last_step);
        self.omissions.retain(|_, step| *step <= last_step);
    }

    /// `final_omission` is not recorded, because extending the run removes it.
    pub fn create_summary(
        &self,
        is_finished: bool,
        final_omission: Option<String>,
    ) -> ComparisonSummary {
        let mut not_compared: Vec<String> = self.omissions.keys().cloned().collect();
        if let Some(description) = final_omission {
            not_compared.push(description);
        }
        let verdict = if self.first_divergence_step.is_some() {
            CoverageStatus::Diverged
        } else if self.output_steps.is_empty() && self.weight_steps.is_empty() {
            CoverageStatus::NothingCompared
        } else if !not_compared.is_empty() {
            CoverageStatus::Incomplete
        } else if is_finished {
            CoverageStatus::Equal
        } else {
            CoverageStatus::EqualSoFar
        };
        let has_diverged = match verdict {
            CoverageStatus::Diverged => Some(true),
            CoverageStatus::NothingCompared | CoverageStatus::Incomplete => None,
            CoverageStatus::EqualSoFar | CoverageStatus::Equal => Some(false),
        };
        ComparisonSummary {
            verdict,
            has_diverged,
            output_count: self.output_steps.len(),
            weight_count: self.weight_steps.len(),
            not_compared,
        }
    }
}

#[derive(Clone, Serialize)]
pub struct ComparisonSummary {
    pub verdict: CoverageStatus,
    /// `None` where the comparison cannot tell.
    has_diverged: Option<bool>,
    /// Outputs and outfeed elements.
    #[serde(rename = "compared_outputs")]
    output_count: usize,
    /// Each weight counts once per checkpoint.
    #[serde(rename = "compared_weights")]
    weight_count: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_compared: Vec<String>,
}

impl ComparisonSummary {
    /// The verdict, and the numbers of tensors that it covers.
    pub fn describe(&self) -> String {
        let preposition = match self.verdict {
            CoverageStatus::Diverged | CoverageStatus::Equal => "from",
            CoverageStatus::NothingCompared | CoverageStatus::Incomplete => "with",
            CoverageStatus::EqualSoFar => "to",
        };
        let verdict = format!("{} {preposition} the other run", self.verdict.label());
        if self.verdict == CoverageStatus::NothingCompared {
            return verdict;
        }
        let outputs = text::format_count(self.output_count, "output tensor");
        let weights = text::format_count(self.weight_count, "weight tensor");
        format!("{verdict}: compared {outputs} and {weights}")
    }
}
