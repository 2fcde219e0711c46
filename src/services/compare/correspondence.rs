//! Assigns to each tensor of the actual side the reference's value that it is compared with.

use std::collections::{HashMap, HashSet};

use super::reference::Port;
use super::stepped_run::Site;
use super::tensor_dump::TensorDump;
use crate::base::ids::{IdVec, OpId, TensorId};
use crate::base::text::quote;
use crate::compiler::plan::Plan;
use crate::ir::diff::{Change, ChangeKind, GraphAlignment};
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::ops::{self, OpCategory};

const COMMUTATIVE_OP_TYPES: [&str; 8] = ["Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Xor"];

/// An input of an op that is a weight, which training updates on both sides.
pub struct TrainedInput {
    pub input_index: usize,
    pub weight: TensorId,
    pub port: Port,
}

#[derive(Default)]
pub struct Correspondence {
    /// The reference of each op output that has one.
    pub tensor_ports: HashMap<TensorId, Port>,
    /// The reference of each model output that has one, by its index among the plan's results.
    pub result_ports: HashMap<usize, Port>,
    pub trained_inputs: HashMap<OpId, Vec<TrainedInput>>,
    /// The actual side's ops that the reference lacks. Their outputs may still have a reference.
    pub added_ops: Vec<OpId>,
    /// The names of the reference's ops, or dumped tensors, that the actual side lacks.
    pub removed_names: Vec<String>,
    pub added_outputs: Vec<String>,
    pub removed_outputs: Vec<String>,
    pub changes: Vec<Change>,
    /// For each op that reads the result of a removed op in the reference, that removal.
    pub removed_inputs: HashMap<OpId, Vec<Change>>,
}

/// Returns the indices of the results that are outputs of the model, or its loss.
fn list_output_indices(plan: &Plan, includes_loss: bool) -> Vec<usize> {
    let mut indices = Vec::new();
    for (index, result) in plan.results.iter().enumerate() {
        let is_loss = plan.is_training() && index + 1 == plan.results.len();
        if plan.graph.outputs.contains(&result.tensor) || (is_loss && includes_loss) {
            indices.push(index);
        }
    }
    indices
}

impl Correspondence {
    /// Iterates over each port once for every time that it is read per feed element.
    pub fn iter_ports(&self) -> impl Iterator<Item = Port> {
        let trained_inputs = self.trained_inputs.values().flatten();
        let ports = self.tensor_ports.values().chain(self.result_ports.values());
        ports.copied().chain(trained_inputs.map(|input| input.port))
    }

    /// Matches a dumped tensor by the name of a tensor, or else of the op that produces it.
    /// `original_names` has the name of each tensor that the conversion to F16 renamed.
    pub fn from_dump(
        plan: &Plan,
        dump: &TensorDump,
        original_names: &HashMap<String, String>,
    ) -> Self {
        let graph = &plan.graph;
        let mut correspondence = Self::default();
        for (op_id, op) in graph.iter_computing_ops() {
            let mut is_matched = false;
            for (index, &output) in op.outputs.iter().enumerate() {
                let Some(tensor_id) = output else { continue };
                let name = &graph[tensor_id].name;
                let mut names = vec![original_names.get(name).unwrap_or(name)];
                if index == 0 && graph.find_tensor(&op.node.name).is_none() {
                    names.push(&op.node.name);
                }
                if let Some(dump_index) = names.iter().find_map(|name| dump.find_tensor(name)) {
                    let port = Port::Dumped(dump_index);
                    correspondence.tensor_ports.insert(tensor_id, port);
                    is_matched = true;
                }
            }
            if !is_matched {
                correspondence.added_ops.push(op_id);
            }
        }
        for index in list_output_indices(plan, true) {
            let result = &plan.results[index];
            let named_port = dump.find_tensor(&result.name).map(Port::Dumped);
            match named_port.or(correspondence.tensor_ports.get(&result.tensor).copied()) {
                Some(port) => _ = correspondence.result_ports.insert(index, port),
                None => correspondence.added_outputs.push(result.name.clone()),
            }
        }
        let used_ports: HashSet<Port> = correspondence.iter_ports().collect();
        for (index, tensor) in dump.tensors.iter().enumerate() {
            let is_used = used_ports.contains(&Port::Dumped(index));
            if !is_used && graph.find_tensor(&tensor.name).is_none() {
                correspondence.removed_names.push(tensor.name.clone());
            }
        }
        correspondence
    }

