//! Tests PyTorch checkpoints, and HDF5 and Keras files.

use serde_json::json;

use crate::support::{TestDirectory, collect_field, find_bytes};

fn create_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.copy_fixture("formats/torch", ".");
    directory.copy_fixture("formats/hdf5", ".");
    directory
}

/// Asserts that both files have the same `tensor_count` names, dtypes, shapes and values.
#[track_caller]
fn assert_same_tensors(actual: &str, expected: &str, tensor_count: usize) {
    let directory = create_directory();
    let summary = format!("{tensor_count} equal");
    directory.assert_output_contains(0, &format!("diff {actual} {expected}"), &[&summary]);
}

#[track_caller]
fn assert_fails_with(directory: &TestDirectory, command: &str, expected_message: &str) {
    let output = directory.run_command(command);
    assert!(matches!(output.exit_code, Some(1 | 2)), "{command}");
    let text = output.stdout + &output.stderr;
    assert!(text.contains(expected_message), "{command}: {text}");
}

/// Returns a sequential PyTorch file without storages, whose contents are the pickle `opcodes`.
fn create_legacy_file(opcodes: &[u8]) -> Vec<u8> {
    let header = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}.";
    [header, opcodes, b".]."].concat()
}

#[test]
fn torch_views_and_dtypes_have_their_values_in_each_layout() {
    for name in ["tensors.pt", "legacy.pt", "legacy-protocol-5.pt"] {
        assert_same_tensors(name, "tensors.safetensors", 28);
    }
    assert_same_tensors("big-endian.pt", "big-endian.safetensors", 1);
}

#[test]
fn torch_tensors_are_named_by_their_keys() {
    assert_same_tensors("training.pth", "training.safetensors", 16);
    assert_same_tensors("module.pt", "module.safetensors", 7);
    assert_same_tensors("module-script.pt", "module.safetensors", 7);
    let directory = create_directory();
    let document = directory.run_json("show single.pt");
    assert_eq!(document["name"], "single");
    assert_eq!(document["values"], json!([1.5, 2.5]));
}

#[test]
fn pickled_calls_are_not_executed() {
    let directory = create_directory();
    directory.run_successfully("stats training.pth");
    assert!(!directory.resolve_path("executed").exists());
}

#[test]
fn unsupported_tensors_block_only_themselves() {
    let directory = create_directory();
    let values = directory.read_values("unsupported.pt --tensor dense");
    assert_eq!(values, [1.0, 2.0]);
    let values = directory.read_values("unusual.h5 --tensor bfloat16");
    assert_eq!(values, [1.5, -2.0]);
    assert_eq!(directory.read_values("linked.h5 --tensor w"), [1.0]);
    for (name, expected_message) in [
        ("unsupported.pt", "'torch.ComplexFloatStorage' is not"),
        ("unsupported.pt", "sparse tensors are not supported"),
        ("unsupported.pt", "negated views are not supported"),
        ("unusual.h5", "tensor 'text': strings"),
        ("unusual.h5", "tensor 'null': the dataset has no shape"),
        ("linked.h5", "external link to 'earliest.h5'"),
    ] {
        let command = format!("export {name} -o out.safetensors");
        assert_fails_with(&directory, &command, expected_message);
    }
}

#[test]
fn damaged_checkpoints_are_reported() {
    let directory = create_directory();
    for (name, expected_message) in [
        ("legacy.pt", "truncated in storage"),
        ("tensors.pt", "the zip is truncated"),
        ("earliest.h5", "HDF5"),
    ] {
        let bytes = directory.read_file(name);
        directory.write_file(name, &bytes[..bytes.len() - 40]);
        let command = format!("export {name} -o out.safetensors");
        assert_fails_with(&directory, &command, expected_message);
    }
    for (name, value) in [("single.pt", 2.5f32), ("model.keras", 0.5)] {
        let mut bytes = directory.read_file(name);
        let offset = find_bytes(&bytes, &value.to_le_bytes());
        bytes[offset] = 1;
        directory.write_file(name, bytes);
        let command = format!("export {name} -o out.safetensors");
        assert_fails_with(&directory, &command, "CRC-32");
    }
}

#[test]
fn pickles_beyond_the_limits_are_rejected() {
    let directory = TestDirectory::new();
    // Each opcode wraps the previous value in a tuple.
    let nested = [&b")"[..], &[0x85; 100_000]].concat();
    directory.write_file("nested.pt", create_legacy_file(&nested));
    assert_fails_with(&directory, "ls nested.pt", "nested more than 200 deep");
    directory.write_file("long.pt", create_legacy_file(b"X\xff\xff\xff\xff"));
    assert_fails_with(&directory, "ls long.pt", "the pickle is truncated");
}

#[test]
fn hdf5_layouts_and_dtypes_have_their_values_in_each_version() {
    for name in ["earliest.h5", "latest.h5"] {
        assert_same_tensors(name, "expected.npz", 22);
    }
}

#[test]
fn keras_archive_has_the_datasets_of_its_weights_file() {
    let directory = create_directory();
    let objects = &directory.run_json("ls model.keras")["objects"];
    let expected_names = json!(["layers/dense/vars/0", "layers/dense/vars/1"]);
    assert_eq!(collect_field(objects, "name"), expected_names);
    let values = directory.read_values("model.keras --tensor layers/dense/vars/1");
    assert_eq!(values, [1.5, -2.0]);
}

#[test]
fn checkpoints_provide_the_weights_of_a_bundle() {
    let directory = create_directory();
    directory.run_successfully("compile @formats/onnx/external.onnx -o bundle");
    for name in ["weights.pt", "weights.h5"] {
        directory.run_successfully(&format!("export {name} --for bundle -o {name}.bin"));
        let values = directory.read_values(&format!("{name}.bin --tensor small"));
        assert_eq!(values, [1.0, 2.0, 3.0]);
        directory.run_successfully(&format!("run bundle {name} --allow-missing -o {name}.out"));
        let values = directory.read_values(&format!("{name}.out/y.bin"));
        assert_eq!(values, [1.0, 2.0, 3.0, 1.0, 2.0, 3.0]);
    }
}

#[test]
fn shard_index_lists_torch_shards() {
    let directory = TestDirectory::new();
    let shard = create_directory().read_file("big-endian.pt");
    directory.write_file("model/pytorch_model-00001-of-00001.bin", shard);
    let index = json!({"weight_map": {"w": "pytorch_model-00001-of-00001.bin"}});
    directory.write_file("model/pytorch_model.bin.index.json", index.to_string());
    for path in ["model", "model/pytorch_model.bin.index.json"] {
        assert_eq!(directory.read_values(path), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    }
}
