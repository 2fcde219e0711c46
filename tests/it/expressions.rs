//! `debug`: expressions, conditional breakpoints, `assert` and `history`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, flatten_floats, get_fixture_path, parse_json};

const CONSTANTS: &str = "b --allow-missing";
const PIPELINE: &str = "b @generated/two-stages.npz --iterations 3";
const SENSOR: &str = "sensor --iterations 10";

fn compile_constants() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @expressions/model.onnx -o b");
    directory
}

fn compile_pipeline() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "compile @generated/two-stages.onnx --train --loss l1 \
         --lr 0.01 --replicas 2 --batches-per-step 3 --pipeline -o b",
    );
    directory
}

fn save_sensor_demo() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --nan --save sensor");
    directory
}

fn flatten_values(value: &Value) -> Vec<&Value> {
    match value.as_array() {
        Some(items) => items.iter().flat_map(flatten_values).collect(),
        None => vec![value],
    }
}

/// Integers and booleans must be equal, and floats equal to within the rounding of `dtype`.
fn matches_numpy(actual: &Value, expected: &str, dtype: &str) -> bool {
    let tolerance = match dtype {
        "F16" => 0.0,
        "F32" => 3e-7,
        "F64" => 1e-14,
        _ => return *actual == parse_json(expected),
    };
    match expected {
        "nan" => actual.is_null(),
        "inf" => *actual == parse_json("1e+9999"),
        "-inf" => *actual == parse_json("-1e+9999"),
        _ => {
            let expected: f64 = expected.parse().unwrap();
            let is_close = |actual: f64| (actual - expected).abs() <= tolerance * expected.abs();
            actual.as_f64().is_some_and(is_close)
        }
    }
}

#[test]
fn results_match_numpy() {
    let lines = fs::read_to_string(get_fixture_path("expressions/cases.jsonl")).unwrap();
    let cases: Vec<Value> = lines.lines().map(parse_json).collect();
    let mut script = String::from("step 2");
    for case in &cases {
        script += &format!(";print {}", case[0].as_str().unwrap());
    }
    let replies = compile_constants().run_debugger_script(CONSTANTS, &script);
    assert_eq!(replies.len(), cases.len() + 1);
    for (case, reply) in cases.iter().zip(&replies[1..]) {
        assert_eq!(reply["dtype"], case[1], "{case}");
        assert_eq!(reply["shape"], case[2], "{case}");
        let actual_values = flatten_values(&reply["values"]);
        let expected_values: Vec<&str> = case[3].as_str().unwrap().split(' ').collect();
        assert_eq!(actual_values.len(), expected_values.len(), "{case}");
        for (actual, expected) in actual_values.into_iter().zip(expected_values) {
            let dtype = case[1].as_str().unwrap();
            assert!(matches_numpy(actual, expected, dtype), "{case}: {reply}");
        }
    }
}

#[test]
fn the_longest_known_name_wins() {
    let cases = [
        ("a/b", 30.0),
        ("a / b", 0.5),
        ("`a`/b", 0.5),
        ("a-b-a", 30.0),
        ("a b + 1", 51.0),
        ("'a b'[0] + \"a\"", 60.0),
        ("'a b[0]'", 50.0),
        ("sum (sum) + sum", 120.0),
        ("2", 70.0),
        ("2 * a", 20.0),
        ("2[0] + max(2) + `2`", 210.0),
        ("batch", 80.0),
        ("batch + `batch`", 80.0),
        ("c[0][0]", 90.0),
        ("d + d:0", 200.0),
        ("`e``f`", 110.0),
        ("not/g", 120.0),
        ("h2d_x+ + 1", 1.0),
        ("h2d_x+1", 1.0),
        ("ABS(-a)", 10.0),
    ];
    let commands = cases.map(|(expression, _)| format!("print {expression}"));
    let script = format!("step 2;{}", commands.join(";"));
    let replies = compile_constants().run_debugger_script(CONSTANTS, &script);
    for ((expression, expected), reply) in cases.iter().zip(&replies[1..]) {
        assert_eq!(
            flatten_floats(&reply["values"]),
            [*expected],
            "{expression}"
        );
    }
}

