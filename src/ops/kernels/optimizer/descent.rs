//! The updates that subtract a multiple of a direction from a weight: SgdUpdate and LambUpdate.

use super::operands::{
    LearningRate, check_elementwise_inputs, require_float_attribute, require_scalar_input,
};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::broadcast::zip_arrays;
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::tensor::Array;

/// The inputs are the weight, the direction, and optionally a factor of the attribute `lr`.
pub fn prepare_sgd(context: &OpContext) -> Result<Kernel> {
    let weight_type = check_elementwise_inputs(context, 2)?;
    let dtype = weight_type.dtype;
    let learning_rate = LearningRate::from_context(context, 2)?;
    Ok(Kernel::new(
        weight_type,
        move |args| dispatch_float!(dtype, T => descend::<T>(args, learning_rate.evaluate(args))),
    ))
}

/// The inputs are the weight, the direction, the L2 norm of each, and optionally a factor of `lr`.
pub fn prepare_lamb(context: &OpContext) -> Result<Kernel> {
    let weight_type = check_elementwise_inputs(context, 2)?;
    let dtype = weight_type.dtype;
    require_scalar_input(context, 2)?;
    require_scalar_input(context, 3)?;
    let learning_rate = LearningRate::from_context(context, 4)?;
    let max_weight_norm = require_float_attribute(context, "max_weight_norm")?;
    Ok(Kernel::new(weight_type, move |args| {
        let weight_norm = args[2].get_scalar(0).to_f64().min(max_weight_norm);
        let direction_norm = args[3].get_scalar(0).to_f64();
        let trust_ratio = if weight_norm == 0.0 || direction_norm == 0.0 {
            1.0
        } else {
            weight_norm / direction_norm
        };
        let step_size = learning_rate.evaluate(args) * trust_ratio;
        dispatch_float!(dtype, T => descend::<T>(args, step_size))
    }))
}

fn descend<T: Number>(args: &KernelArgs, step_size: f64) -> Result<Array> {
    let step_size = T::from_f64(step_size);
    zip_arrays(&args[0], &args[1], |weight: T, direction: T| {
        weight.sub(step_size.mul(direction))
    })
}

/// For an op that changes the weight in input 0 by a step that input 1 drives. Another input
/// explains the result only if it is not finite.
pub fn trace_update(context: &ElementContext) -> Result<Option<Contributor>> {
    let weight = context.get_element(0, context.element_index);
    let step = context.get_output_value() - weight.value;
    let terms = context
        .iter_broadcast_elements()
        .map(|element| match element.input_index {
            0 => element,
            1 => element.with_term(step),
            _ => element.with_term(0.0),
        });
    Ok(select_dominant(terms))
}
