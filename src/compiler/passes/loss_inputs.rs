//! The inputs that hold what a loss compares the model's result with.

use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::TensorId;
use crate::base::text::quote;
use crate::compiler::options::Loss;
use crate::ir::graph::Graph;
use crate::ir::tensor_def::TensorOrigin;
use crate::tensor::{Dtype, Shape, TensorType};

/// The name of the infeed from which NLL and cross-entropy read their labels.
pub const LABELS: &str = "labels";
/// The name of the infeed from which the squared error reads its targets.
pub const TARGETS: &str = "targets";

/// Returns the name of the input that `loss` reads besides the model's result, if any.
pub fn get_loss_input_name(loss: Loss) -> Option<&'static str> {
    match loss {
        Loss::Nll | Loss::CrossEntropy => Some(LABELS),
        Loss::Mse => Some(TARGETS),
        Loss::L1 | Loss::Identity => None,
    }
}

/// Returns the input `labels`, which is added if it is missing. No other tensor serves as labels.
pub fn ensure_labels_input(
    graph: &mut Graph,
    scores: TensorId,
    notes: &mut Vec<String>,
) -> Result<TensorId> {
    let scores = &graph[scores];
    let shape = scores.ty.as_ref().map(|ty| &ty.shape[..]);
    let Some([label_dims @ .., _class_count]) = shape else {
        return Err(invalid!(
            "the loss needs an input with an axis of classes, and {} is {}",
            quote(&scores.name),
            scores.format_type()
        ));
    };
    let ty = TensorType::new(Dtype::S32, Shape::new_unchecked(label_dims));
    ensure_input(graph, LABELS, ty, notes)
}

/// Returns the input `targets`, which has the type of `predictions`, and is added if it is missing.
pub fn ensure_targets_input(
    graph: &mut Graph,
    predictions: TensorId,
    notes: &mut Vec<String>,
) -> Result<TensorId> {
    let Some(expected) = graph[predictions].ty.clone() else {
        return Err(invalid!(
            "the loss needs an input of a known shape, and {} is {}",
            quote(&graph[predictions].name),
            graph[predictions].format_type()
        ));
    };
    let targets = ensure_input(graph, TARGETS, expected.clone(), notes)?;
    // Broadcasting would silently compare each prediction with several targets.
    let actual = graph[targets].ty.as_ref();
    ensure!(
        actual.is_some_and(|actual| actual.shape == expected.shape),
        "the model's input '{TARGETS}' is {}, and the loss compares it with {}, which is \
         {expected}",
        graph[targets].format_type(),
        quote(&graph[predictions].name)
    );
    Ok(targets)
}

/// Returns the model's input `name`, or else adds one of type `ty`.
fn ensure_input(
    graph: &mut Graph,
    name: &str,
    ty: TensorType,
    notes: &mut Vec<String>,
) -> Result<TensorId> {
    if let Some(existing) = graph.find_tensor(name) {
        match graph[existing].origin {
            TensorOrigin::Input => {
                let input = &mut graph[existing];
                if input.declared.is_none() {
                    input.ty.get_or_insert(ty);
                }
                return Ok(existing);
            }
            TensorOrigin::Initializer(_) => {
                return Err(invalid!(
                    "the loss reads the input '{name}', \
                     but the model has an initializer of that name. Rename it"
                ));
            }
            TensorOrigin::Constant(_) | TensorOrigin::Computed => {
                let new_name = graph.allocate_name(name);
                graph.rename_tensor(existing, &new_name);
                notes.push(format!(
                    "the loss reads the new infeed '{name}'. \
                     The model's tensor of that name is renamed to {}",
                    quote(&new_name)
                ));
            }
        }
    }
    let input = graph.add_tensor(name, TensorOrigin::Input, Some(ty));
    graph.inputs.push(input);
    Ok(input)
}
