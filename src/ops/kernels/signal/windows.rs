//! The Hann, Hamming and Blackman windows.

use std::f64::consts::TAU;

use crate::base::error::{Result, ensure};
use crate::ops::composite::context::{BodyContext, BuildBody};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::tensor::Dtype;

pub const DEFINITIONS: &[OpDefinition] = &[
    define_window("HannWindow", |context| build_window(context, &[0.5, -0.5])),
    define_window("HammingWindow", build_hamming_window),
    define_window("BlackmanWindow", |context| {
        build_window(context, &[0.42, -0.5, 0.08])
    }),
];

/// From this opset on, the coefficients of HammingWindow are attributes, with other defaults.
const HAMMING_ATTRIBUTE_OPSET: i64 = 29;

const fn define_window(op_type: &'static str, build: BuildBody) -> OpDefinition {
    OpDefinition::composite(op_type, OpCategory::Generator, build).with_constant_inputs(&[0])
}

fn build_hamming_window<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    if context.op.opset < HAMMING_ATTRIBUTE_OPSET {
        return build_window(context, &[25.0 / 46.0, -21.0 / 46.0]);
    }
    let alpha = context.op.get_float_or("alpha", 0.54)?;
    let beta = context.op.get_float_or("beta", 0.46)?;
    build_window(context, &[alpha, -beta])
}

/// Returns the sum over `k` of `coefficients[k] * cos(2π k n / period)`.
fn build_window<'a>(context: &BodyContext<'a>, coefficients: &[f64]) -> Result<Vec<Expr<'a>>> {
    context.op.get_integer_type(0)?;
    let size = context.op.get_constant_scalar(0)?;
    ensure!(size >= 0.0, "size must not be negative, and is {size}");
    let period = if context.op.get_bool_or("periodic", true)? {
        size
    } else {
        size - 1.0
    };
    let indices = context.arena.add_range(size as usize).cast(Dtype::F64);
    let mut window = context.arena.add_scalar(Dtype::F64, coefficients[0]);
    for (harmonic, &coefficient) in coefficients.iter().enumerate().skip(1) {
        let angles = indices * (TAU * harmonic as f64 / period);
        window = window + angles.apply_unary("Cos") * coefficient;
    }
    let dtype = context.op.get_dtype("output_datatype")?;
    Ok(vec![window.cast(dtype.unwrap_or(Dtype::F32))])
}
