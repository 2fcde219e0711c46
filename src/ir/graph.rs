//! A model as tensors and ops in execution order.

use std::collections::{HashMap, HashSet};
use std::ops::{Index, IndexMut};

use super::liveness::Liveness;
use super::model::{GraphDef, Node, UnsupportedInitializer};
use super::op::{Op, OpKind};
use super::ordering::sort_topologically;
use super::tensor_def::{TensorDef, TensorOrigin};
use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::{IdVec, OpId, TensorId, iter_ids};
use crate::base::text::{self, quote};
use crate::tensor::{Array, TensorType};

#[derive(Clone, Default)]
pub struct Graph {
    pub tensors: IdVec<TensorId, TensorDef>,
    pub ops: IdVec<OpId, Op>,
    /// The composite ops that were replaced by their bodies. Inner ops have the same `kind`.
    pub expanded_ops: Vec<Op>,
    /// The graph's inputs that are not initializers.
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
    /// The initializers of unsupported types that an op or an output reads.
    pub unsupported_initializers: Vec<UnsupportedInitializer>,
    ids_by_name: HashMap<String, TensorId>,
    /// For each name that was requested more than once, the last numeric suffix that it got.
    last_suffixes: HashMap<String, usize>,
}

impl Index<TensorId> for Graph {
    type Output = TensorDef;

    fn index(&self, tensor_id: TensorId) -> &TensorDef {
        &self.tensors[tensor_id]
    }
}

impl IndexMut<TensorId> for Graph {
    fn index_mut(&mut self, tensor_id: TensorId) -> &mut TensorDef {
        &mut self.tensors[tensor_id]
    }
}

/// Construction from a model.
impl Graph {
    /// Resolves the names of `definition`, and sorts its ops. Computed tensors have no type yet.
    pub fn new(definition: &GraphDef, opset: i64) -> Result<Self> {
        let mut graph = Self::default();
        graph.define_inputs(definition)?;
        let mut ops = IdVec::new();
        for (node_index, node) in definition.nodes.iter().enumerate() {
            if let Some(value) = node.get_constant_value()
                && let [name] = &node.outputs[..]
            {
                let ty = value.get_type();
                graph.define_tensor(name, TensorOrigin::Constant(value), Some(ty))?;
            } else {
                ops.push(graph.define_op(node, opset, node_index)?);
            }
        }
        for op in &mut ops {
            graph.resolve_inputs(op)?;
        }
        for output in &definition.outputs {
            let Some(tensor_id) = graph.find_tensor(&output.name) else {
                return Err(invalid!(
                    "the output {} has no producer",
                    quote(&output.name)
                ));
            };
            graph.outputs.push(tensor_id);
        }
        let declarations = definition.values.iter().chain(&definition.outputs);
        for declared in declarations.chain(&definition.inputs) {
            if let Some(tensor_id) = graph.find_tensor(&declared.name) {
                graph[tensor_id].declared = Some(declared.clone());
            }
        }
        graph.ops = sort_topologically(ops, graph.tensors.len())?;
        Ok(graph)
    }

    /// Defines the initializers and the inputs. Older models list each initializer as an input too.
    fn define_inputs(&mut self, definition: &GraphDef) -> Result<()> {
        for initializer in &definition.initializers {
            let origin = TensorOrigin::Initializer(initializer.data.clone());
            self.define_tensor(&initializer.name, origin, Some(initializer.ty.clone()))?;
        }
        self.unsupported_initializers = definition.list_used_unsupported_initializers();
        for initializer in self.unsupported_initializers.clone() {
            self.define_tensor(&initializer.name, TensorOrigin::Initializer(None), None)?;
        }
        let unsupported_initializers = definition.unsupported_initializers.iter();
        let unsupported_names: HashSet<&String> = unsupported_initializers
            .map(|initializer| &initializer.name)
            .collect();
        for input in &definition.inputs {
            if unsupported_names.contains(&input.name) {
                continue;
            }
            let existing = self.find_tensor(&input.name);
            if existing.is_some_and(|tensor_id| self[tensor_id].is_persistent()) {
                continue;
            }
            let ty = input.to_static_type();
            let tensor_id = self.define_tensor(&input.name, TensorOrigin::Input, ty)?;
            self.inputs.push(tensor_id);
        }
        Ok(())
    }

    /// Creates the op for `node`, and defines its outputs.
    fn define_op(&mut self, node: &Node, opset: i64, node_index: usize) -> Result<Op> {
        let mut op = Op::new(node.clone(), opset, OpKind::Model(node_index));
        op.node.name = node.get_display_name().into();
        for name in &node.outputs {
            let output = if name.is_empty() {
                None
            } else {
                Some(self.define_tensor(name, TensorOrigin::Computed, None)?)
            };
            op.outputs.push(output);
        }
        Ok(op)
    }

    fn resolve_inputs(&self, op: &mut Op) -> Result<()> {
        for name in op.node.inputs.iter().chain(&op.node.list_captures()) {
            let input = if name.is_empty() {
                None
            } else {
                self.find_tensor(name)
            };
            ensure!(
                name.is_empty() || input.is_some(),
                "{} reads the tensor {}, which has no producer",
                op.format_label(),
                quote(name)
            );
            op.inputs.push(input);
        }
        Ok(())
    }

