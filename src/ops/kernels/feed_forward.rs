//! The ops of a transformer's feed-forward layers: GeGLU, SwiGLU and GroupedMatMul.

use crate::base::error::{Result, ensure, invalid};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::Choice;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::Dtype;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::composite("GeGLU", OpCategory::Elementwise, |context| {
        build_gated_unit(context, "Gelu", "approximate")
    })
    .with_choices(&[Choice::new("approximate", &["none", "tanh"])]),
    OpDefinition::composite("SwiGLU", OpCategory::Elementwise, |context| {
        build_gated_unit(context, "Swish", "alpha")
    }),
    OpDefinition::composite("GroupedMatMul", OpCategory::Product, build_grouped_matmul),
];

/// Multiplies input 1 by the `activation` of input 0, which takes the node's `attribute`.
fn build_gated_unit<'a>(
    context: &BodyContext<'a>,
    activation: &str,
    attribute: &str,
) -> Result<Vec<Expr<'a>>> {
    let dtype = context.op.get_common_dtype(0..2)?;
    context
        .op
        .check_shape(1, &context.op.get_float_type(0)?.shape)?;
    let product_dtype = get_accumulation_dtype(dtype);
    let gate = context.get_input(0).cast(product_dtype);
    let activated = gate.apply(activation, &[], &context.copy_attributes(&[attribute]));
    let product = activated * context.get_input(1).cast(product_dtype);
    Ok(vec![product.cast(dtype)])
}

/// Multiplies each token by every group, and then selects. To select the weights first would
/// copy a whole matrix per token.
fn build_grouped_matmul<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let [token_count, _] = context.op.get_input_type(0)?.shape[..] else {
        return Err(invalid!("input 0 must have 2 axes"));
    };
    let [group_count, row_count, column_count] = context.op.get_input_type(1)?.shape[..] else {
        return Err(invalid!("input 1 must have 3 axes"));
    };
    let index_shape = &context.op.get_integer_type(2)?.shape;
    ensure!(
        index_shape.rank() == 2 && index_shape[0] == token_count,
        "input 2 must have the shape [{token_count}, selections], not {index_shape}"
    );
    let mut weights = context.get_input(1);
    let mut output_size = column_count;
    if context.op.get_bool_or("transB", false)? {
        weights = weights.transpose(&[0, 2, 1]);
        output_size = row_count;
    }
    context.op.check_shape(3, &[group_count, output_size])?;

    let products = context.get_input(0).apply_binary("MatMul", weights);
    let groups = context.get_input(2).cast(Dtype::S64);
    let indices = groups.reshape(&[token_count, index_shape[1], 1]);
    let attributes = [("batch_dims", Attribute::Int(1))];
    let by_token = products.transpose(&[1, 0, 2]);
    let mut output = by_token.apply("GatherND", &[indices], &attributes);
    if let Some(bias) = context.get_optional_input(3) {
        output = output + bias.apply_binary("Gather", groups);
    }
    Ok(vec![output])
}
