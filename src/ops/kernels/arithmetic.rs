//! Arithmetic on two inputs, which broadcast.

use std::ops::Rem;

use super::constructors::{prepare_binary, prepare_integer_binary};
use super::variadic::differentiate_sum;
use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::{ALL_INPUTS, GradientContext};
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::broadcast::{Broadcast, map_chunk};
use crate::ops::primitives::chunk::ChunkInputs;
use crate::ops::primitives::number::{Number, dispatch_float};
use crate::tensor::{Element, TensorType, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Add", OpCategory::Elementwise, prepare_add)
        .with_gradient(ALL_INPUTS, differentiate_sum),
    OpDefinition::new("Sub", OpCategory::Elementwise, prepare_sub)
        .with_gradient(0..2, differentiate_sub),
    OpDefinition::new("Mul", OpCategory::Elementwise, prepare_mul)
        .with_gradient(0..2, differentiate_mul),
    OpDefinition::new("Div", OpCategory::Elementwise, prepare_div)
        .with_contributor_rule(trace_div)
        .with_gradient(0..2, differentiate_div),
    OpDefinition::new("Mod", OpCategory::Elementwise, prepare_mod)
        .with_gradient(0..2, differentiate_mod),
    OpDefinition::new("Pow", OpCategory::Elementwise, prepare_pow)
        .with_contributor_rule(trace_pow)
        .with_gradient(0..2, differentiate_pow),
];

fn prepare_add(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_binary(context, T::add))
}

fn prepare_sub(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_binary(context, T::sub))
}

fn differentiate_sub<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let gradient = context.get_output_gradient();
    Ok(vec![gradient, -gradient])
}

fn prepare_mul(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_binary(context, T::mul))
}

fn differentiate_mul<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let gradient = context.get_output_gradient();
    Ok(vec![
        gradient * context.get_input(1),
        gradient * context.get_input(0),
    ])
}

fn prepare_div(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    let kernel = dispatch_dtype!(dtype, T => prepare_binary(context, T::div))?;
    if dtype.is_float() {
        return Ok(kernel);
    }
    Ok(kernel.with_input_validation(validate_divisor))
}

fn validate_divisor(args: &KernelArgs) -> Result<()> {
    ensure!(
        !args[1].values::<i64>().contains(&0),
        "an integer is divided by zero"
    );
    Ok(())
}

fn differentiate_div<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dividend_gradient = context.get_output_gradient() / context.get_input(1);
    let divisor_gradient = -(dividend_gradient * context.get_output());
    Ok(vec![dividend_gradient, divisor_gradient])
}

/// With `fmod` the remainder has the sign of the dividend, and otherwise that of the divisor.
fn prepare_mod(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    let is_truncated = context.get_bool_or("fmod", false)?;
    if !dtype.is_float() {
        let kernel = if is_truncated {
            prepare_integer_binary(context, i64::wrapping_rem)?
        } else {
            prepare_integer_binary(context, compute_floored_integer_remainder)?
        };
        return Ok(kernel.with_input_validation(validate_divisor));
    }
    if is_truncated {
        dispatch_float!(dtype, T => prepare_binary(context, T::rem))
    } else {
        dispatch_float!(dtype, T => prepare_binary(context, compute_floored_remainder::<T>))
    }
}

/// The remainder is the dividend minus an integer multiple of the divisor.
fn differentiate_mod<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let gradient = context.get_output_gradient();
    let quotient = (context.get_input(0) - context.get_output()) / context.get_input(1);
    Ok(vec![gradient, -(gradient * quotient.apply_unary("Round"))])
}

fn compute_floored_integer_remainder(dividend: i64, divisor: i64) -> i64 {
    let remainder = dividend.wrapping_rem(divisor);
    let has_opposite_sign = remainder != 0 && (remainder < 0) != (divisor < 0);
    if has_opposite_sign {
        remainder + divisor
    } else {
        remainder
    }
}

fn compute_floored_remainder<T: Number + Rem<Output = T>>(dividend: T, divisor: T) -> T {
    let remainder = dividend % divisor;
    if remainder == T::ZERO {
        T::from_f64(0.0f64.copysign(divisor.to_f64()))
    } else if (remainder < T::ZERO) != (divisor < T::ZERO) {
        remainder.add(divisor)
    } else {
        remainder
    }
}

