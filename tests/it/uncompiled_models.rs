//! Commands on a model and its data, without a `compile` step.

use crate::support::{TestDirectory, collect_field, get_fixture_path};

const MODEL: &str = "@dynamic/model.onnx";

#[test]
fn dynamic_dimensions_come_from_the_data() {
    let directory = TestDirectory::new();
    let paths = format!("{MODEL} @dynamic/batch.npz");
    directory.assert_output_contains(0, &format!("check {paths}"), &["no findings"]);
    directory.run_successfully(&format!("run {paths} -o out"));
    let expected = [0.0, 3.0, 5.0, 10.0, 10.0, 17.0];
    assert_eq!(directory.read_values("out --tensor y"), expected);
    let debug = format!("debug {paths} -c continue -c 'print y[2,1]'");
    directory.assert_output_contains(0, &debug, &["17"]);
}

#[test]
fn a_feed_gives_the_same_files_as_the_compiled_bundle() {
    for flags in [
        "",
        "--batches-per-step 3",
        "--pipeline",
        "--pipeline --batches-per-step 4",
    ] {
        let directory = TestDirectory::new();
        directory.run_successfully(&format!(
            "compile {MODEL} --dim batch=3 --dim offset:1=1 {flags} -o bundle"
        ));
        let direct = format!("run {MODEL} @dynamic/feed.npz {flags} --iterations 2 -o actual");
        let compiled = "run bundle @dynamic/feed.npz --iterations 2 -o expected";
        directory.run_successfully(&direct);
        directory.run_successfully(compiled);
        directory.assert_trees_equal("actual", "expected");
        directory.run_successfully(&format!("{direct} --ckpt actual"));
        directory.run_successfully(&format!("{compiled} --ckpt expected"));
        directory.assert_trees_equal("actual", "expected");
    }
}

#[test]
fn data_may_be_a_directory_that_precedes_the_model() {
    let directory = TestDirectory::new();
    let data = std::fs::read(get_fixture_path("dynamic/batch.npz")).unwrap();
    directory.write_file("data/batch.npz", data);
    directory.run_successfully(&format!("run data {MODEL} -o out"));
    assert_eq!(directory.read_values("out --tensor y")[5], 17.0);
}

#[test]
fn run_and_check_report_the_same_faults() {
    let directory = TestDirectory::new();
    for (arguments, code, message) in [
        ("@dynamic/conflict.npz", "model-invalid", "two sizes: 3 by"),
        ("@dynamic/flat.npz", "model-invalid", "neither that shape"),
        ("@dynamic/misnamed.npz", "model-invalid", "--dim"),
        (
            "@dynamic/batch.npz --dim batch=4",
            "shape-mismatch",
            "[4, 2]",
        ),
        ("@dynamic/batch.npz --dim bacth=3", "model-invalid", "bacth"),
        (
            "@dynamic/batch.npz @generated/open.onnx",
            "model-invalid",
            "several models",
        ),
    ] {
        directory.assert_output_contains(1, &format!("run {MODEL} {arguments}"), &[message]);
        let document = directory.run_json_with_exit_code(1, &format!("check {MODEL} {arguments}"));
        assert_eq!(collect_field(&document["findings"], "code")[0], code);
    }
}

#[test]
fn a_size_for_one_axis_resolves_a_conflict() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!(
        "run {MODEL} @dynamic/conflict.npz --dim offset:0=1 -o out"
    ));
    let expected = [0.0, 4.0, 4.0, 10.0, 8.0, 16.0];
    assert_eq!(directory.read_values("out --tensor y"), expected);
}

#[test]
fn a_model_without_data_is_not_compiled() {
    let directory = TestDirectory::new();
    directory.assert_output_contains(2, &format!("run {MODEL}"), &["Name data for the inputs"]);
    directory.assert_output_contains(0, &format!("check {MODEL}"), &["no executable"]);
}

#[test]
fn a_symlink_is_titled_by_its_own_name() {
    let directory = TestDirectory::new();
    let data = std::fs::read(get_fixture_path("dynamic/batch.npz")).unwrap();
    directory.write_file("blobs/0123abcd", data);
    std::os::unix::fs::symlink("blobs/0123abcd", directory.resolve_path("inputs.npz")).unwrap();
    let overview = directory.run_successfully("./inputs.npz");
    assert_eq!(overview.lines().next(), Some("inputs.npz"));
    assert!(!overview.contains("0123abcd"));
}
