//! `show`, `stats`, `export`, `diff` and `fill`.

use serde_json::{Value, json};

use crate::support::{
    MLP_ARGUMENTS, TestDirectory, collect_field, flatten_floats, parse_json, read_json_fixture,
};

fn assert_statistics_match(name: &str, actual: &Value, expected: &Value) {
    for (field, expected_value) in expected.as_object().unwrap() {
        let actual_value = &actual[field];
        let is_close = match (actual_value.as_f64(), expected_value.as_f64()) {
            (Some(actual), Some(expected)) => (actual - expected).abs() <= 1e-12 * expected.abs(),
            _ => false,
        };
        assert!(
            is_close || actual_value == expected_value,
            "{name}: {field} is {actual_value}, expected {expected_value}"
        );
    }
    let [count, nan_count, infinity_count] =
        ["count", "nan", "inf"].map(|field| actual[field].as_f64().unwrap());
    let binned_count: f64 = flatten_floats(&actual["histogram"]["counts"]).iter().sum();
    assert_eq!(binned_count, count - nan_count - infinity_count);
}

#[test]
fn statistics_and_json_match_numpy_and_the_sdk() {
    let directory = TestDirectory::new();
    let expected = read_json_fixture("bundles/expected/odd-values/stats.json");
    let document = directory.run_json("stats @bundles/odd-values");
    let tensors = document["tensors"].as_array().unwrap();
    assert_eq!(tensors.len(), expected.as_object().unwrap().len());
    for statistics in tensors {
        let name = statistics["name"].as_str().unwrap();
        assert_statistics_match(name, statistics, &expected[name]);

        let tensor = directory.run_json(&format!("show @bundles/odd-values --tensor '{name}'"));
        let file_stem = name.replace('/', "_");
        let values_path = format!("bundles/expected/odd-values/json/{file_stem}.json");
        assert_eq!(tensor["values"], read_json_fixture(&values_path), "{name}");
    }
}

#[test]
fn memory_order_and_endianness_do_not_change_values() {
    let directory = TestDirectory::new();
    for file in ["orders", "orders-compressed"] {
        for name in ["plain", "fortran", "big", "both"] {
            let arguments = format!("@generated/{file}.npz --tensor {name} --slice '-1,::2,1:3'");
            assert_eq!(
                directory.read_values(&arguments),
                [13.0, 14.0, 21.0, 22.0],
                "{file} {name}"
            );
        }
    }
}

#[test]
fn each_dtype_is_decoded_or_rejected() {
    let directory = TestDirectory::new();
    for name in [
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "float64",
        "uint8",
    ] {
        let values =
            directory.read_values(&format!("@generated/kinds.safetensors --tensor {name}"));
        assert_eq!(values, [0.0, 1.0, 2.0, 3.0], "{name}");
    }
    let show_fp8 = "show @generated/kinds.safetensors --tensor ipu";
    assert_eq!(
        directory.run_json(show_fp8)["values"],
        json!([0.0, 0.5, 1.0, null])
    );
    let reinterpreted = directory.run_json(&format!("{show_fp8} --as F152:2 --slice 1"));
    assert_eq!(reinterpreted["values"], 4.0);
    assert_eq!(
        directory.run_json("stats @generated/wide.npy")["tensors"][0]["max"],
        (1u64 << 53) + 1
    );
    directory.assert_output_contains(2, "ls @generated/objects.npy", &["object array", "pickle"]);
}

#[test]
fn export_is_lossless_or_fails() {
    let directory = TestDirectory::new();
    for source in [
        "@bundles/odd-values",
        "@generated/kinds.safetensors",
        "@generated/orders.npz",
    ] {
        for extension in ["npz", "safetensors", "json", "bin"] {
            directory.run_successfully(&format!("export {source} -o out.{extension} --force"));
            let comparison = directory.run_json(&format!("diff out.{extension} {source}"));
            assert_eq!(comparison["equal"], true, "{source} as {extension}");
        }
    }
    directory.assert_output_contains(
        1,
        "export @generated/wide.npy -o wide.bin",
        &["9007199254740993", "S32"],
    );
    directory.assert_output_contains(
        1,
        "export @bundles/tf-dense --tensor kernel --dtype F16 -o half.npz",
        &["--round"],
    );
    assert!(!directory.resolve_path("wide.bin").exists());
    assert!(!directory.resolve_path("half.npz").exists());
    // Large enough to be formatted in parallel.
    directory.run_successfully("fill --shape '{70,3,1000}' -o large.npy");
    directory.run_successfully("export large.npy -o large.json");
    directory.assert_output_contains(0, "diff large.json large.npy", &["1 equal"]);
}