#[test]
fn errors_point_at_their_column() {
    let directory = compile_constants();
    let nested = format!("{}1{}", "(".repeat(65), ")".repeat(65));
    let negated = format!("{}a", "-".repeat(1000));
    let long = "1+".repeat(2049);
    for (expression, expected) in [
        ("a + * b", "column 5: expected a value, but found '*'"),
        ("a + * b", "\n  a + * b\n      ^"),
        ("a +", "column 4: expected a value, but the expression ends"),
        ("(a", "column 3: expected ')'"),
        ("a[0", "column 4: expected ']'"),
        ("`a", "column 3: expected a closing `"),
        ("a = 1", "column 3: expected an operator, but found '='"),
        ("1 + singel", "column 5: no stream, tensor or op is named"),
        ("1 + singel", "Did you mean 'single'?"),
        ("1 + `重` + 1", "column 5: no stream"),
        (
            "maen(a)",
            "column 1: 'maen' is not a function. Did you mean",
        ),
        ("max(a, b)", "column 8: expected an integer axis"),
        ("1 + max(a, 1)", "column 5: there is no axis 1"),
        ("max(cube[:0])", "column 1: an empty selection"),
        ("single + special", "column 8: the shapes"),
        ("1 + single[3]", "column 11: index 3 is outside axis 0"),
        ("1 < a < 3", "column 7: comparisons cannot be chained"),
        ("uchar + 300", "column 7: 300 does not fit in U8"),
        ("sum(abs(long) * 1000)", "does not fit in S64"),
        ("grad(a)", "column 6: there are no gradients"),
        (&nested, "column 65: the nesting exceeds the limit of 64"),
        (&negated, "column 65: the nesting exceeds the limit of 64"),
        (
            &long,
            "column 4097: the expression exceeds the limit of 4096",
        ),
    ] {
        directory.write_file("script", format!("step 2\nprint {expression}"));
        let command_line = format!("debug {CONSTANTS} --script script");
        directory.assert_output_contains(2, &command_line, &[expected]);
    }
}

#[test]
fn expressions_at_the_limits_are_evaluated() {
    let nested = format!("{}1{}", "abs(".repeat(64), ")".repeat(64));
    let long = format!("{}1", "1+".repeat(2047));
    let script = format!("print {nested};print {long}");
    let replies = compile_constants().run_debugger_script(CONSTANTS, &script);
    assert_eq!(collect_field(&json!(replies), "values"), json!([1, 2048]));
}

#[test]
fn set_broadcasts_an_expression_and_back_undoes_it() {
    let directory = compile_constants();
    let replies = directory.run_debugger_script(
        CONSTANTS,
        "step 2;set cube[0, :2, :3] = single[1] * uchar;print cube[0, :2];\
         set 'a b[0]' -a;print a b;set a 2;print a;back 3;print cube[0, 0]",
    );
    let expected = [-1400.0, -21.0, -1785.0, 3.0, -1400.0, -21.0, -1785.0, 0.0];
    assert_eq!(flatten_floats(&replies[2]["values"]), expected);
    assert_eq!(flatten_floats(&replies[4]["values"]), [-10.0]);
    assert_eq!(flatten_floats(&replies[6]["values"]), [2.0]);
    assert_eq!(flatten_floats(&replies[8]["values"]), [0.0, 1.0, 2.0, 3.0]);
    for (command, exit_code, expected) in [
        ("set a single", 2, "cannot be broadcast"),
        ("set char single", 1, "does not fit in S8"),
        ("set a", 2, "usage: set"),
    ] {
        let command_line = format!("debug {CONSTANTS} -c 'step 2' -c '{command}'");
        directory.assert_output_contains(exit_code, &command_line, &[expected]);
    }
}

#[test]
fn grad_and_watch_read_the_current_values() {
    let replies = compile_pipeline().run_debugger_script(
        PIPELINE,
        "print grad(a) * 2;watch iteration * 10 + batch;step 3;print grad(a);print Gradient___a",
    );
    assert_eq!(replies[0]["values"], Value::Null);
    let expected_watches = json!([["iteration * 10 + batch", "12"]]);
    assert_eq!(replies[2]["watches"], expected_watches);
    assert!(replies[3]["values"].is_array());
    assert_eq!(replies[3], replies[4]);
}

#[test]
fn conditions_select_the_stop() {
    let directory = save_sensor_demo();
    for (trigger, expected_iteration, expected_op) in [
        ("if max(readings) > 100", 7, Value::Null),
        ("if any(isinf(squares))", 7, json!("squares")),
        ("op shares if max(readings) > 100", 7, json!("shares")),
        ("op `shares` IF(iteration == 4)", 4, json!("shares")),
        ("stream h2d_readings if iteration > 2", 3, Value::Null),
        ("iteration 5 if all(readings < 100)", 5, Value::Null),
        ("if iteration == 6", 6, Value::Null),
        // In iteration 0, `shares` has no value yet when `squares` runs.
        ("op squares if not any(isnan(shares))", 1, json!("squares")),
    ] {
        let replies = directory.run_debugger_script(SENSOR, &format!("break {trigger};continue"));
        assert_eq!(replies[1]["reason"], "breakpoint", "{trigger}");
        assert_eq!(replies[1]["iteration"], expected_iteration, "{trigger}");
        assert_eq!(replies[1]["op"], expected_op, "{trigger}");
    }
    let replies = directory.run_debugger_script(
        SENSOR,
        "break iteration 7 if all(readings < 100);continue;\
         break if max(readings) > 100;reverse-continue",
    );
    assert_eq!(replies[1]["reason"], "finished");
    assert_eq!(replies[3]["iteration"], 7);
    assert_eq!(replies[3]["condition"]["operands"][0]["value"], 300.0);
}

