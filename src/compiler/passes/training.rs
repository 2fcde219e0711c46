//! Validates a model for training, and adds and places its gradient ops.

use std::collections::HashSet;

use super::backward::{append_backward_pass, format_gradient_name};
use super::context::PassContext;
use super::option_checks::check_training_options;
use super::running_statistics::{expose_batch_statistics, is_training_batch_normalization};
use super::weight_selection::find_frozen_tensors;
use crate::base::error::{Context, Error, PlacementRule, Result, ensure, invalid, unsupported};
use crate::base::ids::{IdVec, StageId, TensorId};
use crate::base::text::{self, quote};
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::model::Node;
use crate::ir::op::OpKind;
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::registry::create_context;
use crate::ops::{self, Registry};
use crate::tensor::Array;

/// If the model is trained, fails for an op that cannot run or whose training is not implemented.
pub fn check_trainable(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let Some(training) = &context.options.training else {
        return Ok(());
    };
    check_training_options(training)?;
    graph.check_runnable()?;
    for op in &graph.ops {
        check_node_trainable(&op.node, op.opset).with_context(|| op.format_label())?;
    }
    Ok(())
}

fn check_node_trainable(node: &Node, opset: i64) -> Result<()> {
    for inner_node in node.iter_subgraphs().flat_map(|subgraph| &subgraph.nodes) {
        if is_training_batch_normalization(inner_node, opset)? {
            return Err(unsupported!(
                "training cannot update the running statistics of a BatchNormalization \
                 in a subgraph"
            ));
        }
        let inner_context = create_context(inner_node, opset, &[]);
        // With a `training_mode` input, the kernel rejects the runs in which that is true.
        if inner_node.inputs.len() == 1 && ops::is_random_in_training(&inner_context, |_| None)? {
            return Err(unsupported!(
                "training cannot draw the mask of a {} in a subgraph",
                inner_node.op_type
            ));
        }
        check_node_trainable(inner_node, opset)?;
    }
    Ok(())
}

/// Appends the backward pass, and sets `context.gradients` and `context.running_statistics`.
pub fn add_gradients(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let (Some(training), Some(loss)) = (&context.options.training, context.loss) else {
        return Ok(());
    };
    let frozen = find_frozen_tensors(graph, training, &mut context.notes)?;
    let weights: Vec<TensorId> = graph
        .tensor_ids()
        .filter(|tensor_id| graph[*tensor_id].is_weight() && !frozen.contains(tensor_id))
        .collect();
    context.running_statistics = expose_batch_statistics(graph, &weights, &frozen)?;
    let forward_liveness = graph.analyze_liveness();
    context.gradients = append_backward_pass(graph, loss, &weights)?;
    check_statistics_not_trained(graph, context)?;
    ensure!(
        !context.gradients.is_empty(),
        "the loss depends on no float initializer, so there is nothing to train"
    );
    if training.loss_scaling != 1.0 {
        context.loss_scale = apply_loss_scaling(graph, loss, training.loss_scaling)?;
    }
    name_gradient_ops(graph);

    if context.options.pipeline {
        let trained_weights = context.gradients.iter().map(|pair| pair.weight);
        let statistics = context
            .running_statistics
            .iter()
            .map(|statistic| statistic.weight);
        for weight in trained_weights.chain(statistics) {
            check_single_ipu(graph, &forward_liveness, weight)?;
        }
        // The last forward stage is also the first backward stage.
        let backward_ipus: Vec<Ipu> = context.stage_ipus.iter().rev().skip(1).copied().collect();
        context.stage_ipus.extend(backward_ipus);
        place_gradient_ops(graph, &context.stage_ipus);
    }
    Ok(())
}

/// Makes the backward pass start from `loss_scaling`. Returns that value, rounded to the dtype of
/// the loss.
fn apply_loss_scaling(graph: &mut Graph, loss: TensorId, loss_scaling: f64) -> Result<f64> {
    let gradient_id = graph.require_tensor(&format_gradient_name(graph, loss))?;
    let gradient = &mut graph[gradient_id];
    let (TensorOrigin::Constant(_), Some(ty)) = (&gradient.origin, &gradient.ty) else {
        return Err(invalid!(
            "training adds a tensor named {}, and the model uses one of that name. Rename it",
            quote(&gradient.name)
        ));
    };
    let value = Array::from_constant(ty.clone(), loss_scaling);
    let loss_scale = value.to_f64()[0];
    ensure!(
        loss_scale.is_normal(),
        "the loss scaling {loss_scaling:?} is outside the range of {}, the dtype of the loss",
        ty.dtype
    );
    gradient.origin = TensorOrigin::Constant(value.to_tensor());
    gradient.constant_value = Some(value);
    // The constants that were folded from the previous value are outdated.
    ops::infer_types(graph, &Registry)?;
    Ok(loss_scale)
}

fn check_statistics_not_trained(graph: &Graph, context: &PassContext) -> Result<()> {
    let trained: HashSet<TensorId> = context.gradients.iter().map(|pair| pair.weight).collect();
    for statistic in &context.running_statistics {
        if trained.contains(&statistic.weight) {
            return Err(unsupported!(
                "the initializer {} is both a trained weight and a running statistic of a \
                 BatchNormalization. Give each use its own initializer, or freeze it",
                quote(&graph[statistic.weight].name)
            ));
        }
    }
    Ok(())
}

/// One forward op has several gradient ops, so each is named after its outputs.
fn name_gradient_ops(graph: &mut Graph) {
    for op in &mut graph.ops {
        if op.kind == OpKind::Gradient {
            let output_names = op.iter_outputs().map(|output| &graph.tensors[output].name);
            op.node.name = text::join(output_names, ",");
        }
    }
}

/// Fails if the forward ops that read `weight` are on more than one IPU.
fn check_single_ipu(graph: &Graph, forward_liveness: &Liveness, weight: TensorId) -> Result<()> {
    for &[first_id, second_id] in forward_liveness.get_consumers(weight).array_windows() {
        let first = &graph.ops[first_id];
        let second = &graph.ops[second_id];
        if first.ipu != second.ipu {
            let message = format!(
                "the weight {} is read by {} on IPU {} and by {} on IPU {}. \
                 In pipelined training a weight must stay on one IPU",
                quote(&graph[weight].name),
                first.format_label(),
                first.ipu,
                second.format_label(),
                second.ipu
            );
            return Err(Error::placement(PlacementRule::SharedWeight, message));
        }
    }
    Ok(())
}

/// Moves each gradient op to the mirror of its forward stage, or to the stage of its last input.
fn place_gradient_ops(graph: &mut Graph, stage_ipus: &IdVec<StageId, Ipu>) {
    let liveness = graph.analyze_liveness();
    for op_id in graph.ops.keys() {
        let op = &graph.ops[op_id];
        if op.kind != OpKind::Gradient {
            continue;
        }
        let mut stage = StageId::new(stage_ipus.len() - 1 - op.stage.index());
        for producer in op
            .iter_inputs()
            .filter_map(|input| liveness.get_producer(input))
        {
            stage = stage.max(graph.ops[producer].stage);
        }
        graph.ops[op_id].stage = stage;
        graph.ops[op_id].ipu = stage_ipus[stage];
    }
}