    pub fn from_alignment(actual: &Plan, expected: &Plan, alignment: &GraphAlignment) -> Self {
        let mut matcher = Matcher {
            actual,
            expected,
            actual_originals: actual.graph.find_copy_originals(),
            expected_originals: expected.graph.find_copy_originals(),
            expected_ports: list_tensor_ports(expected),
            tensor_pairs: HashMap::new(),
            correspondence: Self::default(),
        };
        matcher.pair_op_outputs(alignment);
        matcher.pair_results();
        matcher.pair_op_inputs(alignment);
        matcher.pair_by_name();
        matcher.find_removed_inputs(alignment);
        matcher
            .correspondence
            .changes
            .clone_from(&alignment.changes);
        matcher.into_correspondence()
    }
}

/// Returns the port at which each tensor is stored or produced, or else first read.
fn list_tensor_ports(plan: &Plan) -> HashMap<TensorId, Port> {
    let graph = &plan.graph;
    let updated_ids: HashSet<TensorId> = plan.iter_updated_weights().collect();
    let mut ports = HashMap::new();
    for (tensor_id, tensor) in graph.tensors.iter_enumerated() {
        if tensor.is_persistent() && !updated_ids.contains(&tensor_id) {
            ports.insert(tensor_id, Port::Stored(tensor_id));
        }
    }
    for (op_id, op) in graph.ops.iter_enumerated() {
        for (index, input) in op.inputs.iter().enumerate() {
            if let Some(tensor_id) = *input {
                ports.entry(tensor_id).or_insert(Port::Input(op_id, index));
            }
        }
        for (index, output) in op.outputs.iter().enumerate() {
            if let Some(tensor_id) = *output {
                ports.insert(tensor_id, Port::Output(Site::Op(op_id), index));
            }
        }
    }
    ports
}

fn is_layout_op(op: &Op) -> bool {
    ops::find_category(&op.node) == Some(OpCategory::Layout)
}

/// Returns the tensors that are read, but only by layout ops that the other side lacks.
fn find_rearranged_tensors(graph: &Graph, is_paired: impl Fn(OpId) -> bool) -> HashSet<TensorId> {
    let originals = graph.find_copy_originals();
    let mut rearranged_ids = HashSet::new();
    let mut other_ids: HashSet<TensorId> = graph.outputs.iter().copied().collect();
    for (op_id, op) in graph.iter_computing_ops() {
        let input_ids = op.iter_inputs().map(|input| originals[input]);
        if !is_paired(op_id) && is_layout_op(op) {
            rearranged_ids.extend(input_ids);
        } else {
            other_ids.extend(input_ids);
        }
    }
    &rearranged_ids - &other_ids
}

/// Returns the names of the actual side's ops whose type or attributes are changed.
fn list_changed_names(alignment: &GraphAlignment) -> HashSet<&String> {
    let mut names = HashSet::new();
    for change in &alignment.changes {
        if matches!(change.kind, ChangeKind::OpType | ChangeKind::Attribute) {
            names.insert(&change.subject);
        }
    }
    names
}

struct Matcher<'a> {
    actual: &'a Plan,
    expected: &'a Plan,
    actual_originals: IdVec<TensorId, TensorId>,
    expected_originals: IdVec<TensorId, TensorId>,
    expected_ports: HashMap<TensorId, Port>,
    /// The expected tensor for each actual one. The first rule that pairs a tensor decides.
    tensor_pairs: HashMap<TensorId, TensorId>,
    correspondence: Correspondence,
}

