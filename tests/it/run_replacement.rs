//! Replacing, continuing and comparing a run whose directory does not match the new run.

use std::fs;

use crate::support::TestDirectory;

const RUN: &str = "run bundle @generated/two-stages.npz";
const DEBUG: &str = "debug bundle @generated/two-stages.npz";

/// Compiles a training bundle with 3 batches per step, and runs it into `out`.
fn create_run(run_options: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "compile @generated/two-stages.onnx --train --loss l1 --lr 0.001 \
         --batches-per-step 3 -o bundle",
    );
    directory.run_successfully(&format!("{RUN} {run_options} -o out"));
    directory
}

#[test]
fn force_keeps_the_ckpt_json_of_another_tool() {
    let directory = create_run("--iterations 2");
    directory.write_file("out/7/ckpt.json", r#"{"epoch":7}"#);
    directory.run_successfully(&format!("{RUN} --iterations 2 -o out --force"));
    assert_eq!(directory.read_file("out/7/ckpt.json"), br#"{"epoch":7}"#);
}

#[cfg(unix)]
#[test]
fn force_keeps_the_mode_of_each_file_and_restricts_only_new_files() {
    use std::os::unix::fs::PermissionsExt;

    let directory = create_run("--iterations 2");
    let get_path = |iteration: u64| directory.resolve_path(&format!("out/{iteration}/loss.bin"));
    for (iteration, mode) in [(0, 0o644), (1, 0o600)] {
        fs::set_permissions(get_path(iteration), fs::Permissions::from_mode(mode)).unwrap();
    }
    directory.run_successfully(&format!("{RUN} --iterations 3 -o out --force"));
    for (iteration, expected_mode) in [(0, 0o644), (1, 0o600), (2, 0o600)] {
        let mode = get_path(iteration).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, expected_mode, "iteration {iteration}");
    }
}

#[test]
fn outfeeds_of_another_bundle_block_a_continuation_and_are_replaced_by_force() {
    let directory = create_run("--iterations 2");
    directory
        .run_successfully("compile @generated/two-stages.onnx --batches-per-step 3 -o inference");
    let run = "run inference @generated/two-stages.npz --iterations 2";
    let continuation = format!("{run} --ckpt out -o out");
    directory.assert_output_contains(1, &continuation, &["another bundle"]);
    directory.run_successfully(&format!("{run} -o out --force"));
    directory.run_successfully(&format!("{run} -o expected"));
    directory.assert_trees_equal("out", "expected");
}

#[test]
fn continuation_rejects_a_different_batch_count() {
    let directory = create_run("--iterations 2");
    let original = directory.read_tree("out");
    let continuation = format!("{RUN} --ckpt out -o out --batches-per-step 12");
    directory.assert_output_contains(1, &continuation, &["are 3 (", "are 12 ("]);
    assert_eq!(directory.read_tree("out"), original);
}

#[test]
fn comparison_with_a_longer_run_is_incomplete_until_the_run_is_extended() {
    let directory = create_run("--iterations 4");
    let compare = format!("{DEBUG} --against out --iterations 2 -c continue");
    directory.assert_output_contains(1, &compare, &["incomplete", "continues to iteration 3"]);
    directory.run_successfully(&format!("{compare} -c 'iterations 4' -c continue"));
}

#[test]
fn comparison_reports_the_gap_of_a_deleted_checkpoint() {
    let directory = create_run("--iterations 7 --ckpt_frequency 3");
    fs::remove_dir_all(directory.resolve_path("out/3")).unwrap();
    let compare = format!("{DEBUG} --against out --iterations 7 -c continue");
    directory.assert_output_contains(1, &compare, &["incomplete", "iterations 1 to 3"]);
}
