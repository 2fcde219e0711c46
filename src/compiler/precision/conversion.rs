//! Rewrites a model in the assigned precisions, with one Cast per tensor that is needed in both.

use std::collections::{HashMap, HashSet};

use super::assignment::Assignment;
use super::op_rules::{InputRule, get_input_rule};
use crate::base::error::Result;
use crate::base::ids::{IdVec, NodeId, ScopeId, ValueId};
use crate::ir::model::{Attribute, GraphDef, Model, Node, encode_element_type};
use crate::ir::op::PLACEMENT_ATTRIBUTES;
use crate::ir::resolved::{ResolvedModel, ValueSource};
use crate::tensor::{Array, Dtype, Shape, Tensor, TensorType};

#[derive(Clone, Debug, Default)]
pub struct F16Options {
    /// The names of the ops that stay in F32, with their subgraphs and the weights that they read.
    pub keep_f32: Vec<String>,
}

pub struct F16Conversion {
    /// Its ops have their original names. So do its tensors, except those in `renamed_outputs`.
    pub model: Model,
    /// For each graph output that is now the result of a Cast, the name of the F16 tensor.
    pub renamed_outputs: HashMap<String, String>,
    /// The op names of the added Casts.
    pub cast_names: Vec<String>,
    /// The main graph's ops that now compute in F16, or have a subgraph that may.
    pub converted_ops: Vec<String>,
    /// The ops that stay as they are because they have no F16 form, or their types are unknown.
    pub unconverted_ops: Vec<String>,
    pub rounded_tensors: Vec<RoundedTensor>,
}

/// A weight or a constant that is now stored in F16.
pub struct RoundedTensor {
    pub name: String,
    pub original: Tensor,
}

/// Converts the F32 weights and ops of `model` to F16. Its inputs and outputs keep their types.
///
/// Functions are inlined, since one call may need another precision than the next.
/// No weight is read. A value that exceeds the range of F16 becomes an infinity.
pub fn convert_to_f16(model: &Model, options: &F16Options) -> Result<F16Conversion> {
    let inlined = model.inline_functions()?;
    let model = inlined.as_ref().unwrap_or(model);
    let resolved = ResolvedModel::new(model)?;
    let assignment = Assignment::new(&resolved, &options.keep_f32)?;
    let mut rewriter = Rewriter::new(&resolved, &assignment);
    let renamed_outputs = rewriter.rename_f16_outputs();
    let mut converted = model.clone();
    converted.graph = rewriter.rewrite_scope(ScopeId::default());
    let unconverted_ops = assignment.unconverted_ops.iter();
    Ok(F16Conversion {
        model: converted,
        renamed_outputs,
        rounded_tensors: rewriter.list_rounded_tensors(),
        converted_ops: rewriter.list_converted_ops(),
        cast_names: rewriter.cast_names,
        unconverted_ops: unconverted_ops
            .map(|&node_id| resolved.nodes[node_id].get_name().into())
            .collect(),
    })
}

struct Rewriter<'a> {
    model: &'a ResolvedModel<'a>,
    assignment: &'a Assignment,
    /// The name of each tensor in the precision in which it is defined.
    value_names: IdVec<ValueId, String>,
    /// The name of a tensor in the other precision, once its Cast exists.
    converted_names: HashMap<ValueId, String>,
    /// The names of all ops and tensors.
    used_names: HashSet<String>,
    explicit_op_names: HashSet<&'a str>,
    scope_nodes: IdVec<ScopeId, Vec<Node>>,
    cast_names: Vec<String>,
}

impl<'a> Rewriter<'a> {
    fn new(model: &'a ResolvedModel<'a>, assignment: &'a Assignment) -> Self {
        let value_names = model.values.iter().map(|value| value.name);
        let op_names = model.nodes.iter().map(|node| node.node.name.as_str());
        Self {
            model,
            assignment,
            value_names: value_names.clone().map(String::from).collect(),
            converted_names: HashMap::new(),
            explicit_op_names: op_names.clone().collect(),
            used_names: value_names.chain(op_names).map(String::from).collect(),
            scope_nodes: vec![Vec::new(); model.scopes.len()].into(),
            cast_names: Vec::new(),
        }
    }

