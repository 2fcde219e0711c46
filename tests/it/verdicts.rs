//! A verdict covers everything that the user named, or is not a pass.

use std::fs;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::support::{
    MLP_ARGUMENTS, TestDirectory, collect_field, get_fixture_path, parse_json, read_json_fixture,
};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n";

/// A `case.json`. An argument that starts with `{out}` is an output path.
#[derive(Deserialize)]
struct Case {
    args: Vec<String>,
    exit: i32,
    #[serde(default)]
    stdout_contains: Vec<String>,
    #[serde(default)]
    output_contains: Vec<String>,
    /// Expected values by dotted path. A negative index counts from the end.
    #[serde(default)]
    json: Map<String, Value>,
}

fn get_json_value<'a>(document: &'a Value, path: &str) -> &'a Value {
    let mut value = document;
    for segment in path.split('.') {
        value = match segment.parse::<isize>() {
            Ok(index) => {
                let length = value.as_array().unwrap().len() as isize;
                &value[index.rem_euclid(length) as usize]
            }
            Err(_) => &value[segment],
        };
    }
    value
}

/// Returns a message for each expectation that is not met.
fn run_case(name: &str) -> Vec<String> {
    let case: Case =
        serde_json::from_value(read_json_fixture(&format!("verdicts/{name}/case.json"))).unwrap();
    let directory = TestDirectory::new();
    directory.copy_fixture(&format!("verdicts/{name}"), ".");
    let output =
        directory.run_command(&shlex::try_join(case.args.iter().map(String::as_str)).unwrap());
    if output.exit_code != Some(case.exit) {
        return vec![format!(
            "{name}: exit code {:?}\n{}{}",
            output.exit_code, output.stdout, output.stderr
        )];
    }
    let mut failures = Vec::new();
    for text in &case.stdout_contains {
        if !output.stdout.contains(text) {
            failures.push(format!("{name}: stdout does not contain {text:?}"));
        }
    }
    for text in &case.output_contains {
        let output_path = case
            .args
            .iter()
            .find(|argument| argument.starts_with("{out}"))
            .unwrap();
        if !String::from_utf8_lossy(&directory.read_file(output_path)).contains(text) {
            failures.push(format!("{name}: the output file does not contain {text:?}"));
        }
    }
    for (path, expected) in &case.json {
        let is_json_lines = case.args[0] == "debug";
        let document = if is_json_lines {
            output.stdout.lines().map(parse_json).collect()
        } else {
            parse_json(&output.stdout)
        };
        let actual = get_json_value(&document, path);
        if actual != expected {
            failures.push(format!("{name}: {path} is {actual}, expected {expected}"));
        }
    }
    failures
}

