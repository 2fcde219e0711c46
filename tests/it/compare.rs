//! `compare`: the cause of a difference, training steps, files of tensors, and F16 analysis.

use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, read_json_fixture};

const DATA: &str = "--data @compare/feed.npz";
const LABELED_DATA: &str = "--data @compare/labeled.npz";
const NORM_ARGUMENTS: &str = "@compare/norm.onnx --precision f16 --data @compare/norm.npz";

/// Compares two of the fixture models.
#[track_caller]
fn compare_variants(expected_code: i32, actual: &str, expected: &str, flags: &str) -> Value {
    let command = format!("compare @compare/{actual}.onnx @compare/{expected}.onnx {flags}");
    TestDirectory::new().run_json_with_exit_code(expected_code, &command)
}

fn find_op<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut ops = report["ops"].as_array().unwrap().iter();
    ops.find(|op| op["name"] == name).expect(name)
}

/// Lists the ops whose `field` is not 0.
fn list_nonzero_ops<'a>(report: &'a Value, field: &str) -> Vec<&'a str> {
    let ops = report["ops"].as_array().unwrap().iter();
    ops.filter(|op| op[field].as_f64() != Some(0.0))
        .map(|op| op["name"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn assert_close(actual: &Value, expected: f64) {
    let actual = actual.as_f64().unwrap();
    assert!(
        (actual - expected).abs() <= 1e-4 * expected.abs() + 1e-6,
        "{actual}, {expected}"
    );
}

fn compile_classifier(directory: &TestDirectory, name: &str, flags: &str) {
    directory.run_successfully(&format!(
        "compile @compare/base.onnx --dim batch=2 --train --loss l1 {flags} -o {name}"
    ));
}

#[test]
fn the_metrics_over_several_batches_match_numpy() {
    let report = compare_variants(1, "attribute", "base", &format!("{DATA} --batches 3"));
    assert_eq!(report["equal"], false);
    assert_eq!(
        report["first_divergence"],
        json!({"op": "act", "tensor": "a"})
    );
    assert_eq!(
        collect_field(&report["ops"], "name"),
        json!(["fc1", "act", "fc2", "out"])
    );
    assert_eq!(collect_field(&report["changes"], "subject"), json!(["act"]));
    let expected = read_json_fixture("compare/attribute_errors.json");
    for op in report["ops"].as_array().unwrap() {
        for field in ["rel_l2", "cosine", "max_abs", "f16_headroom"] {
            let expected = &expected[op["tensor"].as_str().unwrap()][field];
            assert_close(&op[field], expected.as_f64().unwrap());
        }
    }
}

#[test]
fn only_the_changed_op_has_a_local_error() {
    for (actual, expected, cause) in [
        ("attribute", "base", "act"),
        ("weight", "base", "fc2"),
        ("inserted", "base", "scale"),
        ("base", "inserted", "fc2"),
        ("renamed", "base", "n1"),
    ] {
        let report = compare_variants(1, actual, expected, DATA);
        assert_eq!(
            list_nonzero_ops(&report, "local_rel_l2"),
            [cause],
            "{actual}"
        );
        assert_eq!(report["first_divergence"]["op"], cause, "{actual}");
    }
    let report = compare_variants(1, "weight", "base", DATA);
    assert_close(&find_op(&report, "fc2")["local_rel_l2"], 0.5);
}

#[test]
fn the_verdict_follows_the_outputs_and_the_tolerance() {
    let report = compare_variants(0, "renamed", "attribute", DATA);
    assert_eq!(report["equal"], true);
    assert_eq!(report["first_divergence"], Value::Null);
    assert_eq!(report["tolerance"], 1e-4);
    let report = compare_variants(0, "weight", "base", &format!("{DATA} --tolerance 0.499"));
    assert_eq!(report["first_divergence"]["op"], "fc2");
}

#[test]
fn non_finite_values_and_zero_references_diverge() {
    let flags = format!("{DATA} --tolerance 1e9");
    let report = compare_variants(1, "nan", "base", &flags);
    assert_eq!(report["first_divergence"]["op"], "act");
    assert!(find_op(&report, "act")["nan"].as_u64() > Some(0));
    assert_eq!(list_nonzero_ops(&report, "local_rel_l2"), ["act"]);
    compare_variants(1, "base", "nan", &flags);
    compare_variants(0, "nan", "nan", DATA);

    let report = compare_variants(1, "base", "zeros", &flags);
    assert_eq!(find_op(&report, "fc2")["rel_l2"], "inf");
    assert_eq!(find_op(&report, "fc2")["f16_headroom"], Value::Null);
    compare_variants(0, "zeros", "zeros", DATA);
}

#[test]
fn random_inputs_are_seeded_and_announced() {
    let directory = TestDirectory::new();
    let command = "compare @compare/weight.onnx @compare/base.onnx --dim batch=5";
    directory.assert_output_contains(
        1,
        command,
        &["random", "'x' F32 [5, 4]", "First divergence"],
    );
    let run_with_flags =
        |flags| directory.run_json_with_exit_code(1, &format!("{command} {flags}"));
    assert_eq!(run_with_flags(""), run_with_flags(""));
    assert_ne!(run_with_flags(""), run_with_flags("--seed 1"));
    assert_eq!(run_with_flags("")["random_inputs"], true);
}

#[test]
fn random_indices_are_valid_and_large_tables_give_their_rows() {
    let directory = TestDirectory::new();
    directory.copy_fixture("compare", "a");
    directory.copy_fixture("compare", "b");
    let table: Vec<u8> = (0..1 << 20)
        .flat_map(|index| (index as f32).to_le_bytes())
        .collect();
    directory.write_file("a/table.data", &table);
    directory.write_file("b/table.data", vec![0; table.len()]);
    let command = "compare a/embedding.onnx b/embedding.onnx --batches 2";
    directory.assert_output_contains(1, command, &["from 0 to 262143", "from 0 to 2\n"]);

    directory.write_file(
        "ids.json",
        r#"{"ids": [[5, -262137]], "type_ids": [[0, 2]]}"#,
    );
    let report = directory.run_json_with_exit_code(1, &format!("{command} --data ids.json"));
    assert_eq!(find_op(&report, "lookup")["max_abs"], 31.0);
    assert_eq!(list_nonzero_ops(&report, "local_rel_l2"), ["lookup"]);
}

#[test]
fn an_op_on_a_large_table_is_compared_with_all_its_rows() {
    let directory = TestDirectory::new();
    directory.copy_fixture("compare", "a");
    directory.write_file("a/table.data", 1f32.to_le_bytes().repeat(1 << 20));
    let report = directory.run_json("compare a/cast_embedding.onnx a/embedding.onnx");
    assert_eq!(find_op(&report, "cast")["rel_l2"], 0.0);
    assert_eq!(report["first_divergence"], Value::Null);
}

#[test]
fn the_suggestion_skips_a_function_that_is_not_converted() {
    let command = "compare @compare/function.onnx --precision f16 --suggest --tolerance 0";
    let report = TestDirectory::new().run_json_with_exit_code(1, command);
    assert_eq!(report["keep_f32"], json!(["first", "last"]));
}

#[test]
fn unrelated_models_get_a_report_of_what_did_not_match() {
    let report = compare_variants(1, "base", "norm", "--dim batch=2");
    assert_eq!(report["equal"], false);
    assert!(report["outputs"][0]["shape_mismatch"].is_string());
    let unmatched_ops = report["unmatched"]["ops_only_b"].as_array().unwrap();
    assert!(unmatched_ops.contains(&json!("mean")), "{report}");
    let command = "compare @compare/inserted.onnx @compare/base.onnx";
    TestDirectory::new().assert_output_contains(1, command, &["Ops only in A (1): 'scale'"]);
}

#[test]
fn a_file_of_tensors_is_a_reference() {
    let directory = TestDirectory::new();
    directory.run_json("compare @compare/base.onnx @compare/dump.npz --batches 3");
    let command = "compare @compare/attribute.onnx @compare/dump.npz --batches 3";
    let report = directory.run_json_with_exit_code(1, command);
    assert_eq!(report["first_divergence"]["op"], "act");
    assert_close(&find_op(&report, "fc2")["local_rel_l2"], 0.0);

    // Neither a missing batch nor a missing output is a pass.
    let command = "compare @compare/base.onnx @compare/dump.npz --batches 4";
    directory.assert_output_contains(1, command, &["Outputs that B lacks (1): 'y'"]);
    let command = format!("compare @compare/base.onnx @compare/partial_dump.npz {DATA}");
    let report = directory.run_json_with_exit_code(1, &command);
    assert_eq!(collect_field(&report["ops"], "tensor"), json!(["h", "a"]));
    assert_eq!(report["first_divergence"], Value::Null);
    assert_eq!(report["unmatched"]["ops_only_b"], json!(["other"]));
}

#[test]
fn placement_pipelining_and_replicas_change_no_value() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("compile demo/model.onnx --pipeline -o pipelined");
    directory.run_successfully("compile demo/model.onnx --replicas 2 -o replicated");
    for pair in [
        "pipelined demo/model.onnx",
        "demo/model.onnx pipelined",
        "pipelined replicated",
    ] {
        let report = directory.run_json(&format!("compare {pair} --batches 5 --tolerance 0"));
        assert_eq!(list_nonzero_ops(&report, "rel_l2"), [""; 0], "{pair}");
        assert_eq!(report["unmatched"]["ops_only_a"], json!([]), "{pair}");
        assert!(report["ops"].as_array().unwrap().len() > 3, "{pair}");
    }
    directory.run_successfully("compare demo demo --batches 12 --tolerance 0");
}

#[test]
fn a_variable_learning_rate_reaches_every_ipu() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully(
        "compile demo/model.onnx --train --loss nll --pipeline --optimizer adam --variable-lr -o a",
    );
    let report = directory.run_json("compare a a --batches 7 --tolerance 0");
    assert_eq!(list_nonzero_ops(&report, "local_rel_l2"), [""; 0]);
}

