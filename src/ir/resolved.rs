//! A model with every tensor name resolved, in subgraphs too. It needs no types or shapes.

use std::collections::HashMap;

use super::model::{GraphDef, Initializer, Model, Node, ValueInfo};
use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::{IdVec, NodeId, ScopeId, ValueId};
use crate::base::text::quote;
use crate::tensor::Tensor;

pub struct ResolvedModel<'a> {
    pub opset: i64,
    /// Each node follows its producers, and precedes the nodes of its subgraphs.
    pub nodes: IdVec<NodeId, ResolvedNode<'a>>,
    pub values: IdVec<ValueId, Value<'a>>,
    /// The main graph is first.
    pub scopes: IdVec<ScopeId, Scope<'a>>,
}

/// The main graph or a subgraph.
pub struct Scope<'a> {
    pub definition: &'a GraphDef,
    /// The node that has this subgraph.
    pub parent: Option<NodeId>,
    pub nodes: Vec<NodeId>,
    /// The inputs that are not initializers.
    pub inputs: Vec<ValueId>,
    pub initializers: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

pub struct ResolvedNode<'a> {
    pub node: &'a Node,
    pub scope: ScopeId,
    /// `None` is an omitted input.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub subgraphs: Vec<ScopeId>,
}

pub struct Value<'a> {
    pub name: &'a str,
    pub scope: ScopeId,
    pub source: ValueSource<'a>,
    pub declared: Option<&'a ValueInfo>,
    /// With one entry per input that reads the value.
    pub consumers: Vec<NodeId>,
}

#[derive(Clone)]
pub enum ValueSource<'a> {
    Input,
    Initializer(&'a Initializer),
    /// An initializer whose element type has no dtype.
    Unsupported,
    Constant {
        node: NodeId,
        data: Tensor,
    },
    Computed {
        node: NodeId,
        output_index: usize,
    },
}

impl Value<'_> {
    /// Whether this is an initializer or a constant.
    pub fn is_stored(&self) -> bool {
        matches!(
            self.source,
            ValueSource::Initializer(_) | ValueSource::Constant { .. }
        )
    }
}

impl<'a> ResolvedNode<'a> {
    /// Returns the op's name, which for an unnamed node is that of its first output.
    pub fn get_name(&self) -> &'a str {
        self.node.get_display_name()
    }

    pub fn iter_inputs(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().flatten().copied()
    }

    pub fn iter_outputs(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().flatten().copied()
    }
}

impl<'a> ResolvedModel<'a> {
    /// Fails if a tensor has no producer or two producers, or if the graph has a cycle.
    pub fn new(model: &'a Model) -> Result<Self> {
        let mut resolver = Resolver {
            model: Self {
                opset: model.opset,
                nodes: IdVec::new(),
                values: IdVec::new(),
                scopes: IdVec::new(),
            },
            name_tables: Vec::new(),
        };
        resolver.add_scope(&model.graph, None)?;
        Ok(resolver.model)
    }

    pub fn get_main_scope(&self) -> &Scope<'a> {
        &self.scopes[ScopeId::default()]
    }

    /// Returns the node whose subgraph contains `node_id`.
    pub fn get_parent(&self, node_id: NodeId) -> Option<NodeId> {
        self.scopes[self.nodes[node_id].scope].parent
    }
}

struct Resolver<'a> {
    model: ResolvedModel<'a>,
    /// One table per enclosing scope, the innermost last.
    name_tables: Vec<HashMap<&'a str, ValueId>>,
}

