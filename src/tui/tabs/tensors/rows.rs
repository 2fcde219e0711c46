//! The row model of the Tensors tab: a foldable tree, or a flat list when filtering or sorting.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use super::table_rows::TableScope;
use crate::base::error::Result;
use crate::base::ids::EntryId;
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::Bundle;
use crate::services::tensor_summaries::TensorSummaries;
use crate::tensor::analysis::stats::RangeStats;
use crate::tui::filter;
use crate::tui::widgets::tree::{TreeNode, build_tree};

#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub enum SortOrder {
    #[default]
    Name,
    Size,
    Range,
    NanCount,
}

impl SortOrder {
    pub fn get_next(self) -> Self {
        match self {
            Self::Name => Self::Size,
            Self::Size => Self::Range,
            Self::Range => Self::NanCount,
            Self::NanCount => Self::Name,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Row {
    /// The parent of all nodes, if there are several tensors.
    Root,
    /// A tree node with descendants.
    Group {
        node_index: usize,
        is_unfolded: bool,
    },
    /// A tensor in the tree.
    Leaf {
        node_index: usize,
        entry_id: EntryId,
    },
    /// A tensor in a flat list. It has no sort key in [`SortOrder::Name`].
    Flat {
        entry_id: EntryId,
        sort_key: Option<f64>,
    },
}

impl Row {
    pub fn get_entry_id(self) -> Option<EntryId> {
        match self {
            Self::Leaf { entry_id, .. } | Self::Flat { entry_id, .. } => Some(entry_id),
            Self::Root | Self::Group { .. } => None,
        }
    }

    pub fn get_table_scope(self) -> Option<TableScope> {
        match self {
            Self::Root => Some(TableScope::Root),
            Self::Group { node_index, .. } => Some(TableScope::Group { node_index }),
            Self::Leaf { .. } | Self::Flat { .. } => None,
        }
    }

    pub fn get_node_index(self) -> Option<usize> {
        match self {
            Self::Group { node_index, .. } | Self::Leaf { node_index, .. } => Some(node_index),
            Self::Root | Self::Flat { .. } => None,
        }
    }
}

/// The results that jobs compute once per workspace.
#[derive(Default)]
pub struct RowCache {
    tree: OnceLock<Vec<TreeNode>>,
    tree_width: OnceLock<usize>,
}

impl RowCache {
    /// Returns the width of the widest row of the unfolded tree, or 0 until the rows are built.
    pub fn get_tree_width(&self) -> usize {
        self.tree_width.get().copied().unwrap_or(0)
    }

    /// Empty until the first rows are built.
    pub fn get_tree(&self) -> &[TreeNode] {
        self.tree.get().map(Vec::as_slice).unwrap_or_default()
    }
}

/// The user's choices that determine the rows.
#[derive(Clone, Default, Hash)]
pub struct RowFilter {
    pub query: String,
    pub sort_order: SortOrder,
    are_all_folded: bool,
    /// The groups whose fold state is the opposite of `are_all_folded`.
    pub toggled_groups: BTreeSet<usize>,
}

impl RowFilter {
    pub fn toggle_group(&mut self, node_index: usize) {
        if !self.toggled_groups.remove(&node_index) {
            self.toggled_groups.insert(node_index);
        }
    }

    /// Folds or unfolds all groups, and discards every other choice.
    pub fn toggle_all_groups(&mut self) {
        *self = Self {
            are_all_folded: !self.are_all_folded,
            ..Self::default()
        };
    }

    pub fn build_rows(
        &self,
        bundle: &Bundle,
        cache: &RowCache,
        summaries: &TensorSummaries,
        progress: &Progress,
    ) -> Result<Vec<Row>> {
        let tree = cache.tree.get_or_init(|| build_tree(bundle));
        cache
            .tree_width
            .get_or_init(|| measure_tree_width(tree, bundle));
        if self.query.is_empty() && self.sort_order == SortOrder::Name {
            return Ok(self.list_tree_rows(tree));
        }
        let leaves = tree.iter().filter(|node| node.descendant_count == 0);
        let candidates =
            leaves.map(|leaf| (leaf.entry, [bundle.entries[leaf.entry].data.name.as_str()]));
        if matches!(self.sort_order, SortOrder::Range | SortOrder::NanCount) {
            summaries.compute_pending(bundle, progress)?;
        }
        let mut rows = Vec::new();
        for entry_id in filter::find_matches(&self.query, candidates, progress)? {
            let sort_key = self.compute_sort_key(entry_id, bundle, summaries);
            rows.push(Row::Flat { entry_id, sort_key });
        }
        rows.sort_by(|left, right| get_sort_key(right).total_cmp(&get_sort_key(left)));
        Ok(rows)
    }

    fn list_tree_rows(&self, tree: &[TreeNode]) -> Vec<Row> {
        let mut rows = Vec::new();
        if tree.len() > 1 {
            rows.push(Row::Root);
        }
        let mut node_index = 0;
        while let Some(node) = tree.get(node_index) {
            if node.descendant_count == 0 {
                let entry_id = node.entry;
                rows.push(Row::Leaf {
                    node_index,
                    entry_id,
                });
            } else {
                let is_unfolded = self.are_all_folded == self.toggled_groups.contains(&node_index);
                rows.push(Row::Group {
                    node_index,
                    is_unfolded,
                });
                if !is_unfolded {
                    node_index += node.descendant_count;
                }
            }
            node_index += 1;
        }
        rows
    }

    fn compute_sort_key(
        &self,
        entry_id: EntryId,
        bundle: &Bundle,
        summaries: &TensorSummaries,
    ) -> Option<f64> {
        let range = match summaries.get_summary(entry_id) {
            Some(Ok(summary)) => summary.stats.range_stats,
            _ => RangeStats::EMPTY,
        };
        let sort_key = match self.sort_order {
            SortOrder::Name => return None,
            SortOrder::Size => bundle.entries[entry_id].data.count_stored_bytes() as f64,
            SortOrder::Range => {
                let (min, max) = range.get_bounds().unwrap_or_default();
                max - min
            }
            SortOrder::NanCount => range.nan_count as f64,
        };
        Some(sort_key)
    }
}

fn measure_tree_width(tree: &[TreeNode], bundle: &Bundle) -> usize {
    /// The fold marker, the space after the label and the brackets of the shape.
    const DECORATION_WIDTH: usize = 5;

    let mut max_width = 0;
    for node in tree {
        let data = &bundle.entries[node.entry].data;
        let label = text::escape(&data.name[node.label_range.clone()]);
        let shape = text::join(data.tensor.shape.iter(), ",");
        max_width = max_width.max(node.depth + text::measure_width(&label) + shape.len());
    }
    max_width + DECORATION_WIDTH
}

fn get_sort_key(row: &Row) -> f64 {
    match row {
        Row::Flat {
            sort_key: Some(sort_key),
            ..
        } => *sort_key,
        _ => 0.0,
    }
}
