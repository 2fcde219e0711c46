//! `backtrace`: from a stop or a name to the element that caused it.

use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, flatten_floats};

const SPIKE: &str = "spike --iterations 60";
const SENSOR: &str = "sensor --iterations 10";

fn save_demos() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --spike --save spike");
    directory.run_successfully("demo --nan --save sensor");
    directory
}

/// Returns the reply to the last of `commands`.
fn run_backtrace(directory: &TestDirectory, bundle: &str, commands: &str) -> Value {
    directory
        .run_debugger_script(bundle, commands)
        .pop()
        .unwrap()
}

#[track_caller]
fn assert_feed_origin(reply: &Value, tensor: &str, element: u64, coordinates: [usize; 2]) {
    let frame = reply["frames"].as_array().unwrap().last().unwrap();
    assert_eq!(reply["origin"], "feed", "{reply}");
    assert_eq!(frame["tensor"], tensor, "{reply}");
    assert_eq!(frame["element"], element, "{reply}");
    assert_eq!(frame["coordinates"], json!(coordinates), "{reply}");
}

#[test]
fn nan_stop_leads_to_the_reading_that_overflowed() {
    let directory = save_demos();
    let reply = run_backtrace(&directory, SENSOR, "break nan;continue;continue;backtrace");
    let frames = &reply["frames"];
    assert_eq!(
        collect_field(frames, "tensor"),
        json!(["shares", "squares", "readings"])
    );
    assert_eq!(
        collect_field(frames, "op"),
        json!(["shares", "squares", null])
    );
    assert_eq!(collect_field(frames, "value"), json!([null, "inf", 300.0]));
    assert_feed_origin(&reply, "readings", 7, [2, 5]);
}

#[test]
fn loss_spike_leads_to_the_bad_feature() {
    let directory = save_demos();
    for commands in [
        "break if loss > 2;continue;backtrace",
        "break iteration 41 if loss > 2;continue;backtrace",
        "goto 41;backtrace loss",
        "goto 41;backtrace error[5,0]",
        "goto 41;backtrace anchor_d2h_loss",
        // The features of iteration 42 have replaced those that the loss was computed from.
        "goto 41;op;backtrace loss",
    ] {
        let reply = run_backtrace(&directory, SPIKE, commands);
        assert_feed_origin(&reply, "features", 41, [5, 1]);
    }
}

#[test]
fn backtrace_does_not_move_the_debugger() {
    let replies = save_demos().run_debugger_script(SPIKE, "goto 41;where;backtrace loss;where");
    assert_eq!(replies[1], replies[3]);
}

#[test]
fn divergence_leads_to_the_changed_weight() {
    let directory = save_demos();
    directory.run_successfully("run spike --iterations 1 -o run");
    let output = directory.assert_exit_code(
        1,
        "debug spike --against run -c step -c 'set output/kernel 1000' -c continue -c backtrace",
    );
    let last_line = output.stdout.lines().last().unwrap();
    assert!(last_line.contains("output/kernel["), "{last_line}");
    assert!(last_line.ends_with("1000  changed by set"), "{last_line}");
}

#[test]
fn value_that_was_set_is_not_traced_to_its_producer() {
    let commands = "break op hidden;continue;set hidden[2,3] 1e6;op;backtrace relu";
    let reply = run_backtrace(&save_demos(), SPIKE, commands);
    assert_eq!(reply["origin"], "edit");
    assert_eq!(
        collect_field(&reply["frames"], "tensor"),
        json!(["relu", "hidden"])
    );
    assert_eq!(reply["frames"][1]["coordinates"], json!([2, 3]));
}

#[test]
fn arguments_without_an_element_are_rejected() {
    let directory = save_demos();
    for (commands, expected) in [
        ("-c backtrace", "the current stop has no value"),
        ("-c 'backtrace loss'", "'loss' has no value"),
        ("-c 'goto 1' -c 'backtrace loss + 1'", "computed expression"),
        ("-c 'goto 1' -c 'backtrace error[0:0]'", "has no elements"),
    ] {
        directory.assert_output_contains(2, &format!("debug {SPIKE} {commands}"), &[expected]);
    }
}

/// The spike demo's model on two IPUs, with four batches per iteration. Element 41 is batch 10:1.
fn compile_spike_pipeline() -> TestDirectory {
    let directory = save_demos();
    directory.run_successfully("compile spike/model.onnx -o pipe --pipeline --batches-per-step 4");
    directory.write_file("pipe/dataset.bin", directory.read_file("spike/dataset.bin"));
    directory
}

#[test]
fn a_pipeline_is_read_in_the_batch_of_the_stop() {
    let directory = compile_spike_pipeline();
    let bundle = "pipe --iterations 20";
    for commands in [
        "break op prediction if max(features) > 100;continue;backtrace",
        "goto 10:1;backtrace features",
    ] {
        let reply = run_backtrace(&directory, bundle, commands);
        assert_feed_origin(&reply, "features", 41, [5, 1]);
    }
    let commands = "goto 10:1;print features[5,1];print max(features);assert max(features) == 250";
    let replies = directory.run_debugger_script(bundle, commands);
    assert_eq!(flatten_floats(&replies[1]["values"]), [250.0]);
    assert_eq!(flatten_floats(&replies[2]["values"]), [250.0]);
    assert_eq!(replies[3]["passed"], true);
}

#[test]
fn a_condition_combines_tensors_of_one_batch() {
    let directory = save_demos();
    let commands = "break if any(relu < hidden);continue";
    let replies = directory.run_debugger_script(SPIKE, commands);
    assert_eq!(replies[1]["reason"], "finished");
    let commands = "break if max(relu + hidden) > 100;continue";
    let replies = directory.run_debugger_script(SPIKE, commands);
    assert_eq!(replies[1]["iteration"], 41);
    assert_eq!(replies[1]["op"], "relu");
}

#[test]
fn a_condition_on_an_extremum_starts_at_that_element() {
    let directory = save_demos();
    let commands = "break if min(features) < 0 and iteration == 41;continue;backtrace";
    let replies = directory.run_debugger_script(SPIKE, commands);
    let minimum = replies[1]["condition"]["operands"][0]["value"]
        .as_f64()
        .unwrap();
    let start = replies[2]["frames"][0]["value"].as_f64().unwrap();
    assert!(
        minimum < 0.0 && (start - minimum).abs() < 1e-6,
        "{start} {minimum}"
    );
}

#[test]
fn a_weight_that_was_set_has_the_origin_edit() {
    let directory = save_demos();
    for (index, expected) in [("[0,0]", "edit"), ("[0,1]", "weight")] {
        let commands = format!("goto 3;set hidden/kernel[0,0] 2;backtrace hidden/kernel{index}");
        let reply = run_backtrace(&directory, SPIKE, &commands);
        assert_eq!(reply["origin"], expected, "{reply}");
    }
}

#[test]
fn a_diverged_weight_is_the_start() {
    let directory = compile_spike_pipeline();
    directory.run_successfully("run pipe --iterations 2 -o reference");
    directory.assert_output_contains(
        1,
        "debug pipe --iterations 2 --against reference -c 'goto 0:3' -c 'rewind 1' \
         -c 'set hidden/kernel[3,5] 9' -c continue -c backtrace",
        &["#0  hidden/kernel[3,5]"],
    );
}
