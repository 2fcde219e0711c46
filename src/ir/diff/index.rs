//! The edges, scopes and execution order of one model structure.

use super::defaults::is_default_value;
use super::key_matching::compute_hash;
use super::structure::{AttributeValue, Constant, Graph, Node, NodeId, Source, Structure, ValueId};
use crate::base::text::quote;

/// The position in which an op reads a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot<'a> {
    Input(usize),
    SubgraphOutput {
        attribute: &'a str,
        graph_index: usize,
        index: usize,
    },
}

pub struct Edge<'a> {
    pub slot: Slot<'a>,
    pub value: ValueId,
}

pub struct Use<'a> {
    pub slot: Slot<'a>,
    pub node: NodeId,
}

/// The graph that contains a node.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// Equal for graphs that may correspond.
    pub key: u64,
    pub parent: Option<NodeId>,
    /// The attribute of `parent` that holds the graph.
    pub attribute: &'a str,
    pub function: Option<&'a str>,
    /// The version of the default operator set.
    pub opset: i64,
}

pub struct Index<'a> {
    pub structure: &'a Structure,
    /// Every node but the constants. Each follows its producers and the ops of its subgraphs.
    pub ops: Vec<NodeId>,
    /// By node, ordered by slot.
    pub edges: Vec<Vec<Edge<'a>>>,
    /// By value.
    pub uses: Vec<Vec<Use<'a>>>,
    /// By node.
    pub scopes: Vec<Scope<'a>>,
}

impl<'a> Index<'a> {
    pub fn new(structure: &'a Structure) -> Self {
        let mut index = Self {
            structure,
            ops: Vec::new(),
            edges: structure.nodes.iter().map(list_edges).collect(),
            uses: structure.values.iter().map(|_| Vec::new()).collect(),
            scopes: vec![Scope::default(); structure.nodes.len()],
        };
        for (node, edges) in index.edges.iter().enumerate() {
            for &Edge { slot, value } in edges {
                index.uses[value].push(Use { slot, node });
            }
        }
        let main_scope = Scope {
            opset: structure.opsets.get("").copied().unwrap_or(0),
            ..Scope::default()
        };
        index.assign_scope(&structure.main_graph, main_scope);
        for (name, function) in &structure.functions {
            let scope = Scope {
                key: compute_hash(name),
                function: Some(name),
                opset: function.opsets.get("").copied().unwrap_or(0),
                ..Scope::default()
            };
            index.assign_scope(&function.body, scope);
        }
        index.ops = index.sort_ops();
        index
    }

    fn assign_scope(&mut self, graph: &'a Graph, scope: Scope<'a>) {
        for node in graph.nodes.clone() {
            self.scopes[node] = scope;
            for (name, attribute) in &self.structure.nodes[node].attributes {
                for (graph_index, subgraph) in attribute.graphs.iter().enumerate() {
                    let inner_scope = Scope {
                        key: compute_hash((scope.key, name, graph_index)),
                        parent: Some(node),
                        attribute: name,
                        ..scope
                    };
                    self.assign_scope(subgraph, inner_scope);
                }
            }
        }
    }

    /// A cycle is cut at an arbitrary edge.
    fn sort_ops(&self) -> Vec<NodeId> {
        let nodes = &self.structure.nodes;
        let mut sorted = Vec::with_capacity(nodes.len());
        let mut next_edges: Vec<Option<usize>> = vec![None; nodes.len()];
        for root in (0..nodes.len()).filter(|&node| !is_constant(&nodes[node])) {
            if next_edges[root].is_some() {
                continue;
            }
            let mut stack = vec![root];
            while let Some(&node) = stack.last() {
                let edge_index = next_edges[node].unwrap_or(0);
                next_edges[node] = Some(edge_index + 1);
                let Some(edge) = self.edges[node].get(edge_index) else {
                    sorted.extend(stack.pop());
                    continue;
                };
                let producer = self.get_producer(edge.value);
                stack.extend(producer.filter(|&producer| next_edges[producer].is_none()));
            }
        }
        sorted
    }

