//! Seeded mutations of every input format. With 1 GiB of memory, each command must exit with code
//! 0, 1 or 2, never by a panic or a signal.
//!
//! `MUTATIONS=5000 cargo test --release mutations` runs more rounds.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use rand_mt::Mt;

use crate::support::{TestDirectory, get_fixture_path};

const BOUNDARY_INTEGERS: [i64; 10] = [
    0,
    1,
    -1,
    255,
    1 << 16,
    1 << 28,
    1 << 31,
    1 << 40,
    i64::MAX,
    i64::MIN,
];
const TOKENS: [&str; 14] = [
    "-1",
    "0",
    "99999999999",
    "18446744073709551616",
    "1e400",
    "null",
    "[",
    "]",
    "{",
    "\"",
    ":",
    ",",
    "...",
    "é",
];

/// Replaces a range of the input.
struct Mutation {
    range: Range<usize>,
    replacement: Vec<u8>,
}

struct Mutator {
    generator: Mt,
    /// Whether the input is text, which gets tokens instead of binary integers.
    is_text: bool,
}

impl Mutator {
    fn new(original: &[u8]) -> Self {
        Self {
            generator: Mt::new(original.len() as u32),
            is_text: str::from_utf8(original).is_ok_and(|text| !text.contains('\0')),
        }
    }

    /// Returns a number in `0..end`, or 0 if `end` is 0.
    fn sample_below(&mut self, end: usize) -> usize {
        self.generator.next_u32() as usize % end.max(1)
    }

    fn sample_mutation(&mut self, bytes: &[u8]) -> Mutation {
        let offset = self.sample_below(bytes.len());
        let clamp_range = |length: usize| offset..(offset + length).min(bytes.len());
        let digit_range = match bytes[offset..].iter().position(u8::is_ascii_digit) {
            Some(distance) => offset + distance..offset + distance + 1,
            None => offset..offset,
        };
        match self.sample_below(8) {
            0 => Mutation {
                range: offset..bytes.len(),
                replacement: Vec::new(),
            },
            1 => Mutation {
                range: clamp_range(self.sample_below(9)),
                replacement: Vec::new(),
            },
            2 => Mutation {
                range: digit_range,
                replacement: vec![b'0' + self.sample_below(10) as u8],
            },
            _ if self.is_text => {
                let range = if self.sample_below(2) == 0 {
                    digit_range
                } else {
                    clamp_range(self.sample_below(2))
                };
                let replacement = TOKENS[self.sample_below(TOKENS.len())].into();
                Mutation { range, replacement }
            }
            3 | 4 => {
                let range = clamp_range(8);
                let integer = BOUNDARY_INTEGERS[self.sample_below(BOUNDARY_INTEGERS.len())];
                let replacement = integer.to_le_bytes()[..range.len()].to_vec();
                Mutation { range, replacement }
            }
            5 => Mutation {
                range: clamp_range(1),
                replacement: vec![self.sample_below(8) as u8],
            },
            _ => Mutation {
                range: clamp_range(1),
                replacement: vec![self.sample_below(256) as u8],
            },
        }
    }

    /// Returns `original` with one to three mutations.
    fn mutate_bytes(&mut self, original: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..=self.sample_below(3) {
            let mutation = self.sample_mutation(&bytes);
            bytes.splice(mutation.range, mutation.replacement);
        }
        bytes
    }
}

/// Writes mutations of `original` to `file_name`, and runs each command on them. `{}` in a command
/// template is replaced by the mutated text.
fn fuzz_input(
    directory: &TestDirectory,
    file_name: &str,
    original: &[u8],
    command_templates: &[&str],
) {
    let round_count = std::env::var("MUTATIONS").map_or(40, |count| count.parse().unwrap());
    let mut mutator = Mutator::new(original);
    let mut exit_codes = BTreeSet::new();
    for round in 0..round_count {
        let mutated = mutator.mutate_bytes(original);
        directory.write_file(file_name, &mutated);
        let mutated_text = String::from_utf8_lossy(&mutated).replace('\0', "");
        let quoted_text = shlex::try_quote(&mutated_text).unwrap();
        for template in command_templates {
            let command_line = template.replace("{}", &quoted_text);
            let output = if cfg!(target_os = "linux") {
                directory.run_with_ulimit("-v 1048576; ulimit -t 5", &command_line)
            } else {
                directory.run_command(&command_line)
            };
            assert!(
                matches!(output.exit_code, Some(0..=2)),
                "round {round}: {command_line} exited with {:?}\n{}\n{}",
                output.exit_code,
                output.stderr,
                mutated.escape_ascii()
            );
            exit_codes.insert(output.exit_code);
        }
    }
    assert!(
        exit_codes.len() > 1,
        "no mutation of {file_name} changed the exit code"
    );
}

fn read_fixture(name: &str) -> Vec<u8> {
    fs::read(get_fixture_path(name)).unwrap()
}

