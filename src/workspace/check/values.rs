//! Checks tensor values: their range, their checksums, and NaN or infinity.

use std::collections::HashSet;

use rayon::prelude::*;

use super::context::{ScanContext, ScanScope};
use super::finding::{Finding, FindingDefinition};
use super::types::DTYPE_MISMATCH;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{EntryId, IdVec, StreamId};
use crate::base::text::{self, quote};
use crate::bundle::{Bundle, StreamSource, stream_sources};
use crate::tensor::Dtype;
use crate::workspace::contents::Workspace;

pub(super) const UNREADABLE_VALUES: FindingDefinition =
    FindingDefinition::error("unreadable-values");
pub(super) const NON_FINITE: FindingDefinition = FindingDefinition::warning("non-finite");

/// Returns the model's dtype for an S32 stream, if it cannot represent every S32 value.
fn find_narrower_model_dtype(workspace: &Workspace, stream_id: StreamId) -> Option<Dtype> {
    let bound_model = workspace.bound_model()?;
    let tensor_id = bound_model.stream_tensors[stream_id]?;
    let dtype = bound_model.plan.graph[tensor_id].ty.as_ref()?.dtype;
    let is_narrower = workspace.bundle.streams[stream_id].ty.dtype == Dtype::S32
        && !dtype.is_float()
        && !matches!(dtype, Dtype::S32 | Dtype::S64);
    is_narrower.then_some(dtype)
}

pub(super) fn check_conversions(context: &ScanContext) -> Result<Vec<Finding>> {
    let bundle = &context.workspace.bundle;
    let mut findings = Vec::new();
    for (stream_id, source) in bundle.stream_sources.sources.iter_enumerated() {
        let StreamSource::Found { entry, tensor } = source else {
            continue;
        };
        let stream = &bundle.streams[stream_id];
        let data = &bundle.entries[*entry].data;
        let model_dtype = find_narrower_model_dtype(context.workspace, stream_id);
        if model_dtype.is_none() && !stream_sources::can_conversion_fail(data, stream) {
            continue;
        }
        let dtype = model_dtype.unwrap_or(stream.ty.dtype);
        let scan_result = tensor
            .convert_to(dtype, true)
            .compute_range_stats(context.progress);
        context.progress.check_cancelled()?;
        if let Err(error) = scan_result
            && matches!(
                error.kind(),
                ErrorKind::Rejected | ErrorKind::LossyConversion
            )
        {
            let message = format!(
                "{} needs {} as {dtype}, but {} has {}, and {error}. Bring the values into range",
                stream.format_label(),
                quote(&stream.name),
                bundle.get_entry_file(*entry).format_label(),
                data.tensor.dtype
            );
            let finding = Finding::new(DTYPE_MISMATCH, &stream.name, message);
            findings.push(finding.with_stream(stream_id).with_entry(*entry));
        }
    }
    Ok(findings)
}

fn report_unreadable(bundle: &Bundle, entry_id: EntryId, error: &Error) -> Finding {
    let name = &bundle.entries[entry_id].data.name;
    let file = bundle.get_entry_file(entry_id).format_label();
    let message = format!(
        "{} in {file}: {error}. Copy or export the file again",
        quote(name)
    );
    Finding::new(UNREADABLE_VALUES, name, message).with_entry(entry_id)
}

/// A run verifies only the entries that its streams read.
pub(super) fn check_checksums(context: &ScanContext) -> Result<Vec<Finding>> {
    let bundle = &context.workspace.bundle;
    let mut entry_ids: Vec<EntryId> = match context.scan {
        ScanScope::Errors => bundle
            .stream_sources
            .sources
            .iter()
            .filter_map(StreamSource::entry)
            .collect(),
        ScanScope::Everything => bundle.iter_entry_ids().collect(),
    };
    entry_ids.retain(|&entry_id| bundle.entries[entry_id].data.checksum_verifier.is_some());
    entry_ids.sort_unstable();
    entry_ids.dedup();
    // Avoids starting the thread pool.
    if entry_ids.is_empty() {
        return Ok(Vec::new());
    }
    let verify_entry = |entry_id: EntryId| {
        let data = &bundle.entries[entry_id].data;
        let error = data.verify_checksum(context.progress).err()?;
        Some(report_unreadable(bundle, entry_id, &error))
    };
    let findings = entry_ids.into_par_iter().filter_map(verify_entry).collect();
    context.progress.check_cancelled()?;
    Ok(findings)
}

/// `stream_id` is the first stream that reads the entry.
fn scan_for_non_finite(
    context: &ScanContext,
    entry_id: EntryId,
    stream_id: Option<StreamId>,
) -> Result<Option<Finding>> {
    let bundle = &context.workspace.bundle;
    let data = &bundle.entries[entry_id].data;
    let stats = match data.tensor.compute_range_stats(context.progress) {
        Ok(stats) => stats,
        Err(error) => {
            context.progress.check_cancelled()?;
            let finding = report_unreadable(bundle, entry_id, &error);
            return Ok(Some(finding.with_stream(stream_id)));
        }
    };
    if stats.nan_count + stats.infinite_count == 0 {
        return Ok(None);
    }
    if let Some(stream_id) = stream_id
        && let Some(bound_model) = context.workspace.bound_model()
        && bound_model.is_embedded_mask(stream_id, &stats)
    {
        return Ok(None);
    }
    let first_index = data
        .tensor
        .find_index(0, context.progress, |value| !value.is_finite())?;
    let file = bundle.get_entry_file(entry_id).format_label();
    let message = format!(
        "{} in {file} has {} among {}, the first at {}. Was it saved after a run had diverged?",
        quote(&data.name),
        stats.format_non_finite_counts(),
        text::format_count(data.tensor.len(), "value"),
        data.tensor
            .shape
            .format_element("", first_index.unwrap_or(0))
    );
    let finding = Finding::new(NON_FINITE, &data.name, message)
        .with_stream(stream_id)
        .with_entry(entry_id)
        .with_cause(&file);
    Ok(Some(finding))
}

pub(super) fn check_finite(context: &ScanContext) -> Result<Vec<Finding>> {
    if context.scan == ScanScope::Errors {
        return Ok(Vec::new());
    }
    let bundle = &context.workspace.bundle;
    let corrupt_entries: HashSet<EntryId> = context
        .earlier_findings
        .iter()
        .filter(|finding| finding.code == UNREADABLE_VALUES.code)
        .filter_map(|finding| finding.entry)
        .collect();
    let mut first_streams: IdVec<EntryId, Option<StreamId>> =
        vec![None; bundle.entries.len()].into();
    for (stream_id, source) in bundle.stream_sources.sources.iter_enumerated() {
        if let Some(entry_id) = source.entry() {
            first_streams[entry_id].get_or_insert(stream_id);
        }
    }
    let mut entry_ids = Vec::new();
    for entry_id in bundle.iter_entry_ids() {
        let data = &bundle.entries[entry_id].data;
        let is_relevant = first_streams[entry_id].is_some() || !bundle.has_metadata();
        let is_readable = data.encrypted.is_none() && !corrupt_entries.contains(&entry_id);
        if is_relevant && is_readable && data.tensor.dtype.is_float() && !data.is_inner_constant {
            entry_ids.push(entry_id);
        }
    }
    entry_ids
        .into_par_iter()
        .map(|entry_id| scan_for_non_finite(context, entry_id, first_streams[entry_id]))
        .filter_map(Result::transpose)
        .collect()
}
