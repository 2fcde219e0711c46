//! `stats`, `diff` and the JSON reader at the limits of precision and range.

mod f16_conversion;

use serde_json::{Value, json};

use crate::support::TestDirectory;

fn compute_stats(values: &str) -> Value {
    let directory = TestDirectory::new();
    directory.write_file("values.json", values);
    directory.run_json("stats values.json --full")["tensors"][0].take()
}

/// Writes `actual.npy` and `expected.npy`, whose dtypes are inferred from the JSON texts.
fn write_tensor_pair(actual: &str, expected: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    for (name, values) in [("actual", actual), ("expected", expected)] {
        directory.write_file(&format!("{name}.json"), values);
        directory.run_successfully(&format!("export {name}.json -o {name}.npy"));
    }
    directory
}

#[test]
fn stats_are_accurate_for_a_small_spread_around_a_large_mean() {
    for [low, high] in [[0.1, 0.1f64.next_up()], [1e15, 1e15 + 1.0]] {
        let stats = compute_stats(&json!([low, high].repeat(1500)).to_string());
        assert!(
            (low..=high).contains(&stats["mean"].as_f64().unwrap()),
            "{stats}"
        );
        assert_eq!(stats["std"], (high - low) / 2.0);
    }
    assert_eq!(compute_stats("[1e300, 3.0, -1e300]")["mean"], 1.0);
}

#[test]
fn stats_of_wide_integers_are_exact_in_json_and_text() {
    let base = (1u64 << 62) + 511;
    let values = json!([base + 4, base]).to_string();
    let stats = compute_stats(&values);
    assert_eq!(
        [&stats["min"], &stats["mean"], &stats["max"]],
        [base, base + 2, base + 4]
    );
    assert_eq!(stats["std"], 2.0);
    assert_eq!(stats["quantiles"][1], json!([0.25, base + 1]));

    let directory = TestDirectory::new();
    directory.write_file("values.json", values);
    let output = directory.run_successfully("stats values.json --full");
    for value in base..=base + 4 {
        assert!(
            output.contains(&value.to_string()),
            "{value} is not in {output}"
        );
    }
}

#[test]
fn diff_reports_exact_and_overflowing_errors() {
    for (actual, expected, max_abs, max_rel) in [
        (
            "[4611686018427388415]",
            "[4611686018427388417]",
            json!(2),
            json!(2f64.powi(-61)),
        ),
        (
            "[18446744073709551615]",
            "[0]",
            json!(u64::MAX),
            json!("inf"),
        ),
        (
            "[9007199254740993]",
            "[9007199254740992.0]",
            json!(1.0),
            json!(2f64.powi(-53)),
        ),
        ("[1.7e308]", "[-1.7e308]", json!("inf"), json!(2.0)),
        ("[1.0, 5.0]", "[1.0, 0.0]", json!(5.0), json!("inf")),
    ] {
        let directory = write_tensor_pair(actual, expected);
        let document = directory.run_json_with_exit_code(1, "diff actual.npy expected.npy");
        assert_eq!(
            document["tensors"][0]["max_abs"], max_abs,
            "{actual} and {expected}"
        );
        assert_eq!(
            document["tensors"][0]["max_rel"], max_rel,
            "{actual} and {expected}"
        );
    }
}

#[test]
fn diff_prints_wide_integers_in_full() {
    let command = "diff actual.npy expected.npy";
    write_tensor_pair("[18446744073709551615]", "[2]").assert_output_contains(
        1,
        command,
        &["18446744073709551613"],
    );
    let directory = write_tensor_pair("[9007199254740993]", "[9007199254740992.0]");
    directory.assert_output_contains(
        1,
        command,
        &["expected 9.007199254740992e15, actual 9007199254740993, off by +1"],
    );
    directory.assert_output_contains(0, &format!("{command} --atol 1"), &["1 close"]);
}

#[test]
fn json_numbers_are_never_rounded_silently() {
    let directory = TestDirectory::new();
    for (values, number) in [
        ("[9007199254740993, null]", "9007199254740993"),
        ("{\"ids\": [0.5, -9007199254740993]}", "-9007199254740993"),
        ("[-1, 18446744073709551615]", "18446744073709551615"),
        ("[18446744073709551617]", "18446744073709551617"),
        (
            "[1000000000000000000000000000000000000001]",
            "1000000000000000000000000000000000000001",
        ),
        ("[1e400]", "1e400"),
        ("[-1.5e-400]", "-1.5e-400"),
    ] {
        directory.write_file("values.json", values);
        directory.assert_output_contains(2, "stats values.json", &[number, "would be rounded"]);
    }
    directory.write_file(
        "values.json",
        "[9007199254740994, 340282366920938463463374607431768211456, 0e-400, 1e999]",
    );
    assert_eq!(
        directory.run_json("show values.json")["values"],
        json!([9007199254740994.0, 2f64.powi(128), 0.0, "inf"])
    );
}

#[test]
fn json_objects_accept_python_non_finite_tokens() {
    let directory = TestDirectory::new();
    directory.write_file(
        "metrics.json",
        r#"{"\"NaN\" é Infinity": [1.5, NaN, Infinity, -Infinity], "NaN": NaN}"#,
    );
    assert_eq!(
        directory.run_json("show metrics.json --tensor NaN")["values"],
        Value::Null
    );
    let document = directory.run_json(r#"show metrics.json --tensor '"NaN" é Infinity'"#);
    assert_eq!(document["values"], json!([1.5, null, "inf", "-inf"]));
    directory.write_file("metrics.json", r#"{"loss": [NaNa]}"#);
    directory.assert_output_contains(2, "stats metrics.json", &["not valid JSON"]);
}

#[test]
fn transposes_with_a_partial_tile_keep_every_value() {
    let directory = TestDirectory::new();
    let rows: Vec<[i32; 3]> = (0..2049)
        .map(|row| [3 * row, 3 * row + 1, 3 * row + 2])
        .collect();
    directory.write_file("matrix.json", json!(rows).to_string());
    directory.run_successfully("export matrix.json --transpose matrix -o transposed.npy");
    let columns = [0, 1, 2].map(|column| rows.iter().map(|row| row[column]).collect::<Vec<_>>());
    assert_eq!(
        directory.run_json("show transposed.npy")["values"],
        json!(columns)
    );
}
