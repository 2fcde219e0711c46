//! Checks what PopART's ops and attributes need of the whole program.

use super::context::PassContext;
use crate::base::error::{Result, unsupported};
use crate::base::text::{self, quote};
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, Node};
use crate::ops::{ReplicaReduction, is_variable_update};

const PARTIALS_ATTRIBUTE: &str = "__partials_type";

/// Gives each op that cannot run in this program a `prepare_error`.
pub fn check_ops(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    for op in &mut graph.ops {
        if let Err(error) = check_node(&op.node, false, context.replica_count) {
            let error = error.with_context(op.format_label());
            op.prepare_error.get_or_insert(error);
        }
    }
    Ok(())
}

/// A subgraph runs on one replica at a time, and cannot write the outer graph's tensors.
fn check_node(node: &Node, is_in_subgraph: bool, replica_count: usize) -> Result<()> {
    let mut needs_main_graph = is_variable_update(node);
    if let Some(reduction) = ReplicaReduction::from_node(node) {
        needs_main_graph = reduction.get_group_size(replica_count)? > 1;
    }
    if needs_main_graph && is_in_subgraph {
        return Err(unsupported!(
            "a {} in a subgraph is not supported",
            node.op_type
        ));
    }
    for inner_node in node.iter_subgraphs().flat_map(|subgraph| &subgraph.nodes) {
        check_node(inner_node, true, replica_count)?;
    }
    Ok(())
}

/// Adds a note if an op asks for F16 partial sums.
pub fn note_half_partials(graph: &mut Graph, context: &mut PassContext) -> Result<()> {
    let mut names = Vec::new();
    for op in graph.ops.iter().chain(&graph.expanded_ops) {
        if has_half_partials(&op.node) {
            names.push(quote(&op.node.name));
        }
    }
    if !names.is_empty() {
        context.notes.push(format!(
            "{PARTIALS_ATTRIBUTE} 'half' is not simulated, so sums are F32 and may be more exact \
             than an IPU's, in {}",
            text::join_abbreviated(names, 3)
        ));
    }
    Ok(())
}

fn has_half_partials(node: &Node) -> bool {
    if let Some(Attribute::Text(name)) = node.find_attribute(PARTIALS_ATTRIBUTE) {
        return name.eq_ignore_ascii_case("half");
    }
    let mut inner_nodes = node.iter_subgraphs().flat_map(|subgraph| &subgraph.nodes);
    inner_nodes.any(has_half_partials)
}
