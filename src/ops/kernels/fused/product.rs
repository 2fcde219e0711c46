//! Products with a fused transposition, scale or activation: FusedMatMul, FusedGemm and FusedConv.

use crate::base::error::{Result, ensure};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::Choice;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;

/// The parameters of each of these are its attributes `alpha` and `beta`, except for Clip.
const ACTIVATION: Choice = Choice::new(
    "activation",
    &[
        "Identity",
        "Relu",
        "Tanh",
        "Sigmoid",
        "LeakyRelu",
        "HardSigmoid",
        "HardSwish",
        "Clip",
        "Elu",
        "Softplus",
        "Softsign",
        "ThresholdedRelu",
    ],
);

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::composite("FusedMatMul", OpCategory::Product, build_fused_matmul)
        .in_domain(Domain::Microsoft),
    OpDefinition::composite("FusedGemm", OpCategory::Product, build_fused_gemm)
        .in_domain(Domain::Microsoft)
        .with_choices(&[ACTIVATION]),
    OpDefinition::composite("FusedConv", OpCategory::Product, build_fused_conv)
        .in_domain(Domain::Microsoft)
        .with_choices(&[ACTIVATION]),
];

fn build_fused_matmul<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let left = transpose_operand(context, 0, "A")?;
    let right = transpose_operand(context, 1, "B")?;
    let product = left.apply_binary("MatMul", right);
    Ok(vec![match context.op.get_float_or("alpha", 1.0)? {
        1.0 => product,
        alpha => product * alpha,
    }])
}

/// `transBatch` moves the first axis after the batch axes, and `trans` then swaps the last two.
fn transpose_operand<'a>(context: &BodyContext<'a>, index: usize, name: &str) -> Result<Expr<'a>> {
    let rank = context.op.get_input_type(index)?.shape.rank();
    let mut permutation = Vec::from_iter(0..rank);
    if context
        .op
        .get_bool_or(&format!("transBatch{name}"), false)?
    {
        ensure!(rank >= 3, "transBatch{name} needs at least 3 axes");
        permutation[..rank - 1].rotate_left(1);
    }
    if context.op.get_bool_or(&format!("trans{name}"), false)? && rank >= 2 {
        permutation.swap(rank - 2, rank - 1);
    }
    Ok(context.get_input(index).transpose(&permutation))
}

fn build_fused_gemm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let product = apply_product(context, "Gemm", &["alpha", "beta", "transA", "transB"]);
    let parameters = [
        context.op.get_float("activation_alpha")?,
        context.op.get_float("activation_beta")?,
    ];
    Ok(vec![apply_activation(context, product, parameters)?])
}

fn build_fused_conv<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let attribute_names = [
        "auto_pad",
        "dilations",
        "group",
        "kernel_shape",
        "pads",
        "strides",
    ];
    let product = apply_product(context, "Conv", &attribute_names);
    let sum = context.add_optional_input(product, 3);
    let values = context.op.get_floats("activation_params")?;
    let parameters = [0, 1].map(|index| values?.get(index).copied().map(f64::from));
    Ok(vec![apply_activation(context, sum, parameters)?])
}

/// Applies `op_type` to the first three inputs.
fn apply_product<'a>(context: &BodyContext<'a>, op_type: &str, attributes: &[&str]) -> Expr<'a> {
    let inputs = [0, 1, 2].map(|index| context.get_input(index));
    let attributes = context.copy_attributes(attributes);
    context.arena.add_op(op_type, &inputs, &attributes)
}

fn apply_activation<'a>(
    context: &BodyContext<'a>,
    input: Expr<'a>,
    parameters: [Option<f64>; 2],
) -> Result<Expr<'a>> {
    let activation = context.op.get_choice(ACTIVATION.attribute)?;
    if activation == "Clip" {
        let dtype = context.op.get_input_type(0)?.dtype;
        let bounds = parameters.map(|bound| match bound {
            Some(value) => context.arena.add_scalar(dtype, value),
            None => context.arena.add_tensor(None),
        });
        return Ok(input.apply("Clip", &bounds, &[]));
    }
    let mut attributes = Vec::new();
    for (name, parameter) in ["alpha", "beta"].into_iter().zip(parameters) {
        if let Some(value) = parameter {
            attributes.push((name, Attribute::Float(value as f32)));
        }
    }
    Ok(input.apply(activation, &[], &attributes))
}
