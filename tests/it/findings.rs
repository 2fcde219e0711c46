//! `check`, and repairing the faults that it reports.

use serde_json::json;

use crate::support::{TestDirectory, collect_field, get_fixture_path, read_json_fixture};

const EXECUTABLE: &str = "@bundles/faults/clean/3a7d94c0e1b86f52.ipu_bin";

#[test]
fn each_fault_produces_exactly_its_finding() {
    let directory = TestDirectory::new();
    let expected_findings = read_json_fixture("bundles/expected/faults.json");
    for (name, expected) in expected_findings.as_object().unwrap() {
        let bundle = format!("bundles/faults/{name}");
        let arguments = if get_fixture_path(&bundle).join("ckpt.json").exists() {
            format!("@{bundle} --ckpt @{bundle}/ckpt.json")
        } else {
            format!("@{bundle}")
        };
        let exit_code = i32::from(expected["severity"] == "error");
        let report = directory.run_json_with_exit_code(exit_code, &format!("check {arguments}"));
        for field in ["code", "subject", "severity"] {
            let expected_values = if name == "clean" {
                json!([])
            } else {
                json!([expected[field]])
            };
            assert_eq!(
                collect_field(&report["findings"], field),
                expected_values,
                "{name}"
            );
        }
        directory.assert_exit_code(exit_code, &format!("run {arguments}"));
    }
}

#[test]
fn valid_bundles_have_no_findings() {
    for name in [
        "tf-lenet",
        "tf-train",
        "tf-counters",
        "popart-mlp",
        "tf-dense",
        "tf-verified",
    ] {
        assert_eq!(
            TestDirectory::new().run_json(&format!("check @bundles/{name}"))["findings"],
            json!([]),
            "{name}"
        );
    }
}

#[test]
fn findings_with_a_common_cause_are_grouped() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/tf-lenet", "b");
    directory.run_successfully("export b/weights.bin --rename =model/ -o weights.bin");
    directory.write_file("b/weights.bin", directory.read_file("weights.bin"));
    let text = directory.assert_exit_code(1, "check b").stdout;
    assert_eq!(
        text.matches("extra scope prefix 'model/'").count(),
        1,
        "{text}"
    );
    assert!(text.contains("and 9 more"), "{text}");
    assert_eq!(
        directory.run_json_with_exit_code(1, "check b")["errors"],
        10
    );
}

#[test]
fn non_container_data_binds_by_name_and_is_converted_for_the_sdk() {
    let directory = TestDirectory::new();
    let check = "check @bundles/faults/clean";
    let report = directory.run_json(&format!("{check} @generated/feeds.npz"));
    assert_eq!(
        collect_field(&report["findings"], "code"),
        json!(["not-for-sdk"])
    );
    let report =
        directory.run_json_with_exit_code(1, &format!("{check} @generated/feeds-too-wide.npz"));
    assert_eq!(
        collect_field(&report["findings"], "code"),
        json!(["dtype-mismatch", "not-for-sdk"])
    );

    let export = format!(
        "export @generated/foreign-weights.npz @generated/feeds.npz --for {EXECUTABLE} \
             --rename model/= -o data.bin"
    );
    directory.assert_output_contains(1, &export, &["--transpose"]);
    directory.run_successfully(&format!("{export} --transpose kernel"));
    assert_eq!(
        directory.run_json("show data.bin --tensor dense/kernel --slice 1")["values"],
        json!([1.0, 5.0, 9.0])
    );
    directory.assert_output_contains(
        1,
        &format!("run {EXECUTABLE} data.bin"),
        &["missing-data", "offset"],
    );
    directory.assert_output_contains(
        0,
        &format!("run {EXECUTABLE} data.bin --allow-missing"),
        &["zeros"],
    );
    directory.run_successfully(&format!("fill {EXECUTABLE} data.bin -o rest.bin"));
    assert_eq!(
        directory.run_json(&format!("check {EXECUTABLE} data.bin rest.bin"))["findings"],
        json!([])
    );
}

#[test]
fn a_later_path_overrides_and_an_executable_can_be_selected() {
    let directory = TestDirectory::new();
    directory.assert_output_contains(
        0,
        "check @bundles/faults/shadowed @bundles/faults/shadowed/weights.bin",
        &["replaces", "no findings"],
    );
    directory.assert_output_contains(
        0,
        "check @bundles/faults/several-executables --executable 3a7d94c0e1b86f52",
        &["no findings"],
    );
    directory.assert_output_contains(
        1,
        "check @bundles/tf-dense/5be0d3196a7fc424.json @bundles/tf-dense/weights.bin \
         @bundles/tf-dense/input.bin",
        &["missing-executable"],
    );
}

#[test]
fn a_result_that_depends_on_the_executable_needs_a_selection() {
    let directory = TestDirectory::new();
    let bundle = "@bundles/faults/several-executables";
    for command_line in [
        format!("memory {bundle}"),
        format!("fill {bundle} -o a.bin"),
        format!("export {bundle} --for {bundle} -o b.bin"),
    ] {
        directory.assert_output_contains(
            1,
            &command_line,
            &["several executables", "--executable"],
        );
        directory.run_successfully(&format!("{command_line} --executable 3a7d94c0e1b86f52"));
    }
}
