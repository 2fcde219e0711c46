//! `debug`: stepping, breakpoints, undo, state changes, and the first divergence.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{
    TestDirectory, collect_field, create_seeded_config, flatten_floats, parse_json,
};

const TRAINING: &str = "b @generated/two-stages.npz --iterations 3";

fn compile_training_bundle() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "compile @generated/two-stages.onnx --train --loss l1 \
         --lr 0.01 --replicas 2 --batches-per-step 3 --pipeline -o b",
    );
    directory
}

/// Prints the state, then runs to the end and prints the results.
const INSPECTION_COMMANDS: &str = "where;print a;print b;print h;print anchor_d2h_loss;replica 1;\
                                   print x;continue;print b;print anchor_d2h_y";

#[derive(Clone, Debug)]
enum Command {
    /// A command that moves or changes the state.
    Undoable(String),
    Back(usize),
}

fn generate_command() -> impl Strategy<Value = Command> {
    (0..11usize, 1..5usize).prop_map(|(kind, argument)| match kind {
        0 => Command::Undoable("step".into()),
        1 => Command::Undoable(format!("transfer {argument}")),
        2 => Command::Undoable(format!("op {}", 3 * argument)),
        3 => Command::Undoable(format!("set a {argument}")),
        4 => Command::Undoable(format!("seek x {argument}")),
        5 => Command::Undoable("continue".into()),
        6 => Command::Undoable(format!("goto {}", argument % 3)),
        7 => Command::Undoable(format!("goto {}:{}", argument / 2, argument % 3)),
        8 => Command::Undoable("reverse-continue".into()),
        _ => Command::Back(argument / 2),
    })
}

/// Runs `commands`, and returns the replies to `INSPECTION_COMMANDS`.
fn inspect_state_after(directory: &TestDirectory, commands: &[String]) -> Vec<Value> {
    let script = format!("{};{INSPECTION_COMMANDS}", commands.join(";"));
    let mut replies = directory.run_debugger_script(TRAINING, &script);
    replies.split_off(replies.len() - INSPECTION_COMMANDS.split(';').count())
}

fn assert_back_undoes_commands(commands: Vec<Command>) {
    let mut all_commands = Vec::new();
    let mut undo_stack = Vec::new();
    for command in commands {
        match command {
            Command::Undoable(text) => {
                all_commands.push(text.clone());
                undo_stack.push(text);
            }
            Command::Back(count) => {
                all_commands.push(format!("back {count}"));
                undo_stack.truncate(undo_stack.len().saturating_sub(count));
            }
        }
    }
    let directory = compile_training_bundle();
    assert_eq!(
        inspect_state_after(&directory, &all_commands),
        inspect_state_after(&directory, &undo_stack)
    );
}

fn generate_move() -> impl Strategy<Value = String> {
    (0..10usize, 0..3usize, 0..3usize).prop_map(|(kind, first, second)| match kind {
        0 => format!("op {}", 7 * first + second + 1),
        1 => "step".into(),
        2 => "continue".into(),
        3 | 4 => "reverse-continue".into(),
        5 => format!("goto {first}"),
        6 => format!("goto {first}:{second}"),
        7 => format!("rewind {}", 9 * first + second),
        8 => format!("back {first}"),
        _ => "restart".into(),
    })
}

/// Compares the state after `moves` with that of a run that only moves forward.
fn assert_moves_match_a_plain_run(moves: &[String]) {
    let directory = compile_training_bundle();
    let inspection = "transfer;print a;print b;print h;print x;print anchor_d2h_loss";
    let reply_count = inspection.split(';').count();
    let script = format!("break op y;{};delete;{inspection}", moves.join(";"));
    let replies = directory.run_debugger_script(TRAINING, &script);
    let actual = &replies[replies.len() - reply_count..];
    let plain_replies = directory.run_debugger_script(TRAINING, &vec![inspection; 150].join(";"));
    let mut plain_states = plain_replies.chunks(reply_count);
    assert!(
        plain_states.any(|expected| expected == actual),
        "{actual:?}"
    );
}

