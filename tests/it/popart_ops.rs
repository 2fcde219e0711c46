//! PopART's ops that involve the engine or the compiler. The input `x` of each model is
//! `[1, 0]`, `[2, -3]`, `[3, 5]` and `[4, 2]` in turn.

use crate::support::{TestDirectory, collect_field, flatten_floats, parse_json};

const INPUTS: &str = "@popart/inputs.npz";
const SUM_LOSS: &str = "--train --loss identity --reduction sum --lr 1";

/// Compiles a model to `bundle`, and runs it into `out`.
fn compile_and_run(model: &str, compile_flags: &str, run_flags: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!(
        "compile @popart/{model}.onnx {compile_flags} -o bundle"
    ));
    directory.run_successfully(&format!("run bundle {INPUTS} {run_flags} -o out"));
    directory
}

#[track_caller]
fn assert_values(directory: &TestDirectory, path: &str, name: &str, expected: &[f64]) {
    let actual = directory.read_values(&format!("{path} --tensor {name}"));
    assert_eq!(actual, expected, "{name}");
}

#[test]
fn all_reduce_applies_each_operator_in_each_group() {
    let directory = compile_and_run("all-reduce", "--replicas 4", "");
    for (name, expected) in [
        ("add", [10.0, 4.0]),
        ("mean", [2.5, 1.0]),
        ("mul", [24.0, 0.0]),
        ("min", [1.0, -3.0]),
        ("max", [4.0, 5.0]),
        ("and", [1.0, 0.0]),
        ("or", [1.0, 1.0]),
        ("square_add", [30.0, 38.0]),
        ("of_weight", [4.0, 8.0]),
    ] {
        assert_values(&directory, "out", name, &expected.repeat(4));
    }
    for (name, expected) in [
        ("local", [1, 0, 2, -3, 3, 5, 4, 2]),
        ("ungrouped", [1, 0, 2, -3, 3, 5, 4, 2]),
        ("consecutive", [3, -3, 3, -3, 7, 7, 7, 7]),
        ("orthogonal", [4, 5, 6, -1, 4, 5, 6, -1]),
    ] {
        assert_values(&directory, "out", name, &expected.map(f64::from));
    }
}

/// Each weight scales the input on all four replicas, and each replica's loss counts.
#[test]
fn all_reduce_has_the_gradient_of_the_total_loss() {
    let flags = format!("--replicas 4 {SUM_LOSS}");
    let directory = compile_and_run("all-reduce-training", &flags, "");
    for (name, gradient) in [
        ("w_add", [40.0, 16.0]),
        ("w_mean", [10.0, 4.0]),
        ("w_mul", [384.0, 0.0]),
        ("w_min", [4.0, -12.0]),
        ("w_max", [16.0, 20.0]),
        ("w_and", [0.0, 0.0]),
        ("w_square_add", [240.0, 304.0]),
        ("w_local", [10.0, 4.0]),
    ] {
        assert_values(&directory, "out", name, &gradient.map(|value| 1.0 - value));
    }
}

#[test]
fn ops_that_cannot_run_are_refused_by_name() {
    for (arguments, exit_code, expected) in [
        ("all-reduce.onnx --replicas 3", 2, "the group size 2"),
        (
            "all-reduce-loop.onnx --replicas 2",
            1,
            "ReplicatedAllReduce in a subgraph",
        ),
        ("input-update.onnx", 1, "'x', must be an initializer"),
        ("unspecified.onnx", 1, "'ai.graphcore.LSTM' is not"),
    ] {
        let command_line = format!("compile @popart/{arguments} -o bundle");
        TestDirectory::new().assert_output_contains(exit_code, &command_line, &[expected]);
    }
}

#[test]
fn a_variable_update_lasts_and_resumes() {
    let directory = compile_and_run("variables", "--batches-per-step 2", "");
    assert_values(&directory, "out", "stored", &[11.0, 20.0, 13.0, 17.0]);
    // This op follows the update in the model, and reads the value that its batch started with.
    assert_values(&directory, "out", "y", &[10.0, 20.0, 11.0, 20.0]);
    assert_values(&directory, "out", "total", &[13.0, 17.0]);
    directory.run_successfully(&format!("run bundle {INPUTS} --ckpt out -o resumed"));
    assert_values(&directory, "resumed", "total", &[20.0, 24.0]);
    assert_values(&directory, "resumed", "count", &[4.0]);
}

#[test]
fn a_variable_is_updated_in_each_accumulated_batch_and_is_not_trained() {
    let flags = format!("{SUM_LOSS} --loss-input y --accumulate 2");
    let directory = compile_and_run("variables", &flags, "");
    assert_values(&directory, "out", "total", &[13.0, 17.0]);
    assert_values(&directory, "out", "w", &[-20.0, -39.0]);
}

#[test]
fn reverse_moves_restore_a_variable() {
    let directory = compile_and_run("variables", "", "");
    let arguments = format!("bundle {INPUTS} --iterations 4");
    let commands = "break op stored/store;continue;continue;continue;print total;\
                    reverse-continue;print total;continue;print total";
    let replies = directory.run_debugger_script(&arguments, commands);
    let totals = [4, 6, 8].map(|index| flatten_floats(&replies[index]["values"]));
    assert_eq!(totals, [[16.0, 22.0], [13.0, 17.0], [16.0, 22.0]]);
}

#[test]
fn replicas_must_agree_on_a_variable() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @popart/variables.onnx --replicas 2 -o bundle");
    let expected = ["CopyVarUpdate", "replicas 0 and 1"];
    directory.assert_output_contains(1, &format!("run bundle {INPUTS}"), &expected);
}

#[test]
fn tensors_and_gradients_are_printed_as_text_to_standard_error() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("compile @popart/print.onnx {SUM_LOSS} -o bundle"));
    for command in ["run", "debug -c continue -c reverse-continue"] {
        let output = directory.assert_exit_code(0, &format!("{command} bundle {INPUTS} --json"));
        assert!(
            output
                .stdout
                .lines()
                .all(|line| parse_json(line).is_object())
        );
        assert!(!output.stderr.contains('\x1b'), "{}", output.stderr);
        let lines = output.stderr.lines();
        let printed: Vec<&str> = lines
            .flat_map(|line| line.strip_prefix("print: "))
            .collect();
        let expected = [
            r"a\x1b[2Jb: F32 [2] = [0.5, 0]",
            "forward only: F32 [2] = [0.5, 0]",
            "fixed: F32 [2] = [7, 8]",
            "fixed: F32 [2] = [7, 8]",
            r"a\x1b[2Jb_gradient: F32 [2] = [1, 1]",
        ];
        assert_eq!(printed, expected, "{command}");
    }
}

#[test]
fn calls_are_inlined_and_trained() {
    let directory = compile_and_run("call", SUM_LOSS, "");
    assert_values(&directory, "out", "y", &[7.0, 4.0]);
    assert_values(&directory, "out", "w", &[-3.0, 2.0]);
    let graph = directory.run_json("graph @popart/call.onnx");
    let names = collect_field(&graph["ops"], "name");
    assert_eq!(names[0], "first/product/b");
}

#[test]
fn half_partials_are_reported_as_not_simulated() {
    let command_line = format!("run @popart/half-partials.onnx {INPUTS}");
    TestDirectory::new().assert_output_contains(0, &command_line, &["'half' is not simulated"]);
}
