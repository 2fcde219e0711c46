//! Tests execution phases: IPUs, errors, copies, memory and values.

use ipuscope::{
    Array, Attribute, Dtype, ErrorKind, Loss, Outline, PlacementRule, Result, TestRunner, Training,
};
use serde_json::json;

use crate::support::{TestDirectory, collect_field};
#[cfg(unix)]
use crate::terminal::Terminal;

/// The `__execution_phase` and the `__ipu_number` of an op.
type Declaration = (Option<i64>, Option<i64>);

/// Builds a chain of products that each read their own weight, with the input added at the end.
fn build_chain(declarations: &[Declaration], phase_count: Option<usize>) -> TestRunner {
    let mut runner = TestRunner::default();
    runner.phases = phase_count;
    let result = runner.build(|model| {
        model.input("x", Dtype::F32, &[2])?;
        let mut input = "x".to_owned();
        for (index, &(phase, ipu)) in declarations.iter().enumerate() {
            let weight = format!("w{index}");
            model.initializer(
                &weight,
                &Array::from_f32(&[2], vec![0.3, index as f32 - 0.7])?,
            );
            let mut attributes = Vec::new();
            if phase_count.is_some() {
                attributes.extend(phase.map(|phase| ("__execution_phase", Attribute::Int(phase))));
                attributes.extend(ipu.map(|ipu| ("__ipu_number", Attribute::Int(ipu))));
            }
            let output = format!("m{index}");
            model.op_with(&output, "Mul", &[&input, &weight], &attributes);
            input = output;
        }
        model.op("y", "Add", &[&input, "m0"]);
        Ok("y")
    });
    result.unwrap();
    runner
}

fn plan_chain(declarations: &[Declaration], phase_count: usize) -> Result<Outline> {
    let mut outline = None;
    let mut runner = build_chain(declarations, Some(phase_count));
    runner.check_graph(|graph| outline = Some(graph.clone()))?;
    Ok(outline.unwrap())
}

#[track_caller]
fn assert_locations(declarations: &[Declaration], phase_count: usize, expected: &[(i64, usize)]) {
    let ops = plan_chain(declarations, phase_count).unwrap().ops;
    let actual: Vec<_> = ops.iter().map(|op| (op.phase.unwrap(), op.ipu.0)).collect();
    assert_eq!(actual[..declarations.len()], *expected);
}

#[test]
fn ops_get_phases_and_ipus() {
    let declared = [(Some(0), None), (Some(1), Some(3)), (Some(2), None)];
    assert_locations(&declared, 3, &[(0, 0), (1, 3), (2, 0)]);
    let raised = [(Some(1), None), (Some(0), None)];
    assert_locations(&raised, 2, &[(1, 1), (1, 1)]);
    let undeclared = [(None, None); 4];
    assert_locations(&undeclared, 2, &[(0, 0), (0, 0), (1, 1), (1, 1)]);
    let only_ipus = [(None, Some(0)), (None, Some(1)), (None, Some(2))];
    assert_locations(&only_ipus, 3, &[(0, 0), (1, 1), (2, 2)]);
    // One phase has no effect.
    assert_eq!(plan_chain(&[(Some(5), None)], 1).unwrap().ipus, 1);
}

#[test]
fn invalid_phases_are_rejected() {
    let cases: [(&[Declaration], PlacementRule); 5] = [
        (&[(Some(2), None)], PlacementRule::PhaseOutOfRange),
        (
            &[(None, Some(1)), (None, Some(0))],
            PlacementRule::PhaseOutOfRange,
        ),
        (&[(Some(0), Some(1))], PlacementRule::PhaseIpuMismatch),
        (
            &[(Some(1), None), (Some(0), Some(0))],
            PlacementRule::PhaseIpuMismatch,
        ),
        (&[(Some(-1), None)], PlacementRule::BadAttribute),
    ];
    for (declarations, rule) in cases {
        let error = plan_chain(declarations, 2).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Placement(rule), "{error}");
    }
}

#[test]
fn training_in_phases_gives_the_values_of_a_plain_run() {
    let mut results = Vec::new();
    for phase_count in [None, Some(2), Some(3), Some(4)] {
        let mut runner = build_chain(&[(None, None); 4], phase_count);
        runner.training = Some(Training {
            loss: Some(Loss::L1),
            momentum: 0.5,
            ..Training::default()
        });
        let inputs = [("x", Array::from_f32(&[2], vec![1.5, -2.0]).unwrap())];
        let mut values = Vec::new();
        for _ in 0..3 {
            runner.run(&inputs, &["y"]).unwrap();
            runner.check_first(|y| values.extend(y.to_f64())).unwrap();
        }
        for name in ["w0", "w1", "w2", "w3"] {
            values.extend(runner.weight(name).unwrap().to_f64());
        }
        results.push(values);
    }
    assert_ne!(results[0][0], results[0][2]);
    assert!(
        results.iter().all(|values| *values == results[0]),
        "{results:?}"
    );
}

#[test]
fn a_copy_between_phases_runs_at_the_end_of_its_source_phase() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    let document = directory.run_json("graph demo/model.onnx --phases 3");
    let exchanges = &document["exchanges"];
    assert_eq!(collect_field(exchanges, "phase"), json!([0, 1]));
    let priorities = collect_field(exchanges, "priority");
    assert_eq!(priorities, json!(["end_of_phase", "end_of_phase"]));
    let plain = directory.run_json("graph demo/model.onnx");
    assert_eq!(plain["exchanges"][0]["priority"], "lowest");
}

#[test]
fn memory_counts_the_weights_of_one_phase() {
    let directory = TestDirectory::new();
    let command = "memory @placement/tied.onnx --tiles 1 --tile-bytes 2000";
    directory.assert_exit_code(1, command);
    let document = directory.run_json(&format!("{command} --phases 2 --ipus 1"));
    assert_eq!(document["ipus"].as_array().unwrap().len(), 1);
    let weight_bytes = collect_field(&document["phases"], "weight_bytes");
    assert_eq!(weight_bytes, json!([1024, 1024]));
}

#[test]
fn a_compiled_bundle_keeps_its_phases() {
    let directory = TestDirectory::new();
    let model = "@placement/chain.onnx --dim batch=2";
    directory.run_successfully(&format!("compile {model} --phases 3 -o bundle"));
    assert_eq!(directory.run_json("graph bundle")["phases"], 3);
    directory.run_successfully("run bundle @placement/inputs.npz -o phased");
    directory.run_successfully(&format!("run {model} @placement/inputs.npz -o plain"));
    assert_eq!(
        directory.read_values("phased --tensor y"),
        directory.read_values("plain --tensor y")
    );
    directory.assert_output_contains(2, "graph bundle --pipeline", &["phases"]);
    directory.assert_output_contains(
        2,
        &format!("graph {model} --phases 2 --ipus 3"),
        &["--ipus"],
    );
}

#[test]
#[cfg(unix)]
fn the_schedule_page_shows_the_phases() {
    let mut terminal = Terminal::spawn_ui(&TestDirectory::new(), "@placement/tied.onnx --phases 2");
    terminal.send_keys_and_wait("6v", "2 phases on 2 IPUs");
    terminal.wait_for_text("75%");
    terminal.assert_clean_exit("q");
}
