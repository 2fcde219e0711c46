//! Converts tensors to the names, roles and dtypes that a bundle's streams need.

use std::collections::{HashMap, HashSet};

use crate::base::error::{Error, Result, rejected};
use crate::base::text::{self, quote};
use crate::bundle::names::strip_output_suffix;
use crate::bundle::{Bundle, Direction, Stream, StreamKind, stream_sources};
use crate::formats::NamedTensor;
use crate::tensor::Tensor;

pub struct FittedTensors {
    pub tensors: Vec<NamedTensor>,
    /// The quoted names of the tensors that no stream needs.
    pub unused_names: Vec<String>,
}

/// Gives `tensor` the name and the role of `stream`.
pub fn create_stream_tensor(stream: &Stream, tensor: Tensor) -> NamedTensor {
    NamedTensor {
        role: stream.role,
        is_feed: stream.kind == StreamKind::Infeed,
        ..NamedTensor::new(&stream.name, tensor)
    }
}

/// Conversion is lazy: without `allows_rounding`, reading a value that would change fails.
pub fn fit_tensors(
    bundle: &Bundle,
    tensors: &[NamedTensor],
    allows_rounding: bool,
) -> Result<FittedTensors> {
    bundle.require_single_executable()?;
    let mut tensors_by_name = HashMap::<&str, Vec<&NamedTensor>>::new();
    for tensor in tensors {
        let name = strip_output_suffix(&tensor.name);
        tensors_by_name.entry(name).or_default().push(tensor);
    }

    let mut fitted_tensors = Vec::new();
    let mut used_names = HashSet::new();
    let mut visited_streams = HashSet::new();
    for stream in bundle.streams.iter().filter(|stream| stream.needs_data()) {
        // Streams with the same name and role read the same tensor.
        let is_first = visited_streams.insert((&stream.name, stream.role));
        let name = strip_output_suffix(&stream.name);
        if is_first && let Some(candidates) = tensors_by_name.get(name) {
            let source = select_candidate(candidates, stream)?;
            fitted_tensors.push(fit_tensor(source, stream, allows_rounding)?);
            used_names.insert(name);
        }
    }
    validate_feed_lengths(bundle, &fitted_tensors)?;

    let unused_names: Vec<String> = tensors
        .iter()
        .filter(|tensor| !used_names.contains(strip_output_suffix(&tensor.name)))
        .map(|tensor| quote(&tensor.name))
        .collect();
    if fitted_tensors.is_empty() {
        return Err(rejected!(
            "no stream of the bundle takes {}. --rename OLD=NEW changes names",
            text::join_abbreviated(unused_names, 3)
        ));
    }
    Ok(FittedTensors {
        tensors: fitted_tensors,
        unused_names,
    })
}

/// Ranks a candidate for a stream. An exact name takes precedence over an equal role.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MatchRank {
    has_exact_name: bool,
    has_same_role: bool,
}

fn rank_candidate(candidate: &NamedTensor, stream: &Stream) -> MatchRank {
    MatchRank {
        has_exact_name: candidate.name == stream.name,
        has_same_role: candidate.role == stream.role,
    }
}

/// Returns the first of the best-ranked `candidates`, which is not empty. Fails if they differ.
fn select_candidate<'a>(
    candidates: &[&'a NamedTensor],
    stream: &Stream,
) -> Result<&'a NamedTensor> {
    let mut best_index = 0;
    for (index, candidate) in candidates.iter().enumerate() {
        if rank_candidate(candidate, stream) > rank_candidate(candidates[best_index], stream) {
            best_index = index;
        }
    }
    let best = candidates[best_index];
    for other in &candidates[best_index + 1..] {
        if rank_candidate(other, stream) == rank_candidate(best, stream)
            && !best.tensor.has_same_bytes(&other.tensor)?
        {
            return Err(rejected!(
                "two different tensors are named {}. Name the file that should win after the other",
                quote(&stream.name)
            ));
        }
    }
    Ok(best)
}

fn fit_tensor(source: &NamedTensor, stream: &Stream, allows_rounding: bool) -> Result<NamedTensor> {
    let values = source.tensor.convert_to(stream.ty.dtype, !allows_rounding);
    let converted = NamedTensor::new(&stream.name, values);
    let Ok(tensor) = stream_sources::adapt_to_stream(&converted, None, stream) else {
        return Err(create_shape_error(source, stream));
    };
    Ok(NamedTensor {
        encrypted: source.encrypted.clone(),
        checksum_verifier: source.checksum_verifier.clone(),
        file_metadata: source.file_metadata.clone(),
        ..create_stream_tensor(stream, tensor)
    })
}

fn create_shape_error(source: &NamedTensor, stream: &Stream) -> Error {
    let is_transposed = source.tensor.shape.iter().rev().eq(stream.ty.shape.iter());
    let hint = if is_transposed {
        ". If it was saved transposed, add --transpose"
    } else {
        ""
    };
    rejected!(
        "{} is {}, but its stream {} needs {}{hint}",
        quote(&source.name),
        source.format_type(),
        stream.format_label(),
        stream.ty
    )
}

/// Fails if `tensors` gives the streams of one infeed different element counts.
fn validate_feed_lengths(bundle: &Bundle, tensors: &[NamedTensor]) -> Result<()> {
    let mut lengths = HashMap::new();
    for tensor in tensors {
        if let Some(element_count) = tensor.count_feed_elements() {
            lengths.insert(tensor.name.as_str(), element_count);
        }
    }
    for feed in bundle
        .feeds
        .iter()
        .filter(|feed| feed.direction == Direction::In)
    {
        let mut previous = None;
        for stream_id in feed.streams.clone() {
            let stream = &bundle.streams[stream_id];
            let Some(&length) = lengths.get(stream.name.as_str()) else {
                continue;
            };
            if let Some((previous_name, previous_length)) = previous
                && previous_length != length
            {
                return Err(rejected!(
                    "the streams of the infeed {} need the same number of elements, \
                     but {} has {previous_length} and {} has {length}",
                    quote(&feed.name),
                    quote(previous_name),
                    quote(&stream.name)
                ));
            }
            previous = Some((stream.name.as_str(), length));
        }
    }
    Ok(())
}
