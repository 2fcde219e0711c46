//! Warns if a test case compares the result of a long F16 product without a tolerance.

use std::collections::HashSet;

use crate::base::ids::TensorId;
use crate::ir::graph::Graph;
use crate::ir::op::{Op, OpKind};
use crate::ops::cost::count_op_flops;
use crate::ops::{self, OpCategory};
use crate::services::test_utilities::ExactnessBound;
use crate::tensor::Dtype;

/// Returns a warning for each such product that one of the tensors `compared_names` depends on.
pub fn list_inexact_products(graph: &Graph, compared_names: &[&str]) -> Vec<String> {
    let mut source_ids: HashSet<TensorId> = compared_names
        .iter()
        .filter_map(|name| graph.find_tensor(name))
        .collect();
    let mut warnings = Vec::new();
    for op in graph.ops.iter().rev() {
        let updates_source =
            matches!(op.kind, OpKind::Update(weight_id) if source_ids.contains(&weight_id));
        if updates_source || op.iter_outputs().any(|id| source_ids.contains(&id)) {
            source_ids.extend(op.iter_inputs());
            warnings.extend(describe_inexact_product(graph, op));
        }
    }
    warnings.reverse();
    warnings
}

fn describe_inexact_product(graph: &Graph, op: &Op) -> Option<String> {
    let input_dtype = graph[op.iter_inputs().next()?].ty.as_ref()?.dtype;
    let output_type = graph[op.iter_outputs().next()?].ty.as_ref()?;
    let involves_f16 = input_dtype == Dtype::F16 || output_type.dtype == Dtype::F16;
    if !involves_f16 || ops::find_category(&op.node) != Some(OpCategory::Product) {
        return None;
    }
    let output_count = output_type.shape.len() as u64;
    let product_count = count_op_flops(graph, op)?.checked_div(2 * output_count)?;
    let bound = ExactnessBound::new(input_dtype, output_type.dtype);
    bound.are_errors_likely(product_count).then(|| {
        format!(
            "{} sums {product_count} products per output, and F16 is exact up to {}, so an exact \
             comparison cannot be expected to hold, even for inputs of ±1. Set rtol and atol",
            op.format_label(),
            bound.max_integer
        )
    })
}
