//! Describes the results of a comparison in words, for the terminal and the UI.

use super::loss_scaling::LossScaling;
use super::report::{CompareReport, OpRow, TensorError};
use super::suggestion::Suggestion;
use crate::base::text::{self, quote};
use crate::ir::diff::ChangeKind;
use crate::ops::F16Overflow;
use crate::tensor::Scalar;

/// Formats an error with three digits and an exponent, so that a column is easy to scan.
pub fn format_error(error: Scalar) -> String {
    match error.to_f64() {
        0.0 => "0".into(),
        value => format!("{value:.2e}"),
    }
}

pub fn format_cosine(cosine: f64) -> String {
    format!("{cosine:.5}")
}

fn format_percentage(fraction: f64) -> String {
    format!("{}%", text::format_significant(100.0 * fraction, 2))
}

impl TensorError {
    pub fn list_remarks(&self) -> Vec<String> {
        let mut remarks = Vec::from_iter(self.shape_mismatch.clone());
        for (count, kind) in [(self.nan, "NaN"), (self.inf, "inf")] {
            if count > 0 {
                remarks.push(format!("{count} {kind}"));
            }
        }
        remarks
    }
}

impl OpRow {
    /// Lists the op's structural changes and its exceptional values.
    pub fn list_remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for change in &self.changes {
            remarks.push(match change.kind {
                ChangeKind::OpAdded => format!("only in A: {}", change.message),
                _ => change.message.clone(),
            });
        }
        for (count, noun) in [(self.overflow, "overflow"), (self.underflow, "underflow")] {
            if let Some(count @ 1..) = count {
                remarks.push(text::format_count(count, noun));
            }
        }
        remarks.extend(self.error.list_remarks());
        if self.is_absorbed {
            remarks.insert(0, "absorbed".into());
        }
        remarks
    }
}

impl LossScaling {
    fn describe(&self) -> String {
        let min = text::format_number(self.min);
        let max = text::format_number(self.max);
        if self.min > self.max {
            return format!(
                "No loss scale keeps the gradients within F16: above {max} they overflow, and at \
                 {max}, {} of the non-zero values underflow",
                format_percentage(self.underflow_fraction_at_max)
            );
        }
        format!(
            "A loss scale from {min} to {max} keeps the gradients within F16. In this run, {} of \
             the non-zero values underflow",
            format_percentage(self.underflow_fraction)
        )
    }
}

impl Suggestion {
    pub fn describe(&self) -> String {
        let error = format_error(Scalar::Float(self.rel_l2));
        match self.op_names.as_deref() {
            None => format!("Even with every op in F32, the outputs have rel_l2 {error}"),
            Some([]) => "No op needs F32".into(),
            Some(names) => format!(
                "With {} in F32, the outputs have rel_l2 {error} (found in {})",
                text::format_count(names.len(), "op"),
                text::format_count(self.run_count, "run")
            ),
        }
    }
}

impl CompareReport {
    /// Returns a sentence on the outputs, which starts with a symbol.
    pub fn describe_verdict(&self) -> String {
        let tolerance = format!("{:e}", self.tolerance);
        let divergent_count = self.count_divergent_outputs();
        let verdict = if divergent_count > 0 {
            let total = text::format_count(self.outputs.len(), "output");
            format!("✗ They differ: {divergent_count} of {total} beyond rel_l2 {tolerance}")
        } else if self.is_equal() {
            format!("✓ The outputs are equal within rel_l2 {tolerance}")
        } else if self.outputs.is_empty() {
            "! No output could be compared".into()
        } else {
            format!("! Not all outputs could be compared; the others are within rel_l2 {tolerance}")
        };
        let batches = text::format_count(self.batch_count, "batch");
        let source = if self.has_random_inputs {
            " of random inputs"
        } else {
            ""
        };
        format!("{verdict}, in {batches}{source}")
    }

    /// Returns `None` if no side departs from ONNX's rule.
    fn describe_f16_overflow(&self) -> Option<String> {
        let mode = self.f16_overflow;
        let description = match self.expected_f16_overflow {
            Some(expected) if expected != mode => format!("{mode} in A, {expected} in B"),
            _ if mode == F16Overflow::Infinity => return None,
            _ => mode.to_string(),
        };
        self.involves_f16
            .then(|| format!("F16 overflow: {description}"))
    }

    /// Returns a sentence each on what was matched, on the causes, and on loss scaling.
    pub fn list_findings(&self, max_name_count: usize) -> Vec<String> {
        let mut findings = vec![format!(
            "{} compared, {} beyond the tolerance",
            text::format_count(self.ops.len(), "tensor"),
            self.ops.iter().filter(|row| row.error.diverges).count()
        )];
        findings.extend(self.describe_f16_overflow());
        let mut add_list = |label: &str, names: Vec<&String>| {
            if !names.is_empty() {
                let count = names.len();
                let quoted_names = names.into_iter().map(|name| quote(name));
                let list = text::join_abbreviated(quoted_names, max_name_count);
                findings.push(format!("{label} ({count}): {list}"));
            }
        };
        let unmatched = &self.unmatched;
        let labels = match self.is_against_dump {
            true => [
                "Ops without a tensor in B",
                "Tensors only in B",
                "Outputs that B lacks",
            ],
            false => ["Ops only in A", "Ops only in B", "Outputs only in A"],
        };
        add_list(labels[0], unmatched.ops_only_a.iter().collect());
        add_list(labels[1], unmatched.ops_only_b.iter().collect());
        add_list(labels[2], unmatched.outputs_only_a.iter().collect());
        add_list(
            "Outputs only in B",
            unmatched.outputs_only_b.iter().collect(),
        );
        let mut changed_names = Vec::new();
        for change in &self.changes {
            if matches!(
                change.kind,
                ChangeKind::OpType | ChangeKind::Attribute | ChangeKind::Input
            ) {
                changed_names.push(&change.subject);
            }
        }
        changed_names.dedup();
        add_list("Changed ops", changed_names);
        add_list(
            "Ops that overflow",
            self.list_op_names(|row| row.overflow > Some(0)),
        );
        add_list(
            "Ops whose own error exceeds the tolerance",
            self.list_op_names(|row| self.is_cause(row) && !row.is_absorbed),
        );
        add_list(
            "Ops whose own error is absorbed before the outputs",
            self.list_op_names(|row| self.is_cause(row) && row.is_absorbed),
        );
        let first_index = self.find_first_divergence();
        if let Some(index) = first_index {
            findings.push(format!(
                "First divergence: {}",
                self.describe_divergence(index)
            ));
        }
        if let Some(index) = self.find_first_effective_divergence()
            && first_index != Some(index)
        {
            let description = self.describe_divergence(index);
            findings.push(format!("First that is not absorbed: {description}"));
        }
        findings.extend(self.loss_scaling.as_ref().map(LossScaling::describe));
        findings
    }

    fn describe_divergence(&self, op_index: usize) -> String {
        let row = &self.ops[op_index];
        let batch = match row.first_divergent_batch {
            Some(batch) if self.batch_count > 1 => format!(", in batch {batch}"),
            _ => String::new(),
        };
        format!(
            "op {} ({}), tensor {}{batch}",
            quote(&row.name),
            text::escape(&row.op_type),
            quote(&row.tensor)
        )
    }

    fn list_op_names(&self, is_selected: impl Fn(&OpRow) -> bool) -> Vec<&String> {
        let rows = self.ops.iter().filter(|row| is_selected(row));
        let mut names: Vec<&String> = rows.map(|row| &row.name).collect();
        names.dedup();
        names
    }
}
