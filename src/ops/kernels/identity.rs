//! Ops whose kernel returns its input.

use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::flops::count_no_flops;
use crate::ops::gradient::rules::differentiate_identity;
use crate::ops::kernel::Kernel;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Identity", OpCategory::Elementwise, prepare_identity)
        .with_container_inputs(0..1)
        .with_flop_rule(count_no_flops)
        .with_gradient(0..1, differentiate_identity),
    // The engine sums these across batches and replicas; the kernel gives the output type.
    OpDefinition::new("Accumulate", OpCategory::Collective, prepare_identity)
        .in_domain(Domain::Internal),
    OpDefinition::new("AllReduce", OpCategory::Collective, prepare_identity)
        .in_domain(Domain::Internal),
];

pub fn prepare_identity(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_input_type(0)?;
    Ok(Kernel::new(ty.clone(), |args| Ok(args[0].clone())))
}
