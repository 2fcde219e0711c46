//! onnxruntime's MatMulNBits: a product with weights that are quantised in blocks and packed into
//! bytes, least significant bits first.

use crate::base::error::{Result, ensure, unsupported};
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;
use crate::tensor::Dtype;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::composite("MatMulNBits", OpCategory::Product, build_matmul)
            .in_domain(Domain::Microsoft)
            .with_validation(validate_layout),
    ];

fn get_bit_count(context: &OpContext) -> Result<usize> {
    match context.get_positive_int("bits", Some(4))? {
        bit_count @ (2 | 4 | 8) => Ok(bit_count),
        bit_count => Err(unsupported!("bits {bit_count} is not supported")),
    }
}

fn validate_layout(context: &OpContext) -> Result<()> {
    get_bit_count(context)?;
    if context.get_bool_or("weight_prepacked", false)? {
        return Err(unsupported!("weight_prepacked is not supported"));
    }
    if context
        .node
        .inputs
        .get(4)
        .is_some_and(|name| !name.is_empty())
    {
        return Err(unsupported!("the input g_idx is not supported"));
    }
    Ok(())
}

/// Keeps the first `column_count` columns of a matrix.
fn truncate_columns<'a>(
    context: &BodyContext<'a>,
    matrix: Expr<'a>,
    column_count: usize,
) -> Expr<'a> {
    let bounds = [0, column_count as i64, 1].map(|value| context.arena.add_int_list([value]));
    matrix.apply("Slice", &bounds, &[])
}

/// Unpacks input `index` to an F32 matrix of `row_count` rows.
fn unpack_codes<'a>(context: &BodyContext<'a>, index: usize, row_count: usize) -> Result<Expr<'a>> {
    let bit_count = get_bit_count(&context.op)?;
    let packed_type = context.op.get_input_type(index)?;
    ensure!(
        packed_type.dtype == Dtype::U8,
        "input {index} must be U8, not {}",
        packed_type.dtype
    );
    let byte_count = packed_type.shape.len();
    let bytes = context
        .get_input(index)
        .cast(Dtype::F32)
        .reshape(&[byte_count, 1]);
    let divisors = context
        .arena
        .add_int_list((0..8).step_by(bit_count).map(|shift| 1 << shift));
    let shifted = (bytes / divisors.cast(Dtype::F32)).apply_unary("Floor");
    let radix = f64::from(1u32 << bit_count);
    let codes = shifted - (shifted / radix).apply_unary("Floor") * radix;
    Ok(codes.reshape(&[row_count, byte_count / row_count * (8 / bit_count)]))
}

fn build_matmul<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dtype = context.op.get_float_type(0)?.dtype;
    let depth = context.op.get_positive_int("K", None)?;
    let output_count = context.op.get_positive_int("N", None)?;
    let block_size = context.op.get_positive_int("block_size", None)?;
    let block_count = depth.div_ceil(block_size);
    let parameter_dims = [output_count, block_count, 1];

    let codes =
        unpack_codes(context, 1, output_count)?.reshape(&[output_count, block_count, block_size]);
    let zero_points = match context.op.get_optional_type(3) {
        Some(ty) if ty.dtype.is_float() => context
            .get_input(3)
            .cast(Dtype::F32)
            .reshape(&parameter_dims),
        Some(_) => {
            let padded = unpack_codes(context, 3, output_count)?;
            truncate_columns(context, padded, block_count).reshape(&parameter_dims)
        }
        None => {
            let midpoint = 1u32 << (get_bit_count(&context.op)? - 1);
            context.arena.add_scalar(Dtype::F32, midpoint.into())
        }
    };
    let scales = context
        .get_input(2)
        .cast(Dtype::F32)
        .reshape(&parameter_dims);
    let padded =
        ((codes - zero_points) * scales).reshape(&[output_count, block_count * block_size]);
    let weights = truncate_columns(context, padded, depth).cast(dtype);

    let input_shape = &context.op.get_input_type(0)?.shape;
    ensure!(
        input_shape.last() == Some(&depth),
        "the last axis of {input_shape} must have the length K, {depth}"
    );
    let rows = context
        .get_input(0)
        .reshape(&[input_shape.len() / depth, depth]);
    let product = rows.apply(
        "Gemm",
        &[weights, context.get_input(5)],
        &[("transB", Attribute::Int(1))],
    );
    let output_dims = [&input_shape[..input_shape.rank() - 1], &[output_count]].concat();
    Ok(vec![product.reshape(&output_dims)])
}
