//! `history`, and the command that resumes a run.

use std::fs;

use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field};

fn find_points<'a>(document: &'a Value, name: &str) -> &'a Vec<Value> {
    let all_series = document["series"].as_array().unwrap();
    let series = all_series.iter().find(|series| series["name"] == name);
    series.expect(name)["points"].as_array().unwrap()
}

fn compute_norm(values: impl IntoIterator<Item = f64>) -> f64 {
    let squares = values.into_iter().map(|value| value * value);
    squares.sum::<f64>().sqrt()
}

#[track_caller]
fn assert_close(actual: &Value, expected: f64) {
    let error = (actual.as_f64().unwrap() - expected).abs();
    assert!(error <= 1e-4 * expected.abs(), "{actual} is not {expected}");
}

fn create_demo_run(run_flags: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully(&format!("run demo -o out {run_flags}"));
    directory
}

#[test]
fn outfeeds_have_a_point_per_iteration_at_any_checkpoint_frequency() {
    let directory = create_demo_run("--iterations 12");
    directory.run_successfully("run demo --iterations 12 --ckpt_frequency 5 -o sparse");
    let dense = directory.run_json("history out");
    let sparse = directory.run_json("history sparse");
    for name in ["loss", "probs"] {
        assert_eq!(find_points(&sparse, name), find_points(&dense, name));
    }
    let weight_points = json!(find_points(&sparse, "hidden/kernel"));
    assert_eq!(
        collect_field(&weight_points, "iteration"),
        json!([0, 5, 10, 11])
    );

    let losses = directory.read_values("out/7/loss.bin");
    let point = &find_points(&sparse, "loss")[7];
    assert_eq!(point["iteration"], 7);
    assert_close(
        &point["mean"],
        losses.iter().sum::<f64>() / losses.len() as f64,
    );
    assert_close(
        &point["min"],
        losses.iter().copied().fold(f64::MAX, f64::min),
    );
    assert_close(
        &point["max"],
        losses.iter().copied().fold(f64::MIN, f64::max),
    );
    assert_close(&point["l2"], compute_norm(losses));
}

#[test]
fn every_weight_point_has_its_norm_and_its_change() {
    let directory = create_demo_run("--iterations 19");
    let document = directory.run_json("history out --tensor hidden/kernel");
    assert_eq!(document["series"].as_array().unwrap().len(), 1);
    let points = find_points(&document, "hidden/kernel");
    assert!(points[0]["relative_change"].is_null());
    let read_weights = |iteration: usize| {
        directory.read_values(&format!("out/{iteration} --tensor hidden/kernel"))
    };
    // Checkpoint 16 is the first of its batch.
    for iteration in [1, 16, 18] {
        let previous = read_weights(iteration - 1);
        let current = read_weights(iteration);
        let distance = compute_norm(current.iter().zip(&previous).map(|(new, old)| new - old));
        assert_close(&points[iteration]["l2"], compute_norm(current));
        assert_close(
            &points[iteration]["relative_change"],
            distance / compute_norm(previous),
        );
    }
}

#[test]
fn an_iteration_that_the_files_do_not_determine_is_a_range() {
    let directory = create_demo_run("--iterations 4");
    // The SDK's runner leaves the same files at a frequency of 3.
    for name in ["out/1", "out/2"] {
        fs::remove_dir_all(directory.resolve_path(name)).unwrap();
    }
    let document = directory.run_json("history out");
    let points = find_points(&document, "loss");
    assert_eq!(collect_field(&json!(points), "iteration"), json!([0, null]));
    assert_eq!(
        points[1]["iteration_range"],
        json!({ "earliest": 1, "latest": 3 })
    );
}

#[test]
fn non_finite_values_are_located_and_mark_their_checkpoints() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --nan --save b");
    directory.run_successfully("run b --iterations 12 --ckpt_frequency 5 -o out");
    let document = directory.run_json("history out");
    let mut points = find_points(&document, "scores").iter();
    assert_eq!(
        points.find(|point| point["nan"] != 0).unwrap()["iteration"],
        7
    );
    assert_eq!(document["checkpoints"][1]["health"], "ok");
    assert_eq!(document["checkpoints"][2]["health"], "non_finite_results");
    directory.assert_output_contains(0, "./out", &["NaN in iteration 7", "name the bundle"]);

    directory
        .run_successfully("compile @generated/two-stages.onnx --train --loss l1 --lr 1000 -o t");
    directory.run_successfully(
        "run t @generated/two-stages.npz --iterations 41 --ckpt_frequency 40 -o diverged",
    );
    let expected = ["✗ non-finite weights", "--ckpt=diverged/0/ckpt.json"];
    directory.assert_output_contains(0, "history t @generated/two-stages.npz diverged", &expected);
    let filtered = "history t @generated/two-stages.npz diverged --tensor ^loss";
    directory.assert_output_contains(0, filtered, &expected[1..]);
    directory.assert_output_contains(0, "history t diverged", &["name the data for"]);
}

#[test]
fn damage_is_reported_and_the_other_checkpoints_are_read() {
    let directory = create_demo_run("--iterations 4");
    let weights = directory.read_file("out/1/parameters.bin");
    directory.write_file("out/1/parameters.bin", &weights[..weights.len() / 2]);
    fs::remove_file(directory.resolve_path("out/3/ckpt.json")).unwrap();
    let document = directory.run_json_with_exit_code(1, "history out");
    let expected = json!(["ok", "damaged", "ok", "unfinished"]);
    assert_eq!(collect_field(&document["checkpoints"], "health"), expected);
    assert_eq!(find_points(&document, "loss").len(), 3);
    directory.assert_output_contains(2, "history demo", &["no ckpt.json"]);
    directory.assert_output_contains(2, "history out --tensor absent", &["'absent'"]);
}

#[test]
fn the_resume_command_continues_the_run_as_it_was_started() {
    let directory = create_demo_run("--iterations 3 --batches-per-step 4");
    directory.run_successfully("run demo --iterations 4 --batches-per-step 4 -o expected");
    for arguments in ["demo --ckpt out/1", "demo out"] {
        let document = directory.run_json(&format!("checkpoints {arguments}"));
        let checkpoint = document["checkpoints"].as_array().unwrap().last().unwrap();
        let command = checkpoint["resume_command"].as_str().unwrap();
        directory.run_successfully(command.strip_prefix("ipuscope ").unwrap());
    }
    directory.assert_trees_equal("out", "expected");
    directory.assert_trees_equal("out-from-1", "expected/2");
}
