//! Gradient rules, and parts of rules, that several families of ops share.

use super::context::GradientContext;
use super::expr::{Expr, create_scalar};
use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Dtype, TensorType};

/// Passes the output gradient on. The backward pass fits it to the input's shape and dtype.
pub fn differentiate_identity<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![context.get_output_gradient()])
}

/// Differentiates any op whose output elements are copies of elements of its first input.
pub fn differentiate_by_tracing<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    trace_gradient(context, context.iter_inputs().collect())
}

/// Runs the forward op on `inputs`, with the first replaced by its flat indices, to find the source
/// of each output element. The indices start at 1, so that zero padding has the unused source 0.
pub fn trace_gradient<'a>(
    context: &GradientContext<'a>,
    mut inputs: Vec<Expr<'a>>,
) -> Result<Vec<Expr<'a>>> {
    let arena = context.arena;
    let input_type = context.forward.get_input_type(0)?;
    let index_limit = input_type.shape.len() + 1;
    let one = create_scalar(Dtype::S64, 1.0);
    let start = arena.add_constant(one.clone());
    let limit = arena.add_constant(create_scalar(Dtype::S64, index_limit as f64));
    let delta = arena.add_constant(one);
    inputs[0] = arena
        .add_op("Range", &[start, limit, delta], &[])
        .reshape(&input_type.shape);
    let source_indices = arena.add_op_like(context.op, &context.op.node.op_type, &inputs);

    let sums_type = create_tensor_type(input_type.dtype, &[index_limit])?;
    let output_count = context.output_types[0].shape.len();
    let gradient = context.get_output_gradient();
    let sums = scatter_add_rows(&sums_type, source_indices, gradient, output_count);
    let slice_inputs = [
        sums,
        arena.add_int_list([1]),
        arena.add_int_list([index_limit as i64]),
    ];
    Ok(vec![
        arena
            .add_op("Slice", &slice_inputs, &[])
            .reshape(&input_type.shape),
    ])
}

/// Returns zeros of `output_type`, with each of the `row_count` `rows` added at its index.
pub fn scatter_add_rows<'a>(
    output_type: &TensorType,
    indices: Expr<'a>,
    rows: Expr<'a>,
    row_count: usize,
) -> Expr<'a> {
    let arena = rows.arena;
    let rows_dims = [&[row_count], &output_type.shape[1..]].concat();
    let inputs = [
        arena.add_zeros(output_type),
        indices.reshape(&[row_count, 1]),
        rows.reshape(&rows_dims),
    ];
    arena.add_op(
        "ScatterND",
        &inputs,
        &[("reduction", Attribute::Text("add".into()))],
    )
}

/// A factor of a product, in a form that can be divided out again even where it is zero.
pub struct Factor<'a> {
    /// The value, with 1 in place of each zero.
    pub nonzero_value: Expr<'a>,
    /// 1 where the value is zero, and 0 elsewhere.
    pub zero_count: Expr<'a>,
}

impl<'a> Factor<'a> {
    pub fn new(value: Expr<'a>, dtype: Dtype) -> Self {
        let is_zero = value.apply_binary("Equal", 0.0);
        Self {
            nonzero_value: is_zero.select(1.0, value.cast(dtype)),
            zero_count: is_zero.cast(dtype),
        }
    }

    /// Returns the product of the other factors, from the product of every `nonzero_value` and the
    /// sum of every `zero_count`.
    pub fn remove_from(&self, nonzero_product: Expr<'a>, zero_count: Expr<'a>) -> Expr<'a> {
        let has_other_zero = zero_count.apply_binary("Greater", self.zero_count);
        has_other_zero.select(0.0, nonzero_product / self.nonzero_value)
    }
}

pub fn invert_permutation(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    for (index, &axis) in permutation.iter().enumerate() {
        inverse[axis] = index;
    }
    inverse
}
