//! The F16 overflow modes through the binary: defaults, counts, stops and the resume command.

use serde_json::Value;

use crate::compute::make_executable_opaque;
use crate::support::onnx_encoder::{Attribute, Graph};
use crate::support::{TestDirectory, flatten_floats};
use crate::terminal::Terminal;

const MODES: [&str; 3] = ["infinity", "saturate", "nan"];
const F16_CODE: i64 = 10;
const F32_CODE: i64 = 1;
const MODEL_ARGUMENTS: &str = "model.onnx x.json";

/// Writes a model that runs `nodes` from the F16 tensor `half` to `result`. The second of the three
/// elements of its input is `[2, 300]`.
fn write_model(nodes: &str, edit: impl FnOnce(Graph) -> Graph) -> TestDirectory {
    let graph = Graph::parse(&format!("half Cast x; {nodes}; y Cast result"))
        .with_attribute("half", "to", Attribute::Int(F16_CODE))
        .with_attribute("y", "to", Attribute::Int(F32_CODE));
    let directory = TestDirectory::new();
    directory.write_file("model.onnx", edit(graph).encode_model());
    directory.write_file("x.json", "[[1, 2], [2, 300], [3, 1]]");
    directory
}

fn write_square_model() -> TestDirectory {
    write_model("result Mul half half", |graph| graph)
}

/// Returns the report of a run that `--fail-on nan` stops.
fn run_until_overflow(directory: &TestDirectory, mode: &str) -> Value {
    let run = format!("run {MODEL_ARGUMENTS} --iterations 3 --fail-on nan --f16-overflow {mode}");
    let report = directory.run_json_with_exit_code(1, &run);
    assert_eq!(report["iteration"], 1, "{report}");
    assert_eq!(report["f16_overflow"], mode);
    assert_eq!(report["nan"]["f16_overflow"], true);
    assert_eq!(report["nan"]["coordinates"][0], 1);
    report
}

#[test]
fn sdk_bundle_saturates_by_default_and_other_models_do_not() {
    let directory = write_square_model();
    let options = "--iterations 3 --batches-per-step 1";
    directory.run_successfully("compile model.onnx -o bundle");
    for arguments in [MODEL_ARGUMENTS, "bundle x.json"] {
        let expected = ["F16 overflow: infinity; 1 value overflowed"];
        directory.assert_output_contains(0, &format!("run {arguments} {options}"), &expected);
    }
    make_executable_opaque(&directory, "bundle");
    let run = format!("run bundle x.json --model model.onnx {options} --print-output");
    directory.assert_output_contains(0, &run, &["F16 overflow: saturate; 1 value saturated"]);
    let summary = directory.run_json(&run);
    assert_eq!(summary["saturated"], 1);
    let values = flatten_floats(&summary["outputs"][1]["values"]);
    assert_eq!(values, [4.0, 65504.0]);

    let summary = directory.run_json(&format!("{run} --f16-overflow NaN"));
    assert_eq!(summary["f16_overflow"], "nan");
    assert_eq!(summary["overflowed"], 1);
    assert_eq!(summary["saturated"], 0);
    let invalid_run = format!("{run} --f16-overflow wrap");
    directory.assert_output_contains(2, &invalid_run, &["infinity, saturate and nan"]);
}

#[test]
fn fail_on_nan_stops_at_the_overflow_in_every_mode() {
    let directory = write_square_model();
    for mode in MODES {
        let report = run_until_overflow(&directory, mode);
        assert_eq!(report["op"], "result");
        assert_eq!(report["nan"]["unrounded"], 90000.0);
    }
    directory.assert_output_contains(
        1,
        &format!("run {MODEL_ARGUMENTS} --iterations 3 --fail-on nan --f16-overflow saturate"),
        &[
            "F16 overflow: MAIN_SEQUENCE, iteration 1",
            "(1 saturated in all): F16 overflow: the result was 90000",
            "input half[1] = 300",
        ],
    );
}

#[test]
fn overflow_beyond_f32_stops_the_run_in_every_mode() {
    let directory = write_model("result Exp half", |graph| graph);
    for mode in MODES {
        let report = run_until_overflow(&directory, mode);
        assert_eq!(report["op"], "result");
        assert_eq!(report["nan"]["unrounded"], Value::Null);
    }
}

