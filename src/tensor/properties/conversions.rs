//! Decoding, and conversions between dtypes.

use rand_mt::Mt64;

use super::support::*;
use crate::tensor::scalar::Precision;
use crate::tensor::{Array, Dtype, Scalar};

#[test]
fn bulk_decoding_matches_scalar_decoding() {
    let mut random = Mt64::new(1);
    for dtype in list_dtypes() {
        for length in [1, 15, 17, 33, 255, 256, 257, 1025] {
            let tensor = create_random_tensor(&mut random, dtype, &[length]);
            for (index, actual) in read_scalars(&tensor).into_iter().enumerate() {
                let expected = tensor.read_scalar(index).unwrap();
                assert!(
                    is_same_value(actual, expected),
                    "{dtype}, {length}, {index}"
                );
            }
        }
    }
}

/// Checks a view of the convertible `candidates`, and then one that ends in an inconvertible one.
fn assert_conversion(
    random: &mut Mt64,
    candidates: &[Scalar],
    source_dtype: Dtype,
    dtype: Dtype,
    precision: Precision,
) {
    let mut valid_pairs = Vec::new();
    let mut invalid_value = None;
    for &candidate in candidates {
        let bytes = &mut [0; 8][..dtype.size()];
        match candidate.encode_checked(dtype, precision, bytes) {
            Ok(()) => valid_pairs.push((candidate, Scalar::decode(dtype, bytes))),
            Err(_) => invalid_value = Some(candidate),
        }
    }
    let length = choose_item(random, &BLOCK_LENGTHS);
    let (mut values, expected_values): (Vec<Scalar>, Vec<Scalar>) = (0..length)
        .map(|_| choose_item(random, &valid_pairs))
        .unzip();
    let is_exact = precision == Precision::Exact;
    let context = format!("{source_dtype} to {dtype}");

    let view = create_tensor(source_dtype, &values).convert_to(dtype, is_exact);
    for (actual, expected) in read_scalars(&view).into_iter().zip(expected_values) {
        assert!(
            is_same_value(actual, expected),
            "{context}: {actual}, expected {expected}"
        );
    }

    if let Some(invalid_value) = invalid_value {
        values[length - 1] = invalid_value;
        let view = create_tensor(source_dtype, &values).convert_to(dtype, is_exact);
        let error = view.write_to(&mut Vec::new()).unwrap_err().to_string();
        assert!(
            error.contains(&format!("[{}]", length - 1)),
            "{context}: {error}"
        );
    }
}

#[test]
fn converted_views_match_scalar_conversions() {
    let mut random = Mt64::new(4);
    for source_dtype in list_dtypes() {
        let random_values = create_random_tensor(&mut random, source_dtype, &[100]);
        let universal_values = create_tensor(source_dtype, &[Scalar::Int(0), Scalar::Int(1)]);
        let candidates = [
            read_scalars(&random_values),
            read_scalars(&universal_values),
        ]
        .concat();
        for dtype in list_dtypes() {
            for precision in [Precision::Rounded, Precision::Exact] {
                assert_conversion(&mut random, &candidates, source_dtype, dtype, precision);
            }
        }
    }
}

#[test]
fn wide_integers_round_once() {
    let mut random = Mt64::new(5);
    for _ in 0..1000 {
        // The value is at most 1 from a tie between two F32 values.
        let tie = (random.next_u64().cast_signed() >> 39 << 39) | 1 << 38;
        let value = tie + choose_item(&mut random, &[-1, 0, 1]);
        let source = create_tensor(Dtype::S64, &[Scalar::Int(value.into())]);
        let actual = source.convert_to(Dtype::F32, false).read_scalar(0).unwrap();
        assert_eq!(actual, Scalar::Float((value as f32).into()), "{value}");
    }
}

#[test]
#[should_panic(expected = "F32 values are not stored as i64")]
fn array_values_of_the_wrong_type_panic() {
    let array = Array::from_f32(&[1], vec![1.0]).unwrap();
    assert_eq!(array.try_values::<i64>(), None);
    array.values::<i64>();
}
