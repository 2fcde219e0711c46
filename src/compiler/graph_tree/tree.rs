//! The nodes of the tree, in pre-order, and the edges between its ops.

use std::ops::{Index, RangeInclusive};

pub use super::grouping::GroupKind;
use super::metrics::Cost;
use crate::base::ids::{IdRange, IdVec, OpId, StageId, TreeNodeId};
use crate::compiler::plan::Plan;
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::Op;

/// The index of the plan's own graph in [`GraphTree::graphs`].
pub const MAIN_GRAPH: usize = 0;

/// The main graph, or a subgraph.
#[derive(Default)]
pub struct TreeGraph {
    /// `None` for the main graph, which the plan holds.
    pub subgraph: Option<Graph>,
    /// The op that contains the subgraph.
    pub owner: Option<TreeNodeId>,
    pub liveness: Liveness,
    pub op_nodes: IdVec<OpId, TreeNodeId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NodeKind {
    /// Its children are its subgraphs.
    Op(OpId),
    Group(GroupKind),
}

pub struct TreeNode {
    pub kind: NodeKind,
    /// The graph of its ops.
    pub graph_index: usize,
    pub parent: Option<TreeNodeId>,
    pub depth: usize,
    /// The descendants directly follow the node.
    pub descendant_count: usize,
    /// A group's label, or an op's name without the prefix that its scope's ops share.
    pub label: String,
    /// Its scope. It is empty for an op whose name contains the scope.
    pub path: String,
    pub op_ids: IdRange<OpId>,
    pub ipus: RangeInclusive<Ipu>,
    pub stages: RangeInclusive<StageId>,
    pub cost: Cost,
    /// Whether any of its ops cannot be computed.
    pub has_error: bool,
}

pub struct Edge {
    pub producer: TreeNodeId,
    pub consumer: TreeNodeId,
    /// Whether it carries an activation to the backward pass, or a gradient to its update.
    pub is_between_passes: bool,
    /// Whether its producer serves several layers, as an attention mask does.
    pub is_shared: bool,
}

#[derive(Default)]
pub struct GraphTree {
    pub nodes: IdVec<TreeNodeId, TreeNode>,
    pub graphs: Vec<TreeGraph>,
    pub edges: Vec<Edge>,
    /// For each input of the model, the forward ops that read it.
    pub input_readers: Vec<Vec<TreeNodeId>>,
    pub total_cost: Cost,
    pub has_host_times: bool,
}

impl Index<TreeNodeId> for GraphTree {
    type Output = TreeNode;

    fn index(&self, node_id: TreeNodeId) -> &TreeNode {
        &self.nodes[node_id]
    }
}

impl GraphTree {
    /// Returns the graph of a node's ops. `plan` is the one from which the tree was built.
    pub fn get_graph<'a>(&'a self, plan: &'a Plan, node_id: TreeNodeId) -> &'a Graph {
        let subgraph = &self.graphs[self[node_id].graph_index].subgraph;
        subgraph.as_ref().unwrap_or(&plan.graph)
    }

    pub fn has_groups(&self) -> bool {
        self.nodes.len() > self.graphs[MAIN_GRAPH].op_nodes.len()
    }

    /// Returns `None` for a group.
    pub fn get_op<'a>(&'a self, plan: &'a Plan, node_id: TreeNodeId) -> Option<&'a Op> {
        match self[node_id].kind {
            NodeKind::Op(op_id) => Some(&self.get_graph(plan, node_id).ops[op_id]),
            NodeKind::Group(_) => None,
        }
    }

    /// Returns the execution phases of a node's first and last op, if they have any.
    pub fn find_phases(&self, plan: &Plan, node_id: TreeNodeId) -> Option<RangeInclusive<usize>> {
        let ops = &self.get_graph(plan, node_id).ops;
        let op_ids = &self[node_id].op_ids;
        let last_op = op_ids.clone().next_back()?;
        Some(ops[op_ids.start()].phase?..=ops[last_op].phase?)
    }

    /// Iterates from a node's parent to its top-level ancestor.
    pub fn iter_ancestors(&self, node_id: TreeNodeId) -> impl Iterator<Item = TreeNodeId> {
        std::iter::successors(self[node_id].parent, |&ancestor| self[ancestor].parent)
    }

    /// Iterates over the children of `parent`, or over the top-level nodes.
    pub fn iter_children(&self, parent: Option<TreeNodeId>) -> impl Iterator<Item = TreeNodeId> {
        let mut index = parent.map_or(0, |parent| parent.index() + 1);
        std::iter::from_fn(move || {
            let node_id = TreeNodeId::new(index);
            let node = self.nodes.get(node_id)?;
            index += node.descendant_count + 1;
            (node.parent == parent).then_some(node_id)
        })
    }
}
