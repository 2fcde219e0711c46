//! Describes a model's placed ops, the copies between IPUs, and the pipeline schedule.

use crate::base::error::{Error, ErrorKind, Result, invalid};
use crate::compiler::ipu::schedule::Schedule;
use crate::compiler::plan::Plan;
use crate::ir::op::OpKind;
use crate::workspace::Workspace;

pub struct GraphReport<'a> {
    pub plan: &'a Plan,
    pub schedule: Schedule,
    /// One op may copy several tensors.
    pub copy_op_count: usize,
    pub notes: Vec<String>,
}

/// Fails if the workspace has no valid model. An op that cannot be computed gives only a note.
pub fn describe_graph(workspace: &Workspace) -> Result<GraphReport<'_>> {
    let plan = match &workspace.model {
        Some(Ok(bound_model)) => &bound_model.plan,
        Some(Err(error)) => return Err(error.clone()),
        None => {
            return Err(invalid!(
                "a Poplar executable is closed, so the graph comes from an ONNX model. \
                 Name one, or add --model"
            ));
        }
    };
    let schedule = plan.create_schedule(workspace.get_batches_per_step(plan))?;
    let mut notes = Vec::new();
    if let Err(error) = plan.graph.check_runnable() {
        notes.push(error.to_string());
    }
    let ops = plan.graph.ops.iter();
    Ok(GraphReport {
        plan,
        schedule,
        copy_op_count: ops.filter(|op| matches!(op.kind, OpKind::Copy(_))).count(),
        notes,
    })
}

/// Returns the stable code of an error in the model, or `None` if the error has another cause.
pub fn get_model_error_code(error: &Error) -> Option<&'static str> {
    match error.kind() {
        ErrorKind::Placement(rule) => Some(rule.code()),
        ErrorKind::InvalidInput | ErrorKind::Unsupported => Some("invalid_model"),
        _ => None,
    }
}

/// Prefixes a placement error with the code of its rule. Other errors are unchanged.
pub fn add_placement_code(error: Error) -> Error {
    match error.get_placement_rule() {
        Some(rule) => error.with_context(rule.code()),
        None => error,
    }
}
