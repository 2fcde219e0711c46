//! Applies the gradient rules along the path from the loss to the weights.

use std::collections::HashMap;

use super::path::{GradientPath, find_gradient_rule, list_differentiable_inputs};
use crate::base::error::{Result, invalid, unsupported};
use crate::base::ids::TensorId;
use crate::base::text::{self, quote};
use crate::compiler::passes::context::WeightGradient;
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::{Expr, ExprArena};
use crate::ops::gradient::writer::ExprWriter;
use crate::ops::inference::{collect_operands, prepare_op};
use crate::ops::preparation::Preparation;
use crate::ops::registry::{Registry, create_context};
use crate::tensor::{Array, TensorType};

/// One op's term in the gradient of one of its inputs.
struct Contribution<'a> {
    input: TensorId,
    gradient_name: String,
    expr: Expr<'a>,
}

/// Appends the ops that compute the gradients of `loss`.
///
/// Returns the gradient of each of `weights` on which the loss depends.
pub fn append_backward_pass(
    graph: &mut Graph,
    loss: TensorId,
    weights: &[TensorId],
) -> Result<Vec<WeightGradient>> {
    let path = GradientPath::new(graph, loss, weights);
    check_differentiable(graph, &path)?;

    let mut gradients = HashMap::new();
    if path.contains(loss) {
        gradients.insert(loss, add_loss_gradient(graph, loss)?);
    }
    let mut terms_by_tensor: HashMap<TensorId, Vec<TensorId>> = HashMap::new();
    for &op_id in &path.op_ids {
        let arena = ExprArena::default();
        let op = &graph.ops[op_id];
        let contributions =
            differentiate_op(graph, op, &arena, |output| gradients.get(&output).copied())?;
        let mut writer = ExprWriter::for_gradients(graph, op_id, &Registry);
        for Contribution {
            input,
            gradient_name,
            expr,
        } in contributions
        {
            if !path.contains(input) {
                continue;
            }
            let terms = terms_by_tensor.entry(input).or_default();
            terms.push(writer.write_expr(expr)?);
            if terms.len() == path.count_contributions(input) {
                gradients.insert(input, writer.write_sum(terms, &gradient_name)?);
            }
        }
    }
    let mut pairs = Vec::new();
    for &weight in weights {
        if let Some(&gradient) = gradients.get(&weight) {
            pairs.push(WeightGradient { weight, gradient });
        }
    }
    Ok(pairs)
}

/// Reports every op on `path` that cannot be differentiated, before the graph is modified.
fn check_differentiable(graph: &Graph, path: &GradientPath) -> Result<()> {
    let mut errors = Vec::new();
    for &op_id in path.op_ids.iter().rev() {
        let op = &graph.ops[op_id];
        let arena = ExprArena::default();
        // No gradient exists yet, so each output on the path is a placeholder for its gradient.
        let result = differentiate_op(graph, op, &arena, |output| {
            path.contains(output).then_some(output)
        });
        if let Err(error) = result {
            // An error from the op's preparation already names the op.
            let names_op = op.prepare_error.is_some() && find_gradient_rule(op).is_some();
            errors.push(if names_op {
                error
            } else {
                error.with_context(op.format_label())
            });
        }
    }
    if !errors.is_empty() {
        return Err(unsupported!(
            "the model cannot be trained:\n  {}",
            text::join(errors, "\n  ")
        ));
    }
    Ok(())
}

pub fn format_gradient_name(graph: &Graph, tensor_id: TensorId) -> String {
    format!("Gradient___{}", graph[tensor_id].name)
}

/// Adds the gradient of `loss` with respect to itself: a constant of ones.
fn add_loss_gradient(graph: &mut Graph, loss: TensorId) -> Result<TensorId> {
    let Some(loss_type) = graph[loss].ty.clone() else {
        return Err(invalid!(
            "the shape of the loss {} is not known",
            quote(&graph[loss].name)
        ));
    };
    let name = format_gradient_name(graph, loss);
    Ok(graph.add_constant(&name, Array::from_constant(loss_type, 1.0)))
}

/// Applies the gradient rule of `op`. `find_gradient` returns the gradient of an output, if any.
fn differentiate_op<'a>(
    graph: &Graph,
    op: &Op,
    arena: &'a ExprArena,
    find_gradient: impl Fn(TensorId) -> Option<TensorId>,
) -> Result<Vec<Contribution<'a>>> {
    let rule = find_gradient_rule(op).ok_or_else(|| unsupported!("the op has no gradient"))?;
    let output_types = &infer_output_types(graph, op)?;
    let output_gradients: Vec<_> = op
        .outputs
        .iter()
        .map(|&output| find_gradient(output?))
        .collect();
    if !rule.reads_all_outputs && output_gradients.iter().skip(1).any(Option::is_some) {
        return Err(unsupported!("only the op's first output has a gradient"));
    }
    let operands = collect_operands(graph, op).unwrap_or_default();
    let forward = create_context(&op.node, op.opset, &operands);
    let context = GradientContext {
        forward,
        op,
        output_types,
        arena,
        output_gradients,
    };
    let input_gradients = (rule.build)(&context)?;

    let mut contributions = Vec::new();
    for input in list_differentiable_inputs(op) {
        let input_type = context.forward.get_input_type(input.index)?;
        let gradient = input_gradients[input.index - rule.inputs.start];
        contributions.push(Contribution {
            input: input.tensor_id,
            gradient_name: format_gradient_name(graph, input.tensor_id),
            expr: gradient.fit_to_type(input_type).rebind(arena),
        });
    }
    Ok(contributions)
}

/// Unlike the graph, this has the types of omitted outputs too.
fn infer_output_types(graph: &Graph, op: &Op) -> Result<Vec<TensorType>> {
    if let Ok(Preparation::Ready(kernel)) = prepare_op(graph, op, &Registry)
        && let Some(output_types) = kernel.output_types()
    {
        return Ok(output_types.to_vec());
    }
    match &op.prepare_error {
        Some(error) => Err(error.clone()),
        None => Err(unsupported!(
            "the op has no gradient, since its shapes depend on data"
        )),
    }
}
