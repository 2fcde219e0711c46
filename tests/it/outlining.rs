//! The repeated blocks in `graph`'s output.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, create_seeded_config};

/// An op whose inputs are the outputs of the ops at the given distances before it. A distance
/// beyond the first op is the model's input.
#[derive(Clone, Debug)]
pub struct TestOp {
    op_type: &'static str,
    distances: Vec<usize>,
    pub attributes: Vec<(&'static str, u64)>,
}

pub fn create_op(op_type: &'static str, distances: &[usize]) -> TestOp {
    TestOp {
        op_type,
        distances: distances.to_vec(),
        attributes: Vec::new(),
    }
}

pub fn repeat_ops(ops: &[TestOp], count: usize) -> Vec<TestOp> {
    let total_count = ops.len() * count;
    ops.iter().cycle().take(total_count).cloned().collect()
}

fn encode_varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn encode_number(field: u64, value: u64) -> Vec<u8> {
    [encode_varint(field << 3), encode_varint(value)].concat()
}

fn encode_bytes(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    let tag = encode_varint(field << 3 | 2);
    [tag, encode_varint(content.len() as u64), content.to_vec()].concat()
}

/// The op at index `i` and its output are named `t{i}`. The field numbers are from `onnx.proto`.
pub fn write_model(directory: &TestDirectory, ops: &[TestOp]) {
    let format_name = |index: Option<usize>| index.map_or("x".into(), |index| format!("t{index}"));
    let mut graph = Vec::new();
    for (index, op) in ops.iter().enumerate() {
        let mut node = Vec::new();
        for &distance in &op.distances {
            node.extend(encode_bytes(1, format_name(index.checked_sub(distance))));
        }
        node.extend(encode_bytes(2, format_name(Some(index))));
        node.extend(encode_bytes(4, op.op_type));
        for &(name, value) in &op.attributes {
            let int_type = encode_number(20, 2);
            let attribute = [encode_bytes(1, name), encode_number(3, value), int_type];
            node.extend(encode_bytes(5, attribute.concat()));
        }
        graph.extend(encode_bytes(1, node));
    }
    graph.extend(encode_bytes(11, encode_bytes(1, format_name(None))));
    graph.extend(encode_bytes(
        12,
        encode_bytes(1, format_name(Some(ops.len() - 1))),
    ));
    let opset = encode_bytes(8, encode_number(2, 17));
    let model = [encode_number(1, 8), encode_bytes(7, graph), opset];
    directory.write_file("model.onnx", model.concat());
}

fn find_blocks(ops: &[TestOp]) -> Value {
    let directory = TestDirectory::new();
    write_model(&directory, ops);
    directory.run_json("graph model.onnx")["blocks"].take()
}

/// Returns `[count, op_count, first_op]` for each block.
fn summarize_blocks(ops: &[TestOp]) -> Value {
    let blocks = find_blocks(ops);
    let blocks = blocks.as_array().unwrap().iter();
    let summaries =
        blocks.map(|block| json!([block["count"], block["op_count"], block["first_op"]]));
    summaries.collect()
}

fn create_residual_layer() -> Vec<TestOp> {
    vec![
        create_op("Relu", &[1]),
        create_op("Tanh", &[1]),
        create_op("Add", &[1, 3]),
    ]
}

#[test]
fn twelve_layers_are_one_block_despite_a_shared_mask_an_identity_and_a_constant() {
    let directory = TestDirectory::new();
    let document = directory.run_json("graph @structure/encoder-anonymous.onnx");
    let blocks = &document["blocks"];
    assert_eq!(collect_field(blocks, "count"), json!([12]));
    assert_eq!(blocks[0]["op_count"], 13);
    assert_eq!(blocks[0]["first_op"], "node_MatMul_2");
    let ops = document["ops"].as_array().unwrap();
    // The last layer has no op that the others lack.
    let last_layer = ops[ops.len() - 13..].iter();
    let expected_flops: u64 = last_layer.map(|op| op["flops"].as_u64().unwrap()).sum();
    assert_eq!(blocks[0]["flops"], expected_flops);

    let text = directory.run_successfully("graph @structure/encoder-names.onnx");
    let (_, table) = text.split_once("1 repeated block\n").unwrap();
    assert!(table.contains("×12") && table.contains("/encoder/layer.0/attention/q/MatMul_2"));
}

#[test]
fn dot_has_a_cluster_per_instance() {
    let dot = TestDirectory::new().run_successfully("graph @structure/encoder-names.onnx --dot");
    assert_eq!(dot.matches("subgraph cluster_block0_").count(), 12);
    assert!(dot.contains("op2; op3; op4; op5; op6; op9; op10;"), "{dot}");
}

#[test]
fn the_block_that_saves_the_most_ops_is_first() {
    let mut ops = repeat_ops(&[create_op("Neg", &[1]), create_op("Exp", &[1])], 3);
    ops.extend(repeat_ops(&create_residual_layer(), 4));
    assert_eq!(summarize_blocks(&ops), json!([[4, 3, "t6"], [3, 2, "t0"]]));
}

#[test]
fn instances_need_not_be_adjacent() {
    let separator = vec![create_op("Neg", &[1])];
    let ops = [create_residual_layer(), separator, create_residual_layer()].concat();
    assert_eq!(summarize_blocks(&ops), json!([[2, 3, "t0"]]));
}

#[test]
fn equal_op_types_with_other_wiring_do_not_match() {
    let mut ops = repeat_ops(&create_residual_layer(), 6);
    ops[17].distances = vec![1, 2];
    assert_eq!(summarize_blocks(&ops), json!([[5, 3, "t0"]]));
}

#[test]
fn wiring_alone_decides_the_period_of_a_large_graph() {
    let mut layer = repeat_ops(&[create_op("Add", &[1, 1])], 38);
    layer[36].distances = vec![1, 5];
    layer[27].distances = vec![1, 3];
    // The two halves of a layer have equal ops, and differ only in their wiring.
    for (index, op) in layer.iter_mut().enumerate() {
        op.attributes.push(("__outline", index as u64 % 19));
    }
    let blocks = summarize_blocks(&repeat_ops(&layer, 100));
    assert_eq!(blocks[0], json!([100, 38, "t0"]));
}

#[test]
fn attributes_must_be_equal() {
    let mut ops = repeat_ops(&[create_op("Softmax", &[1]), create_op("Neg", &[1])], 4);
    ops[6].attributes.push(("axis", 0));
    assert_eq!(summarize_blocks(&ops), json!([[3, 2, "t0"]]));
}

#[test]
fn instances_are_on_one_ipu_and_contain_no_copy() {
    let mut ops = repeat_ops(&create_residual_layer(), 7);
    for (index, op) in ops.iter_mut().enumerate() {
        op.attributes.push(("__ipu_number", (index >= 9).into()));
    }
    assert_eq!(summarize_blocks(&ops), json!([[4, 3, "t9"], [3, 3, "t0"]]));
}

#[test]
fn with_execution_phases_an_instance_may_contain_copies() {
    let mut ops = repeat_ops(&[create_op("Relu", &[1]), create_op("Tanh", &[1])], 4);
    for (index, op) in (0..).zip(&mut ops) {
        op.attributes.push(("__ipu_number", index % 2));
        op.attributes.push(("__execution_phase", index));
    }
    let directory = TestDirectory::new();
    write_model(&directory, &ops);
    assert_eq!(directory.run_json("graph model.onnx")["blocks"], json!([]));
    // Each Relu, its copy and its Tanh are an instance.
    let block = &directory.run_json("graph model.onnx --phases 8")["blocks"][0];
    assert_eq!([&block["count"], &block["op_count"]], [4, 3]);
}

#[test]
fn a_long_chain_of_equal_ops_is_one_block() {
    let ops = repeat_ops(&[create_op("Tanh", &[1])], 20_000);
    assert_eq!(summarize_blocks(&ops), json!([[20_000, 1, "t0"]]));
}

/// Returns each op's type, and each input's distance if its producer is among `ops`.
fn describe_instance(ops: &[TestOp]) -> Vec<(&str, Vec<Option<usize>>)> {
    let mut descriptions = Vec::new();
    for (offset, op) in ops.iter().enumerate() {
        let distances = op.distances.iter();
        let inner_distances = distances.map(|&distance| (distance <= offset).then_some(distance));
        descriptions.push((op.op_type, inner_distances.collect()));
    }
    descriptions
}

fn parse_op_index(name: &Value) -> usize {
    name.as_str().unwrap()[1..].parse().unwrap()
}

proptest! {
    #![proptest_config(create_seeded_config(24))]

    #[test]
    fn instances_are_equal_and_do_not_overlap(codes in prop::collection::vec(0..4usize, 40..120)) {
        let choices = [
            create_op("Relu", &[1]),
            create_op("Tanh", &[1]),
            create_op("Add", &[1, 2]),
            create_op("Add", &[2, 1]),
        ];
        // Equal ops never read one tensor, so no op counts as shared between layers.
        let mut ops: Vec<TestOp> = Vec::new();
        for code in codes {
            let follows_add = ops.last().is_some_and(|op| op.op_type == "Add");
            ops.push(choices[if follows_add { code % 2 } else { code }].clone());
        }
        let blocks = find_blocks(&ops);
        prop_assert_ne!(&blocks, &json!([]));
        let mut is_covered = vec![false; ops.len()];
        let mut previous_savings = usize::MAX;
        for block in blocks.as_array().unwrap() {
            let instances = block["instances"].as_array().unwrap();
            let op_count = block["op_count"].as_u64().unwrap() as usize;
            let savings = (instances.len() - 1) * op_count;
            prop_assert!(savings > 0 && savings <= previous_savings);
            previous_savings = savings;
            let first_index = parse_op_index(&block["first_op"]);
            let expected = describe_instance(&ops[first_index..][..op_count]);
            for instance in instances {
                let start = parse_op_index(&instance["first_op"]);
                let range = start..=parse_op_index(&instance["last_op"]);
                prop_assert_eq!(&describe_instance(&ops[range.clone()]), &expected);
                prop_assert!(!is_covered[range.clone()].contains(&true));
                is_covered[range].fill(true);
            }
        }
    }
}
