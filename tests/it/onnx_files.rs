//! Tests the encodings of ONNX files, and models of which a part cannot be read.

use std::fs;

use serde_json::json;

use crate::external_data::{encode_bytes, encode_integer};
use crate::support::{TestDirectory, collect_field, find_bytes, get_fixture_path};

fn create_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.copy_fixture("formats/onnx", ".");
    directory
}

/// Encodes a model whose graph field occurs once for each of `graph_parts`.
fn encode_model(graph_parts: &[Vec<u8>]) -> Vec<u8> {
    let mut model = encode_bytes(8, &encode_integer(2, 13));
    for part in graph_parts {
        model.extend(encode_bytes(7, part));
    }
    model
}

#[test]
fn typed_fields_and_sparse_tensors_have_their_values() {
    let directory = create_directory();
    directory.assert_output_contains(0, "diff typed.onnx typed.npz", &["16 equal"]);
    let values = directory.read_values("typed.onnx --tensor flat --slice 1,1:");
    assert_eq!(values, [0.0, 7.0]);
    let values = directory.read_values("annotated.onnx --tensor nibbles");
    assert_eq!(values, [1.0, -1.0, 7.0]);
}

#[test]
fn packed_and_split_fields_equal_unpacked_ones() {
    let encode_float = |value: f32| [&[4 << 3 | 5], &value.to_le_bytes()[..]].concat();
    let encode_packed_float = |value: f32| encode_bytes(4, &value.to_le_bytes());
    let header = [encode_integer(2, 1), encode_bytes(8, b"w")].concat();
    let unpacked = [
        header.clone(),
        encode_integer(1, 1),
        encode_integer(1, 2),
        encode_float(1.5),
        encode_float(-2.0),
    ];
    let packed = [
        encode_packed_float(1.5),
        encode_bytes(1, &[1, 2]),
        header,
        encode_packed_float(-2.0),
    ];
    let encode_node = |ints: &[u8]| {
        let attribute = [&encode_bytes(1, b"perm"), ints, &encode_integer(20, 7)].concat();
        let node = [
            encode_bytes(1, b"w"),
            encode_bytes(2, b"y"),
            encode_bytes(4, b"Transpose"),
            encode_bytes(5, &attribute),
        ];
        let output = encode_bytes(12, &encode_bytes(1, b"y"));
        [encode_bytes(1, &node.concat()), output].concat()
    };
    let directory = TestDirectory::new();
    let unpacked_node = encode_node(&[encode_integer(8, 1), encode_integer(8, 0)].concat());
    let whole_graph = [encode_bytes(5, &unpacked.concat()), unpacked_node].concat();
    directory.write_file("unpacked.onnx", encode_model(&[whole_graph]));
    let packed_node = encode_node(&encode_bytes(8, &[1, 0]));
    let graph_parts = [encode_bytes(5, &packed.concat()), packed_node];
    directory.write_file("packed.onnx", encode_model(&graph_parts));
    assert_eq!(directory.read_values("packed.onnx"), [1.5, -2.0]);
    directory.run_successfully("diff packed.onnx unpacked.onnx");
    directory.assert_output_contains(0, "graph packed.onnx", &["[2, 1]"]);
}

#[test]
fn deeply_nested_graphs_are_rejected() {
    let mut graph = Vec::new();
    for _ in 0..1000 {
        graph = encode_bytes(1, &encode_bytes(5, &encode_bytes(6, &graph)));
    }
    let directory = TestDirectory::new();
    directory.write_file("deep.onnx", encode_model(&[graph]));
    directory.assert_output_contains(2, "ls deep.onnx", &["nested more than 64 deep"]);
}

#[test]
fn written_model_has_every_field_of_its_source() {
    let directory = create_directory();
    directory.run_successfully("compile annotated.onnx -o bundle");
    let executable = directory.read_file("bundle/executable.bin");
    let model = fs::read(get_fixture_path("formats/onnx/annotated.onnx")).unwrap();
    assert!(find_bytes(&executable, &model) > 0);
    directory.run_successfully("run bundle --allow-missing");
}

