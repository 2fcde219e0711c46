//! Running models: `--model`, and `compile`.

use serde_json::{Value, json};

use crate::support::{
    MLP_ARGUMENTS, TestDirectory, find_bytes, flatten_floats, get_fixture_path, parse_json,
    read_directory_tree,
};

#[test]
fn run_output_matches_the_sdk_runner() {
    let directory = TestDirectory::new();
    directory.assert_output_contains(
        0,
        &format!("run {MLP_ARGUMENTS} --iterations 3 -o popart-mlp"),
        &["written back unchanged"],
    );
    directory.assert_output_contains(
        0,
        "run @bundles/tf-dense --model @bundles/models/tf-dense.onnx -o tf-dense",
        &["bound in order"],
    );
    for name in ["popart-mlp", "tf-dense"] {
        directory.run_successfully(&format!(
            "diff {name} @bundles/expected/{name}/run --rtol 1e-4 --atol 1e-5"
        ));
        let actual = directory.read_tree(name);
        let expected =
            read_directory_tree(&get_fixture_path(&format!("bundles/expected/{name}/run")));
        assert!(actual.keys().eq(expected.keys()));
        for (path, bytes) in &actual {
            if path.ends_with("parameters.bin") || path.ends_with("ckpt.json") {
                assert!(expected[path] == *bytes, "{name}: {path:?} differs");
            }
        }
    }
}

#[test]
fn explicit_bindings_apply_and_mismatches_are_findings() {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "run @bundles/tf-dense \
         --model @bundles/models/tf-dense.onnx --bind probs=out_0.0 -o swapped",
    );
    let expected = "@bundles/expected/tf-dense/run/XLA_Retvals.1.json";
    directory.run_successfully(&format!(
        "diff swapped/XLA_Retvals.json {expected} --atol 1e-6"
    ));
    directory.assert_output_contains(
        1,
        "check @bundles/tf-dense --model @bundles/models/popart-mlp.onnx",
        &["model-mismatch", "--bind"],
    );
}

/// Invalidates a compiled bundle's magic number, so that it is opaque like an SDK export.
pub fn make_executable_opaque(directory: &TestDirectory, bundle: &str) {
    let path = format!("{bundle}/executable.bin");
    let mut program = directory.read_file(&path);
    let magic_offset = find_bytes(&program, b"IPUSCOPE");
    program[magic_offset] = 0;
    directory.write_file(&path, program);
}

#[test]
fn unmatched_inputs_bind_in_order_only_if_their_types_are_distinct() {
    let directory = TestDirectory::new();
    directory.write_file("a.json", "[5, 7]");
    directory.write_file("b.json", "[1, 2]");
    directory.run_successfully("compile @generated/subtract.onnx -o same");
    let run = "run same a.json b.json --model @generated/subtract-renamed.onnx --print-output";
    directory.assert_output_contains(1, run, &["model-mismatch", "several pairings", "--bind"]);
    let outputs = &directory.run_json(&format!("{run} --bind q=h2d_b"))["outputs"];
    assert_eq!(flatten_floats(&outputs[0]["values"]), [-4.0, -5.0]);

    directory.write_file("b.json", "[1]");
    directory.run_successfully("compile @generated/subtract-scalar.onnx -o distinct");
    let run =
        "run distinct a.json b.json --model @generated/subtract-scalar-renamed.onnx --print-output";
    assert_eq!(
        flatten_floats(&directory.run_json(run)["outputs"][0]["values"]),
        [4.0, 6.0]
    );
}

#[test]
fn a_renamed_and_transposed_weight_is_a_mismatch() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @generated/dense.onnx -o b");
    directory.run_successfully("fill b -o b/data.bin");
    for command in ["check", "run"] {
        let command_line = format!("{command} b --model @generated/dense-transposed.onnx");
        directory.assert_output_contains(
            1,
            &command_line,
            &["model-mismatch", "'weight'", "'kernel'", "transposed"],
        );
    }
}

const FORWARD_ONLY: &str = "b @generated/two-stages.npz --model @generated/two-stages.onnx";

/// Writes the training bundle `b` with an opaque executable, and three iterations of its training
/// to `trained`.
fn create_forward_only_bundle() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @generated/two-stages.onnx --train --loss identity -o b");
    directory.run_successfully("run b @generated/two-stages.npz --iterations 3 -o trained");
    make_executable_opaque(&directory, "b");
    directory
}

/// Runs two iterations of the forward model, and lists the saved files other than `ckpt.json`.
fn run_and_list_outputs(
    directory: &TestDirectory,
    flags: &str,
    output_directory: &str,
) -> Vec<String> {
    directory.run_successfully(&format!(
        "run {FORWARD_ONLY} --iterations 2 {flags} -o {output_directory}"
    ));
    let paths = directory.read_tree(output_directory).into_keys();
    paths
        .filter(|path| !path.ends_with("ckpt.json"))
        .map(|path| path.display().to_string())
        .collect()
}

