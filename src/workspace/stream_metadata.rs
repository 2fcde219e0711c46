//! Describes a plan's inputs, weights and results as streams with PopART's handles.

use crate::base::error::Result;
use crate::base::ids::TensorId;
use crate::compiler::passes::context::ResultTensor;
use crate::compiler::plan::Plan;
use crate::formats::Role;
use crate::formats::metadata::{Config, FeedInfo, Metadata, StreamInfo};
use crate::tensor::TensorType;

pub const INPUT_HANDLE_PREFIX: &str = "h2d_";
pub const ANCHOR_HANDLE_PREFIX: &str = "anchor_d2h_";
const WEIGHT_OUTPUT_HANDLE_PREFIX: &str = "weight_d2h_";

/// `get_stream_type` returns the type of the stream that transfers a tensor.
pub fn create_metadata(
    plan: &Plan,
    weights: &[TensorId],
    replica_count: usize,
    get_stream_type: impl Fn(TensorId) -> Result<TensorType>,
) -> Result<Metadata> {
    let mut metadata = Metadata {
        config: Config {
            num_ipus: plan.ipu_count,
            replication_count: replica_count,
            random_number_seed_handle: "h2d_randomSeed___fromHost".into(),
            ..Config::default()
        },
        ..Metadata::default()
    };
    for &tensor_id in weights {
        let name = &plan.graph[tensor_id].name;
        let ty = get_stream_type(tensor_id)?;
        let input = create_stream(INPUT_HANDLE_PREFIX, name, ty.clone(), Role::Parameter);
        let output = create_stream(WEIGHT_OUTPUT_HANDLE_PREFIX, name, ty, Role::ParameterOut);
        metadata.inputs.push(input);
        metadata.outputs.push(output);
    }
    for &tensor_id in &plan.graph.inputs {
        let name = &plan.graph[tensor_id].name;
        let ty = get_stream_type(tensor_id)?;
        let stream = create_stream(INPUT_HANDLE_PREFIX, name, ty, Role::Infeed);
        metadata.infeeds.push(create_feed(stream));
    }
    for ResultTensor {
        name,
        tensor: tensor_id,
    } in &plan.results
    {
        let ty = get_stream_type(*tensor_id)?;
        let stream = create_stream(ANCHOR_HANDLE_PREFIX, name, ty, Role::Outfeed);
        metadata.outfeeds.push(create_feed(stream));
    }
    Ok(metadata)
}

fn create_stream(handle_prefix: &str, name: &str, ty: TensorType, role: Role) -> StreamInfo {
    StreamInfo {
        handle: format!("{handle_prefix}{name}"),
        name: name.into(),
        shape: (ty, 0),
        role,
    }
}

fn create_feed(stream: StreamInfo) -> FeedInfo {
    FeedInfo {
        name: stream.name.clone(),
        streams: vec![stream],
    }
}
