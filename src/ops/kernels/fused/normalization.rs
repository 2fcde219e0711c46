//! onnxruntime's layer normalizations, most of them of a residual or an embedding sum.

use crate::base::error::{Result, invalid};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::Dtype;

const CATEGORY: OpCategory = OpCategory::Normalization;

pub const DEFINITIONS: &[OpDefinition] = &[
    // onnxruntime defines this op in the default domain.
    OpDefinition::composite("SimplifiedLayerNormalization", CATEGORY, build_rms_norm),
    OpDefinition::composite("SkipLayerNormalization", CATEGORY, build_skip_layer_norm)
        .in_domain(Domain::Microsoft),
    OpDefinition::composite(
        "SkipSimplifiedLayerNormalization",
        CATEGORY,
        build_skip_rms_norm,
    )
    .in_domain(Domain::Microsoft),
    OpDefinition::composite("EmbedLayerNormalization", CATEGORY, build_embed_layer_norm)
        .in_domain(Domain::Microsoft),
    OpDefinition::composite(
        "QEmbedLayerNormalization",
        CATEGORY,
        build_quantized_embed_layer_norm,
    )
    .in_domain(Domain::Microsoft),
];

fn build_rms_norm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let inputs = [0, 1].map(|index| context.get_input(index));
    let attributes = context.copy_attributes(&["axis", "epsilon", "stash_type"]);
    let output = context
        .arena
        .add_op("RMSNormalization", &inputs, &attributes);
    Ok(vec![output])
}

fn read_epsilon(context: &BodyContext) -> Result<f64> {
    context.op.get_float_or("epsilon", 1e-12)
}

/// Applies `op_type` along the last axis of `sum`.
fn normalize_sum<'a>(
    context: &BodyContext<'a>,
    op_type: &str,
    sum: Expr<'a>,
    parameters: &[Expr<'a>],
) -> Result<Expr<'a>> {
    let attributes = [("epsilon", Attribute::Float(read_epsilon(context)? as f32))];
    Ok(sum.with_name("sum").apply(op_type, parameters, &attributes))
}

fn build_residual_sum<'a>(context: &BodyContext<'a>, bias_index: usize) -> Result<Expr<'a>> {
    let input_shape = &context.op.get_float_type(0)?.shape;
    context.op.check_broadcast(1, input_shape)?;
    context.op.check_broadcast(bias_index, input_shape)?;
    let residual_sum = context.get_input(0) + context.get_input(1);
    Ok(context.add_optional_input(residual_sum, bias_index))
}

fn compute_row_means<'a>(context: &BodyContext<'a>, values: Expr<'a>) -> Expr<'a> {
    values.apply_binary("ReduceMean", context.arena.add_int_list([-1]))
}

fn compute_inverse_deviations<'a>(
    context: &BodyContext<'a>,
    centered: Expr<'a>,
) -> Result<Expr<'a>> {
    let variances = compute_row_means(context, centered * centered);
    Ok(1.0 / (variances + read_epsilon(context)?).apply_unary("Sqrt"))
}

fn build_skip_layer_norm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let sum = build_residual_sum(context, 4)?;
    let parameters = [context.get_input(2), context.get_input(3)];
    let output = normalize_sum(context, "LayerNormalization", sum, &parameters)?;
    let wide_sum = sum.cast(Dtype::F32);
    let means = compute_row_means(context, wide_sum);
    let inverse_deviations = compute_inverse_deviations(context, wide_sum - means)?;
    Ok(vec![output, means, inverse_deviations, sum])
}

/// Nothing is subtracted, so the output `mean` is 0.
fn build_skip_rms_norm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let sum = build_residual_sum(context, 3)?;
    let output = normalize_sum(context, "RMSNormalization", sum, &[context.get_input(2)])?;
    let inverse_deviations = compute_inverse_deviations(context, sum.cast(Dtype::F32))?;
    Ok(vec![
        output,
        inverse_deviations * 0.0,
        inverse_deviations,
        sum,
    ])
}

fn build_embed_layer_norm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    context
        .op
        .check_broadcast(8, &context.op.get_input_type(0)?.shape)?;
    normalize_embeddings(context, context.get_optional_input(8), |values, _| values)
}

/// Inputs 2 to 6 are quantised. Inputs 8 to 12 are their scales, and 13 to 17 their zero points.
fn build_quantized_embed_layer_norm<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    normalize_embeddings(context, None, |values, index| {
        let parameters = [context.get_input(index + 6), context.get_input(index + 11)];
        values.apply("DequantizeLinear", &parameters, &[])
    })
}

/// `convert_to_float` receives values of a table, gamma or beta, and the index of that input.
fn normalize_embeddings<'a>(
    context: &BodyContext<'a>,
    position_ids: Option<Expr<'a>>,
    convert_to_float: impl Fn(Expr<'a>, usize) -> Expr<'a>,
) -> Result<Vec<Expr<'a>>> {
    let token_shape = &context.op.get_integer_type(0)?.shape;
    let [batch_size, sequence_length] = token_shape[..] else {
        return Err(invalid!("input_ids must have 2 axes"));
    };
    context.op.check_shape(1, token_shape)?;
    context.op.check_shape(7, token_shape)?;

    let gather_rows = |table_index: usize, ids: Expr<'a>, name: &str| {
        let rows = context.get_input(table_index).apply_binary("Gather", ids);
        convert_to_float(rows, table_index).with_name(name)
    };
    let position_ids = position_ids.unwrap_or(context.arena.add_range(sequence_length));
    let words = gather_rows(2, context.get_input(0), "words");
    let mut sum = words + gather_rows(3, position_ids, "positions");
    if let Some(segment_ids) = context.get_optional_input(1) {
        sum = sum + gather_rows(4, segment_ids, "segments");
    }
    let parameters = [5, 6].map(|index| convert_to_float(context.get_input(index), index));
    let output = normalize_sum(context, "LayerNormalization", sum, &parameters)?;

    let length_type = create_tensor_type(Dtype::S32, &[batch_size])?;
    let lengths = match context.get_optional_input(7) {
        Some(mask) => mask.apply_binary("Equal", 1.0).cast(Dtype::S32).sum(&[1]),
        None => context.arena.add_zeros(&length_type),
    };
    Ok(vec![output, lengths.reshape(&[batch_size]), sum])
}