#[test]
fn a_changed_learning_rate_is_an_error_of_the_updates_alone() {
    for flags in ["", "--replicas 2 --accumulate 2"] {
        let directory = TestDirectory::new();
        compile_classifier(&directory, "fast", &format!("--lr 0.5 {flags}"));
        compile_classifier(&directory, "slow", &format!("--lr 0.1 {flags}"));
        let command = format!("compare fast slow {DATA} --batches 5");
        let report = directory.run_json_with_exit_code(1, &command);
        let causes = list_nonzero_ops(&report, "local_rel_l2");
        assert_eq!(causes, ["Update___w1", "Update___w2"], "{flags}");
        assert_eq!(report["first_divergence"]["op"], "Update___w1");
        assert!(list_nonzero_ops(&report, "rel_l2").contains(&"fc1"));
    }
}

#[test]
fn a_checkpoint_supplies_weights_and_feed_positions() {
    let directory = TestDirectory::new();
    compile_classifier(&directory, "bundle", "--optimizer adam");
    directory.run_successfully("export @compare/feed.npz --for bundle -o bundle/data.bin");
    directory.run_successfully("run bundle --iterations 2 -o first");
    directory.run_successfully("run bundle --ckpt first -o second");
    let report = directory.run_json_with_exit_code(1, "compare bundle bundle --ckpt first");
    assert_eq!(report["first_divergence"]["op"], "fc1");

    let report = directory.run_json("compare bundle bundle --ckpt first --reference-ckpt first");
    let loss = directory.read_values("second --tensor loss")[0];
    assert_close(&report["outputs"][1]["f16_headroom"], 65504.0 / loss);
}

