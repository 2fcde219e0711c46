//! Groups consecutive ops by name scope and by repeated block.

use std::collections::{HashMap, HashSet};
use std::iter::Peekable;
use std::ops::Range;

use super::scopes::{self, Scope, count_common_segments, is_index};
use crate::base::ids::{IdVec, OpId};
use crate::compiler::outlining::Outlining;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::OpKind;

/// Only a larger graph gets groups that are neither scopes nor blocks.
const MAX_SMALL_OP_COUNT: usize = 64;
/// A list with fewer ops, or with fewer items, is easier to read without its blocks.
const MIN_OUTLINED_OP_COUNT: usize = 16;
const MIN_OUTLINED_ITEM_COUNT: usize = 8;
/// A shorter instance is a group only beside another instance of its block.
const MIN_SOLITARY_INSTANCE_LENGTH: usize = 8;
const MIN_RANGE_LENGTH: usize = 5;
const MIN_GROUPED_COPY_COUNT: usize = 3;
/// The number of top-level items that fit on a small screen, and the most that are left unchunked.
const PREFERRED_ITEM_COUNT: usize = 10;
const MAX_ITEM_COUNT: usize = 40;
/// The scopes of the ops that training adds.
const BACKWARD_SCOPE: &str = "backward";
const UPDATE_SCOPE: &str = "update";

#[derive(Clone, Copy, PartialEq)]
pub enum GroupKind {
    Scope,
    /// Its children have the same structure.
    Repetition,
    /// An instance of a block, or other consecutive ops.
    Range,
    /// A branch of an If, or the body of a Loop.
    Subgraph,
}

pub struct Group {
    pub kind: GroupKind,
    pub label: String,
    /// The scope of all its ops, joined with dots.
    pub path: String,
    pub op_indices: Range<usize>,
    pub children: Vec<Item>,
}

pub enum Item {
    Op(OpId),
    Group(Group),
}

impl Item {
    fn get_op_indices(&self) -> Range<usize> {
        match self {
            Self::Op(op_id) => op_id.index()..op_id.index() + 1,
            Self::Group(group) => group.op_indices.clone(),
        }
    }
}

/// An instance of a block, which ends before the op at index `end`.
#[derive(Clone, Copy)]
struct Instance {
    block_index: usize,
    end: usize,
}

pub struct Grouper<'a> {
    graph: &'a Graph,
    liveness: &'a Liveness,
    outlining: &'a Outlining,
    scopes: IdVec<OpId, Scope<'a>>,
    /// The instances, by the index of their first op.
    instances: HashMap<usize, Instance>,
}

/// Splits `range` between the neighbours for which `is_same_run` is false.
fn split_range(range: Range<usize>, is_same_run: impl Fn(OpId, OpId) -> bool) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for index in range {
        match runs.last_mut() {
            Some(run) if is_same_run(OpId::new(index - 1), OpId::new(index)) => run.end += 1,
            _ => runs.push(index..index + 1),
        }
    }
    runs
}

/// Splits `items` into runs of equal keys. An item without a key is a run of its own.
fn split_items<Key: PartialEq>(
    items: Vec<Item>,
    get_key: impl Fn(&Item) -> Option<Key>,
) -> Vec<Vec<Item>> {
    let mut runs: Vec<Vec<Item>> = Vec::new();
    let mut previous_key = None;
    for item in items {
        let key = get_key(&item);
        match runs.last_mut() {
            Some(run) if key.is_some() && key == previous_key => run.push(item),
            _ => runs.push(vec![item]),
        }
        previous_key = key;
    }
    runs
}

/// Takes the items that start before the op at index `end`.
fn take_items(items: &mut Peekable<impl Iterator<Item = Item>>, end: usize) -> Vec<Item> {
    std::iter::from_fn(|| items.next_if(|item| item.get_op_indices().start < end)).collect()
}

fn find_op_indices(items: &[Item]) -> Range<usize> {
    items[0].get_op_indices().start..items[items.len() - 1].get_op_indices().end
}

fn strip_index(segment: &str) -> &str {
    segment.trim_end_matches(|character: char| character.is_ascii_digit())
}

/// Joins the segments from `depth`. An index keeps the name that precedes it.
fn format_label(scope: &[&str], depth: usize) -> String {
    let start = depth.saturating_sub(is_index(scope[depth]).into());
    scope[start..].join(".")
}

impl<'a> Grouper<'a> {
    pub fn new(graph: &'a Graph, liveness: &'a Liveness, outlining: &'a Outlining) -> Self {
        let mut scopes = scopes::find_scopes(graph, liveness, outlining);
        if graph.ops.len() > MAX_SMALL_OP_COUNT {
            for (scope, op) in scopes.iter_mut().zip(&graph.ops) {
                match op.kind {
                    OpKind::Model(_) | OpKind::RandomSeed | OpKind::Loss | OpKind::Copy(_) => {}
                    OpKind::Gradient => *scope = vec![BACKWARD_SCOPE],
                    _ => *scope = vec![UPDATE_SCOPE],
                }
            }
        }
        let mut instances = HashMap::new();
        for (block_index, block) in outlining.blocks.iter().enumerate() {
            for op_ids in &block.instances {
                let end = op_ids[op_ids.len() - 1].index() + 1;
                instances.insert(op_ids[0].index(), Instance { block_index, end });
            }
        }
        Self {
            graph,
            liveness,
            outlining,
            scopes,
            instances,
        }
    }