#[test]
fn diff_reports_statuses_and_mismatch_coordinates() {
    let directory = TestDirectory::new();
    directory.write_file(
        "a.json",
        r#"{"same":[null,1],"near":[[1,2],[3,4.004]],"turned":[[1,2]],"left":0}"#,
    );
    directory.write_file(
        "b.json",
        r#"{"same":[null,1],"near":[[1,2],[3,4.0]],"turned":[[1],[2]],"right":0}"#,
    );
    let exact = directory.run_json_with_exit_code(1, "diff a.json b.json");
    assert_eq!(
        collect_field(&exact["tensors"], "status"),
        json!(["different", "shape", "only-b", "only-a", "equal"])
    );
    let tolerant = directory.run_json_with_exit_code(1, "diff a.json b.json --rtol 0.002");
    assert_eq!(tolerant["tensors"][3]["status"], "close");
    directory.assert_output_contains(
        1,
        "diff a.json b.json --tensor near",
        &["near[1,1]: expected 4, actual 4.004"],
    );
    directory.assert_exit_code(2, "diff a.json b.json --rtol -1");
}

#[test]
fn run_directories_compare_by_iteration_despite_sdk_outfeed_gaps() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!(
        "run {MLP_ARGUMENTS} --iterations 3 --ckpt-frequency 2 -o actual"
    ));
    assert_eq!(
        directory.run_json("ls actual/2/probs.bin")["objects"][0]["count"],
        6
    );
    for iteration in [0, 2] {
        directory.copy_fixture(
            &format!("bundles/expected/popart-mlp/run/{iteration}"),
            &format!("sdk/{iteration}"),
        );
    }
    directory.assert_output_contains(0, "diff actual sdk --atol 1e-5", &["drops those"]);
    directory.write_file("sdk/2/ckpt.json", r#"{"infeeds":{"h2d_input":5}}"#);
    directory.assert_output_contains(
        1,
        "diff actual sdk --atol 1e-5",
        &[
            "first difference is in one of iterations 1 to 2",
            "position 2, expected 5",
        ],
    );

    directory.run_successfully("demo --nan --save nan");
    directory.run_successfully("run nan --iterations 9 -o nan-run");
    assert_eq!(
        directory.run_json("stats nan-run")["first_nan_iteration"],
        7
    );
}

#[test]
fn incomparable_data_is_not_reported_as_equal() {
    let directory = TestDirectory::new();
    for (name, positions) in [("actual", [3, 0]), ("sdk", [3, 6]), ("other", [3, 4])] {
        for (iteration, index) in positions.iter().enumerate() {
            directory.write_file(
                &format!("{name}/{iteration}/ckpt.json"),
                format!(r#"{{"infeeds":{{"x":{index}}}}}"#),
            );
        }
    }
    directory.assert_output_contains(0, "diff actual sdk", &["the end of a feed of 6"]);
    directory.assert_exit_code(1, "diff actual other");
    directory.assert_exit_code(1, "diff actual/1 sdk/1");

    for (name, replica_count) in [("whole", 2), ("spliced", 1)] {
        directory.run_successfully(&format!(
            "compile @generated/two-stages.onnx --replicas {replica_count} -o {name}-bundle"
        ));
        directory.run_successfully(&format!(
            "run {name}-bundle @generated/two-stages.npz -o {name}"
        ));
    }
    directory.write_file("spliced/ckpt.json", directory.read_file("whole/ckpt.json"));
    directory.assert_output_contains(1, "diff whole spliced", &["not-comparable", "splices"]);
    directory
        .run_successfully("diff @bundles/faults/unreadable-file @bundles/faults/unreadable-file");
    directory.assert_output_contains(
        1,
        "diff @bundles/faults/unreadable-file @bundles/faults/clean",
        &["vocab.bin"],
    );
}

#[test]
fn fill_is_deterministic_for_a_seed() {
    let directory = TestDirectory::new();
    directory.assert_output_contains(
        0,
        "fill --shape '{ 2, 4 }' --dtype half --pattern binary --seed 42 -o x.json",
        &["exact in F16 up to a length of 2048"],
    );
    assert_eq!(
        parse_json(std::str::from_utf8(&directory.read_file("x.json")).unwrap()),
        json!([[-1.0, 1.0, 1.0, -1.0], [1.0, 1.0, 1.0, 1.0]])
    );
    directory
        .run_successfully("fill @bundles/tf-train/27d90e6c4b1fa833.ipu_bin --count 3 -o all.bin");
    assert_eq!(
        directory.run_json("check @bundles/tf-train/27d90e6c4b1fa833.ipu_bin all.bin")["findings"],
        Value::Array(Vec::new())
    );
    directory.assert_output_contains(2, "fill --shape '{2,-3}' -o y.npy", &["not a shape"]);
}