#[test]
fn f16_analysis_counts_overflow_and_underflow() {
    let command = format!("compare {NORM_ARGUMENTS}");
    let report = TestDirectory::new().run_json_with_exit_code(1, &command);
    assert_eq!(report["tolerance"], 1e-2);
    assert_eq!(find_op(&report, "add")["tensor"], "y");
    assert_eq!(report["ops"].as_array().unwrap().len(), 8);
    assert_eq!(report["first_divergence"]["op"], "square");
    assert_eq!(find_op(&report, "square")["overflow"], 6);
    assert_eq!(find_op(&report, "square")["inf"], 6);
    assert_close(&find_op(&report, "square")["f16_headroom"], 65504.0 / 9e6);
    assert_eq!(list_nonzero_ops(&report, "underflow"), ["tiny"]);
    assert_eq!(find_op(&report, "tiny")["underflow"], 8);
}

#[test]
fn an_f16_op_rounds_the_result_of_an_f32_op() {
    let command = format!("compare {NORM_ARGUMENTS} --keep-f32 square --keep-f32 mean");
    let report = TestDirectory::new().run_json_with_exit_code(1, &command);
    assert_eq!(report["first_divergence"]["op"], "root");
    assert_eq!(list_nonzero_ops(&report, "overflow"), ["root"]);
    assert_eq!(find_op(&report, "square")["local_rel_l2"], 0.0);
}

