//! Tests the changes that `diff` reports for two models or bundles.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::support::onnx_encoder::{Attribute, Graph, Node};
use crate::support::{TestDirectory, collect_field, create_seeded_config, parse_json};

fn diff_models(actual: &Graph, expected: &Graph) -> Value {
    let directory = TestDirectory::new();
    directory.write_file("a.onnx", actual.encode_model());
    directory.write_file("b.onnx", expected.encode_model());
    parse_json(&directory.run_command("diff a.onnx b.onnx --json").stdout)
}

/// Returns `KIND SUBJECT` for each change.
fn list_changes(document: &Value) -> Vec<String> {
    let mut changes = Vec::new();
    for change in document["changes"].as_array().unwrap() {
        let [kind, subject] = ["kind", "subject"].map(|key| change[key].as_str().unwrap());
        changes.push(format!("{kind} {subject}"));
    }
    changes
}

fn list_differences(document: &Value) -> Vec<String> {
    let mut changes = list_changes(document);
    changes.retain(|change| !change.starts_with("renamed "));
    changes
}

#[track_caller]
fn assert_changes(actual: &str, expected: &str, changes: &[&str]) {
    let document = diff_models(&Graph::parse(actual), &Graph::parse(expected));
    assert_eq!(list_changes(&document), changes, "{document}");
}

/// Names ops, inner tensors and weights by position, as an exporter does.
fn renumber(graph: &Graph) -> Graph {
    let mut renumbered = graph.clone();
    let mut names = HashMap::new();
    for (index, (name, _)) in renumbered.weights.iter_mut().enumerate() {
        names.insert(name.clone(), format!("w{index}"));
        *name = format!("w{index}");
    }
    for (index, node) in renumbered.nodes.iter_mut().enumerate() {
        node.name = format!("n{index}");
        for input in &mut node.inputs {
            *input = names.get(input).unwrap_or(input).clone();
        }
        if !graph.outputs.contains(&node.output) {
            names.insert(node.output.clone(), format!("t{index}"));
            node.output = format!("t{index}");
        }
    }
    renumbered
}

#[derive(Clone, Copy, Debug)]
enum Edit {
    Insert,
    Remove,
    ChangeType,
    ChangeAttribute,
    Rewire,
    Move,
}

/// An op's type, and the distances back to its two inputs.
type OpChoice = (usize, usize, usize);

/// The few op types make many ops alike. Every op contributes to an output.
fn build_random_graph(choices: &[OpChoice]) -> Graph {
    let mut graph = Graph::parse("first Abs x");
    for (index, &(type_index, left_distance, right_distance)) in choices.iter().enumerate() {
        let [left, right] = [left_distance, right_distance]
            .map(|distance| &graph.nodes[index.saturating_sub(distance)].output);
        let definition = match type_index {
            0 => format!("Relu {left}"),
            1 => format!("LeakyRelu {left}"),
            2 => format!("Add {left} {right}"),
            _ => format!("Mul {left} weight{index}"),
        };
        if type_index > 2 {
            graph = graph.with_weight(&format!("weight{index}"), &[index as f32, 1.0]);
        }
        graph
            .nodes
            .push(Node::parse(&format!("op{index} {definition}")));
    }
    let mut sink = Node::parse("y Sum");
    for node in &graph.nodes {
        if !graph
            .nodes
            .iter()
            .any(|other| other.inputs.contains(&node.output))
        {
            sink.inputs.push(node.output.clone());
        }
    }
    graph.nodes.push(sink);
    graph.outputs = vec!["y".into()];
    graph
}

fn replace_inputs(nodes: &mut [Node], old_name: &str, new_name: &str) {
    for input in nodes.iter_mut().flat_map(|node| &mut node.inputs) {
        if input == old_name {
            *input = new_name.into();
        }
    }
}

