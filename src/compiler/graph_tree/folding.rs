//! Chooses the groups that are unfolded at first, so that a model takes about one screen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::tree::{GraphTree, GroupKind, NodeKind};
use crate::base::ids::{IdVec, TreeNodeId};

impl GraphTree {
    /// Returns for each node whether it is unfolded. Larger groups are unfolded first, as long as
    /// there are about `max_row_count` rows. Of equal layers, only the first is unfolded.
    pub fn unfold_to_fit(&self, max_row_count: usize) -> IdVec<TreeNodeId, bool> {
        let fits_entirely = self.nodes.len() <= max_row_count;
        let mut is_unfolded = IdVec::new();
        for node in &self.nodes {
            // A subgraph appears when its op is unfolded.
            is_unfolded.push(match node.kind {
                NodeKind::Group(kind) => fits_entirely || kind == GroupKind::Subgraph,
                NodeKind::Op(_) => false,
            });
        }
        let mut row_count = self.iter_children(None).count();
        let mut pending_groups = BinaryHeap::new();
        let get_priority = |node_id| (self[node_id].op_ids.len(), Reverse(node_id));
        pending_groups.extend(self.iter_children(None).map(get_priority));
        while let Some((_, Reverse(node_id))) = pending_groups.pop() {
            let NodeKind::Group(kind) = self[node_id].kind else {
                continue;
            };
            let children = self.iter_children(Some(node_id));
            let child_count = self.iter_children(Some(node_id)).count();
            let is_only_scope = row_count == 1 && kind == GroupKind::Scope;
            // A few rows too many are better than a list that is a third empty.
            let is_sparse = 3 * row_count < 2 * max_row_count;
            let extra_row_count = if is_sparse { max_row_count / 4 } else { 0 };
            if row_count + child_count > max_row_count + extra_row_count && !is_only_scope {
                continue;
            }
            is_unfolded[node_id] = true;
            row_count += child_count;
            let distinct_count = match kind {
                GroupKind::Repetition => 1,
                _ => child_count,
            };
            pending_groups.extend(children.take(distinct_count).map(get_priority));
        }
        is_unfolded
    }
}
