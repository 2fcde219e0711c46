//! Lists the changes of opsets, model inputs and outputs, and function signatures.

use std::collections::{BTreeMap, BTreeSet};

use super::alignment::pair_ports_by_name;
use super::bijection::Pair;
use super::change::{ChangeKind, format_mismatch};
use super::comparison::Explainer;
use super::op_matching::pair_ports;
use super::structure::{Function, Graph, Port};
use crate::base::text::{self, quote};

impl Explainer<'_> {
    pub fn compare_interfaces(&mut self) {
        let actual = self.actual.structure;
        let expected = self.expected.structure;
        self.compare_opsets("", &actual.opsets, &expected.opsets);
        if actual.training_info != expected.training_info {
            self.add_change(ChangeKind::Config, "training_info", "the content differs");
        }
        let graphs = [&actual.main_graph, &expected.main_graph];
        self.compare_ports("input", graphs.map(|graph| &graph.inputs[..]));
        self.compare_ports("output", graphs.map(|graph| &graph.outputs[..]));
        for (name, function) in &actual.functions {
            match expected.functions.get(name) {
                Some(other) => self.compare_function(name, function, other),
                None => self.add_change(ChangeKind::Config, name, "only A has this function"),
            }
        }
        for name in expected.functions.keys() {
            if !actual.functions.contains_key(name) {
                self.add_change(ChangeKind::Config, name, "only B has this function");
            }
        }
    }

    fn compare_opsets(
        &mut self,
        suffix: &str,
        actual: &BTreeMap<String, i64>,
        expected: &BTreeMap<String, i64>,
    ) {
        let domains: BTreeSet<&String> = actual.keys().chain(expected.keys()).collect();
        for domain in domains {
            if actual.get(domain) != expected.get(domain) {
                let message = format_mismatch("version", actual.get(domain), expected.get(domain));
                let subject = if domain.is_empty() { "ai.onnx" } else { domain };
                self.add_change(ChangeKind::Opset, subject, message + suffix);
            }
        }
    }

    /// The inputs and outputs of the main graph are bound by name.
    fn compare_ports(&mut self, noun: &str, ports: [&[Port]; 2]) {
        let positions = pair_ports_by_name([self.actual, self.expected], ports);
        let [actual, expected] = ports;
        for (position, port) in actual.iter().enumerate() {
            let name = self.actual.get_value_name(port.value);
            let Some(expected_position) = positions.get_expected(position) else {
                let message = format!("{noun} of type {}", port.type_text);
                self.add_change(ChangeKind::StreamAdded, name, message);
                continue;
            };
            let other = &expected[expected_position];
            if let Some(message) = compare_declared_types(port, other) {
                self.add_change(ChangeKind::StreamType, name, message);
            }
            let values = Pair {
                actual: port.value,
                expected: other.value,
            };
            self.compare_result(name, "the source of the model output", values);
        }
        for (position, port) in expected.iter().enumerate() {
            if positions.get_actual(position).is_none() {
                let name = self.expected.get_value_name(port.value);
                let message = format!("{noun} of type {}", port.type_text);
                self.add_change(ChangeKind::StreamRemoved, name, message);
            }
        }
        if !positions
            .iter_pairs()
            .is_sorted_by_key(|pair| pair.expected)
        {
            let message = format!("the model's {noun}s have another order");
            self.add_change(ChangeKind::Config, &format!("{noun}s"), message);
        }
    }

    fn compare_result(&mut self, subject: &str, noun: &str, values: Pair) {
        if !self.splices.are_connected(values) {
            let message = self.describe_rewiring(noun, Some(values.actual), Some(values.expected));
            self.add_change(ChangeKind::Input, subject, message);
        }
    }

    fn compare_function(&mut self, name: &str, actual: &Function, expected: &Function) {
        let suffix = format!(", in function {}", quote(name));
        self.compare_opsets(&suffix, &actual.opsets, &expected.opsets);
        let defaults = [&actual.attribute_defaults, &expected.attribute_defaults];
        let mut messages = self.compare_attributes(name, defaults, None);
        if actual.attribute_names != expected.attribute_names {
            messages.push("the attribute names differ".into());
        }
        messages.extend(self.compare_signatures(&actual.body, &expected.body));
        for message in messages {
            self.add_change(ChangeKind::Attribute, name, message);
        }
        for (index, values) in pair_ports(&actual.body.outputs, &expected.body.outputs).enumerate()
        {
            self.compare_result(name, &format!("output {index} of the function"), values);
        }
    }

    /// Describes the first difference between the ports of two subgraphs or function bodies.
    pub fn compare_signatures(&self, actual: &Graph, expected: &Graph) -> Option<String> {
        for (noun, actual, expected) in [
            ("input", &actual.inputs, &expected.inputs),
            ("output", &actual.outputs, &expected.outputs),
        ] {
            if actual.len() != expected.len() {
                let count = text::format_count(actual.len(), noun);
                return Some(format!("{count}, expected {}", expected.len()));
            }
            for (actual, expected) in actual.iter().zip(expected) {
                if let Some(message) = compare_declared_types(actual, expected) {
                    let name = quote(self.actual.get_value_name(actual.value));
                    return Some(format!("{noun} {name}: {message}"));
                }
            }
        }
        None
    }
}

fn compare_declared_types(actual: &Port, expected: &Port) -> Option<String> {
    if actual.type_text != expected.type_text {
        let [actual, expected] = [actual, expected].map(|port| Some(&port.type_text));
        return Some(format_mismatch("the declared type", actual, expected));
    }
    (actual.other_type != expected.other_type).then(|| "the declared type differs".into())
}