/// Edits the op at `index`, and returns the kind of the change.
fn apply_edit(graph: &mut Graph, edit: Edit, index: usize, other: Index) -> &'static str {
    let node = graph.nodes[index].clone();
    match edit {
        Edit::Insert => {
            let op_type = other.get(&["Relu", "LeakyRelu", "Erf"]);
            replace_inputs(&mut graph.nodes, &node.inputs[0], "new");
            let inserted = Node::parse(&format!("new {op_type} {}", node.inputs[0]));
            let first_consumer = graph
                .nodes
                .iter()
                .position(|node| node.inputs.contains(&inserted.output));
            graph.nodes.insert(first_consumer.unwrap(), inserted);
            "op-added"
        }
        Edit::Remove => {
            graph.nodes.remove(index);
            graph
                .weights
                .retain(|(name, _)| !node.inputs.contains(name));
            replace_inputs(&mut graph.nodes, &node.output, &node.inputs[0]);
            "op-removed"
        }
        Edit::ChangeType => {
            graph.nodes[index].op_type = "Max".into();
            "op-type"
        }
        Edit::ChangeAttribute => {
            graph.nodes[index]
                .attributes
                .push(("alpha", Attribute::Float(0.5)));
            "attribute"
        }
        Edit::Rewire => {
            let earlier = graph.nodes[..index].iter().map(|node| node.output.clone());
            let mut sources: Vec<String> = earlier.chain(["x".into()]).collect();
            sources.retain(|name| *name != node.inputs[0]);
            graph.nodes[index].inputs[0] = other.get(&sources).clone();
            "input"
        }
        Edit::Move => {
            graph.nodes[index]
                .attributes
                .push(("__ipu_number", Attribute::Int(1)));
            "placement"
        }
    }
}

fn generate_choices() -> impl Strategy<Value = Vec<OpChoice>> {
    prop::collection::vec((0..4usize, 0..3usize, 0..6usize), 2..30)
}

const EDITS: [Edit; 6] = [
    Edit::Insert,
    Edit::Remove,
    Edit::ChangeType,
    Edit::ChangeAttribute,
    Edit::Rewire,
    Edit::Move,
];

proptest! {
    #![proptest_config(create_seeded_config(300))]

    #[test]
    fn one_edit_is_one_change(
        choices in generate_choices(),
        edit in prop::sample::select(&EDITS[..]),
        target: Index,
        other: Index,
    ) {
        let base = build_random_graph(&choices);
        let index = 1 + target.index(choices.len());
        let mut edited = base.clone();
        let kind = apply_edit(&mut edited, edit, index, other);
        let subject = match edit {
            Edit::Insert => "new",
            _ => &base.nodes[index].name,
        };
        let document = diff_models(&edited, &base);
        prop_assert_eq!(list_changes(&document), [format!("{kind} {subject}")]);
        prop_assert_eq!(&document["equal"], false);

        let changes = list_differences(&diff_models(&renumber(&edited), &renumber(&base)));
        if matches!(edit, Edit::Insert | Edit::Remove) {
            // Of several consecutive ops of one type, any may be the one.
            prop_assert_eq!(changes.len(), 1, "{:?}", changes);
            prop_assert!(changes[0].starts_with(kind));
        } else {
            prop_assert_eq!(changes, [format!("{kind} n{index}")]);
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(60))]

    #[test]
    fn new_names_and_another_op_order_leave_models_equal(choices in generate_choices()) {
        let base = build_random_graph(&choices);
        let mut actual = renumber(&base);
        actual.nodes.reverse();
        let document = diff_models(&actual, &base);
        prop_assert_eq!(&document["equal"], true);
        prop_assert_eq!(list_changes(&document).len(), base.nodes.len() + base.weights.len());
    }
}

