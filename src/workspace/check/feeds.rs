//! Checks the lengths of feeds.

use super::finding::{Finding, FindingDefinition};
use crate::base::ids::StreamId;
use crate::base::text::{self, quote};
use crate::bundle::{Bundle, Direction, StreamKind};
use crate::compiler::passes::loss_inputs::{LABELS, TARGETS};
use crate::workspace::contents::Workspace;

pub(super) const EMPTY_FEED: FindingDefinition = FindingDefinition::error("empty-feed");
pub(super) const FEED_LENGTH_MISMATCH: FindingDefinition =
    FindingDefinition::error("feed-length-mismatch");
pub(super) const LABELS_LENGTH: FindingDefinition = FindingDefinition::warning("labels-length");
pub(super) const RECOVERED_FEED: FindingDefinition = FindingDefinition::warning("recovered-feed");

#[derive(Clone, Copy)]
struct StreamLength {
    stream_id: StreamId,
    element_count: usize,
}

/// Skips the streams that have no data.
fn list_lengths(bundle: &Bundle, stream_ids: impl Iterator<Item = StreamId>) -> Vec<StreamLength> {
    let mut lengths = Vec::new();
    for stream_id in stream_ids {
        if let Some(element_count) = bundle.get_feed_length(stream_id) {
            lengths.push(StreamLength {
                stream_id,
                element_count,
            });
        }
    }
    lengths
}

fn get_source_label(bundle: &Bundle, stream_id: StreamId) -> String {
    match bundle.stream_sources.sources[stream_id].entry() {
        Some(entry_id) => bundle.get_entry_file(entry_id).format_label(),
        None => String::new(),
    }
}

fn format_lengths(bundle: &Bundle, lengths: &[StreamLength]) -> String {
    let descriptions = lengths.iter().map(|length| {
        let name = quote(&bundle.streams[length.stream_id].name);
        let file = get_source_label(bundle, length.stream_id);
        format!("{name} has {} in {file}", length.element_count)
    });
    text::join_abbreviated(descriptions, 4)
}

pub(super) fn check_lengths(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    for feed in &bundle.feeds {
        if feed.direction != Direction::In {
            continue;
        }
        let lengths = list_lengths(bundle, feed.streams.clone());
        if let Some(empty) = lengths.iter().find(|length| length.element_count == 0) {
            let message = format!(
                "{} in {} has no elements, and every batch takes one. Export the dataset again",
                quote(&bundle.streams[empty.stream_id].name),
                get_source_label(bundle, empty.stream_id)
            );
            let entry_id = bundle.stream_sources.sources[empty.stream_id].entry();
            let finding = Finding::new(EMPTY_FEED, &feed.name, message);
            findings.push(finding.with_stream(empty.stream_id).with_entry(entry_id));
        }
        if let Some(&other) = lengths
            .iter()
            .find(|length| length.element_count != lengths[0].element_count)
        {
            let message = format!(
                "the streams of the infeed {} need the same number of elements, but {}. \
                 They would drift apart at the first wrap: export them together",
                quote(&feed.name),
                format_lengths(bundle, &[lengths[0], other])
            );
            let finding = Finding::new(FEED_LENGTH_MISMATCH, &feed.name, message);
            findings.push(finding.with_stream(other.stream_id));
        }
    }
    findings
}

/// PopART gives each input its own feed, so nothing else ties the labels to their examples.
pub(super) fn check_labels(workspace: &Workspace) -> Vec<Finding> {
    if !workspace.is_compiled {
        return Vec::new();
    }
    let bundle = &workspace.bundle;
    let lengths = list_lengths(bundle, bundle.iter_streams_of_kind(StreamKind::Infeed));
    let Some(labels) = lengths
        .iter()
        .find(|length| [LABELS, TARGETS].contains(&bundle.streams[length.stream_id].name.as_str()))
    else {
        return Vec::new();
    };
    let has_matching_input = lengths.iter().any(|input| {
        input.stream_id != labels.stream_id && input.element_count == labels.element_count
    });
    if has_matching_input || lengths.len() == 1 {
        return Vec::new();
    }
    let name = &bundle.streams[labels.stream_id].name;
    let message = format!(
        "no input has as many elements as the {name}: {}. \
         After the first wrap they pair with the wrong examples",
        format_lengths(bundle, &lengths)
    );
    vec![Finding::new(LABELS_LENGTH, name, message).with_stream(labels.stream_id)]
}

pub(super) fn check_recovered(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    for entry_id in bundle.iter_entry_ids() {
        let feed = &bundle.entries[entry_id].data;
        if !feed.is_recovered {
            continue;
        }
        let message = format!(
            "{} in {} was never finished, as after a killed run; {} were recovered. \
             The SDK refuses such a file",
            quote(&feed.name),
            bundle.get_entry_file(entry_id).format_label(),
            text::format_count(feed.count_feed_elements().unwrap_or(0), "whole element")
        );
        let finding = Finding::new(RECOVERED_FEED, &feed.name, message)
            .with_entry(entry_id)
            .with_manual_remedy("`ipuscope export` writes a complete one".to_owned());
        findings.push(finding);
    }
    findings
}
