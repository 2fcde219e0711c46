//! Training flags on a bundle whose program is opaque, and on a model that is not compiled.

use crate::compute::make_executable_opaque;
use crate::support::TestDirectory;
use crate::support::onnx_encoder::{Attribute, Graph};

const MODEL: &str = "@optimizers/regression.onnx";
const DATA: &str = "@optimizers/regression.npz";
const FLAGS: &str = "--train --loss mse --optimizer adamw --lr 0.05 --betas 0.8,0.9 \
                     --weight-decay 0.1 --accumulate 2 --variable-lr";

/// Writes `bundle` with an opaque executable, and three iterations of its training to `reference`.
fn create_opaque_bundle() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!(
        "compile {MODEL} {FLAGS} --replicas 2 --batches-per-step 2 -o bundle"
    ));
    directory.run_successfully(&format!(
        "run bundle {DATA} --iterations 3 --ckpt-frequency 1 -o reference"
    ));
    make_executable_opaque(&directory, "bundle");
    directory
}

#[test]
fn training_flags_reproduce_the_weights_and_against_checks_them() {
    let directory = create_opaque_bundle();
    let arguments = format!("bundle {DATA} --model {MODEL} {FLAGS}");
    let run = format!("run {arguments}");
    let against = format!("debug {arguments} -c continue --against reference");
    directory.run_successfully(&format!(
        "{run} --batches-per-step 2 --iterations 3 --ckpt-frequency 1 -o actual"
    ));
    directory.assert_trees_equal("actual", "reference");
    directory.run_successfully(&format!("{against} --rtol 0"));
    directory.run_successfully(&format!("{against} --rtol 0 --resync"));
    directory.assert_exit_code(1, &format!("{against} --clip-norm 0.01"));
    directory.run_successfully(&format!("{run} --ckpt reference/1 -o resumed"));
    directory.assert_trees_equal("resumed", "reference/2");
}

#[test]
fn flags_that_contradict_the_optimizer_streams_are_a_mismatch() {
    let directory = create_opaque_bundle();
    let run = format!("run bundle {DATA} --model {MODEL} --train --loss mse");
    directory.assert_output_contains(1, &run, &["model-mismatch", "Accl1___w1", "--optimizer"]);
    let constant_rate = format!("{run} --optimizer adam");
    directory.assert_output_contains(1, &constant_rate, &["Add --variable-lr"]);
    directory.assert_output_contains(2, &format!("{run} --eps 0.1"), &["would ignore"]);
    directory.assert_output_contains(2, &format!("run bundle {DATA} --train"), &["--model"]);
}

#[test]
fn loss_that_is_computed_in_f32_binds_to_an_f16_outfeed() {
    let directory = TestDirectory::new();
    let model = Graph::parse("product Mul x w; logits Cast product; y Neg product")
        .with_weight("w", &[1.0, 1.0])
        .with_attribute("logits", "to", Attribute::Int(10));
    directory.write_file("model.onnx", model.encode_model());
    directory.write_file("x.json", "[[3, 3]]");
    directory.write_file("labels.json", "[1]");
    let flags = "--train --loss-input logits --batches-per-step 1";
    directory.run_successfully(&format!("compile model.onnx {flags} --loss nll -o bundle"));
    make_executable_opaque(&directory, "bundle");
    directory.run_successfully(&format!(
        "run bundle x.json labels.json --model model.onnx {flags} --loss cross-entropy -o out"
    ));
    let loss = directory.read_values("out/loss.bin")[0];
    assert!((loss - std::f64::consts::LN_2).abs() < 1e-3, "{loss}");
}

#[test]
fn resume_command_of_an_uncompiled_model_needs_the_flags_of_its_run() {
    let directory = TestDirectory::new();
    let flags = "--train --loss l1 --lr 0.01 --f16-overflow nan";
    directory.run_successfully(&format!("run {MODEL} {DATA} {flags} --iterations 2 -o run"));
    let checkpoints = format!("checkpoints {MODEL} {DATA} --ckpt run/1");
    for command in [&checkpoints, &format!("history {MODEL} {DATA} run")] {
        let output = directory.run_command(command);
        assert!(!output.stdout.contains("ipuscope run"), "{}", output.stdout);
        let text = output.stdout + &output.stderr;
        assert!(text.contains("its flags are not stored"), "{text}");
    }
    let expected = [
        "ipuscope run",
        "--train --loss=l1 --lr=0.01 --f16-overflow=nan",
    ];
    directory.assert_output_contains(0, &format!("{checkpoints} {flags}"), &expected);
}

#[test]
fn state_without_a_stream_starts_at_zero_and_does_not_resume() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("compile {MODEL} --train --loss mse -o bundle"));
    let flags = "--train --loss mse --momentum 0.5";
    directory.assert_output_contains(2, &format!("run bundle {DATA} {flags}"), &["compiled with"]);
    make_executable_opaque(&directory, "bundle");
    let run = format!("run bundle {DATA} --model {MODEL} {flags} --batches-per-step 3");
    directory.assert_output_contains(0, &format!("{run} -o out"), &["neither loaded nor saved"]);
    directory.assert_output_contains(1, &format!("{run} --ckpt out"), &["cannot resume"]);

    directory.run_successfully(&format!(
        "run {MODEL} {DATA} {flags} --batches-per-step 3 -o uncompiled"
    ));
    let diff = "diff out/parameters.bin uncompiled/parameters.bin --tensor '^[wb][12]$'";
    directory.assert_output_contains(0, diff, &["3 equal"]);
}

/// The bundle's streams are not named like the tensors, and it has parameters that the model lacks.
#[test]
fn a_tensorflow_bundle_trains_with_its_own_learning_rate_stream() {
    let directory = TestDirectory::new();
    let arguments = "@bundles/tf-train --model @optimizers/tf-train.onnx --batches-per-step 1 \
                     --train --loss cross-entropy --variable-lr \
                     --bind scaledLearningRate0___default___FLOAT=0.0";
    directory.write_file("rate.json", r#"{"learning_rate": 0}"#);
    let run = format!("run {arguments}");
    let notes = [
        "'labels' = infeed_training_infeed.1",
        "'loss' = outfeed_losses.0",
    ];
    directory.assert_output_contains(0, &format!("{run} -o trained"), &notes);
    directory.run_successfully(&format!("{run} rate.json -o unchanged"));
    let diff = "@bundles/tf-train --tensor '^vs/block_3/bias$'";
    directory.assert_exit_code(1, &format!("diff trained/parameters.bin {diff}"));
    directory.assert_exit_code(0, &format!("diff unchanged/parameters.bin {diff}"));
    directory.assert_exit_code(2, "show trained/parameters.bin --tensor global_step");
}