proptest! {
    #![proptest_config(create_seeded_config(32))]

    #[test]
    fn back_is_equivalent_to_omitting_the_undone_commands(
        commands in prop::collection::vec(generate_command(), 1..25),
    ) {
        assert_back_undoes_commands(commands);
    }

    #[test]
    fn any_sequence_of_moves_matches_a_plain_run(
        moves in prop::collection::vec(generate_move(), 1..20),
    ) {
        assert_moves_match_a_plain_run(&moves);
    }
}

#[test]
fn reverse_continue_visits_the_hits_of_continue_in_reverse() {
    let directory = compile_training_bundle();
    directory.run_successfully("demo --nan --save sensor");
    for (arguments, breakpoint) in [(TRAINING, "op y"), ("sensor --iterations 10", "nan")] {
        let script = format!("break {breakpoint}{}", ";continue".repeat(12));
        let mut hits = directory.run_debugger_script(arguments, &script);
        hits.retain(|reply| reply["breakpoint"] == 1);
        hits.reverse();
        assert!(hits.len() >= 2);
        let moves = ";reverse-continue".repeat(hits.len() + 1);
        let script = format!("continue;break {breakpoint}{moves}");
        let replies = directory.run_debugger_script(arguments, &script);
        assert_eq!(replies[2..2 + hits.len()], hits);
        assert_eq!(replies[2 + hits.len()]["program"], Value::Null);
    }
}

#[test]
fn goto_ends_a_batch_or_an_iteration_in_either_direction() {
    let directory = compile_training_bundle();
    let script = "goto 1;goto 2:1;goto 1;goto 0:2;break iteration 1;continue;break iteration 0";
    let replies = directory.run_debugger_script(TRAINING, script);
    assert_eq!(replies[0], replies[2]);
    assert_eq!(replies[0]["positions"], replies[5]["positions"]);
    assert_eq!([&replies[1]["iteration"], &replies[1]["batch"]], [2, 1]);
    assert_eq!([&replies[3]["iteration"], &replies[3]["batch"]], [0, 2]);
    assert!(replies[6]["message"].as_str().unwrap().contains("goto 0"));
    for target in ["3", "0:3", "1:", "x"] {
        directory.write_file("script", format!("goto {target}"));
        directory.assert_exit_code(2, &format!("debug {TRAINING} --script script"));
    }
}

#[test]
fn later_snapshots_are_used_only_while_they_are_valid() {
    let directory = compile_training_bundle();
    let arguments = "b @generated/two-stages.npz --iterations 2000";
    for (moves, direct_moves) in [
        ("continue;goto 3", "where"),
        ("continue;goto 1890;set a 1", "goto 1890;set a 1"),
        ("goto 1890;set a 1;continue;goto 3", "where"),
        (
            "goto 1890;set a 1;continue;goto 3;goto 1999;back 2",
            "goto 1890;set a 1",
        ),
    ] {
        let [actual, expected] = [moves, direct_moves].map(|moves| {
            let script = format!("{moves};goto 1900;print a");
            directory.run_debugger_script(arguments, &script).pop()
        });
        assert_eq!(actual, expected, "{moves}");
    }
}

#[test]
fn going_back_keeps_the_length_of_the_run() {
    let directory = compile_training_bundle();
    for command in ["restart", "goto 0", "reverse-continue"] {
        let script = format!("continue;iterations 5;continue;{command};continue");
        let replies = directory.run_debugger_script(TRAINING, &script);
        assert_eq!(replies[4], replies[2], "{command}");
    }
}

#[test]
fn goto_recomputes_op_outputs_that_snapshots_omit() {
    let directory = TestDirectory::new();
    let arguments = "@dynamic/large-outputs.onnx @dynamic/pairs.npz --iterations 12";
    let iterations = [10, 3, 11, 0, 7];
    let commands = iterations.map(|iteration| format!("goto {iteration};print copy35[9,1]"));
    let replies = directory.run_debugger_script(arguments, &commands.join(";"));
    for (index, iteration) in iterations.into_iter().enumerate() {
        let values = flatten_floats(&replies[2 * index + 1]["values"]);
        assert_eq!(values, [f64::from(2 * iteration + 1)]);
    }
}

