//! Decides which weights training leaves unchanged.

use std::collections::HashSet;

use super::variable_updates::find_variable_updates;
use crate::base::error::Result;
use crate::base::ids::TensorId;
use crate::base::text::{self, quote};
use crate::compiler::options::Training;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;

const NON_NEGATIVE_OP_TYPES: [&str; 7] = [
    "Abs", "Exp", "Relu", "Sigmoid", "Softmax", "Softplus", "Sqrt",
];
/// The start of the node metadata keys that PyTorch's exporter writes.
const PYTORCH_KEY_PREFIX: &str = "pkg.torch.";
/// The starts of the names that this exporter gives to literals. Parameters keep their own names.
const PYTORCH_LITERAL_PREFIXES: [&str; 2] = ["val_", "scalar_tensor_default"];

/// Returns the tensors that `training` names as frozen, the literals of a PyTorch export, and the
/// integer exponents. An initializer that a CopyVarUpdate writes is frozen too.
pub fn find_frozen_tensors(
    graph: &Graph,
    training: &Training,
    notes: &mut Vec<String>,
) -> Result<HashSet<TensorId>> {
    let mut frozen: HashSet<TensorId> = find_variable_updates(graph).into_keys().collect();
    for name in &training.freeze {
        frozen.insert(graph.require_tensor(name)?);
    }
    let mut literal_names = Vec::new();
    for tensor_id in list_pytorch_literals(graph) {
        if frozen.insert(tensor_id) {
            literal_names.push(quote(&graph[tensor_id].name));
        }
    }
    if !literal_names.is_empty() {
        notes.push(format!(
            "scalars that are constants in the PyTorch model are not trained: {}",
            text::join_abbreviated(literal_names, 3)
        ));
    }
    let liveness = graph.analyze_liveness();
    let mut exponent_names = Vec::new();
    for tensor_id in graph.tensor_ids() {
        if is_integer_exponent(graph, &liveness, tensor_id) && frozen.insert(tensor_id) {
            exponent_names.push(quote(&graph[tensor_id].name));
        }
    }
    if !exponent_names.is_empty() {
        notes.push(format!(
            "integer exponents of signed values are not trained, since that would give NaN: {}",
            text::join_abbreviated(exponent_names, 3)
        ));
    }
    Ok(frozen)
}

/// Lists the float scalars, such as the scale of attention, that PyTorch's exporter stores as
/// initializers although they are not parameters.
fn list_pytorch_literals(graph: &Graph) -> Vec<TensorId> {
    let mut metadata = graph.ops.iter().flat_map(|op| &op.node.metadata);
    if !metadata.any(|(key, _)| key.starts_with(PYTORCH_KEY_PREFIX)) {
        return Vec::new();
    }
    let mut tensor_ids = Vec::new();
    for (tensor_id, tensor) in graph.tensors.iter_enumerated() {
        let is_scalar = tensor.ty.as_ref().is_some_and(|ty| ty.shape.rank() == 0);
        let mut prefixes = PYTORCH_LITERAL_PREFIXES.iter();
        if tensor.is_weight() && is_scalar && prefixes.any(|prefix| tensor.name.starts_with(prefix))
        {
            tensor_ids.push(tensor_id);
        }
    }
    tensor_ids
}

/// Whether a weight only raises signed values to an integer power, as in a decomposed layer
/// normalization. One update would make the power fractional, and every negative base NaN.
fn is_integer_exponent(graph: &Graph, liveness: &Liveness, tensor_id: TensorId) -> bool {
    let tensor = &graph[tensor_id];
    let Some(value) = &tensor.constant_value else {
        return false;
    };
    if !tensor.is_weight() || !matches!(value.to_f64()[..], [power] if power.fract() == 0.0) {
        return false;
    }
    let consumers = liveness.get_consumers(tensor_id);
    !consumers.is_empty()
        && consumers.iter().all(|&op_id| {
            let op = &graph.ops[op_id];
            let [Some(base), Some(exponent)] = op.inputs[..] else {
                return false;
            };
            op.node.op_type == "Pow" && exponent == tensor_id && is_signed(graph, liveness, base)
        })
}

/// Whether an op computes the tensor, and may give it negative values.
fn is_signed(graph: &Graph, liveness: &Liveness, tensor_id: TensorId) -> bool {
    let Some(producer) = liveness.get_producer(tensor_id) else {
        return false;
    };
    !NON_NEGATIVE_OP_TYPES.contains(&graph.ops[producer].node.op_type.as_str())
}
