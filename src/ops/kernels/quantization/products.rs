//! Matrix products and convolutions of quantised tensors.
//!
//! The sums are computed in F64, in which they are exact, as they are in 32-bit integers.

use super::exact_conv::convolve_exactly;
use crate::base::error::{Result, ensure};
use crate::ir::model::Attribute;
use crate::ops::composite::context::{BodyContext, BuildBody};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernels::window_attributes::AUTO_PAD;
use crate::tensor::Dtype;

const fn define_product(op_type: &'static str, build: BuildBody) -> OpDefinition {
    OpDefinition::composite(op_type, OpCategory::Product, build)
}

pub const DEFINITIONS: &[OpDefinition] = &[
    define_product("MatMulInteger", build_matmul_integer),
    define_product("ConvInteger", build_conv_integer).with_choices(&[AUTO_PAD]),
    define_product("QLinearMatMul", build_qlinear_matmul),
    define_product("QLinearConv", build_qlinear_conv).with_choices(&[AUTO_PAD]),
    define_product("QGemm", build_qgemm).in_domain(Domain::Microsoft),
    define_product("MatMulIntegerToFloat", build_matmul_integer_to_float)
        .in_domain(Domain::Microsoft),
    define_product("DynamicQuantizeMatMul", build_dynamic_quantize_matmul)
        .in_domain(Domain::Microsoft),
];

/// Reads input `index`, a scale or a zero point, as `dtype`. A vector gets `trailing_axis_count`
/// axes of length 1, so that it broadcasts along the right axis.
fn get_parameter<'a>(
    context: &BodyContext<'a>,
    index: usize,
    trailing_axis_count: usize,
    dtype: Dtype,
) -> Result<Expr<'a>> {
    let shape = &context.op.get_input_type(index)?.shape;
    let parameter = context.get_input(index).cast(dtype);
    if shape.len() == 1 {
        return Ok(parameter.reshape(&[]));
    }
    if shape.rank() > 1 {
        return Ok(parameter);
    }
    let mut dims = vec![1; 1 + trailing_axis_count];
    dims[0] = shape.len();
    Ok(parameter.reshape(&dims))
}

/// Returns input `index` minus its optional zero point, in F64.
fn center_input<'a>(
    context: &BodyContext<'a>,
    index: usize,
    zero_point_index: usize,
    trailing_axis_count: usize,
) -> Result<Expr<'a>> {
    let dtype = context.op.get_common_dtype([index, zero_point_index])?;
    ensure!(
        dtype.size() == 1,
        "input {index} must be quantised to 8 bits, not {dtype}"
    );
    let input = context.get_input(index).cast(Dtype::F64);
    if context.get_optional_input(zero_point_index).is_none() {
        return Ok(input);
    }
    Ok(input - get_parameter(context, zero_point_index, trailing_axis_count, Dtype::F64)?)
}

/// Scales `sums` by `sum_scale`, and quantises them with the scale at `scale_index` and the zero
/// point that follows it.
fn requantize<'a>(
    context: &BodyContext<'a>,
    sums: Expr<'a>,
    sum_scale: Expr<'a>,
    scale_index: usize,
) -> Result<Expr<'a>> {
    context.op.check_scalar(scale_index)?;
    let multiplier = sum_scale / get_parameter(context, scale_index, 0, Dtype::F32)?;
    let unit_scale = context.arena.add_scalar(Dtype::F32, 1.0);
    let zero_point = context.get_input(scale_index + 1);
    Ok(
        (sums.cast(Dtype::F32) * multiplier).apply(
            "QuantizeLinear",
            &[unit_scale, zero_point],
            &[],
        ),
    )
}

/// Returns the product of the scale of the left operand's rows and that of the right's columns.
fn multiply_scales<'a>(
    context: &BodyContext<'a>,
    left_index: usize,
    right_index: usize,
) -> Result<Expr<'a>> {
    let left_scale = get_parameter(context, left_index, 1, Dtype::F32)?;
    Ok(left_scale * get_parameter(context, right_index, 0, Dtype::F32)?)
}

fn add_optional_bias<'a>(
    context: &BodyContext<'a>,
    sums: Expr<'a>,
    index: usize,
    dtype: Dtype,
) -> Expr<'a> {
    match context.get_optional_input(index) {
        Some(bias) => sums + bias.cast(dtype),
        None => sums,
    }
}

fn build_matmul_integer<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let left = center_input(context, 0, 2, 1)?;
    let right = center_input(context, 1, 3, 0)?;
    Ok(vec![left.apply_binary("MatMul", right).cast(Dtype::S32)])
}

