//! Checks the streams that the metadata declares.

use std::collections::HashMap;

use super::finding::{Finding, FindingDefinition};
use crate::base::text::{self, quote};
use crate::bundle::StreamKind;
use crate::tensor::TensorType;
use crate::workspace::contents::Workspace;

pub(super) const DUPLICATE_HANDLE: FindingDefinition = FindingDefinition::error("duplicate-handle");
pub(super) const WRITEBACK_MISMATCH: FindingDefinition =
    FindingDefinition::warning("writeback-mismatch");
pub(super) const STREAM_TOO_LARGE: FindingDefinition =
    FindingDefinition::warning("stream-too-large");

/// Poplar's default limit on one stream's buffer, in bytes.
const MAX_BUFFER_SIZE: u64 = 128 << 20;

pub(super) fn check_handles(workspace: &Workspace) -> Vec<Finding> {
    let streams = &workspace.bundle.streams;
    let mut names_by_handle = HashMap::with_capacity(streams.len());
    let mut findings = Vec::new();
    for (stream_id, stream) in streams.iter_enumerated() {
        let key = (&stream.handle, stream.direction);
        let Some(other_name) = names_by_handle.insert(key, &stream.name) else {
            continue;
        };
        let message = format!(
            "{} and {} both have the handle {}, so one would get the other's data. \
             Export the executable again",
            quote(other_name),
            quote(&stream.name),
            stream.format_label()
        );
        let finding = Finding::new(DUPLICATE_HANDLE, &stream.handle, message);
        findings.push(finding.with_stream(stream_id));
    }
    findings
}

pub(super) fn check_writebacks(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    if bundle
        .iter_streams_of_kind(StreamKind::ParameterOut)
        .next()
        .is_none()
    {
        return findings;
    }
    let mut sent_types = HashMap::<&str, Vec<&TensorType>>::new();
    for stream_id in bundle.iter_streams_of_kind(StreamKind::Parameter) {
        let stream = &bundle.streams[stream_id];
        sent_types.entry(&stream.name).or_default().push(&stream.ty);
    }
    for stream_id in bundle.iter_streams_of_kind(StreamKind::ParameterOut) {
        let stream = &bundle.streams[stream_id];
        if let Some(types) = sent_types.get(stream.name.as_str())
            && !types.contains(&&stream.ty)
        {
            let message = format!(
                "{} is sent as {} but written back as {} on {}, so a run cannot resume from its \
                 own parameters.bin. Export the executable again",
                quote(&stream.name),
                types[0],
                stream.ty,
                stream.format_label()
            );
            let finding = Finding::new(WRITEBACK_MISMATCH, &stream.name, message);
            findings.push(finding.with_stream(stream_id));
        }
    }
    findings
}

pub(super) fn check_sizes(workspace: &Workspace) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (stream_id, stream) in workspace.bundle.streams.iter_enumerated() {
        if stream.count_transfer_bytes() <= MAX_BUFFER_SIZE {
            continue;
        }
        let message = format!(
            "{} moves {} at once ({}), and Poplar limits a stream's buffer to {} by default. \
             Use a smaller batch, or raise the limit when compiling",
            stream.format_label(),
            text::format_bytes(stream.count_transfer_bytes()),
            stream.ty,
            text::format_bytes(MAX_BUFFER_SIZE)
        );
        findings.push(Finding::new(STREAM_TOO_LARGE, &stream.name, message).with_stream(stream_id));
    }
    findings
}
