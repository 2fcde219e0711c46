//! Runs the binary in a temporary directory, and reads fixtures and JSON output.
//!
//! In a command line, an argument that starts with `@` is a path relative to `tests/fixtures`.

pub mod onnx_encoder;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_ipuscope");

/// The arguments that open the PopART MLP bundle with its model.
pub const MLP_ARGUMENTS: &str =
    "@bundles/popart-mlp --model @bundles/models/popart-mlp.onnx --batches-per-step 3";

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

/// Parses JSON. The SDK writes infinities as `1e+9999`, which is out of range for `serde_json`, so
/// they become the strings `"inf"` and `"-inf"`.
pub fn parse_json(text: &str) -> Value {
    let with_quoted_infinities = text
        .replace("-1e+9999", "\"-inf\"")
        .replace("1e+9999", "\"inf\"");
    serde_json::from_str(&with_quoted_infinities).unwrap_or_else(|error| panic!("{error}: {text}"))
}

pub fn read_json_fixture(name: &str) -> Value {
    parse_json(&fs::read_to_string(get_fixture_path(name)).unwrap())
}

/// Returns a JSON array with the value of `field` in each object of `array`.
pub fn collect_field(array: &Value, field: &str) -> Value {
    let objects = array.as_array().unwrap();
    objects.iter().map(|object| object[field].clone()).collect()
}

/// Returns the numbers of a JSON scalar or nested array, in row-major order.
pub fn flatten_floats(value: &Value) -> Vec<f64> {
    match value.as_array() {
        Some(elements) => elements.iter().flat_map(flatten_floats).collect(),
        None => vec![value.as_f64().unwrap()],
    }
}

/// Returns the offset of the first occurrence of `pattern` in `bytes`.
pub fn find_bytes(bytes: &[u8], pattern: &[u8]) -> usize {
    let mut windows = bytes.windows(pattern.len());
    windows.position(|window| window == pattern).unwrap()
}

/// Returns a property test configuration with a fixed seed.
pub fn create_seeded_config(case_count: u32) -> Config {
    Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Reads every file under `directory`, keyed by its path relative to `directory`.
pub fn read_directory_tree(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = PathBuf::from(path.file_name().unwrap());
        if path.is_dir() {
            for (relative_path, bytes) in read_directory_tree(&path) {
                files.insert(name.join(relative_path), bytes);
            }
        } else {
            files.insert(name, fs::read(path).unwrap());
        }
    }
    files
}

pub struct CommandOutput {
    /// `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A temporary working directory for the binary, deleted on drop.
pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.resolve_path(name)).unwrap()
    }

    /// Reads every file under the subdirectory `name`.
    pub fn read_tree(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        read_directory_tree(&self.resolve_path(name))
    }

    /// Asserts that two subdirectories have the same file names and contents.
    #[track_caller]
    pub fn assert_trees_equal(&self, actual: &str, expected: &str) {
        assert_eq!(self.read_tree(actual), self.read_tree(expected));
    }

    /// Writes a file, and creates its parent directories.
    pub fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.resolve_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Copies the contents of the fixture directory `source` into `destination`.
    pub fn copy_fixture(&self, source: &str, destination: &str) {
        for (relative_path, bytes) in read_directory_tree(&get_fixture_path(source)) {
            self.write_file(&format!("{destination}/{}", relative_path.display()), bytes);
        }
    }

    /// Splits a command line with shell quoting, and expands `@name` to a fixture path.
    pub fn split_arguments(command_line: &str) -> Vec<PathBuf> {
        let mut arguments = Vec::new();
        for argument in shlex::split(command_line).unwrap() {
            match argument.strip_prefix('@') {
                Some(name) => arguments.push(get_fixture_path(name)),
                None => arguments.push(PathBuf::from(argument)),
            }
        }
        arguments
    }

    pub fn build_command(&self, command_line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(Self::split_arguments(command_line))
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
    }

    pub fn run_command(&self, command_line: &str) -> CommandOutput {
        capture_output(&mut self.build_command(command_line))
    }

    /// Runs the binary under resource limits. `ulimit_options` is, for example, `-f 1`.
    pub fn run_with_ulimit(&self, ulimit_options: &str, command_line: &str) -> CommandOutput {
        let script = format!("ulimit {ulimit_options}; exec \"$0\" \"$@\"");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script, BINARY])
            .args(Self::split_arguments(command_line))
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        // Each thread reserves address space, which counts towards a memory limit.
        shell.env("RAYON_NUM_THREADS", "2");
        capture_output(&mut shell)
    }

    #[track_caller]
    pub fn assert_exit_code(&self, expected_code: i32, command_line: &str) -> CommandOutput {
        let output = self.run_command(command_line);
        assert_eq!(
            output.exit_code,
            Some(expected_code),
            "{command_line}\n{}{}",
            output.stdout,
            output.stderr
        );
        output
    }

    /// Asserts exit code 0, and returns stdout.
    #[track_caller]
    pub fn run_successfully(&self, command_line: &str) -> String {
        self.assert_exit_code(0, command_line).stdout
    }

    /// Appends `--json`, asserts exit code 0, and parses stdout.
    #[track_caller]
    pub fn run_json(&self, command_line: &str) -> Value {
        self.run_json_with_exit_code(0, command_line)
    }

    /// Appends `--json`, asserts the exit code, and parses stdout.
    #[track_caller]
    pub fn run_json_with_exit_code(&self, expected_code: i32, command_line: &str) -> Value {
        let output = self.assert_exit_code(expected_code, &format!("{command_line} --json"));
        parse_json(&output.stdout)
    }

    /// Returns the values that `show` prints for `show_arguments`, in row-major order.
    #[track_caller]
    pub fn read_values(&self, show_arguments: &str) -> Vec<f64> {
        flatten_floats(&self.run_json(&format!("show {show_arguments}"))["values"])
    }

    /// Asserts the exit code, and that each of `substrings` occurs in stdout or stderr.
    #[track_caller]
    pub fn assert_output_contains(
        &self,
        expected_code: i32,
        command_line: &str,
        substrings: &[&str],
    ) {
        let CommandOutput { stdout, stderr, .. } =
            self.assert_exit_code(expected_code, command_line);
        for substring in substrings {
            assert!(
                stdout.contains(substring) || stderr.contains(substring),
                "the output of `{command_line}` does not contain {substring:?}:\n{stdout}{stderr}"
            );
        }
    }

    /// Runs debugger commands, separated by `;`, and returns the JSON response to each.
    #[track_caller]
    pub fn run_debugger_script(&self, bundle_arguments: &str, commands: &str) -> Vec<Value> {
        self.write_file("script", commands.replace(';', "\n"));
        let command_line = format!("debug {bundle_arguments} --script script --json");
        let stdout = self.run_successfully(&command_line);
        stdout.lines().map(parse_json).collect()
    }
}

fn capture_output(command: &mut Command) -> CommandOutput {
    let output = command.output().unwrap();
    CommandOutput {
        exit_code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}
