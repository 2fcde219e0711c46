//! Checks the shape, dtype and role of each stream's data, and names the likely cause.

use super::finding::{Finding, FindingDefinition};
use crate::base::ids::{EntryId, StreamId};
use crate::base::text::quote;
use crate::bundle::stream_sources::SourceMismatch;
use crate::bundle::{Bundle, Stream, StreamKind, StreamSource};
use crate::formats::{NamedTensor, Role};
use crate::tensor::Dtype;
use crate::workspace::contents::Workspace;

pub(super) const SHAPE_MISMATCH: FindingDefinition = FindingDefinition::error("shape-mismatch");
pub(super) const DTYPE_MISMATCH: FindingDefinition = FindingDefinition::error("dtype-mismatch");
pub(super) const ROLE_MISMATCH: FindingDefinition = FindingDefinition::error("role-mismatch");

struct Difference {
    definition: FindingDefinition,
    expected: String,
    actual: String,
    /// Empty if the difference needs no explanation.
    cause: String,
    manual_remedy: Option<String>,
}

fn explain_shape(stream: &Stream, data: &NamedTensor, replica_count: usize) -> String {
    let actual_shape = data.get_element_type().shape;
    let expected = &stream.ty.shape[..];
    let actual = &actual_shape[..];
    if expected.iter().rev().eq(actual) {
        return "The dims are reversed: was it saved transposed?".into();
    }
    if replica_count > 1
        && let Some(cause) = explain_replica_factor(expected, actual, replica_count)
    {
        return cause;
    }
    let is_tensor_for_infeed = stream.kind == StreamKind::Infeed && !data.is_feed;
    let expected_element = expected.get(1..);
    let cause = if expected_element.is_some() && expected_element == actual.get(1..) {
        if stream.kind == StreamKind::Parameter {
            "Only the first dim differs: is it from a model of another size, or has it a batch \
             size or replica factor there?"
        } else {
            "Only the first dim differs: the data has another batch size than the program was \
             compiled for"
        }
    } else if is_tensor_for_infeed
        && expected_element.is_some()
        && expected_element == actual.get(2..)
    {
        "As a feed, its elements have another batch size than the program was compiled for"
    } else if actual.get(1..) == Some(expected) {
        "It has one more leading axis, as a feed or a batch has, but the stream takes one tensor"
    } else if expected_element == Some(actual) {
        "It lacks the first dim: the data was not split into batches"
    } else if sort_dims(expected) == sort_dims(actual) {
        "The dims are in another order: was it saved transposed, in another framework's layout?"
    } else if stream.ty.shape.len() == actual_shape.len() {
        "It has as many values, in another shape: reshape it"
    } else {
        "Is it from another version of the model?"
    };
    cause.into()
}

fn sort_dims(dims: &[usize]) -> Vec<usize> {
    let mut sorted = dims.to_vec();
    sorted.sort_unstable();
    sorted
}

fn explain_replica_factor(
    expected: &[usize],
    actual: &[usize],
    replica_count: usize,
) -> Option<String> {
    let (&actual_first, actual_rest) = actual.split_first()?;
    if let Some((expected_first, expected_rest)) = expected.split_first()
        && expected_rest == actual_rest
        && expected_first.checked_mul(replica_count) == Some(actual_first)
    {
        return Some(format!(
            "The first dim is {replica_count} times too large, which is the replica factor: \
             shapes are per replica, so split each element in {replica_count}"
        ));
    }
    if expected == actual_rest && actual_first == replica_count {
        return Some(format!(
            "It has one more axis, of the replica factor {replica_count}: shapes are per replica"
        ));
    }
    None
}

fn suggest_dtype_conversion(expected: Dtype, actual: Dtype) -> String {
    if actual.is_float() && expected.is_float() {
        format!("`ipuscope export --for` with --round converts it, if {expected} has its range")
    } else {
        format!("`ipuscope export --for` converts {actual} to {expected} if no value changes")
    }
}

fn describe_role(is_feed: bool, role: Role) -> String {
    let noun = if is_feed { "feed" } else { "tensor" };
    format!("a {noun} with the role {role}")
}

fn list_differences(
    bundle: &Bundle,
    stream: &Stream,
    data: &NamedTensor,
    mismatch: SourceMismatch,
) -> Vec<Difference> {
    let mut differences = Vec::new();
    if mismatch.shape {
        differences.push(Difference {
            definition: SHAPE_MISMATCH,
            expected: stream.ty.to_string(),
            actual: data.get_element_type().to_string(),
            cause: explain_shape(stream, data, bundle.replica_count()),
            manual_remedy: None,
        });
    }
    if mismatch.dtype {
        differences.push(Difference {
            definition: DTYPE_MISMATCH,
            expected: stream.ty.to_string(),
            actual: data.get_element_type().to_string(),
            cause: String::new(),
            manual_remedy: Some(suggest_dtype_conversion(stream.ty.dtype, data.tensor.dtype)),
        });
    }
    if mismatch.role {
        differences.push(Difference {
            definition: ROLE_MISMATCH,
            expected: describe_role(stream.kind == StreamKind::Infeed, stream.role),
            actual: describe_role(data.is_feed, data.role),
            cause: String::new(),
            manual_remedy: Some("`ipuscope export --for` sets the roles".into()),
        });
    }
    differences
}

fn report_difference(
    bundle: &Bundle,
    stream_id: StreamId,
    entry_id: EntryId,
    difference: &Difference,
) -> Finding {
    let stream = &bundle.streams[stream_id];
    let message = format!(
        "{} needs {} as {}, but {} has {}",
        stream.format_label(),
        quote(&stream.name),
        difference.expected,
        bundle.get_entry_file(entry_id).format_label(),
        difference.actual
    );
    let group_key = difference
        .manual_remedy
        .as_ref()
        .unwrap_or(&difference.cause);
    let mut finding = Finding::new(difference.definition, &stream.name, message)
        .with_stream(stream_id)
        .with_entry(entry_id)
        .with_cause(group_key)
        .with_manual_remedy(difference.manual_remedy.clone());
    if !difference.cause.is_empty() {
        finding.append_sentence(&difference.cause);
    }
    finding
}

pub(super) fn check_source_types(workspace: &Workspace) -> Vec<Finding> {
    let bundle = &workspace.bundle;
    let mut findings = Vec::new();
    for (stream_id, source) in bundle.stream_sources.sources.iter_enumerated() {
        let &StreamSource::Mismatched { entry, mismatch } = source else {
            continue;
        };
        let stream = &bundle.streams[stream_id];
        for difference in list_differences(bundle, stream, &bundle.entries[entry].data, mismatch) {
            findings.push(report_difference(bundle, stream_id, entry, &difference));
        }
    }
    findings
}