    /// Frees the name of each graph output that is computed in F16, for the result of its Cast.
    fn rename_f16_outputs(&mut self) -> HashMap<String, String> {
        let mut renamed_outputs = HashMap::new();
        for &value_id in &self.model.get_main_scope().outputs {
            let name = self.model.values[value_id].name;
            if self.is_f16(value_id) && !renamed_outputs.contains_key(name) {
                self.value_names[value_id] = self.allocate_name(name, Dtype::F16);
                renamed_outputs.insert(name.into(), self.value_names[value_id].clone());
            }
        }
        renamed_outputs
    }

    fn list_rounded_tensors(&self) -> Vec<RoundedTensor> {
        let mut tensors = Vec::new();
        for (value_id, value) in self.model.values.iter_enumerated() {
            let data = match &value.source {
                ValueSource::Initializer(initializer) => initializer.data.as_ref(),
                ValueSource::Constant { data, .. } => Some(data),
                _ => None,
            };
            if let Some(data) = data
                && self.is_f16(value_id)
            {
                tensors.push(RoundedTensor {
                    name: value.name.into(),
                    original: data.clone(),
                });
            }
        }
        tensors
    }

    fn list_converted_ops(&self) -> Vec<String> {
        let mut names = Vec::new();
        for &node_id in &self.model.get_main_scope().nodes {
            let node = &self.model.nodes[node_id];
            let mut values = node.iter_inputs().chain(node.iter_outputs());
            let has_float = values.any(|id| self.assignment.value_dtypes[id].is_some());
            let is_f16 = self.assignment.op_dtypes[node_id] == Dtype::F16 && has_float;
            let is_constant = node.node.get_constant_value().is_some();
            if (is_f16 && !is_constant) || !node.subgraphs.is_empty() {
                names.push(node.get_name().into());
            }
        }
        names
    }

    fn is_f16(&self, value_id: ValueId) -> bool {
        self.assignment.value_dtypes[value_id] == Some(Dtype::F16)
    }

