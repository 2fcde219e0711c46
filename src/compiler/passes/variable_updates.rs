//! Adds the op that stores the result of each CopyVarUpdate in its initializer.
//!
//! The store follows every reader of the initializer, so a batch sees the value it started with.

use std::collections::{BTreeMap, HashMap};

use super::context::{GeneratedOp, PassContext};
use crate::base::error::{Result, unsupported};
use crate::base::ids::{OpId, TensorId};
use crate::base::text::quote;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::OpKind;
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::{Domain, is_variable_update};

/// Returns the last CopyVarUpdate of each tensor that one writes. An op that writes the output of
/// another writes the same tensor.
pub fn find_variable_updates(graph: &Graph) -> BTreeMap<TensorId, OpId> {
    let mut variables_by_output: HashMap<TensorId, TensorId> = HashMap::new();
    let mut updates = BTreeMap::new();
    for (op_id, op) in graph.ops.iter_enumerated() {
        if is_variable_update(&op.node)
            && let Some(&Some(input)) = op.inputs.first()
        {
            let variable = variables_by_output.get(&input).copied().unwrap_or(input);
            variables_by_output.extend(op.iter_outputs().map(|output| (output, variable)));
            updates.insert(variable, op_id);
        }
    }
    updates
}

/// A CopyVarUpdate whose result cannot be stored gets a `prepare_error`.
pub fn add_stores(graph: &mut Graph, _: &mut PassContext) -> Result<()> {
    let updates = find_variable_updates(graph);
    if updates.is_empty() {
        return Ok(());
    }
    let liveness = graph.analyze_liveness();
    for (variable, op_id) in updates {
        let op = &graph.ops[op_id];
        if op.prepare_error.is_some() {
            continue;
        }
        if let Err(error) = check_variable(graph, &liveness, variable, op_id) {
            let error = error.with_context(op.format_label());
            graph.ops[op_id].prepare_error = Some(error);
            continue;
        }
        let new_value = op.iter_outputs().chain(op.iter_inputs().skip(1)).next();
        let store = GeneratedOp {
            domain: Domain::Onnx,
            op_type: "Identity",
            kind: OpKind::Update(variable),
            inputs: new_value.as_slice(),
            attributes: Vec::new(),
            location: op.get_location(),
        };
        let name = format!("{}/store", op.node.name);
        store.append_to(graph, &name)?;
    }
    Ok(())
}

fn check_variable(
    graph: &Graph,
    liveness: &Liveness,
    variable: TensorId,
    update_id: OpId,
) -> Result<()> {
    let name = quote(&graph[variable].name);
    if !matches!(graph[variable].origin, TensorOrigin::Initializer(_)) {
        return Err(unsupported!("input 0, {name}, must be an initializer"));
    }
    for &reader_id in liveness.get_consumers(variable) {
        let reader = &graph.ops[reader_id];
        if reader.kind != OpKind::Gradient && reader.stage != graph.ops[update_id].stage {
            return Err(unsupported!(
                "{name} is also read by {}, in another pipeline stage",
                reader.format_label()
            ));
        }
    }
    Ok(())
}
