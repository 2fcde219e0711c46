//! Binds tensors and streams whose names do not match by their order.

use super::binder::Binder;
use super::type_rules::is_type_compatible;
use crate::base::ids::{StreamId, TensorId};
use crate::base::text::{self, quote};
use crate::bundle::{Direction, Stream};
use crate::ir::graph::Graph;
use crate::ir::tensor_def::TensorDef;

/// Whether pairing `tensors[i]` with `streams[i]` is the only pairing in which all types fit.
fn is_unique_pairing(tensors: &[&TensorDef], streams: &[&Stream]) -> bool {
    // Another pairing exists if and only if the graph of alternatives has a cycle, which Kahn's
    // algorithm detects.
    let is_alternative = |tensor_index: usize, stream_index: usize| {
        tensor_index != stream_index
            && is_type_compatible(streams[stream_index], tensors[tensor_index])
    };
    let mut alternative_counts = Vec::new();
    let mut forced_indices = Vec::new();
    for tensor_index in 0..tensors.len() {
        let count = (0..streams.len())
            .filter(|&index| is_alternative(tensor_index, index))
            .count();
        alternative_counts.push(count);
        if count == 0 {
            forced_indices.push(tensor_index);
        }
    }
    while let Some(stream_index) = forced_indices.pop() {
        for (tensor_index, count) in alternative_counts.iter_mut().enumerate() {
            if is_alternative(tensor_index, stream_index) {
                *count -= 1;
                if *count == 0 {
                    forced_indices.push(tensor_index);
                }
            }
        }
    }
    alternative_counts.iter().all(|&count| count == 0)
}

fn describe_failure(
    noun: &str,
    reason: &str,
    tensors: &[&TensorDef],
    streams: &[&Stream],
) -> String {
    let tensor_labels = tensors
        .iter()
        .map(|tensor| format!("{} {}", quote(&tensor.name), tensor.format_type()));
    let tensor_list = text::join_abbreviated(tensor_labels, 6);
    let stream_labels = streams
        .iter()
        .map(|stream| format!("{} {}", stream.handle, stream.ty));
    let stream_list = if streams.is_empty() {
        "none".into()
    } else {
        text::join_abbreviated(stream_labels, 6)
    };
    format!(
        "no stream is named like the model's {noun} {tensor_list}, and {reason} with the streams \
         left over ({stream_list}). Pair them with --bind ONNX_NAME=HANDLE"
    )
}

impl Binder<'_> {
    /// Pairs `tensor_ids` with `stream_ids`, or returns why it cannot.
    /// Inputs are paired only if their types allow no other pairing.
    pub fn bind_in_order(
        &mut self,
        graph: &Graph,
        tensor_ids: &[TensorId],
        stream_ids: &[StreamId],
        direction: Direction,
    ) -> Result<(), String> {
        let tensors: Vec<&TensorDef> = tensor_ids.iter().map(|&id| &graph[id]).collect();
        let streams: Vec<&Stream> = stream_ids
            .iter()
            .map(|&id| &self.bundle.streams[id])
            .collect();
        let noun = match direction {
            Direction::In => "inputs",
            Direction::Out => "outputs",
        };
        let pairs = tensors.iter().zip(&streams);
        let are_types_compatible = pairs
            .clone()
            .all(|(tensor, stream)| is_type_compatible(stream, tensor));
        if tensors.len() != streams.len() || !are_types_compatible {
            return Err(describe_failure(
                noun,
                "they do not pair up",
                &tensors,
                &streams,
            ));
        }
        if direction == Direction::In && !is_unique_pairing(&tensors, &streams) {
            let reason = "their types allow several pairings";
            return Err(describe_failure(noun, reason, &tensors, &streams));
        }
        let labels = pairs
            .map(|(tensor, stream)| format!("{} = {}", quote(&tensor.name), stream.format_label()));
        self.notes.push(format!(
            "the model's {noun} were bound in order, not by name: {}. --bind changes that",
            text::join_abbreviated(labels, 6)
        ));
        for (&tensor_id, &stream_id) in tensor_ids.iter().zip(stream_ids) {
            self.stream_tensors[stream_id] = Some(tensor_id);
        }
        Ok(())
    }
}
