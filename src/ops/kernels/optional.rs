//! The ops on optional values. An optional that has an element is that element itself.

use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::rules::differentiate_identity;
use crate::ops::kernel::Kernel;
use crate::tensor::{Array, Dtype, Shape, TensorType};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Optional", OpCategory::Layout, prepare_optional)
        .with_container_inputs(0..1)
        .with_gradient(0..1, differentiate_identity),
    OpDefinition::new(
        "OptionalGetElement",
        OpCategory::Layout,
        prepare_get_element,
    )
    .with_container_inputs(0..1)
    .with_gradient(0..1, differentiate_identity),
    OpDefinition::new(
        "OptionalHasElement",
        OpCategory::Generator,
        prepare_has_element,
    )
    .with_container_inputs(0..1),
];

fn has_element(context: &OpContext) -> bool {
    let ty = context.get_optional_type(0);
    ty.is_some_and(|ty| !ty.shape.is_empty_optional())
}

/// No op reads the dtype of an empty optional, so the attribute `type` is ignored.
fn prepare_optional(context: &OpContext) -> Result<Kernel> {
    if has_element(context) {
        return prepare_get_element(context);
    }
    let ty = TensorType::new(Dtype::F32, Shape::new_empty_optional());
    Ok(Kernel::constant(vec![Array::from_constant(ty, 0.0)]))
}

fn prepare_get_element(context: &OpContext) -> Result<Kernel> {
    ensure!(has_element(context), "the optional has no element");
    let ty = context.get_input_type(0)?;
    Ok(Kernel::new(ty.clone(), |args| Ok(args[0].clone())))
}

fn prepare_has_element(context: &OpContext) -> Result<Kernel> {
    let result = Array::from_bool(&[], &[has_element(context)])?;
    Ok(Kernel::constant(vec![result]))
}
