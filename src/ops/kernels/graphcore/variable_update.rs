//! CopyVarUpdate. The kernel returns the new value, and the compiler adds the op that stores it.

use crate::base::error::{Result, ensure};
use crate::ir::model::Node;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::flops::count_no_flops;
use crate::ops::gradient::rules::differentiate_identity;
use crate::ops::kernel::Kernel;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new(OP_TYPE, OpCategory::Elementwise, prepare_variable_update)
            .in_domain(Domain::Graphcore)
            .with_flop_rule(count_no_flops)
            .with_contributor_rule(|context| {
                Ok(Some(context.get_element(1, context.element_index)))
            })
            .with_gradient(1..2, differentiate_identity),
    ];

const OP_TYPE: &str = "CopyVarUpdate";

pub fn is_variable_update(node: &Node) -> bool {
    node.op_type == OP_TYPE && node.domain == Domain::Graphcore.name()
}

fn prepare_variable_update(context: &OpContext) -> Result<Kernel> {
    let variable_type = context.get_input_type(0)?;
    let value_type = context.get_input_type(1)?;
    ensure!(
        variable_type == value_type,
        "the variable is {variable_type}, and its new value is {value_type}"
    );
    Ok(Kernel::new(value_type.clone(), |args| Ok(args[1].clone())))
}