#[test]
fn the_suggested_list_is_sufficient_and_minimal() {
    let directory = TestDirectory::new();
    let command = format!("compare {NORM_ARGUMENTS}");
    let mut report = directory.run_json_with_exit_code(1, &format!("{command} --suggest"));
    let suggestion = report.as_object_mut().unwrap().shift_remove("keep_f32");
    assert_eq!(suggestion, Some(json!(["square", "mean", "root"])));
    assert_eq!(report, directory.run_json_with_exit_code(1, &command));

    let flags = ["--keep-f32 square", "--keep-f32 mean", "--keep-f32 root"];
    directory.run_successfully(&format!("{command} {}", flags.join(" ")));
    for omitted_index in 0..flags.len() {
        let mut remaining_flags = flags.to_vec();
        remaining_flags.remove(omitted_index);
        directory.assert_exit_code(1, &format!("{command} {}", remaining_flags.join(" ")));
    }
    let report = directory.run_json("compare @compare/base.onnx --precision f16 --suggest");
    assert_eq!(report["keep_f32"], json!([]));
    let command = "compare @compare/weight.onnx @compare/base.onnx --precision f16 --suggest";
    assert_eq!(
        directory
            .run_json_with_exit_code(1, command)
            .get("keep_f32"),
        Some(&Value::Null)
    );
}

#[test]
fn the_loss_scaling_range_bounds_overflow_and_underflow() {
    let directory = TestDirectory::new();
    let run_with_scale = |scale: f64| {
        directory.run_json(&format!(
            "compare @compare/base.onnx --precision f16 {LABELED_DATA} --tolerance 1 \
             --train --loss l1 --lambda 1e-8 --loss-scaling {scale}"
        ))
    };
    let report = run_with_scale(1.0);
    let range = &report["loss_scaling"];
    assert!(range["underflow_fraction"].as_f64() > Some(0.5));
    assert_ne!(list_nonzero_ops(&report, "underflow"), [""; 0]);

    let report = run_with_scale(range["min"].as_f64().unwrap());
    assert_eq!(list_nonzero_ops(&report, "underflow"), [""; 0]);
    assert_eq!(report["loss_scaling"]["max"], range["max"]);
    let max_scale = range["max"].as_f64().unwrap();
    assert_eq!(
        list_nonzero_ops(&run_with_scale(max_scale), "overflow"),
        [""; 0]
    );
    assert_ne!(
        list_nonzero_ops(&run_with_scale(2.0 * max_scale), "overflow"),
        [""; 0]
    );
}

