//! Tests the conversion to F16 of `export` and `compile`.

use serde_json::json;

use crate::support::onnx_encoder::{Attribute, Graph};
use crate::support::{TestDirectory, collect_field};

/// Writes `graph` as `model.onnx`, and its conversion with `options` as `half.onnx`.
fn convert_model(graph: &Graph, options: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("model.onnx", graph.encode_model());
    directory.run_successfully(&format!(
        "export model.onnx --precision f16 {options} -o half.onnx"
    ));
    directory
}

fn list_added_ops(directory: &TestDirectory) -> Vec<String> {
    let document = directory.run_json_with_exit_code(1, "diff half.onnx model.onnx");
    let changes = document["changes"].as_array().unwrap().iter();
    changes
        .filter(|change| change["kind"] == "op-added")
        .map(|change| change["subject"].as_str().unwrap().into())
        .collect()
}

/// Compiles `arguments`, and returns `y` for one batch of `x`.
fn compute_output(directory: &TestDirectory, arguments: &str, x: [f32; 2]) -> Vec<f64> {
    directory.write_file("x.json", format!("[{x:?}]"));
    directory.run_successfully(&format!("compile {arguments} -o bundle --force"));
    directory.run_successfully("run bundle x.json -o run --force");
    directory.read_values("run --tensor y")
}

#[test]
fn casts_are_added_only_where_the_precision_changes() {
    let graph = Graph::parse("a Relu x; b Neg a; c Abs a; d Add b c; y Add d x");
    assert_eq!(
        list_added_ops(&convert_model(&graph, "")),
        ["x_f16", "y_f32"]
    );
    assert_eq!(
        list_added_ops(&convert_model(
            &graph,
            "--keep-f32 b --keep-f32 c --keep-f32 y"
        )),
        ["x_f16", "a_f32", "b_f16", "c_f16", "d_f32"]
    );
}

#[test]
fn an_f16_op_rounds_its_inputs_and_a_kept_op_does_not() {
    let graph = Graph::parse("y Sub x w").with_weight("w", &[2048.0, 1.0]);
    let directory = convert_model(&graph, "");
    let x = [2049.0, 70000.0];
    let kept = compute_output(&directory, "model.onnx --precision f16 --keep-f32 y", x);
    assert_eq!(kept, [1.0, 69999.0]);
    for arguments in ["half.onnx", "model.onnx --precision f16"] {
        assert_eq!(
            compute_output(&directory, arguments, [2049.0, 3.0]),
            [0.0, 2.0]
        );
    }
}

#[test]
fn a_weight_that_a_kept_op_shares_stays_f32() {
    let graph = Graph::parse("a Mul x shared; b Mul a other; y Sub shared b")
        .with_weight("shared", &[2049.0, 1.0])
        .with_weight("other", &[1.0, 1.0]);
    let directory = convert_model(&graph, "--keep-f32 y");
    let objects = &directory.run_json("ls half.onnx")["objects"];
    assert_eq!(collect_field(objects, "dtype"), json!(["F32", "F16"]));
    assert_eq!(
        compute_output(&directory, "half.onnx", [1.0, 1.0]),
        [1.0, 0.0]
    );
}

#[test]
fn subgraphs_are_converted_with_their_captures() {
    let graph = Graph::parse("m ReduceMax x; flag Cast m; y If flag")
        .with_attribute("flag", "to", Attribute::Int(9))
        .with_attribute("y", "then_branch", Graph::parse_branch("p Sub x w"))
        .with_attribute("y", "else_branch", Graph::parse_branch("q Neg x"))
        .with_weight("w", &[2048.0, 0.0]);
    for (options, expected) in [("", 0.0), ("--keep-f32 p", 1.0), ("--keep-f32 y", 1.0)] {
        let directory = convert_model(&graph, options);
        assert_eq!(
            compute_output(&directory, "half.onnx", [2049.0, 0.0]),
            [expected, 0.0]
        );
    }
}

#[test]
fn sizes_that_are_computed_from_shapes_are_not_rounded() {
    // In F16 the size would be 2048 - 2047, and the Reshape would fail.
    let graph = Graph::parse("size Sub large offset; dims Cast size; a Relu x; y Reshape a dims")
        .with_attribute("dims", "to", Attribute::Int(7))
        .with_weight("large", &[2049.0])
        .with_weight("offset", &[2047.0]);
    let directory = convert_model(&graph, "");
    assert_eq!(
        compute_output(&directory, "half.onnx", [1.0, -1.0]),
        [1.0, 0.0]
    );
}

#[test]
fn casts_of_a_placed_model_are_placed() {
    let directory = TestDirectory::new();
    directory
        .run_successfully("compile @generated/two-stages.onnx --pipeline --precision f16 -o half");
}

#[test]
fn overflowing_constants_are_named() {
    let directory = TestDirectory::new();
    let graph = Graph::parse("y Add x mask").with_weight("mask", &[0.0, -1e9]);
    directory.write_file("model.onnx", graph.encode_model());
    let command_line = "export model.onnx --precision f16 -o half.onnx";
    directory.assert_output_contains(0, command_line, &["'mask' exceed the range of F16"]);
}

#[test]
fn invalid_requests_write_nothing() {
    let directory = TestDirectory::new();
    directory.write_file("model.onnx", Graph::parse("relu Relu x").encode_model());
    let files = directory.read_tree(".");
    for (arguments, message) in [
        (
            "--precision f16 --keep-f32 rleu -o half.onnx",
            "no op 'rleu'",
        ),
        ("--keep-f32 relu -o half.onnx", "--precision"),
        ("--precision f16 -o half.npz", "needs an .onnx output"),
        ("--dtype F16 -o half.onnx", "--precision f16"),
        ("--precision f16 --force -o model.onnx", "input"),
    ] {
        let output = directory.run_command(&format!("export model.onnx {arguments}"));
        assert_ne!(output.exit_code, Some(0), "{arguments}");
        assert!(output.stderr.contains(message), "{}", output.stderr);
    }
    assert_eq!(directory.read_tree("."), files);
}
