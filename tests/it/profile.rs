//! `profile`. Its times are checked only for consistency with each other.

use serde_json::Value;

use crate::support::TestDirectory;

fn sum_field(rows: &Value, field: &str) -> f64 {
    let rows = rows.as_array().unwrap();
    rows.iter().map(|row| row[field].as_f64().unwrap()).sum()
}

#[test]
fn json_totals_equal_the_sums_over_ops_and_over_op_types() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    let profile = directory.run_json("profile demo --iterations 2");
    assert_eq!(profile["iterations"], 2);
    for field in ["seconds", "flops", "bytes"] {
        let total = profile["total"][field].as_f64().unwrap();
        assert!(total > 0.0, "{field}");
        for table in ["ops", "op_types"] {
            let difference = sum_field(&profile[table], field) - total;
            assert!(difference.abs() <= 1e-9 * total, "{field} of {table}");
        }
    }
    let ops = profile["ops"].as_array().unwrap();
    assert_eq!(sum_field(&profile["op_types"], "count"), ops.len() as f64);
    assert!(ops.is_sorted_by(|a, b| a["seconds"].as_f64() >= b["seconds"].as_f64()));
}

#[test]
fn counts_cover_all_batches_of_an_iteration() {
    let directory = TestDirectory::new();
    let model = "@bundles/models/popart-mlp.onnx";
    let mut flop_counts = Vec::new();
    for batch_count in [1, 3] {
        directory.run_successfully(&format!(
            "compile {model} --batches-per-step {batch_count} -o b{batch_count}"
        ));
        let profile = directory.run_json(&format!("profile b{batch_count} --allow-missing"));
        assert_eq!(profile["iterations"], 5);
        assert_eq!(profile["ops"][0]["runs"], batch_count);
        flop_counts.push(profile["total"]["flops"].as_u64().unwrap());
    }
    assert_eq!(flop_counts[1], 3 * flop_counts[0]);
}

#[test]
fn text_labels_the_time_as_the_hosts() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    let expected = ["host CPU time, not IPU time", "op type", "FLOP/s"];
    directory.assert_output_contains(0, "profile demo --top 3", &expected);
}

#[test]
fn bundle_without_a_model_is_rejected() {
    let command_line = "profile @bundles/popart-mlp --batches-per-step 3";
    TestDirectory::new().assert_output_contains(2, command_line, &["no ops to time", "--model"]);
}