#[test]
fn an_op_at_either_end_is_one_change() {
    assert_changes("a Abs x; y Relu a", "y Relu x", &["op-added a"]);
    assert_changes("y Relu x", "a Abs x; y Relu a", &["op-removed a"]);
    let mut actual = Graph::parse("t Relu x; y Abs t");
    let mut expected = Graph::parse("y Relu x");
    for node in actual.nodes.iter_mut().chain(&mut expected.nodes) {
        node.name.clear();
    }
    assert_eq!(
        list_changes(&diff_models(&actual, &expected)),
        ["op-added y"]
    );
}

#[test]
fn a_replaced_block_does_not_rewire_its_consumer() {
    assert_changes(
        "a Abs x; fused HardSwish a; y Neg fused",
        "a Abs x; gate HardSigmoid a; product Mul a gate; y Neg product",
        &["op-type fused", "op-removed gate", "renamed fused"],
    );
}

#[test]
fn swapped_operands_are_one_change() {
    assert_changes("a Abs x; y Sub a x", "a Abs x; y Sub x a", &["input y"]);
}

#[test]
fn a_default_value_that_one_side_spells_out_is_no_change() {
    let base = Graph::parse("a LeakyRelu x; b MaxPool a; y Softmax b");
    let explicit = base
        .clone()
        .with_attribute("a", "alpha", Attribute::Float(0.01))
        .with_attribute("b", "strides", Attribute::Ints(vec![1, 1]))
        .with_attribute("y", "axis", Attribute::Int(-1));
    assert_eq!(diff_models(&explicit, &base)["changes"], json!([]));
    assert_eq!(diff_models(&base, &explicit)["equal"], true);
    let changed = base.clone().with_attribute("y", "axis", Attribute::Int(0));
    let message = "attribute 'axis' is 0, expected -1 (the default)";
    assert_eq!(
        diff_models(&changed, &base)["changes"],
        json!([{"kind": "attribute", "subject": "y", "message": message}])
    );
}

#[test]
fn changes_in_subgraphs_name_the_inner_op() {
    let build_model = |then_branch, else_branch| {
        Graph::parse("a Abs x; y If x")
            .with_attribute("y", "then_branch", Graph::parse_branch(then_branch))
            .with_attribute("y", "else_branch", Graph::parse_branch(else_branch))
    };
    let base = build_model("p Relu a", "q Neg a");
    for (actual, expected_changes) in [
        (
            build_model("new Erf a; p Relu new", "q Neg a"),
            vec!["op-added new"],
        ),
        (build_model("p Relu a", "q Neg x"), vec!["input q"]),
        (
            build_model("p Neg a", "q Relu a"),
            vec!["op-type q", "op-type p"],
        ),
        (Graph::parse("a Abs x; y Identity x"), vec!["op-type y"]),
    ] {
        assert_eq!(list_changes(&diff_models(&actual, &base)), expected_changes);
    }
}

#[test]
fn several_edits_in_a_large_renumbered_model_are_found() {
    let mut base = Graph::parse("first Abs x");
    for index in 0..10_000 {
        let previous = &base.nodes[index].output;
        let op_type = ["Relu", "Add", "Tanh"][index % 3];
        // Every third op reads `x`, which gives that tensor thousands of consumers.
        let second_input = if op_type == "Add" { "x" } else { "" };
        base.nodes.push(Node::parse(&format!(
            "op{index} {op_type} {previous} {second_input}"
        )));
    }
    base.nodes.push(Node::parse("y Neg op9999"));
    base.outputs = vec!["y".into()];
    let mut edited = base.clone();
    edited.nodes[8000].op_type = "Sub".into();
    edited.nodes[5000]
        .attributes
        .push(("alpha", Attribute::Float(2.0)));
    replace_inputs(&mut edited.nodes, "op1000", "new");
    edited.nodes.insert(1002, Node::parse("new Erf op1000"));
    let document = diff_models(&renumber(&edited), &renumber(&base));
    let expected_changes = ["op-added n1002", "attribute n5001", "op-type n8001"];
    assert_eq!(list_differences(&document), expected_changes);
}

