//! Attention, of opsets 23 and later.

use super::heads::{AttentionHeads, Heads};
use crate::base::error::{Result, ensure, invalid};
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::tensor::{Dtype, Shape};

pub const DEFINITIONS: &[OpDefinition] = &[OpDefinition::composite(
    "Attention",
    OpCategory::Product,
    build_attention,
)];

const MASK: usize = 3;
const PAST_KEY: usize = 4;
const PAST_VALUE: usize = 5;
const KEY_COUNTS: usize = 6;
const KEY_AXIS: usize = 3;
/// Before this opset, a mask with one column is broadcast over the keys.
const PADDED_MASK_OPSET: i64 = 24;

fn build_attention<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = context.op.get_common_dtype([0, 1, PAST_KEY])?;
    let query = Heads::from_input(context, 0, "q_num_heads")?;
    let new_key = Heads::from_input(context, 1, "kv_num_heads")?;
    let new_value = Heads::from_input(context, 2, "kv_num_heads")?;
    let key = new_key.prepend_past_input(context, PAST_KEY)?;
    let value = new_value.prepend_past_input(context, PAST_VALUE)?;
    let heads = AttentionHeads::new(query, key, value.with_values(value.values.cast(dtype)))?;
    let past_length = key.sequence_length - new_key.sequence_length;

    let scale = context.op.get_float("scale")?;
    let scores = heads.compute_scores(scale.unwrap_or(heads.get_default_scale()));
    let softcap = context.op.get_float_or("softcap", 0.0)?;
    let mut capped_scores = scores;
    if softcap > 0.0 {
        capped_scores = (scores / softcap).apply_unary("Tanh") * softcap;
    }
    let bias = build_bias(context, heads, past_length)?;
    let probabilities = build_probabilities(context, capped_scores, bias)?;

    let output = heads.compute_output(probabilities);
    let is_merged = context.op.get_input_type(0)?.shape.rank() == 3;
    let debug_output = match context.op.get_int("qk_matmul_output_mode")?.unwrap_or(0) {
        0 => scores,
        1 => capped_scores,
        2 => bias.map_or(capped_scores, |bias| capped_scores + bias),
        3 => probabilities,
        mode => return Err(invalid!("qk_matmul_output_mode {mode} is not from 0 to 3")),
    };
    Ok(vec![
        if is_merged {
            output.merge()
        } else {
            output.values
        },
        key.values,
        value.values,
        debug_output,
    ])
}

/// A query whose keys are all masked gets zeros. No inner tensor has a NaN for it.
fn build_probabilities<'a>(
    context: &BodyContext<'a>,
    scores: Expr<'a>,
    bias: Option<Expr<'a>>,
) -> Result<Expr<'a>> {
    let dtype = context.op.get_input_type(0)?.dtype;
    let softmax_dtype = context.op.get_dtype("softmax_precision")?.unwrap_or(dtype);
    let apply_softmax = |logits: Expr<'a>| {
        let probabilities = logits.cast(softmax_dtype).apply_unary("Softmax");
        probabilities.with_name("probabilities").cast(dtype)
    };
    let Some(bias) = bias else {
        return Ok(apply_softmax(scores));
    };
    let row_maxima = bias.apply_binary("ReduceMax", context.arena.add_int_list([-1]));
    let has_no_key = row_maxima.apply_binary("Equal", f64::NEG_INFINITY);
    let logits = (scores + has_no_key.select(0.0, bias)).with_name("logits");
    let has_no_key = has_no_key.with_name("has_no_key");
    Ok(has_no_key.select(0.0, apply_softmax(logits)))
}

