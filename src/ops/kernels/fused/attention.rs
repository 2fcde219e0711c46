//! Attention and QAttention, which include the projections of their input, and MultiHeadAttention.

use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::ops::composite::context::BodyContext;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernels::attention::heads::{AttentionHeads, Heads};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::{Dtype, Shape};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::composite("Attention", OpCategory::Product, build_attention)
        .in_domain(Domain::Microsoft)
        .with_validation(validate_attention),
    OpDefinition::composite("QAttention", OpCategory::Product, build_quantized_attention)
        .in_domain(Domain::Microsoft)
        .with_validation(validate_attention),
    OpDefinition::composite("MultiHeadAttention", OpCategory::Product, build_multi_head)
        .in_domain(Domain::Microsoft),
];

/// The indices of an attention op's optional inputs.
struct MaskInputs {
    padding_mask: usize,
    attention_bias: Option<usize>,
}

fn validate_attention(context: &OpContext) -> Result<()> {
    for attribute in ["do_rotary", "past_present_share_buffer"] {
        if context.get_bool_or(attribute, false)? {
            return Err(unsupported!("{attribute} is not supported"));
        }
    }
    Ok(())
}

fn build_attention<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let product = context
        .get_input(0)
        .apply_binary("MatMul", context.get_input(1));
    let masks = MaskInputs {
        padding_mask: 3,
        attention_bias: Some(5),
    };
    let projection = context.add_optional_input(product, 2);
    let dtype = context.op.get_float_type(0)?.dtype;
    attend_to_projection(context, projection, dtype, &masks, 4)
}

/// Only the projection is quantised. Inputs 3 and 4 are its scales, and 6 and 7 its zero points.
fn build_quantized_attention<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = context.op.get_float_type(2)?.dtype;
    context.op.check_scalar(3)?;
    let operands = [0, 1, 6, 7].map(|index| context.get_input(index));
    let sums = context.arena.add_op("MatMulInteger", &operands, &[]);
    let scales = context.get_input(3) * context.get_input(4);
    let product = sums.cast(Dtype::F32) * scales.cast(Dtype::F32);
    let projection = product.cast(dtype) + context.get_input(2);
    let masks = MaskInputs {
        padding_mask: 5,
        attention_bias: None,
    };
    attend_to_projection(context, projection, dtype, &masks, 8)
}

/// `projection` has the query, key and value of input 0, side by side as in the weights, input 1.
/// Returns the output, and the key and value stacked as input `past_index` is.
fn attend_to_projection<'a>(
    context: &BodyContext<'a>,
    projection: Expr<'a>,
    dtype: Dtype,
    masks: &MaskInputs,
    past_index: usize,
) -> Result<Vec<Expr<'a>>> {
    let [query, mut key, mut value] = split_projection(context, projection.with_name("qkv"))?;
    if let Some(past_type) = context.op.get_optional_type(past_index) {
        let [2, ref past_dims @ ..] = past_type.shape[..] else {
            return Err(invalid!("the first dimension of past must be 2"));
        };
        let past = context.get_input(past_index);
        key = key.prepend_past(past.slice_axis(0, 0..1).reshape(past_dims), past_dims)?;
        value = value.prepend_past(past.slice_axis(0, 1..2).reshape(past_dims), past_dims)?;
    }
    let heads = AttentionHeads::new(query, key, value)?;
    let past_length = key.sequence_length - query.sequence_length;
    let output = build_output(context, heads, dtype, masks, past_length)?;
    let stacked_dims = [&[1][..], &key.get_dims()].concat();
    let present_key = key.values.reshape(&stacked_dims);
    let present = present_key.concatenate(&[value.values.reshape(&stacked_dims)], 0);
    Ok(vec![output, present])
}

fn split_projection<'a>(context: &BodyContext<'a>, projection: Expr<'a>) -> Result<[Heads<'a>; 3]> {
    let [batch_size, sequence_length, _] = context.op.get_input_type(0)?.shape[..] else {
        return Err(invalid!("input 0 must have 3 axes"));
    };
    let [_, total_size] = context.op.get_input_type(1)?.shape[..] else {
        return Err(invalid!("input 1 must have 2 axes"));
    };
    let sizes = match context.op.get_ints("qkv_hidden_sizes")? {
        None | Some([]) => [total_size / 3; 3],
        Some(&[query, key, value]) => [query, key, value].map(|size| size as usize),
        Some(_) => return Err(invalid!("qkv_hidden_sizes must have 3 values")),
    };
    ensure!(
        sizes.into_iter().fold(0, usize::saturating_add) == total_size,
        "the hidden sizes {sizes:?} do not add up to the {total_size} columns of the weights"
    );
    let head_count = context.op.get_positive_int("num_heads", None)?;
    let extract_heads = |index: usize, name: &str| {
        let start = sizes[..index].iter().sum();
        let columns = projection.slice_axis(2, start..start + sizes[index]);
        let dims = [batch_size, sequence_length, sizes[index]];
        Heads::new(columns.with_name(name), &dims, head_count)
    };
    Ok([
        extract_heads(0, "query")?,
        extract_heads(1, "key")?,
        extract_heads(2, "value")?,
    ])
}