    fn allocate_name(&mut self, base_name: &str, dtype: Dtype) -> String {
        let stem = format!("{base_name}_{}", dtype.name().to_lowercase());
        let mut name = stem.clone();
        let mut suffix = 0;
        while !self.used_names.insert(name.clone()) {
            suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        name
    }

    fn rewrite_scope(&mut self, scope_id: ScopeId) -> GraphDef {
        let scope = &self.model.scopes[scope_id];
        let mut graph = scope.definition.clone();
        let mut values: Vec<ValueId> = [&scope.inputs[..], &scope.initializers[..]].concat();
        for &node_id in &scope.nodes {
            let node = self.rewrite_node(node_id);
            self.scope_nodes[scope_id].push(node);
            values.extend(self.model.nodes[node_id].iter_outputs());
        }
        let interface_dtype = self.assignment.get_interface_dtype(self.model, scope_id);
        for (output, &value_id) in graph.outputs.iter_mut().zip(&scope.outputs) {
            output.name = self.request_value(value_id, interface_dtype);
            if self.assignment.value_dtypes[value_id].is_some() {
                output.dtype = Some(interface_dtype);
            }
        }
        graph.nodes = std::mem::take(&mut self.scope_nodes[scope_id]);

        for (initializer, &value_id) in graph.initializers.iter_mut().zip(&scope.initializers) {
            if self.is_f16(value_id) {
                initializer.ty.dtype = Dtype::F16;
                initializer.data = initializer.data.as_ref().map(|data| data.round_to_f16());
            }
        }
        values.retain(|&value_id| self.is_f16(value_id));
        let f16_values: HashMap<&str, ValueId> = values
            .into_iter()
            .map(|value_id| (self.model.values[value_id].name, value_id))
            .collect();
        for declared in graph.inputs.iter_mut().chain(&mut graph.values) {
            if let Some(&value_id) = f16_values.get(declared.name.as_str()) {
                declared.name = self.value_names[value_id].clone();
                declared.dtype = Some(Dtype::F16);
            }
        }
        graph
    }

    fn rewrite_node(&mut self, node_id: NodeId) -> Node {
        let resolved = &self.model.nodes[node_id];
        let op_dtype = self.assignment.op_dtypes[node_id];
        let mut node = resolved.node.clone();
        for (input_index, input) in resolved.inputs.iter().enumerate() {
            let Some(value_id) = *input else { continue };
            node.inputs[input_index] = match get_input_rule(resolved.node, input_index) {
                InputRule::SameAsOp => self.request_value(value_id, op_dtype),
                InputRule::Exact => self.request_value(value_id, Dtype::F32),
                InputRule::Any => self.value_names[value_id].clone(),
            };
        }
        let mut subgraphs = resolved.subgraphs.iter();
        for (_, attribute) in &mut node.attributes {
            if let Attribute::Graph(graph) = attribute
                && let Some(&scope_id) = subgraphs.next()
            {
                *graph = self.rewrite_scope(scope_id);
            }
        }
        for (name, output) in node.outputs.iter_mut().zip(&resolved.outputs) {
            if let Some(value_id) = *output {
                name.clone_from(&self.value_names[value_id]);
            }
        }
        // An unnamed op is known by its output's name. Explicit names must be unique.
        let op_name = resolved.get_name();
        if node.outputs != resolved.node.outputs && !self.explicit_op_names.contains(op_name) {
            node.name = op_name.into();
        }
        if resolved.iter_outputs().any(|output| self.is_f16(output)) {
            set_f16_output_type(&mut node);
        }
        node
    }

    /// Returns the name of a tensor in the precision `dtype`, and adds its Cast if that is missing.
    fn request_value(&mut self, value_id: ValueId, dtype: Dtype) -> String {
        let source_name = self.value_names[value_id].clone();
        if self.assignment.value_dtypes[value_id].is_none_or(|defined| defined == dtype) {
            return source_name;
        }
        if let Some(name) = self.converted_names.get(&value_id) {
            return name.clone();
        }
        let value = &self.model.values[value_id];
        let cast_name = self.allocate_name(value.name, dtype);
        let is_renamed_output = source_name != value.name;
        let output_name = if is_renamed_output {
            value.name.into()
        } else {
            cast_name.clone()
        };
        let mut attributes = vec![("to".into(), Attribute::Int(encode_element_type(dtype)))];
        attributes.extend(self.select_cast_placement(value_id));
        self.scope_nodes[value.scope].push(Node {
            name: cast_name.clone(),
            op_type: "Cast".into(),
            inputs: vec![source_name],
            outputs: vec![output_name.clone()],
            attributes,
            ..Node::default()
        });
        self.cast_names.push(cast_name);
        self.converted_names.insert(value_id, output_name.clone());
        output_name
    }

    /// Returns the placement attributes of the tensor's producer, or else of its earliest consumer.
    fn select_cast_placement(&self, value_id: ValueId) -> Vec<(String, Attribute)> {
        let value = &self.model.values[value_id];
        let candidates = match &value.source {
            ValueSource::Computed { node, .. } => std::slice::from_ref(node),
            _ => &value.consumers,
        };
        let placements = candidates.iter().map(|&candidate| {
            let mut node_id = candidate;
            while self.model.nodes[node_id].scope != value.scope
                && let Some(parent) = self.model.get_parent(node_id)
            {
                node_id = parent;
            }
            let node = self.model.nodes[node_id].node;
            PLACEMENT_ATTRIBUTES.map(|name| match node.find_attribute(name) {
                Some(Attribute::Int(number)) => Some(*number),
                _ => None,
            })
        });
        let earliest = placements.min().unwrap_or_default();
        let mut attributes = Vec::new();
        for (name, number) in PLACEMENT_ATTRIBUTES.into_iter().zip(earliest) {
            attributes.extend(number.map(|number| (name.into(), Attribute::Int(number))));
        }
        attributes
    }
}

/// Updates the attribute that determines the node's output type, if it has one.
fn set_f16_output_type(node: &mut Node) {
    let (name, attribute) = match (node.op_type.as_str(), node.get_constant_value()) {
        (_, Some(data)) => ("value", Attribute::Tensor(data.round_to_f16())),
        ("Cast", _) => ("to", Attribute::Int(encode_element_type(Dtype::F16))),
        ("ConstantOfShape", _) => {
            let data = match node.find_attribute("value") {
                Some(Attribute::Tensor(data)) => data.round_to_f16(),
                _ => {
                    let ty = TensorType::new(Dtype::F16, Shape::new_unchecked(&[1]));
                    Array::from_constant(ty, 0.0).to_tensor()
                }
            };
            ("value", Attribute::Tensor(data))
        }
        _ => return,
    };
    // A Constant's attribute may also be `value_float` or `value_floats`.
    node.attributes.retain(|(key, _)| !key.starts_with(name));
    node.attributes.push((name.into(), attribute));
}
