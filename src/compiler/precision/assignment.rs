//! Decides the precision of each op, and the precision in which each F32 tensor is defined.

use std::collections::HashSet;

use super::op_rules::{InputRule, get_input_rule, has_f32_output, supports_f16};
use super::type_classes::{TypeClass, infer_type_classes};
use crate::base::error::{Result, invalid};
use crate::base::ids::{IdVec, NodeId, ScopeId, ValueId};
use crate::base::text::{self, quote};
use crate::ir::model::{Attribute, decode_element_type};
use crate::ir::resolved::{ResolvedModel, ResolvedNode, ValueSource};
use crate::tensor::Dtype;

pub struct Assignment {
    /// F16 or F32.
    pub op_dtypes: IdVec<NodeId, Dtype>,
    /// `None` for a tensor that is not F32 in the original model.
    pub value_dtypes: IdVec<ValueId, Option<Dtype>>,
    /// The ops with an F32 or unknown input or output that cannot be converted.
    pub unconverted_ops: Vec<NodeId>,
}

impl Assignment {
    pub fn new(model: &ResolvedModel, keep_f32: &[String]) -> Result<Self> {
        let classes = infer_type_classes(model);
        let is_kept = find_kept_ops(model, keep_f32)?;
        let is_size_arithmetic = find_size_arithmetic(model, &classes);
        let mut assignment = Self {
            op_dtypes: IdVec::new(),
            value_dtypes: IdVec::new(),
            unconverted_ops: Vec::new(),
        };
        for (node_id, node) in model.nodes.iter_enumerated() {
            let has_class = |class| {
                let mut values = node.iter_inputs().chain(node.iter_outputs());
                values.any(|value_id| classes[value_id] == class)
            };
            let is_stored = node.iter_outputs().any(|id| model.values[id].is_stored());
            let is_convertible = is_stored
                || (supports_f16(node.node, model.opset) && !has_class(TypeClass::Unknown));
            let is_exempt = is_kept[node_id] || is_size_arithmetic[node_id];
            let is_f16 = is_convertible && !is_exempt;
            let dtype = if is_f16 { Dtype::F16 } else { Dtype::F32 };
            assignment.op_dtypes.push(dtype);
            let may_be_f32 = has_class(TypeClass::F32) || has_class(TypeClass::Unknown);
            if !is_convertible && !is_exempt && may_be_f32 {
                assignment.unconverted_ops.push(node_id);
            }
        }
        let f32_reads = assignment.collect_f32_reads(model);
        for (value_id, value) in model.values.iter_enumerated() {
            let dtype = match value.source {
                ValueSource::Input => assignment.get_interface_dtype(model, value.scope),
                _ if value.is_stored() && f32_reads.contains(&value_id) => Dtype::F32,
                ValueSource::Initializer(_) | ValueSource::Unsupported => Dtype::F16,
                ValueSource::Computed { node, output_index }
                    if has_f32_output(model.nodes[node].node, output_index) =>
                {
                    Dtype::F32
                }
                ValueSource::Constant { node, .. } | ValueSource::Computed { node, .. } => {
                    assignment.op_dtypes[node]
                }
            };
            let is_f32 = classes[value_id] == TypeClass::F32;
            assignment.value_dtypes.push(is_f32.then_some(dtype));
        }
        Ok(assignment)
    }

    /// Returns the precision of a graph's inputs and outputs: that of its op, for a subgraph.
    pub fn get_interface_dtype(&self, model: &ResolvedModel, scope: ScopeId) -> Dtype {
        let parent = model.scopes[scope].parent;
        parent.map_or(Dtype::F32, |node_id| self.op_dtypes[node_id])
    }

    /// Returns the tensors that are read without rounding. A weight among them stays F32.
    fn collect_f32_reads(&self, model: &ResolvedModel) -> HashSet<ValueId> {
        let mut values = HashSet::new();
        for (node_id, node) in model.nodes.iter_enumerated() {
            if self.op_dtypes[node_id] == Dtype::F32 {
                values.extend(node.iter_inputs());
            } else {
                values.extend(iter_exact_inputs(node));
            }
        }
        for (scope_id, scope) in model.scopes.iter_enumerated() {
            if self.get_interface_dtype(model, scope_id) == Dtype::F32 {
                values.extend(&scope.outputs);
            }
        }
        values
    }
}

