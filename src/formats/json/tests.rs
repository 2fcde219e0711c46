//! Tests of parsing and writing JSON arrays.

use super::array::parse_tensor;
use super::write::write_tensor;

fn format_tensor(source: &str) -> String {
    let mut output = Vec::new();
    write_tensor(&parse_tensor(source).unwrap(), &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

#[test]
fn round_trip_preserves_values_and_infers_types() {
    for (source, expected_type) in [
        ("[[1,2],[3,4]]", "S32 [2, 2]"),
        ("[null,1e+9999,-0.0,0.5]", "F32 [4]"),
        ("0.1", "F64 []"),
        ("[[],[]]", "F32 [2, 0]"),
        ("[9007199254740993]", "S64 [1]"),
        ("[true,false]", "BOOL [2]"),
    ] {
        assert_eq!(
            parse_tensor(source).unwrap().get_type().to_string(),
            expected_type
        );
        assert_eq!(format_tensor(source), source);
    }
    assert_eq!(
        format_tensor(" [ NaN ,\r\n-Infinity, 1 ]\n"),
        "[null,-1e+9999,1.0]"
    );
}

#[test]
fn malformed_and_ragged_arrays_are_rejected() {
    for source in [
        "",
        "[1,[2]]",
        "[[1],2]",
        "[[1],[2,3]]",
        "[[],1]",
        "[1,[]]",
        "[1,]",
        "[1 2]",
        "[1]]",
        "[1",
        "[\"a\"]",
        "1,2",
        "[,]",
    ] {
        assert!(parse_tensor(source).is_err(), "{source}");
    }
}
