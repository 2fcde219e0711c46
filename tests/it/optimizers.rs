//! The optimizers, their state and their learning rate stream.

use std::fs;

use ipuscope::{Array, Dtype, Loss, Optimizer, Result, TestRunner, Training};
use serde_json::{Value, json};

use crate::support::{TestDirectory, collect_field, flatten_floats, get_fixture_path, parse_json};

const COMPILE: &str = "compile @optimizers/regression.onnx --train --loss mse";
const DATA: &str = "@optimizers/regression.npz";

/// Trains each case of `expected.jsonl` whose flags satisfy `is_selected`, and compares the weights
/// and the state with each of its references.
fn assert_cases_match(is_selected: impl Fn(&str) -> bool) {
    let text = fs::read_to_string(get_fixture_path("optimizers/expected.jsonl")).unwrap();
    let mut case_count = 0;
    for case in text.lines().map(parse_json) {
        let flags = case["flags"].as_str().unwrap();
        if !is_selected(flags) {
            continue;
        }
        case_count += 1;
        let directory = TestDirectory::new();
        directory.run_successfully(&format!("{COMPILE} {flags} -o bundle"));
        directory.run_successfully(&format!("run bundle {DATA} -o out"));
        directory.run_successfully("export out/parameters.bin -o actual.json");
        let actual = parse_json(&String::from_utf8(directory.read_file("actual.json")).unwrap());
        for reference in ["float64", "pytorch"] {
            for (name, expected) in case[reference].as_object().into_iter().flatten() {
                assert_close(
                    &actual[name],
                    expected,
                    &format!("{flags}: {reference} {name}"),
                );
            }
        }
    }
    assert!(case_count > 0);
}

/// The tolerance is relative to the largest value, since single values may cancel.
fn assert_close(actual: &Value, expected: &Value, label: &str) {
    let actual = flatten_floats(actual);
    let expected = flatten_floats(expected);
    let magnitude = expected.iter().map(|value| value.abs()).fold(0.0, f64::max);
    assert_eq!(actual.len(), expected.len(), "{label}");
    for (actual, expected) in actual.iter().zip(&expected) {
        assert!(
            (actual - expected).abs() <= 2e-5 * magnitude,
            "{label}: {actual} is not {expected}"
        );
    }
}

#[test]
fn sgd_matches_float64_and_pytorch() {
    assert_cases_match(|flags| !flags.contains("--optimizer"));
}

#[test]
fn the_adam_family_matches_float64_and_pytorch() {
    assert_cases_match(|flags| flags.contains("--optimizer"));
}

/// Asserts that iterations 2 and 3 of a run equal those of a run that resumes after iteration 1.
pub fn assert_resume_is_exact(directory: &TestDirectory, run_arguments: &str) {
    let run = format!("run {run_arguments} --ckpt-frequency 1");
    directory.run_successfully(&format!("{run} --iterations 4 -o whole"));
    directory.run_successfully(&format!("{run} --iterations 2 --ckpt whole/1 -o resumed"));
    directory.assert_trees_equal("resumed/0", "whole/2");
    directory.assert_trees_equal("resumed/1", "whole/3");
}

#[test]
fn every_optimizer_resumes_bit_for_bit() {
    for flags in [
        "--momentum 0.9 --nesterov --lr 0.01 --pipeline",
        "--optimizer adam --weight-decay 0.1 --replicas 2 --variable-lr",
        "--optimizer adamw --clip-norm 0.5 --pipeline --accumulate 3",
        "--optimizer lamb --loss-scaling 64 --accumulate 2 --gradient-reduction mean",
    ] {
        let directory = TestDirectory::new();
        directory.run_successfully(&format!("{COMPILE} {flags} -o bundle"));
        assert_resume_is_exact(&directory, &format!("bundle {DATA}"));
    }
}

#[test]
fn history_tells_the_state_from_the_weights() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("{COMPILE} --optimizer adam -o bundle"));
    directory.run_successfully(&format!("run bundle {DATA} --iterations 2 -o out"));
    let history = directory.run_json("history out");
    let series = history["series"].as_array().unwrap();
    let find_kind =
        |name: &str| &series.iter().find(|series| series["name"] == name).unwrap()["kind"];
    assert_eq!(find_kind("w1"), "weight");
    assert_eq!(find_kind("Accl2___w1"), "optimizer");
}

#[test]
fn training_does_not_resume_without_the_optimizer_state() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("{COMPILE} -o sgd"));
    directory.run_successfully(&format!("{COMPILE} --optimizer adam -o adam"));
    directory.run_successfully(&format!("run sgd {DATA} -o out"));
    let resume = format!("run adam {DATA} --ckpt out");
    directory.assert_output_contains(1, &resume, &["cannot resume", "Accl1___w1"]);
}

