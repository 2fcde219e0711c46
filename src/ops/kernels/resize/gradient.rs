//! The gradient of Resize and Upsample.

use super::axes::read_resize_axes;
use super::coordinates::ResizeAxis;
use super::sampler::Sampler;
use crate::base::error::Result;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::gradient::rules::{differentiate_by_tracing, scatter_add_rows};
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::ops::shapes::{create_tensor_type, resize_axis, split_at_axis};
use crate::tensor::{Array, Dtype, TensorType};

const SWAP_FIRST_AXES: [usize; 3] = [1, 0, 2];

pub fn differentiate_resize<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    if context.forward.get_choice("mode")? == "nearest" {
        return differentiate_by_tracing(context);
    }
    let sampler = Sampler::new(&context.forward)?;
    let mut gradient_type = context.output_types[0].clone();
    gradient_type.dtype = get_accumulation_dtype(gradient_type.dtype);
    let mut gradient = context.get_output_gradient().cast(gradient_type.dtype);
    for axis in read_resize_axes(&context.forward, sampler.transform)? {
        if !axis.is_identity() {
            gradient = distribute_axis(context, &sampler, &axis, gradient, &gradient_type)?;
            gradient_type = resize_axis(&gradient_type, axis.index, axis.input_length)?;
        }
    }
    Ok(vec![gradient.reshape(&gradient_type.shape)])
}

/// The transpose of the interpolation along `axis`: adds each slice of `gradient`, weighted, to
/// each input slice that it was interpolated from. The result has three axes.
fn distribute_axis<'a>(
    context: &GradientContext<'a>,
    sampler: &Sampler,
    axis: &ResizeAxis,
    gradient: Expr<'a>,
    gradient_type: &TensorType,
) -> Result<Expr<'a>> {
    let mut output_indices = Vec::new();
    let mut input_indices = Vec::new();
    let mut weights = Vec::new();
    for (output_index, taps) in (0..).zip(sampler.list_taps(axis)?) {
        for tap in taps.into_iter().flatten() {
            output_indices.push(output_index);
            input_indices.push(tap.input_index as i64);
            weights.push(tap.weight);
        }
    }
    let arena = context.arena;
    let dtype = gradient_type.dtype;
    let tap_count = weights.len();
    let weights = Array::new(create_tensor_type(Dtype::F64, &[tap_count, 1, 1])?, weights);
    let weights = arena.add_constant(convert_dtype(&weights, dtype));

    let dims @ [outer_size, _, inner_size] = split_at_axis(&gradient_type.shape, axis.index);
    let rows = gradient.reshape(&dims).transpose(&SWAP_FIRST_AXES);
    let terms = rows.apply_binary("Gather", arena.add_int_list(output_indices)) * weights;
    let sums_type = create_tensor_type(dtype, &[axis.input_length, outer_size, inner_size])?;
    let input_indices = arena.add_int_list(input_indices);
    let sums = scatter_add_rows(&sums_type, input_indices, terms, tap_count);
    Ok(sums.transpose(&SWAP_FIRST_AXES))
}
