//! Builds the tree of a plan from the groups of its graph and of every subgraph.

use std::collections::HashMap;

use super::bodies::resolve_body;
use super::grouping::{Group, GroupKind, Grouper, Item};
use super::metrics::{Cost, Metric};
use super::tree::{Edge, GraphTree, MAIN_GRAPH, NodeKind, TreeGraph, TreeNode};
use crate::base::ids::{IdRange, IdVec, OpId, TreeNodeId};
use crate::compiler::outlining::Outlining;
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ir::liveness::Liveness;
use crate::ir::model::Attribute;
use crate::ir::op::{Location, Op, OpKind};
use crate::ir::tensor_def::TensorOrigin;
use crate::ops::cost::{count_op_bytes, count_op_flops};

/// The part of a training step to which an op belongs.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Loss,
    Backward,
    Update,
}

/// The graph whose ops are being appended.
struct Source<'a> {
    graph: &'a Graph,
    graph_index: usize,
    liveness: &'a Liveness,
    outlining: &'a Outlining,
    grouper: Grouper<'a>,
    /// The location of the op that contains the graph, if it is a subgraph.
    location: Option<Location>,
}

impl GraphTree {
    pub fn new(plan: &Plan) -> Self {
        let mut tree = Self::default();
        tree.append_graph(&plan.graph, &Outlining::from_plan(plan), None);
        let mut total_cost = Cost::default();
        for node_id in tree.iter_children(None) {
            total_cost.add_cost(tree[node_id].cost);
        }
        tree.total_cost = total_cost;
        tree.number_divided_scopes();
        tree
    }

    /// Appends the ops of `graph`, as children of the group `parent` if it is a subgraph.
    fn append_graph(&mut self, graph: &Graph, outlining: &Outlining, parent: Option<TreeNodeId>) {
        let graph_index = self.graphs.len();
        self.graphs.push(TreeGraph {
            owner: parent.and_then(|parent| self[parent].parent),
            ..TreeGraph::default()
        });
        let liveness = graph.analyze_liveness();
        let source = Source {
            graph,
            graph_index,
            liveness: &liveness,
            outlining,
            grouper: Grouper::new(graph, &liveness, outlining),
            location: parent.map(|parent| Location {
                stage: *self[parent].stages.start(),
                ipu: *self[parent].ipus.start(),
            }),
        };
        self.append_items(&source, source.grouper.group_ops(), parent, "");
        self.append_edges(&source);
        self.graphs[graph_index].liveness = liveness;
    }

    /// `name_prefix` is omitted from the labels of the ops.
    fn append_items(
        &mut self,
        source: &Source,
        items: Vec<Item>,
        parent: Option<TreeNodeId>,
        name_prefix: &str,
    ) {
        for item in items {
            match item {
                Item::Op(op_id) => self.append_op(source, op_id, parent, name_prefix),
                Item::Group(group) => self.append_group(source, group, parent),
            }
        }
    }

    /// Appends a node at the location of the op `op_id`, without a label or a cost.
    fn append_node(
        &mut self,
        source: &Source,
        kind: NodeKind,
        op_id: OpId,
        parent: Option<TreeNodeId>,
    ) -> TreeNodeId {
        let op_location = source.graph.ops[op_id].get_location();
        let Location { stage, ipu } = source.location.unwrap_or(op_location);
        self.nodes.push_and_get_key(TreeNode {
            kind,
            graph_index: source.graph_index,
            parent,
            depth: parent.map_or(0, |parent| self[parent].depth + 1),
            descendant_count: 0,
            label: String::new(),
            path: String::new(),
            op_ids: IdRange::new(op_id, OpId::new(op_id.index() + 1)),
            ipus: ipu..=ipu,
            stages: stage..=stage,
            cost: Cost::default(),
            has_error: false,
        })
    }

