//! Finds the module that each op came from, such as `encoder.layer.0.attention`.

use std::collections::HashMap;

use crate::base::ids::{IdVec, OpId};
use crate::compiler::outlining::Outlining;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::op::{Op, OpKind};
use crate::ops::{OpCategory, find_category};

/// PyTorch's exporter stores a Python list of the enclosing modules, and then the op, here.
const SCOPES_KEY: &str = "pkg.torch.onnx.name_scopes";
const MAX_SEGMENT_COUNT: usize = 16;

/// The segments of a path, outermost first.
pub type Scope<'a> = Vec<&'a str>;

pub fn count_common_segments(left: &[&str], right: &[&str]) -> usize {
    let pairs = left.iter().zip(right);
    pairs.take_while(|(left, right)| left == right).count()
}

pub fn is_index(segment: &str) -> bool {
    segment.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits at `/` and `.`. A module that repeats its parent's name, as in `layer1/layer1.0`, has
/// that name once.
fn split_path(path: &str) -> Scope<'_> {
    let mut segments = Vec::new();
    let mut parent = "";
    for part in path.split('/') {
        let suffix = part.strip_prefix(parent);
        let own_part = suffix.and_then(|suffix| suffix.strip_prefix('.'));
        let own_segments = own_part.unwrap_or(part).split('.');
        segments.extend(own_segments.filter(|segment| !segment.is_empty()));
        parent = part;
    }
    segments.truncate(MAX_SEGMENT_COUNT);
    segments
}

/// Returns the path of `name` without its last part.
fn parse_name_scope(name: &str) -> Scope<'_> {
    let parts = name.rsplit_once('/').or_else(|| name.rsplit_once('.'));
    split_path(parts.map_or("", |(path, _)| path))
}

fn parse_metadata_scope(op: &Op) -> Option<Scope<'_>> {
    let (_, list) = op.node.metadata.iter().find(|(key, _)| key == SCOPES_KEY)?;
    let innermost_module = list.rsplit(", ").nth(1)?;
    Some(split_path(innermost_module.trim_matches(['[', '\'', '"'])))
}

/// Returns the scope in the name of a weight that only `op` reads. An exporter merges equal
/// weights, so the name of a shared one may be that of another module.
pub fn find_weight_scope<'a>(graph: &'a Graph, liveness: &Liveness, op: &Op) -> Option<Scope<'a>> {
    op.iter_inputs()
        .filter(|&input| graph[input].is_weight() && liveness.get_consumers(input).len() == 1)
        .map(|input| parse_name_scope(&graph[input].name))
        .find(|scope| !scope.is_empty())
}

/// A convolution that is fused with the next module's normalization has that module's metadata,
/// but its own weight.
fn correct_fused_scope<'a>(scope: Scope<'a>, weight_scope: Option<Scope<'a>>) -> Scope<'a> {
    let is_sibling = |other: &Scope| {
        other.len() == scope.len()
            && count_common_segments(other, &scope) + 1 == scope.len()
            && !scope.last().is_some_and(|segment| is_index(segment))
    };
    weight_scope.filter(is_sibling).unwrap_or(scope)
}

/// Shortens `scope` to its last index, which usually identifies a layer.
pub fn truncate_to_layer<'a, 'b>(scope: &'b [&'a str]) -> Option<&'b [&'a str]> {
    let position = scope.iter().rposition(|segment| is_index(segment))?;
    Some(&scope[..=position])
}

/// Lists the model's ops, and the copies of weights and masks that run among their consumers.
fn list_scoped_ops(graph: &Graph, outlining: &Outlining) -> Vec<OpId> {
    let mut op_ids = Vec::new();
    let mut next_location = None;
    for (op_id, op) in graph.ops.iter_enumerated().rev() {
        match op.kind {
            OpKind::Model(_) | OpKind::RandomSeed => {
                next_location = Some(op.get_location());
                op_ids.push(op_id);
            }
            OpKind::Copy(_) if next_location == Some(op.get_location()) => {
                let copies_weights = op.iter_inputs().all(|input| graph[input].is_persistent());
                if copies_weights || outlining.is_shared_op(op_id) {
                    op_ids.push(op_id);
                }
            }
            OpKind::Copy(_) => {}
            _ => next_location = None,
        }
    }
    op_ids.reverse();
    op_ids
}