/// Returns the term that is added to the scores: negative infinity for a masked key.
fn build_bias<'a>(
    context: &BodyContext<'a>,
    heads: AttentionHeads<'a>,
    past_length: usize,
) -> Result<Option<Expr<'a>>> {
    let mask_bias = build_mask_bias(context, heads)?;
    let conditions = list_visibility_conditions(context, heads, past_length)?.into_iter();
    let Some(is_visible) = conditions.reduce(|all, next| all.apply_binary("And", next)) else {
        return Ok(mask_bias);
    };
    let dtype = context.op.get_input_type(0)?.dtype;
    let visible_bias = mask_bias.unwrap_or(context.arena.add_scalar(dtype, 0.0));
    let bias = is_visible.select(visible_bias, f64::NEG_INFINITY);
    Ok(Some(bias.with_name("bias")))
}

/// Converts `attn_mask` to a bias with 4 axes. From opset 24, the keys past its end are masked.
fn build_mask_bias<'a>(
    context: &BodyContext<'a>,
    heads: AttentionHeads<'a>,
) -> Result<Option<Expr<'a>>> {
    let Some(mask_type) = context.op.get_optional_type(MASK) else {
        return Ok(None);
    };
    let key_count = heads.key.sequence_length;
    let mask_length = match mask_type.shape.last() {
        Some(1) if context.op.opset < PADDED_MASK_OPSET => key_count,
        Some(&length) => length,
        None => key_count,
    };
    let mut covered_dims = heads.get_score_dims();
    covered_dims[KEY_AXIS] = mask_length.min(key_count);
    let covered_shape = Shape::new(&covered_dims)?;
    context.op.check_broadcast(MASK, &covered_shape)?;

    let dtype = context.op.get_input_type(0)?.dtype;
    let masked_bias = context.arena.add_scalar(dtype, f64::NEG_INFINITY);
    let mask_dims = [&[1; 4][mask_type.shape.rank()..], &mask_type.shape].concat();
    let mask = context.get_input(MASK).reshape(&mask_dims);
    let bias = match mask_type.dtype {
        Dtype::Bool => mask.select(0.0, masked_bias),
        _ => mask.cast(dtype),
    };
    if mask_length == key_count {
        return Ok(Some(bias));
    }
    let padding_length = (key_count - mask_length) as i64;
    let pads = [0, 0, 0, 0, 0, 0, 0, padding_length];
    let pads = context.arena.add_int_list(pads);
    Ok(Some(bias.apply("Pad", &[pads, masked_bias], &[])))
}

/// Returns the conditions, from positions alone, under which a query attends to a key.
fn list_visibility_conditions<'a>(
    context: &BodyContext<'a>,
    heads: AttentionHeads<'a>,
    past_length: usize,
) -> Result<Vec<Expr<'a>>> {
    let arena = context.arena;
    let mut conditions = Vec::new();
    // The number of keys that precede the first query.
    let mut offset = arena.add_int_list([past_length as i64]);
    if let Some(key_counts) = context.get_optional_input(KEY_COUNTS) {
        ensure!(
            context.get_optional_input(PAST_KEY).is_none(),
            "nonpad_kv_seqlen cannot be combined with past_key"
        );
        let batch_size = heads.query.batch_size;
        context.op.check_shape(KEY_COUNTS, &[batch_size])?;
        let key_counts = key_counts.cast(Dtype::S64).reshape(&[batch_size, 1, 1, 1]);
        let key_indices = arena.add_range(heads.key.sequence_length);
        conditions.push(key_indices.apply_binary("Less", key_counts));
        offset = key_counts - heads.query.sequence_length as f64;
    }
    let distances = heads.compute_distances(context) - offset;
    if context.op.get_bool_or("is_causal", false)? {
        conditions.push(distances.apply_binary("LessOrEqual", 0.0));
    }
    for (attribute, distances) in [
        ("left_window_size", -distances),
        ("right_window_size", distances),
    ] {
        let size = context.op.get_int(attribute)?.unwrap_or(-1);
        ensure!(size >= -1, "{attribute} is {size}, and must be at least -1");
        if size >= 0 {
            conditions.push(distances.apply_binary("LessOrEqual", arena.add_int_list([size])));
        }
    }
    Ok(conditions)
}
