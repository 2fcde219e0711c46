//! The ops of a model whose outputs depend on other replicas.

use crate::base::error::{Context, Result, unsupported};
use crate::base::ids::ReplicaId;
use crate::ir::op::Op;
use crate::ops::{ReplicaReduction, is_variable_update};
use crate::tensor::Array;

/// Turns the outputs of each replica's kernel into those of `op`. `round` is that of
/// [`ReplicaReduction::combine_terms`].
pub fn combine_replicas(
    op: &Op,
    replica_outputs: &mut [Vec<Array>],
    round: impl FnMut(Array, ReplicaId) -> Array,
) -> Result<()> {
    if let Some(reduction) = ReplicaReduction::from_node(&op.node) {
        let terms: Vec<&Array> = replica_outputs.iter().map(|outputs| &outputs[0]).collect();
        let results = reduction.combine_terms(&terms, round);
        let results = results.with_context(|| op.format_label())?;
        for (outputs, result) in replica_outputs.iter_mut().zip(results) {
            outputs[0] = result;
        }
    } else if is_variable_update(&op.node) {
        let differs = |outputs: &Vec<Array>| !outputs[0].is_identical(&replica_outputs[0][0]);
        if let Some(index) = replica_outputs.iter().position(differs) {
            return Err(unsupported!(
                "{} writes different values on replicas 0 and {index}, which share the initializer",
                op.format_label()
            ));
        }
    }
    Ok(())
}
