//! Counts, extrema, means and standard deviations.

use rand_mt::Mt64;

use super::support::*;
use crate::base::progress::Progress;
use crate::tensor::analysis::stats::Stats;
use crate::tensor::{Dtype, Scalar, Tensor};

fn compute_tensor_stats(tensor: &Tensor) -> Stats {
    tensor.compute_stats(&Progress::default()).unwrap()
}

#[track_caller]
fn assert_close(actual: f64, expected: f64, context: &str) {
    let tolerance = (1e-11 * expected.abs()).max(f64::from_bits(1));
    assert!(
        (actual - expected).abs() <= tolerance,
        "{context}: {actual:e}, expected {expected:e}"
    );
}

fn compute_reference_mean(values: &[i128]) -> f64 {
    values.iter().sum::<i128>() as f64 / values.len() as f64
}

/// Computes the population standard deviation of small integers from exact sums.
fn compute_reference_std(values: &[i128]) -> f64 {
    let count = values.len() as i128;
    let sum: i128 = values.iter().sum();
    let square_sum: i128 = values.iter().map(|value| value * value).sum();
    ((count * square_sum - sum * sum) as f64).sqrt() / count as f64
}

fn sample_offsets(random: &mut Mt64, length: usize, bound: usize) -> Vec<i128> {
    (0..length)
        .map(|_| sample_below(random, bound) as i128)
        .collect()
}

fn count_matches(values: &[f64], predicate: fn(f64) -> bool) -> u64 {
    values.iter().filter(|&&value| predicate(value)).count() as u64
}

#[test]
fn statistics_of_every_dtype_match_naive_loops() {
    let mut random = Mt64::new(1);
    for (dtype, length) in list_vector_cases(&BLOCK_LENGTHS) {
        let tensor = create_random_tensor(&mut random, dtype, &[length]);
        let context = &tensor.get_type().to_string();
        let stats = compute_tensor_stats(&tensor);
        let floats: Vec<f64> = read_elements(&tensor);
        assert_eq!(
            stats.nan_count,
            count_matches(&floats, f64::is_nan),
            "{context}"
        );
        assert_eq!(
            stats.infinite_count,
            count_matches(&floats, f64::is_infinite),
            "{context}"
        );
        assert_eq!(
            stats.zero_count,
            count_matches(&floats, |value| value == 0.0),
            "{context}"
        );

        let mut scalars = read_scalars(&tensor);
        scalars.retain(|value| value.to_f64().is_finite());
        if scalars.is_empty() {
            assert_eq!([stats.min, stats.max, stats.mean], [None; 3], "{context}");
            continue;
        }
        let min = scalars.iter().copied().min_by(Scalar::total_cmp).unwrap();
        let max = scalars.iter().copied().max_by(Scalar::total_cmp).unwrap();
        assert!(is_same_value(stats.min.unwrap(), min), "{context}");
        assert!(is_same_value(stats.max.unwrap(), max), "{context}");

        // Scaling keeps the naive sums from overflowing.
        let scale = max.to_f64().max(-min.to_f64()).max(f64::MIN_POSITIVE);
        let scaled: Vec<f64> = scalars.iter().map(|value| value.to_f64() / scale).collect();
        let count = scaled.len() as f64;
        let mean = scaled.iter().sum::<f64>() / count;
        let variance = scaled
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>()
            / count;
        assert!(
            (stats.mean.unwrap().to_f64() / scale - mean).abs() < 1e-11,
            "{context}"
        );
        assert_close(stats.std.unwrap(), variance.sqrt() * scale, context);
    }
}

#[test]
fn deviations_of_a_few_ulps_are_accurate_at_every_magnitude() {
    let mut random = Mt64::new(2);
    let bases = [
        0f64,
        1e-310,
        f64::MIN_POSITIVE,
        1e-200,
        1e-120,
        0.1,
        1e15,
        1e119,
        1e200,
        1e300,
        1.797e308,
    ];
    for base in bases {
        let ulp = base.next_up() - base;
        let mut lengths = BLOCK_LENGTHS.to_vec();
        // These bases have scaled and unscaled variances, which both must merge across partitions.
        if [1e-200, 0.1, 1e300].contains(&base) {
            lengths.push(PARTITION_LENGTH + 1);
        }
        for length in lengths {
            let bound = choose_item(&mut random, &[2, 5, 1000]);
            let mut offsets = sample_offsets(&mut random, length, bound);
            if length % 2 == 1 {
                // Sorting makes the means of the blocks differ.
                offsets.sort_unstable();
            }
            let sign = choose_item(&mut random, &[1.0, -1.0]);
            let values: Vec<f64> = offsets
                .iter()
                .map(|&offset| sign * (base + offset as f64 * ulp))
                .collect();
            let stats = compute_tensor_stats(&create_f64_tensor(&values));
            let context = &format!("{length} values near {base:e}");
            let mean_offset = (sign * stats.mean.unwrap().to_f64() - base) / ulp;
            let mean_error = (mean_offset - compute_reference_mean(&offsets)).abs();
            assert!(mean_error <= 0.5, "{context}: {mean_error} ulps");
            assert_close(
                stats.std.unwrap(),
                compute_reference_std(&offsets) * ulp,
                context,
            );
        }
    }
}