#[test]
fn fail_on_nan_reports_like_break_nan_and_keeps_earlier_checkpoints() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --nan --save sensor");
    directory.run_successfully("run sensor --iterations 7 --fail-on nan");
    let summary =
        directory.run_json_with_exit_code(1, "run sensor --iterations 10 --fail-on nan -o run");
    let replies = directory.run_debugger_script("sensor --iterations 10", "break nan;continue");
    for field in ["reason", "iteration", "op", "nan"] {
        assert_eq!(summary[field], replies[1][field], "{field}");
    }
    assert!(directory.resolve_path("run/6/ckpt.json").exists());
    assert!(!directory.resolve_path("run/7").exists());
}

#[test]
fn stepping_to_the_end_equals_a_run() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("run {TRAINING} -o run"));
    directory.run_debugger_script(
        TRAINING,
        &format!("{}save stepped", "op;transfer;".repeat(200)),
    );
    directory.assert_trees_equal("stepped", "run/2");
}

#[test]
fn back_restores_the_state_from_snapshots_in_a_long_run() {
    let directory = compile_training_bundle();
    let arguments = "b @generated/two-stages.npz --iterations 9000";
    let with_undo = directory.run_debugger_script(
        arguments,
        "step 2001;set a 1;step 500;rewind 777;step 2000;back 2;step;print a",
    );
    let without_undo = directory.run_debugger_script(arguments, "step 2001;set a 1;step;print a");
    assert_eq!(with_undo.last(), without_undo.last());
}

#[test]
fn breakpoints_stop_just_after_their_cause() {
    let directory = compile_training_bundle();
    let arguments = "@bundles/tf-train --iterations 4 --batches-per-step 2";
    for (commands, expected) in [
        (
            "break wrap;continue",
            json!(["wrap", 1, 1, "infeed_training_infeed.1", 0]),
        ),
        (
            "break iteration 2;continue",
            json!(["breakpoint", 2, 1, "outfeed_losses.0", 5]),
        ),
        (
            "break stream outfeed_losses.0-;c;c;c",
            json!(["breakpoint", 0, 1, "outfeed_losses.0", 4]),
        ),
        (
            "break wrap;delete 1;c",
            json!(["finished", 3, null, "out_9.0", 2]),
        ),
    ] {
        let replies = directory.run_debugger_script(arguments, commands);
        let stop = replies.last().unwrap();
        let position = &stop["positions"]["infeed_training_infeed.0"];
        let actual = json!([
            stop["reason"],
            stop["iteration"],
            stop["batch"],
            stop["handle"],
            position
        ]);
        assert_eq!(actual, expected, "{commands}");
    }
    let replies = directory.run_debugger_script(arguments, "step 2;print outfeed_losses.0");
    assert_eq!(replies[1]["note"], "not computed");
    let replies = directory.run_debugger_script(TRAINING, "break op y;continue;continue");
    assert_eq!(replies[2]["stages"], json!([2, 1, 0]));
}

#[test]
fn break_nan_stops_at_the_originating_op_and_ignores_masks() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @generated/masked.onnx -o masked");
    assert_eq!(
        directory.run_json("check masked @generated/masked.npz")["findings"],
        json!([])
    );
    let stops = directory.run_debugger_script(
        "masked @generated/masked.npz --iterations 2",
        "break nan;continue;continue",
    );
    assert_eq!(stops[1]["iteration"], 1);
    assert_eq!(stops[1]["op"], "roots");
    assert_eq!(stops[1]["nan"]["coordinates"], json!([1, 0]));
    assert_eq!(stops[1]["nan"]["inputs"][0]["value"], json!(-3.0));
    assert_eq!(stops[2]["reason"], "finished");

    directory.run_successfully("demo --nan --save half");
    let stops = directory.run_debugger_script(
        "half --iterations 9",
        "break nan;continue;rewind;set readings[2,5] 3;continue",
    );
    assert_eq!(stops[1]["op"], "squares");
    assert_eq!(stops[1]["nan"]["f16_overflow"], true);
    assert_eq!(stops[1]["nan"]["unrounded"], json!(90000.0));
    assert_eq!(stops[4]["reason"], "finished");

    let stops = directory.run_debugger_script("@bundles/faults/non-finite", "break nan;continue");
    assert_eq!(stops[1]["handle"], "1.0");
}

