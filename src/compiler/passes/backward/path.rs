//! Finds the ops and tensors through which gradients flow from the loss to the weights.

use std::collections::HashSet;

use crate::base::ids::{IdVec, OpId, TensorId};
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ops::gradient::context::{ALL_INPUTS, GradientRule};
use crate::ops::registry::find_definition;

pub fn find_gradient_rule(op: &Op) -> Option<&'static GradientRule> {
    find_definition(&op.node, op.opset)?.gradient.as_ref()
}

/// An input of an op, into which a gradient may flow.
pub struct DifferentiableInput {
    pub index: usize,
    pub tensor_id: TensorId,
}

/// An op without a gradient rule lists all its inputs, so that it is reported if it is on the path.
pub fn list_differentiable_inputs(op: &Op) -> Vec<DifferentiableInput> {
    let indices = find_gradient_rule(op).map_or(ALL_INPUTS, |rule| rule.inputs.clone());
    let mut inputs = Vec::new();
    for (index, &input) in op.inputs.iter().enumerate() {
        if let Some(tensor_id) = input
            && indices.contains(&index)
        {
            inputs.push(DifferentiableInput { index, tensor_id });
        }
    }
    inputs
}

/// The part of the forward graph that depends on the weights and contributes to the loss.
pub struct GradientPath {
    /// The ops on the path, from the last to the first.
    pub op_ids: Vec<OpId>,
    /// For each forward tensor, the number of terms in its gradient.
    contribution_counts: IdVec<TensorId, usize>,
}

impl GradientPath {
    pub fn new(graph: &Graph, loss: TensorId, weights: &[TensorId]) -> Self {
        let dependents = find_dependent_tensors(graph, weights);
        let mut path = Self {
            op_ids: Vec::new(),
            contribution_counts: vec![0; graph.tensors.len()].into(),
        };
        if dependents.contains(&loss) {
            path.contribution_counts[loss] = 1;
        }
        for (op_id, op) in graph.ops.iter_enumerated().rev() {
            if !op.iter_outputs().any(|output| path.contains(output)) {
                continue;
            }
            path.op_ids.push(op_id);
            for input in list_differentiable_inputs(op) {
                if dependents.contains(&input.tensor_id) {
                    path.contribution_counts[input.tensor_id] += 1;
                }
            }
        }
        path
    }

    pub fn contains(&self, tensor_id: TensorId) -> bool {
        self.count_contributions(tensor_id) > 0
    }

    pub fn count_contributions(&self, tensor_id: TensorId) -> usize {
        self.contribution_counts[tensor_id]
    }
}

/// Returns the float `weights`, and the float tensors that depend differentiably on them.
fn find_dependent_tensors(graph: &Graph, weights: &[TensorId]) -> HashSet<TensorId> {
    let mut dependents = HashSet::new();
    dependents.extend(
        weights
            .iter()
            .copied()
            .filter(|&weight| may_be_float(graph, weight)),
    );
    for op in &graph.ops {
        let inputs = list_differentiable_inputs(op);
        if inputs
            .iter()
            .any(|input| dependents.contains(&input.tensor_id))
        {
            dependents.extend(
                op.iter_outputs()
                    .filter(|&output| may_be_float(graph, output)),
            );
        }
    }
    dependents
}

fn may_be_float(graph: &Graph, tensor_id: TensorId) -> bool {
    graph[tensor_id]
        .ty
        .as_ref()
        .is_none_or(|ty| ty.dtype.is_float())
}