/// Returns the scope of each of the model's ops, from its metadata or its name, or else from the
/// names of the weights.
pub fn find_scopes<'a>(
    graph: &'a Graph,
    liveness: &Liveness,
    outlining: &Outlining,
) -> IdVec<OpId, Scope<'a>> {
    let op_ids = list_scoped_ops(graph, outlining);
    let mut scopes: IdVec<OpId, Scope> = vec![Vec::new(); graph.ops.len()].into();
    let mut expanded_scopes = HashMap::new();
    for op in &graph.expanded_ops {
        if let (OpKind::Model(node_index), Some(scope)) = (&op.kind, parse_metadata_scope(op)) {
            expanded_scopes.insert(node_index, scope);
        }
    }
    for &op_id in &op_ids {
        let op = &graph.ops[op_id];
        if matches!(op.kind, OpKind::Copy(_)) {
            continue;
        }
        let name_scope = parse_name_scope(&op.node.name);
        scopes[op_id] = if let OpKind::Model(node_index) = &op.kind
            && let Some(outer_scope) = expanded_scopes.get(node_index)
        {
            // The name of an inner op starts with that of its composite op.
            [&outer_scope[..], &name_scope].concat()
        } else if let Some(scope) = parse_metadata_scope(op) {
            correct_fused_scope(scope, find_weight_scope(graph, liveness, op))
        } else {
            name_scope
        };
    }
    let scoped_count = scopes.iter().filter(|scope| !scope.is_empty()).count();
    let uses_weight_names = 2 * scoped_count < op_ids.len() && has_scoped_weights(graph);
    if uses_weight_names {
        for &op_id in &op_ids {
            let scope = find_weight_scope(graph, liveness, &graph.ops[op_id]);
            scopes[op_id] = scope.unwrap_or_default();
        }
    }

    // An op without a scope of its own must not divide the scope around it.
    let mut anchors = Vec::new();
    for (index, &op_id) in op_ids.iter().enumerate() {
        if !scopes[op_id].is_empty() && !outlining.is_shared_op(op_id) {
            anchors.push(index);
        }
    }
    for (anchor_index, &start) in anchors.iter().enumerate() {
        let end = anchors.get(anchor_index + 1).copied();
        let previous = &scopes[op_ids[start]];
        let next = end.map_or(&[][..], |end| &scopes[op_ids[end]]);
        let common_scope = previous[..count_common_segments(previous, next)].to_vec();
        let mut inherited = common_scope.clone();
        // The activation and the residual sum that end a layer have no weights to name them.
        if uses_weight_names
            && let Some(layer) = truncate_to_layer(&previous[..previous.len() - 1])
            && layer.len() > inherited.len()
        {
            inherited = layer.to_vec();
        }
        for &op_id in &op_ids[start + 1..end.unwrap_or(op_ids.len())] {
            let category = find_category(&graph.ops[op_id].node);
            if !matches!(category, Some(OpCategory::Elementwise)) {
                inherited.truncate(common_scope.len());
            }
            if !scopes[op_id].starts_with(&inherited) {
                scopes[op_id] = inherited.clone();
            }
        }
    }
    scopes
}

/// Whether most weight matrices and filters have a path as their name.
fn has_scoped_weights(graph: &Graph) -> bool {
    let mut matrix_count = 0;
    let mut scoped_count = 0;
    for tensor in &graph.tensors {
        if tensor.is_weight() && tensor.ty.as_ref().is_some_and(|ty| ty.shape.rank() > 1) {
            matrix_count += 1;
            scoped_count += usize::from(!parse_name_scope(&tensor.name).is_empty());
        }
    }
    2 * scoped_count > matrix_count
}
