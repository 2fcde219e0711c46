//! A MatMul whose attribute `__output_type` sets the dtype of its result.

use crate::base::error::{Result, unsupported};
use crate::base::text::quote;
use crate::ir::model::Node;
use crate::ir::op::OUTPUT_TYPE_ATTRIBUTE;
use crate::ops::composite::context::BodyContext;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::expr::Expr;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::Dtype;

static TYPED_MATMUL: OpDefinition =
    OpDefinition::composite("MatMul", OpCategory::Product, build_typed_matmul)
        .with_validation(|context| read_output_dtype(context).map(drop));

/// Returns the definition that replaces MatMul's if `node` has the attribute.
pub fn find_typed_matmul(node: &Node) -> Option<&'static OpDefinition> {
    let is_matmul = node.op_type == TYPED_MATMUL.op_type && node.domain.is_empty();
    (is_matmul && node.find_attribute(OUTPUT_TYPE_ATTRIBUTE).is_some()).then_some(&TYPED_MATMUL)
}

fn read_output_dtype(context: &OpContext) -> Result<Dtype> {
    let name = context.get_string(OUTPUT_TYPE_ATTRIBUTE)?;
    let name = name.unwrap_or_default();
    match name.to_ascii_lowercase().as_str() {
        "float" | "float32" => Ok(Dtype::F32),
        "half" | "float16" => Ok(Dtype::F16),
        _ => Err(unsupported!(
            "{OUTPUT_TYPE_ATTRIBUTE} {} is not supported",
            quote(name)
        )),
    }
}

/// The product is rounded once, to the output's dtype.
fn build_typed_matmul<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let output_dtype = read_output_dtype(&context.op)?;
    let input_dtype = context.op.get_common_dtype(0..2)?;
    let product_dtype = if input_dtype == output_dtype {
        output_dtype
    } else {
        get_accumulation_dtype(input_dtype)
    };
    let left = context.get_input(0).cast(product_dtype);
    let right = context.get_input(1).cast(product_dtype);
    Ok(vec![left.apply_binary("MatMul", right).cast(output_dtype)])
}
