//! Lists the ops that were added, removed, changed or renamed.

use std::collections::{BTreeMap, BTreeSet};

use super::bijection::Pair;
use super::change::{ChangeKind, format_mismatch};
use super::comparison::Explainer;
use super::defaults::find_default_value;
use super::index::{Index, Slot};
use super::structure::{Attribute, AttributeValue, NodeId, ValueId};
use crate::base::text::{self, quote};
use crate::ir::op::{IPU_ATTRIBUTE, PHASE_ATTRIBUTE, PLACEMENT_ATTRIBUTES, STAGE_ATTRIBUTE};

const MAX_LISTED_ITEMS: usize = 3;

impl Explainer<'_> {
    pub fn compare_ops(&mut self) {
        let ops = &self.alignment.ops;
        let is_added = |node| ops.get_expected(node).is_none();
        let is_removed = |node| ops.get_actual(node).is_none();
        let mut spliced_names = BTreeSet::new();
        spliced_names.extend(iter_output_names(self.actual, is_added));
        spliced_names.extend(iter_output_names(self.expected, is_removed));
        for &actual in &self.actual.ops {
            match ops.get_expected(actual) {
                Some(expected) => self.compare_op(Pair { actual, expected }, &spliced_names),
                None => self.add_unpaired_op(ChangeKind::OpAdded, self.actual, actual),
            }
        }
        for &node in self.expected.ops.iter().filter(|&&node| is_removed(node)) {
            self.add_unpaired_op(ChangeKind::OpRemoved, self.expected, node);
        }
    }

    /// The ops of a subgraph that the other side lacks are part of the change of the parent op.
    fn add_unpaired_op(&mut self, kind: ChangeKind, index: &Index, node: NodeId) {
        let scope = index.scopes[node];
        if let Some(parent) = scope.parent {
            let ops = &self.alignment.ops;
            let counterpart = match kind {
                ChangeKind::OpAdded => ops
                    .get_expected(parent)
                    .map(|id| self.expected.get_node(id)),
                _ => ops.get_actual(parent).map(|id| self.actual.get_node(id)),
            };
            if counterpart.is_none_or(|other| !other.attributes.contains_key(scope.attribute)) {
                return;
            }
        }
        let definition = index.get_node(node);
        let inputs = definition.inputs.iter().flatten();
        let input_names = inputs.map(|&value| quote(index.get_value_name(value)));
        let message = format!(
            "{}({}){}",
            text::escape(&definition.op_type),
            text::join_abbreviated(input_names, MAX_LISTED_ITEMS),
            index.format_scope_suffix(node)
        );
        self.add_change(kind, index.get_op_name(node), message);
    }

    fn add_op_change(&mut self, kind: ChangeKind, ops: Pair, message: &str) {
        let suffix = self.actual.format_scope_suffix(ops.actual);
        let subject = self.actual.get_op_name(ops.actual);
        self.add_change(kind, subject, format!("{message}{suffix}"));
    }

    fn compare_op(&mut self, ops: Pair, spliced_names: &BTreeSet<&str>) {
        let actual = self.actual.get_node(ops.actual);
        let expected = self.expected.get_node(ops.expected);
        let has_same_type = actual.op_type == expected.op_type;
        if has_same_type {
            let subject = self.actual.get_op_name(ops.actual);
            let attributes = [&actual.attributes, &expected.attributes];
            for message in self.compare_attributes(subject, attributes, Some(ops)) {
                self.add_op_change(ChangeKind::Attribute, ops, &message);
            }
            let has_same_outputs = (actual.outputs.iter().map(Option::is_some))
                .eq(expected.outputs.iter().map(Option::is_some));
            if !has_same_outputs {
                let [actual, expected] = [actual, expected].map(|node| {
                    let outputs = node.outputs.iter().enumerate();
                    let indices = outputs.filter_map(|(index, output)| output.and(Some(index)));
                    format!("[{}]", text::join(indices, ", "))
                });
                let message = format_mismatch("the set of outputs", Some(actual), Some(expected));
                self.add_op_change(ChangeKind::Attribute, ops, &message);
            }
        } else {
            let [actual, expected] = [actual, expected].map(|node| Some(quote(&node.op_type)));
            let message = format_mismatch("op type", actual, expected);
            self.add_op_change(ChangeKind::OpType, ops, &message);
        }
        self.compare_inputs(ops, has_same_type);
        self.compare_placement(ops);
        if let Some(message) = self.describe_renaming(ops, spliced_names) {
            self.add_op_change(ChangeKind::Renamed, ops, &message);
            // An op with a new name and a new type is as far away as a replacement.
            self.penalty += usize::from(!has_same_type);
        }
    }

    /// Describes each attribute that differs. `ops` are the nodes that have them, if any.
    pub fn compare_attributes(
        &mut self,
        subject: &str,
        [actual, expected]: [&BTreeMap<String, Attribute>; 2],
        ops: Option<Pair>,
    ) -> Vec<String> {
        let mut messages = Vec::new();
        let names: BTreeSet<&String> = actual.keys().chain(expected.keys()).collect();
        for name in names {
            if PLACEMENT_ATTRIBUTES.contains(&name.as_str()) {
                continue;
            }
            let noun = format!("attribute {}", quote(name));
            match (actual.get(name), expected.get(name)) {
                (Some(actual), Some(expected)) => {
                    messages.extend(self.compare_attribute(subject, &noun, actual, expected));
                }
                (Some(actual), None) => {
                    let node = ops.map(|ops| ops.expected);
                    if let Err(default) = check_default(self.expected, node, name, actual) {
                        messages.push(format_mismatch(&noun, Some(actual.to_string()), default));
                    }
                }
                (None, Some(expected)) => {
                    let node = ops.map(|ops| ops.actual);
                    if let Err(default) = check_default(self.actual, node, name, expected) {
                        messages.push(format_mismatch(&noun, default, Some(expected.to_string())));
                    }
                }
                (None, None) => {}
            }
        }
        messages
    }

    fn compare_attribute(
        &mut self,
        subject: &str,
        noun: &str,
        actual: &Attribute,
        expected: &Attribute,
    ) -> Option<String> {
        if actual.value != expected.value || actual.graphs.len() != expected.graphs.len() {
            let actual = actual.to_string();
            let expected = expected.to_string();
            if actual == expected {
                return Some(format!("{noun} differs"));
            }
            return Some(format_mismatch(noun, Some(actual), Some(expected)));
        }
        let mut difference =
            self.compare_constants(subject, &actual.constants, &expected.constants);
        for (actual, expected) in actual.graphs.iter().zip(&expected.graphs) {
            difference = difference.or_else(|| self.compare_signatures(actual, expected));
        }
        difference.map(|difference| format!("{noun}: {difference}"))
    }

    /// After a change of type, an input that only one of the ops has is part of that change.
    fn compare_inputs(&mut self, ops: Pair, has_same_type: bool) {
        let actual_edges = self.actual.edges[ops.actual].iter();
        let edges = actual_edges.chain(&self.expected.edges[ops.expected]);
        let slots: BTreeSet<Slot> = edges.map(|edge| edge.slot).collect();
        let mut messages = Vec::new();
        for slot in slots {
            let actual = self.actual.find_input(ops.actual, slot);
            let expected = self.expected.find_input(ops.expected, slot);
            let is_changed = match (actual, expected) {
                (Some(actual), Some(expected)) => {
                    !self.splices.are_connected(Pair { actual, expected })
                }
                _ => has_same_type && matches!(slot, Slot::Input(_)),
            };
            if is_changed {
                let noun = match slot {
                    Slot::Input(index) => format!("input {index}"),
                    Slot::SubgraphOutput {
                        attribute, index, ..
                    } => {
                        format!("output {index} of {}", quote(attribute))
                    }
                };
                messages.push(self.describe_rewiring(&noun, actual, expected));
            }
        }
        if !messages.is_empty() {
            // Otherwise an alignment could hide many wrong edges in one change.
            self.penalty += messages.len() - 1;
            let message = text::join_abbreviated(messages, MAX_LISTED_ITEMS);
            self.add_op_change(ChangeKind::Input, ops, &message);
        }
    }

    /// Names both values as in A where possible, since a name of B may denote another value there.
    pub fn describe_rewiring(
        &self,
        noun: &str,
        actual: Option<ValueId>,
        expected: Option<ValueId>,
    ) -> String {
        let get_name = |value| quote(self.actual.get_value_name(value));
        let expected_name = expected.map(|value| match self.alignment.values.get_actual(value) {
            Some(counterpart) => get_name(counterpart),
            None => format!("{} of B", quote(self.expected.get_value_name(value))),
        });
        format_mismatch(noun, actual.map(get_name), expected_name)
    }

    fn compare_placement(&mut self, ops: Pair) {
        let mut messages = Vec::new();
        for (name, noun) in [
            (IPU_ATTRIBUTE, "IPU"),
            (STAGE_ATTRIBUTE, "pipeline stage"),
            (PHASE_ATTRIBUTE, "execution phase"),
        ] {
            let actual = self.actual.get_node(ops.actual).attributes.get(name);
            let expected = self.expected.get_node(ops.expected).attributes.get(name);
            if actual.map(|value| &value.value) != expected.map(|value| &value.value) {
                messages.push(format_mismatch(noun, actual, expected));
            }
        }
        if !messages.is_empty() {
            self.add_op_change(ChangeKind::Placement, ops, &messages.join("; "));
        }
    }

    /// An output whose name moved to or from an inserted or removed op is part of that change.
    fn describe_renaming(&self, ops: Pair, spliced_names: &BTreeSet<&str>) -> Option<String> {
        let actual = self.actual.get_node(ops.actual);
        let expected = self.expected.get_node(ops.expected);
        let actual_name = self.actual.get_op_name(ops.actual);
        let expected_name = self.expected.get_op_name(ops.expected);
        let is_named = !actual.name.is_empty() || !expected.name.is_empty();
        if is_named && actual_name != expected_name {
            return Some(format!("the op is {} in B", quote(expected_name)));
        }
        for outputs in actual.outputs.iter().zip(&expected.outputs) {
            let (&Some(actual), &Some(expected)) = outputs else {
                continue;
            };
            let names = [
                self.actual.get_value_name(actual),
                self.expected.get_value_name(expected),
            ];
            if names[0] != names[1] && !names.iter().any(|name| spliced_names.contains(name)) {
                let [actual, expected] = names.map(quote);
                return Some(format!("the output {actual} is {expected} in B"));
            }
        }
        None
    }
}

fn iter_output_names<'a>(
    index: &'a Index,
    is_selected: impl Fn(NodeId) -> bool,
) -> impl Iterator<Item = &'a str> {
    let nodes = index.ops.iter().filter(move |&&node| is_selected(node));
    let outputs = nodes.flat_map(|&node| index.get_node(node).outputs.iter().flatten());
    outputs.map(|&value| index.get_value_name(value))
}

/// Fails unless `attribute` is the default of `node`, with the text of that default if it has one.
fn check_default(
    index: &Index,
    node: Option<NodeId>,
    name: &str,
    attribute: &Attribute,
) -> Result<(), Option<String>> {
    let node = node.ok_or(None)?;
    if index.is_default(node, name, &attribute.value) {
        return Ok(());
    }
    let op_type = &index.get_node(node).op_type;
    let default: Option<AttributeValue> =
        find_default_value(op_type, index.scopes[node].opset, name);
    Err(default.map(|value| format!("{value} (the default)")))
}