    fn append_group(&mut self, source: &Source, group: Group, parent: Option<TreeNodeId>) {
        let first_op = OpId::new(group.op_indices.start);
        let node_id = self.append_node(source, NodeKind::Group(group.kind), first_op, parent);
        let node = &mut self.nodes[node_id];
        node.label = group.label;
        node.path = group.path;
        node.op_ids = IdRange::new(first_op, OpId::new(group.op_indices.end));
        let name_prefix = match group.kind {
            GroupKind::Scope => find_name_prefix(&source.graph.ops.raw[group.op_indices]),
            _ => "",
        };
        self.append_items(source, group.children, Some(node_id), name_prefix);
        self.summarize_children(node_id);
    }

    fn summarize_children(&mut self, node_id: TreeNodeId) {
        let children: Vec<TreeNodeId> = self.iter_children(Some(node_id)).collect();
        for child_id in children {
            let (earlier_nodes, later_nodes) = self.nodes.raw.split_at_mut(child_id.index());
            let node = &mut earlier_nodes[node_id.index()];
            let child = &later_nodes[0];
            node.descendant_count += child.descendant_count + 1;
            node.cost.add_cost(child.cost);
            node.has_error |= child.has_error;
            node.ipus =
                *node.ipus.start().min(child.ipus.start())..=*node.ipus.end().max(child.ipus.end());
            node.stages = *node.stages.start().min(child.stages.start())
                ..=*node.stages.end().max(child.stages.end());
        }
    }

    fn append_op(
        &mut self,
        source: &Source,
        op_id: OpId,
        parent: Option<TreeNodeId>,
        name_prefix: &str,
    ) {
        let op = &source.graph.ops[op_id];
        let node_id = self.append_node(source, NodeKind::Op(op_id), op_id, parent);
        self.graphs[source.graph_index].op_nodes.push(node_id);
        for (name, attribute) in &op.node.attributes {
            // A subgraph that cannot be resolved is reported by the op's `prepare_error`.
            if let Attribute::Graph(definition) = attribute
                && let Ok(subgraph) = resolve_body(source.graph, op, definition)
            {
                let kind = NodeKind::Group(GroupKind::Subgraph);
                let group_id = self.append_node(source, kind, op_id, Some(node_id));
                self.nodes[group_id].label.clone_from(name);
                self.append_subgraph(subgraph, group_id);
            }
        }
        let descendant_count = self.nodes.len() - node_id.index() - 1;
        let node = &mut self.nodes[node_id];
        node.descendant_count = descendant_count;
        node.label = op.node.name[name_prefix.len()..].into();
        if !op.node.name.contains(['/', '.']) && matches!(op.kind, OpKind::Model(_)) {
            node.path = source.grouper.format_scope(op_id);
        }
        node.cost = measure_cost(source, op_id);
        node.has_error = op.prepare_error.is_some();
    }

    fn append_subgraph(&mut self, subgraph: Graph, group_id: TreeNodeId) {
        let graph_index = self.graphs.len();
        let group = &mut self.nodes[group_id];
        group.graph_index = graph_index;
        group.op_ids = IdRange::new(OpId::new(0), subgraph.ops.next_key());
        self.append_graph(&subgraph, &Outlining::new(&subgraph, false), Some(group_id));
        self.graphs[graph_index].subgraph = Some(subgraph);
        self.summarize_children(group_id);
    }

