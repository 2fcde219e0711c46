//! A termination signal to a writer leaves no staging files.

use std::fs;
use std::path::Path;
use std::process::{Child, Stdio};

use libc::{SIGHUP, SIGINT, SIGTERM};

use crate::support::TestDirectory;

pub fn send_signal(process_id: u32, signal: i32) {
    // SAFETY: `kill` takes no pointer.
    assert_eq!(unsafe { libc::kill(process_id.cast_signed(), signal) }, 0);
}

pub fn has_staging_path(directory: &Path) -> bool {
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|entry| {
        entry
            .file_name()
            .to_string_lossy()
            .starts_with(".ipuscope-")
            || has_staging_path(&entry.path())
    })
}

/// Writes a sparse `.npy` file of 1 GiB, whose export to JSON takes longer than any test.
pub fn write_large_array(directory: &TestDirectory, name: &str) {
    let header = format!(
        "{:<117}\n",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (16384, 16384), }"
    );
    directory.write_file(
        name,
        [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes()].concat(),
    );
    let file = fs::OpenOptions::new()
        .write(true)
        .open(directory.resolve_path(name))
        .unwrap();
    file.set_len(128 + (1 << 30)).unwrap();
}

/// Encodes a length-delimited protobuf field.
fn encode_field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut field = vec![number << 3 | 2];
    let mut length = bytes.len();
    while length >= 0x80 {
        field.push(length as u8 | 0x80);
        length >>= 7;
    }
    field.push(length as u8);
    field.extend(bytes);
    field
}

/// Encodes an ONNX model, `y = Neg(w)`, whose weight takes 32 MiB.
fn encode_large_model() -> Vec<u8> {
    let node = [
        encode_field(1, b"w"),
        encode_field(2, b"y"),
        encode_field(4, b"Neg"),
    ]
    .concat();
    // dims: [2^23], data_type: FLOAT.
    let weight_type = vec![0x08, 0x80, 0x80, 0x80, 0x04, 0x10, 1];
    let weight = [
        weight_type,
        encode_field(8, b"w"),
        encode_field(9, &vec![0; 32 << 20]),
    ]
    .concat();
    let output = encode_field(1, b"y");
    let graph = [
        encode_field(1, &node),
        encode_field(5, &weight),
        encode_field(12, &output),
    ]
    .concat();
    let ir_version = vec![0x08, 8];
    let opset = encode_field(8, &[0x10, 13]);
    [ir_version, encode_field(7, &graph), opset].concat()
}

/// Returns false if `child` exits first.
fn wait_for_staging_path(directory: &TestDirectory, child: &mut Child) -> bool {
    while !has_staging_path(&directory.resolve_path("")) {
        if child.try_wait().unwrap().is_some() {
            return false;
        }
    }
    true
}

/// Sends each signal during a write to `out`. A write that finishes before the signal arrives is
/// repeated.
fn assert_signals_leave_no_staging_path(directory: &TestDirectory, command_line: &str) {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        let mut exit_code = Some(0);
        for _ in 0..50 {
            let _ = fs::remove_dir_all(directory.resolve_path("out"));
            fs::create_dir(directory.resolve_path("out")).unwrap();
            let mut child = directory
                .build_command(command_line)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            if wait_for_staging_path(directory, &mut child) {
                send_signal(child.id(), signal);
            }
            exit_code = child.wait().unwrap().code();
            assert!(
                !has_staging_path(&directory.resolve_path("")),
                "{command_line}: signal {signal}"
            );
            if exit_code != Some(0) {
                break;
            }
        }
        assert_eq!(exit_code, Some(130), "{command_line}: signal {signal}");
    }
}

#[test]
fn interrupted_export_and_fill_leave_no_file() {
    let directory = TestDirectory::new();
    write_large_array(&directory, "large.npy");
    for command_line in [
        "export large.npy -o out/a.json",
        "fill --shape 4000000 -o out/a.json",
    ] {
        assert_signals_leave_no_staging_path(&directory, command_line);
        assert!(directory.read_tree("out").is_empty());
    }
}

#[test]
fn interrupted_compile_leaves_no_staging_path() {
    let directory = TestDirectory::new();
    directory.write_file("model.onnx", encode_large_model());
    assert_signals_leave_no_staging_path(&directory, "compile model.onnx -o out");
}

#[test]
fn interrupted_run_and_save_leave_no_staging_path() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    assert_signals_leave_no_staging_path(
        &directory,
        "run demo --iterations 1000000 -o out --trace trace --force",
    );
    directory.write_file("script", "save out --force\n".repeat(100_000));
    assert_signals_leave_no_staging_path(&directory, "debug demo --script script");
    let saved_files = directory.read_tree("out");
    assert!(saved_files.is_empty() || saved_files.contains_key(Path::new("ckpt.json")));
}
