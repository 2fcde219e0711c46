//! Placement, copies, pipelines and memory.

use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, get_fixture_path, read_json_fixture};

/// Formats each copy as `tensor from to`, in sorted order.
fn format_sorted_copies(copies: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for copy in copies.as_array().unwrap() {
        lines.push(format!(
            "{} {} {}",
            copy["tensor"], copy["from"], copy["to"]
        ));
    }
    lines.sort();
    lines
}

/// Checks the model `graphs/{name}.onnx` against `expected`, through `graph` and through `test`.
fn assert_placement_matches(name: &str, expected: &Value) {
    let directory = TestDirectory::new();
    let is_error = !expected["error"].is_null();
    let is_pipelined = expected["pipeline"] == true;
    let pipeline_flag = if is_pipelined { "--pipeline" } else { "" };
    let command_line = format!("graph @graphs/{name}.onnx {pipeline_flag}");
    let actual = directory.run_json_with_exit_code(is_error.into(), &command_line);
    assert_eq!(actual["error"]["code"], expected["error"], "{name}");
    for field in ["name", "ipu", "stage"] {
        assert_eq!(
            collect_field(&actual["ops"], field),
            collect_field(&expected["ops"], field),
            "{name}"
        );
    }
    let expected_copies = format_sorted_copies(&expected["copies"]);
    assert_eq!(
        format_sorted_copies(&actual["copies"]),
        expected_copies,
        "{name}"
    );

    let expectation = if is_error {
        format!("error = {}", expected["error"])
    } else {
        format!("copies = {}", expected_copies.len())
    };
    let model_path = get_fixture_path(&format!("graphs/{name}.onnx"));
    let case = format!(
        "\u{feff}model = {model_path:?}\r\npipeline = {is_pipelined}\r\n\
         [graph]\r\n{expectation}\r\n"
    );
    directory.write_file("case.toml", case);
    directory.run_successfully("test case.toml");
}

#[test]
fn placement_and_placement_errors_match_popart() {
    let cases = read_json_fixture("graphs/expected.json");
    for (name, expected) in cases.as_object().unwrap() {
        if name != "training" {
            assert_placement_matches(name, expected);
        }
    }
}

#[test]
fn pipelining_requires_enough_batches_and_preserves_results() {
    let directory = TestDirectory::new();
    directory.assert_output_contains(
        1,
        "compile @graphs/inferred-stages.onnx --pipeline --batches-per-step 2 -o b",
        &["too_few_batches", "at least 3"],
    );
    for (name, flag) in [("plain", ""), ("piped", "--pipeline")] {
        directory.run_successfully(&format!(
            "compile @graphs/ipu-revisited.onnx --batches-per-step 7 --replicas 2 {flag} -o {name}"
        ));
        directory.run_successfully(&format!("fill {name} --count 5 -o {name}/data.bin"));
        directory.run_successfully(&format!("run {name} --iterations 2 -o {name}-out"));
    }
    directory.assert_trees_equal("plain-out", "piped-out");
}

#[test]
fn training_adds_backward_stages_and_stashes() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    let schedule = &directory.run_json("graph demo")["schedule"];
    assert_eq!(schedule["stage_ipus"], json!([0, 1, 2, 1, 0]));
    assert_eq!(schedule["stash_depths"], json!([5, 3, null, null, null]));
    assert_eq!(schedule["utilisation"], 0.6);
}

#[test]
fn memory_is_estimated_with_or_without_a_model() {
    let directory = TestDirectory::new();
    let usage = &directory.run_json("memory @bundles/tf-dense")["ipus"][0];
    assert_eq!(usage["bytes"], 4 * (16 + 96 + 12 + 60 + 5 + 10 + 10));
    assert_eq!(usage["fits"], true);
    directory.assert_output_contains(
        1,
        "memory @bundles/tf-lenet --tiles 2 --tile-bytes 1000",
        &["does not fit"],
    );
    directory.run_successfully("demo --save demo");
    directory.assert_output_contains(0, "memory demo --compare conv relu1", &["identical"]);
    directory.assert_output_contains(1, "memory demo --compare images hidden", &["tile 0 holds"]);
}

#[test]
fn an_incomplete_memory_estimate_is_not_reported_as_fitting() {
    let directory = TestDirectory::new();
    let output = directory.assert_exit_code(2, "memory @generated/open.onnx");
    assert!(
        output.stderr.contains("--dim batch=N") && !output.stdout.contains("fits"),
        "{}",
        output.stderr
    );
    let usage = &directory.run_json("memory @generated/open.onnx --dim batch=4")["ipus"][0];
    assert_eq!(usage["bytes"], 64);
    assert_eq!(usage["fits"], true);

    directory.assert_output_contains(
        1,
        "memory @generated/unknown.onnx",
        &["! incomplete", "not counted: 'a' (unknown shape)"],
    );
    let document = directory.run_json_with_exit_code(1, "memory @generated/unknown.onnx");
    assert_eq!(collect_field(&document["ipus"], "fits"), json!([null]));
}