impl<'a> Resolver<'a> {
    fn add_scope(&mut self, definition: &'a GraphDef, parent: Option<NodeId>) -> Result<ScopeId> {
        let scope = self.model.scopes.push_and_get_key(Scope {
            definition,
            parent,
            nodes: Vec::new(),
            inputs: Vec::new(),
            initializers: Vec::new(),
            outputs: Vec::new(),
        });
        self.name_tables.push(HashMap::new());
        for initializer in &definition.initializers {
            let source = ValueSource::Initializer(initializer);
            let value_id = self.define_value(&initializer.name, scope, source)?;
            self.model.scopes[scope].initializers.push(value_id);
        }
        for initializer in &definition.unsupported_initializers {
            self.define_value(&initializer.name, scope, ValueSource::Unsupported)?;
        }
        for input in &definition.inputs {
            // Older models list each initializer as an input too.
            if self.find_local_value(&input.name).is_none() {
                let value_id = self.define_value(&input.name, scope, ValueSource::Input)?;
                self.model.scopes[scope].inputs.push(value_id);
            }
        }
        for node in sort_nodes(&definition.nodes) {
            self.add_node(node, scope)?;
        }
        for output in &definition.outputs {
            let value_id = self
                .find_value(&output.name)
                .ok_or_else(|| invalid!("the output {} has no producer", quote(&output.name)))?;
            self.model.scopes[scope].outputs.push(value_id);
        }
        let declarations = definition.values.iter().chain(&definition.outputs);
        for declared in declarations.chain(&definition.inputs) {
            if let Some(value_id) = self.find_local_value(&declared.name) {
                self.model.values[value_id].declared = Some(declared);
            }
        }
        self.name_tables.pop();
        Ok(scope)
    }

    fn add_node(&mut self, node: &'a Node, scope: ScopeId) -> Result<()> {
        let node_id = self.model.nodes.push_and_get_key(ResolvedNode {
            node,
            scope,
            inputs: Vec::new(),
            outputs: Vec::new(),
            subgraphs: Vec::new(),
        });
        self.model.scopes[scope].nodes.push(node_id);
        for name in &node.inputs {
            let input = self.find_value(name);
            ensure!(
                name.is_empty() || input.is_some(),
                "op {} reads the tensor {}, which has no producer or depends on that op",
                quote(self.model.nodes[node_id].get_name()),
                quote(name)
            );
            if let Some(value_id) = input {
                self.model.values[value_id].consumers.push(node_id);
            }
            self.model.nodes[node_id].inputs.push(input);
        }
        for definition in node.iter_subgraphs() {
            let subgraph = self.add_scope(definition, Some(node_id))?;
            self.model.nodes[node_id].subgraphs.push(subgraph);
        }
        for (output_index, name) in node.outputs.iter().enumerate() {
            let source = match node.get_constant_value() {
                Some(data) => ValueSource::Constant {
                    node: node_id,
                    data,
                },
                None => ValueSource::Computed {
                    node: node_id,
                    output_index,
                },
            };
            let output = if name.is_empty() {
                None
            } else {
                Some(self.define_value(name, scope, source)?)
            };
            self.model.nodes[node_id].outputs.push(output);
        }
        Ok(())
    }

    fn define_value(
        &mut self,
        name: &'a str,
        scope: ScopeId,
        source: ValueSource<'a>,
    ) -> Result<ValueId> {
        let value_id = self.model.values.push_and_get_key(Value {
            name,
            scope,
            source,
            declared: None,
            consumers: Vec::new(),
        });
        let table = self.name_tables.last_mut();
        let previous = table.and_then(|table| table.insert(name, value_id));
        ensure!(
            previous.is_none(),
            "the model defines {} twice",
            quote(name)
        );
        Ok(value_id)
    }

    fn find_local_value(&self, name: &str) -> Option<ValueId> {
        self.name_tables.last()?.get(name).copied()
    }

    fn find_value(&self, name: &str) -> Option<ValueId> {
        let mut tables = self.name_tables.iter().rev();
        tables.find_map(|table| table.get(name).copied())
    }
}

/// Keeps the order of `nodes`, except that each follows its producers, unless they form a cycle.
fn sort_nodes(nodes: &[Node]) -> Vec<&Node> {
    enum Step {
        Visit(usize),
        Emit(usize),
    }

    let mut producer_indices = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            producer_indices.insert(name, index);
        }
    }
    let mut sorted = Vec::with_capacity(nodes.len());
    let mut is_visited = vec![false; nodes.len()];
    let mut stack: Vec<Step> = (0..nodes.len()).rev().map(Step::Visit).collect();
    while let Some(step) = stack.pop() {
        match step {
            Step::Emit(index) => sorted.push(&nodes[index]),
            Step::Visit(index) if is_visited[index] => {}
            Step::Visit(index) => {
                is_visited[index] = true;
                stack.push(Step::Emit(index));
                let captures = nodes[index].list_captures();
                let names = nodes[index].inputs.iter().chain(&captures).rev();
                let producers = names.filter_map(|name| producer_indices.get(name));
                stack.extend(producers.copied().map(Step::Visit));
            }
        }
    }
    sorted
}