    pub fn format_scope(&self, op_id: OpId) -> String {
        self.scopes[op_id].join(".")
    }

    /// Returns the top-level items. A copy of an activation has no scope, and so is among them.
    pub fn group_ops(&self) -> Vec<Item> {
        let ops = &self.graph.ops;
        let runs = split_range(0..ops.len(), |left, right| {
            ops[left].get_location() == ops[right].get_location()
        });
        let items = runs.into_iter().flat_map(|run| self.group_scopes(run, 0));
        self.limit_item_count(self.group_copies(items.collect()))
    }

    /// Folds the many copies that a pipeline has between two stages.
    fn group_copies(&self, items: Vec<Item>) -> Vec<Item> {
        let runs = split_items(items, |item| match item {
            Item::Op(op_id) if self.is_copy(*op_id) => Some(self.graph.ops[*op_id].ipu),
            _ => None,
        });
        let mut items = Vec::new();
        for run in runs {
            if run.len() < MIN_GROUPED_COPY_COUNT {
                items.extend(run);
                continue;
            }
            let op_indices = find_op_indices(&run);
            let destination = self.graph.ops.raw[op_indices.start].ipu;
            items.push(Item::Group(Group {
                kind: GroupKind::Range,
                label: format!("copies to IPU {destination}"),
                path: String::new(),
                op_indices,
                children: run,
            }));
        }
        items
    }

    fn is_copy(&self, op_id: OpId) -> bool {
        matches!(self.graph.ops[op_id].kind, OpKind::Copy(_))
    }

    /// Groups ops whose scopes are equal in the first `depth` segments.
    fn group_scopes(&self, range: Range<usize>, depth: usize) -> Vec<Item> {
        let runs = split_range(range, |left, right| {
            let segment = self.scopes[left].get(depth);
            segment.is_some() && segment == self.scopes[right].get(depth)
        });
        let mut items = Vec::new();
        for run in runs {
            items.push(match run.len() {
                1 => Item::Op(OpId::new(run.start)),
                _ => Item::Group(self.create_scope_group(run, depth)),
            });
        }
        self.group_blocks(self.merge_numbered_scopes(items, depth), depth)
    }

    fn create_scope_group(&self, range: Range<usize>, depth: usize) -> Group {
        let mut scope = &self.scopes[OpId::new(range.start)][..];
        for other in &self.scopes.raw[range.clone()] {
            scope = &scope[..count_common_segments(scope, other)];
        }
        let mut group = Group {
            kind: GroupKind::Scope,
            label: format_label(scope, depth),
            path: scope.join("."),
            op_indices: range.clone(),
            children: self.group_scopes(range.clone(), scope.len()),
        };
        // A list of equal layers is one row: `encoder.layer ×12`.
        if let [Item::Group(only_child)] = &mut group.children[..]
            && only_child.kind == GroupKind::Repetition
            && !matches!(scope, [BACKWARD_SCOPE | UPDATE_SCOPE])
        {
            let layers = std::mem::take(&mut only_child.children);
            group.kind = GroupKind::Repetition;
            group.label += &format!(" ×{}", layers.len());
            group.children = layers;
        } else if 2 * range.len() > self.graph.ops.len() {
            group.children = self.limit_item_count(group.children);
        }
        group
    }

    /// Returns the scope of the first op of `item` up to `depth`, if it is that long.
    fn get_scope(&self, item: &Item, depth: usize) -> Option<&[&'a str]> {
        self.scopes[OpId::new(item.get_op_indices().start)].get(..=depth)
    }

    /// Merges consecutive scopes that have equal ops, and names that differ only in their index.
    fn merge_numbered_scopes(&self, items: Vec<Item>, depth: usize) -> Vec<Item> {
        let runs = split_items(items, |item| {
            let Item::Group(group) = item else {
                return None;
            };
            let segment = self.get_scope(item, depth)?[depth];
            let op_ids = group.op_indices.clone().map(OpId::new);
            Some((strip_index(segment), self.outlining.hash_ops(op_ids)))
        });
        let mut items = Vec::new();
        for run in runs {
            if let [first, .., last] = &run[..]
                && let Some(first_scope) = self.get_scope(first, depth)
                && let Some(last_scope) = self.get_scope(last, depth)
            {
                let last_segment = last_scope[depth];
                let last_index = &last_segment[strip_index(last_segment).len()..];
                let first_label = format_label(first_scope, depth);
                items.push(Item::Group(Group {
                    kind: GroupKind::Repetition,
                    label: format!("{first_label}–{last_index} ×{}", run.len()),
                    path: first_scope[..depth].join("."),
                    op_indices: find_op_indices(&run),
                    children: run,
                }));
            } else {
                items.extend(run);
            }
        }
        items
    }

