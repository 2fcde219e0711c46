//! Writing to an output directory: continuing a run, `--force`, the lock, and the batch count.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use serde_json::json;

use crate::support::{
    MLP_ARGUMENTS, TestDirectory, create_seeded_config, get_fixture_path, parse_json,
    read_directory_tree,
};

const RUN: &str = "run b @generated/two-stages.npz";
const DEBUG: &str = "debug b @generated/two-stages.npz";

fn compile_training_bundle() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "compile @generated/two-stages.onnx --train --loss l1 --lr 0.001 --batches-per-step 3 -o b",
    );
    directory
}

fn list_names(directory: &TestDirectory, path: &str) -> Vec<String> {
    let entries = fs::read_dir(directory.resolve_path(path)).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// Returns the values of the `loss` outfeed in all numbered checkpoints, in iteration order.
fn read_losses(directory: &TestDirectory, run: &str) -> Vec<f64> {
    let mut iterations: Vec<u64> = list_names(directory, run)
        .iter()
        .map(|name| name.parse().unwrap())
        .collect();
    iterations.sort();
    let mut losses = Vec::new();
    for iteration in iterations {
        losses.extend(directory.read_values(&format!("{run}/{iteration}/loss.bin")));
    }
    losses
}

/// Asserts that a run of `initial_count` iterations, continued in place for `continued_count` more,
/// saves the same results as a single run.
fn assert_continuation_is_exact(initial_count: u64, continued_count: u64, frequency: u64) {
    let directory = compile_training_bundle();
    let run = format!("{RUN} --ckpt_frequency {frequency}");
    let total_count = initial_count + continued_count;
    directory.run_successfully(&format!(
        "{run} --iterations {total_count} -o uninterrupted"
    ));
    directory.run_successfully(&format!("{run} --iterations {initial_count} -o out"));
    let initial_files = directory.read_tree("out");
    let summary = directory.run_json(&format!(
        "{run} --iterations {continued_count} --ckpt out -o out"
    ));
    assert_eq!(summary["first_iteration"], initial_count);
    assert_eq!(summary["iterations"], continued_count);

    let continued_files = directory.read_tree("out");
    // A one-iteration run moves to `0/` when it is continued.
    let prefix = Path::new(if initial_count == 1 { "0" } else { "" });
    for (path, bytes) in &initial_files {
        assert_eq!(&continued_files[&prefix.join(path)], bytes);
    }
    let expected_files = directory.read_tree("uninterrupted");
    for (path, bytes) in &expected_files {
        if path.ends_with("ckpt.json") || path.ends_with("parameters.bin") {
            assert_eq!(&continued_files[path], bytes);
        }
    }
    assert_eq!(
        read_losses(&directory, "out"),
        read_losses(&directory, "uninterrupted")
    );
    if (initial_count - 1).is_multiple_of(frequency) {
        assert_eq!(continued_files, expected_files);
    }
}

proptest! {
    #![proptest_config(create_seeded_config(12))]

    #[test]
    fn a_continued_run_equals_an_uninterrupted_one(
        initial_count in 1..6u64,
        continued_count in 1..5u64,
        frequency in 1..4u64,
    ) {
        assert_continuation_is_exact(initial_count, continued_count, frequency);
    }
}

#[test]
fn every_path_to_the_directory_continues_from_its_last_checkpoint() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("{RUN} --iterations 6 -o uninterrupted"));
    directory.run_successfully(&format!("{RUN} -o out"));
    directory.run_successfully(&format!("{RUN} --ckpt out/ckpt.json -o ./out/"));
    directory.run_successfully(&format!("{RUN} --ckpt out/1 -o b/../out"));
    directory.run_successfully(&format!("{RUN} --ckpt out/2/ckpt.json -o out --force"));
    directory.run_successfully(&format!("{RUN} --ckpt out/3/.. -o out"));
    let printed = directory.run_json(&format!("{RUN} --ckpt out -o out --print_output"));
    assert_eq!(printed["outputs"][0]["iteration"], 5);
    for force in ["", "--force"] {
        directory.assert_output_contains(
            1,
            &format!("{RUN} --ckpt out/2 -o out {force}"),
            &["only from the last checkpoint"],
        );
        directory.assert_output_contains(
            1,
            &format!("{RUN} --ckpt out/5 -o out/5 {force}"),
            &["parent directory"],
        );
    }
    directory.assert_trees_equal("out", "uninterrupted");
    directory.run_successfully(&format!("{RUN} --ckpt out -o other --iterations 2"));
    assert_eq!(list_names(&directory, "other"), ["0", "1"]);
}