#[test]
fn tensor_rows_have_error_metrics_and_the_worst_is_first() {
    let base = Graph::parse("a Mul x large; y Mul a small");
    let document = diff_models(
        &base
            .clone()
            .with_weight("large", &[3e38, 1e30])
            .with_weight("small", &[4.0, 3.0]),
        &base
            .with_weight("large", &[3e38, 0.0])
            .with_weight("small", &[0.0, 4.0]),
    );
    assert_eq!(document["changes"], json!([]));
    let rows = &document["tensors"];
    assert_eq!(collect_field(rows, "name"), json!(["small", "large"]));
    for (value, expected) in [
        (&rows[0]["rel_l2"], 17f64.sqrt() / 4.0),
        (&rows[0]["cosine"], 0.6),
        (&rows[1]["rel_l2"], 1e30 / 3e38),
    ] {
        assert!(
            (value.as_f64().unwrap() / expected - 1.0).abs() < 1e-6,
            "{value}"
        );
    }
}

#[test]
fn error_metrics_cover_the_range_of_f64_and_skip_shared_non_finite_values() {
    let directory = TestDirectory::new();
    for (actual, expected, rel_l2, cosine) in [
        (
            "[1.5e308, 1.5e308]",
            "[-1.5e308, -1.5e308]",
            json!(2.0),
            json!(-1.0),
        ),
        ("[2e-300, 0.0]", "[1e-300, 0.0]", json!(1.0), json!(1.0)),
        ("[null, 3.5]", "[null, 1.75]", json!(1.0), json!(1.0)),
        ("[null, 1.5]", "[1.5, 1.5]", json!("inf"), json!(null)),
        ("[1.5]", "[0.0]", json!("inf"), json!(null)),
    ] {
        directory.write_file("a.json", actual);
        directory.write_file("b.json", expected);
        let row = &directory.run_json_with_exit_code(1, "diff a.json b.json")["tensors"][0];
        for (value, expected) in [(&row["rel_l2"], rel_l2), (&row["cosine"], cosine)] {
            match (value.as_f64(), expected.as_f64()) {
                (Some(value), Some(expected)) => assert!((value - expected).abs() < 1e-12, "{row}"),
                _ => assert_eq!(*value, expected, "{row}"),
            }
        }
    }
}

#[test]
fn interface_and_function_changes_have_their_kinds() {
    let directory = TestDirectory::new();
    directory.copy_fixture("model-pairs", ".");
    for (variant, expected_changes) in [
        ("attribute", &["attribute second"][..]),
        ("domain", &["op-type inner_b"]),
        ("wiring", &["input inner_b"]),
        ("opset", &["opset ai.onnx"]),
        ("input-type", &["stream-type x"]),
        ("output-name", &["stream-added z", "stream-removed y"]),
        ("subgraph-op", &["op-type inner_e"]),
        ("capture", &["input inner_e"]),
        ("function", &["op-type inner_r"]),
        ("unused-op", &["op-added unused"]),
    ] {
        let document =
            directory.run_json_with_exit_code(1, &format!("diff other-{variant}.onnx base.onnx"));
        assert_eq!(list_differences(&document), expected_changes, "{variant}");
        directory.assert_exit_code(1, &format!("diff base.onnx other-{variant}.onnx"));
    }
}

#[test]
fn bundles_report_their_streams_and_settings() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @model-pairs/small.onnx -o base");
    for (options, expected_changes) in [
        ("--batches-per-step 2", &["config batches_per_step"][..]),
        ("--replicas 2", &["config replication_count"]),
        (
            "--anchor inner",
            &["config anchors", "stream-added anchor_d2h_inner"],
        ),
    ] {
        directory.run_successfully(&format!(
            "compile @model-pairs/small.onnx {options} -o other --force"
        ));
        let document = directory.run_json_with_exit_code(1, "diff other base");
        assert_eq!(list_changes(&document), expected_changes);
    }
}