    /// A subgraph receives its inputs and its captured tensors from the op that contains it.
    fn append_edges(&mut self, source: &Source) {
        let graph = source.graph;
        let tree_graph = &self.graphs[source.graph_index];
        let passes = find_passes(source);
        for (op_id, op) in graph.ops.iter_enumerated() {
            let consumer = tree_graph.op_nodes[op_id];
            for input in op.iter_inputs() {
                if let Some(producer) = source.liveness.get_producer(input) {
                    let pair = [passes[producer], passes[op_id]];
                    self.edges.push(Edge {
                        producer: tree_graph.op_nodes[producer],
                        consumer,
                        is_between_passes: pair[0] != pair[1] && !pair.contains(&Pass::Loss),
                        is_shared: source.outlining.is_shared_op(producer),
                    });
                } else if let (TensorOrigin::Input, Some(owner)) =
                    (&graph[input].origin, tree_graph.owner)
                {
                    self.edges.push(Edge {
                        producer: owner,
                        consumer,
                        is_between_passes: false,
                        is_shared: false,
                    });
                }
            }
        }
        if source.graph_index == MAIN_GRAPH {
            for &input in &graph.inputs {
                let readers = source.liveness.get_consumers(input).iter();
                let readers = readers.filter(|&&op_id| passes[op_id] == Pass::Forward);
                let reader_nodes = readers.map(|&op_id| tree_graph.op_nodes[op_id]);
                self.input_readers.push(reader_nodes.collect());
            }
        }
    }

    /// Appends `(1/2)` and so on to the parts of a scope that a copy or another scope divides.
    fn number_divided_scopes(&mut self) {
        let mut parts_by_scope: HashMap<_, Vec<TreeNodeId>> = HashMap::new();
        for (node_id, node) in self.nodes.iter_enumerated() {
            if node.kind == NodeKind::Group(GroupKind::Scope) {
                let key = (node.graph_index, node.path.clone());
                parts_by_scope.entry(key).or_default().push(node_id);
            }
        }
        for parts in parts_by_scope.values().filter(|parts| parts.len() > 1) {
            for (number, &node_id) in (1..).zip(parts) {
                self.nodes[node_id].label += &format!(" ({number}/{})", parts.len());
            }
        }
    }
}

/// Returns the longest path with which the names of all `ops` start.
fn find_name_prefix(ops: &[Op]) -> &str {
    let first_name = &ops[0].node.name;
    let mut length = first_name.len();
    for op in ops {
        let pairs = first_name.bytes().zip(op.node.name.bytes()).take(length);
        let common_length = pairs.take_while(|(left, right)| left == right).count();
        length = common_length.min(op.node.name.len().saturating_sub(1));
    }
    let common_text = &first_name[..first_name.floor_char_boundary(length)];
    let separator = common_text.rfind('/').or_else(|| common_text.rfind('.'));
    &common_text[..separator.map_or(0, |index| index + 1)]
}

fn measure_cost(source: &Source, op_id: OpId) -> Cost {
    let graph = source.graph;
    let op = &graph.ops[op_id];
    let mut cost = Cost::default();
    cost[Metric::Flops] = count_op_flops(graph, op).into();
    cost[Metric::Bytes] = count_op_bytes(graph, op).into();
    let mut inputs: Vec<_> = op.iter_inputs().collect();
    inputs.sort_unstable();
    inputs.dedup();
    for input in inputs {
        if let (TensorOrigin::Initializer(_), Some(ty)) = (&graph[input].origin, &graph[input].ty)
            && source.liveness.find_first_use(input) == Some(op_id)
        {
            let amount = &mut cost[Metric::WeightBytes];
            amount.value = amount.value.saturating_add(ty.count_bytes());
        }
    }
    cost
}

/// A copy belongs to the pass that produces its first input.
fn find_passes(source: &Source) -> IdVec<OpId, Pass> {
    let mut passes: IdVec<OpId, Pass> = IdVec::new();
    for op in &source.graph.ops {
        passes.push(match op.kind {
            OpKind::Model(_) | OpKind::RandomSeed => Pass::Forward,
            OpKind::Loss => Pass::Loss,
            OpKind::Gradient => Pass::Backward,
            OpKind::Copy(_) => {
                let mut inputs = op.iter_inputs();
                let producer = inputs.find_map(|input| source.liveness.get_producer(input));
                producer.map_or(Pass::Forward, |producer| passes[producer])
            }
            _ => Pass::Update,
        });
    }
    passes
}
