//! Checks that there is one executable, with its program and its metadata.

use super::finding::{Finding, FindingDefinition};
use crate::base::text::quote;
use crate::workspace::contents::Workspace;

pub(super) const SEVERAL_EXECUTABLES: FindingDefinition =
    FindingDefinition::error("several-executables");
pub(super) const MISSING_EXECUTABLE: FindingDefinition =
    FindingDefinition::error("missing-executable");
pub(super) const MISSING_METADATA: FindingDefinition = FindingDefinition::error("missing-metadata");

pub(super) fn check_selection(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    if !bundle.is_selection_unambiguous
        && let Some((first, others)) = bundle.executables.split_first()
    {
        for other in others {
            let message = format!(
                "a run takes one executable, but there are {} in {} and {} in {}. \
                 Pick one with --executable NAME, or move the stale one away",
                quote(&first.name),
                bundle.files[first.file].format_label(),
                quote(&other.name),
                bundle.files[other.file].format_label()
            );
            findings.push(Finding::new(SEVERAL_EXECUTABLES, &other.name, message));
        }
    }
    findings
}

pub(super) fn check_program(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let Some(executable) = bundle.executable() else {
        return Vec::new();
    };
    let is_truncated = bundle
        .files
        .iter()
        .filter_map(|file| file.read_failure.as_ref())
        .any(|failure| failure.is_truncated && failure.unread_names.contains(&executable.name));
    if executable.program.is_some() || is_truncated {
        return Vec::new();
    }
    let message = format!(
        "{} has the metadata of {}, but no file has that executable. Add its .ipu_bin or .bin file",
        bundle.files[executable.file].format_label(),
        quote(&executable.name)
    );
    vec![Finding::new(MISSING_EXECUTABLE, &executable.name, message)]
}

pub(super) fn check_metadata(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let Some(executable) = bundle.executable() else {
        return Vec::new();
    };
    if bundle.has_metadata() {
        return Vec::new();
    }
    let message = match &bundle.metadata_error {
        Some(error) => format!(
            "{}: {}. Export the executable again",
            bundle.files[error.file].format_label(),
            error.cause
        ),
        None => format!(
            "the executable {} in {} has no metadata of the same name, so its streams are unknown. \
             Name its .json sidecar too",
            quote(&executable.name),
            bundle.files[executable.file].format_label()
        ),
    };
    vec![Finding::new(MISSING_METADATA, &executable.name, message)]
}
