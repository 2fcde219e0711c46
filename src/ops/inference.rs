//! Type inference, with constant folding of the small tensors on which shapes may depend.

use super::execution_context::ExecutionContext;
use super::kernel::{Kernel, Operand};
use super::preparation::{KernelFactory, Preparation};
use crate::base::error::{Context, Result};
use crate::base::ids::TensorId;
use crate::base::text::quote;
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::tensor::{Array, Dtype};

/// Tensors of up to this many elements are computed before a run.
const MAX_FOLDED_ELEMENTS: usize = 1024;

/// Sets the type of every tensor that can be inferred. An op that cannot run gets a
/// `prepare_error`.
pub fn infer_types(graph: &mut Graph, factory: &dyn KernelFactory) -> Result<()> {
    load_small_constants(graph)?;
    let mut ops = std::mem::take(&mut graph.ops);
    for op in &mut ops {
        infer_op(graph, op, factory);
    }
    graph.ops = ops;
    Ok(())
}

/// Sets the `constant_value` of each small tensor that the model stores.
pub(super) fn load_small_constants(graph: &mut Graph) -> Result<()> {
    for tensor in &mut graph.tensors {
        if tensor.constant_value.is_none()
            && let Some(data) = tensor.get_stored_data()
            && data.len() <= MAX_FOLDED_ELEMENTS
            && data.check_available().is_ok()
        {
            tensor.constant_value = Some(data.load_array().with_context(|| quote(&tensor.name))?);
        }
    }
    Ok(())
}

/// Appends `op`, whose inputs are set, with one output named like `output_name`, and infers its
/// type.
pub fn append_op(
    graph: &mut Graph,
    mut op: Op,
    output_name: &str,
    factory: &dyn KernelFactory,
) -> Result<TensorId> {
    let output = graph.add_output(&mut op, output_name);
    infer_op(graph, &mut op, factory);
    let prepare_error = op.prepare_error.clone();
    graph.ops.push(op);
    match prepare_error {
        Some(error) => Err(error),
        None => Ok(output),
    }
}

/// Returns what is known of each input of `op`, or `None` if the type of one is unknown.
pub fn collect_operands<'a>(graph: &'a Graph, op: &Op) -> Option<Vec<Option<Operand<'a>>>> {
    let mut operands = Vec::with_capacity(op.inputs.len());
    for input in &op.inputs {
        operands.push(match input {
            Some(tensor_id) => {
                let tensor = &graph[*tensor_id];
                Some(Operand {
                    ty: tensor.ty.as_ref()?,
                    value: tensor.constant_value.as_ref(),
                })
            }
            None => None,
        });
    }
    Some(operands)
}

/// Prepares `op` from what `graph` knows of its inputs.
pub fn prepare_op(graph: &Graph, op: &Op, factory: &dyn KernelFactory) -> Result<Preparation> {
    factory.check_supported(&op.node, op.opset)?;
    match collect_operands(graph, op) {
        Some(operands) => factory.prepare(&op.node, op.opset, &operands),
        None => Ok(Preparation::Deferred),
    }
}

/// The source of an op's output types.
#[derive(PartialEq)]
pub(super) enum Inference {
    Inferred,
    /// They are those that the file declares, or else unknown.
    Declared,
}

/// Sets the types and constant values of the outputs of `op`, or its `prepare_error`.
pub(super) fn infer_op(graph: &mut Graph, op: &mut Op, factory: &dyn KernelFactory) -> Inference {
    let mut output_types = Vec::new();
    let mut output_values = Vec::new();
    op.prepare_error = None;
    match prepare_op(graph, op, factory) {
        Ok(Preparation::Ready(kernel)) => {
            output_types = kernel.output_types().unwrap_or_default().to_vec();
            output_values = fold_constants(graph, op, &kernel).unwrap_or_default();
        }
        Ok(Preparation::Deferred) => {}
        Err(error) => op.prepare_error = Some(error.with_context(op.format_label())),
    }
    for (output_index, output) in op.outputs.iter().enumerate() {
        let Some(tensor_id) = *output else { continue };
        let tensor = &mut graph[tensor_id];
        tensor.ty = match output_types.get(output_index) {
            Some(ty) => Some(ty.clone()),
            None => tensor
                .declared
                .as_ref()
                .and_then(|declared| declared.to_static_type()),
        };
        tensor.constant_value = output_values.get(output_index).cloned();
    }
    if output_types.is_empty() {
        Inference::Declared
    } else {
        Inference::Inferred
    }
}

/// Computes the outputs of `op` if they are small and depend on no run. A failure is left to the
/// run.
fn fold_constants(graph: &Graph, op: &Op, kernel: &Kernel) -> Option<Vec<Array>> {
    let operands = collect_operands(graph, op)?;
    // A loop may run for a long time, however small its outputs are.
    let is_loop = op.node.find_attribute("body").is_some();
    if is_loop || !kernel.is_foldable(&operands, MAX_FOLDED_ELEMENTS) {
        return None;
    }
    let inputs: Vec<_> = operands
        .iter()
        .map(|operand| operand.as_ref()?.value)
        .collect();
    let context = ExecutionContext::default().with_overflow_log();
    let outputs = kernel.run(&inputs, &context).ok()?;
    let outputs: Vec<Array> = outputs.into_iter().map(Array::round_to_dtype).collect();
    // The value of an F16 overflow depends on the mode of the run.
    let may_have_overflowed = |output: &Array| output.ty.dtype == Dtype::F16 && !output.is_finite();
    if context.take_overflows().is_some() || outputs.iter().any(may_have_overflowed) {
        return None;
    }
    Some(outputs)
}
