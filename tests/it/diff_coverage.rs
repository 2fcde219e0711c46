//! Tests that `diff` compares everything that its paths contain, and says what it omits.

mod structural_changes;

use std::fs;

use serde_json::json;

use crate::support::TestDirectory;

/// Runs the `demo` bundle into the directories `a` and `b`.
fn create_equal_runs() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    for output in ["a", "b"] {
        directory.run_successfully(&format!("run demo -o {output}"));
    }
    directory
}

#[test]
fn executables_beside_a_checkpoint_are_compared() {
    let directory = create_equal_runs();
    directory.run_successfully("compile @generated/two-stages.onnx -o plain");
    directory
        .run_successfully("compile @generated/two-stages.onnx --batches-per-step 7 -o batched");
    for (bundle, run) in [("plain", "a"), ("batched", "b")] {
        let checkpoint = directory.read_file(&format!("{run}/ckpt.json"));
        directory.write_file(&format!("{bundle}/ckpt.json"), checkpoint);
    }
    directory.assert_output_contains(1, "diff plain batched", &["(executable)"]);
}

#[cfg(unix)]
#[test]
fn symbolic_links_are_followed_except_to_an_ancestor() {
    use std::os::unix::fs::symlink;

    let directory = TestDirectory::new();
    for (side, target) in [("a", "run1"), ("b", "run2")] {
        directory.write_file(&format!("{side}/run1/y.json"), "[1]");
        directory.write_file(&format!("{side}/run2/y.json"), "[2]");
        symlink(target, directory.resolve_path(&format!("{side}/latest"))).unwrap();
        symlink("..", directory.resolve_path(&format!("{side}/run1/parent"))).unwrap();
    }
    directory.assert_output_contains(1, "diff a b", &["latest/y.json:y", "1 different"]);
}

#[test]
fn json_tensors_outside_checkpoints_are_compared() {
    let directory = create_equal_runs();
    directory.write_file("a/extra/notes.json", r#"{"host": "first"}"#);
    directory.write_file("b/extra/notes.json", r#"{"host": "second"}"#);
    directory.run_successfully("diff a b");
    directory.write_file("a/extra/y.json", "[1]");
    directory.write_file("b/extra/y.json", "[2]");
    directory.assert_output_contains(1, "diff a b", &["extra/y.json:y"]);
}

#[test]
fn the_verdict_says_that_only_tensors_were_compared() {
    let directory = TestDirectory::new();
    directory.run_successfully("export @generated/two-stages.onnx -o weights.npz");
    let stdout = directory.run_successfully("diff @generated/two-stages.onnx weights.npz");
    assert!(stdout.contains("only tensors were compared"), "{stdout}");
}

#[test]
fn two_checkpoint_files_are_compared_by_position() {
    let directory = create_equal_runs();
    let command_line = "diff a/ckpt.json b/ckpt.json";
    assert_eq!(directory.run_json(command_line)["positions_only"], true);
    directory.assert_output_contains(2, "diff a/ckpt.json b", &["checkpoint file"]);
    fs::remove_dir_all(directory.resolve_path("b")).unwrap();
    directory.run_successfully("run demo --ckpt a -o b");
    directory.assert_output_contains(1, command_line, &["position"]);
}

#[test]
fn an_iteration_that_one_run_saved_is_not_the_first_difference() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    for frequency in [2, 3] {
        directory.run_successfully(&format!(
            "run demo --iterations 7 --ckpt_frequency {frequency} -o every{frequency}"
        ));
    }
    let output = directory.assert_exit_code(1, "diff every2 every3 --json");
    let document = crate::support::parse_json(&output.stdout);
    assert_eq!(document["first_different_range"], json!(null));
    directory.assert_output_contains(1, "diff every2 every3", &["which iterations were saved"]);
}