/// Appends the negation of all but the first of `values`, and checks the mean of the result.
#[track_caller]
fn assert_exact_cancellation(dtype: Dtype, values: &[f64]) {
    let mut scalars: Vec<Scalar> = values.iter().copied().map(Scalar::Float).collect();
    scalars.extend(values[1..].iter().map(|value| Scalar::Float(-value)));
    let stats = compute_tensor_stats(&create_tensor(dtype, &scalars));
    let expected = Scalar::Float(values[0] / scalars.len() as f64);
    assert_eq!(stats.mean, Some(expected), "{dtype}, {}", values.len());
}

#[test]
fn the_mean_is_exact_under_cancellation() {
    let mut random = Mt64::new(3);
    for dtype in [Dtype::F64, Dtype::F32, Dtype::BF16, Dtype::F16] {
        for length in BLOCK_LENGTHS.into_iter().chain([PARTITION_LENGTH * 5 / 8]) {
            let tensor = create_random_tensor(&mut random, dtype, &[length + 8]);
            assert_exact_cancellation(dtype, &read_finite_floats(&tensor));
        }
    }
}

#[test]
fn the_f32_mean_is_exact_for_every_ratio_of_magnitudes() {
    for exponent in 0..40 {
        let mut values = vec![f64::from(2f32.next_down()); 1024];
        values[0] = f64::from(1f32.next_up()) / 2f64.powi(exponent);
        values[1] = -0.0;
        assert_exact_cancellation(Dtype::F32, &values);
    }
}

#[test]
fn f32_zeros_of_both_signs_are_counted() {
    let pattern = [0.0, -0.0, f64::from(f32::from_bits(1)), f64::NAN, -1.0].map(Scalar::Float);
    let stats = compute_tensor_stats(&create_tensor(Dtype::F32, &pattern.repeat(500)));
    assert_eq!(stats.zero_count, 1000);
}

#[test]
fn the_largest_floats_do_not_overflow() {
    for length in [2, 1024, 2050] {
        let mut values = vec![f64::MAX; length];
        let stats = compute_tensor_stats(&create_f64_tensor(&values));
        assert_eq!(stats.mean, Some(Scalar::Float(f64::MAX)));
        assert_eq!(stats.std, Some(0.0));

        values[length / 2..].fill(-f64::MAX);
        let stats = compute_tensor_stats(&create_f64_tensor(&values));
        assert_eq!(stats.mean, Some(Scalar::Float(0.0)));
        assert_close(stats.std.unwrap(), f64::MAX, "both signs");
    }
}

/// Checks the statistics and the quantiles of `base` plus each of `offsets`.
fn assert_wide_integer_stats(dtype: Dtype, base: i128, mut offsets: Vec<i128>) {
    let values: Vec<Scalar> = offsets
        .iter()
        .map(|offset| Scalar::Int(base + offset))
        .collect();
    let tensor = create_tensor(dtype, &values);
    let context = &format!("{} values from {base}", values.len());
    let assert_nearest = |actual: Scalar, expected_offset: f64| {
        let actual_offset = (actual.to_integer().unwrap() - base) as f64;
        assert!(
            (actual_offset - expected_offset).abs() < 0.501,
            "{context}: {actual}"
        );
    };
    offsets.sort_unstable();
    let last_index = offsets.len() - 1;
    let stats = compute_tensor_stats(&tensor);
    assert_eq!(stats.min, Some(Scalar::Int(base + offsets[0])), "{context}");
    assert_eq!(
        stats.max,
        Some(Scalar::Int(base + offsets[last_index])),
        "{context}"
    );
    assert_nearest(stats.mean.unwrap(), compute_reference_mean(&offsets));
    assert_close(stats.std.unwrap(), compute_reference_std(&offsets), context);
    for (fraction, actual) in tensor
        .compute_profile(&Progress::default())
        .unwrap()
        .quantiles
    {
        let position = fraction * last_index as f64;
        let low = offsets[position.floor() as usize] as f64;
        let high = offsets[position.ceil() as usize] as f64;
        assert_nearest(actual, low + (high - low) * position.fract());
    }
}

#[test]
fn wide_integer_statistics_are_exact() {
    let mut random = Mt64::new(4);
    let cases = [
        (Dtype::S64, 1 << 53),
        (Dtype::S64, (1 << 62) + 511),
        (Dtype::S64, i64::MIN.into()),
        (Dtype::S64, -(1 << 60) - 2),
        (Dtype::U64, (1 << 63) - 2),
        (Dtype::U64, i128::from(u64::MAX) - 5000),
    ];
    for (dtype, base) in cases {
        for length in [1, 2, 101, 1023, 1024, 1025] {
            let bound = choose_item(&mut random, &[5, 5000]);
            assert_wide_integer_stats(dtype, base, sample_offsets(&mut random, length, bound));
        }
    }
    let offsets = sample_offsets(&mut random, PARTITION_LENGTH + 1, 5000);
    assert_wide_integer_stats(Dtype::U64, (1 << 63) - 2, offsets);
}
