//! I/O failures: killed processes, failed writes, closed pipes, modified files and unsafe names.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{MLP_ARGUMENTS, TestDirectory};

#[test]
fn force_replaces_only_what_a_run_writes_and_never_an_input() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("run {MLP_ARGUMENTS} --iterations 3 -o out"));
    directory.write_file("out/2/notes.txt", "mine");
    directory.assert_output_contains(1, &format!("run {MLP_ARGUMENTS} -o out"), &["--force"]);
    directory.assert_output_contains(
        1,
        &format!("run {MLP_ARGUMENTS} --ckpt out/1 -o out --force"),
        &["is an input"],
    );
    let before = directory.read_tree("out");
    directory.assert_output_contains(
        1,
        "run @bundles/popart-mlp --batches-per-step 3 -o out --force",
        &["does not compute"],
    );
    directory.assert_exit_code(
        2,
        &format!("run {MLP_ARGUMENTS} -o out --force --trace nowhere/trace"),
    );
    assert_eq!(directory.read_tree("out"), before);
    directory.run_successfully(&format!("run {MLP_ARGUMENTS} -o out --force"));
    assert_eq!(
        directory
            .read_tree("out")
            .keys()
            .map(|name| name.to_str().unwrap().replace('\\', "/"))
            .collect::<Vec<_>>(),
        ["2/notes.txt", "ckpt.json", "parameters.bin", "probs.bin"]
    );
    directory.assert_output_contains(
        1,
        "export out -o out/../out/probs.bin --force",
        &["is an input"],
    );
}

#[test]
fn tensor_names_are_escaped_in_output_and_in_file_names() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @generated/names.onnx -o b");
    directory.run_successfully("run b @generated/masked.npz -o deep/out");
    let paths: Vec<_> = directory.read_tree("deep").into_keys().collect();
    assert_eq!(paths.len(), 7, "{paths:?}");
    for path in &paths {
        assert_eq!(path.parent().unwrap().as_os_str(), "out");
    }
    assert!(
        paths.iter().any(|path| path.ends_with("a_b.1.bin")),
        "{paths:?}"
    );
    for command_line in [
        "b",
        "ls deep/out",
        "streams b --all",
        "streams b --sdk",
        "stats deep/out",
        "graph b",
        "graph b --dot",
        "graph b --json",
        "memory b",
        "debug b @generated/masked.npz -c 'op 4'",
        "run b @generated/masked.npz --print_output",
    ] {
        let output = directory.assert_exit_code(0, command_line);
        assert!(
            !output.stdout.contains('\x1b') && !output.stderr.contains('\x1b'),
            "{command_line}"
        );
    }
    directory.assert_output_contains(0, "graph b --dot", &[r#"label="q\"\\\\x1b[2J重\nNeg""#]);
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let mut child = TestDirectory::new()
        .build_command("show @bundles/tf-lenet --tensor dense/kernel --all")
        .current_dir(".")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    assert!(output.stderr.is_empty());
}

#[test]
fn a_file_truncated_while_open_is_an_error() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/tf-lenet", "b");
    let mut child = directory
        .build_command("debug b")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "where").unwrap();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    directory.write_file("b/weights.bin", "short");
    writeln!(child.stdin.as_ref().unwrap(), "stats dense/kernel").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("changed on disk"));
}

#[cfg(unix)]
#[test]
fn a_failed_write_leaves_existing_files_unchanged() {
    let directory = TestDirectory::new();
    directory.write_file("out.npz", "earlier");
    for command_line in [
        "export @bundles/tf-lenet -o out.npz --force",
        &format!("run {MLP_ARGUMENTS} --iterations 2 -o run"),
    ] {
        let output = directory.run_with_ulimit("-f 1", command_line);
        assert_eq!(output.exit_code, Some(2), "{}", output.stderr);
        assert!(output.stderr.contains("too large"), "{}", output.stderr);
    }
    assert_eq!(
        directory.read_tree("").into_values().collect::<Vec<_>>(),
        [b"earlier"]
    );
}

#[cfg(unix)]
#[test]
fn a_killed_run_leaves_complete_checkpoints_and_resumes() {
    for (signal, expected_code) in [("-KILL", None), ("-INT", Some(130))] {
        let directory = TestDirectory::new();
        directory.run_successfully("demo --save demo");
        let mut child = directory
            .build_command("run demo --iterations 1000000 -o out")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while !directory.resolve_path("out/5").exists() && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        std::process::Command::new("sh")
            .args(["-c", &format!("kill {signal} {}", child.id())])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), expected_code);

        let document = directory.run_json("checkpoints demo --ckpt out");
        let saved_count = document["checkpoints"].as_array().unwrap().len();
        let iteration_count = saved_count + 1;
        directory.run_successfully(&format!(
            "run demo --iterations {iteration_count} -o expected"
        ));
        directory.run_successfully("run demo --ckpt out -o resumed");
        let expected_files = directory.read_tree("expected");
        let mut intact_files = directory.read_tree("out");
        intact_files.retain(|path, bytes| expected_files.get(path) == Some(bytes));
        assert_eq!(intact_files.len(), 4 * saved_count);
        directory.assert_trees_equal("resumed", &format!("expected/{saved_count}"));
    }
}
