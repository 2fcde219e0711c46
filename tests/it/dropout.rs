//! Dropout in training, and the losses that compare with labels or targets.

use std::collections::HashSet;

use ipuscope::{Array, Attribute, Dtype, Loss, Reduction, Result, TestRunner, Training};

use crate::optimizers::assert_resume_is_exact;
use crate::support::TestDirectory;

const COMPILE: &str = "compile @optimizers/transformer.onnx --train --loss cross-entropy";
const DATA: &str = "@optimizers/transformer.npz";

fn create_runner(loss: Loss, reduction: Reduction) -> TestRunner {
    let mut runner = TestRunner::default();
    runner.training = Some(Training {
        loss: Some(loss),
        reduction,
        lr: 1.0,
        ..Training::default()
    });
    runner
}

fn run_and_read(runner: &mut TestRunner, inputs: &[(&str, Array)], name: &str) -> Result<Vec<f64>> {
    let mut values = Vec::new();
    runner.run(inputs, &[name])?;
    runner.check_first(|result| values = result.to_f64())?;
    Ok(values)
}

#[test]
fn dropout_scales_the_kept_elements_and_their_gradients() -> Result<()> {
    const LENGTH: usize = 40_000;
    let mut runner = create_runner(Loss::Identity, Reduction::Sum);
    runner.build(|model| {
        model.initializer("w", &Array::from_f32(&[LENGTH], vec![1.0; LENGTH])?);
        model.initializer("ratio", &Array::from_f32(&[], vec![0.75])?);
        model.initializer("mode", &Array::from_bool(&[], &[true])?);
        model.op("y", "Dropout", &["w", "ratio", "mode"]);
        Ok("y")
    })?;
    let first = run_and_read(&mut runner, &[], "y")?;
    assert!(first.iter().all(|&value| value == 0.0 || value == 4.0));
    let expected: Vec<f64> = first.iter().map(|gradient| 1.0 - gradient).collect();
    assert_eq!(runner.weight("w")?.to_f64(), expected);

    // Each tolerance is about four standard deviations.
    let second = run_and_read(&mut runner, &[], "y")?;
    let compute_overlap = |left: &[f64], right: &[f64]| {
        let pairs = left.iter().zip(right);
        pairs.filter(|&(x, y)| x * y != 0.0).count() as f64 / LENGTH as f64
    };
    assert!((compute_overlap(&first, &first) - 0.25).abs() < 0.009);
    assert!((compute_overlap(&first, &first[1..]) - 0.0625).abs() < 0.005);
    assert!((compute_overlap(&first, &second) - 0.0625).abs() < 0.005);
    Ok(())
}

#[test]
fn shaped_dropout_broadcasts_its_mask() -> Result<()> {
    let mut runner = create_runner(Loss::Identity, Reduction::Sum);
    runner.build(|model| {
        model.initializer("w", &Array::from_f32(&[2, 32], vec![1.0; 64])?);
        let attributes = [("shape", Attribute::Ints(vec![1, 32]))];
        model.op_with("y", "ai.graphcore.ShapedDropout", &["w"], &attributes);
        Ok("y")
    })?;
    let output = run_and_read(&mut runner, &[], "y")?;
    assert_eq!(output[..32], output[32..]);
    assert!(output.contains(&0.0) && output.contains(&2.0));
    let expected: Vec<f64> = output.iter().map(|gradient| 1.0 - gradient).collect();
    assert_eq!(runner.weight("w")?.to_f64(), expected);

    runner.training = None;
    assert_eq!(run_and_read(&mut runner, &[], "y")?, expected);
    Ok(())
}

#[test]
fn masks_differ_per_op_batch_and_replica_but_not_with_a_pipeline() {
    let directory = TestDirectory::new();
    let anchors = ["dropped_context", "Gradient___activated"];
    let compile = format!(
        "{COMPILE} --replicas 2 --accumulate 3 --anchor {} --anchor {}",
        anchors[0], anchors[1]
    );
    directory.run_successfully(&format!("{compile} -o plain"));
    directory.run_successfully(&format!("{compile} --pipeline -o pipelined"));
    directory.run_successfully(&format!(
        "run plain {DATA} --iterations 2 --ckpt-frequency 1 -o expected"
    ));
    assert_resume_is_exact(&directory, &format!("pipelined {DATA}"));
    directory.assert_trees_equal("whole/0", "expected/0");

    let mut masks = HashSet::new();
    for iteration in 0..2 {
        for name in anchors {
            let values = directory.read_values(&format!("whole/{iteration}/{name}.bin"));
            for element in values.chunks(8 * 4 * 16) {
                let mask: Vec<bool> = element.iter().map(|&value| value == 0.0).collect();
                let is_independent =
                    |other: &Vec<bool>| mask.iter().zip(other).filter(|(x, y)| x != y).count() > 50;
                assert!(masks.iter().all(is_independent));
                masks.insert(mask);
            }
        }
    }
    assert_eq!(masks.len(), 2 * 2 * 3 * 2);
}

