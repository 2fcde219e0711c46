//! Checks a checkpoint's positions against the bundle's infeeds.

use std::collections::BTreeSet;

use super::finding::{Finding, FindingDefinition};
use crate::base::ids::StreamId;
use crate::base::text::{self, quote};
use crate::bundle::checkpoint::Checkpoint;
use crate::bundle::{Bundle, Direction, Feed, StreamKind};
use crate::workspace::contents::Workspace;

pub(super) const UNREADABLE: FindingDefinition = FindingDefinition::error("checkpoint-unreadable");
pub(super) const INVALID_POSITION: FindingDefinition =
    FindingDefinition::error("checkpoint-position");
pub(super) const POSITION_MISMATCH: FindingDefinition =
    FindingDefinition::error("checkpoint-out-of-step");
pub(super) const INCOMPLETE: FindingDefinition = FindingDefinition::error("checkpoint-incomplete");
pub(super) const UNKNOWN_STREAM: FindingDefinition =
    FindingDefinition::error("checkpoint-unknown-stream");

/// These limits bound the cost of suggestions, each of which compares with every candidate.
const MAX_SUGGESTION_COUNT: usize = 4;
const MAX_CANDIDATE_COUNT: usize = 1000;

struct StreamPosition {
    stream_id: StreamId,
    index: i64,
}

pub(super) fn check_start_checkpoint(workspace: &Workspace) -> Vec<Finding> {
    match &workspace.start_checkpoint {
        Some(Ok(start)) => check_positions(&workspace.bundle, start),
        Some(Err(error)) => vec![Finding::new(UNREADABLE, "checkpoint", error.to_string())],
        None => Vec::new(),
    }
}

pub fn check_positions(bundle: &Bundle, checkpoint: &Checkpoint) -> Vec<Finding> {
    let file = text::format_path(&checkpoint.source);
    let mut findings = Vec::new();
    for feed in &bundle.feeds {
        if feed.direction != Direction::In {
            continue;
        }
        // A feed with an invalid position is not also reported as incomplete.
        let mut feed_findings = check_feed(bundle, checkpoint, feed, &file);
        if feed_findings.is_empty() {
            feed_findings = check_completeness(bundle, checkpoint, feed, &file);
        }
        findings.extend(feed_findings);
    }
    if bundle.has_metadata() {
        findings.extend(check_handles(bundle, checkpoint, &file));
    }
    findings
}

/// Returns `None` if `index` is a valid position of the stream.
fn describe_invalid_position(
    bundle: &Bundle,
    stream_id: StreamId,
    index: i64,
    file: &str,
) -> Option<String> {
    let stream = &bundle.streams[stream_id];
    if index < 0 {
        return Some(format!(
            "{file} puts {} at {index}, and a position cannot be negative. \
             The SDK's runner would feed header bytes as data",
            stream.format_label()
        ));
    }
    let length = bundle.get_feed_length(stream_id)?;
    if index <= length as i64 {
        return None;
    }
    Some(format!(
        "{file} puts {} at {index}, but {} has only {length} elements. \
         Is the checkpoint from another dataset?",
        stream.format_label(),
        quote(&stream.name)
    ))
}

fn check_feed(bundle: &Bundle, checkpoint: &Checkpoint, feed: &Feed, file: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut positions = Vec::new();
    for stream_id in feed.streams.clone() {
        let stream = &bundle.streams[stream_id];
        let Some(&index) = checkpoint.positions.get(&*stream.handle) else {
            continue;
        };
        if let Some(message) = describe_invalid_position(bundle, stream_id, index, file) {
            let finding = Finding::new(INVALID_POSITION, &stream.name, message);
            findings.push(finding.with_stream(stream_id));
            continue;
        }
        let is_at_end = bundle
            .get_feed_length(stream_id)
            .is_some_and(|length| length as i64 == index);
        // An infeed wraps around, so its end is equivalent to index 0.
        let index = if is_at_end { 0 } else { index };
        positions.push(StreamPosition { stream_id, index });
    }
    if let Some(first) = positions.first()
        && let Some(other) = positions.iter().find(|other| other.index != first.index)
    {
        let message = format!(
            "{file} puts {} at {} but {} at {}. The streams of {} move together, so this would \
             pair the wrong elements: give them one position",
            bundle.streams[first.stream_id].format_label(),
            first.index,
            bundle.streams[other.stream_id].format_label(),
            other.index,
            quote(&feed.name)
        );
        findings.push(
            Finding::new(POSITION_MISMATCH, &feed.name, message).with_stream(other.stream_id),
        );
    }
    findings
}

fn check_completeness(
    bundle: &Bundle,
    checkpoint: &Checkpoint,
    feed: &Feed,
    file: &str,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for stream_id in feed.streams.clone() {
        let stream = &bundle.streams[stream_id];
        if checkpoint.positions.contains_key(&*stream.handle) {
            continue;
        }
        let message = format!(
            "{file} has no position for {}, which would start again at element 0. \
             Add it, or use this bundle's own checkpoint",
            stream.format_label()
        );
        findings.push(Finding::new(INCOMPLETE, &stream.name, message).with_stream(stream_id));
    }
    findings
}

fn check_handles(bundle: &Bundle, checkpoint: &Checkpoint, file: &str) -> Vec<Finding> {
    let infeed_handles: BTreeSet<&str> = bundle
        .iter_streams_of_kind(StreamKind::Infeed)
        .map(|stream_id| &*bundle.streams[stream_id].handle)
        .collect();
    let mut findings = Vec::new();
    for handle in checkpoint.positions.keys() {
        if infeed_handles.contains(handle.as_str()) {
            continue;
        }
        let mut suggestion = String::new();
        if findings.len() < MAX_SUGGESTION_COUNT {
            let candidates = infeed_handles.iter().copied().take(MAX_CANDIDATE_COUNT);
            suggestion = text::format_suggestion(handle, candidates);
        }
        let message = format!(
            "{file} has a position for {}, which is not the handle of an infeed here.{suggestion} \
             Is the checkpoint from another bundle?",
            quote(handle)
        );
        findings.push(Finding::new(UNKNOWN_STREAM, handle, message));
    }
    findings
}
