//! The rows of the op list: the unfolded part of the tree, or the ops that are filtered or sorted.

use std::cmp::Reverse;
use std::sync::Arc;

use super::lanes::{RowEdge, RowLanes, assign_lanes};
use crate::base::error::Result;
use crate::base::ids::{IdVec, TreeNodeId};
use crate::base::progress::Progress;
use crate::compiler::graph_tree::metrics::{Cost, Metric};
use crate::compiler::graph_tree::tree::{Edge, GraphTree, GroupKind, NodeKind};
use crate::compiler::plan::Plan;
use crate::tui::filter;

/// For each node, whether its children are shown.
pub type FoldState = Arc<IdVec<TreeNodeId, bool>>;

#[derive(Clone, Default, Hash)]
pub struct RowQuery {
    pub filter: String,
    pub sort_metric: Option<Metric>,
}

impl RowQuery {
    /// Whether the rows are single ops, without groups or edges.
    pub fn is_flat(&self) -> bool {
        !self.filter.is_empty() || self.sort_metric.is_some()
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    pub node_id: TreeNodeId,
    /// `None` if the row has no children to show.
    pub is_unfolded: Option<bool>,
    pub lanes: RowLanes,
}

#[derive(Default)]
pub struct OpRows {
    pub rows: Vec<Row>,
    pub query: RowQuery,
    /// For each node, its row, or else that of the folded group that contains it.
    pub row_indices: IdVec<TreeNodeId, Option<usize>>,
    /// The amounts that fill a bar.
    pub max_cost: Cost,
    pub has_folded_row: bool,
}

impl Row {
    /// A heading is an unfolded group. Its edges and its bar belong to the rows below it.
    pub fn is_heading(self, tree: &GraphTree) -> bool {
        self.is_unfolded == Some(true) && matches!(tree[self.node_id].kind, NodeKind::Group(_))
    }
}

impl OpRows {
    pub fn get_bar_metric(&self, tree: &GraphTree) -> Metric {
        self.query.sort_metric.unwrap_or(tree.list_metrics()[0])
    }

    pub fn new(
        tree: &GraphTree,
        plan: &Plan,
        fold_state: &FoldState,
        query: RowQuery,
        progress: &Progress,
    ) -> Result<Self> {
        let mut result = Self {
            row_indices: vec![None; tree.nodes.len()].into(),
            query,
            ..Self::default()
        };
        if result.query.is_flat() {
            result.append_matching_ops(tree, plan, progress)?;
        } else {
            result.append_visible_nodes(tree, fold_state);
            result.connect_rows(tree);
        }
        for row in result.rows.iter().filter(|row| !row.is_heading(tree)) {
            for metric in Metric::ALL {
                let max_value = &mut result.max_cost[metric].value;
                *max_value = tree[row.node_id].cost[metric].value.max(*max_value);
            }
        }
        Ok(result)
    }

    fn append_row(&mut self, node_id: TreeNodeId, is_unfolded: Option<bool>) {
        self.row_indices[node_id] = Some(self.rows.len());
        self.has_folded_row |= is_unfolded == Some(false);
        self.rows.push(Row {
            node_id,
            is_unfolded,
            lanes: RowLanes::default(),
        });
    }

    /// Matches the name, the type and the scope. Unless sorted, the best match is first.
    fn append_matching_ops(
        &mut self,
        tree: &GraphTree,
        plan: &Plan,
        progress: &Progress,
    ) -> Result<()> {
        let candidates = tree.nodes.keys().filter_map(|node_id| {
            let node = &tree.get_op(plan, node_id)?.node;
            Some((node_id, [&*node.name, &node.op_type, &tree[node_id].path]))
        });
        let mut node_ids = filter::find_matches(&self.query.filter, candidates, progress)?;
        if let Some(metric) = self.query.sort_metric {
            node_ids.sort_by_key(|&node_id| Reverse(tree[node_id].cost[metric].value));
        }
        for node_id in node_ids {
            self.append_row(node_id, None);
        }
        Ok(())
    }

    fn append_visible_nodes(&mut self, tree: &GraphTree, fold_state: &FoldState) {
        let mut next_visible_index = 0;
        for (node_id, node) in tree.nodes.iter_enumerated() {
            if node_id.index() < next_visible_index {
                self.row_indices[node_id] = Some(self.rows.len() - 1);
                continue;
            }
            let is_unfolded = fold_state[node_id];
            self.append_row(node_id, (node.descendant_count > 0).then_some(is_unfolded));
            if !is_unfolded {
                next_visible_index = node_id.index() + node.descendant_count + 1;
            }
        }
    }

    /// An edge between passes is drawn only between neighbouring rows, because each activation and
    /// each gradient would take a lane. The same holds for a mask that one folded layer prepares
    /// for the others, which would look like that layer's result.
    fn is_edge_drawn(&self, tree: &GraphTree, edge: &Edge, rows: RowEdge) -> bool {
        let source_node = &tree[self.rows[rows.source].node_id];
        let is_in_folded_layer = matches!(source_node.kind, NodeKind::Group(_))
            && source_node
                .parent
                .is_some_and(|parent| tree[parent].kind == NodeKind::Group(GroupKind::Repetition));
        let is_minor = edge.is_between_passes || (edge.is_shared && is_in_folded_layer);
        rows.source < rows.consumer_row && (!is_minor || rows.source + 1 == rows.consumer_row)
    }

    /// An input of the model gets a lane if several rows read it.
    fn connect_rows(&mut self, tree: &GraphTree) {
        let mut edges = Vec::new();
        for edge in &tree.edges {
            if let Some(source) = self.row_indices[edge.producer]
                && let Some(consumer_row) = self.row_indices[edge.consumer]
            {
                let row_edge = RowEdge {
                    consumer_row,
                    source,
                };
                if self.is_edge_drawn(tree, edge, row_edge) {
                    edges.push(row_edge);
                }
            }
        }
        for (source, readers) in (self.rows.len()..).zip(&tree.input_readers) {
            let reader_rows = readers
                .iter()
                .filter_map(|&reader| self.row_indices[reader]);
            if reader_rows.clone().min() != reader_rows.clone().max() {
                edges.extend(reader_rows.map(|consumer_row| RowEdge {
                    consumer_row,
                    source,
                }));
            }
        }
        let has_node: Vec<bool> = self.rows.iter().map(|row| !row.is_heading(tree)).collect();
        let lanes = assign_lanes(&has_node, tree.input_readers.len(), edges);
        for (row, lanes) in self.rows.iter_mut().zip(lanes) {
            row.lanes = lanes;
        }
    }
}
