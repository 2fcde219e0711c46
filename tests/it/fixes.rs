//! The `fix_command` of findings, run through a shell.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, TestDirectory, get_fixture_path, parse_json};

const CLEAN_BUNDLE: &str = "bundles/faults/clean";

fn list_findings(directory: &TestDirectory, arguments: &str) -> Vec<Value> {
    let output = directory.run_command(&format!("check --json {arguments}"));
    serde_json::from_value(parse_json(&output.stdout)["findings"].take()).unwrap()
}

fn run_in_shell(directory: &TestDirectory, command: &str) -> std::process::Output {
    assert!(!command.contains(char::is_control), "{command:?}");
    let binary_directory = Path::new(BINARY).parent().unwrap().display();
    Command::new("sh")
        .args(["-c", command])
        .env(
            "PATH",
            format!("{binary_directory}:{}", env::var("PATH").unwrap()),
        )
        .current_dir(directory.resolve_path(""))
        .output()
        .unwrap()
}

/// Runs the first fix until there is none, and returns the number of commands. Each must remove
/// its finding, add no error, and leave the contents of every file somewhere.
#[track_caller]
fn apply_all_fixes(directory: &TestDirectory, arguments: &str) -> usize {
    let get_key = |finding: &Value| [finding["code"].clone(), finding["subject"].clone()];
    let mut findings = list_findings(directory, arguments);
    let mut command_count = 0;
    while let Some(fixed) = findings
        .iter()
        .find(|finding| finding["fix_command"].is_string())
    {
        let old_files = directory.read_tree("");
        let command = fixed["fix_command"].as_str().unwrap();
        let output = run_in_shell(directory, command);
        assert!(output.status.success(), "{command}: {output:?}");
        let new_files = directory.read_tree("");
        for (path, bytes) in &old_files {
            assert!(new_files.values().any(|kept| kept == bytes), "{path:?}");
        }
        let new_findings = list_findings(directory, arguments);
        for finding in &new_findings {
            assert_ne!(get_key(finding), get_key(fixed), "{command}");
            let is_old = findings.iter().any(|old| get_key(old) == get_key(finding));
            assert!(is_old || finding["severity"] == "warning", "{finding}");
        }
        findings = new_findings;
        command_count += 1;
    }
    command_count
}

/// Copies the clean bundle to `b`, with its weights exported to `b/file_name` with `options`.
fn create_bundle_with_weights(options: &str, file_name: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.copy_fixture(CLEAN_BUNDLE, "b");
    fs::remove_file(directory.resolve_path("b/weights.bin")).unwrap();
    directory.run_successfully(&format!(
        "export @{CLEAN_BUNDLE}/weights.bin {options} -o b/{file_name}"
    ));
    directory
}

#[track_caller]
fn assert_weights_are_restored(directory: &TestDirectory, path: &str) {
    for name in ["dense/kernel", "dense/bias"] {
        assert_eq!(
            directory.read_values(&format!("{path} --tensor {name}")),
            directory.read_values(&format!("@{CLEAN_BUNDLE} --tensor {name}"))
        );
    }
}

#[test]
fn every_fault_with_a_mechanical_remedy_is_fixed() {
    let mut fixed_names = Vec::new();
    for entry in fs::read_dir(get_fixture_path("bundles/faults")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let directory = TestDirectory::new();
        directory.copy_fixture(&format!("bundles/faults/{name}"), "b");
        if apply_all_fixes(&directory, "b") > 0 {
            assert!(list_findings(&directory, "b").is_empty(), "{name}");
            directory.run_successfully("run b");
            fixed_names.push(name);
        }
    }
    fixed_names.sort();
    let expected_names = [
        "dtype-mismatch",
        "missing-data",
        "missing-data-near-miss",
        "role-mismatch",
        "shape-mismatch",
        "unreadable-file",
        "unused-data",
    ];
    assert_eq!(fixed_names, expected_names);
}

#[test]
fn several_faults_in_one_file_are_fixed_in_every_format() {
    for extension in ["bin", "npz", "safetensors"] {
        let options = "--rename =net/ --transpose kernel";
        let directory = create_bundle_with_weights(options, &format!("weights.{extension}"));
        apply_all_fixes(&directory, "b");
        assert!(list_findings(&directory, "b").is_empty(), "{extension}");
        assert_weights_are_restored(&directory, "b/weights.bin");
    }
}