    fn define_tensor(
        &mut self,
        name: &str,
        origin: TensorOrigin,
        ty: Option<TensorType>,
    ) -> Result<TensorId> {
        ensure!(
            self.find_tensor(name).is_none(),
            "the model defines {} twice",
            quote(name)
        );
        Ok(self.add_tensor(name, origin, ty))
    }
}

/// Queries.
impl Graph {
    pub fn find_tensor(&self, name: &str) -> Option<TensorId> {
        self.ids_by_name.get(name).copied()
    }

    /// As [`Self::find_tensor`], with an error that suggests a similar name.
    pub fn require_tensor(&self, name: &str) -> Result<TensorId> {
        self.find_tensor(name).ok_or_else(|| {
            let candidates = self.tensors.iter().map(|tensor| tensor.name.as_str());
            let suggestion = text::format_suggestion(name, candidates);
            invalid!("the model has no tensor {}.{suggestion}", quote(name))
        })
    }

    pub fn tensor_ids(&self) -> impl Iterator<Item = TensorId> + Clone + use<> {
        iter_ids(self.tensors.len())
    }

    pub fn analyze_liveness(&self) -> Liveness {
        Liveness::new(&self.ops, self.tensors.len())
    }

    /// Iterates over the ops that are not copies between IPUs.
    pub fn iter_computing_ops(&self) -> impl Iterator<Item = (OpId, &Op)> {
        let ops = self.ops.iter_enumerated();
        ops.filter(|(_, op)| !matches!(op.kind, OpKind::Copy(_)))
    }

    /// Returns for each tensor the one of which it is a copy on another IPU, or else itself.
    pub fn find_copy_originals(&self) -> IdVec<TensorId, TensorId> {
        let mut originals: IdVec<TensorId, TensorId> = self.tensor_ids().collect();
        for op in &self.ops {
            if matches!(op.kind, OpKind::Copy(_)) {
                for (input, output) in op.iter_inputs().zip(op.iter_outputs()) {
                    originals[output] = originals[input];
                }
            }
        }
        originals
    }

    /// Returns for each tensor whether it is one of `sources`, or is computed from one.
    pub fn find_dependents(
        &self,
        sources: impl IntoIterator<Item = TensorId>,
    ) -> IdVec<TensorId, bool> {
        let mut is_dependent: IdVec<TensorId, bool> = vec![false; self.tensors.len()].into();
        for source in sources {
            is_dependent[source] = true;
        }
        for op in &self.ops {
            if op.iter_inputs().any(|input| is_dependent[input]) {
                for output in op.iter_outputs() {
                    is_dependent[output] = true;
                }
            }
        }
        is_dependent
    }
}

/// Modification by passes.
impl Graph {
    /// Returns `name`, with a numeric suffix if a tensor already has it.
    pub fn allocate_name(&mut self, name: &str) -> String {
        let mut candidate = name.to_owned();
        while self.ids_by_name.contains_key(&candidate) {
            let suffix = self.last_suffixes.entry(name.into()).or_default();
            *suffix += 1;
            candidate = format!("{name}_{suffix}");
        }
        candidate
    }

    /// Adds a tensor. Its name is `name`, with a numeric suffix if that is in use.
    pub fn add_tensor(
        &mut self,
        name: &str,
        origin: TensorOrigin,
        ty: Option<TensorType>,
    ) -> TensorId {
        let name = self.allocate_name(name);
        self.ids_by_name
            .insert(name.clone(), self.tensors.next_key());
        self.tensors.push_and_get_key(TensorDef {
            name,
            origin,
            ty,
            constant_value: None,
            declared: None,
        })
    }

    /// Does nothing if `name` is in use.
    pub fn rename_tensor(&mut self, tensor_id: TensorId, name: &str) {
        if self.find_tensor(name).is_none() {
            let previous_name = std::mem::replace(&mut self[tensor_id].name, name.into());
            self.ids_by_name.remove(&previous_name);
            self.ids_by_name.insert(name.into(), tensor_id);
        }
    }

    pub fn add_constant(&mut self, name: &str, value: Array) -> TensorId {
        let origin = TensorOrigin::Constant(value.to_tensor());
        let tensor_id = self.add_tensor(name, origin, Some(value.ty.clone()));
        self[tensor_id].constant_value = Some(value);
        tensor_id
    }

    /// Gives `op`, whose inputs are set, one new output. An unnamed op takes the output's name.
    pub fn add_output(&mut self, op: &mut Op, output_name: &str) -> TensorId {
        let output = self.add_tensor(output_name, TensorOrigin::Computed, None);
        op.outputs = vec![Some(output)];
        op.node.outputs = vec![self[output].name.clone()];
        op.node.inputs.clear();
        for input in &op.inputs {
            let name = input.map(|tensor_id| self[tensor_id].name.clone());
            op.node.inputs.push(name.unwrap_or_default());
        }
        if op.node.name.is_empty() {
            op.node.name = self[output].name.clone();
        }
        output
    }
}