#[test]
fn overflow_that_a_branch_hides_is_counted_and_located() {
    let directory = write_model("sum ReduceSum x; flag Cast sum; result If flag", |graph| {
        let branch = Graph::parse_branch("square Mul half half; bounded Tanh square");
        graph
            .with_attribute("flag", "to", Attribute::Int(9))
            .with_attribute("result", "then_branch", branch)
            .with_attribute("result", "else_branch", Graph::parse_branch("z Neg half"))
    });
    for mode in MODES {
        let report = run_until_overflow(&directory, mode);
        assert_eq!(report["op"], "result");
        assert_eq!(report["overflowed"], 1);
        assert_eq!(report["nan"]["subgraphs"][0]["op"], "square");
    }
}

#[test]
fn breakpoint_and_count_are_exact_after_goto_and_reverse_moves() {
    let directory = write_square_model();
    for mode in MODES {
        let replies = directory.run_debugger_script(
            &format!("{MODEL_ARGUMENTS} --iterations 9 --f16-overflow {mode}"),
            "goto 3;break nan;continue;continue;reverse-continue;reverse-continue;restart",
        );
        for (reply, (iteration, count)) in replies[2..].iter().zip([(4, 2), (7, 3), (4, 2), (1, 1)])
        {
            assert_eq!(reply["reason"], "nan", "{mode}: {reply}");
            assert_eq!(reply["op"], "result", "{mode}: {reply}");
            assert_eq!(reply["iteration"], iteration);
            assert_eq!(reply["overflowed"], count);
        }
        assert_eq!(replies[6]["overflowed"], 0);
    }
}

#[test]
fn engine_tab_shows_the_mode_and_the_stop() {
    let directory = write_square_model();
    let arguments = format!(
        "{MODEL_ARGUMENTS} --iterations 3 --f16-overflow saturate -c 'break nan' -c continue"
    );
    let mut terminal = Terminal::spawn_ui(&directory, &arguments);
    terminal.wait_for_text("1 saturated in all");
    terminal.wait_for_text("F16 saturate");
    terminal.assert_clean_exit("q");
}

#[test]
fn compare_and_case_files_apply_the_mode() {
    let directory = write_square_model();
    let compare = "compare model.onnx model.onnx --data x.json --batches 2 --f16-overflow saturate";
    let report = directory.run_json(compare);
    assert_eq!(report["f16_overflow"], "saturate");
    assert_eq!(report["outputs"][0]["inf"], 0);

    directory.write_file("y.json", "[[1, 4], [4, 65504], [9, 1]]");
    let case = "model = 'model.onnx'\ninputs = 'x.json'\nexpected = 'y.json'\n";
    directory.write_file("case.toml", case);
    directory.assert_exit_code(1, "test case.toml");
    directory.write_file("case.toml", format!("{case}f16_overflow = 'saturate'"));
    directory.assert_output_contains(0, "test case.toml", &["1 F16 value saturated"]);
    let replicated_case = format!("{case}f16_overflow = 'saturate'\nreplicas = 3\ntarget = 'bow'");
    directory.write_file("case.toml", replicated_case);
    directory.assert_exit_code(0, "test case.toml");
}

#[test]
fn exact_comparison_of_a_long_f16_product_gets_a_warning() {
    for (length, tolerance, has_warning) in [
        (20_480, "", false),
        (20_482, "", true),
        (20_482, "rtol = 0.1", false),
    ] {
        let nodes = "signs Cast w; dot MatMul signs signs; result Add half dot";
        let directory = write_model(nodes, |graph| {
            let mut weights = vec![0.0; length];
            weights[0] = 1.0;
            graph
                .with_weight("w", &weights)
                .with_attribute("signs", "to", Attribute::Int(F16_CODE))
        });
        directory.write_file("y.json", "[[2, 3], [3, 301], [4, 2]]");
        let case = "model = 'model.onnx'\ninputs = 'x.json'\nexpected = 'y.json'\n";
        directory.write_file("case.toml", format!("{case}{tolerance}"));
        let output = directory.run_successfully("test case.toml");
        let warning = "warning: op 'dot' (MatMul) sums 20482 products per output";
        assert_eq!(output.contains("warning"), has_warning, "{output}");
        assert_eq!(output.contains(warning), has_warning, "{output}");
    }
}