fn build_qlinear_matmul<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let left = center_input(context, 0, 2, 1)?;
    let right = center_input(context, 3, 5, 0)?;
    let sums = left.apply_binary("MatMul", right);
    Ok(vec![requantize(
        context,
        sums,
        multiply_scales(context, 1, 4)?,
        6,
    )?])
}

fn build_qgemm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let is_left_transposed = context.op.get_bool_or("transA", false)?;
    let is_right_transposed = context.op.get_bool_or("transB", false)?;
    context.op.check_scalar(2)?;
    let left = center_input(context, 0, 2, 0)?;
    let right = center_input(context, 3, 5, is_right_transposed.into())?;
    let attributes = [
        ("transA", Attribute::Int(is_left_transposed.into())),
        ("transB", Attribute::Int(is_right_transposed.into())),
    ];
    let sums = add_optional_bias(
        context,
        left.apply("Gemm", &[right], &attributes),
        6,
        Dtype::F64,
    );
    let sum_scale = multiply_scales(context, 1, 4)? * context.op.get_float_or("alpha", 1.0)?;
    Ok(vec![match context.get_optional_input(7) {
        Some(_) => requantize(context, sums, sum_scale, 7)?,
        None => sums.cast(Dtype::F32) * sum_scale,
    }])
}

fn build_matmul_integer_to_float<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let output_dtype = context.op.get_float_type(2)?.dtype;
    let left = center_input(context, 0, 4, 1)?;
    let right = center_input(context, 1, 5, 0)?;
    let sums = left.apply_binary("MatMul", right).cast(Dtype::F32);
    let product = sums * multiply_scales(context, 2, 3)?;
    Ok(vec![
        add_optional_bias(context, product, 6, Dtype::F32).cast(output_dtype),
    ])
}

fn build_dynamic_quantize_matmul<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    const MAX_CODE: f64 = u8::MAX as f64;
    let input = context.get_input(0);
    let all_axes = Vec::from_iter(0..context.op.get_float_type(0)?.shape.rank());
    let min = input
        .reduce("ReduceMin", &all_axes)
        .reshape(&[])
        .apply_binary("Min", 0.0);
    let max = input
        .reduce("ReduceMax", &all_axes)
        .reshape(&[])
        .apply_binary("Max", 0.0);
    let scale = min
        .apply_binary("Equal", max)
        .select(1.0, (max - min) / MAX_CODE);
    let zero_point = (-min).apply_binary("QuantizeLinear", scale);
    let quantized = input.apply("QuantizeLinear", &[scale, zero_point], &[]);
    let left = quantized.cast(Dtype::F64) - zero_point.cast(Dtype::F64);
    let sums = left.apply_binary("MatMul", center_input(context, 1, 3, 0)?);
    let product = sums.cast(Dtype::F32) * (scale * get_parameter(context, 2, 0, Dtype::F32)?);
    Ok(vec![add_optional_bias(context, product, 4, Dtype::F32)])
}

fn count_spatial_axes(context: &BodyContext) -> Result<usize> {
    Ok(context.op.get_input_type(0)?.shape.rank().saturating_sub(2))
}

/// Convolves input 0, whose zero point is input 2, with the node's window attributes.
fn convolve_centered<'a>(
    context: &BodyContext<'a>,
    weight_index: usize,
    weight_zero_point_index: usize,
) -> Result<Expr<'a>> {
    context.op.check_scalar(2)?;
    let trailing_axis_count = count_spatial_axes(context)? + 1;
    let input = center_input(context, 0, 2, 0)?;
    let weights = center_input(
        context,
        weight_index,
        weight_zero_point_index,
        trailing_axis_count,
    )?;
    convolve_exactly(
        context,
        input,
        weights,
        &context.op.get_input_type(weight_index)?.shape,
    )
}

fn build_conv_integer<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![convolve_centered(context, 1, 3)?.cast(Dtype::S32)])
}

fn build_qlinear_conv<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    context.op.check_scalar(1)?;
    let mut sums = convolve_centered(context, 3, 5)?;
    if context.get_optional_input(8).is_some() {
        sums = sums + get_parameter(context, 8, count_spatial_axes(context)?, Dtype::F64)?;
    }
    let input_scale = get_parameter(context, 1, 0, Dtype::F32)?;
    let weight_scale = get_parameter(context, 4, count_spatial_axes(context)?, Dtype::F32)?;
    Ok(vec![requantize(
        context,
        sums,
        input_scale * weight_scale,
        6,
    )?])
}
