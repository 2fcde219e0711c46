//! Lists the tensors that a model stores: initializers and Constant nodes, in subgraphs too.

use crate::formats::failure::UnreadTensors;
use crate::formats::object::NamedTensor;
use crate::ir::model::{Attribute, GraphDef};
use crate::tensor::Tensor;

#[derive(Default)]
pub struct StoredTensors {
    pub tensors: Vec<NamedTensor>,
    pub unread: UnreadTensors,
}

pub fn list_tensors(graph: &GraphDef) -> StoredTensors {
    let mut stored = StoredTensors::default();
    stored.add_graph(graph, "");
    stored
}

impl StoredTensors {
    fn add_tensor(&mut self, name: &str, tensor: Tensor, is_inner_constant: bool) {
        match tensor.check_available() {
            Ok(()) => self.tensors.push(NamedTensor {
                is_inner_constant,
                ..NamedTensor::new(name, tensor)
            }),
            Err(error) => self.unread.add(name, error),
        }
    }

    /// Sibling subgraphs may reuse a name, so the names in a subgraph get a `prefix` of the form
    /// `OUTPUT/ATTRIBUTE/`.
    fn add_graph(&mut self, graph: &GraphDef, prefix: &str) {
        for initializer in &graph.initializers {
            if let Some(tensor) = &initializer.data {
                let name = format!("{prefix}{}", initializer.name);
                self.add_tensor(&name, tensor.clone(), !prefix.is_empty());
            }
        }
        for initializer in &graph.unsupported_initializers {
            let name = format!("{prefix}{}", initializer.name);
            self.unread.add(&name, &initializer.reason);
        }
        for node in &graph.nodes {
            let output = node.outputs.first().unwrap_or(&node.name);
            if node.op_type == "Constant" && node.domain.is_empty() {
                let name = format!("{prefix}{output}");
                match node.get_constant_value() {
                    Some(tensor) => self.add_tensor(&name, tensor, true),
                    None => self
                        .unread
                        .add(&name, "the type of this Constant is not supported"),
                }
            }
            for (attribute_name, attribute) in &node.attributes {
                if let Attribute::Graph(subgraph) = attribute {
                    self.add_graph(subgraph, &format!("{prefix}{output}/{attribute_name}/"));
                }
            }
        }
    }
}