fn prepare_pow(context: &OpContext) -> Result<Kernel> {
    let base_type = context.get_input_type(0)?;
    let exponent_type = context.get_input_type(1)?;
    let dtype = base_type.dtype;
    if !dtype.is_float() && !exponent_type.dtype.is_float() {
        return prepare_binary(context, compute_integer_power);
    }
    let broadcast = Broadcast::new([&base_type.shape, &exponent_type.shape])?;
    let output_type = TensorType::new(dtype, broadcast.shape.clone());
    let is_scalar = exponent_type.shape.len() == 1;
    Ok(
        dispatch_dtype!(dtype, T => dispatch_dtype!(exponent_type.dtype, Exponent => {
            Kernel::from_chunk_function(output_type, move |inputs, start, chunk| {
                let scalar = is_scalar.then(|| inputs[1].get_values::<Exponent>(0)[0].to_f64());
                compute_powers::<T, Exponent>(&broadcast, inputs, scalar, start, chunk);
            })
        })),
    )
}

fn compute_powers<T: Number, Exponent: Element>(
    broadcast: &Broadcast<2>,
    inputs: &ChunkInputs,
    scalar_exponent: Option<f64>,
    start: usize,
    chunk: &mut [T],
) {
    let [bases, exponents, _] = *inputs;
    match scalar_exponent {
        Some(1.0) => chunk.copy_from_slice(&bases.get_values(start)[..chunk.len()]),
        Some(2.0) => map_chunk(bases, start, chunk, |base: T| base.mul(base)),
        Some(3.0) => map_chunk(bases, start, chunk, |base: T| base.mul(base).mul(base)),
        _ => broadcast.zip_chunk(
            bases,
            exponents,
            start,
            chunk,
            |base: T, exponent: Exponent| T::from_f64(base.to_f64().powf(exponent.to_f64())),
        ),
    }
}

/// Exponentiation by squaring, which wraps on overflow. A fractional result is truncated to 0.
fn compute_integer_power(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let bit_count = i64::BITS - exponent.leading_zeros();
    let mut power: i64 = 1;
    for bit_index in (0..bit_count).rev() {
        power = power.wrapping_mul(power);
        if (exponent >> bit_index) & 1 == 1 {
            power = power.wrapping_mul(base);
        }
    }
    power
}

fn differentiate_pow<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let base = context.get_input(0);
    let exponent = context
        .get_input(1)
        .cast(context.forward.get_input_type(0)?.dtype);
    let gradient = context.get_output_gradient();
    // Both substitutions of 1 turn a product of zero and infinity into zero.
    let decremented_exponent = exponent
        .apply_binary("Equal", 0.0)
        .select(1.0, exponent - 1.0);
    let nonzero_base = base.apply_binary("Equal", 0.0).select(1.0, base);
    let base_gradient = gradient * exponent * base.apply_binary("Pow", decremented_exponent);
    let exponent_gradient = gradient * context.get_output() * nonzero_base.apply_unary("Log");
    Ok(vec![base_gradient, exponent_gradient])
}

/// A quotient is a product with the reciprocal, so a divisor near zero dominates.
fn trace_div(context: &ElementContext) -> Result<Option<Contributor>> {
    let divisor = context.find_broadcast_element(1);
    let reciprocal = divisor.map(|divisor| divisor.with_term(divisor.value.recip()));
    let dividend = context.find_broadcast_element(0);
    Ok(select_dominant(dividend.into_iter().chain(reciprocal)))
}

/// A finite exponent that is broadcast, such as the 2 of a square, explains no single element.
fn trace_pow(context: &ElementContext) -> Result<Option<Contributor>> {
    let is_exponent_shared = context.get_input_shape(1).len() < context.output.ty.shape.len();
    let operands = context.iter_broadcast_elements().filter(|operand| {
        operand.input_index == 0 || !is_exponent_shared || !operand.value.is_finite()
    });
    Ok(select_dominant(operands))
}
