//! Checks closeness, FP8, fills and shapes against the reference vectors.

use serde_json::Value;

use super::analysis::compare::{Tolerance, compare_tensors};
use super::fill::{FillPattern, RandomSource};
use super::fp8::Fp8;
use super::scan::BLOCK_LENGTH;
use super::{Array, Dtype, Scalar, Shape, Tensor, TensorType};
use crate::base::progress::Progress;

const REFERENCE_VECTORS: &str = include_str!("../../tests/fixtures/numerics-vectors.json");

/// Returns the non-empty list at a JSON pointer such as `/closeness/cases`.
pub fn load_cases(pointer: &str) -> Vec<Value> {
    let document: Value = serde_json::from_str(REFERENCE_VECTORS).unwrap();
    let list = document.pointer(pointer).unwrap().as_array().unwrap();
    assert!(!list.is_empty(), "{pointer}");
    list.clone()
}

/// Accepts a JSON number, a Boolean, or a string such as `"nan"`.
pub fn parse_number(value: &Value) -> f64 {
    match value {
        Value::String(text) => text.parse().unwrap(),
        Value::Bool(flag) => f64::from(*flag),
        _ => value.as_f64().unwrap(),
    }
}

pub fn parse_sizes(value: &Value) -> Vec<usize> {
    let items = value.as_array().unwrap();
    items
        .iter()
        .map(|item| parse_number(item) as usize)
        .collect()
}

fn parse_fp8(case: &Value) -> Fp8 {
    let name = format!("{}:{}", case["format"].as_str().unwrap(), case["scale"]);
    let Ok(Dtype::Fp8(fp8)) = name.parse() else {
        panic!("{name} is not an FP8 dtype");
    };
    fp8
}

fn create_f64_tensor(values: Vec<f64>) -> Tensor {
    let ty = TensorType::new(Dtype::F64, Shape::new_unchecked(&[values.len()]));
    Array::new(ty, values).to_tensor()
}

#[test]
fn closeness_matches_the_reference() {
    for case in load_cases("/closeness/cases") {
        let tolerance = Tolerance {
            rtol: parse_number(&case["rtol"]),
            atol: parse_number(&case["atol"]),
            equal_nan: case["equal_nan"] == true,
            accepts_near_zero: true,
            ..Tolerance::default()
        };
        // A block that follows a close block takes the fast path.
        for prefix_length in [0, BLOCK_LENGTH] {
            let mut actual = vec![1.0 + tolerance.rtol / 2.0; prefix_length];
            let mut expected = vec![1.0; prefix_length];
            actual.push(parse_number(&case["actual"]));
            expected.push(parse_number(&case["expected"]));
            let actual = create_f64_tensor(actual);
            let expected = create_f64_tensor(expected);
            let comparison =
                compare_tensors(&actual, &expected, tolerance, &Progress::default()).unwrap();
            assert_eq!(comparison.mismatch_count == 0, case["close"], "{case}");
        }
    }
}

#[test]
fn element_labels_match_the_reference() {
    for case in load_cases("/coordinates/cases") {
        let shape = Shape::new_unchecked(&parse_sizes(&case["shape"]));
        let index = parse_number(&case["index"]) as usize;
        assert_eq!(shape.format_element("t", index), case["text"]);
    }
}

#[test]
fn fp8_decoding_matches_the_reference() {
    for format in ["F143", "F152"] {
        for (code, value) in load_cases(&format!("/fp8_decode/{format}"))
            .iter()
            .enumerate()
        {
            let actual = Scalar::decode(format.parse().unwrap(), &[code as u8]);
            let expected = Scalar::Float(parse_number(value));
            // As text, NaN equals NaN.
            assert_eq!(actual.to_string(), expected.to_string());
        }
    }
}

