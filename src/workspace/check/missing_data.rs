//! Checks that every input stream has data, and suggests similarly named tensors.

use std::collections::HashSet;

use super::finding::{Finding, FindingDefinition};
use super::names;
use crate::base::ids::{EntryId, StreamId};
use crate::base::text::quote;
use crate::bundle::{Bundle, StreamSource};
use crate::workspace::contents::Workspace;

pub(super) const MISSING_DATA: FindingDefinition = FindingDefinition::error("missing-data");

pub(super) struct MissingStream {
    pub stream_id: StreamId,
    /// The unused entry that was probably meant for the stream.
    pub similar_entry: Option<EntryId>,
}

/// For each of `stream_ids`, finds the one of `entry_ids` with a similar name.
pub(super) fn find_similar_entries(
    bundle: &Bundle,
    stream_ids: &[StreamId],
    entry_ids: &[EntryId],
) -> Vec<Option<EntryId>> {
    if stream_ids.is_empty() {
        return Vec::new();
    }
    let mut expected = Vec::new();
    for &stream_id in stream_ids {
        let stream = &bundle.streams[stream_id];
        expected.push(names::Candidate::new(&stream.name, stream.ty.shape.clone()));
    }
    let mut available = Vec::new();
    for &entry_id in entry_ids {
        let data = &bundle.entries[entry_id].data;
        available.push(names::Candidate::new(
            &data.name,
            data.get_element_type().shape,
        ));
    }
    let indices = names::match_names(&expected, &available);
    indices
        .into_iter()
        .map(|index| Some(entry_ids[index?]))
        .collect()
}

/// Lists one stream for each name that has no data.
pub(super) fn list_missing_streams(bundle: &Bundle) -> Vec<MissingStream> {
    // A tensor that was lost by truncation is reported with its file.
    let mut reported_names = HashSet::new();
    for file in &bundle.files {
        if let Some(failure) = &file.read_failure
            && failure.is_truncated
        {
            reported_names.extend(&failure.unread_names);
        }
    }
    let mut stream_ids = Vec::new();
    for (stream_id, source) in bundle.stream_sources.sources.iter_enumerated() {
        if matches!(source, StreamSource::Missing)
            && reported_names.insert(&bundle.streams[stream_id].name)
        {
            stream_ids.push(stream_id);
        }
    }
    let similar_entries = find_similar_entries(bundle, &stream_ids, &bundle.stream_sources.unused);
    stream_ids
        .into_iter()
        .zip(similar_entries)
        .map(|(stream_id, similar_entry)| MissingStream {
            stream_id,
            similar_entry,
        })
        .collect()
}

pub(super) fn check_sources(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let damaged_file = bundle.files.iter().find(|file| file.read_failure.is_some());
    let mut findings = Vec::new();
    for missing in list_missing_streams(bundle) {
        let stream = &bundle.streams[missing.stream_id];
        let message = format!(
            "{} needs the {} {} ({}), and no file has it",
            stream.format_label(),
            stream.role,
            quote(&stream.name),
            stream.ty
        );
        let mut finding = Finding::new(MISSING_DATA, &stream.name, message)
            .with_stream(missing.stream_id)
            .with_entry(missing.similar_entry);
        if let Some(entry_id) = missing.similar_entry {
            let data = &bundle.entries[entry_id].data;
            let difference = names::explain_difference(&stream.name, &data.name);
            finding.append_sentence(&format!(
                "{} has {} ({}): {}",
                bundle.get_entry_file(entry_id).format_label(),
                quote(&data.name),
                data.format_type(),
                difference.cause
            ));
            finding.manual_remedy = Some(difference.suggest_export());
            finding.cause = difference.cause;
        } else if let Some(file) = damaged_file {
            let label = file.format_label();
            finding.append_sentence(&format!(
                "It may be in the part of {label} that cannot be read"
            ));
        } else {
            let remedy = "Add the file that holds it, or make random data with `ipuscope fill`";
            finding.manual_remedy = Some(remedy.into());
        }
        findings.push(finding);
    }
    findings
}