#[test]
fn outputs_after_an_uncomputed_update_are_not_saved() {
    let directory = create_forward_only_bundle();
    assert_eq!(
        run_and_list_outputs(&directory, "--batches-per-step 1", "single"),
        ["0/y.bin"]
    );
    assert_eq!(
        directory.read_file("single/0/y.bin"),
        directory.read_file("trained/0/y.bin")
    );
    assert!(run_and_list_outputs(&directory, "--batches-per-step 2", "double").is_empty());
    assert!(
        run_and_list_outputs(
            &directory,
            "--batches-per-step 1 --ckpt single/0",
            "untrained"
        )
        .is_empty()
    );
    assert_eq!(
        run_and_list_outputs(
            &directory,
            "--batches-per-step 1 --ckpt trained/0",
            "resumed"
        ),
        ["0/y.bin"]
    );
    assert_eq!(
        directory.read_file("resumed/0/y.bin"),
        directory.read_file("trained/1/y.bin")
    );
    assert_eq!(
        run_and_list_outputs(
            &directory,
            "--batches-per-step 1 --frozen-weights",
            "frozen"
        ),
        ["0/y.bin", "1/y.bin"]
    );
    assert_eq!(directory.read_values("frozen/1 --tensor y"), [12.0]);
}

/// Debugs the forward model, and returns the replies to the `print` commands.
fn collect_print_replies(directory: &TestDirectory, flags: &str, commands: &str) -> Vec<Value> {
    directory.write_file("script", commands.replace(';', "\n"));
    let arguments = format!("{FORWARD_ONLY} --iterations 3 --batches-per-step 1 {flags}");
    let output = directory.run_command(&format!("debug {arguments} --script script --json"));
    let replies = output.stdout.lines().map(parse_json);
    replies
        .filter(|reply| reply.get("note").is_some())
        .collect()
}

#[test]
fn the_debugger_shows_values_only_for_supplied_weights() {
    let directory = create_forward_only_bundle();
    let commands = "break nan;step 3;print y;print h;print a;print anchor_d2h_y";
    for reply in &collect_print_replies(&directory, "", commands)[..4] {
        assert_eq!(reply["values"], Value::Null);
        assert_eq!(reply["note"], "not computed");
    }
    let trained = directory.read_values("trained/1 --tensor y");
    for (flags, commands, expected) in [
        ("", "step 3;back;step 2;print y", &[6.0][..]),
        ("--frozen-weights", "step 3;print y", &[12.0]),
        ("--against trained --resync", "step 3;print y", &trained),
        ("", "step 2;load trained/0;step;print y", &trained),
    ] {
        let replies = collect_print_replies(&directory, flags, commands);
        assert_eq!(
            flatten_floats(&replies[0]["values"]),
            expected,
            "{commands}"
        );
    }

    let compare = format!("debug {FORWARD_ONLY} --against trained -c continue");
    directory.assert_output_contains(1, &compare, &["incomplete", "'y' is not computed"]);
}

#[test]
fn compile_writes_no_bundle_that_cannot_be_opened() {
    let directory = TestDirectory::new();
    let compile = "compile @generated/two-stages.onnx --train --loss identity \
                   --batches-per-step 1048576 -o b";
    directory.assert_output_contains(
        2,
        &format!("{compile} --accumulate 2048"),
        &["--accumulate 2048", "limit"],
    );
    directory.assert_output_contains(
        2,
        "compile @generated/seed-name.onnx -o b",
        &["h2d_randomSeed___fromHost"],
    );
    assert!(!directory.resolve_path("b/executable.bin").exists());
    directory.run_successfully(&format!("{compile} --accumulate 1024"));
    directory.run_successfully("streams b");
}

#[test]
fn weights_are_not_saved_if_streams_are_unbound() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @graphs/train-mlp.onnx --train --loss nll -o b");
    make_executable_opaque(&directory, "b");
    directory.assert_output_contains(
        0,
        "run b @graphs/train-mlp.npz --model @graphs/train-mlp.onnx --batches-per-step 1 -o out",
        &["not computed"],
    );
    assert_eq!(
        directory
            .read_tree("out")
            .keys()
            .map(|name| name.to_str().unwrap())
            .collect::<Vec<_>>(),
        ["ckpt.json", "probs.bin"]
    );
}

#[test]
fn invalid_models_are_rejected_with_their_cause() {
    let directory = TestDirectory::new();
    directory.assert_output_contains(1, "compile @generated/unknown.onnx -o b", &["Foo", "Bar"]);
    directory.assert_output_contains(0, "graph @generated/unknown.onnx", &["cannot be computed"]);
    directory.assert_output_contains(2, "compile @generated/cyclic.onnx -o b", &["cycle"]);
    directory.assert_output_contains(2, "compile @generated/open.onnx -o b", &["--dim batch=N"]);
    directory.assert_output_contains(2, "compile @generated/escaping.onnx -o b", &["outside"]);
    directory.assert_output_contains(
        2,
        "compile @generated/wide.npy -o b",
        &["not an ONNX model"],
    );
    assert!(!directory.resolve_path("b").exists());
}

#[test]
fn external_weights_and_dynamic_dimensions_compile() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @generated/external.onnx -o b");
    assert_eq!(
        directory.run_json("run b @generated/masked.npz --print-output")["outputs"][1]["values"],
        json!([[[10.0, 200.0], [30.0, 400.0]]])
    );
    directory.run_successfully("compile @generated/open.onnx --dim batch=5 --replicas 2 -o wide");
    assert_eq!(
        directory.run_json("streams wide")["streams"][0]["shape"],
        json!([5, 2])
    );
}
