//! Relu and its variants: the activations that treat negative and positive inputs differently.
//!
//! In the gradient rules, `x` is the op's input and `y` is its output.

use super::constructors::{create_map_kernel, prepare_binary, prepare_boxed};
use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::activation::{
    compute_elu, compute_leaky_relu, compute_thresholded_relu,
};
use crate::ops::primitives::broadcast::map_as_f64;
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::tensor::dispatch_dtype;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Relu", OpCategory::Elementwise, prepare_relu)
        .with_gradient(0..1, differentiate_relu),
    OpDefinition::new("LeakyRelu", OpCategory::Elementwise, prepare_leaky_relu)
        .with_gradient(0..1, differentiate_leaky_relu),
    OpDefinition::new("ReluGrad", OpCategory::Elementwise, prepare_relu_gradient)
        .with_contributor_rule(trace_relu_gradient)
        .in_domain(Domain::Internal),
    OpDefinition::new("PRelu", OpCategory::Elementwise, prepare_prelu)
        .with_contributor_rule(trace_prelu)
        .with_gradient(0..2, differentiate_prelu),
    OpDefinition::new("ThresholdedRelu", OpCategory::Elementwise, |context| {
        prepare_with_alpha(context, compute_thresholded_relu)
    })
    .with_gradient(0..1, differentiate_thresholded_relu),
    OpDefinition::new("Elu", OpCategory::Elementwise, |context| {
        prepare_with_alpha(context, compute_elu)
    })
    .with_gradient(0..1, differentiate_elu),
    OpDefinition::new("Celu", OpCategory::Elementwise, |context| {
        prepare_with_alpha(context, compute_celu)
    })
    .with_gradient(0..1, differentiate_celu),
    OpDefinition::new("Selu", OpCategory::Elementwise, prepare_selu)
        .with_gradient(0..1, differentiate_selu),
    OpDefinition::new("Shrink", OpCategory::Elementwise, prepare_shrink),
];

const DEFAULT_ALPHA: f32 = 1.0;
const DEFAULT_LEAKY_RELU_ALPHA: f32 = 0.01;
const DEFAULT_SELU_ALPHA: f32 = 1.673_263_2;
const DEFAULT_SELU_GAMMA: f32 = 1.050_701;

fn prepare_with_alpha(context: &OpContext, function: fn(f64, f64) -> f64) -> Result<Kernel> {
    let alpha = context.get_float_or("alpha", DEFAULT_ALPHA)?;
    prepare_boxed(context, move |x| function(x, alpha))
}

fn prepare_relu(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_input_type(0)?;
    Ok(dispatch_dtype!(ty.dtype, T => create_map_kernel(ty, |x: T| x.max_or_nan(T::ZERO))))
}

fn differentiate_relu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let inputs = [context.get_output_gradient(), context.get_output()];
    Ok(vec![context.arena.add_internal_op(
        "ReluGrad",
        &inputs,
        &[],
    )])
}

fn prepare_leaky_relu(context: &OpContext) -> Result<Kernel> {
    let alpha = context.get_float_or("alpha", DEFAULT_LEAKY_RELU_ALPHA)?;
    let ty = context.get_float_type(0)?;
    Ok(dispatch_float!(ty.dtype, T => {
        create_map_kernel(ty, move |x: T| compute_leaky_relu(x, alpha))
    }))
}

fn differentiate_leaky_relu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context
        .forward
        .get_float_or("alpha", DEFAULT_LEAKY_RELU_ALPHA)?;
    let inputs = [context.get_output_gradient(), context.get_input(0)];
    let attributes = [("alpha", Attribute::Float(alpha as f32))];
    Ok(vec![context.arena.add_internal_op(
        "ReluGrad",
        &inputs,
        &attributes,
    )])
}

/// ReluGrad returns input 0 where input 1 is positive, and `alpha` times input 0 elsewhere.
fn prepare_relu_gradient(context: &OpContext) -> Result<Kernel> {
    let alpha = context.get_float_or("alpha", 0.0)?;
    context.get_float_type(0)?;
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_float!(dtype, T => prepare_typed_relu_gradient::<T>(context, alpha))
}