#[test]
fn invalid_and_ignored_options_are_errors() {
    let directory = TestDirectory::new();
    for (flags, message) in [
        ("--momentum -0.5", "momentum must be"),
        ("--momentum nan", "momentum must be"),
        ("--weight-decay 1e60", "weight decay must be"),
        ("--dampening 1.5", "dampening must be"),
        ("--nesterov", "nesterov needs"),
        (
            "--nesterov --momentum 0.9 --dampening 0.1",
            "nesterov needs",
        ),
        ("--betas 0.9,0.999", "sgd would ignore"),
        ("--eps 1e-6", "sgd would ignore"),
        ("--optimizer adam --momentum 0.9", "adam would ignore"),
        ("--optimizer lamb --nesterov", "lamb would ignore"),
        ("--optimizer adamw --dampening 0.5", "adamw would ignore"),
        ("--optimizer adam --betas 0.9,1", "betas must be"),
        ("--optimizer adam --betas 0.9", "two numbers"),
        ("--optimizer adam --eps 1e-60", "eps must be"),
        ("--optimizer adam --lr -0.1", "lr must not be negative"),
        ("--loss-scaling 0", "loss scaling must be"),
        ("--clip-norm inf", "clip norm must be"),
    ] {
        directory.assert_output_contains(2, &format!("{COMPILE} {flags} -o bundle"), &[message]);
    }
    let overflow = "compile @optimizers/transformer.onnx --train --loss l1 --loss-scaling 65536";
    directory.assert_output_contains(2, &format!("{overflow} -o bundle"), &["range of F16"]);
    assert!(!directory.resolve_path("bundle").exists());
}

#[test]
fn set_changes_the_learning_rate_on_every_ipu_and_a_checkpoint_keeps_it() {
    for (optimizer, name) in [
        ("--optimizer adamw", "learningRate"),
        ("--momentum 0.5", "scaledLearningRate2"),
        ("", "scaledLearningRate0"),
    ] {
        let tensor = format!("{name}___default___FLOAT");
        let compile = format!("{COMPILE} {optimizer} --pipeline --accumulate 3");
        let directory = TestDirectory::new();
        directory.run_successfully(&format!("{compile} --lr 0.5 --variable-lr -o variable"));
        directory.run_successfully(&format!("{compile} --lr 0.125 -o constant"));
        directory.run_successfully(&format!("run constant {DATA} --iterations 2 -o expected"));
        directory.run_debugger_script(
            &format!("variable {DATA}"),
            &format!(
                "break op hidden;continue;set h2d_{tensor} = 0.125;delete 1;continue;save first"
            ),
        );
        directory.run_successfully(&format!("run variable {DATA} --ckpt first -o second"));
        let parameters = "second/parameters.bin";
        assert_eq!(
            directory.read_values(&format!("{parameters} --tensor {tensor}")),
            [0.125]
        );
        let diff = format!("diff {parameters} expected/1/parameters.bin --tensor '^[wb][12]$'");
        directory.assert_output_contains(0, &diff, &["3 equal"]);
    }
}

#[test]
fn optimizer_tensor_copies_are_direct_and_run_once_when_the_optimizer_is_loaded() -> Result<()> {
    let mut runner = TestRunner::default();
    runner.pipeline = true;
    runner.training = Some(Training {
        loss: Some(Loss::Identity),
        accumulate: 5,
        variable_lr: true,
        ..Training::default()
    });
    runner.build(|model| {
        model.input("y0", Dtype::F32, &[1])?;
        for ipu in 0..3 {
            let weight = format!("w{ipu}");
            model.on_ipu(ipu);
            model.initializer(&weight, &Array::from_f32(&[1], vec![1.0])?);
            model.op(
                &format!("y{}", ipu + 1),
                "Mul",
                &[&format!("y{ipu}"), &weight],
            );
        }
        Ok("y3")
    })?;
    runner.check_graph(|graph| {
        let copies = graph.copy_ops.iter();
        let optimizer_copies = copies.filter(|copy| copy.copies_optimizer_tensors());
        let routes: Vec<String> = optimizer_copies.map(ToString::to_string).collect();
        assert_eq!(routes, ["[ 2 ] --> [ 0 ]", "[ 2 ] --> [ 1 ]"]);
    })?;

    let directory = TestDirectory::new();
    let flags = "--optimizer adam --variable-lr --pipeline";
    directory.run_successfully(&format!("{COMPILE} {flags} -o bundle"));
    let stops = directory.run_debugger_script(
        &format!("bundle {DATA} --iterations 2"),
        "break op copy learningRate___default___FLOAT;continue;continue",
    );
    assert_eq!(stops[1]["program"], "HOST_TO_DEVICE");
    assert_eq!(stops[2]["reason"], "finished");
    let exchanges = &directory.run_json("graph bundle")["exchanges"];
    assert_eq!(
        collect_field(exchanges, "optimizer"),
        json!([true, false, false])
    );
    let set_copy =
        format!("debug bundle {DATA} -c step -c 'set learningRate___default___FLOAT_c0 1'");
    directory.assert_output_contains(2, &set_copy, &["is a copy"]);
    Ok(())
}