#[test]
fn invalid_requests_name_their_cause() {
    let directory = TestDirectory::new();
    for (arguments, message) in [
        ("", "name the reference B"),
        ("missing.onnx", "missing.onnx"),
        ("--precision f16 --keep-f32 fc3", "no op 'fc3'"),
        ("--precision f16 --batches 0", "--batches"),
        ("--precision f16 --tolerance -1", "--tolerance"),
        ("--precision f16 --dim batsh=2", "Did you mean 'batch'"),
        (
            "--precision f16 --data @compare/partial_dump.npz",
            "the input 'x' has no data",
        ),
        ("--precision f16 --ui", "needs a terminal"),
        ("@compare/partial_dump.npz", "the inputs that produced B"),
        ("@bundles/popart-mlp", "--model"),
    ] {
        let command = format!("compare @compare/base.onnx {arguments}");
        directory.assert_output_contains(2, &command, &[message]);
    }
    let command = "compare @compare/dump.npz @compare/base.onnx";
    directory.assert_output_contains(2, command, &["A must be a model"]);
}

#[cfg(unix)]
#[test]
fn the_ui_marks_the_change_and_opens_both_tensors() {
    let directory = TestDirectory::new();
    let command = format!("compare @compare/attribute.onnx @compare/base.onnx {DATA} --ui");
    let mut terminal = crate::terminal::Terminal::spawn_ui(&directory, &command);
    terminal.wait_for_text("This op causes an error");
    terminal.wait_for_text("✗◆ act");
    terminal.send_keys_and_wait("j", "This op inherits its error");
    terminal.send_keys_and_wait("f", "1 of 4");
    terminal.send_keys_and_wait("\r", "a, batch 0");
    terminal.wait_for_text("A − B");
    terminal.send_keys_and_wait("\x1b", "1 of 4");
    terminal.send_keys_and_wait("f", "4 of 4");
    terminal.assert_clean_exit("q");
}

#[test]
fn a_rewritten_sequence_of_layout_ops_is_compared_by_its_last_result() {
    for (actual, expected, last_op) in [
        ("script", "dynamo", "transpose"),
        ("dynamo", "script", "swap"),
    ] {
        let report = compare_variants(1, actual, expected, "");
        assert_eq!(list_nonzero_ops(&report, "local_rel_l2"), ["mask", "act"]);
        assert_eq!(find_op(&report, last_op)["rel_l2"], 0.0);
    }
}

#[test]
fn swapped_operands_of_a_trained_op_are_paired() {
    let flags = "--train --loss l1 --lr 1 --batches 2";
    let report = compare_variants(1, "script", "dynamo", flags);
    let op = find_op(&report, "add_bias");
    assert!(op["rel_l2"].as_f64() > Some(0.0));
    assert_eq!(op["local_rel_l2"], 0.0);
}

#[test]
fn random_indices_cover_the_whole_table_in_training() {
    let command = "compare @compare/vocabulary.onnx @compare/vocabulary.onnx --train --loss l1";
    TestDirectory::new().assert_output_contains(0, command, &["from 0 to 9"]);
}

#[test]
fn only_the_literals_of_a_pytorch_export_are_not_trained() {
    let directory = TestDirectory::new();
    let place_model = |name: &str| {
        let flags = format!("--ipus 4 --train --loss l1 -o {name}.onnx");
        directory.run_json(&format!("place @compare/{name}.onnx {flags}"))
    };
    assert_eq!(
        place_model("dynamo")["notes"],
        json!(["scalars that are constants in the PyTorch model are not trained: 'val_1'"])
    );
    let notes = place_model("script")["notes"].to_string();
    assert!(
        notes.contains("the split is uneven. The trained weight 'val_1'"),
        "{notes}"
    );
}

#[test]
fn an_error_that_reaches_no_output_is_absorbed() {
    let report = compare_variants(1, "script", "dynamo", "");
    assert_eq!(report["first_divergence"]["op"], "mask");
    assert_eq!(find_op(&report, "mask")["absorbed"], true);
    assert_eq!(find_op(&report, "act")["absorbed"], false);
    TestDirectory::new().assert_output_contains(
        1,
        "compare @compare/script.onnx @compare/dynamo.onnx",
        &[
            "exceeds the tolerance (1): 'act'",
            "absorbed before the outputs (1): 'mask'",
            "First that is not absorbed: op 'act'",
        ],
    );
}