impl Matcher<'_> {
    /// A changed layout op is left out if further layout ops follow it on one side only. It is
    /// then part of a rewritten sequence, of which only the last results correspond.
    fn pair_op_outputs(&mut self, alignment: &GraphAlignment) {
        let paired_ids: HashSet<&OpId> = alignment.ops.iter().flatten().collect();
        let changed_names = list_changed_names(alignment);
        let actual_rearranged =
            find_rearranged_tensors(&self.actual.graph, |op_id| alignment.ops[op_id].is_some());
        let expected_rearranged =
            find_rearranged_tensors(&self.expected.graph, |op_id| paired_ids.contains(&op_id));
        for (op_id, op) in self.actual.graph.iter_computing_ops() {
            let Some(expected_id) = alignment.ops[op_id] else {
                self.correspondence.added_ops.push(op_id);
                continue;
            };
            let is_changed_layout = changed_names.contains(&op.node.name) && is_layout_op(op);
            let expected_op = &self.expected.graph.ops[expected_id];
            for pair in op.outputs.iter().zip(&expected_op.outputs) {
                let (&Some(actual), &Some(expected)) = pair else {
                    continue;
                };
                let is_rearranged =
                    actual_rearranged.contains(&actual) || expected_rearranged.contains(&expected);
                if !(is_changed_layout && is_rearranged) {
                    self.tensor_pairs.insert(actual, expected);
                }
            }
        }
        for (op_id, op) in self.expected.graph.iter_computing_ops() {
            if !paired_ids.contains(&op_id) {
                self.correspondence.removed_names.push(op.node.name.clone());
            }
        }
    }

    /// Pairs outputs by name, then by their producers, and then in order if as many remain.
    fn pair_results(&mut self) {
        let includes_loss = self.actual.is_training() && self.expected.is_training();
        let mut actual_indices = list_output_indices(self.actual, includes_loss);
        let mut expected_indices = list_output_indices(self.expected, includes_loss);
        let mut pairs = Vec::new();
        for is_by_name in [true, false] {
            actual_indices.retain(|&actual_index| {
                let actual = &self.actual.results[actual_index];
                let position = expected_indices.iter().position(|&index| {
                    let expected = &self.expected.results[index];
                    if is_by_name {
                        actual.name == expected.name
                    } else {
                        self.tensor_pairs.get(&actual.tensor) == Some(&expected.tensor)
                    }
                });
                pairs.extend(position.map(|index| (actual_index, expected_indices.remove(index))));
                position.is_none()
            });
        }
        let are_renamed = actual_indices.len() == expected_indices.len()
            && actual_indices
                .iter()
                .zip(&expected_indices)
                .all(|(&a, &e)| {
                    self.have_same_shape(
                        self.actual.results[a].tensor,
                        self.expected.results[e].tensor,
                    )
                });
        if are_renamed {
            pairs.extend(actual_indices.drain(..).zip(expected_indices.drain(..)));
        }
        for (actual_index, expected_index) in pairs {
            let port = Port::Output(Site::Result(expected_index), 0);
            self.correspondence.result_ports.insert(actual_index, port);
            let actual = self.actual.results[actual_index].tensor;
            let expected = self.expected.results[expected_index].tensor;
            self.tensor_pairs.entry(actual).or_insert(expected);
        }
        for index in actual_indices {
            let name = self.actual.results[index].name.clone();
            self.correspondence.added_outputs.push(name);
        }
        for index in expected_indices {
            let name = self.expected.results[index].name.clone();
            self.correspondence.removed_outputs.push(name);
        }
    }

    /// The output of an inserted op is compared with what its consumer reads in the reference,
    /// unless the consumer is changed too, and so may expect other values.
    fn pair_op_inputs(&mut self, alignment: &GraphAlignment) {
        let changed_names = list_changed_names(alignment);
        let actual_weights: HashSet<TensorId> = self.actual.iter_updated_weights().collect();
        let expected_weights: HashSet<TensorId> = self.expected.iter_updated_weights().collect();
        for (op_id, op) in self.actual.graph.iter_computing_ops() {
            let Some(expected_id) = alignment.ops[op_id] else {
                continue;
            };
            let expected_op = &self.expected.graph.ops[expected_id];
            let is_swapped = self.has_swapped_operands(op, expected_op);
            for (input_index, &actual) in op.inputs.iter().enumerate() {
                let expected_index = if is_swapped {
                    1 - input_index
                } else {
                    input_index
                };
                let expected = expected_op.inputs.get(expected_index).copied().flatten();
                let (Some(actual), Some(expected)) = (actual, expected) else {
                    continue;
                };
                let actual = self.actual_originals[actual];
                let expected = self.expected_originals[expected];
                if !self.have_same_shape(actual, expected) {
                    continue;
                }
                if !changed_names.contains(&op.node.name) {
                    self.tensor_pairs.entry(actual).or_insert(expected);
                }
                if actual_weights.contains(&actual) && expected_weights.contains(&expected) {
                    let inputs = self.correspondence.trained_inputs.entry(op_id).or_default();
                    inputs.push(TrainedInput {
                        input_index,
                        weight: actual,
                        port: Port::Input(expected_id, expected_index),
                    });
                }
            }
        }
    }

    /// Whether the two operands of a commutative op correspond better in the opposite order.
    fn has_swapped_operands(&self, actual: &Op, expected: &Op) -> bool {
        let (&[Some(left), Some(right)], &[Some(first), Some(second)]) =
            (&actual.inputs[..], &expected.inputs[..])
        else {
            return false;
        };
        let count_matches = |actual: TensorId, expected: TensorId| {
            let actual = self.actual_originals[actual];
            let expected = self.expected_originals[expected];
            let is_paired = self.tensor_pairs.get(&actual) == Some(&expected);
            let are_stored = self.actual.graph[actual].is_persistent()
                && self.expected.graph[expected].is_persistent();
            usize::from(is_paired || are_stored)
        };
        let direct_count = count_matches(left, first) + count_matches(right, second);
        let swapped_count = count_matches(left, second) + count_matches(right, first);
        swapped_count > direct_count && COMMUTATIVE_OP_TYPES.contains(&actual.node.op_type.as_str())
    }

    /// Pairs the remaining outputs of added ops with tensors of their name that are not paired.
    fn pair_by_name(&mut self) {
        let paired_ids: HashSet<TensorId> = self.tensor_pairs.values().copied().collect();
        for &op_id in &self.correspondence.added_ops {
            for actual in self.actual.graph.ops[op_id].iter_outputs() {
                let name = &self.actual.graph[actual].name;
                // A number is no evidence: exporters assign it to another tensor in each export.
                if name.parse::<u64>().is_err()
                    && let Some(expected) = self.expected.graph.find_tensor(name)
                    && !paired_ids.contains(&expected)
                    && self.have_same_shape(actual, expected)
                {
                    self.tensor_pairs.entry(actual).or_insert(expected);
                }
            }
        }
    }

    fn find_removed_inputs(&mut self, alignment: &GraphAlignment) {
        let graph = &self.expected.graph;
        let paired_ids: HashSet<&OpId> = alignment.ops.iter().flatten().collect();
        for (op_id, expected_id) in alignment.ops.iter_enumerated() {
            for input in expected_id
                .iter()
                .flat_map(|&id| graph.ops[id].iter_inputs())
            {
                let port = self.expected_ports.get(&self.expected_originals[input]);
                if let Some(Port::Output(Site::Op(producer_id), _)) = port
                    && !paired_ids.contains(producer_id)
                {
                    let name = &graph.ops[*producer_id].node.name;
                    let message = format!("in B it reads op {}, which A lacks", quote(name));
                    let changes = self.correspondence.removed_inputs.entry(op_id).or_default();
                    changes.push(Change::new(ChangeKind::OpRemoved, name, message));
                }
            }
        }
    }

    /// A shape that is not known before the run is assumed to be the same.
    fn have_same_shape(&self, actual: TensorId, expected: TensorId) -> bool {
        match (
            &self.actual.graph[actual].ty,
            &self.expected.graph[expected].ty,
        ) {
            (Some(actual), Some(expected)) => actual.shape == expected.shape,
            _ => true,
        }
    }

    fn into_correspondence(mut self) -> Correspondence {
        for (_, op) in self.actual.graph.iter_computing_ops() {
            for tensor_id in op.iter_outputs() {
                if let Some(expected) = self.tensor_pairs.get(&tensor_id)
                    && let Some(&port) = self.expected_ports.get(expected)
                {
                    self.correspondence.tensor_ports.insert(tensor_id, port);
                }
            }
        }
        self.correspondence
    }
}
