//! Describes the checkpoints that a run of a bundle would write.

use std::collections::{HashMap, HashSet};

use crate::base::chart::{Curve, Scale};
use crate::base::ids::StreamId;
use crate::bundle::StreamKind;
use crate::bundle::checkpoint::WEIGHTS_FILE;
use crate::bundle::positions::Position;
use crate::bundle::run_directory::assign_file_names;
use crate::workspace::Workspace;

const MIN_FORECAST_ITERATIONS: usize = 12;
const MAX_FORECAST_ITERATIONS: usize = 10_000;
const FORECAST_PASS_COUNT: usize = 3;

pub struct PlannedTensor {
    pub stream: StreamId,
    /// `None` for a weight that the program does not write back.
    pub file_name: Option<String>,
    /// For an outfeed: the size of one iteration, which is unknown without the batch count.
    pub byte_count: Option<u64>,
    /// The stream that supplies a weight's initial values.
    pub initial_stream: Option<StreamId>,
}

/// The position of an infeed after each iteration.
pub struct FeedForecast {
    pub handle: String,
    pub curve: Curve,
}

impl FeedForecast {
    /// Returns `None` if the feed's length or the batch count is unknown.
    pub fn from_position(position: &Position) -> Option<Self> {
        let length = position.length.filter(|&length| length > 0)?;
        let stride = position.elements_per_iteration.filter(|&count| count > 0)?;
        let start = u128::try_from(position.index).ok()?;
        let iteration_count = FORECAST_PASS_COUNT
            .saturating_mul(length.div_ceil(stride))
            .clamp(MIN_FORECAST_ITERATIONS, MAX_FORECAST_ITERATIONS);
        let positions = (1..=iteration_count as u128)
            .map(|count| ((start + count * stride as u128) % length as u128) as f64);
        let mut curve = Curve::from_values(positions);
        curve.scale = Scale::Linear;
        Some(Self {
            handle: position.handle.clone(),
            curve,
        })
    }
}

pub struct RunForecast {
    /// The weights, then the outputs and outfeeds.
    pub tensors: Vec<PlannedTensor>,
    /// The size of the values in a checkpoint that covers one iteration, if it is known.
    pub byte_count: Option<u64>,
}

impl RunForecast {
    pub fn new(workspace: &Workspace) -> Self {
        let bundle = &workspace.bundle;
        let get_name = |stream: StreamId| bundle.streams[stream].name.as_str();
        let count_bytes = |stream: StreamId| bundle.streams[stream].ty.count_bytes();
        let initial_streams: HashMap<&str, StreamId> = bundle
            .iter_streams_of_kind(StreamKind::Parameter)
            .map(|stream| (get_name(stream), stream))
            .collect();
        let mut tensors = Vec::new();
        let mut saved_names = HashSet::new();
        for stream in bundle.iter_streams_of_kind(StreamKind::ParameterOut) {
            saved_names.insert(get_name(stream));
            tensors.push(PlannedTensor {
                stream,
                file_name: Some(WEIGHTS_FILE.into()),
                byte_count: Some(count_bytes(stream)),
                initial_stream: initial_streams.get(get_name(stream)).copied(),
            });
        }
        for stream in bundle.iter_streams_of_kind(StreamKind::Parameter) {
            if !saved_names.contains(get_name(stream)) {
                tensors.push(PlannedTensor {
                    stream,
                    file_name: None,
                    byte_count: Some(count_bytes(stream)),
                    initial_stream: Some(stream),
                });
            }
        }
        let mut file_names = assign_file_names(bundle);
        let kinds_and_counts = [
            (StreamKind::Output, Some(1)),
            (StreamKind::Outfeed, workspace.batches.get_known_count()),
        ];
        for (kind, batch_count) in kinds_and_counts {
            let transfer_count =
                batch_count.map(|count| count.saturating_mul(bundle.replica_count()) as u64);
            for stream in bundle.iter_streams_of_kind(kind) {
                tensors.push(PlannedTensor {
                    stream,
                    file_name: file_names.remove(&stream),
                    byte_count: transfer_count
                        .map(|count| count.saturating_mul(count_bytes(stream))),
                    initial_stream: None,
                });
            }
        }
        let mut saved_tensors = tensors.iter().filter(|tensor| tensor.file_name.is_some());
        let byte_count =
            saved_tensors.try_fold(0u64, |total, tensor| total.checked_add(tensor.byte_count?));
        Self {
            tensors,
            byte_count,
        }
    }
}