#[test]
fn replay_draws_the_same_masks() {
    let directory = TestDirectory::new();
    directory.run_successfully(&format!("{COMPILE} -o bundle"));
    let print = "print dropped_context[0]";
    let replies = directory.run_debugger_script(
        &format!("bundle {DATA} --iterations 3"),
        &format!("break op residual;continue;continue;{print};continue;reverse-continue;{print}"),
    );
    assert!(replies[3]["values"].is_array());
    assert_eq!(replies[3], replies[6]);
}

#[test]
fn dropout_below_opset_12_is_random_only_in_training() {
    let directory = TestDirectory::new();
    for (arguments, is_random) in [
        ("@generated/dropout-11.onnx --train --loss l1", true),
        ("@generated/dropout-11.onnx", false),
        (
            "@generated/dropout-11-disabled.onnx --train --loss l1",
            false,
        ),
    ] {
        directory.run_successfully(&format!("compile {arguments} --force -o bundle"));
        let ops = directory.run_successfully("graph bundle");
        assert_eq!(ops.contains("RandomSeed"), is_random, "{arguments}");
    }
    let inference = "compile @optimizers/transformer.onnx -o inference";
    directory.assert_output_contains(1, inference, &["only with --train"]);
}

#[test]
fn cross_entropy_reads_logits_and_skips_ignored_labels() -> Result<()> {
    let mut runner = create_runner(Loss::CrossEntropy, Reduction::Mean);
    let logits = vec![1000.0, 1000.0, 0.0, 3f32.ln(), 5.0, 6.0];
    runner.build(|model| {
        model.initializer("w", &Array::from_f32(&[3, 2], logits.clone())?);
        model.op("y", "Identity", &["w"]);
        Ok("y")
    })?;
    let labels = [("labels", Array::from_i64(&[3], vec![1, 0, -100])?)];
    let loss = run_and_read(&mut runner, &labels, "loss")?;
    assert!((loss[0] - 8f64.ln() / 2.0).abs() < 1e-6);
    let gradients = [0.25, -0.25, -0.375, 0.375, 0.0, 0.0];
    for (index, actual) in runner.weight("w")?.to_f64().into_iter().enumerate() {
        assert!((actual - (f64::from(logits[index]) - gradients[index])).abs() < 1e-6);
    }
    Ok(())
}

#[test]
fn mse_rejects_targets_of_another_shape() -> Result<()> {
    let mut runner = create_runner(Loss::Mse, Reduction::Mean);
    runner.build(|model| {
        model.input("targets", Dtype::F32, &[2])?;
        model.initializer("w", &Array::from_f32(&[2, 1], vec![1.0, 2.0])?);
        model.op("y", "Identity", &["w"]);
        Ok("y")
    })?;
    let message = runner.check_graph(|_| {}).unwrap_err().to_string();
    assert!(message.contains("'targets' is F32 [2]"), "{message}");
    Ok(())
}

#[test]
fn placement_does_not_change_training_with_dropout() {
    let directory = TestDirectory::new();
    let compile = format!(
        "{COMPILE} --optimizer lamb --lr 0.01 --variable-lr --clip-norm 0.5 --accumulate 5"
    );
    for (index, placement) in ["", "--ipus 1", "--ipus 3 --pipeline", "--phases 4"]
        .iter()
        .enumerate()
    {
        directory.run_successfully(&format!("{compile} {placement} -o bundle{index}"));
        directory.run_successfully(&format!(
            "run bundle{index} {DATA} --iterations 2 -o out{index}"
        ));
        directory.run_successfully(&format!("diff out{index} out0 --atol 1e-3"));
    }
}
