//! Hashes what must be equal for two ops to match: type, attributes and tensor types.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, GraphDef, Node};
use crate::ir::op::{Op, OpKind, PLACEMENT_ATTRIBUTES};

/// An attribute with more values than this is not read, so its op matches no other.
const MAX_ATTRIBUTE_ELEMENTS: usize = 1 << 16;

/// Returns a hash of `op` without its names and its placement, or `None` if it has an attribute
/// that cannot be compared.
pub fn compute_signature(graph: &Graph, op: &Op) -> Option<u64> {
    let mut writer = SignatureWriter::default();
    writer.write_node(&op.node)?;
    let hasher = &mut writer.hasher;
    for tensors in [&op.inputs, &op.outputs] {
        tensors.len().hash(hasher);
        for tensor in tensors {
            tensor.map(|tensor_id| &graph[tensor_id].ty).hash(hasher);
        }
    }
    if let OpKind::Copy(copy) = &op.kind {
        let sources: Vec<_> = copy.tensors_by_source().into_keys().collect();
        sources.hash(hasher);
        copy.destination.hash(hasher);
    }
    Some(hasher.finish())
}

/// Hashes a sequence of values.
pub fn hash_values(values: impl IntoIterator<Item = impl Hash>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for value in values {
        value.hash(&mut hasher);
    }
    hasher.finish()
}

#[derive(Default)]
struct SignatureWriter<'a> {
    hasher: DefaultHasher,
    /// Numbers the tensor names in subgraphs by their first occurrence.
    name_indices: HashMap<&'a str, usize>,
}

impl<'a> SignatureWriter<'a> {
    fn write_node(&mut self, node: &'a Node) -> Option<()> {
        (&node.domain, &node.op_type, &node.overload).hash(&mut self.hasher);
        let mut attributes: Vec<_> = node.attributes.iter().collect();
        // The IPU is compared separately, and the stage and the phase are not outline attributes.
        attributes.retain(|(name, _)| !PLACEMENT_ATTRIBUTES.contains(&name.as_str()));
        attributes.sort_by_key(|(name, _)| name);
        for (name, attribute) in attributes {
            name.hash(&mut self.hasher);
            self.write_attribute(attribute)?;
        }
        Some(())
    }

    fn write_attribute(&mut self, attribute: &'a Attribute) -> Option<()> {
        let hasher = &mut self.hasher;
        std::mem::discriminant(attribute).hash(hasher);
        match attribute {
            Attribute::Int(value) => value.hash(hasher),
            Attribute::Ints(values) => values.hash(hasher),
            Attribute::Float(value) => value.to_bits().hash(hasher),
            Attribute::Floats(values) => bytemuck::cast_slice::<f32, u32>(values).hash(hasher),
            Attribute::Text(value) => value.hash(hasher),
            Attribute::Texts(values) => values.hash(hasher),
            Attribute::Tensor(tensor) if tensor.len() <= MAX_ATTRIBUTE_ELEMENTS => {
                let mut bytes = Vec::new();
                tensor.write_to(&mut bytes).ok()?;
                (tensor.get_type(), bytes).hash(hasher);
            }
            Attribute::Graph(subgraph) => self.write_subgraph(subgraph)?,
            _ => return None,
        }
        Some(())
    }

    fn write_subgraph(&mut self, subgraph: &'a GraphDef) -> Option<()> {
        self.write_names(subgraph.inputs.iter().map(|input| &input.name));
        for initializer in &subgraph.initializers {
            self.write_names([&initializer.name]);
            initializer.ty.hash(&mut self.hasher);
        }
        for node in &subgraph.nodes {
            self.write_node(node)?;
            self.write_names(&node.inputs);
            self.write_names(&node.outputs);
        }
        self.write_names(subgraph.outputs.iter().map(|output| &output.name));
        Some(())
    }

    fn write_names(&mut self, names: impl IntoIterator<Item = &'a String>) {
        let mut indices = Vec::new();
        for name in names {
            let next_index = self.name_indices.len();
            indices.push(*self.name_indices.entry(name).or_insert(next_index));
        }
        indices.hash(&mut self.hasher);
    }
}
