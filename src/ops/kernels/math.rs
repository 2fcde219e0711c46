//! Unary math functions: signs, rounding, roots, exponentials and the error function.
//!
//! In the gradient rules, `x` is the op's input and `y` is its output.

use std::f64::consts::FRAC_2_SQRT_PI;

use rten_simd::SimdUnaryOp;

use super::constructors::{create_map_kernel, prepare_boxed, prepare_in_place, prepare_inlined};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::activation::{apply_exp, apply_in_place};
use crate::ops::primitives::number::Number;
use crate::tensor::{dispatch_dtype, simd};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Abs", OpCategory::Elementwise, prepare_abs)
        .with_gradient(0..1, differentiate_abs),
    OpDefinition::new("Neg", OpCategory::Elementwise, prepare_neg)
        .with_gradient(0..1, differentiate_neg),
    OpDefinition::new("Sign", OpCategory::Elementwise, prepare_sign)
        .with_gradient(0..1, differentiate_step_function),
    OpDefinition::new("Ceil", OpCategory::Elementwise, |context| {
        prepare_inlined(context, f64::ceil)
    })
    .with_gradient(0..1, differentiate_step_function),
    OpDefinition::new("Floor", OpCategory::Elementwise, |context| {
        prepare_inlined(context, f64::floor)
    })
    .with_gradient(0..1, differentiate_step_function),
    OpDefinition::new("Round", OpCategory::Elementwise, |context| {
        prepare_inlined(context, f64::round_ties_even)
    })
    .with_gradient(0..1, differentiate_step_function),
    OpDefinition::new("Reciprocal", OpCategory::Elementwise, |context| {
        prepare_inlined(context, f64::recip)
    })
    .with_gradient(0..1, differentiate_reciprocal),
    OpDefinition::new("Sqrt", OpCategory::Elementwise, |context| {
        prepare_inlined(context, f64::sqrt)
    })
    .with_gradient(0..1, differentiate_sqrt),
    OpDefinition::new("Exp", OpCategory::Elementwise, |context| {
        prepare_in_place(context, apply_exp, apply_exp)
    })
    .with_gradient(0..1, differentiate_exp),
    OpDefinition::new("Expm1", OpCategory::Elementwise, |context| {
        prepare_boxed(context, libm::expm1)
    })
    .with_gradient(0..1, differentiate_expm1),
    OpDefinition::new("Log", OpCategory::Elementwise, |context| {
        prepare_boxed(context, f64::ln)
    })
    .with_gradient(0..1, differentiate_log),
    OpDefinition::new("Log1p", OpCategory::Elementwise, |context| {
        prepare_boxed(context, libm::log1p)
    })
    .with_gradient(0..1, differentiate_log1p),
    OpDefinition::new("Erf", OpCategory::Elementwise, |context| {
        prepare_in_place(context, apply_erf_f32, apply_erf_f64)
    })
    .with_gradient(0..1, differentiate_erf),
];

fn prepare_abs(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_input_type(0)?;
    Ok(dispatch_dtype!(ty.dtype, T => create_map_kernel(ty, T::absolute)))
}

fn differentiate_abs<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![context.get_output_gradient() * x.apply_unary("Sign")])
}

fn prepare_neg(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_input_type(0)?;
    Ok(dispatch_dtype!(ty.dtype, T => create_map_kernel(ty, negate_value::<T>)))
}

#[inline(always)]
fn negate_value<T: Number>(value: T) -> T {
    value.mul(T::from_i64(-1))
}

fn differentiate_neg<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![-context.get_output_gradient()])
}

fn prepare_sign(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_input_type(0)?;
    Ok(dispatch_dtype!(ty.dtype, T => create_map_kernel(ty, compute_sign::<T>)))
}

/// Returns zeros and NaN unchanged.
#[inline(always)]
fn compute_sign<T: Number>(value: T) -> T {
    if value > T::ZERO {
        T::ONE
    } else if value < T::ZERO {
        T::from_i64(-1)
    } else {
        value
    }
}

/// The gradient of a piecewise constant function is zero.
pub fn differentiate_step_function<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input_type = context.forward.get_input_type(0)?;
    Ok(vec![context.arena.add_zeros(input_type)])
}

fn differentiate_reciprocal<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let y = context.get_output();
    Ok(vec![-(context.get_output_gradient() * y * y)])
}

fn differentiate_sqrt<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let y = context.get_output();
    Ok(vec![context.get_output_gradient() / (y + y)])
}

fn differentiate_exp<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![context.get_output_gradient() * context.get_output()])
}

fn differentiate_expm1<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![context.get_output_gradient() * x.apply_unary("Exp")])
}

fn differentiate_log<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![context.get_output_gradient() / context.get_input(0)])
}

fn differentiate_log1p<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    Ok(vec![context.get_output_gradient() / (x + 1.0)])
}

fn apply_erf_f64(values: &mut [f64]) {
    apply_in_place(values, rten_vecmath::Erf {}, libm::erf);
}

/// The library bounds only the absolute error, so results near zero come from the Taylor series.
fn apply_erf_f32(values: &mut [f32]) {
    let mut buffer = [0.0; 1024];
    for chunk in values.chunks_mut(buffer.len()) {
        let approximations = &mut buffer[..chunk.len()];
        approximations.copy_from_slice(chunk);
        rten_vecmath::Erf {}.map_mut(approximations);
        simd!(refine_erf_near_zero(chunk, approximations));
    }
}

/// Replaces each of `values` with the series if it is near zero, and otherwise its approximation.
#[inline(always)]
fn refine_erf_near_zero(values: &mut [f32], approximations: &[f32]) {
    for (x, &approximation) in values.iter_mut().zip(approximations) {
        let square = *x * *x;
        let series = FRAC_2_SQRT_PI as f32 * *x * (1.0 + square * (square * 0.1 - 1.0 / 3.0));
        *x = if square < 0.01 { series } else { approximation };
    }
}

fn differentiate_erf<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let x = context.get_input(0);
    let gaussian = (-(x * x)).apply_unary("Exp");
    Ok(vec![
        context.get_output_gradient() * gaussian * FRAC_2_SQRT_PI,
    ])
}
