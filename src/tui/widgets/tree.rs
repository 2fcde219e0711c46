//! Arranges a bundle's tensors in a tree by their names, whose segments end in `/` or `.`.

use std::ops::Range;

use crate::base::ids::{EntryId, iter_ids};
use crate::bundle::Bundle;

/// Deeper segments of a name stay in one label.
const MAX_DEPTH: usize = 12;

/// A tensor, or a group of tensors whose names have a common prefix.
pub struct TreeNode {
    pub depth: usize,
    /// The tensor, or a group's first tensor.
    pub entry: EntryId,
    /// The byte range of that tensor's name that this node shows.
    pub label_range: Range<usize>,
    /// The descendants directly follow the node. A tensor has none.
    pub descendant_count: usize,
    pub value_count: u64,
}

/// Returns the nodes in pre-order, with siblings in natural sort order.
pub fn build_tree(bundle: &Bundle) -> Vec<TreeNode> {
    let mut entry_ids: Vec<EntryId> = iter_ids(bundle.entries.len()).collect();
    entry_ids.sort_by(|&left, &right| {
        alphanumeric_sort::compare_str(get_name(bundle, left), get_name(bundle, right))
    });
    let mut nodes = Vec::new();
    append_nodes(&mut nodes, bundle, &entry_ids, 0, 0);
    nodes
}

/// Appends the nodes of entries whose names are equal in their first `prefix_length` bytes.
fn append_nodes(
    nodes: &mut Vec<TreeNode>,
    bundle: &Bundle,
    entry_ids: &[EntryId],
    prefix_length: usize,
    depth: usize,
) {
    let groups = entry_ids.chunk_by(|&left, &right| {
        depth < MAX_DEPTH
            && find_common_segment_end(bundle, &[left, right], prefix_length).is_some()
    });
    for group in groups {
        let node_index = nodes.len();
        nodes.push(TreeNode {
            depth,
            entry: group[0],
            label_range: prefix_length..get_name(bundle, group[0]).len(),
            descendant_count: 0,
            value_count: count_values(bundle, group),
        });
        if group.len() == 1 {
            continue;
        }
        // A group with a single subgroup shares a node with it.
        let mut group_prefix_length = prefix_length;
        while let Some(end) = find_common_segment_end(bundle, group, group_prefix_length) {
            group_prefix_length = end;
        }
        append_nodes(nodes, bundle, group, group_prefix_length, depth + 1);
        nodes[node_index].label_range.end = group_prefix_length - 1;
        nodes[node_index].descendant_count = nodes.len() - node_index - 1;
    }
}

/// Returns the offset after the separator of the segment at `start`, if that segment is not empty,
/// is equal in all names, and is the last segment of none.
fn find_common_segment_end(bundle: &Bundle, entry_ids: &[EntryId], start: usize) -> Option<usize> {
    let first_name = get_name(bundle, entry_ids[0]);
    let segment_length = first_name[start..].find(['/', '.'])?;
    if segment_length == 0 {
        return None;
    }
    let end = start + segment_length + 1;
    for &entry_id in entry_ids {
        let name = get_name(bundle, entry_id).as_bytes();
        if name.len() <= end || name[start..end] != first_name.as_bytes()[start..end] {
            return None;
        }
    }
    Some(end)
}

fn get_name(bundle: &Bundle, entry_id: EntryId) -> &str {
    &bundle.entries[entry_id].data.name
}

fn count_values(bundle: &Bundle, entry_ids: &[EntryId]) -> u64 {
    let mut value_count: u64 = 0;
    for &entry_id in entry_ids {
        let tensor = &bundle.entries[entry_id].data.tensor;
        value_count = value_count.saturating_add(tensor.len() as u64);
    }
    value_count
}