#[test]
fn a_run_continues_after_a_kill_during_the_move_to_iteration_0() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("{RUN} --iterations 2 -o uninterrupted"));
    directory.run_successfully(&format!("{RUN} -o out/0"));
    directory.write_file(
        "out/parameters.bin",
        directory.read_file("out/0/parameters.bin"),
    );
    directory.write_file("out/.ipuscope-abc.tmp/loss.bin", "partial");
    directory.run_successfully(&format!("{RUN} --ckpt out -o out"));
    directory.assert_trees_equal("out", "uninterrupted");
}

#[test]
fn a_killed_sdk_run_continues_only_with_force_and_with_its_model() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/killed-run", "out");
    let original = directory.read_tree("out");
    let run = "run @bundles/popart-mlp --ckpt out -o out";
    let model = "--model @bundles/models/popart-mlp.onnx";
    directory.assert_output_contains(1, &format!("{run} --force"), &["does not compute"]);
    directory.assert_output_contains(
        1,
        &format!("{run} {model}"),
        &["part of an iteration", "every checkpoint stays"],
    );
    assert_eq!(directory.read_tree("out"), original);
    directory.run_successfully(&format!("{run} {model} --force"));
    assert_eq!(
        directory.read_tree("out/0"),
        read_directory_tree(&get_fixture_path("bundles/killed-run/0"))
    );
    assert_eq!(directory.run_json("show out/1/probs.bin")["shape"][0], 100);
}

#[test]
fn force_removes_only_checkpoints_and_reports_them() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("{RUN} --iterations 3 -o out"));
    directory.write_file("out/2024/loss.bin", "user data");
    directory.write_file("out/loss.bin", "user data");
    let output =
        directory.assert_exit_code(0, &format!("{RUN} --iterations 2 -o out --force --json"));
    assert!(
        output.stderr.contains("--force removed 3 checkpoints"),
        "{}",
        output.stderr
    );
    assert_eq!(
        parse_json(&output.stdout.replace("\\\\", "/"))["removed_checkpoints"],
        json!(["out/0", "out/1", "out/2"])
    );
    assert_eq!(
        list_names(&directory, "out"),
        ["0", "1", "2024", "loss.bin"]
    );
    assert_eq!(directory.read_file("out/2024/loss.bin"), b"user data");
}

#[test]
fn force_replaces_each_layout_with_each_other() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("{RUN} --iterations 2 -o source"));
    let resumed = format!("{RUN} --ckpt source");
    for new_count in [1, 2] {
        let expected = format!("expected{new_count}");
        directory.run_successfully(&format!("{resumed} --iterations {new_count} -o {expected}"));
        for old_layout in ["-o out", "-o out/0", "--iterations 3 -o out"] {
            directory.run_successfully(&format!("{RUN} {old_layout}"));
            directory.assert_output_contains(
                0,
                &format!("{resumed} --iterations {new_count} -o out --force"),
                &["--force removed"],
            );
            assert_eq!(
                directory.read_tree("out"),
                directory.read_tree(&expected),
                "{old_layout}"
            );
            assert_eq!(
                list_names(&directory, "out"),
                list_names(&directory, &expected)
            );
            fs::remove_dir_all(directory.resolve_path("out")).unwrap();
        }
    }
}

#[cfg(unix)]
#[test]
fn a_kill_during_force_leaves_a_complete_checkpoint() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("{RUN} --iterations 300 -o out"));
    let last = directory.read_tree("out/299");
    let first = directory.read_tree("out/0");
    let mut command = directory.build_command(&format!("{RUN} -o out --force"));
    let mut child = command
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    while directory.resolve_path("out/1").exists() && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    child.kill().unwrap();
    child.wait().unwrap();
    if directory.resolve_path("out/299").exists() {
        assert_eq!(directory.read_tree("out/299"), last);
    } else {
        for (path, bytes) in first {
            assert_eq!(
                fs::read(directory.resolve_path("out").join(path)).unwrap(),
                bytes
            );
        }
    }
    directory.run_successfully(&format!("{RUN} --ckpt out -o out"));
}

#[cfg(unix)]
#[test]
fn force_keeps_permissions() {
    use std::os::unix::fs::PermissionsExt;

    let directory = compile_training_bundle();
    for (command, path, mode) in [
        (format!("{RUN} -o one"), "one/parameters.bin", 0o600),
        (
            format!("{RUN} --iterations 2 -o many"),
            "many/1/parameters.bin",
            0o600,
        ),
        (format!("{RUN} --iterations 2 -o many"), "many/1", 0o700),
        (
            "compile @generated/two-stages.onnx -o compiled".into(),
            "compiled/executable.bin",
            0o600,
        ),
        ("export b -o weights.npz".into(), "weights.npz", 0o640),
    ] {
        directory.run_successfully(&format!("{command} --force"));
        fs::set_permissions(
            directory.resolve_path(path),
            fs::Permissions::from_mode(mode),
        )
        .unwrap();
        directory.run_successfully(&format!("{command} --force"));
        let permissions = fs::metadata(directory.resolve_path(path))
            .unwrap()
            .permissions();
        assert_eq!(permissions.mode() & 0o777, mode, "{path}");
    }
}