#[test]
fn mutated_containers_do_not_crash() {
    let directory = TestDirectory::new();
    directory.copy_fixture("bundles/faults/clean", "b");
    for name in ["dataset.bin", "weights.bin", "3a7d94c0e1b86f52.ipu_bin"] {
        fuzz_input(
            &directory,
            &format!("b/{name}"),
            &read_fixture(&format!("bundles/faults/clean/{name}")),
            &["check b", "stats b --full", "run b --iterations 2 --ckpt b"],
        );
        directory.copy_fixture("bundles/faults/clean", "b");
    }
    fuzz_input(
        &directory,
        "killed.bin",
        &read_fixture("bundles/killed-run/1/probs.bin")[..400],
        &["export killed.bin -o out.json --force"],
    );
}

#[test]
fn mutated_metadata_and_checkpoints_do_not_crash() {
    let directory = TestDirectory::new();
    fuzz_input(
        &directory,
        "m.json",
        &read_fixture("bundles/tf-verified/e92a60f8d1c3b754.json"),
        &[
            "streams m.json",
            "check m.json @bundles/tf-verified/checkpoint.bin",
            "memory m.json",
        ],
    );
    fuzz_input(
        &directory,
        "ckpt.json",
        &read_fixture("bundles/faults/clean/ckpt.json"),
        &[
            "run @bundles/faults/clean --ckpt .",
            "checkpoints @bundles/faults/clean --ckpt ckpt.json",
        ],
    );
    fuzz_input(
        &directory,
        "checkpoint.bin",
        &read_fixture("bundles/tf-verified/checkpoint.bin"),
        &["run @bundles/tf-verified checkpoint.bin --batches-per-step 1 -o out --force"],
    );
}

#[test]
fn mutated_models_and_executables_do_not_crash() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    fuzz_input(
        &directory,
        "demo/executable.bin",
        &directory.read_file("demo/executable.bin"),
        &["run demo --allow-missing", "memory demo"],
    );
    fuzz_input(
        &directory,
        "m.onnx",
        &read_fixture("graphs/ipu-revisited.onnx"),
        &[
            "graph m.onnx --pipeline",
            "compile m.onnx --train --loss l1 -o out --force",
        ],
    );
    fuzz_input(
        &directory,
        "m.onnx",
        &read_fixture("generated/masked.onnx"),
        &[
            "compile m.onnx -o masked --force",
            "debug masked @generated/masked.npz -c 'break nan' -c continue",
        ],
    );
}

#[test]
fn mutated_tensor_files_do_not_crash() {
    let directory = TestDirectory::new();
    for name in [
        "orders.npz",
        "orders-compressed.npz",
        "wide.npy",
        "kinds.safetensors",
    ] {
        fuzz_input(
            &directory,
            name,
            &read_fixture(&format!("generated/{name}")),
            &[
                &format!("stats {name}"),
                &format!("diff {name} @generated/{name}"),
            ],
        );
    }
    fuzz_input(
        &directory,
        "t.json",
        b"[[1, 2.5, null], [-1e+9999, 0, 3]]",
        &["show t.json"],
    );
}

/// Runs commands that read every value on mutations of the files `names` in `formats/`.
fn fuzz_format_fixtures(names: &[&str]) {
    let directory = TestDirectory::new();
    directory.copy_fixture("formats/onnx", "onnx");
    for name in names {
        let original = read_fixture(&format!("formats/{name}"));
        let commands = [format!("stats {name}"), format!("check {name}")];
        fuzz_input(&directory, name, &original, &[&commands[0], &commands[1]]);
    }
}

#[test]
fn mutated_onnx_encodings_do_not_crash() {
    fuzz_format_fixtures(&["onnx/typed.onnx", "onnx/external.onnx", "onnx/named.pb"]);
    fuzz_input(
        &TestDirectory::new(),
        "m.onnx",
        &read_fixture("formats/onnx/annotated.onnx"),
        &["compile m.onnx -o out --force", "diff m.onnx m.onnx"],
    );
}

#[test]
fn mutated_torch_files_do_not_crash() {
    fuzz_format_fixtures(&["torch/tensors.pt", "torch/legacy.pt", "torch/big-endian.pt"]);
}

#[test]
fn mutated_hdf5_files_do_not_crash() {
    fuzz_format_fixtures(&["hdf5/earliest.h5", "hdf5/latest.h5", "hdf5/model.keras"]);
}

#[test]
fn mutated_slices_shapes_and_scripts_do_not_crash() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --nan --save b");
    fuzz_input(
        &directory,
        "text",
        b"1, 0:3:2, -1",
        &["show @generated/orders.npz --tensor fortran --slice={}"],
    );
    // A mutated shape may be valid and huge. `out.npy` exists, so `fill` stops after parsing.
    fuzz_input(
        &directory,
        "out.npy",
        b"{2, 0, 4}",
        &["fill --shape={} -o out.npy"],
    );
    let script = b"break iteration 1\nop 3\nset squares[1, 2:4] 7\nseek readings 3\nstep 2\n\
                   back 1\nprint mix[::2]\nrewind 2\nreplica 0\ndelete 1";
    fuzz_input(
        &directory,
        "text",
        script,
        &["debug b --iterations 3 --script text"],
    );
}
