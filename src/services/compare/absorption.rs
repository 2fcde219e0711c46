//! Finds the errors that have no effect on the outputs, such as that of a mask before a Softmax.

use std::collections::HashMap;

use super::lockstep::Subject;
use super::report::{CompareReport, OpRow};
use crate::base::ids::{IdVec, TensorId};
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;

/// An error is mostly inherited if it is this many times the op's local error.
const INHERITED_ERROR_FACTOR: f64 = 2.0;

/// Which errors of a tensor contribute to a divergent output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sensitivity {
    None,
    BeyondTolerance,
    /// A consumer amplifies errors that are within the tolerance.
    AnyError,
}

/// Sets `is_absorbed` in the rows of `report`, by following the errors back from the outputs.
pub fn mark_absorbed_errors(report: &mut CompareReport, graph: &Graph) {
    let mut rows: HashMap<TensorId, &OpRow> = HashMap::new();
    for row in &report.ops {
        rows.extend(find_tensor(graph, row).map(|tensor_id| (tensor_id, row)));
    }
    let sensitivities = compute_sensitivities(graph, &rows);
    for index in 0..report.ops.len() {
        let row = &report.ops[index];
        let has_error = row.error.diverges || report.is_cause(row);
        let has_effect =
            find_tensor(graph, row).is_some_and(|id| contributes(row, sensitivities[id]));
        report.ops[index].is_absorbed = has_error && !has_effect;
    }
}

fn find_tensor(graph: &Graph, row: &OpRow) -> Option<TensorId> {
    match row.subject {
        Subject::OpOutput(op_id, index) => graph.ops[op_id].outputs[index],
        Subject::Result(_) => None,
    }
}

fn contributes(row: &OpRow, sensitivity: Sensitivity) -> bool {
    match sensitivity {
        Sensitivity::None => false,
        Sensitivity::BeyondTolerance => row.error.diverges,
        Sensitivity::AnyError => row.error.rel_l2.to_f64() > 0.0,
    }
}

/// The tensors of the backward pass count as outputs, since they affect later batches.
fn compute_sensitivities(
    graph: &Graph,
    rows: &HashMap<TensorId, &OpRow>,
) -> IdVec<TensorId, Sensitivity> {
    let originals = graph.find_copy_originals();
    let mut sensitivities: IdVec<TensorId, Sensitivity> =
        graph.tensor_ids().map(|_| Sensitivity::None).collect();
    for &output in &graph.outputs {
        sensitivities[originals[output]] = Sensitivity::BeyondTolerance;
    }
    let ops: Vec<_> = graph.iter_computing_ops().collect();
    for &(_, op) in ops.iter().rev() {
        let input_ids: Vec<TensorId> = op.iter_inputs().map(|input| originals[input]).collect();
        let mut input_rows = input_ids.iter().filter_map(|input| rows.get(input));
        let has_divergent_input = input_rows.any(|row| row.error.diverges);
        let mut input_sensitivity = Sensitivity::None;
        for output in op.iter_outputs() {
            if !matches!(op.kind, OpKind::Model(_)) {
                sensitivities[output] = sensitivities[output].max(Sensitivity::BeyondTolerance);
            }
            let sensitivity = match rows.get(&output) {
                None => sensitivities[output],
                Some(row) if !contributes(row, sensitivities[output]) => Sensitivity::None,
                Some(row) if !has_divergent_input && inherits_error(row) => Sensitivity::AnyError,
                Some(_) => Sensitivity::BeyondTolerance,
            };
            input_sensitivity = input_sensitivity.max(sensitivity);
        }
        for input in input_ids {
            sensitivities[input] = sensitivities[input].max(input_sensitivity);
        }
    }
    sensitivities
}

fn inherits_error(row: &OpRow) -> bool {
    row.error.rel_l2.to_f64() > INHERITED_ERROR_FACTOR * row.estimate_own_error()
}
