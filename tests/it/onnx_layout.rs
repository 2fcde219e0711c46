//! `test` on directories in ONNX's standard layout.

use crate::support::{TestDirectory, collect_field};

#[test]
fn a_directory_of_cases_passes() {
    let report = TestDirectory::new().run_json("test @onnx-layout/passing");
    let statuses = collect_field(&report["cases"], "status");
    assert_eq!(statuses, serde_json::Value::from(vec!["passed"; 8]));
}

#[test]
fn wrong_results_fail_with_their_cause() {
    let directory = TestDirectory::new();
    for (case, message) in [
        ("values", "y[0]: expected"),
        ("infinity", "y[0]: expected inf"),
        ("dtype", "y: expected the dtype F32, actual F64"),
        ("recursive", "the function 'F0' is recursive"),
        ("exponential", "expand to more than 128 MiB"),
        ("nested", "nest graphs more than 64 deep"),
        ("sequence_as_tensor", "must be a tensor, not F32 sequence("),
    ] {
        let command = format!("test @onnx-layout/failing/{case}");
        directory.assert_output_contains(1, &command, &[message, "0 passed, 1 failed"]);
    }
}

#[test]
fn refusals_are_counted_apart_from_failures() {
    let expected = [
        "'local.Unknown' is not a supported op",
        "the output 'y' is not a tensor",
        "0 passed, 0 failed, 2 unsupported",
    ];
    TestDirectory::new().assert_output_contains(1, "test @onnx-layout/unsupported", &expected);
}

#[test]
fn data_json_sets_the_tolerance() {
    let directory = TestDirectory::new();
    directory.copy_fixture("onnx-layout/failing/values", "case");
    directory.write_file(
        "case/data.json",
        "\u{feff}{\"rtol\": 0.1, \"url\": \"\"}\r\n",
    );
    directory.assert_output_contains(0, "test case", &["1 passed"]);
    directory.write_file("case/data.json", r#"{"rtol": "wide"}"#);
    directory.assert_output_contains(2, "test case", &["data.json", "invalid type"]);
}

#[test]
fn every_data_set_and_output_is_checked() {
    let directory = TestDirectory::new();
    directory.copy_fixture("onnx-layout/passing/functions", "case");
    let other_output = directory.read_file("case/test_data_set_0/output_1.pb");
    directory.write_file("case/test_data_set_1/output_1.pb", other_output);
    directory.assert_output_contains(1, "test case", &["test_data_set_1: z[0,0]"]);
    std::fs::remove_file(directory.resolve_path("case/test_data_set_1/output_1.pb")).unwrap();
    directory.assert_output_contains(1, "test case", &["the model has 2 outputs"]);
}