fn build_multi_head<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    if context.get_optional_input(2).is_none() {
        return Err(unsupported!("packed inputs are not supported"));
    }
    let names_scores = context
        .op
        .node
        .outputs
        .iter()
        .skip(3)
        .any(|name| !name.is_empty());
    if names_scores || context.get_optional_input(8).is_some() {
        return Err(unsupported!(
            "past_sequence_length and the output qk are not supported"
        ));
    }
    let mut operands = Vec::new();
    let mut bias_start: usize = 0;
    for index in 0..3 {
        let mut heads = Heads::from_input(context, index, "num_heads")?;
        let bias_end = bias_start.saturating_add(heads.head_count.saturating_mul(heads.head_size));
        // A key or value with 4 axes is a cache, and already has its bias.
        if let Some(bias) = context.get_optional_input(3)
            && context.op.get_input_type(index)?.shape.rank() == 3
        {
            let own_bias = bias.slice_axis(0, bias_start..bias_end);
            heads.values = heads.values + own_bias.reshape(&[heads.head_count, 1, heads.head_size]);
        }
        bias_start = bias_end;
        operands.push(heads);
    }
    let key = operands[1].prepend_past_input(context, 6)?;
    let value = operands[2].prepend_past_input(context, 7)?;
    let heads = AttentionHeads::new(operands[0], key, value)?;
    let masks = MaskInputs {
        padding_mask: 4,
        attention_bias: Some(5),
    };
    let dtype = context.op.get_input_type(0)?.dtype;
    let past_length = key.sequence_length - operands[1].sequence_length;
    let output = build_output(context, heads, dtype, &masks, past_length)?;
    Ok(vec![output, key.values, value.values])
}

/// Masks are finite and added in F32, as in onnxruntime, so a fully masked query has no NaN.
fn build_output<'a>(
    context: &BodyContext<'a>,
    heads: AttentionHeads<'a>,
    dtype: Dtype,
    masks: &MaskInputs,
    past_length: usize,
) -> Result<Expr<'a>> {
    let logit_dtype = get_accumulation_dtype(dtype);
    let scale = match context.op.get_float_or("scale", 0.0)? {
        0.0 => heads.get_default_scale(),
        scale => scale,
    };
    let mut logits = heads.compute_scores(scale).cast(logit_dtype);
    if let Some(index) = masks.attention_bias
        && let Some(bias) = context.get_optional_input(index)
    {
        let score_shape = Shape::new(&heads.get_score_dims())?;
        context.op.check_broadcast(index, &score_shape)?;
        logits = logits + bias.cast(logit_dtype);
    }

    let zero = context.arena.add_scalar(logit_dtype, 0.0);
    let mut mask = None;
    if let Some(is_token) = read_padding_mask(context, heads, masks.padding_mask)? {
        let padding_value = context.op.get_float_or("mask_filter_value", -10000.0)?;
        mask = Some(is_token.select(zero, padding_value));
    }
    if context.op.get_bool_or("unidirectional", false)? && heads.query.sequence_length > 1 {
        // onnxruntime then masks every query but the last, which no specification describes.
        if heads.key.sequence_length - past_length > heads.query.sequence_length {
            return Err(unsupported!(
                "unidirectional attention with more new keys than queries is not supported"
            ));
        }
        let distances = heads.compute_distances(context);
        let is_visible = distances.apply_binary("LessOrEqual", past_length as f64);
        mask = Some(is_visible.select(mask.unwrap_or(zero), f64::from(f32::MIN)));
    }
    if let Some(mask) = mask {
        logits = (logits + mask.with_name("mask")).with_name("logits");
    }
    let probabilities = logits.apply_unary("Softmax").with_name("probabilities");
    Ok(heads.compute_output(probabilities.cast(dtype)).merge())
}

/// Returns the condition, broadcast to the scores, that a key is no padding.
fn read_padding_mask<'a>(
    context: &BodyContext<'a>,
    heads: AttentionHeads<'a>,
    index: usize,
) -> Result<Option<Expr<'a>>> {
    let Some(mask) = context.get_optional_input(index) else {
        return Ok(None);
    };
    let shape = &context.op.get_integer_type(index)?.shape;
    let [batch_size, _, query_count, key_count] = heads.get_score_dims();
    let key_indices = context.arena.add_range(key_count);
    let compare_to_bounds = |op_type: &str, start: usize| {
        let bounds = mask
            .slice_axis(0, start..start + batch_size)
            .cast(Dtype::S64);
        key_indices.apply_binary(op_type, bounds.reshape(&[batch_size, 1, 1, 1]))
    };
    let is_token = match shape[..] {
        [length] if length == batch_size => compare_to_bounds("Less", 0),
        // The end of each sequence, then the start of each.
        [length] if length == batch_size.saturating_mul(2) => compare_to_bounds("Less", 0)
            .apply_binary("And", compare_to_bounds("GreaterOrEqual", batch_size)),
        [row_count, column_count] => {
            context
                .op
                .check_broadcast(index, &Shape::new(&[batch_size, key_count])?)?;
            mask.compare_positive()
                .reshape(&[row_count, 1, 1, column_count])
        }
        [_, _, _] => {
            context
                .op
                .check_shape(index, &[batch_size, query_count, key_count])?;
            mask.compare_positive()
                .reshape(&[batch_size, 1, query_count, key_count])
        }
        _ => return Err(unsupported!("a mask of shape {shape} is not supported")),
    };
    Ok(Some(is_token))
}