#[test]
fn checkpoints_are_saved_and_loaded() {
    let directory = compile_training_bundle();
    let saved = directory.run_debugger_script(TRAINING, "step 2;save one;step;print a");
    assert_eq!(
        directory.run_debugger_script(TRAINING, "load one;step 2;print a")[2],
        saved[3]
    );
    directory.assert_output_contains(
        1,
        &format!("debug {TRAINING} -c step -c transfer -c 'save torn'"),
        &["out of step"],
    );
}

/// Debugs against the run in `other`, checks the exit code, and returns the last reply.
fn run_comparison(directory: &TestDirectory, flags: &str, commands: &str) -> Value {
    directory.write_file("script", commands.replace(';', "\n"));
    let output = directory.run_command(&format!(
        "debug b @generated/two-stages.npz \
         --against other {flags} --script script --json"
    ));
    let reply = parse_json(output.stdout.lines().last().unwrap());
    let expected_code = i32::from(reply["reason"] != "finished");
    assert_eq!(output.exit_code, Some(expected_code), "{}", output.stderr);
    reply
}

#[test]
fn against_stops_at_the_first_divergence() {
    let directory = compile_training_bundle();
    directory.run_successfully(&format!("run {TRAINING} -o other"));
    let unchanged = run_comparison(&directory, "--rtol 0", "continue");
    assert_eq!(unchanged["reason"], "finished");

    let diverged = run_comparison(&directory, "", "step 2;set b 4;continue");
    assert_eq!(diverged["iteration"], 1);
    assert_eq!(diverged["divergence"]["name"], "y");
    assert_eq!(diverged["divergence"]["mismatches"], 1);
    let resynchronized = run_comparison(&directory, "--resync", "step 2;set b 4;continue");
    assert_eq!(resynchronized["divergence"]["name"], "y");

    let resumed = run_comparison(&directory, "--rtol 0 --ckpt other/0", "continue");
    assert_eq!(resumed["reason"], "finished");
    assert_eq!(resumed["iteration"], 1);
}

#[test]
fn resync_prevents_accumulated_drift_from_diverging() {
    let directory = compile_training_bundle();
    directory.run_successfully(
        "compile @generated/two-stages.onnx --train --loss l1 --lr 0.0101 --replicas 2 \
         --batches-per-step 3 --pipeline -o rounded",
    );
    directory.run_successfully("run rounded @generated/two-stages.npz --iterations 8 -o other");
    let drifted = run_comparison(&directory, "--atol 0.02", "continue");
    assert_eq!(drifted["reason"], "breakpoint");
    let resynchronized = run_comparison(&directory, "--atol 0.02 --resync", "continue");
    assert_eq!(resynchronized["reason"], "finished");
}

#[test]
fn an_unknown_command_ends_a_script_with_a_suggestion() {
    let directory = compile_training_bundle();
    directory.assert_output_contains(
        2,
        &format!("debug {TRAINING} -c setp"),
        &["Did you mean 'step'?"],
    );
    directory.assert_output_contains(
        2,
        &format!("debug {TRAINING} -c 'print los'"),
        &["Did you mean 'loss'?"],
    );
    directory.write_file("typed", "\u{feff}STEP\r\n# a comment\r\n\r\nwhere\r\n");
    let output = directory
        .build_command(&format!("debug {TRAINING} --json"))
        .stdin(std::fs::File::open(directory.resolve_path("typed")).unwrap())
        .output()
        .unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let replies: Value = stdout.lines().map(parse_json).collect();
    assert_eq!(
        collect_field(&replies, "program"),
        json!(["HOST_TO_DEVICE", "HOST_TO_DEVICE"])
    );
}
