//! Trigonometric and hyperbolic functions, and their inverses.
//!
//! In the gradient rules, `x` is the op's input and `y` is its output.

use super::constructors::{prepare_boxed, prepare_in_place};
use crate::base::error::Result;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::primitives::activation::apply_tanh;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Sin", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::sin)
    })
    .with_gradient(0..1, differentiate_sin),
    OpDefinition::new("Cos", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::cos)
    })
    .with_gradient(0..1, differentiate_cos),
    OpDefinition::new("Tan", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::tan)
    })
    .with_gradient(0..1, differentiate_tan),
    OpDefinition::new("Asin", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::asin)
    }),
    OpDefinition::new("Acos", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::acos)
    }),
    OpDefinition::new("Atan", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::atan)
    })
    .with_gradient(0..1, differentiate_atan),
    OpDefinition::new("Sinh", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::sinh)
    })
    .with_gradient(0..1, differentiate_sinh),
    OpDefinition::new("Cosh", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::cosh)
    })
    .with_gradient(0..1, differentiate_cosh),
    OpDefinition::new("Tanh", OpCategory::Elementwise, |context| {
        prepare_in_place(context, apply_tanh, apply_tanh)
    })
    .with_gradient(0..1, differentiate_tanh),
    OpDefinition::new("Asinh", OpCategory::Elementwise, |context| {
        prepare_boxed(context, libm::asinh)
    }),
    OpDefinition::new("Acosh", OpCategory::Elementwise, |context| {
        prepare_boxed(context, libm::acosh)
    }),
    OpDefinition::new("Atanh", OpCategory::Elementwise, |context| {
        prepare_boxed(context, libm::atanh)
    }),
];

fn differentiate_sin<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![context.get_output_gradient() * x.apply_unary("Cos")])
}

fn differentiate_cos<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![
        -(context.get_output_gradient() * x.apply_unary("Sin")),
    ])
}

fn differentiate_tan<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let y = context.get_output();
    Ok(vec![context.get_output_gradient() * (y * y + 1.0)])
}

fn differentiate_atan<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![context.get_output_gradient() / (x * x + 1.0)])
}

fn differentiate_sinh<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![context.get_output_gradient() * x.apply_unary("Cosh")])
}

fn differentiate_cosh<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![context.get_output_gradient() * x.apply_unary("Sinh")])
}

fn differentiate_tanh<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let y = context.get_output();
    Ok(vec![context.get_output_gradient() * (1.0 - y * y)])
}