    pub fn get_node(&self, node: NodeId) -> &'a Node {
        &self.structure.nodes[node]
    }

    /// Returns the op that computes `value`. A constant has none.
    pub fn get_producer(&self, value: ValueId) -> Option<NodeId> {
        match self.structure.values[value].source {
            Source::NodeOutput { node, .. } if !is_constant(self.get_node(node)) => Some(node),
            _ => None,
        }
    }

    /// Returns the content of an initializer or a constant.
    pub fn get_stored(&self, value: ValueId) -> Option<&'a [Constant]> {
        match &self.structure.values[value].source {
            Source::Initializer { constants } => Some(constants),
            Source::NodeOutput { node, .. } => get_constant_content(self.get_node(*node)),
            Source::GraphInput | Source::LocalInput { .. } | Source::Undefined => None,
        }
    }

    pub fn iter_stored_values(&self) -> impl Iterator<Item = ValueId> {
        (0..self.structure.values.len()).filter(|&value| self.get_stored(value).is_some())
    }

    pub fn find_input(&self, node: NodeId, slot: Slot) -> Option<ValueId> {
        let edges = &self.edges[node];
        let position = edges.binary_search_by(|edge| edge.slot.cmp(&slot)).ok()?;
        Some(edges[position].value)
    }

    pub fn get_value_name(&self, value: ValueId) -> &'a str {
        &self.structure.values[value].name
    }

    /// Returns a node's name, or else its first output's.
    pub fn get_op_name(&self, node: NodeId) -> &'a str {
        let node = self.get_node(node);
        match node.outputs.iter().flatten().next() {
            Some(&output) if node.name.is_empty() => self.get_value_name(output),
            _ => &node.name,
        }
    }

    /// Whether the node would be the same with `value` as it is without the attribute `name`.
    pub fn is_default(&self, node: NodeId, name: &str, value: &AttributeValue) -> bool {
        let op_type = &self.get_node(node).op_type;
        if let ("Conv" | "ConvTranspose", "kernel_shape", AttributeValue::Ints(lengths)) =
            (op_type.as_str(), name, value)
        {
            let weight = self.find_input(node, Slot::Input(1));
            let content = weight.and_then(|weight| self.get_stored(weight)?.first());
            return content.is_some_and(|content| content.dims.get(2..) == Some(lengths));
        }
        is_default_value(op_type, self.scopes[node].opset, name, value)
    }

    /// Returns text such as `, in then_branch of 'branch'`, or nothing for the main graph.
    pub fn format_scope_suffix(&self, node: NodeId) -> String {
        let scope = self.scopes[node];
        match (scope.parent, scope.function) {
            (Some(parent), _) => format!(
                ", in {} of {}",
                quote(scope.attribute),
                quote(self.get_op_name(parent))
            ),
            (None, Some(function)) => format!(", in function {}", quote(function)),
            (None, None) => String::new(),
        }
    }
}

fn is_constant(node: &Node) -> bool {
    get_constant_content(node).is_some()
}

fn get_constant_content(node: &Node) -> Option<&[Constant]> {
    if node.op_type != "Constant" || node.outputs.len() != 1 {
        return None;
    }
    let mut contents = node.attributes.values().map(|value| &value.constants[..]);
    contents.find(|constants| !constants.is_empty())
}

fn list_edges(node: &Node) -> Vec<Edge<'_>> {
    let mut edges = Vec::new();
    for (index, input) in node.inputs.iter().enumerate() {
        let slot = Slot::Input(index);
        edges.extend(input.map(|value| Edge { slot, value }));
    }
    for (name, attribute) in &node.attributes {
        for (graph_index, graph) in attribute.graphs.iter().enumerate() {
            for (index, port) in graph.outputs.iter().enumerate() {
                let slot = Slot::SubgraphOutput {
                    attribute: name,
                    graph_index,
                    index,
                };
                let value = port.value;
                edges.push(Edge { slot, value });
            }
        }
    }
    edges
}