#[test]
fn the_runner_keeps_the_state_between_runs() -> Result<()> {
    let mut runner = TestRunner::default();
    let training = Training {
        loss: Some(Loss::Identity),
        lr: 0.5,
        momentum: 0.5,
        ..Training::default()
    };
    runner.training = Some(training.clone());
    runner.build(|model| {
        model.input("x", Dtype::F32, &[1])?;
        model.initializer("w", &Array::from_f32(&[1], vec![0.0])?);
        model.op("y", "Mul", &["x", "w"]);
        Ok("y")
    })?;
    let x = ("x", Array::from_f32(&[1], vec![2.0])?);
    runner.run(std::slice::from_ref(&x), &[])?;
    runner.run(std::slice::from_ref(&x), &[])?;
    assert_eq!(runner.weight("Accl1___w")?.to_f64(), [3.0]);
    assert_eq!(runner.weight("w")?.to_f64(), [-2.5]);

    let velocity = ("Accl1___w", Array::from_f32(&[1], vec![8.0])?);
    runner.run(&[x.clone(), velocity], &[])?;
    assert_eq!(runner.weight("Accl1___w")?.to_f64(), [6.0]);

    runner.training = Some(Training {
        optimizer: Optimizer::Adam,
        momentum: 0.0,
        betas: Some([0.75, 0.5]),
        ..training
    });
    runner.run(&[x], &[])?;
    assert_eq!(runner.weight("Accl1___w")?.to_f64(), [0.5]);
    Ok(())
}

#[test]
fn case_files_take_the_optimizer_keys_and_check_the_state() {
    let directory = TestDirectory::new();
    let text = fs::read_to_string(get_fixture_path("optimizers/expected.jsonl")).unwrap();
    let mut cases = text.lines().map(parse_json);
    let flags = "--optimizer adam --lr 0.05 --weight-decay 0.2 --betas 0.8,0.9 --eps 0.01 \
                 --batches-per-step 6";
    let case = cases.find(|case| case["flags"] == flags).unwrap();
    directory.write_file("expected.json", case["float64"].to_string());
    directory.run_successfully(&format!("export {DATA} -o all.json"));
    let data = parse_json(&String::from_utf8(directory.read_file("all.json")).unwrap());
    let take_batches = |name: &str| data[name].as_array().unwrap()[..6].to_vec();
    let inputs = json!({"x": take_batches("x"), "targets": take_batches("targets")});
    directory.write_file("inputs.json", inputs.to_string());
    let model = get_fixture_path("optimizers/regression.onnx");
    let case_text = format!(
        "model = {model:?}\ninputs = 'inputs.json'\nexpected = 'expected.json'\natol = 1e-5\n\
         [train]\nloss = 'mse'\noptimizer = 'adam'\nlr = 0.05\nweight_decay = 0.2\n\
         betas = [0.8, 0.9]\neps = 0.01\nloss_scaling = 4\ngradient_reduction = 'mean'\n"
    );
    directory.write_file("case.toml", case_text);
    directory.assert_output_contains(0, "test case.toml", &["1 passed"]);
}

#[test]
fn backtrace_follows_a_nan_through_the_optimizer_state_to_its_feed() {
    for flags in [
        "--momentum 0.9",
        "--optimizer adamw",
        "--optimizer lamb --clip-norm 1",
    ] {
        let directory = TestDirectory::new();
        directory.run_successfully(&format!("{COMPILE} {flags} -o bundle"));
        let finite = "[[1,2],[3,4]]";
        let targets = format!("[{finite},[[NaN,2],[3,4]],{finite}]");
        directory.write_file("data.json", format!(r#"{{"targets":{targets}}}"#));
        let replies = directory.run_debugger_script(
            &format!("bundle {DATA} data.json --iterations 3"),
            "continue;backtrace w1",
        );
        let frames = &replies[1]["frames"];
        let tensors = collect_field(frames, "tensor");
        let tensors = tensors.as_array().unwrap();
        assert!(
            tensors.contains(&json!("Update___Accl1___w1")),
            "{tensors:?}"
        );
        assert_eq!(tensors.last().unwrap(), "targets");
        assert_eq!(frames[tensors.len() - 1]["element"], 1);
    }
}

#[test]
fn an_f16_transformer_learns_to_reverse_sequences_and_resumes_bit_for_bit() {
    let directory = TestDirectory::new();
    directory.run_successfully(
        "compile @optimizers/transformer.onnx --train --loss cross-entropy --optimizer adamw \
         --lr 0.01 --weight-decay 0.01 --loss-scaling 1024 --clip-norm 1 --batches-per-step 50 \
         -o bundle",
    );
    assert_resume_is_exact(&directory, "bundle @optimizers/transformer.npz");
    let first_losses = directory.read_values("whole/0/loss.bin");
    let last_losses = directory.read_values("whole/3/loss.bin");
    assert!(first_losses[0] > 1.5, "{first_losses:?}");
    assert!(
        last_losses.iter().sum::<f64>() / 50.0 < 0.2,
        "{last_losses:?}"
    );

    let parameters = "show whole/3/parameters.bin --tensor";
    assert_eq!(
        directory.run_json(&format!("{parameters} wq"))["dtype"],
        "F16"
    );
    assert_eq!(
        directory.run_json(&format!("{parameters} Accl2___wq"))["dtype"],
        "F32"
    );
    assert_eq!(
        directory.read_values("whole/3/parameters.bin --tensor Step___wq"),
        [200.0]
    );
}
