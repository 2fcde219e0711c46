//! PopART's elementwise ops.

use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::composite::context::{BodyContext, BuildBody};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::flops::count_no_flops;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::gradient::rules::differentiate_identity;
use crate::ops::kernel::Kernel;
use crate::ops::kernels::constructors::{prepare_binary, prepare_inlined};
use crate::ops::kernels::identity::prepare_identity;
use crate::ops::kernels::math::differentiate_step_function;
use crate::ops::primitives::number::dispatch_float;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::Dtype;

pub const DEFINITIONS: &[OpDefinition] = &[
    define_composite("Gelu", build_gelu),
    define_composite("GeluErf", build_gelu_erf),
    define_composite("Swish", build_onnx_namesake),
    define_composite("Expm1", build_onnx_namesake),
    define_composite("Log1p", build_onnx_namesake),
    define_composite("BitwiseNot", build_onnx_namesake),
    define_composite("BitwiseAnd", build_onnx_namesake),
    define_composite("BitwiseOr", build_onnx_namesake),
    define_composite("BitwiseXor", build_onnx_namesake),
    define_composite("BitwiseXnor", build_bitwise_xnor),
    define_composite("Scale", build_scale),
    define_composite("ScaledAdd", build_scaled_add),
    define_composite("Fmod", build_fmod),
    define_composite("Remainder", build_remainder),
    define_kernel("Round", |context| prepare_inlined(context, f64::round))
        .with_gradient(0..1, differentiate_step_function),
    define_kernel("NearbyInt", |context| {
        prepare_inlined(context, f64::round_ties_even)
    })
    .with_gradient(0..1, differentiate_step_function),
    define_kernel("Atan2", prepare_atan2).with_gradient(0..2, differentiate_atan2),
    define_kernel("Nop", prepare_identity)
        .with_flop_rule(count_no_flops)
        .with_gradient(0..1, differentiate_identity),
    // It has no differentiable input, so its output does not depend on a weight.
    define_kernel("Detach", prepare_identity)
        .with_flop_rule(count_no_flops)
        .with_gradient(0..0, |_| Ok(Vec::new())),
];

const fn define_composite(op_type: &'static str, build: BuildBody) -> OpDefinition {
    OpDefinition::composite(op_type, OpCategory::Elementwise, build).in_domain(Domain::Graphcore)
}

const fn define_kernel(
    op_type: &'static str,
    prepare: fn(&OpContext) -> Result<Kernel>,
) -> OpDefinition {
    OpDefinition::new(op_type, OpCategory::Elementwise, prepare).in_domain(Domain::Graphcore)
}

/// For an op without attributes that equals the ONNX op of the same name.
fn build_onnx_namesake<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let inputs: Vec<Expr> = (0..context.op.operands.len())
        .map(|index| context.get_input(index))
        .collect();
    let op_type = &context.op.node.op_type;
    Ok(vec![context.arena.add_op(op_type, &inputs, &[])])
}

fn build_gelu<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let attributes = [("approximate", Attribute::Text("tanh".into()))];
    Ok(vec![context.get_input(0).apply("Gelu", &[], &attributes)])
}

fn build_gelu_erf<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![context.get_input(0).apply_unary("Gelu")])
}

fn build_bitwise_xnor<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let left = context.get_input(0);
    let difference = left.apply_binary("BitwiseXor", context.get_input(1));
    let is_boolean = context.op.get_input_type(0)?.dtype == Dtype::Bool;
    let negation = if is_boolean { "Not" } else { "BitwiseNot" };
    Ok(vec![difference.apply_unary(negation)])
}

/// Returns the dtype in which values of `dtype` are scaled, so that the factor is not rounded.
fn get_scaling_dtype(dtype: Dtype) -> Dtype {
    if dtype.is_float() {
        get_accumulation_dtype(dtype)
    } else {
        Dtype::F64
    }
}

fn build_scale<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = context.op.get_input_type(0)?.dtype;
    let scale = context.op.get_float_or("scale", 1.0)?;
    let product = context.get_input(0).cast(get_scaling_dtype(dtype)) * scale;
    Ok(vec![product.cast(dtype)])
}

fn build_scaled_add<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let output_type = context.op.get_input_type(0)?;
    context.op.check_broadcast(1, &output_type.shape)?;
    let sum = build_scaled_term(context, 0, "scale0")? + build_scaled_term(context, 1, "scale1")?;
    Ok(vec![sum.cast(output_type.dtype)])
}

/// Multiplies input `index` by input `index + 2`, or else by `attribute`.
fn build_scaled_term<'a>(
    context: &BodyContext<'a>,
    index: usize,
    attribute: &str,
) -> Result<Expr<'a>> {
    let dtype = get_scaling_dtype(context.op.get_input_type(0)?.dtype);
    let term = context.get_input(index).cast(dtype);
    let scale_index = index + 2;
    context.op.check_scalar(scale_index)?;
    Ok(match context.get_optional_input(scale_index) {
        Some(scale) => term * scale.reshape(&[]).cast(dtype),
        None => term * context.op.get_float_or(attribute, 1.0)?,
    })
}

fn apply_fmod<'a>(dividend: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    dividend.apply("Mod", &[divisor], &[("fmod", Attribute::Int(1))])
}

fn build_fmod<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![apply_fmod(context.get_input(0), context.get_input(1))])
}

/// This is PopART's decomposition, which rounds differently from ONNX's Mod.
fn build_remainder<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let divisor = context.get_input(1);
    let shifted = divisor + apply_fmod(context.get_input(0), divisor);
    Ok(vec![apply_fmod(shifted, divisor)])
}

fn prepare_atan2(context: &OpContext) -> Result<Kernel> {
    context.get_float_type(0)?;
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_float!(dtype, T => prepare_binary(context, T::atan2))
}

/// At the origin the gradients are zero.
fn differentiate_atan2<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = get_accumulation_dtype(context.forward.get_input_type(0)?.dtype);
    let y = context.get_input(0).cast(dtype);
    let x = context.get_input(1).cast(dtype);
    let squared_norm = x * x + y * y;
    let is_origin = squared_norm.apply_binary("Equal", 0.0);
    let factor = context.get_output_gradient().cast(dtype) / is_origin.select(1.0, squared_norm);
    Ok(vec![factor * x, -(factor * y)])
}
