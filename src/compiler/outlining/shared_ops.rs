//! Finds the ops that an exporter leaves inside one layer although they serve several.
//!
//! An attention mask, for example, is prepared where the first layer needs it. Without these ops,
//! that layer equals the others.

use std::collections::HashMap;

use crate::base::ids::{IdVec, OpId};
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::Op;
use crate::ops::{OpCategory, find_category};

/// The longest paths from the graph's inputs to an op.
#[derive(Clone, Copy, Default)]
struct Depth {
    op_count: usize,
    product_count: usize,
    /// Whether the op depends on as many products as any earlier op, as a layer's own data does.
    is_on_main_path: bool,
}

pub fn is_product(op: &Op) -> bool {
    matches!(find_category(&op.node), Some(OpCategory::Product))
}

pub fn is_identity(op: &Op) -> bool {
    op.node.op_type == "Identity" && op.node.domain.is_empty()
}

/// Returns for each op whether it is an Identity, is read by equal ops of successive layers, or is
/// read only by ops of the latter kind.
pub fn find_shared_ops(graph: &Graph, signatures: &IdVec<OpId, Option<u64>>) -> IdVec<OpId, bool> {
    let liveness = graph.analyze_liveness();
    let depths = measure_depths(graph, &liveness);
    let mut is_shared: IdVec<OpId, bool> = vec![false; graph.ops.len()].into();
    for (op_id, op) in graph.ops.iter_enumerated().rev() {
        if depths[op_id].is_on_main_path {
            continue;
        }
        let outputs = op.iter_outputs();
        let consumers: Vec<OpId> = outputs
            .flat_map(|output| liveness.get_consumers(output).iter().copied())
            .collect();
        let has_only_shared_consumers =
            !consumers.is_empty() && consumers.iter().all(|&consumer| is_shared[consumer]);
        is_shared[op_id] =
            has_only_shared_consumers || has_successive_equal_ops(&consumers, signatures, &depths);
    }
    for (op_id, op) in graph.ops.iter_enumerated() {
        is_shared[op_id] |= is_identity(op);
    }
    is_shared
}

/// Equal ops at one depth, such as the query, key and value projections, are in one layer.
fn has_successive_equal_ops(
    op_ids: &[OpId],
    signatures: &IdVec<OpId, Option<u64>>,
    depths: &IdVec<OpId, Depth>,
) -> bool {
    let mut first_depths = HashMap::new();
    op_ids.iter().any(|&op_id| {
        let depth = depths[op_id].op_count;
        *first_depths.entry(signatures[op_id]).or_insert(depth) != depth
    })
}

fn measure_depths(graph: &Graph, liveness: &Liveness) -> IdVec<OpId, Depth> {
    let mut depths: IdVec<OpId, Depth> = IdVec::new();
    let mut max_product_count = 0;
    for op in &graph.ops {
        let mut depth = Depth::default();
        let inputs = op.iter_inputs();
        for producer in inputs.filter_map(|input| liveness.get_producer(input)) {
            depth.op_count = depth.op_count.max(depths[producer].op_count + 1);
            depth.product_count = depth.product_count.max(depths[producer].product_count);
        }
        // A shape does not depend on the values that the products compute.
        if op.node.op_type == "Shape" {
            depth.product_count = 0;
        }
        depth.product_count += usize::from(is_product(op));
        max_product_count = max_product_count.max(depth.product_count);
        depth.is_on_main_path = max_product_count > 0 && depth.product_count == max_product_count;
        depths.push(depth);
    }
    depths
}
