//! Adam's direction from its two moments, alone or fused with the update of the weight.
//!
//! The inputs are the weight, the first moment, the second moment and the step count. The
//! attributes `moment1_rate` and `moment2_rate` are `1 − β`, which an `f32` holds more precisely.

use super::descent;
use super::operands::{
    LearningRate, check_elementwise_inputs, require_float_attribute, require_scalar_input,
};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::{Number, dispatch_float, generate_chunks};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::{Array, TensorType, simd};

const SECOND_MOMENT_INPUT: usize = 2;
const STEP_INPUT: usize = 3;

#[derive(Clone, Copy)]
struct Adam {
    moment1_rate: f64,
    moment2_rate: f64,
    epsilon: f64,
    weight_decay: f64,
}

impl Adam {
    fn from_context(context: &OpContext) -> Result<Self> {
        require_scalar_input(context, STEP_INPUT)?;
        Ok(Self {
            moment1_rate: require_float_attribute(context, "moment1_rate")?,
            moment2_rate: require_float_attribute(context, "moment2_rate")?,
            epsilon: require_float_attribute(context, "epsilon")?,
            weight_decay: require_float_attribute(context, "weight_decay")?,
        })
    }

    /// Returns `combine(weight, direction)` for each element.
    fn map_directions<T: Number>(
        self,
        args: &KernelArgs,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<Array> {
        let step_count = args[STEP_INPUT].get_scalar(0).to_f64();
        let compute_correction =
            |rate: f64| T::from_f64((1.0 - (1.0 - rate).powf(step_count)).recip());
        let correction1 = compute_correction(self.moment1_rate);
        let correction2 = compute_correction(self.moment2_rate);
        let epsilon = T::from_f64(self.epsilon);
        let weight_decay = T::from_f64(self.weight_decay);
        let weights = args[0].values::<T>();
        let moments1 = args[1].values::<T>();
        let moments2 = args[SECOND_MOMENT_INPUT].values::<T>();
        let outputs = generate_chunks(weights.len(), 1, 0, &|start, chunk: &mut [T]| {
            let moments = moments1[start..].iter().zip(&moments2[start..]);
            let elements = chunk.iter_mut().zip(&weights[start..]).zip(moments);
            simd!(for ((output, &weight), (&moment1, &moment2)) in elements {
                let deviation = T::from_f64(moment2.mul(correction2).to_f64().sqrt());
                let ratio = moment1.mul(correction1).div(deviation.add(epsilon));
                *output = combine(weight, ratio.add(weight_decay.mul(weight)));
            })
        });
        args.create_output(outputs)
    }

    fn update_weight<T: Number>(self, args: &KernelArgs, learning_rate: f64) -> Result<Array> {
        let learning_rate = T::from_f64(learning_rate);
        self.map_directions(args, |weight: T, direction| {
            weight.sub(learning_rate.mul(direction))
        })
    }
}

/// An optional fifth input is a factor of the attribute `lr`.
pub fn prepare_update(context: &OpContext) -> Result<Kernel> {
    let weight_type = check_elementwise_inputs(context, STEP_INPUT)?;
    let dtype = weight_type.dtype;
    let adam = Adam::from_context(context)?;
    let learning_rate = LearningRate::from_context(context, STEP_INPUT + 1)?;
    Ok(Kernel::new(weight_type, move |args| {
        let learning_rate = learning_rate.evaluate(args);
        dispatch_float!(dtype, T => adam.update_weight::<T>(args, learning_rate))
    }))
}

pub fn prepare_direction(context: &OpContext) -> Result<Kernel> {
    let weight_type = check_elementwise_inputs(context, STEP_INPUT)?;
    let dtype = get_accumulation_dtype(weight_type.dtype);
    let adam = Adam::from_context(context)?;
    Ok(Kernel::new(
        TensorType::new(dtype, weight_type.shape),
        move |args| dispatch_float!(dtype, T => adam.map_directions(args, |_: T, value| value)),
    ))
}

/// Returns the second moment if it is negative, since its square root then makes the result NaN.
fn find_negative_moment(context: &ElementContext) -> Option<Contributor> {
    let moment = context.get_element(SECOND_MOMENT_INPUT, context.element_index);
    (moment.value < 0.0).then_some(moment)
}

pub fn trace_update(context: &ElementContext) -> Result<Option<Contributor>> {
    if let Some(moment) = find_negative_moment(context) {
        return Ok(Some(moment));
    }
    descent::trace_update(context)
}

pub fn trace_direction(context: &ElementContext) -> Result<Option<Contributor>> {
    if let Some(moment) = find_negative_moment(context) {
        return Ok(Some(moment));
    }
    let weight_decay = Adam::from_context(&context.op)?.weight_decay;
    let decay_term = weight_decay * context.get_element(0, context.element_index).value;
    let terms = context
        .iter_broadcast_elements()
        .map(|element| match element.input_index {
            0 => element.with_term(decay_term),
            1 => element.with_term(context.get_output_value() - decay_term),
            _ => element.with_term(0.0),
        });
    Ok(select_dominant(terms))
}
