//! Creates a workspace for a plan and its input data, without files.

use std::collections::HashMap;

use crate::base::error::Result;
use crate::bundle::Bundle;
use crate::compiler::plan::Plan;
use crate::formats::NamedTensor;
use crate::tensor::{Dtype, Shape, TensorType};
use crate::workspace::binding::BoundModel;
use crate::workspace::{Workspace, stream_metadata};

/// `feeds` has the elements of each input of `plan`. An iteration has `batch_count` batches.
pub fn create_workspace(
    plan: Plan,
    feeds: Vec<NamedTensor>,
    replica_count: usize,
    batch_count: usize,
) -> Result<Workspace> {
    let bundle = create_bundle(&plan, feeds, replica_count)?;
    let bound_model = bind_streams(plan, &bundle);
    Ok(Workspace::in_memory(bundle, bound_model, batch_count))
}

/// Returns a bundle with the streams of `plan`, and `feeds` as its data.
pub fn create_bundle(plan: &Plan, feeds: Vec<NamedTensor>, replica_count: usize) -> Result<Bundle> {
    let metadata = stream_metadata::create_metadata(plan, &[], replica_count, |tensor_id| {
        // The binding does not enforce stream types, so a dynamic shape gets a placeholder.
        let placeholder = TensorType::new(Dtype::F32, Shape::default());
        Ok(plan.graph[tensor_id].ty.clone().unwrap_or(placeholder))
    })?;
    Ok(Bundle::in_memory(metadata, feeds))
}

/// Binds the infeeds to the plan's inputs and the outfeeds to its results, by position.
fn bind_streams(plan: Plan, bundle: &Bundle) -> BoundModel {
    let mut input_ids = plan.graph.inputs.iter().copied();
    let mut result_ids = plan.results.iter().map(|result| result.tensor);
    let mut stream_tensors = Vec::new();
    for stream in &bundle.streams {
        let tensor_id = match stream.feed_index {
            None => None,
            Some(_) if stream.needs_data() => input_ids.next(),
            Some(_) => result_ids.next(),
        };
        stream_tensors.push(tensor_id);
    }
    BoundModel {
        plan,
        stream_tensors: stream_tensors.into(),
        embedded_values: HashMap::new(),
        covers_all_streams: true,
        keeps_computed_types: true,
        mismatches: Vec::new(),
        notes: Vec::new(),
    }
}
