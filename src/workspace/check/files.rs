//! Checks that files are complete, and in a format that can be read.

use std::collections::{BTreeMap, HashSet};

use super::finding::{Code, Finding, FindingDefinition, Severity};
use super::{checkpoint, repair};
use crate::base::text;
use crate::bundle::{Bundle, CHECKPOINT_RANK, File, StreamSource};
use crate::formats::ReadFailure;
use crate::workspace::contents::Workspace;

pub(super) const TRUNCATED: FindingDefinition = FindingDefinition::error("truncated");
pub(super) const MISSING_SHARD: FindingDefinition = FindingDefinition::error("missing-shard");
pub(super) const UNREADABLE_FILE: FindingDefinition = FindingDefinition::warning("unreadable-file");
pub(super) const NOT_FOR_SDK: FindingDefinition = FindingDefinition::warning("not-for-sdk");

impl Code {
    pub const NOT_FOR_SDK: Self = NOT_FOR_SDK.code;
}

fn report_failure(
    definition: FindingDefinition,
    file: &File,
    failure: &ReadFailure,
    advice: &str,
) -> Finding {
    let path = text::format_path(&file.path);
    let message = format!("{path}: {}. {advice}", failure.cause);
    Finding::new(definition, &file.format_name(), message)
}

/// Returns `None` if the failure has no more specific code than `unreadable-file`.
fn report_incomplete_file(file: &File) -> Option<Finding> {
    let failure = file.read_failure.as_ref()?;
    if failure.is_truncated {
        let advice = "What comes before was read. Copy or export the file again";
        return Some(report_failure(TRUNCATED, file, failure, advice));
    }
    if file.rank == CHECKPOINT_RANK {
        let advice =
            "Without these weights the run would resume on the old ones. Use an earlier checkpoint";
        return Some(report_failure(
            checkpoint::UNREADABLE,
            file,
            failure,
            advice,
        ));
    }
    if file.format.is_some_and(|format| format.is_shard_index) {
        let advice = "Copy or download the checkpoint again";
        return Some(report_failure(MISSING_SHARD, file, failure, advice));
    }
    None
}

pub(super) fn check_incomplete_files(workspace: &Workspace) -> Vec<Finding> {
    workspace
        .bundle
        .files
        .iter()
        .filter_map(report_incomplete_file)
        .collect()
}

/// Whether `file` is readable except for tensors that no stream takes, such as strings.
fn has_only_unused_failures(bundle: &Bundle, file: &File) -> bool {
    let Some(format) = file.format.filter(|_| bundle.has_metadata()) else {
        return false;
    };
    let stream_names: HashSet<&str> = bundle.streams.iter().map(|stream| &*stream.name).collect();
    format.may_have_unsupported_tensors
        && !file.may_have_unread_tensor(|name| stream_names.contains(name))
}

pub(super) fn check_unreadable_files(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    for (file_id, file) in bundle.files.iter_enumerated() {
        let Some(failure) = &file.read_failure else {
            continue;
        };
        if report_incomplete_file(file).is_some() {
            continue;
        }
        let is_incidental = file.is_unrelated() && !file.is_named;
        let is_harmless = has_only_unused_failures(bundle, file);
        let advice = if is_harmless {
            "No stream is affected"
        } else if is_incidental {
            "The SDK's runner aborts on a .bin file that it cannot read"
        } else {
            "Replace the file, or leave it out"
        };
        let mut finding = report_failure(UNREADABLE_FILE, file, failure, advice);
        // Without streams, the data files themselves are the subject of the check.
        let is_subject = !is_incidental && !bundle.has_metadata();
        if is_subject || (bundle.is_required(file) && !is_harmless) {
            finding.severity = Severity::Error;
        }
        findings.push(finding.with_file(file_id).with_cause(&failure.cause));
    }
    findings
}

/// A file that the command line names stays in its format, so the command line has to change.
fn suggest_conversion(bundle: &Bundle, file: &File) -> Option<String> {
    let executable = bundle.executable()?;
    let (metadata_file, _) = executable.get_metadata_text()?;
    let source = text::quote_path_for_shell(&file.path)?;
    let target = text::quote_path_for_shell(&bundle.files[*metadata_file].path)?;
    let output = text::quote_path_for_shell(&repair::find_container_path(&file.path))?;
    Some(format!(
        "Run `ipuscope export {source} --for {target} -o {output}`, and use that file instead"
    ))
}

pub(super) fn check_sdk_formats(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    if workspace.is_compiled || !bundle.has_metadata() {
        return findings;
    }
    let mut first_entries = BTreeMap::new();
    for entry_id in bundle
        .stream_sources
        .sources
        .iter()
        .filter_map(StreamSource::entry)
    {
        if bundle.get_entry_file(entry_id).is_non_container() {
            first_entries
                .entry(bundle.entries[entry_id].file)
                .or_insert(entry_id);
        }
    }
    for (file_id, entry_id) in first_entries {
        let file = &bundle.files[file_id];
        let message = format!(
            "ipuscope reads {}, but the SDK's runner reads only .bin containers",
            file.format_label()
        );
        let finding = Finding::new(NOT_FOR_SDK, &file.format_name(), message)
            .with_entry(entry_id)
            .with_manual_remedy(suggest_conversion(bundle, file));
        findings.push(finding);
    }
    findings
}
