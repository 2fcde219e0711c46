//! Data that the user supplies is used or reported, and is never overwritten.

use crate::support::TestDirectory;

fn create_trained_run() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("run demo --iterations 2 -o trained");
    directory
}

#[test]
fn bundle_parameters_override_or_conflict_with_stored_weights() {
    for stem in ["scalar", "vector"] {
        let directory = TestDirectory::new();
        let model = format!("@stored-weights/{stem}");
        directory.run_successfully(&format!("compile {model}.onnx -o bundle"));
        let run = format!("run bundle @stored-weights/x.npz --model {model}");
        for variant in ["renamed", "renamed-constant"] {
            directory.assert_output_contains(
                1,
                &format!("{run}-{variant}.onnx"),
                &["model-mismatch"],
            );
        }
        directory.run_successfully(&format!("{run}-constant.onnx -o named"));
        assert_eq!(directory.read_values("named/y.bin"), [6.0, 7.0]);
        directory.run_successfully(&format!(
            "{run}-renamed-constant.onnx --bind scale=w -o bound"
        ));
        assert_eq!(directory.read_values("bound/y.bin"), [6.0, 7.0]);
    }
}

#[test]
fn a_directory_without_data_is_an_error_except_for_browsing() {
    let directory = create_trained_run();
    directory.write_file("other/model.gguf", "");
    for command in ["run", "check", "debug -c continue"] {
        directory.assert_output_contains(
            1,
            &format!("{command} demo trained"),
            &["--ckpt trained"],
        );
        directory.assert_output_contains(1, &format!("{command} demo other"), &["unused-data"]);
    }
    directory.run_successfully("./demo trained");
    directory.run_successfully("checkpoints demo trained");
    directory.run_successfully("check demo trained --ckpt trained");
}

#[test]
fn trained_weights_beside_exported_weights_are_shadowed() {
    let directory = create_trained_run();
    let weights = directory.read_file("trained/1/parameters.bin");
    directory.write_file("demo/parameters.bin", weights);
    directory.assert_output_contains(1, "check demo", &["shadowed"]);
}

#[test]
fn a_trace_does_not_overwrite_the_resumed_run() {
    let directory = create_trained_run();
    let original = directory.read_tree("trained");
    let command = "run demo --ckpt trained --trace trained/0/parameters.bin --force";
    directory.assert_output_contains(1, command, &["is an input"]);
    assert_eq!(directory.read_tree("trained"), original);
}

#[test]
fn nothing_is_compared_after_the_last_checkpoint() {
    let directory = create_trained_run();
    let command = "debug demo --ckpt trained --against trained -c continue --json";
    directory.assert_output_contains(1, command, &["nothing_compared"]);
}

#[test]
fn an_index_without_shards_is_a_finding() {
    let directory = TestDirectory::new();
    let index = "model.safetensors.index.json";
    directory.write_file(index, r#"{"weight_map": {"w": "shard.safetensors"}}"#);
    let report = directory.run_json_with_exit_code(1, &format!("check {index}"));
    assert_eq!(report["findings"][0]["code"], "missing-shard");
}

#[test]
fn empty_and_unreadable_files_are_rejected_with_their_cause() {
    let directory = create_trained_run();
    let output = directory.assert_exit_code(1, "run demo @stored-weights/empty.npz");
    assert!(output.stderr.contains("contains no tensors"));
    assert!(!output.stderr.contains("--rename"));
    directory.write_file("broken.npy", "junk");
    directory.assert_output_contains(1, "checkpoints demo trained broken.npy", &["broken.npy"]);
}
