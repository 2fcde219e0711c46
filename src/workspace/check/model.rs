//! Checks that the model fits the streams and can be run.

use super::finding::{Finding, FindingDefinition};
use crate::base::error::{Error, ErrorKind};
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::workspace::binding::BoundModel;
use crate::workspace::contents::Workspace;

pub(super) const MODEL_INVALID: FindingDefinition = FindingDefinition::error("model-invalid");
pub(super) const MODEL_MISMATCH: FindingDefinition = FindingDefinition::error("model-mismatch");
pub(super) const UNSUPPORTED_OP: FindingDefinition = FindingDefinition::error("unsupported-op");

fn report_error(workspace: &Workspace, error: &Error) -> Finding {
    let opened_path = workspace.bundle.model.as_ref().map(|model| &model.path);
    let subject = match workspace.options.model.as_ref().or(opened_path) {
        Some(path) => text::format_file_name(path),
        None => "the compiled model".into(),
    };
    match error.kind() {
        ErrorKind::Placement(rule) => {
            Finding::new(MODEL_INVALID, &subject, format!("{}: {error}", rule.code()))
        }
        ErrorKind::Unsupported => Finding::new(UNSUPPORTED_OP, &subject, error.to_string()),
        _ => Finding::new(MODEL_INVALID, &subject, error.to_string()),
    }
}

/// Reports the first bound stream whose data is encrypted.
fn report_encrypted_input(bundle: &Bundle, bound_model: &BoundModel) -> Option<Finding> {
    for (stream_id, source) in bundle.stream_sources.sources.iter_enumerated() {
        if bound_model.stream_tensors[stream_id].is_some()
            && let Some(entry_id) = source.entry()
            && bundle.entries[entry_id].data.encrypted.is_some()
        {
            let name = &bundle.streams[stream_id].name;
            let message = format!(
                "{} is encrypted, so the model cannot compute with it. \
                 Name clear data after the bundle, or leave out --model",
                quote(name)
            );
            return Some(Finding::new(MODEL_MISMATCH, name, message).with_stream(stream_id));
        }
    }
    None
}

pub(super) fn check_model(workspace: &Workspace) -> Vec<Finding> {
    if let Some(error) = &workspace.compile_error {
        return vec![report_error(workspace, error)];
    }
    let bound_model = match &workspace.model {
        Some(Ok(bound_model)) => bound_model,
        Some(Err(error)) => return vec![report_error(workspace, error)],
        None => return Vec::new(),
    };
    let mut findings = Vec::new();
    for mismatch in &bound_model.mismatches {
        let finding = Finding::new(MODEL_MISMATCH, &mismatch.subject, mismatch.message.clone());
        findings.push(finding.with_stream(mismatch.stream));
    }
    if let Some(finding) = report_encrypted_input(&workspace.bundle, bound_model) {
        findings.push(finding);
    }
    // Without matching streams, dynamic shapes are no fault of the model.
    let has_matching_streams = findings.is_empty() && workspace.bundle.has_metadata();
    let plan = &bound_model.plan;
    if let Err(error) = plan.graph.check_runnable()
        && (has_matching_streams || error.kind() == ErrorKind::Unsupported)
    {
        findings.push(report_error(workspace, &error));
    }
    if has_matching_streams
        && let Err(error) = plan.create_schedule(workspace.batches.count / plan.accumulation_factor)
    {
        findings.push(report_error(workspace, &error));
    }
    findings
}