#[test]
fn invalid_conditions_are_rejected_before_the_run() {
    let directory = save_sensor_demo();
    for (command, expected) in [
        ("break if squares > 1", "any(...) or all(...)"),
        ("break op shares if squares[9, 0] > 1", "index 9 is outside"),
        ("break nan if iteration > 1", "takes no condition"),
        ("break if", "usage: break if EXPR"),
        ("assert squares > 1", "any(...) or all(...)"),
        ("history squares", "is not a scalar"),
    ] {
        directory.assert_output_contains(2, &format!("debug sensor -c '{command}'"), &[expected]);
    }
}

#[test]
fn a_condition_is_evaluated_on_every_replica_and_after_updates() {
    let directory = compile_pipeline();
    let replies = directory.run_debugger_script(PIPELINE, "step;transfer 3;replica 1;print sum(x)");
    let script = format!("break if sum(x) == {};continue", replies[3]["values"]);
    let replies = directory.run_debugger_script(PIPELINE, &script);
    assert_eq!(replies[1]["condition"]["replica"], 1);
    let replies = directory.run_debugger_script(PIPELINE, "step;break if norm(a) > 0;continue");
    assert_eq!(replies[2]["op"], "Update___a");
}

#[test]
fn a_failed_assertion_prints_its_operands_and_exits_with_1() {
    let directory = save_sensor_demo();
    let assertion = "-c 'assert max(readings) < 100 and not any(isnan(shares))'";
    let command_line = format!("debug {SENSOR} -c 'goto 6' {assertion}");
    directory.assert_output_contains(0, &command_line, &["assertion passed"]);
    directory.assert_output_contains(
        1,
        &format!("debug {SENSOR} -c 'goto 7' {assertion} -c continue {assertion}"),
        &[
            "assertion failed",
            "max(readings) = 300",
            "shares = F16",
            "finished",
        ],
    );
    let reply = directory.run_json_with_exit_code(1, "debug sensor -c 'assert max(shares) < 2'");
    assert_eq!(reply["passed"], false);
    assert_eq!(reply["operands"][0]["expression"], "max(shares)");

    directory.run_successfully("run sensor -o run");
    let command_line = "debug sensor --against run -c 'assert 1 > 2' -c continue";
    directory.assert_exit_code(1, command_line);
}

#[test]
fn history_reads_each_batch_of_a_pipeline_and_keeps_the_position() {
    let directory = compile_pipeline();
    let replies = directory.run_debugger_script(
        PIPELINE,
        "step 2;set a 2;continue;history sum(x);history loss;where",
    );
    assert_eq!(replies[2], replies[5]);
    let points = &replies[3]["points"];
    let expected_iterations = json!([0, 0, 0, 1, 1, 1, 2, 2, 2]);
    assert_eq!(collect_field(points, "iteration"), expected_iterations);
    let expected_batches = json!([0, 1, 2, 0, 1, 2, 0, 1, 2]);
    assert_eq!(collect_field(points, "batch"), expected_batches);

    for (expression, trigger, history) in
        [("sum(x)", "h", &replies[3]), ("loss", "loss", &replies[4])]
    {
        let sample = format!("continue;print {expression};");
        let first_samples = sample.repeat(3);
        let later_samples = sample.repeat(6);
        let script = format!("break op {trigger};{first_samples}step;set a 2;{later_samples}");
        let stepped = directory.run_debugger_script(PIPELINE, &script);
        let expected: Vec<&Value> = stepped
            .iter()
            .filter_map(|reply| reply.get("values"))
            .collect();
        assert_eq!(collect_field(&history["points"], "value"), json!(expected));
    }
}

#[test]
fn history_shows_extremes_and_non_finite_values() {
    let directory = save_sensor_demo();
    directory.assert_output_contains(
        0,
        &format!(
            "debug {SENSOR} -c 'history max(squares)' -c continue \
             -c 'history max(readings)' -c 'history max(squares)'"
        ),
        &[
            "no batch has ended",
            "10 batches, from 0:0 to 9:0",
            "300 │       █\n",
            "max 300 at 7:0",
            "1 non-finite value (!), the first is inf at 7:0",
        ],
    );
    let script = "continue;history anchor_d2h_scores[0,0];history scores[0,0]";
    let replies = directory.run_debugger_script(SENSOR, script);
    assert_eq!(replies[1]["points"], replies[2]["points"]);
}