fn iter_exact_inputs(node: &ResolvedNode) -> impl Iterator<Item = ValueId> {
    let inputs = node.inputs.iter().enumerate();
    inputs
        .filter(|(index, _)| get_input_rule(node.node, *index) == InputRule::Exact)
        .filter_map(|(_, input)| *input)
}

/// Marks the ops named in `names`, and the ops of their subgraphs. A name that no op has may be
/// the `SCOPE` of ops named `SCOPE/inner`, such as those of an inlined function call.
fn find_kept_ops(model: &ResolvedModel, names: &[String]) -> Result<IdVec<NodeId, bool>> {
    let op_names: HashSet<&str> = model.nodes.iter().map(ResolvedNode::get_name).collect();
    let kept_names: HashSet<&str> = names.iter().map(String::as_str).collect();
    let mut matched_names = HashSet::new();
    let mut is_kept: IdVec<NodeId, bool> = IdVec::new();
    for (node_id, node) in model.nodes.iter_enumerated() {
        let op_name = node.get_name();
        let scopes = op_name.match_indices('/').map(|(end, _)| &op_name[..end]);
        let scopes = scopes.filter(|scope| !scope.is_empty() && !op_names.contains(scope));
        let mut is_node_kept = model.get_parent(node_id).is_some_and(|id| is_kept[id]);
        for name in scopes
            .chain([op_name])
            .filter(|name| kept_names.contains(name))
        {
            matched_names.insert(name);
            is_node_kept = true;
        }
        is_kept.push(is_node_kept);
    }
    if let Some(unknown) = names
        .iter()
        .find(|name| !matched_names.contains(name.as_str()))
    {
        let candidates = model.nodes.iter().map(ResolvedNode::get_name);
        let suggestion = text::format_suggestion(unknown, candidates);
        return Err(invalid!(
            "--keep-f32: the model has no op {}.{suggestion}",
            quote(unknown)
        ));
    }
    Ok(is_kept)
}

/// Marks the ops that compute a size or an index from shapes and constants alone. Rounding their
/// results would change shapes: F16 represents neither 2049 nor a scale of 1/3.
fn find_size_arithmetic(
    model: &ResolvedModel,
    classes: &IdVec<ValueId, TypeClass>,
) -> IdVec<NodeId, bool> {
    let mut is_static: IdVec<NodeId, bool> = IdVec::new();
    for node in &model.nodes {
        let has_static_inputs = node.iter_inputs().all(|id| match model.values[id].source {
            ValueSource::Input | ValueSource::Unsupported => false,
            ValueSource::Initializer(_) | ValueSource::Constant { .. } => true,
            ValueSource::Computed { node: producer, .. } => is_static[producer],
        });
        let reads_shape = matches!(node.node.op_type.as_str(), "Shape" | "Size");
        is_static.push(reads_shape || (has_static_inputs && node.subgraphs.is_empty()));
    }
    let mut exact_values = HashSet::new();
    let mut is_marked: IdVec<NodeId, bool> = vec![false; model.nodes.len()].into();
    for (node_id, node) in model.nodes.iter_enumerated().rev() {
        exact_values.extend(iter_exact_inputs(node));
        let is_exact = |output: ValueId| match classes[output] {
            TypeClass::F32 => exact_values.contains(&output),
            _ => node.node.op_type == "Cast" && !is_float_cast(node),
        };
        if is_static[node_id] && node.iter_outputs().any(is_exact) {
            is_marked[node_id] = true;
            exact_values.extend(node.iter_inputs());
        }
    }
    is_marked
}

fn is_float_cast(node: &ResolvedNode) -> bool {
    match node.node.find_attribute("to") {
        Some(Attribute::Int(code)) => decode_element_type(*code).is_some_and(Dtype::is_float),
        _ => false,
    }
}