#[test]
fn stored_cases_pass() {
    let entries = fs::read_dir(get_fixture_path("verdicts")).unwrap();
    let names: Vec<String> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    assert!(!names.is_empty());
    let failures: Vec<String> = names.iter().flat_map(|name| run_case(name)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn diff_reports_each_kind_of_model_change() {
    let directory = TestDirectory::new();
    directory.copy_fixture("model-pairs", ".");
    directory.run_successfully("diff same-renamed.onnx base.onnx");
    directory.run_successfully("diff same-reordered.onnx base.onnx");
    directory.assert_exit_code(1, "diff close-constant.onnx same-renamed.onnx");
    directory.assert_output_contains(
        0,
        "diff close-constant.onnx same-renamed.onnx --atol 0.001",
        &["1 close"],
    );
    directory.run_successfully("diff other-attribute.onnx base.onnx --tensor w");
    directory.run_successfully("diff external/model.onnx small.onnx");
}

#[test]
fn unsupported_tensors_are_compared_but_not_exported() {
    let directory = TestDirectory::new();
    directory.copy_fixture("model-pairs", ".");
    for dtype in ["int4", "string"] {
        directory.run_successfully(&format!("diff {dtype}-1.onnx {dtype}-1.onnx"));
        directory.assert_exit_code(1, &format!("diff {dtype}-1.onnx {dtype}-2.onnx"));
        directory.run_successfully(&format!("export {dtype}-1.onnx --tensor w -o {dtype}.npz"));
    }
    directory.assert_output_contains(1, "export string-1.onnx -o all.npz", &["not supported"]);
    let names = collect_field(&directory.run_json("ls base.onnx")["objects"], "name");
    assert_eq!(names, json!(["w", "inner_k", "y/then_branch/inner_v"]));
}

#[test]
fn diff_compares_the_programs_of_bundles() {
    let directory = TestDirectory::new();
    for name in ["small", "small-renamed", "small-tanh"] {
        directory.run_successfully(&format!("compile @model-pairs/{name}.onnx -o {name}"));
    }
    directory.run_successfully("compile @model-pairs/small.onnx -o batches --batches-per-step 2");
    directory.run_successfully("compile @model-pairs/small.onnx -o replicas --replicas 2");
    directory.run_successfully("diff small small-renamed");
    directory.assert_output_contains(
        1,
        "diff small small-tanh",
        &["op type is 'Relu', expected 'Tanh'"],
    );
    directory.assert_output_contains(1, "diff small batches", &["batches_per_step"]);
    directory.assert_output_contains(1, "diff small replicas", &["replication_count"]);
    directory.assert_output_contains(
        0,
        "diff small small-tanh/weights.bin",
        &["only tensors were compared"],
    );
}

#[test]
fn diff_covers_every_file_in_a_directory() {
    let directory = TestDirectory::new();
    for side in ["a", "b"] {
        directory.copy_fixture("model-pairs/external", side);
        directory.write_file(&format!("{side}/notes.txt"), "same");
        directory.write_file(&format!("{side}/nested/values.json"), "[1.0]");
    }
    directory.run_successfully("diff a b");
    directory.write_file("b/nested/values.json", "[1.001]");
    directory.assert_output_contains(1, "diff a b", &["nested/values.json:values"]);
    directory.write_file(
        "b/weights.bin",
        [1.0f32, 2.001].map(f32::to_le_bytes).concat(),
    );
    directory.assert_output_contains(0, "diff a b --atol 0.01", &["2 close"]);
    directory.write_file("a/model.gguf", LFS_POINTER);
    directory.assert_output_contains(1, "diff a b --atol 0.01", &["model.gguf", "only-a"]);
    directory.write_file("b/model.gguf", LFS_POINTER);
    directory.assert_output_contains(1, "diff a b --atol 0.01", &["not-comparable"]);
}

#[test]
fn diff_of_transfers_only_runs_reports_that_only_positions_were_compared() {
    let directory = TestDirectory::new();
    for output in ["a", "b"] {
        directory.run_successfully(&format!(
            "run @bundles/popart-mlp --batches-per-step 3 --iterations 2 -o {output}"
        ));
    }
    assert!(
        directory
            .run_successfully("diff a b")
            .contains("only positions were compared")
    );
    assert_eq!(directory.run_json("diff a b")["positions_only"], true);
    directory.run_successfully(&format!("run {MLP_ARGUMENTS} -o computed"));
    assert_eq!(
        directory.run_json("diff computed computed")["positions_only"],
        false
    );
}

#[test]
fn a_wrong_checksum_is_neither_exported_nor_equal() {
    let directory = TestDirectory::new();
    let file = "@verdicts/npz-checksum/data.npz";
    directory.assert_output_contains(1, &format!("export {file} -o out.npz"), &["CRC-32"]);
    directory.assert_output_contains(1, &format!("diff {file} {file}"), &["not-comparable"]);
}

#[test]
fn a_named_shard_index_opens_its_shards() {
    let directory = TestDirectory::new();
    let index = "@verdicts/shard-missing-tensor/checkpoint/model.safetensors.index.json";
    assert_eq!(
        collect_field(
            &directory.run_json(&format!("ls {index}"))["objects"],
            "name"
        ),
        json!(["a.weight", "b.weight"])
    );
    directory.assert_output_contains(1, &format!("export {index} -o out.npz"), &["b.bias"]);
}

#[test]
fn an_unreadable_named_file_is_an_error() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    for content in [
        LFS_POINTER.as_bytes(),
        b"",
        b"\x93NUMPY\x01\x00\x04\x00junk",
        b"\xff\x00\xfe\x01\x02",
    ] {
        directory.write_file("new/weights.npy", content);
        for command in [
            "run",
            "debug -c continue",
            "check",
            "export -o out.npz",
            "fill -o out.npz",
        ] {
            directory.assert_output_contains(
                1,
                &format!("{command} demo new/weights.npy"),
                &["weights.npy"],
            );
            directory.assert_output_contains(1, &format!("{command} demo new"), &["weights.npy"]);
        }
        for command in [
            "ls",
            "stats",
            "streams",
            "show --tensor labels",
            "graph",
            "memory",
        ] {
            directory.assert_output_contains(
                1,
                &format!("{command} demo new/weights.npy"),
                &["weights.npy"],
            );
        }
    }
}

#[test]
fn a_named_file_that_matches_no_stream_is_an_error() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("export demo/weights.bin --rename =module. -o new.npz");
    for command in [
        "run",
        "debug -c continue",
        "check",
        "fill -o out.bin",
        "export --for demo -o out.bin",
    ] {
        directory.assert_output_contains(
            1,
            &format!("{command} demo new.npz"),
            &["no tensor in new.npz matches a stream"],
        );
    }
    directory.assert_output_contains(1, "check demo new.npz", &["resembles", "fix: ipuscope fix"]);
    directory.run_successfully("export new.npz --for demo --rename module.= -o renamed.bin");
    directory.run_successfully("run demo renamed.bin");
}

#[cfg(unix)]
#[test]
fn external_data_is_a_protected_input() {
    let directory = TestDirectory::new();
    directory.copy_fixture("model-pairs/external", "model");
    std::os::unix::fs::symlink("model", directory.resolve_path("link")).unwrap();
    directory.run_successfully("compile model/model.onnx -o bundle");
    directory.run_successfully("fill bundle -o bundle/data.bin");
    let before = directory.read_tree("model");
    for output in ["model", "link"] {
        for command in [
            format!("compile model/model.onnx -o {output}"),
            format!("export model/model.onnx -o {output}/weights.bin"),
            format!("fill bundle/executable.bin model/model.onnx -o {output}/weights.bin"),
            format!("run bundle --model model/model.onnx --trace {output}/weights.bin"),
        ] {
            directory.assert_output_contains(1, &format!("{command} --force"), &["is an input"]);
        }
    }
    assert_eq!(directory.read_tree("model"), before);

    directory.run_successfully("run bundle -o saved");
    fs::rename(
        directory.resolve_path("model/weights.bin"),
        directory.resolve_path("saved/parameters.bin"),
    )
    .unwrap();
    fs::rename(
        directory.resolve_path("model/model.onnx"),
        directory.resolve_path("saved/model.onnx"),
    )
    .unwrap();
    std::os::unix::fs::symlink(
        "parameters.bin",
        directory.resolve_path("saved/weights.bin"),
    )
    .unwrap();
    let save = "debug bundle --model saved/model.onnx -c continue -c 'save saved --force'";
    directory.assert_output_contains(1, save, &["is an input"]);
}
