//! The dtypes of 8 bits or fewer, and the `.npy` descriptors of `ml_dtypes`.

use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, find_bytes};

const DTYPES: [&str; 9] = [
    "S4", "U4", "S2", "U2", "E2M1", "E2M3", "E3M2", "E8M0", "E4M3FNUZ",
];

/// Integers become floats, and NaN stays null.
fn read_floats(directory: &TestDirectory, arguments: &str) -> Vec<Option<f64>> {
    let document = directory.run_json(&format!("show {arguments}"));
    document["values"]
        .as_array()
        .unwrap()
        .iter()
        .map(Value::as_f64)
        .collect()
}

#[test]
fn every_code_decodes_as_in_ml_dtypes() {
    let directory = TestDirectory::new();
    directory.run_successfully("export @narrow-dtypes/codes.onnx -o exported.safetensors");
    for dtype in DTYPES {
        let expected = read_floats(
            &directory,
            &format!("@narrow-dtypes/expected.npz --tensor {dtype}"),
        );
        let untyped = format!("@narrow-dtypes/codes.npz --as {dtype}");
        for source in [
            "@narrow-dtypes/codes.onnx",
            "exported.safetensors",
            &untyped,
        ] {
            let actual = read_floats(&directory, &format!("{source} --tensor {dtype}"));
            assert_eq!(actual, expected, "{dtype} in {source}");
        }
        let slice = format!("@narrow-dtypes/codes.onnx --tensor {dtype} --slice 3:6");
        assert_eq!(read_floats(&directory, &slice), expected[3..6], "{dtype}");
    }
}

#[test]
fn statistics_cover_packed_values() {
    let document = TestDirectory::new().run_json("stats @narrow-dtypes/codes.onnx --tensor S4");
    let statistics = &document["tensors"][0];
    assert_eq!(
        [&statistics["count"], &statistics["min"], &statistics["max"]],
        [19, -8, 7]
    );
}

#[test]
fn four_bit_floats_are_packed_and_range_checked() {
    let directory = TestDirectory::new();
    directory.write_file("x.json", "[0.5, -6.0, 1.0, 3.0]");
    directory.run_successfully("export x.json --dtype E2M1 -o x.safetensors");
    assert!(
        directory
            .read_file("x.safetensors")
            .ends_with(&[0xf1, 0x52])
    );
    assert_eq!(
        directory.read_values("x.safetensors"),
        [0.5, -6.0, 1.0, 3.0]
    );

    directory.write_file("y.json", "[0.5, 100.0]");
    let command = "export y.json --dtype E2M1 --round -o y.safetensors";
    directory.assert_output_contains(1, command, &["100.0 does not fit in E2M1"]);
}

#[test]
fn only_the_descriptor_v1_needs_a_dtype() {
    let directory = TestDirectory::new();
    let file = "@narrow-dtypes/mixed.npz";
    let listing = directory.run_json(&format!("ls {file}"));
    assert_eq!(
        collect_field(&listing["objects"], "dtype"),
        json!(["BF16", "E5M2", "V1", "U8"])
    );
    directory.assert_output_contains(2, &format!("show {file} --tensor e4m3"), &["--as"]);
    for name in ["bf16", "e5m2", "e4m3"] {
        let values = directory.read_values(&format!("{file} --tensor {name} --as e4m3"));
        assert_eq!(values, [1.5, -2.0, 0.25, 96.0], "{name}");
    }
    assert_eq!(
        directory.read_values(&format!("{file} --tensor mask --as E4M3")),
        [200.0]
    );
}

#[test]
fn python_2_shapes_are_read() {
    let directory = TestDirectory::new();
    directory.write_file("x.json", "[[1.5, 2.5]]");
    directory.run_successfully("export x.json -o x.npy");
    let mut bytes = directory.read_file("x.npy");
    let shape_offset = find_bytes(&bytes, b"(1, 2");
    bytes[shape_offset + 2..][..2].copy_from_slice(b"L,");
    directory.write_file("old.npy", bytes);
    assert_eq!(directory.read_values("old.npy"), [1.5, 2.5]);
}
