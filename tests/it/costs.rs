//! Tests the FLOPs and bytes of ops and stages against counts by hand.

use ipuscope::{Attribute, Dtype, PlacedOp, TestRunner};
use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field};

fn describe_op(
    op_type: &str,
    input_dims: &[&[usize]],
    attributes: &[(&str, Attribute)],
) -> PlacedOp {
    let names = &["a", "b", "c"][..input_dims.len()];
    let mut runner = TestRunner::default();
    let result = runner.build(|model| {
        for (name, dims) in names.iter().zip(input_dims) {
            model.input(name, Dtype::F32, dims)?;
        }
        model.op_with("y", op_type, names, attributes);
        Ok("y")
    });
    result.unwrap();
    let mut ops = Vec::new();
    runner.check_graph(|graph| ops = graph.ops.clone()).unwrap();
    ops.remove(0)
}

#[track_caller]
fn assert_flops(
    op_type: &str,
    input_dims: &[&[usize]],
    attributes: &[(&str, Attribute)],
    expected: u64,
) {
    let op = describe_op(op_type, input_dims, attributes);
    assert_eq!(op.flops, Some(expected), "{:?}", op.refused);
}

#[test]
fn products_count_two_flops_per_multiply_accumulate() {
    assert_flops("MatMul", &[&[7, 2, 3], &[3, 5]], &[], 2 * 7 * 2 * 3 * 5);
    assert_flops("MatMul", &[&[3], &[3]], &[], 6);
    let transposed = [("transA", Attribute::Int(1)), ("transB", Attribute::Int(1))];
    assert_flops("Gemm", &[&[3, 2], &[5, 3], &[5]], &transposed, 60);
    let grouped = [("group", Attribute::Int(2))];
    let image: &[usize] = &[1, 4, 5, 5];
    assert_flops("Conv", &[image, &[6, 2, 3, 3]], &grouped, 2 * 54 * 18);
    assert_flops("ConvTranspose", &[image, &[4, 3, 2, 2]], &[], 2 * 100 * 12);
    let equation = [("equation", Attribute::Text("ij,jk,kl->il".into()))];
    assert_flops("Einsum", &[&[2, 3], &[3, 5], &[5, 7]], &equation, 60 + 140);
    let hidden = [("hidden_size", Attribute::Int(4))];
    let lstm_dims: [&[usize]; 3] = [&[5, 2, 3], &[1, 16, 3], &[1, 16, 4]];
    assert_flops("LSTM", &lstm_dims, &hidden, 2 * 10 * 16 * 7);
}

#[test]
fn other_ops_count_elements() {
    assert_flops("Add", &[&[2, 1], &[3]], &[], 6);
    assert_flops("ReduceSum", &[&[2, 3]], &[], 6);
    assert_flops("Transpose", &[&[2, 3]], &[], 0);
    assert_flops("Identity", &[&[2, 3]], &[], 0);
    let window = [("kernel_shape", Attribute::Ints(vec![2, 2]))];
    assert_flops("MaxPool", &[&[1, 1, 4, 4]], &window, 9 * 4);
    let sum = describe_op("Add", &[&[2, 1], &[3]], &[]);
    assert_eq!(sum.bytes, Some(4 * (2 + 3 + 6)));
    assert_eq!(describe_op("NoSuchOp", &[&[2]], &[]).flops, None);
}

#[test]
fn subgraphs_count_unless_the_trip_count_depends_on_data() {
    let document = TestDirectory::new().run_json("graph @placement/control-flow.onnx");
    let flops = collect_field(&document["ops"], "flops");
    assert_eq!(flops, json!([32, 1, 1024, 3072, null]));
    assert_eq!(document["stage_costs"][0]["flops"], Value::Null);
    assert_eq!(document["bottleneck_stage"], Value::Null);
}

#[test]
fn ops_list_their_wiring_and_attributes() {
    let directory = TestDirectory::new();
    let dynamic = directory.run_json("graph @placement/chain.onnx");
    assert_eq!(dynamic["ops"][1]["flops"], Value::Null);
    assert_eq!(dynamic["ops"][1]["bytes"], Value::Null);

    let document = directory.run_json("graph @placement/chain.onnx --dim batch=2");
    assert_eq!(document["ops"][1]["inputs"], json!(["x", "w0"]));
    assert_eq!(document["ops"][1]["outputs"], json!(["m0"]));
    assert_eq!(document["ops"][1]["flops"], 1024);
    assert_eq!(document["ops"][1]["bytes"], 1280);
    assert_eq!(document["ops"][2]["attributes"], json!({ "alpha": 0.1 }));
}

#[test]
fn stage_costs_give_the_bottleneck_and_the_utilisation() {
    let directory = TestDirectory::new();
    let document = directory.run_json("graph @placement/tied.onnx --ipus 3 --pipeline");
    let expected = json!([
        { "stage": 0, "ipu": 0, "flops": 2048, "parameter_bytes": 1024, "copy_bytes": 1152 },
        { "stage": 1, "ipu": 1, "flops": 1024, "parameter_bytes": 0, "copy_bytes": 128 },
        { "stage": 2, "ipu": 2, "flops": 1024, "parameter_bytes": 1024, "copy_bytes": 0 },
    ]);
    assert_eq!(document["stage_costs"], expected);
    assert_eq!(document["bottleneck_stage"], 0);
    assert_eq!(document["stages_inferred"], false);
    // A reader of a copy names the model's tensor.
    assert_eq!(document["ops"][2]["inputs"], json!(["m1", "tied"]));
    // Three batches of four products take cycles of 2, 2, 2, 1 and 1 products on three IPUs.
    let schedule = &document["schedule"];
    assert!((schedule["cost_utilisation"].as_f64().unwrap() - 12.0 / 24.0).abs() < 1e-12);
    assert!((schedule["balance"].as_f64().unwrap() - 4.0 / 6.0).abs() < 1e-12);

    let inferred = directory.run_json("graph @graphs/inferred-stages.onnx --pipeline");
    assert_eq!(inferred["stages_inferred"], true);
}

#[test]
fn the_backward_pass_of_a_convolution_costs_as_much_as_the_forward_pass() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("compile demo/model.onnx --train --loss nll -o training");
    let document = directory.run_json("graph training");
    let sum_flops = |list: &str, op_type: &str| -> u64 {
        let ops = document[list].as_array().unwrap().iter();
        let selected = ops.filter(|op| op["op_type"] == op_type);
        selected.map(|op| op["flops"].as_u64().unwrap()).sum()
    };
    assert!(sum_flops("ops", "Conv") > 0);
    assert_eq!(
        sum_flops("training_ops", "ConvWeightGrad"),
        sum_flops("ops", "Conv")
    );
}
