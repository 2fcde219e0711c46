//! Composite ops, functions, sequences and loops, in plans and in the debugger.

use ipuscope::{Array, Dtype, TestRunner};
use serde_json::json;

use crate::support::{TestDirectory, collect_field};

/// Returns the arguments that open the model of a case with its inputs.
fn format_case_paths(case: &str) -> String {
    let directory = format!("@onnx-layout/passing/{case}");
    format!("{directory}/model.onnx {directory}/inputs.npz")
}

fn assert_debugger_prints(case: &str, commands: &[&str], expected: &[&str]) {
    let mut command_line = format!("debug {}", format_case_paths(case));
    for command in commands {
        command_line += &format!(" -c '{command}'");
    }
    TestDirectory::new().assert_output_contains(0, &command_line, expected);
}

#[test]
fn function_calls_become_inner_ops() {
    let directory = TestDirectory::new();
    let graph = directory.run_json("graph @onnx-layout/passing/functions/model.onnx");
    let expected = json!(["block/activation", "block/bound/w", "z"]);
    assert_eq!(collect_field(&graph["ops"], "name"), expected);
}

#[test]
fn the_debugger_stops_inside_a_function_and_a_composite_op() {
    let commands = ["break op block", "continue"];
    assert_debugger_prints("functions", &commands, &["'block/activation' (LeakyRelu)"]);
    let commands = [
        "break op attention/logits",
        "continue",
        "op",
        "continue",
        "print attention",
    ];
    let expected = ["'attention/probabilities' (Softmax)", "F32 [1, 3, 2]"];
    assert_debugger_prints("classifier", &commands, &expected);
}

#[test]
fn backtraces_pass_through_composite_ops() {
    let commands = ["continue", "backtrace mixed[0,1,1]"];
    assert_debugger_prints("classifier", &commands, &["attention/context", "x[0,"]);
    let commands = ["continue", "backtrace y"];
    assert_debugger_prints("dynamic", &commands, &["Attention", "x[0,1,1]"]);
}

#[test]
fn a_sequence_can_be_inspected_and_traced() {
    let commands = ["continue", "print rows", "backtrace y[1]"];
    assert_debugger_prints("sequence", &commands, &["SplitToSequence", "x[1,1]"]);
    let command_line = "compile @onnx-layout/passing/sequence/model.onnx --anchor rows -o bundle";
    TestDirectory::new().assert_output_contains(2, command_line, &["'rows' is a sequence"]);
}

#[test]
fn shapes_are_inferred_through_a_loop() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("run {} -o out", format_case_paths("loop")));
    let expected = [4.0, -8.0, -2.0, 16.0];
    assert_eq!(directory.read_values("out --tensor total"), expected);
    assert_eq!(directory.read_values("out --tensor steps").len(), 12);
}

#[test]
fn a_small_loss_is_not_rounded_to_zero() {
    let mut runner = TestRunner::default();
    let built = runner.build(|model| {
        model.initializer(
            "scores",
            &Array::from_f32(&[1, 3], vec![-18.0, 0.0, -18.0])?,
        );
        model.initializer("labels", &Array::from_i64(&[1], vec![1])?);
        model.op("cost", "SoftmaxCrossEntropyLoss", &["scores", "labels"]);
        Ok("cost")
    });
    built.unwrap();
    runner.run(&[], &["cost"]).unwrap();
    let expected = 2.0 * (-18.0_f64).exp();
    let check = |cost: &Array| assert!((cost.to_f64()[0] / expected - 1.0).abs() < 1e-5);
    runner.check_first(check).unwrap();
}

#[test]
fn inner_ops_are_placed_with_their_node() {
    let mut runner = TestRunner::default();
    let built = runner.build(|model| {
        model.input("x", Dtype::F32, &[2])?;
        model.on_ipu(0);
        model.op("gate", "Neg", &["x"]);
        model.on_ipu(1);
        model.op("y", "SwiGLU", &["gate", "gate"]);
        Ok("y")
    });
    built.unwrap();
    let checked = runner.check_graph(|graph| {
        let placements: Vec<_> = graph.ops.iter().map(|op| (&*op.name, op.ipu.0)).collect();
        assert_eq!(placements, [("gate", 0), ("y/Swish", 1), ("y/Mul", 1)]);
        assert_eq!(graph.copies.len(), 1);
    });
    checked.unwrap();
}

/// The expected weights are those of one step of PyTorch's SGD.
#[test]
fn training_finds_a_composite_loss_and_differentiates_attention() {
    let directory = TestDirectory::new();
    directory.copy_fixture("onnx-layout/passing/classifier", "case");
    directory.write_file(
        "case/expected.json",
        r#"{"w": [[0.500004, -0.250046], [1.004821, 0.604637]]}"#,
    );
    let case = r#"
        model = "model.onnx"
        inputs = "inputs.npz"
        expected = "expected.json"
        atol = 1e-5
        train = { lr = 0.5 }
    "#;
    directory.write_file("case/case.toml", case);
    directory.assert_output_contains(0, "test case", &["1 passed"]);
}
