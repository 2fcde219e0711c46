//! RotaryEmbedding.

use super::heads::Heads;
use crate::base::error::{Result, ensure};
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::tensor::Shape;

pub const DEFINITIONS: &[OpDefinition] = &[OpDefinition::composite(
    "RotaryEmbedding",
    OpCategory::Product,
    build_rotary_embedding,
)];

const POSITION_IDS: usize = 3;
const FEATURE_AXIS: usize = 3;

fn build_rotary_embedding<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let input = Heads::from_input(context, 0, "num_heads")?;
    let head_size = input.head_size;
    let rotated_size = match context.op.get_int("rotary_embedding_dim")? {
        None | Some(0) => head_size,
        Some(size) => size as usize,
    };
    ensure!(
        rotated_size <= head_size && rotated_size.is_multiple_of(2),
        "rotary_embedding_dim must be even, and at most the head size {head_size}"
    );
    let pair_count = rotated_size / 2;
    // The two elements of each pair are along an axis of their own.
    let (pair_dims, pair_axis) = match context.op.get_bool_or("interleaved", false)? {
        true => ([pair_count, 2], FEATURE_AXIS + 1),
        false => ([2, pair_count], FEATURE_AXIS),
    };
    let outer_dims = &input.get_dims()[..FEATURE_AXIS];
    let rotated = input.values.slice_axis(FEATURE_AXIS, 0..rotated_size);
    let pairs = rotated.reshape(&[outer_dims, &pair_dims].concat());
    let real = pairs.slice_axis(pair_axis, 0..1);
    let imaginary = pairs.slice_axis(pair_axis, 1..2);

    let cosines = read_cache(context, 1, input, pair_count, pair_axis)?;
    let sines = read_cache(context, 2, input, pair_count, pair_axis)?;
    let rotated_real = (cosines * real - sines * imaginary).with_name("real");
    let rotated_imaginary = (sines * real + cosines * imaginary).with_name("imaginary");
    let mut output = rotated_real
        .concatenate(&[rotated_imaginary], pair_axis)
        .reshape(&[outer_dims, &[rotated_size]].concat());
    if rotated_size < head_size {
        let unrotated = input
            .values
            .slice_axis(FEATURE_AXIS, rotated_size..head_size);
        output = output.concatenate(&[unrotated], FEATURE_AXIS);
    }
    if context.op.get_input_type(0)?.shape.rank() == 3 {
        output = input.with_values(output).merge();
    }
    Ok(vec![output])
}

/// Returns the cosines or sines of each position, with length 1 on the head axis and `pair_axis`.
fn read_cache<'a>(
    context: &BodyContext<'a>,
    index: usize,
    input: Heads,
    pair_count: usize,
    pair_axis: usize,
) -> Result<Expr<'a>> {
    let mut cache = context.get_input(index);
    let mut dims = context.op.get_float_type(index)?.shape.to_vec();
    if let Some(position_type) = context.op.get_optional_type(POSITION_IDS) {
        ensure!(dims.len() == 2, "input {index} must have 2 axes");
        cache = cache.apply_binary("Gather", context.get_input(POSITION_IDS));
        dims = [&position_type.shape, &dims[1..]].concat();
    }
    let expected_shape = Shape::new(&[input.batch_size, input.sequence_length, pair_count])?;
    ensure!(
        dims.len() == 3
            && dims[2] == pair_count
            && expected_shape.broadcast_with(&dims)? == expected_shape,
        "input {index} has the shape {dims:?} for these positions, and must have {expected_shape}"
    );
    dims.insert(1, 1);
    dims.insert(pair_axis, 1);
    Ok(cache.reshape(&dims))
}
