//! Finds the running mean and variance of each BatchNormalization in training mode.

use std::collections::HashSet;

use super::context::RunningStatistic;
use crate::base::error::{Result, unsupported};
use crate::base::ids::{OpId, TensorId};
use crate::base::text::quote;
use crate::ir::graph::Graph;
use crate::ir::model::Node;
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::registry::create_context;
use crate::ops::{self, Registry, get_batch_norm_momentum, uses_batch_statistics};

/// The name prefix of each statistic, and the index of both its running input and its batch output.
const STATISTICS: [(&str, usize); 2] = [("BatchMean", 3), ("BatchVariance", 4)];
const OUTPUT_COUNT: usize = 5;

pub fn is_training_batch_normalization(node: &Node, opset: i64) -> Result<bool> {
    if node.op_type != "BatchNormalization" {
        return Ok(false);
    }
    uses_batch_statistics(&create_context(node, opset, &[]))
}

/// Returns the running statistics among the trainable `weights`, in execution order.
///
/// Adds the batch statistics to the outputs of their ops where the model omits them.
pub fn expose_batch_statistics(
    graph: &mut Graph,
    weights: &[TensorId],
    frozen: &HashSet<TensorId>,
) -> Result<Vec<RunningStatistic>> {
    let depends_on_weights = graph.find_dependents(weights.iter().copied());
    let mut statistics = Vec::new();
    for op_id in graph.ops.keys() {
        let op = &graph.ops[op_id];
        if !is_training_batch_normalization(&op.node, op.opset)? {
            continue;
        }
        let momentum = get_batch_norm_momentum(&create_context(&op.node, op.opset, &[]))? as f32;
        for (prefix, index) in STATISTICS {
            let op = &graph.ops[op_id];
            let Some(&Some(weight)) = op.inputs.get(index) else {
                continue;
            };
            if frozen.contains(&weight) || !depends_on_weights[weight] {
                continue;
            }
            if !graph[weight].is_weight() {
                return Err(unsupported!(
                    "{} reads its running statistic {} from another op, so training cannot \
                     update it. Make it an initializer, or freeze it",
                    op.format_label(),
                    quote(&graph[weight].name)
                ));
            }
            let name = format!("{prefix}___{}", graph[weight].name);
            let batch_value = ensure_output(graph, op_id, index, &name);
            statistics.push(RunningStatistic {
                weight,
                batch_value,
                momentum,
            });
        }
    }
    if !statistics.is_empty() {
        ops::infer_types(graph, &Registry)?;
    }
    Ok(statistics)
}

/// Returns output `index` of an op, which is added as `name` if the model omits it.
fn ensure_output(graph: &mut Graph, op_id: OpId, index: usize, name: &str) -> TensorId {
    if let Some(&Some(output)) = graph.ops[op_id].outputs.get(index) {
        return output;
    }
    let output = graph.add_tensor(name, TensorOrigin::Computed, None);
    let op = &mut graph.ops[op_id];
    op.outputs.resize(OUTPUT_COUNT, None);
    op.outputs[index] = Some(output);
    op.node.outputs.resize(OUTPUT_COUNT, String::new());
    op.node.outputs[index] = graph.tensors[output].name.clone();
    output
}
