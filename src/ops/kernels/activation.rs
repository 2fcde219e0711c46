//! Sigmoid-shaped activations, and the activations that gate their input with one.
//!
//! In the gradient rules, `x` is the op's input and `y` is its output.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::constructors::{create_map_kernel, prepare_boxed, prepare_in_place};
use crate::base::error::Result;
use crate::ops::context::{Choice, OpContext};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::activation::{
    apply_in_place, apply_sigmoid, compute_hard_sigmoid, compute_logistic, compute_softplus,
    compute_softsign,
};
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::ops::primitives::vector_math::Gelu;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Sigmoid", OpCategory::Elementwise, |context| {
        prepare_in_place(context, apply_sigmoid, apply_sigmoid)
    })
    .with_gradient(0..1, differentiate_sigmoid),
    OpDefinition::new("HardSigmoid", OpCategory::Elementwise, prepare_hard_sigmoid)
        .with_gradient(0..1, differentiate_hard_sigmoid),
    OpDefinition::new("Softplus", OpCategory::Elementwise, |context| {
        prepare_boxed(context, compute_softplus)
    })
    .with_gradient(0..1, differentiate_softplus),
    OpDefinition::new("Softsign", OpCategory::Elementwise, |context| {
        prepare_boxed(context, compute_softsign)
    })
    .with_gradient(0..1, differentiate_softsign),
    OpDefinition::new("Swish", OpCategory::Elementwise, prepare_swish)
        .with_gradient(0..1, differentiate_swish),
    OpDefinition::new("HardSwish", OpCategory::Elementwise, prepare_hard_swish)
        .with_gradient(0..1, differentiate_hard_swish),
    OpDefinition::new("Mish", OpCategory::Elementwise, prepare_mish)
        .with_gradient(0..1, differentiate_mish),
    OpDefinition::new("Gelu", OpCategory::Elementwise, prepare_gelu)
        .with_choices(&[Choice::new("approximate", &["none", "tanh"])])
        .with_gradient(0..1, differentiate_gelu),
];

const DEFAULT_HARD_SIGMOID_ALPHA: f32 = 0.2;
const DEFAULT_SWISH_ALPHA: f32 = 1.0;
/// The coefficient of `x³` in Gelu's tanh approximation.
const GELU_CUBIC_COEFFICIENT: f64 = 0.044715;
/// `sqrt(2 / π)`.
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

fn differentiate_sigmoid<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let y = context.get_output();
    Ok(vec![context.get_output_gradient() * y * (1.0 - y)])
}

fn prepare_hard_sigmoid(context: &OpContext) -> Result<Kernel> {
    let alpha = context.get_float_or("alpha", DEFAULT_HARD_SIGMOID_ALPHA)?;
    let beta = context.get_float_or("beta", 0.5)?;
    let ty = context.get_float_type(0)?;
    Ok(dispatch_float!(ty.dtype, T => {
        create_map_kernel(ty, move |x: T| compute_hard_sigmoid(x, alpha, beta))
    }))
}

fn differentiate_hard_sigmoid<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context
        .forward
        .get_float_or("alpha", DEFAULT_HARD_SIGMOID_ALPHA)?;
    let y = context.get_output();
    let is_unsaturated = (y * (1.0 - y)).compare_positive();
    Ok(vec![
        is_unsaturated.select(context.get_output_gradient() * alpha, 0.0),
    ])
}

fn differentiate_softplus<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![
        context.get_output_gradient() * x.apply_unary("Sigmoid"),
    ])
}

fn differentiate_softsign<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    let denominator = (x.apply_unary("Abs") + 1.0).apply_binary("Pow", 2.0);
    Ok(vec![context.get_output_gradient() / denominator])
}

fn prepare_swish(context: &OpContext) -> Result<Kernel> {
    let alpha = context.get_float_or("alpha", DEFAULT_SWISH_ALPHA)?;
    prepare_boxed(context, move |x| x * compute_logistic(alpha * x))
}

fn differentiate_swish<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context.forward.get_float_or("alpha", DEFAULT_SWISH_ALPHA)?;
    let scaled = context.get_input(0) * alpha;
    let gate = scaled.apply_unary("Sigmoid");
    Ok(vec![
        context.get_output_gradient() * gate * (scaled * (1.0 - gate) + 1.0),
    ])
}

fn prepare_hard_swish(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_float_type(0)?;
    Ok(dispatch_float!(ty.dtype, T => {
        create_map_kernel(ty, |x: T| x * compute_hard_sigmoid(x, 1.0 / 6.0, 0.5))
    }))
}

fn differentiate_hard_swish<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    let derivative_below_3 = (x + 3.0).compare_positive().select(x / 3.0 + 0.5, 0.0);
    let derivative = x
        .apply_binary("Greater", 3.0)
        .select(1.0, derivative_below_3);
    Ok(vec![context.get_output_gradient() * derivative])
}

fn prepare_mish(context: &OpContext) -> Result<Kernel> {
    prepare_boxed(context, |x| x * compute_softplus(x).tanh())
}

fn differentiate_mish<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    let gate = x.apply_unary("Softplus").apply_unary("Tanh");
    let derivative = gate + x * (1.0 - gate * gate) * x.apply_unary("Sigmoid");
    Ok(vec![context.get_output_gradient() * derivative])
}

fn prepare_gelu(context: &OpContext) -> Result<Kernel> {
    if context.get_choice("approximate")? == "tanh" {
        prepare_in_place(context, apply_tanh_gelu, apply_tanh_gelu)
    } else {
        prepare_in_place(context, apply_gelu, apply_gelu)
    }
}

fn apply_gelu<T: Number>(values: &mut [T]) {
    apply_in_place(values, Gelu, |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2));
}

fn apply_tanh_gelu<T: Number>(values: &mut [T]) {
    apply_in_place(values, rten_vecmath::ApproxGelu {}, |x| {
        x * compute_logistic(2.0 * GELU_SCALE * (x + GELU_CUBIC_COEFFICIENT * x.powi(3)))
    });
}

/// Gelu is `x * (gate + 1) / 2`, where the gate is an error function or its tanh approximation.
fn differentiate_gelu<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    let square = x * x;
    let gate;
    let gate_derivative;
    if context.forward.get_choice("approximate")? == "tanh" {
        let argument = x * (square * (GELU_CUBIC_COEFFICIENT * GELU_SCALE) + GELU_SCALE);
        let argument_derivative = square * (3.0 * GELU_CUBIC_COEFFICIENT * GELU_SCALE) + GELU_SCALE;
        gate = argument.apply_unary("Tanh");
        gate_derivative = (1.0 - gate * gate) * argument_derivative;
    } else {
        gate = (x * FRAC_1_SQRT_2).apply_unary("Erf");
        gate_derivative = (square * -0.5).apply_unary("Exp") * GELU_SCALE;
    }
    let derivative = (gate + x * gate_derivative + 1.0) * 0.5;
    Ok(vec![context.get_output_gradient() * derivative])
}
