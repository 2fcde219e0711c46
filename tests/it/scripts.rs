//! `debug` in scripts and pipelines: input decoding, closed outputs, and `--against` verdicts.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{TestDirectory, parse_json};

/// Saves the demo in `demo`, and three of its iterations in `run`.
fn create_demo_run() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("run demo --iterations 3 -o run");
    directory
}

fn run_with_closed_outputs(directory: &TestDirectory, command_line: &str) -> Option<i32> {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    directory
        .build_command(command_line)
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .status()
        .unwrap()
        .code()
}

/// Returns the last JSON reply.
#[track_caller]
fn run_comparison(directory: &TestDirectory, exit_code: i32, flags: &str) -> Value {
    let output = directory.assert_exit_code(exit_code, &format!("debug demo --json {flags}"));
    parse_json(output.stdout.lines().last().unwrap())
}

/// Asserts that the comparison fails with `expected_verdict`, in JSON and in text.
#[track_caller]
fn assert_failing_verdict(directory: &TestDirectory, flags: &str, expected_verdict: &str) {
    let reply = run_comparison(directory, 1, flags);
    assert_eq!(reply["verdict"], expected_verdict, "{flags}");
    let output = directory.assert_exit_code(1, &format!("debug demo {flags}"));
    assert!(!output.stdout.contains("no divergence"));
}

#[test]
fn a_complete_match_passes_and_counts_its_tensors() {
    let directory = create_demo_run();
    let reply = run_comparison(&directory, 0, "--against run -c continue");
    assert_eq!(reply["verdict"], "equal");
    assert_eq!(reply["has_diverged"], false);
    let weight_count = directory.run_json("ls run/0/parameters.bin")["objects"]
        .as_array()
        .unwrap()
        .len();
    assert_eq!(reply["compared_weights"], 3 * weight_count);
    let repeated = run_comparison(
        &directory,
        0,
        "--against run -c 'step 2' -c back -c continue",
    );
    assert_eq!(repeated, reply);
    directory.assert_output_contains(
        0,
        "debug demo --against run -c continue",
        &["no divergence from the other run: compared"],
    );
}

#[test]
fn a_divergence_fails_even_after_a_restart() {
    let directory = create_demo_run();
    let flags = "--against run -c step -c 'set hidden/kernel 1' -c continue";
    assert_eq!(run_comparison(&directory, 1, flags)["verdict"], "diverged");
    directory.assert_output_contains(
        1,
        &format!("debug demo {flags} -c restart -c continue"),
        &["diverged before"],
    );
}

#[test]
fn an_empty_or_partial_comparison_is_not_a_pass() {
    let directory = create_demo_run();
    directory.write_file(
        "positions/ckpt.json",
        directory.read_file("run/0/ckpt.json"),
    );

    assert_failing_verdict(
        &directory,
        "--against positions -c continue",
        "nothing_compared",
    );
    assert_failing_verdict(&directory, "--against run -c where", "nothing_compared");
    assert_failing_verdict(&directory, "--against run -c 'step 2'", "equal_so_far");
    assert_failing_verdict(
        &directory,
        "--against run --iterations 4 -c continue",
        "incomplete",
    );
    let feed = directory.read_file("run/1/loss.bin");
    for extra_file in [&feed[..], &feed[..20]] {
        directory.write_file("run/1/extra.bin", extra_file);
        assert_failing_verdict(&directory, "--against run -c continue", "incomplete");
    }
    fs::remove_file(directory.resolve_path("run/1/extra.bin")).unwrap();
    fs::remove_file(directory.resolve_path("run/1/parameters.bin")).unwrap();
    assert_failing_verdict(&directory, "--against run -c continue", "incomplete");
}

#[test]
fn closed_outputs_change_neither_side_effects_nor_exit_codes() {
    let directory = create_demo_run();
    for (line, exit_code) in [
        ("debug demo -c step -c step -c 'save saved'", 0),
        ("debug demo -c step -c unknown", 2),
        (
            "debug demo --against run -c step -c 'set hidden/kernel 1' -c continue",
            1,
        ),
        (
            "run demo --iterations 900 --ckpt_frequency 900 --print_output -o printed",
            0,
        ),
        ("run demo --iterations 1000000000 --print_output", 0),
        ("diff run/0 run/1", 1),
        ("check @bundles/faults/missing-data", 1),
        ("export demo/weights.bin -o weights.npz --json", 0),
    ] {
        assert_eq!(
            run_with_closed_outputs(&directory, line),
            Some(exit_code),
            "{line}"
        );
    }
    directory.assert_trees_equal("saved", "run/0");
    assert!(directory.resolve_path("printed/899/ckpt.json").exists());
    assert!(directory.resolve_path("weights.npz").exists());
}

#[test]
fn standard_input_is_decoded_as_a_script_file_is() {
    let directory = create_demo_run();
    let expected = directory.run_successfully("debug demo -c step -c where");
    let script = "\u{feff}step\r# comment\r\nwhere\r";
    let encodings: [Vec<u8>; 3] = [
        script.bytes().collect(),
        script.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        script.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for bytes in encodings {
        directory.write_file("script", bytes);
        assert_eq!(
            directory.run_successfully("debug demo --script script"),
            expected
        );
        let input = fs::File::open(directory.resolve_path("script")).unwrap();
        let output = directory
            .build_command("debug demo")
            .stdin(input)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    }
}

#[test]
fn each_piped_command_gets_a_reply_before_the_next_is_sent() {
    let directory = create_demo_run();
    let mut command = directory.build_command("debug demo --iterations 2 --json");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
    for (line, expected) in [
        ("n\n", json!(["HOST_TO_DEVICE", 0])),
        ("n\r", json!(["MAIN_SEQUENCE", 0])),
        ("\nn\r\n", json!(["MAIN_SEQUENCE", 1])),
    ] {
        child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
        let reply = parse_json(&replies.next().unwrap().unwrap());
        assert_eq!(json!([reply["program"], reply["iteration"]]), expected);
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_path_that_ends_in_the_force_flag_overwrites_nothing() {
    let directory = create_demo_run();
    directory.run_debugger_script("demo", "step;save out");
    let original = directory.read_tree("out");
    directory.run_debugger_script("demo", "step 2;save out--force;save my run;load 'my run'");
    assert_eq!(directory.read_tree("out"), original);
    directory.assert_trees_equal("out--force", "run/0");
    directory.assert_trees_equal("my run", "run/0");
}

#[test]
fn save_never_replaces_the_running_script() {
    const SCRIPT: &str = "step\nsave out --force\n";
    let directory = create_demo_run();
    directory.write_file("out/ckpt.json", SCRIPT);
    directory.assert_output_contains(1, "debug demo --script out/ckpt.json", &["is an input"]);
    assert_eq!(directory.read_file("out/ckpt.json"), SCRIPT.as_bytes());

    if cfg!(target_os = "linux") {
        let script = fs::File::open(directory.resolve_path("out/ckpt.json")).unwrap();
        let mut command = directory.build_command("debug demo");
        let output = command.stdin(script).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("is an input"));
        assert_eq!(directory.read_file("out/ckpt.json"), SCRIPT.as_bytes());
    }
}
