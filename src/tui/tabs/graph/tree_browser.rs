//! The state of the op list: what is unfolded, filtered, sorted and selected.

use std::sync::Arc;

use super::op_rows::{FoldState, OpRows, Row, RowQuery};
use crate::base::ids::TreeNodeId;
use crate::compiler::graph_tree::tree::GraphTree;
use crate::tui::context::Context;
use crate::tui::jobs::Poll;
use crate::tui::widgets::list::List;

pub struct TreeBrowser {
    pub tree: Arc<GraphTree>,
    pub list: List,
    /// They lag behind `query` and `fold_state` while the next rows are computed.
    pub rows: Option<Arc<OpRows>>,
    pub is_up_to_date: bool,
    pub query: RowQuery,
    fold_state: FoldState,
    /// Counts the changes of `fold_state` and `tree`.
    version: u64,
    /// The node to select as soon as the rows are up to date.
    pending_selection: Option<TreeNodeId>,
}

impl TreeBrowser {
    /// Starts with about `row_count` rows.
    pub fn new(tree: Arc<GraphTree>, row_count: usize, filter: String) -> Self {
        Self {
            fold_state: Arc::new(tree.unfold_to_fit(row_count)),
            tree,
            list: List::default(),
            rows: None,
            is_up_to_date: false,
            query: RowQuery {
                filter,
                sort_metric: None,
            },
            version: 0,
            pending_selection: None,
        }
    }

    pub fn update_rows(&mut self, context: &mut Context) {
        let workspace = context.workspace.clone();
        let tree = self.tree.clone();
        let fold_state = self.fold_state.clone();
        let query = self.query.clone();
        let key = (self.version, &self.query);
        let poll = context
            .jobs
            .poll(key, move |progress| match workspace.plan() {
                Some(plan) => OpRows::new(&tree, plan, &fold_state, query, progress),
                None => Ok(OpRows::default()),
            });
        self.is_up_to_date = !matches!(poll, Poll::Pending(_));
        let Some(rows) = poll.into_ready() else {
            return;
        };
        if let Some(node_id) = self.pending_selection.take() {
            self.list.selected_index = rows.row_indices[node_id].unwrap_or(0);
        }
        let last_index = rows.rows.len().saturating_sub(1);
        self.list.selected_index = self.list.selected_index.min(last_index);
        self.rows = Some(rows);
    }

    /// Switches to `tree`, which has the same nodes and new host times. A sorted list is then
    /// sorted by them.
    pub fn replace_tree(&mut self, tree: Arc<GraphTree>) {
        if self.query.sort_metric.is_some() {
            self.query.sort_metric = Some(tree.list_metrics()[0]);
            self.list.selected_index = 0;
        }
        self.tree = tree;
        self.version += 1;
    }

    pub fn get_selected_row(&self) -> Option<Row> {
        self.rows
            .as_ref()?
            .rows
            .get(self.list.selected_index)
            .copied()
    }

    pub fn get_selected_node(&self) -> Option<TreeNodeId> {
        Some(self.get_selected_row()?.node_id)
    }

    pub fn has_folded_row(&self) -> bool {
        self.rows.as_ref().is_some_and(|rows| rows.has_folded_row)
    }

    fn edit_fold_state(&mut self) -> &mut [bool] {
        self.version += 1;
        &mut Arc::make_mut(&mut self.fold_state).raw
    }

    pub fn set_unfolded(&mut self, node_id: TreeNodeId, is_unfolded: bool) {
        self.edit_fold_state()[node_id.index()] = is_unfolded;
    }

    /// Unfolds everything, or folds everything if nothing is folded.
    pub fn toggle_all(&mut self) {
        let is_unfolded = self.has_folded_row();
        self.edit_fold_state().fill(is_unfolded);
        self.pending_selection = self.get_selected_node();
    }

    /// Folds the selected row, or else selects its parent.
    pub fn fold_or_ascend(&mut self, row: Row) {
        if row.is_unfolded == Some(true) {
            self.set_unfolded(row.node_id, false);
        } else if !self.query.is_flat() {
            self.pending_selection = self.tree[row.node_id].parent;
        }
    }

    /// Folds and selects the group that contains `row`.
    pub fn fold_parent(&mut self, row: Row) {
        if let Some(parent) = self.tree[row.node_id].parent {
            self.set_unfolded(parent, false);
            self.pending_selection = Some(parent);
        }
    }

    /// Returns to the tree, unfolds it down to `node_id`, and selects that node.
    pub fn reveal_node(&mut self, node_id: TreeNodeId) {
        self.query = RowQuery::default();
        let tree = self.tree.clone();
        for ancestor in tree.iter_ancestors(node_id) {
            self.set_unfolded(ancestor, true);
        }
        self.pending_selection = Some(node_id);
    }

    /// Sorts by the next metric, and after the last one returns to execution order.
    pub fn cycle_sort_order(&mut self) {
        let metrics = self.tree.list_metrics();
        let is_current = |&metric: &_| Some(metric) == self.query.sort_metric;
        let next_index = metrics
            .iter()
            .position(is_current)
            .map_or(0, |index| index + 1);
        self.query.sort_metric = metrics.get(next_index).copied();
        self.list.selected_index = 0;
    }
}
