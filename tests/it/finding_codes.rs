//! One faulty input per finding code, checked through the binary.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use crate::support::{
    TestDirectory, collect_field, find_bytes, get_fixture_path, parse_json, read_json_fixture,
};

/// The files of the fault-free bundle that each case starts with, in `bundle/`.
const EXECUTABLE_PATH: &str = "bundle/3a7d94c0e1b86f52.ipu_bin";
const METADATA_PATH: &str = "bundle/3a7d94c0e1b86f52.json";

struct Case {
    code: &'static str,
    subject: &'static str,
    /// Creates the faulty files.
    setup: fn(&TestDirectory),
    /// The arguments of `check`.
    arguments: &'static str,
}

/// The codes that no bundle in `bundles/faults` produces.
const CASES: &[Case] = &[
    Case {
        code: "missing-shard",
        subject: "model.safetensors.index.json",
        setup: write_shard_index,
        arguments: "bundle model.safetensors.index.json",
    },
    Case {
        code: "missing-executable",
        subject: "3a7d94c0e1b86f52",
        setup: |directory| remove_file(directory, EXECUTABLE_PATH),
        arguments: "bundle/3a7d94c0e1b86f52.json bundle",
    },
    Case {
        code: "missing-metadata",
        subject: "3a7d94c0e1b86f52",
        setup: corrupt_metadata,
        arguments: "bundle",
    },
    Case {
        code: "empty-feed",
        subject: "batches",
        setup: write_empty_dataset,
        arguments: "bundle",
    },
    Case {
        code: "unreadable-values",
        subject: "batches.0",
        setup: write_corrupt_archive,
        arguments: "corrupt.npz",
    },
    Case {
        code: "checkpoint-unreadable",
        subject: "checkpoint",
        setup: |directory| directory.write_file("ckpt.json", r#"{"infeeds":"#),
        arguments: "bundle --ckpt ckpt.json",
    },
    Case {
        code: "checkpoint-incomplete",
        subject: "batches.1",
        setup: |directory| write_checkpoint(directory, &["infeed_batches.0"]),
        arguments: "bundle --ckpt ckpt.json",
    },
    Case {
        code: "checkpoint-unknown-stream",
        subject: "other",
        setup: |directory| {
            write_checkpoint(
                directory,
                &["infeed_batches.0", "infeed_batches.1", "other"],
            )
        },
        arguments: "bundle --ckpt ckpt.json",
    },
    Case {
        code: "model-invalid",
        subject: "cyclic.onnx",
        setup: |_| {},
        arguments: "@generated/cyclic.onnx",
    },
    Case {
        code: "model-mismatch",
        subject: "input",
        setup: |_| {},
        arguments: "@bundles/tf-dense --model @bundles/models/popart-mlp.onnx",
    },
    Case {
        code: "unsupported-op",
        subject: "unknown.onnx",
        setup: |_| {},
        arguments: "@generated/unknown.onnx",
    },
    Case {
        code: "writeback-mismatch",
        subject: "dense/bias",
        setup: add_mismatched_writeback,
        arguments: "bundle",
    },
    Case {
        code: "labels-length",
        subject: "labels",
        setup: compile_with_short_labels,
        arguments: "training inputs.bin labels.bin",
    },
    Case {
        code: "recovered-feed",
        subject: "probs",
        setup: |_| {},
        arguments: "@bundles/killed-run/1/probs.bin",
    },
    Case {
        code: "not-for-sdk",
        subject: "feeds.npz",
        setup: |_| {},
        arguments: "bundle @generated/feeds.npz",
    },
];

fn remove_file(directory: &TestDirectory, path: &str) {
    fs::remove_file(directory.resolve_path(path)).unwrap();
}

/// Removes the sidecar, and corrupts the JSON that the executable embeds.
fn corrupt_metadata(directory: &TestDirectory) {
    remove_file(directory, METADATA_PATH);
    let mut bytes = directory.read_file(EXECUTABLE_PATH);
    let offset = find_bytes(&bytes, br#""config""#);
    bytes[offset] = b'?';
    directory.write_file(EXECUTABLE_PATH, bytes);
}

fn write_shard_index(directory: &TestDirectory) {
    let index = json!({ "weight_map": { "kernel": "absent.safetensors" } });
    directory.write_file("model.safetensors.index.json", index.to_string());
}

fn write_empty_dataset(directory: &TestDirectory) {
    let header = json!({
        "batches.0": { "dtype": "F32", "shape": [0, 2, 4], "data_offsets": [0, 0] },
        "batches.1": { "dtype": "I32", "shape": [0, 2], "data_offsets": [0, 0] },
    });
    let header = header.to_string();
    let header_length = (header.len() as u64).to_le_bytes();
    directory.write_file(
        "empty.safetensors",
        [&header_length, header.as_bytes()].concat(),
    );
    remove_file(directory, "bundle/dataset.bin");
    directory.run_successfully(&format!(
        "export empty.safetensors --for {EXECUTABLE_PATH} -o bundle/dataset.bin"
    ));
}

/// Changes one value of the first array, whose CRC is then wrong.
fn write_corrupt_archive(directory: &TestDirectory) {
    let mut bytes = fs::read(get_fixture_path("generated/feeds.npz")).unwrap();
    let offset = find_bytes(&bytes, &1f32.to_le_bytes());
    bytes[offset] ^= 1;
    directory.write_file("corrupt.npz", bytes);
}

fn write_checkpoint(directory: &TestDirectory, handles: &[&str]) {
    let positions: BTreeMap<_, _> = handles.iter().map(|handle| (handle, 1)).collect();
    directory.write_file("ckpt.json", json!({ "infeeds": positions }).to_string());
}

/// Replaces the outfeeds in the embedded metadata with a writeback of `dense/bias`, which is sent
/// as F32 [3].
fn add_mismatched_writeback(directory: &TestDirectory) {
    remove_file(directory, METADATA_PATH);
    let output = json!({
        "handle": "out_0.0",
        "name": "dense/bias",
        "shape": { "data_type": "F32", "shape": [4] },
        "type": "parameter_out",
    });
    let replacement = format!(r#""outputs":[{output}]"#);
    let mut bytes = directory.read_file(EXECUTABLE_PATH);
    let start = find_bytes(&bytes, br#""outfeeds":"#);
    let terminator = br#""outfeed"}]}]"#;
    let end = find_bytes(&bytes, terminator) + terminator.len();
    // The padding keeps the container's length fields valid.
    bytes[start..end].fill(b' ');
    bytes[start..][..replacement.len()].copy_from_slice(replacement.as_bytes());
    directory.write_file(EXECUTABLE_PATH, bytes);
}

fn compile_with_short_labels(directory: &TestDirectory) {
    directory
        .run_successfully("compile @bundles/models/popart-mlp.onnx --train --loss nll -o training");
    directory.run_successfully("fill training --count 5 -o long.bin");
    directory.run_successfully("export long.bin --tensor input -o inputs.bin");
    directory.run_successfully("fill training inputs.bin --count 3 -o labels.bin");
}

/// Returns the severity of each code in the manual. A unit test requires every `Code` to be there.
fn read_documented_severities() -> BTreeMap<&'static str, &'static str> {
    let mut severities = BTreeMap::new();
    let page = include_str!("../../docs/findings.md");
    for (heading, severity) in [("## Errors", "error"), ("## Warnings", "warning")] {
        let section = page.lines().skip_while(|line| *line != heading).skip(1);
        for line in section.take_while(|line| !line.starts_with("## ")) {
            if let Some(row) = line.strip_prefix("| `") {
                severities.insert(row.split_once('`').unwrap().0, severity);
            }
        }
    }
    severities
}

#[test]
fn each_case_produces_exactly_its_finding() {
    let severities = read_documented_severities();
    for case in CASES {
        let directory = TestDirectory::new();
        directory.copy_fixture("bundles/faults/clean", "bundle");
        (case.setup)(&directory);
        let severity = severities[case.code];
        let exit_code = i32::from(severity == "error");
        let report = parse_json(
            &directory
                .assert_exit_code(exit_code, &format!("check {} --json", case.arguments))
                .stdout,
        );
        for (field, expected) in [
            ("code", case.code),
            ("subject", case.subject),
            ("severity", severity),
        ] {
            assert_eq!(
                collect_field(&report["findings"], field),
                json!([expected]),
                "{}: {report}",
                case.code
            );
        }
    }
}

#[test]
fn every_finding_code_has_a_case() {
    let mut tested_codes: Vec<&str> = CASES.iter().map(|case| case.code).collect();
    // `findings.rs` runs `check` on each of these bundles.
    let fault_bundles = read_json_fixture("bundles/expected/faults.json");
    for expected in fault_bundles.as_object().unwrap().values() {
        tested_codes.extend(expected["code"].as_str());
    }
    tested_codes.sort_unstable();
    tested_codes.dedup();
    let documented_codes: Vec<&str> = read_documented_severities().into_keys().collect();
    assert_eq!(tested_codes, documented_codes);
}
