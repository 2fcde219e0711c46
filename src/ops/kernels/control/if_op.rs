//! If.

use super::subgraph::{Subgraph, read_integer};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::FlopContext;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::tensor::TensorType;

pub const DEFINITIONS: &[OpDefinition] =
    &[OpDefinition::new("If", OpCategory::ControlFlow, prepare_if).with_flop_rule(count_if_flops)];

fn prepare_if(context: &OpContext) -> Result<Kernel> {
    context.get_input_type(0)?;
    let then_branch = Subgraph::new(context, "then_branch", &[])?;
    let else_branch = Subgraph::new(context, "else_branch", &[])?;
    let then_types: Option<Vec<TensorType>> = then_branch.get_output_types().into_iter().collect();
    let else_types: Option<Vec<TensorType>> = else_branch.get_output_types().into_iter().collect();
    let mut constant_inputs = then_branch.list_constant_captures();
    constant_inputs.extend(else_branch.list_constant_captures());
    let run_branch = move |args: &KernelArgs| {
        let branch = if read_integer(&args[0])? != 0 {
            &then_branch
        } else {
            &else_branch
        };
        let mut values = branch.load_values(args.inputs)?;
        branch.run(&mut values, Vec::new(), None, args.context)
    };

    // Branches of different types give the output types only if the condition is known.
    let output_types = if then_types == else_types {
        then_types
    } else if let Some(condition) = context.get_known_value(0) {
        constant_inputs.push(0);
        if read_integer(condition)? != 0 {
            then_types
        } else {
            else_types
        }
    } else {
        None
    };
    let kernel = Kernel::with_optional_types(output_types, run_branch);
    Ok(kernel.require_known_values(context.operands, constant_inputs))
}

/// Counts the branch that a constant condition selects, or else the costlier one.
fn count_if_flops(context: &FlopContext) -> Option<u64> {
    let op = &context.op;
    op.get_optional_type(0)?;
    let count_branch = |name| Subgraph::new(op, name, &[]).ok()?.count_flops(op.factory);
    match op.get_known_value(0).map(read_integer).transpose().ok()? {
        Some(0) => count_branch("else_branch"),
        Some(_) => count_branch("then_branch"),
        None => Some(count_branch("then_branch")?.max(count_branch("else_branch")?)),
    }
}