    /// Groups the instances that consist of whole `items`. Inside a scope, which already names its
    /// ops, only adjacent instances are grouped.
    fn group_blocks(&self, items: Vec<Item>, depth: usize) -> Vec<Item> {
        if items.len() < MIN_OUTLINED_ITEM_COUNT
            || find_op_indices(&items).len() < MIN_OUTLINED_OP_COUNT
        {
            return items;
        }
        let item_ends: HashSet<usize> =
            items.iter().map(|item| item.get_op_indices().end).collect();
        let mut remaining_items = items.into_iter().peekable();
        let mut items = Vec::new();
        while let Some(item) = remaining_items.peek() {
            let start = item.get_op_indices().start;
            let mut instances = Vec::new();
            for end in self.list_adjacent_instances(start, &item_ends) {
                instances.push(take_items(&mut remaining_items, end));
            }
            if instances.len() > 1 {
                items.push(self.create_repetition(instances));
                continue;
            }
            let run = instances
                .pop()
                .unwrap_or_else(|| take_items(&mut remaining_items, start + 1));
            if depth == 0 && run.len() >= MIN_SOLITARY_INSTANCE_LENGTH {
                items.push(self.create_range(run));
            } else {
                items.extend(run);
            }
        }
        items
    }

    /// Returns the ends of the instances of one block that follow each other from `start`, with at
    /// most shared ops between them, as long as they are among `item_ends`.
    fn list_adjacent_instances(&self, start: usize, item_ends: &HashSet<usize>) -> Vec<usize> {
        let mut ends = Vec::new();
        let Some(first) = self.instances.get(&start) else {
            return ends;
        };
        let mut index = start;
        while index < self.graph.ops.len() {
            match self.instances.get(&index) {
                Some(next)
                    if next.block_index == first.block_index && item_ends.contains(&next.end) =>
                {
                    ends.push(next.end);
                    index = next.end;
                }
                None if self.outlining.is_shared_op(OpId::new(index)) => index += 1,
                _ => break,
            }
        }
        ends
    }

    fn create_repetition(&self, instances: Vec<Vec<Item>>) -> Item {
        let mut children = Vec::new();
        for instance in instances {
            if instance.len() == 1 {
                children.extend(instance);
            } else {
                children.push(self.create_range(instance));
            }
        }
        let op_indices = find_op_indices(&children);
        let mut name = self.find_weight_scope(op_indices.clone()).join(".");
        if name.is_empty() {
            name = match children[0] {
                Item::Op(op_id) => self.graph.ops[op_id].node.op_type.clone(),
                Item::Group(_) => {
                    format!("block {}", self.instances[&op_indices.start].block_index)
                }
            };
        }
        Item::Group(Group {
            kind: GroupKind::Repetition,
            label: format!("{name} ×{}", children.len()),
            path: String::new(),
            op_indices,
            children,
        })
    }

    /// Names the group after the layer of its weights, or else after its first op.
    fn create_range(&self, children: Vec<Item>) -> Item {
        let op_indices = find_op_indices(&children);
        let weight_scope = self.find_weight_scope(op_indices.clone());
        let label = match scopes::truncate_to_layer(&weight_scope) {
            Some(layer) => layer.join("."),
            None => format!("from {}", self.graph.ops.raw[op_indices.start].node.name),
        };
        Item::Group(Group {
            kind: GroupKind::Range,
            label,
            path: String::new(),
            op_indices,
            children,
        })
    }

    /// Returns the common scope of the weights that the model's ops in `range` read.
    fn find_weight_scope(&self, range: Range<usize>) -> Scope<'a> {
        let ops = self.graph.ops.raw[range].iter();
        let mut weight_scopes =
            ops.filter_map(|op| scopes::find_weight_scope(self.graph, self.liveness, op));
        let mut common_scope = weight_scopes.next().unwrap_or_default();
        for scope in weight_scopes {
            common_scope.truncate(count_common_segments(&common_scope, &scope));
        }
        common_scope
    }

    /// Shortens the top level of a large graph: first its runs of ops, and then all its items.
    fn limit_item_count(&self, items: Vec<Item>) -> Vec<Item> {
        let item_count = items.len();
        if self.graph.ops.len() <= MAX_SMALL_OP_COUNT || item_count <= PREFERRED_ITEM_COUNT {
            return items;
        }
        let runs = split_items(items, |item| match item {
            Item::Op(op_id) if !self.is_copy(*op_id) => Some(self.graph.ops[*op_id].get_location()),
            _ => None,
        });
        let mut items = Vec::new();
        for run in runs {
            if (MIN_RANGE_LENGTH..item_count).contains(&run.len()) {
                items.push(self.create_range(run));
            } else {
                items.extend(run);
            }
        }
        if items.len() <= MAX_ITEM_COUNT {
            return items;
        }
        let chunk_length = items.len().div_ceil(PREFERRED_ITEM_COUNT);
        let mut remaining_items = items.into_iter().peekable();
        let mut chunks = Vec::new();
        while remaining_items.peek().is_some() {
            let chunk = remaining_items.by_ref().take(chunk_length).collect();
            chunks.push(self.create_range(chunk));
        }
        chunks
    }
}
