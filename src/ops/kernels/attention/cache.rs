//! The ops that update a decoder's cache: TensorScatter and CausalConvWithState.

use crate::base::error::{Result, ensure, invalid};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::Choice;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::{Expr, create_ints_attribute};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::Dtype;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::composite("TensorScatter", OpCategory::Indexing, build_tensor_scatter)
        .with_choices(&[Choice::new("mode", &["linear", "circular"])]),
    OpDefinition::composite(
        "CausalConvWithState",
        OpCategory::Product,
        build_causal_conv,
    )
    .with_choices(&[Choice::new("activation", &["none", "silu", "swish"])]),
];

fn build_tensor_scatter<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let cache_shape = &context.op.get_input_type(0)?.shape;
    let update_shape = &context.op.get_input_type(1)?.shape;
    let axis = context.op.get_axis(-2)?;
    ensure!(axis > 0, "the attribute axis must not be the batch axis");
    let mut update_dims = cache_shape.to_vec();
    update_dims[axis] = update_dims[axis].min(update_shape.get(axis).copied().unwrap_or(0));
    context.op.check_shape(1, &update_dims)?;
    context.op.check_shape(2, &cache_shape[..1])?;

    let create_vector_dims = |vector_axis: usize| {
        let mut dims = vec![1; update_dims.len()];
        dims[vector_axis] = update_dims[vector_axis];
        dims
    };
    let offsets = context.arena.add_range(update_dims[axis]);
    let mut indices = offsets.reshape(&create_vector_dims(axis));
    if let Some(write_indices) = context.get_optional_input(2) {
        let starts = write_indices.cast(Dtype::S64);
        indices = indices + starts.reshape(&create_vector_dims(0));
    }
    if context.op.get_choice("mode")? == "circular" {
        indices = indices.apply_binary("Mod", cache_shape[axis] as f64);
    }
    let indices = indices.fit_to_type(&create_tensor_type(Dtype::S64, &update_dims)?);
    let operands = [indices, context.get_input(1)];
    let attributes = [("axis", Attribute::Int(axis as i64))];
    let cache = context.get_input(0);
    Ok(vec![cache.apply("ScatterElements", &operands, &attributes)])
}

fn build_causal_conv<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    const TIME_AXIS: usize = 2;
    let dtype = context.op.get_common_dtype(0..4)?;
    let [batch_size, channel_count, length] = context.op.get_float_type(0)?.shape[..] else {
        return Err(invalid!("input 0 must have 3 axes"));
    };
    let [_, _, kernel_size @ (1..)] = context.op.get_input_type(1)?.shape[..] else {
        return Err(invalid!("input 1 must be [channels, 1, kernel size]"));
    };
    context
        .op
        .check_shape(1, &[channel_count, 1, kernel_size])?;
    let dilation = context.op.get_positive_int("dilation", Some(1))?;
    let state_length = (kernel_size - 1).saturating_mul(dilation);
    let state_type = create_tensor_type(dtype, &[batch_size, channel_count, state_length])?;
    context.op.check_shape(3, &state_type.shape)?;

    let input = context.get_input(0);
    let past_state = context.get_optional_input(3);
    let past_state = past_state.unwrap_or(context.arena.add_zeros(&state_type));
    if length == 0 {
        return Ok(vec![input, past_state]);
    }
    let samples = past_state.concatenate(&[input], TIME_AXIS);
    let present_state = samples.slice_axis(TIME_AXIS, length..length.saturating_add(state_length));

    let sum_dtype = get_accumulation_dtype(dtype);
    let mut parameters = vec![context.get_input(1).cast(sum_dtype)];
    parameters.extend(
        context
            .get_optional_input(2)
            .map(|bias| bias.cast(sum_dtype)),
    );
    let attributes = [
        ("group", Attribute::Int(channel_count as i64)),
        ("dilations", create_ints_attribute([dilation])),
    ];
    let samples = samples.cast(sum_dtype);
    let mut output = samples.apply("Conv", &parameters, &attributes);
    if context.op.get_choice("activation")? != "none" {
        output = output.apply_unary("Swish");
    }
    Ok(vec![output.cast(dtype), present_state])
}
