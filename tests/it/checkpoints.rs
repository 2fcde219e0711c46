//! Reading checkpoints, and resuming from them.

use proptest::prelude::*;
use serde_json::json;

use crate::support::{TestDirectory, create_seeded_config, read_json_fixture};

#[test]
fn verified_checkpoints_count_transfers() {
    let directory = TestDirectory::new();
    let document = directory.run_json("checkpoints @bundles/tf-verified");
    let mut positions = serde_json::Map::new();
    for position in document["checkpoints"][0]["positions"].as_array().unwrap() {
        let handle = position["handle"].as_str().unwrap();
        positions.insert(handle.to_owned(), position["index"].clone());
    }
    assert_eq!(
        json!({ "infeeds": positions }),
        read_json_fixture("bundles/expected/tf-verified/positions.json")
    );

    directory.run_successfully("run @bundles/tf-verified --batches-per-step 3 -o first");
    directory
        .run_successfully("run @bundles/tf-verified --batches-per-step 3 --ckpt first -o second");
    assert_eq!(
        directory.run_json("show second/checkpoint.bin")["values"],
        json!([8, 0, 10, 0])
    );
    assert_eq!(
        directory.read_file("second/ckpt.json"),
        br#"{"infeeds":{"infeed_feed0.0":4,"infeed_feed0.1":4,"infeed_feed1.0":3}}"#
    );
}

#[test]
fn batches_per_step_is_inferred_from_a_run_directory() {
    let directory = TestDirectory::new();
    for (bundle, run, expected_count) in [
        ("tf-train", "expected/tf-train/run", 2),
        ("popart-mlp", "expected/popart-mlp/run/1", 3),
        ("popart-mlp", "killed-run", 100),
    ] {
        let command_line = format!("checkpoints @bundles/{bundle} --ckpt @bundles/{run}");
        let document = directory.run_json(&command_line);
        assert_eq!(
            document["batches_per_step"]["count"], expected_count,
            "{run}"
        );
    }
    directory.assert_output_contains(
        0,
        "checkpoints @bundles/popart-mlp --ckpt @bundles/expected/popart-mlp/run/0",
        &[
            "wraps in 2 iterations",
            "PoplarExecutableRunner --binaries=",
            "parameters.bin --ckpt=",
        ],
    );
    directory.run_successfully(
        "run @bundles/faults/clean --batches-per-step 3 \
         --ckpt-frequency 5 --iterations 11 -o sparse",
    );
    let with_run = directory.run_json("checkpoints @bundles/faults/clean --ckpt sparse");
    assert_eq!(with_run["batches_per_step"]["count"], 3);
    let without_run = directory.run_json("checkpoints @bundles/faults/clean");
    assert!(without_run["batches_per_step"].is_null());
    assert!(without_run["checkpoints"][0]["positions"][0]["iterations_until_wrap"].is_null());
}

#[test]
fn edited_checkpoints_are_decoded_or_rejected() {
    let directory = TestDirectory::new();
    let run = "run @bundles/faults/clean --ckpt ckpt.json";
    let text = "\u{feff}{\r\n\t\"infeeds\" : { \"infeed_batches.1\": 5,\r\n \
                \"infeed_batches.0\":5 }\r\n}\r\n";
    for bytes in [
        text.as_bytes().to_vec(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        directory.write_file("ckpt.json", bytes);
        assert_eq!(
            directory.run_json(run)["positions"],
            json!({ "infeed_batches.0": 1, "infeed_batches.1": 1 })
        );
    }
    for (text, expected_message) in [
        (
            r#"{"infeeds":{"infeed_batches.0":1}}"#,
            "checkpoint-incomplete",
        ),
        (
            r#"{"infeeds":{"batches.0":1}}"#,
            "checkpoint-unknown-stream",
        ),
        (r#"{"infeeds":{"a":1,"a":2}}"#, "twice"),
    ] {
        directory.write_file("ckpt.json", text);
        directory.assert_output_contains(1, run, &[expected_message]);
    }
}

#[test]
fn a_checkpoint_whose_weights_are_unreadable_is_not_resumed() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/expected/popart-mlp/run/0", "saved");
    directory.write_file("saved/parameters.bin", "");
    directory.assert_output_contains(
        1,
        "run @bundles/popart-mlp --ckpt saved",
        &["checkpoint-unreadable"],
    );
}

const TRAINING_MODES: [&str; 4] = [
    "",
    "--pipeline",
    "--accumulate 2",
    "--pipeline --accumulate 3",
];

/// Asserts that stopping after `initial_count` iterations and resuming for `resumed_count` more
/// gives the same final checkpoint as a single run.
fn assert_resume_is_exact(compile_flags: &str, initial_count: u64, resumed_count: u64) {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!(
        "compile @generated/two-stages.onnx --train --loss l1 --lr 0.001 {compile_flags} -o b"
    ));
    let run = "run b @generated/two-stages.npz";
    let total_count = initial_count + resumed_count;
    directory.run_successfully(&format!(
        "{run} --iterations {total_count} -o uninterrupted"
    ));
    let checkpoint = format!("uninterrupted/{}", initial_count - 1);
    directory.run_successfully(&format!(
        "{run} --iterations {resumed_count} --ckpt {checkpoint} -o resumed"
    ));
    let actual = if resumed_count == 1 {
        "resumed".to_owned()
    } else {
        format!("resumed/{}", resumed_count - 1)
    };
    directory.assert_trees_equal(&actual, &format!("uninterrupted/{}", total_count - 1));
}

proptest! {
    #![proptest_config(create_seeded_config(16))]

    /// The feed has five elements, so some cases stop exactly at its end.
    #[test]
    fn a_resumed_run_matches_an_uninterrupted_run(
        initial_count in 1..6u64,
        resumed_count in 1..4u64,
        batch_count in 3..6u64,
        replica_count in 1..3u64,
        mode_index in 0..TRAINING_MODES.len(),
    ) {
        let mode = TRAINING_MODES[mode_index];
        let flags = format!("--replicas {replica_count} --batches-per-step {batch_count} {mode}");
        assert_resume_is_exact(&flags, initial_count, resumed_count);
    }
}

#[test]
fn bundles_and_checkpoints_from_released_versions_still_run() {
    let directory = TestDirectory::new();
    directory.run_successfully("run @stored/1/bundle --ckpt @stored/1/run/0 -o next");
    directory.assert_output_contains(0, "diff next @stored/1/run/1", &["6 equal"]);

    directory.run_successfully("run @stored/2/bundle --ckpt @stored/2/run/0 -o next-2");
    // The tolerance admits another instruction set, and no other dropout mask.
    directory.run_successfully("diff next-2 @stored/2/run/1 --rtol 1e-4 --atol 1e-7");
}
