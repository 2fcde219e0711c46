//! Checks that tensors which compete for one stream have the same values.

use super::context::ScanContext;
use super::finding::{Finding, FindingDefinition};
use crate::base::error::Result;
use crate::base::ids::EntryId;
use crate::base::text::quote;
use crate::bundle::{Bundle, Stream, stream_sources};
use crate::tensor::Tensor;

pub(super) const SHADOWED: FindingDefinition = FindingDefinition::error("shadowed");

/// Returns the values that `stream` would read from the entry, or its encrypted bytes.
fn get_comparable_data(bundle: &Bundle, stream: &Stream, entry_id: EntryId) -> Tensor {
    let data = &bundle.entries[entry_id].data;
    if let Some(encrypted) = &data.encrypted {
        return encrypted.bytes.to_byte_tensor();
    }
    let format = bundle.get_entry_file(entry_id).format;
    stream_sources::adapt_to_stream(data, format, stream).unwrap_or_else(|_| data.tensor.clone())
}

fn describe_entry(bundle: &Bundle, entry_id: EntryId) -> String {
    let file = bundle.get_entry_file(entry_id).format_label();
    format!("{file} ({})", bundle.entries[entry_id].data.format_type())
}

pub(super) fn check_duplicates(context: &ScanContext) -> Result<Vec<Finding>> {
    let bundle = &context.workspace.bundle;
    let mut findings = Vec::new();
    for duplicate in &bundle.stream_sources.duplicates {
        context.progress.check_cancelled()?;
        let stream = &bundle.streams[duplicate.stream];
        let Some(selected_id) = bundle.stream_sources.sources[duplicate.stream].entry() else {
            continue;
        };
        let duplicate_data = get_comparable_data(bundle, stream, duplicate.entry);
        let selected_data = get_comparable_data(bundle, stream, selected_id);
        if duplicate_data
            .has_same_bytes(&selected_data)
            .unwrap_or(false)
        {
            continue;
        }
        let message = format!(
            "{} is in {} and, with other values, in {}. The SDK's runner would take whichever the \
             directory lists last. Remove one, or name the right file after the directory",
            quote(&stream.name),
            describe_entry(bundle, duplicate.entry),
            describe_entry(bundle, selected_id)
        );
        let finding = Finding::new(SHADOWED, &stream.name, message)
            .with_stream(duplicate.stream)
            .with_entry(selected_id)
            .with_cause(&bundle.get_entry_file(duplicate.entry).format_name());
        findings.push(finding);
    }
    Ok(findings)
}
