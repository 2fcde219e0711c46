//! Finds the infinities that a model contains on purpose, such as those of an attention mask.

use crate::base::ids::{IdVec, TensorId};
use crate::base::progress::Progress;
use crate::ir::model::{Attribute, Node};
use crate::tensor::Tensor;
use crate::workspace::binding::BoundModel;

fn has_infinity(tensor: &Tensor) -> bool {
    let stats = tensor.compute_range_stats(&Progress::default());
    stats.is_ok_and(|stats| stats.infinite_count > 0)
}

/// Whether an attribute of the node, or a constant in its subgraphs, is infinite.
pub fn has_infinite_attribute(node: &Node) -> bool {
    node.attributes
        .iter()
        .any(|(_, attribute)| match attribute {
            Attribute::Float(value) => value.is_infinite(),
            Attribute::Tensor(tensor) => has_infinity(tensor),
            Attribute::Graph(graph) => {
                let initializers = graph.initializers.iter();
                let mut constants =
                    initializers.filter_map(|initializer| initializer.data.as_ref());
                graph.nodes.iter().any(has_infinite_attribute) || constants.any(has_infinity)
            }
            _ => false,
        })
}

/// Whether the model's own copy of the tensor, as opposed to the bundle's, has an infinity.
fn is_infinite_constant(bound_model: &BoundModel, tensor_id: TensorId) -> bool {
    let Some(data) = bound_model.plan.graph[tensor_id].get_stored_data() else {
        return false;
    };
    if let Some(original_data) = bound_model.embedded_values.get(&tensor_id) {
        return has_infinity(original_data);
    }
    !bound_model.stream_tensors.contains(&Some(tensor_id)) && has_infinity(data)
}

/// Returns for each tensor whether it depends on an infinite constant of the model.
pub fn find_masked_tensors(bound_model: &BoundModel) -> IdVec<TensorId, bool> {
    let graph = &bound_model.plan.graph;
    let mut is_masked: IdVec<TensorId, bool> = graph
        .tensor_ids()
        .map(|tensor_id| is_infinite_constant(bound_model, tensor_id))
        .collect();
    for op in &graph.ops {
        let has_masked_input = op.iter_inputs().any(|tensor_id| is_masked[tensor_id]);
        let has_masked_outputs = has_masked_input || has_infinite_attribute(&op.node);
        for tensor_id in op.iter_outputs() {
            is_masked[tensor_id] = has_masked_outputs;
        }
    }
    is_masked
}