#[test]
fn one_command_fixes_a_group() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/tf-lenet", "b");
    directory.run_successfully("export b/weights.bin --rename =model/ -o weights.bin");
    directory.write_file("b/weights.bin", directory.read_file("weights.bin"));
    let expected_line = "fix: ipuscope fix b --file b/weights.bin --code missing-data";
    directory.assert_output_contains(1, "check b", &[expected_line]);
    assert_eq!(apply_all_fixes(&directory, "b"), 1);
    directory.run_successfully("diff b/weights.bin @bundles/tf-lenet/weights.bin");
    directory.assert_output_contains(0, "fix b --code missing-data", &["nothing was changed"]);
}

#[test]
fn a_named_file_keeps_its_path_and_format() {
    let directory = create_bundle_with_weights("--rename =net/ --dtype F64", "w.npz");
    fs::rename(
        directory.resolve_path("b/w.npz"),
        directory.resolve_path("w.npz"),
    )
    .unwrap();
    apply_all_fixes(&directory, "b w.npz");
    assert_weights_are_restored(&directory, "w.npz");
    let findings = list_findings(&directory, "b w.npz");
    assert_eq!(findings.len(), 1);
    assert_eq!(findings[0]["code"], "not-for-sdk");
    let command = findings[0]["message"].as_str().unwrap().split('`').nth(1);
    assert!(run_in_shell(&directory, command.unwrap()).status.success());
    assert!(list_findings(&directory, "b w.bin").is_empty());
}

#[test]
fn names_and_paths_with_shell_syntax_stay_text() {
    let name = "-$(touch marker)`touch marker`'\"; \x1b[2J\nx";
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/faults/unused-data", name);
    let quoted_path = shlex::try_quote(&format!("./{name}")).unwrap().into_owned();
    let rename = shlex::try_quote(&format!("--rename=optimizer={name}"))
        .unwrap()
        .into_owned();
    directory.run_successfully(&format!(
        "export {quoted_path}/weights.bin {rename} -o w.bin"
    ));
    directory.write_file(&format!("{name}/weights.bin"), directory.read_file("w.bin"));
    assert_eq!(apply_all_fixes(&directory, &quoted_path), 1);
    assert!(!directory.resolve_path("marker").exists());
}

#[test]
fn a_recovered_feed_is_completed() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/killed-run/1", "b");
    assert_eq!(list_findings(&directory, "b")[0]["code"], "recovered-feed");
    assert!(apply_all_fixes(&directory, "b") > 0);
    assert!(list_findings(&directory, "b").is_empty());
}

#[test]
fn a_conversion_that_would_overflow_is_not_offered() {
    let directory = TestDirectory::new();
    directory.copy_fixture(CLEAN_BUNDLE, "b");
    let fill = "fill --shape 3 --dtype F64 --name dense/bias --min 1e300 --max 2e300 -o w.npz";
    directory.run_successfully(fill);
    let findings = list_findings(&directory, "b w.npz");
    assert_eq!(findings[0]["code"], "dtype-mismatch");
    assert_eq!(findings[0]["fix_command"], json!(null));
    directory.assert_output_contains(1, "fix b w.npz --code dtype-mismatch", &["no repair"]);
}

#[test]
fn no_fix_removes_a_misnamed_override() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully(
        "export demo/weights.bin --rename hidden/kernel=net/hidden/kernel -o new.npz",
    );
    let findings = list_findings(&directory, "demo new.npz");
    assert_eq!(findings[0]["code"], "unused-data");
    assert_eq!(findings[0]["fix_command"], Value::Null);
}

#[test]
fn no_fix_removes_the_results_of_a_checkpoint() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --spike --save spike");
    directory.run_successfully("run spike -o run");
    directory.run_successfully("compile spike/model.onnx -o inference");
    let old_files = directory.read_tree("run");
    apply_all_fixes(&directory, "inference spike/dataset.bin run");
    assert_eq!(directory.read_tree("run"), old_files);
}
