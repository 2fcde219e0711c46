//! The row model of the table of tensors: the members of a group, in sort order.

use super::columns::{Column, ContentSize};
use crate::base::ids::EntryId;
use crate::base::text;
use crate::bundle::Bundle;
use crate::services::tensor_summaries::TensorSummaries;
use crate::tui::widgets::tree::TreeNode;

/// The tensors that a table lists.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub enum TableScope {
    #[default]
    Root,
    Group {
        node_index: usize,
    },
}

#[derive(Clone, Copy, Hash)]
pub struct TableOrder {
    pub column: Column,
    pub is_descending: bool,
}

impl Default for TableOrder {
    fn default() -> Self {
        Self::from_column(Column::Bytes)
    }
}

impl TableOrder {
    /// Puts the most extreme values first.
    pub fn from_column(column: Column) -> Self {
        Self {
            column,
            is_descending: column.is_numeric() && column != Column::Min,
        }
    }
}

#[derive(Default)]
pub struct TableRows {
    pub entry_ids: Vec<EntryId>,
    /// The start of every name, with its separator.
    pub prefix: String,
    pub content_size: ContentSize,
    pub value_count: u64,
    pub byte_count: u64,
}

impl TableRows {
    /// Lists the members of `scope` in the order of their names.
    pub fn collect(
        scope: TableScope,
        tree: &[TreeNode],
        bundle: &Bundle,
        summaries: &TensorSummaries,
    ) -> Self {
        let mut rows = Self::default();
        let mut nodes = tree;
        if let TableScope::Group { node_index } = scope {
            let group = &tree[node_index];
            rows.prefix = bundle.entries[group.entry].data.name[..=group.label_range.end].into();
            nodes = &tree[node_index + 1..][..group.descendant_count];
        }
        for leaf in nodes.iter().filter(|node| node.descendant_count == 0) {
            let data = &bundle.entries[leaf.entry].data;
            let name_width = text::measure_width(&text::escape(&data.name[rows.prefix.len()..]));
            let type_width = text::measure_width(&data.format_type());
            let size = &mut rows.content_size;
            size.name_width = size.name_width.max(name_width);
            size.type_width = size.type_width.max(type_width);
            if let Some(Ok(summary)) = summaries.get_summary(leaf.entry) {
                size.has_infinity |= summary.stats.infinite_count > 0;
            }
            rows.value_count = rows.value_count.saturating_add(leaf.value_count);
            rows.byte_count = rows.byte_count.saturating_add(data.count_stored_bytes());
            rows.entry_ids.push(leaf.entry);
        }
        rows
    }

    /// Sorts stably. Rows without a value for the column come last in either direction.
    pub fn sort(&mut self, order: TableOrder, bundle: &Bundle, summaries: &TensorSummaries) {
        if !order.column.is_numeric() {
            if order.column == Column::Type {
                self.entry_ids.sort_by_cached_key(|&entry_id| {
                    let tensor = &bundle.entries[entry_id].data.tensor;
                    (tensor.dtype.name(), tensor.shape.to_vec())
                });
            }
            if order.is_descending {
                self.entry_ids.reverse();
            }
            return;
        }
        // The keys are read once, since summaries can complete during the sort.
        let sign = if order.is_descending { -1.0 } else { 1.0 };
        let mut keyed_ids = Vec::new();
        for &entry_id in &self.entry_ids {
            let value = get_sort_value(order.column, entry_id, bundle, summaries);
            keyed_ids.push((value.map_or(f64::INFINITY, |value| sign * value), entry_id));
        }
        keyed_ids.sort_by(|(left, _), (right, _)| left.total_cmp(right));
        self.entry_ids = keyed_ids.into_iter().map(|(_, id)| id).collect();
    }
}

fn get_sort_value(
    column: Column,
    entry_id: EntryId,
    bundle: &Bundle,
    summaries: &TensorSummaries,
) -> Option<f64> {
    if column == Column::Bytes {
        return Some(bundle.entries[entry_id].data.count_stored_bytes() as f64);
    }
    let summary = summaries.get_summary(entry_id)?.as_ref().ok()?;
    Some(column.get_statistic(&summary.stats)?.to_f64())
}
