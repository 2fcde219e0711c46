//! Comparisons and differences.

use rand_mt::Mt64;

use super::support::*;
use crate::base::progress::Progress;
use crate::tensor::analysis::compare::{Comparison, Tolerance, compare_tensors, subtract_tensors};
use crate::tensor::{Dtype, Scalar};

const SPECIAL_VALUES: [f64; 8] = [
    0.0,
    -0.0,
    f64::NAN,
    f64::INFINITY,
    -f64::INFINITY,
    5e-324,
    1.7e308,
    -1.7e308,
];

fn list_mismatch_indices(comparison: &Comparison) -> Vec<usize> {
    comparison
        .first_mismatches
        .iter()
        .map(|mismatch| mismatch.coordinates[0])
        .collect()
}

/// `dtype` must represent all values exactly.
fn assert_matches_naive_comparison(
    dtype: Dtype,
    actual: &[f64],
    expected: &[f64],
    tolerance: Tolerance,
) {
    let mut reference = Comparison::default();
    let mut mismatch_indices = Vec::new();
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let are_nan = actual.is_nan() && expected.is_nan();
        reference.shared_nan_count += u64::from(are_nan);
        if actual == expected || are_nan {
            continue;
        }
        reference.unequal_count += 1;
        if !actual.is_finite() || !expected.is_finite() {
            mismatch_indices.push(index);
            continue;
        }
        let absolute = (actual - expected).abs();
        let min_magnitude = actual.abs().min(expected.abs());
        let relative = if actual == -expected {
            2.0
        } else {
            absolute / min_magnitude
        };
        reference.max_absolute_error =
            Scalar::Float(reference.max_absolute_error.to_f64().max(absolute));
        reference.max_relative_error = reference.max_relative_error.max(relative);
        if absolute > tolerance.atol && relative > tolerance.rtol {
            mismatch_indices.push(index);
        }
    }
    reference.mismatch_count = mismatch_indices.len() as u64;
    mismatch_indices.truncate(Comparison::MAX_LISTED_MISMATCHES);

    let context = format!("{} values of {dtype}, {tolerance:?}", actual.len());
    let actual = create_f64_tensor(actual).convert_to(dtype, false);
    let expected = create_f64_tensor(expected).convert_to(dtype, false);
    let mut comparison =
        compare_tensors(&actual, &expected, tolerance, &Progress::default()).unwrap();
    assert_eq!(
        list_mismatch_indices(&comparison),
        mismatch_indices,
        "{context}"
    );
    comparison.first_mismatches.clear();
    comparison.metrics = None;
    assert_eq!(
        format!("{comparison:?}"),
        format!("{reference:?}"),
        "{context}"
    );
}

#[test]
fn float_comparisons_match_a_naive_loop() {
    let mut random = Mt64::new(1);
    for length in BLOCK_LENGTHS.into_iter().chain(PARTITION_LENGTHS) {
        let mut close_actual = Vec::new();
        let mut close_expected = Vec::new();
        for _ in 0..length {
            let value = sample_below(&mut random, 999) as f64;
            let relative_error = sample_below(&mut random, 99) as f64 * 1e-7;
            close_actual.push(value * (1.0 + relative_error));
            close_expected.push(value);
        }
        for [rtol, atol] in [[0.0, 0.0], [1e-3, 0.0], [1e-5, 0.01], [3.0, 0.0]] {
            let mut actual = close_actual.clone();
            let mut expected = close_expected.clone();
            for _ in 0..choose_item(&mut random, &[0, 2, 100]) {
                let index = sample_below(&mut random, length);
                actual[index] = choose_item(&mut random, &SPECIAL_VALUES);
                expected[index] = choose_item(&mut random, &SPECIAL_VALUES);
            }
            let tolerance = Tolerance::new(rtol, atol, true).unwrap();
            assert_matches_naive_comparison(Dtype::F64, &actual, &expected, tolerance);
        }
    }
}

#[test]
fn f32_comparisons_match_a_naive_loop_at_every_magnitude() {
    let mut random = Mt64::new(3);
    for scale in [1e-44, 1e-38, 1e-30, 1.0, 3e35] {
        // Later blocks have errors just below and above the maximum of the earlier ones.
        let mut actual = Vec::new();
        let mut expected = Vec::new();
        for _ in 0..20_000 {
            let value = (sample_below(&mut random, 1998) as f32 - 999.0) * scale;
            actual.push(f64::from(value * 1.00001));
            expected.push(f64::from(value));
        }
        for rtol in [0.0, 1.005e-5, 1e-3, 1e300] {
            let tolerance = Tolerance::new(rtol, 0.0, true).unwrap();
            assert_matches_naive_comparison(Dtype::F32, &actual, &expected, tolerance);
        }
    }
}

/// Compares two vectors of `length` values that are equal, except for `pair` at `index`.
fn assert_single_mismatch(dtypes: [Dtype; 2], pair: [i128; 2], length: usize, index: usize) {
    let [actual, expected] = [0, 1].map(|side| {
        let mut values = vec![Scalar::Int(7); length];
        values[index] = Scalar::Int(pair[side]);
        create_tensor(dtypes[side], &values)
    });
    let comparison = compare_tensors(
        &actual,
        &expected,
        Tolerance::default(),
        &Progress::default(),
    )
    .unwrap();
    let error = pair[0] - pair[1];
    let relative_error = error.abs() as f64 / pair[0].abs().min(pair[1].abs()) as f64;
    assert_eq!(list_mismatch_indices(&comparison), [index], "{pair:?}");
    assert_eq!(comparison.mismatch_count, 1, "{pair:?}");
    assert_eq!(comparison.unequal_count, 1, "{pair:?}");
    assert_eq!(
        comparison.max_absolute_error.to_integer(),
        Some(error.abs()),
        "{pair:?}"
    );
    assert_eq!(comparison.max_relative_error, relative_error, "{pair:?}");

    let mut expected_differences = vec![0.0; length];
    expected_differences[index] = error as f64;
    let differences: Vec<f64> = read_elements(&subtract_tensors(&actual, &expected));
    assert!(differences == expected_differences, "{pair:?}");
}

#[test]
fn wide_integer_comparisons_are_exact() {
    let mut random = Mt64::new(2);
    let cases: [([Dtype; 2], [i128; 2]); 8] = [
        ([Dtype::S64, Dtype::S64], [(1 << 62) + 511, (1 << 62) + 513]),
        ([Dtype::S64, Dtype::S64], [(1 << 53) - 1, 2 - (1 << 53)]),
        ([Dtype::S64, Dtype::S64], [i64::MAX.into(), i64::MIN.into()]),
        ([Dtype::U64, Dtype::S64], [u64::MAX.into(), -1]),
        ([Dtype::S32, Dtype::U64], [1, (1 << 63) + 4]),
        ([Dtype::U8, Dtype::S8], [200, -56]),
        ([Dtype::S64, Dtype::F64], [(1 << 53) + 1, 1 << 53]),
        ([Dtype::F32, Dtype::U64], [1 << 64, u64::MAX.into()]),
    ];
    for (dtypes, pair) in cases {
        for length in BLOCK_LENGTHS {
            let random_index = sample_below(&mut random, length);
            let index = choose_item(&mut random, &[length - 1, random_index]);
            assert_single_mismatch(dtypes, pair, length, index);
        }
    }
    let (dtypes, pair) = cases[1];
    assert_single_mismatch(dtypes, pair, PARTITION_LENGTH + 1, PARTITION_LENGTH);
}