#[test]
fn fp8_encoding_matches_the_reference() {
    for case in load_cases("/fp8_encode/cases") {
        let fp8 = parse_fp8(&case);
        let value = parse_number(&case["value"]);
        assert_eq!(
            fp8.encode(value, false),
            parse_number(&case["code"]) as u8,
            "{case}"
        );
        assert_eq!(
            fp8.encode(value, true),
            parse_number(&case["code_saturating"]) as u8,
            "{case}"
        );
    }
    for case in load_cases("/fp8_metadata/cases") {
        assert_eq!(parse_fp8(&case).to_metadata_byte(), case["byte"]);
    }
}

#[test]
fn contiguous_integer_ranges_match_the_reference() {
    let limits = [
        ("half", 2048),
        ("float", 16_777_216),
        ("int", 2_147_483_647),
        ("F143", 16),
        ("F152", 8),
    ];
    for (name, expected) in limits {
        let dtype: Dtype = name.parse().unwrap();
        assert_eq!(dtype.get_max_contiguous_integer(), expected, "{name}");
    }
}

#[test]
fn random_fills_match_the_reference() {
    for case in load_cases("/random_fill/cases") {
        let dtype: Dtype = case["type"].as_str().unwrap().parse().unwrap();
        let mut expected = Vec::new();
        for value in case["values"].as_array().unwrap() {
            expected.push(dtype.round_value(parse_number(value)));
        }
        let pattern = match case["fill"].as_str().unwrap() {
            "binary" => FillPattern::Binary,
            "uniform" => FillPattern::Uniform,
            _ => FillPattern::Repeats(parse_number(&case["p"])),
        };
        let bound_keys = if pattern == FillPattern::Binary {
            ["a", "b"]
        } else {
            ["min", "max"]
        };
        let bounds = bound_keys.map(|key| parse_number(&case[key]));
        let ty = TensorType::new(dtype, Shape::new_unchecked(&[expected.len()]));
        let mut random = RandomSource::new(parse_number(&case["seed"]) as u32);
        let tensor = random.generate_tensor(&ty, pattern, bounds.into()).unwrap();
        assert_eq!(tensor.load_array().unwrap().to_f64(), expected, "{case}");
    }
}

fn convert_f64(value: f64, dtype: Dtype, is_exact: bool) -> Option<f64> {
    let view = create_f64_tensor(vec![value]).convert_to(dtype, is_exact);
    view.read_scalar(0).ok().map(Scalar::to_f64)
}

#[test]
fn conversions_round_once() {
    let value_above_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
    let cases = [
        (value_above_tie, Dtype::F16, false, 1.0 + 2f64.powi(-10)),
        (0.1, Dtype::F32, false, 0.1f32.into()),
        (f64::INFINITY, Dtype::F16, true, f64::INFINITY),
        (-7.0, Dtype::S32, true, -7.0),
    ];
    for (value, dtype, is_exact, expected) in cases {
        assert_eq!(convert_f64(value, dtype, is_exact), Some(expected));
    }
}

#[test]
fn lossy_conversions_fail() {
    let cases = [
        (0.1, Dtype::F32, true),
        (65520.0, Dtype::F16, false),
        (1.5, Dtype::S32, false),
        (2f64.powi(31), Dtype::S32, true),
        (2f64.powi(63), Dtype::S64, true),
        (f64::NAN, Dtype::S32, false),
    ];
    for (value, dtype, is_exact) in cases {
        assert_eq!(
            convert_f64(value, dtype, is_exact),
            None,
            "{value} as {dtype}"
        );
    }
}

#[test]
fn shape_parsing_matches_the_reference() {
    for case in load_cases("/shape_option/cases") {
        let result = case["text"].as_str().unwrap().parse::<Shape>();
        // A shape with valid syntax is still rejected if no tensor can be that large.
        if case["ok"] == true
            && parse_sizes(&case["values"])
                .iter()
                .all(|&dim| dim < 1 << 50)
        {
            assert_eq!(result.unwrap()[..], parse_sizes(&case["values"]), "{case}");
        } else {
            assert!(result.is_err(), "{case}");
        }
    }
}
