//! Checks that every path and every tensor is read by a stream.

use std::collections::HashSet;
use std::path::Path;

use super::finding::{Finding, FindingDefinition, Severity};
use super::{missing_data, names};
use crate::base::ids::{EntryId, StreamId};
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::bundle::files;
use crate::bundle::inputs::UnmatchedPath;
use crate::bundle::run_directory::RunDirectory;
use crate::workspace::contents::Workspace;

pub(super) const UNUSED_DATA: FindingDefinition = FindingDefinition::warning("unused-data");

pub(super) struct SimilarName {
    pub stream_id: StreamId,
    pub entry_id: EntryId,
}

/// Pairs input streams with those of `entry_ids` that have a similar name.
pub(super) fn match_input_streams(bundle: &Bundle, entry_ids: &[EntryId]) -> Vec<SimilarName> {
    let stream_ids: Vec<StreamId> = bundle
        .streams
        .keys()
        .filter(|&id| bundle.streams[id].needs_data())
        .collect();
    let similar_entries = missing_data::find_similar_entries(bundle, &stream_ids, entry_ids);
    let mut matches = Vec::new();
    for (stream_id, similar_entry) in stream_ids.into_iter().zip(similar_entries) {
        if let Some(entry_id) = similar_entry {
            matches.push(SimilarName {
                stream_id,
                entry_id,
            });
        }
    }
    matches
}

fn report_unused_path(bundle: &Bundle, path: &UnmatchedPath) -> Finding {
    let message = bundle.describe_unmatched(path);
    let mut finding = Finding::new(UNUSED_DATA, &bundle.files[path.file].format_name(), message)
        .with_severity(Severity::Error)
        .with_file(path.file)
        .with_entry(path.entries.first().copied());
    if path.entries.is_empty() {
        finding.append_sentence("Leave it out");
    } else if let Some(similar) = match_input_streams(bundle, &path.entries).first() {
        let stream_name = &bundle.streams[similar.stream_id].name;
        let tensor_name = &bundle.entries[similar.entry_id].data.name;
        finding.append_sentence(&format!(
            "{} resembles {}",
            quote(tensor_name),
            quote(stream_name)
        ));
        let difference = names::explain_difference(stream_name, tensor_name);
        finding.manual_remedy = Some(difference.suggest_export());
    } else {
        finding.append_sentence(
            "Rename its tensors with `ipuscope export --rename OLD=NEW`, or leave it out",
        );
    }
    finding
}

fn report_unused_entry(bundle: &Bundle, entry_id: EntryId, input_names: &HashSet<&str>) -> Finding {
    let data = &bundle.entries[entry_id].data;
    let file = bundle.get_entry_file(entry_id).format_label();
    let reason = if input_names.contains(data.name.as_str()) {
        format!(
            "its role is {}, and other data of that name has the stream's own",
            data.role
        )
    } else {
        "no stream has that name".into()
    };
    let message = format!(
        "{} in {file} ({}) is not read: {reason}. Is it left over from another export?",
        quote(&data.name),
        data.format_type()
    );
    Finding::new(UNUSED_DATA, &data.name, message)
        .with_entry(entry_id)
        .with_cause(&file)
}

pub(super) fn check_usage(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    if !bundle.has_metadata() {
        return findings;
    }
    let mut reported_entries = HashSet::new();
    for path in bundle.find_unused_paths() {
        findings.push(report_unused_path(bundle, &path));
        reported_entries.extend(path.entries);
    }
    if bundle.stream_sources.unused.is_empty() {
        return findings;
    }
    let missing_streams = missing_data::list_missing_streams(bundle);
    reported_entries.extend(
        missing_streams
            .iter()
            .filter_map(|missing| missing.similar_entry),
    );
    let input_names: HashSet<&str> = bundle
        .streams
        .iter()
        .filter(|stream| stream.needs_data())
        .map(|stream| stream.name.as_str())
        .collect();
    for &entry_id in &bundle.stream_sources.unused {
        if !bundle.entries[entry_id].data.is_inner_constant && !reported_entries.contains(&entry_id)
        {
            findings.push(report_unused_entry(bundle, entry_id, &input_names));
        }
    }
    findings
}

/// Whether `directory` contains the start checkpoint, or is the run to compare with.
fn is_used_as_run(workspace: &Workspace, directory: &Path) -> bool {
    let Ok(directory) = directory.canonicalize() else {
        return false;
    };
    let options = &workspace.options;
    let run_paths = options.checkpoint.iter().chain(&options.reference_run);
    RunDirectory::find(&directory).is_some()
        && run_paths
            .filter_map(|path| path.canonicalize().ok())
            .any(|path| path.starts_with(&directory))
}

/// Reports each directory after the first path that has no data file.
pub(super) fn check_directories(workspace: &Workspace) -> Vec<Finding> {
    let mut findings = Vec::new();
    for path in workspace.options.paths.iter().skip(1) {
        let data_files = files::expand_paths(std::slice::from_ref(path), false);
        if !data_files.is_ok_and(|files| files.is_empty()) || is_used_as_run(workspace, path) {
            continue;
        }
        let directory = text::format_path(path);
        let advice = if RunDirectory::find(path).is_some() {
            let argument = text::quote_for_shell(&directory);
            format!(
                "It is a run directory: resume its last checkpoint with --ckpt {argument}, \
                 or name the directory of one iteration for its weights"
            )
        } else {
            "Name the files themselves, or leave it out".into()
        };
        let message = format!("{directory} contains no data file. {advice}");
        let finding = Finding::new(UNUSED_DATA, &text::format_file_name(path), message);
        findings.push(finding.with_severity(Severity::Error));
    }
    findings
}