fn prepare_typed_relu_gradient<T: Number>(context: &OpContext, alpha: f64) -> Result<Kernel> {
    prepare_binary(context, move |gradient: T, x: T| {
        if x > T::ZERO {
            gradient
        } else if alpha == 0.0 {
            T::ZERO
        } else {
            T::from_f64(alpha).mul(gradient)
        }
    })
}

fn prepare_prelu(context: &OpContext) -> Result<Kernel> {
    context.check_broadcast(1, &context.get_input_type(0)?.shape)?;
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_binary(context, compute_prelu::<T>))
}

#[inline(always)]
fn compute_prelu<T: Number>(x: T, slope: T) -> T {
    if x < T::ZERO { x.mul(slope) } else { x }
}

fn differentiate_prelu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    let slope = context.get_input(1);
    let gradient = context.get_output_gradient();
    let input_gradient = x.compare_positive().select(gradient, gradient * slope);
    let slope_gradient = gradient * x.apply_binary("Min", 0.0);
    Ok(vec![input_gradient, slope_gradient])
}

fn differentiate_thresholded_relu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context.forward.get_float_or("alpha", DEFAULT_ALPHA)?;
    let is_active = context.get_input(0).apply_binary("Greater", alpha);
    Ok(vec![is_active.select(context.get_output_gradient(), 0.0)])
}

fn differentiate_elu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context.forward.get_float_or("alpha", DEFAULT_ALPHA)?;
    let x = context.get_input(0);
    let y = context.get_output();
    let derivative = x.compare_positive().select(1.0, y + alpha);
    Ok(vec![context.get_output_gradient() * derivative])
}

fn compute_celu(x: f64, alpha: f64) -> f64 {
    if x > 0.0 {
        x
    } else {
        alpha * (x / alpha).exp_m1()
    }
}

fn differentiate_celu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context.forward.get_float_or("alpha", DEFAULT_ALPHA)?;
    let x = context.get_input(0);
    let y = context.get_output();
    let derivative = x.compare_positive().select(1.0, y / alpha + 1.0);
    Ok(vec![context.get_output_gradient() * derivative])
}

fn prepare_selu(context: &OpContext) -> Result<Kernel> {
    let alpha = context.get_float_or("alpha", DEFAULT_SELU_ALPHA)?;
    let gamma = context.get_float_or("gamma", DEFAULT_SELU_GAMMA)?;
    prepare_boxed(context, move |x| gamma * compute_elu(x, alpha))
}

fn differentiate_selu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context.forward.get_float_or("alpha", DEFAULT_SELU_ALPHA)?;
    let gamma = context.forward.get_float_or("gamma", DEFAULT_SELU_GAMMA)?;
    let x = context.get_input(0);
    let y = context.get_output();
    let derivative = x.compare_positive().select(gamma, y + alpha * gamma);
    Ok(vec![context.get_output_gradient() * derivative])
}

fn prepare_shrink(context: &OpContext) -> Result<Kernel> {
    let bias = context.get_float_or("bias", 0.0)?;
    let threshold = context.get_float_or("lambd", 0.5)?;
    let ty = context.get_input_type(0)?;
    Ok(Kernel::new(ty.clone(), move |args| {
        Ok(map_as_f64(&args[0], |x| compute_shrink(x, threshold, bias)))
    }))
}

fn compute_shrink(x: f64, threshold: f64, bias: f64) -> f64 {
    if x.abs() <= threshold {
        0.0
    } else {
        x - bias * x.signum()
    }
}

/// Follows the gradient where it passes, and else the forward input that blocks it.
fn trace_relu_gradient(context: &ElementContext) -> Result<Option<Contributor>> {
    let input = context.find_broadcast_element(1);
    let is_positive = input.is_some_and(|input| input.value > 0.0);
    if is_positive || context.op.get_float_or("alpha", 0.0)? != 0.0 {
        return Ok(context.find_broadcast_element(0));
    }
    Ok(input)
}

fn trace_prelu(context: &ElementContext) -> Result<Option<Contributor>> {
    let input = context.find_broadcast_element(0);
    if input.is_some_and(|input| input.value < 0.0) {
        return Ok(select_dominant(context.iter_broadcast_elements()));
    }
    Ok(input)
}