#[test]
fn save_never_replaces_a_checkpoint_that_was_read() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("{RUN} -o one"));
    directory.run_successfully(&format!("{RUN} --iterations 2 -o many"));
    let original = directory.read_tree("");
    for arguments in [
        "--against one -c 'save one --force'",
        "--against many -c 'save many/1 --force'",
        "--ckpt one -c 'save one --force'",
        "-c 'load one' -c 'save ./one --force'",
        "-c 'load many' -c back -c 'save many/1 --force'",
    ] {
        directory.assert_output_contains(1, &format!("{DEBUG} {arguments}"), &["is an input"]);
    }
    assert_eq!(directory.read_tree(""), original);
    directory.assert_output_contains(
        0,
        &format!("{DEBUG} -c 'save one --force'"),
        &["--force removed 1 checkpoint: one"],
    );
}

#[cfg(unix)]
#[test]
fn a_locked_directory_rejects_a_second_writer() {
    let directory = compile_training_bundle();
    let mut command = directory.build_command(&format!(
        "{RUN} --iterations 1000000000 --ckpt_frequency 1000000000 -o out"
    ));
    let mut child = command
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    while !directory.resolve_path("out/0").exists() && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    let outputs = [
        format!("{RUN} -o out --force"),
        format!("{RUN} --ckpt out -o out"),
        format!("{DEBUG} -c 'save out/7'"),
        "compile @generated/two-stages.onnx -o out --force".into(),
        "demo --save out --force".into(),
    ]
    .map(|command_line| directory.run_command(&command_line));
    child.kill().unwrap();
    child.wait().unwrap();
    for output in outputs {
        assert_eq!(output.exit_code, Some(1), "{}", output.stderr);
        assert!(output.stderr.contains("is locked"), "{}", output.stderr);
    }
    directory.run_successfully(&format!("{RUN} --ckpt out -o out"));
    assert_eq!(list_names(&directory, "out"), ["0", "1"]);
}

#[test]
fn an_assumed_batch_count_is_marked_and_never_saved() {
    let directory = TestDirectory::new();
    let bundle = "@bundles/tf-train";
    directory.assert_output_contains(1, &format!("run {bundle} -o out"), &["--batches-per-step"]);
    directory.assert_output_contains(
        1,
        &format!("debug {bundle} -c continue -c 'save out'"),
        &["--batches-per-step"],
    );
    assert!(!directory.resolve_path("out").exists());

    let assumed = json!({ "count": 1, "basis": "assumed" });
    for command in [
        format!("run {bundle}"),
        format!("debug {bundle} -c continue"),
    ] {
        assert!(
            directory
                .run_successfully(&command)
                .contains("(1 batch per step assumed)")
        );
        assert_eq!(directory.run_json(&command)["batches_per_step"], assumed);
        assert!(
            !directory
                .run_successfully(&format!("{command} --batches-per-step 1"))
                .contains("assumed")
        );
    }
}

#[test]
fn a_batch_count_known_modulo_the_feed_length_saves_positions_only() {
    let directory = TestDirectory::new();
    directory
        .run_successfully("run @bundles/popart-mlp --batches-per-step 3 --iterations 3 -o out");
    let resumed = "run @bundles/popart-mlp --ckpt out";
    directory.assert_output_contains(
        1,
        &format!("{resumed} --model @bundles/models/popart-mlp.onnx -o other"),
        &["modulo"],
    );
    directory.run_successfully(&format!("{resumed} -o out"));
    directory.run_successfully(
        "run @bundles/popart-mlp --batches-per-step 3 \
             --iterations 4 -o uninterrupted",
    );
    directory.assert_trees_equal("out", "uninterrupted");
}

#[test]
fn a_save_within_an_iteration_gives_no_batch_count() {
    let directory = TestDirectory::new();
    directory.run_debugger_script(MLP_ARGUMENTS, "break stream probs;continue;save out");
    assert!(
        directory.run_json("checkpoints @bundles/popart-mlp --ckpt out")["batches_per_step"]
            .is_null()
    );
}

#[test]
fn an_error_completes_the_printed_json_document() {
    let directory = compile_training_bundle();
    // Iteration 1 cannot be saved, because a file has the name of its directory.
    directory.write_file("out/1", "user data");
    let output = directory.assert_exit_code(
        2,
        &format!("{RUN} --iterations 3 -o out --force --print_output --json"),
    );
    let document = parse_json(&output.stdout);
    assert_eq!(document["outputs"][0]["iteration"], 0);
    assert!(output.stderr.contains(document["error"].as_str().unwrap()));
}
