//! onnxruntime's QLinear ops, which dequantise their inputs, apply a float op and quantise its
//! result. Each quantised input is followed by its scale and its zero point.

use crate::base::error::{Result, ensure, unsupported};
use crate::ir::model::Attribute;
use crate::ops::composite::context::{BodyContext, BuildBody};
use crate::ops::context::require_attribute;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::ops::shapes::normalize_axis;

const fn define_op(op_type: &'static str, category: OpCategory, build: BuildBody) -> OpDefinition {
    OpDefinition::composite(op_type, category, build).in_domain(Domain::Microsoft)
}

pub const DEFINITIONS: &[OpDefinition] = &[
    define_op("QLinearAdd", OpCategory::Elementwise, |context| {
        build_binary(context, "Add")
    }),
    define_op("QLinearMul", OpCategory::Elementwise, |context| {
        build_binary(context, "Mul")
    }),
    define_op("QLinearSigmoid", OpCategory::Elementwise, |context| {
        build_unary(context, "Sigmoid")
    }),
    define_op("QLinearLeakyRelu", OpCategory::Elementwise, |context| {
        build_unary(context, "LeakyRelu")
    }),
    define_op("QLinearAveragePool", OpCategory::Pooling, |context| {
        build_unary(context, "AveragePool")
    }),
    define_op("QLinearGlobalAveragePool", OpCategory::Pooling, |context| {
        build_unary(context, "GlobalAveragePool")
    }),
    define_op("QLinearSoftmax", OpCategory::Normalization, build_softmax),
    define_op("QLinearWhere", OpCategory::Elementwise, build_where),
    define_op("QLinearConcat", OpCategory::Layout, build_concat),
];

/// Returns the node's attributes, except those of placement, for the float op.
fn list_attributes<'a>(context: &BodyContext<'a>) -> Vec<(&'a str, Attribute)> {
    let attributes = context.op.node.attributes.iter();
    attributes
        .filter(|(name, _)| !name.starts_with("__"))
        .map(|(name, value)| (name.as_str(), value.clone()))
        .collect()
}

fn dequantize_input<'a>(context: &BodyContext<'a>, index: usize) -> Expr<'a> {
    let parameters = [context.get_input(index + 1), context.get_input(index + 2)];
    context
        .get_input(index)
        .apply("DequantizeLinear", &parameters, &[])
}

/// Without a zero point, the result has the dtype of input 0.
fn quantize_result<'a>(
    context: &BodyContext<'a>,
    result: Expr<'a>,
    scale_index: usize,
) -> Result<Vec<Expr<'a>>> {
    let zero_point = match context.get_optional_input(scale_index + 1) {
        Some(zero_point) => zero_point,
        None => context
            .arena
            .add_scalar(context.op.get_input_type(0)?.dtype, 0.0),
    };
    let parameters = [context.get_input(scale_index), zero_point];
    Ok(vec![result.apply("QuantizeLinear", &parameters, &[])])
}

fn build_unary<'a>(context: &BodyContext<'a>, op_type: &str) -> Result<Vec<Expr<'a>>> {
    if context.op.get_bool_or("channels_last", false)? {
        return Err(unsupported!("channels_last is not supported"));
    }
    let result = dequantize_input(context, 0).apply(op_type, &[], &list_attributes(context));
    quantize_result(context, result, 3)
}

fn build_binary<'a>(context: &BodyContext<'a>, op_type: &str) -> Result<Vec<Expr<'a>>> {
    let result = dequantize_input(context, 0).apply_binary(op_type, dequantize_input(context, 3));
    quantize_result(context, result, 6)
}

/// Before opset 13, Softmax normalises over all axes from `axis` on.
fn build_softmax<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let shape = &context.op.get_input_type(0)?.shape;
    let axis = normalize_axis(context.op.get_int("axis")?.unwrap_or(-1), shape.rank())?;
    let mut dims = shape.to_vec();
    if require_attribute(context.op.get_int("opset")?, "opset")? < 13 {
        dims.truncate(axis);
        dims.push(shape[axis..].iter().product());
    }
    let input = dequantize_input(context, 0).reshape(&dims);
    let result = input.apply("Softmax", &[], &[("axis", Attribute::Int(axis as i64))]);
    quantize_result(context, result.reshape(shape), 3)
}

fn build_where<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    context.op.get_input_type(8)?;
    let condition = context.get_input(0);
    let result = condition.select(dequantize_input(context, 1), dequantize_input(context, 4));
    quantize_result(context, result, 7)
}

/// The result's scale and zero point come first.
fn build_concat<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    context.op.get_input_type(1)?;
    let input_count = context.op.operands.len();
    ensure!(
        input_count % 3 == 2,
        "each of the tensors needs a scale and a zero point, but there are {input_count} inputs"
    );
    let parts: Vec<Expr> = (2..input_count)
        .step_by(3)
        .map(|index| dequantize_input(context, index))
        .collect();
    let result = context
        .arena
        .add_op("Concat", &parts, &list_attributes(context));
    quantize_result(context, result, 0)
}