#[test]
fn missing_data_file_blocks_only_its_tensors() {
    let directory = create_directory();
    fs::remove_file(directory.resolve_path("small.data")).unwrap();
    let graph = directory.run_json("graph external.onnx");
    assert_eq!(collect_field(&graph["ops"], "op_type"), json!(["Add"]));
    let values = directory.read_values("external.onnx --tensor large --slice 299");
    assert_eq!(values, [299.0]);
    for command in [
        "compile external.onnx -o bundle",
        "show external.onnx --tensor small",
        "export external.onnx -o all.npz",
        "check external.onnx",
    ] {
        let output = directory.run_command(command);
        assert_ne!(output.exit_code, Some(0), "{command}");
        let text = output.stdout + &output.stderr;
        assert!(text.contains("small.data"), "{command}: {text}");
    }
}

#[test]
fn missing_data_of_an_unused_initializer_blocks_no_run() {
    let directory = create_directory();
    fs::remove_file(directory.resolve_path("large.data")).unwrap();
    directory.run_successfully("fill --shape {2,3} --name x -o x.npz");
    directory.run_successfully("run external.onnx x.npz -o direct");
    directory.run_successfully("compile external.onnx -o bundle");
    directory.run_successfully("run bundle x.npz -o compiled");
    let inputs = directory.read_values("x.npz");
    let expected = Vec::from_iter(inputs.iter().map(|&x| f64::from(x as f32 + 1.0)));
    assert_eq!(directory.read_values("direct --tensor y"), expected);
    assert_eq!(directory.read_values("compiled --tensor y"), expected);
    directory.write_file("case.toml", "model = 'external.onnx'\ninputs = 'x.npz'");
    directory.assert_output_contains(0, "test case.toml", &["1 passed"]);
}

#[test]
fn unsupported_initializer_blocks_only_a_run_that_reads_it() {
    let directory = create_directory();
    directory.run_successfully("fill --shape {2,3} --name x -o x.npz");
    directory.run_successfully("run annotated.onnx x.npz");
    directory.assert_exit_code(1, "run string-operand.onnx x.npz");
    let graph = directory.run_json("graph string-operand.onnx");
    let op_types = collect_field(&graph["ops"], "op_type");
    assert_eq!(op_types, json!(["Cast", "Add"]));
    let output = directory.run_command("compile string-operand.onnx -o bundle");
    let expected_message = "tensor 'labels': element type STRING is not supported";
    assert!(
        output.stderr.contains(expected_message),
        "{}",
        output.stderr
    );
}

#[cfg(unix)]
#[test]
fn links_are_followed_only_to_the_directory_of_the_model() {
    let directory = TestDirectory::new();
    directory.copy_fixture("formats/onnx", "blobs");
    directory.write_file("private/large.data", [0; 1200]);
    directory.write_file("blobs/.huggingface-shared-blobs", "1");
    directory.write_file("blobs/0a/large.data", [0; 1200]);
    for (snapshot, data_directory) in [
        ("cache", "blobs"),
        ("shared", "blobs/0a"),
        ("escaping", "private"),
    ] {
        fs::create_dir(directory.resolve_path(snapshot)).unwrap();
        for (name, target_directory) in [
            ("external.onnx", "blobs"),
            ("small.data", "blobs"),
            ("large.data", data_directory),
        ] {
            let link = directory.resolve_path(&format!("{snapshot}/{name}"));
            std::os::unix::fs::symlink(format!("../{target_directory}/{name}"), link).unwrap();
        }
    }
    let values = directory.read_values("cache/external.onnx --tensor large --slice 7");
    assert_eq!(values, [7.0]);
    let values = directory.read_values("shared/external.onnx --tensor large --slice 7");
    assert_eq!(values, [0.0]);
    let output = directory.run_command("show escaping/external.onnx --tensor large");
    assert_ne!(output.exit_code, Some(0));
    assert!(output.stderr.contains("is outside"), "{}", output.stderr);
}

#[test]
fn tensor_files_are_named_by_their_tensor_or_their_file() {
    let directory = create_directory();
    for (file_name, expected_name) in [("named.pb", "x"), ("unnamed.pb", "unnamed")] {
        let document = directory.run_json(&format!("show {file_name}"));
        assert_eq!(document["name"], expected_name);
        assert_eq!(document["values"], json!([[1.5, -2.0]]));
    }
    directory.assert_output_contains(2, "ls sequence.pb", &["not an ONNX TensorProto"]);
}
