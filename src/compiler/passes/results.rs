//! Selects the tensors that return to the host: outputs, anchors and the loss.

use std::collections::HashSet;

use super::context::{PassContext, ResultTensor};
use super::loss::LOSS;
use crate::base::error::{Result, ensure};
use crate::base::text::quote;
use crate::ir::graph::Graph;

/// Sets `context.results`. Each name appears once, and the loss comes last.
pub fn select_results(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let mut candidates = graph.outputs.clone();
    for name in &context.options.anchors {
        let tensor_id = graph.require_tensor(name)?;
        let ty = graph[tensor_id].ty.as_ref();
        let is_container = ty.is_some_and(|ty| ty.shape.is_container());
        ensure!(
            !is_container || graph.outputs.contains(&tensor_id),
            "the anchor {} is a sequence or an optional, and must be a tensor",
            quote(name)
        );
        candidates.push(tensor_id);
    }
    let mut used_names = HashSet::new();
    if context.loss.is_some() {
        used_names.insert(LOSS);
    }
    for tensor in candidates {
        let name = &graph[tensor].name;
        if used_names.insert(name) {
            context.results.push(ResultTensor {
                name: name.clone(),
                tensor,
            });
        }
    }

    let Some(loss) = context.loss else {
        return Ok(());
    };
    context.results.push(ResultTensor {
        name: LOSS.into(),
        tensor: loss,
    });
    if graph
        .outputs
        .iter()
        .any(|&output| output != loss && graph[output].name == LOSS)
    {
        context.notes.push(format!(
            "the outfeed '{LOSS}' holds the training loss, and not the model's output of that name"
        ));
    }
    Ok(())
}
