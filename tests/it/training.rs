//! Training, through `compile`, `test` and the library's test runner.

use ipuscope::{Anchor, Array, Attribute, Builder, Dtype, Loss, Result, TestRunner, Training};

use crate::support::{TestDirectory, collect_field, flatten_floats, get_fixture_path};

#[test]
fn sgd_matches_automatic_differentiation() {
    let directory = TestDirectory::new();
    let model = get_fixture_path("graphs/train-mlp.onnx");
    let inputs = get_fixture_path("graphs/train-mlp.npz");
    let expected = get_fixture_path("graphs/train-mlp-expected.npz");
    for (file_name, learning_rate) in [("right.toml", 0.1), ("wrong.toml", 0.2)] {
        let case = format!(
            "model = {model:?}\ninputs = {inputs:?}\nexpected = {expected:?}\natol = 1e-5\n\
             batches_per_step = 3\n[train]\nloss = \"nll\"\nlr = {learning_rate}\n"
        );
        directory.write_file(file_name, case);
    }
    directory.assert_output_contains(
        1,
        "test right.toml wrong.toml",
        &["1 passed, 1 failed", "loss[1]: expected"],
    );
    directory.assert_output_contains(
        0,
        &format!("test{}", " right.toml".repeat(1000)),
        &["1000 passed"],
    );

    directory.run_successfully(
        "compile @graphs/train-mlp.onnx --train --loss nll --batches-per-step 3 -o b",
    );
    directory.run_successfully("run b @graphs/train-mlp.npz -o out");
    directory.assert_output_contains(
        0,
        "diff out @graphs/train-mlp-expected.npz --atol 1e-5 --tensor '^(loss|[wb][12])$'",
        &["5 close"],
    );
}

/// The first batches of `two-stages.npz`. The model is `y = x a b`, with `a` on IPU 0 and `b` on
/// IPU 1.
const TWO_STAGE_INPUTS: [f64; 4] = [1.0, 2.0, -1.0, 0.5];
const DEFAULT_LEARNING_RATE: f64 = 0.1;

/// Returns `[a, b]` after SGD that sums the gradients of `group_size` batches for each update.
fn compute_accumulated_weights(group_size: usize) -> [f64; 2] {
    let mut a = 2.0;
    let mut b = 3.0;
    for group in TWO_STAGE_INPUTS.chunks(group_size) {
        let input_sum: f64 = group.iter().sum();
        let a_gradient = b * input_sum;
        let b_gradient = a * input_sum;
        a -= DEFAULT_LEARNING_RATE * a_gradient;
        b -= DEFAULT_LEARNING_RATE * b_gradient;
    }
    [a, b]
}

/// Returns `[a, b]` after pipelined SGD. In cycle c, stage 0 starts batch c, stage 1 updates `b`
/// with batch c - 1, and stage 2 updates `a` with batch c - 2.
fn compute_pipelined_weights() -> [f64; 2] {
    let mut a = 2.0;
    let mut b = 3.0;
    let mut activations = [0.0; 4];
    let mut activation_gradients = [0.0; 4];
    for cycle in 0..6usize {
        if cycle < 4 {
            activations[cycle] = TWO_STAGE_INPUTS[cycle] * a;
        }
        if (1..5).contains(&cycle) {
            activation_gradients[cycle - 1] = b;
            b -= DEFAULT_LEARNING_RATE * activations[cycle - 1];
        }
        if cycle >= 2 {
            let a_gradient = activation_gradients[cycle - 2] * TWO_STAGE_INPUTS[cycle - 2];
            a -= DEFAULT_LEARNING_RATE * a_gradient;
        }
    }
    [a, b]
}

#[test]
fn replicas_accumulation_and_pipelines_follow_their_schedules() {
    for (flags, expected_weights) in [
        ("--batches-per-step 4", compute_accumulated_weights(1)),
        (
            "--replicas 2 --batches-per-step 2",
            compute_accumulated_weights(2),
        ),
        (
            "--accumulate 2 --batches-per-step 2",
            compute_accumulated_weights(2),
        ),
        ("--pipeline --accumulate 4", compute_accumulated_weights(4)),
        (
            "--pipeline --batches-per-step 4",
            compute_pipelined_weights(),
        ),
    ] {
        let directory = TestDirectory::new();
        directory.run_successfully(&format!(
            "compile @generated/two-stages.onnx --train --loss identity {flags} -o b"
        ));
        directory.run_successfully("run b @generated/two-stages.npz -o out");
        for (name, expected) in ["a", "b"].into_iter().zip(expected_weights) {
            let actual = directory.read_values(&format!("out --tensor {name}"))[0];
            assert!(
                (actual - expected).abs() < 1e-5,
                "{flags}: {name} is {actual}, expected {expected}"
            );
        }
    }
}

#[test]
fn the_demo_loss_decreases() {
    let directory = TestDirectory::new();
    directory.run_successfully("demo --save demo");
    directory.run_successfully("run demo --iterations 61 --ckpt-frequency 20 -o out");
    let losses = flatten_floats(&collect_field(
        &directory.run_json("stats out --tensor loss")["tensors"],
        "mean",
    ));
    assert!(losses[0] > 1.3 && losses[3] < 0.3, "{losses:?}");
}

/// Returns pseudorandom values in `-amplitude..amplitude`.
fn generate_noise(dims: &[usize], seed: usize, amplitude: f32) -> Result<Array> {
    let mut values = Vec::new();
    for index in 0..dims.iter().product::<usize>() {
        let hash = (index as u64 + 1000 * seed as u64 + 1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let unit_value = (hash >> 40) as f32 / 2f32.powi(23) - 1.0;
        values.push(amplitude * unit_value);
    }
    Array::from_f32(dims, values)
}

fn add_random_weights(model: &mut Builder, shapes: &[(&str, &[usize])]) -> Result<()> {
    for (seed, (name, dims)) in shapes.iter().enumerate() {
        model.initializer(name, &generate_noise(dims, seed, 0.4)?);
    }
    Ok(())
}

/// Trains on one batch for 150 steps, and asserts that the loss falls below a tenth.
fn assert_loss_decreases(
    x: Array,
    labels: Vec<i64>,
    build: impl FnOnce(&mut Builder) -> Result<&'static str>,
) -> Result<()> {
    let mut runner = TestRunner::default();
    runner.training = Some(Training {
        loss: Some(Loss::Nll),
        lr: 0.2,
        ..Training::default()
    });
    runner.build(build)?;
    let inputs = [
        ("x", x),
        ("labels", Array::from_i64(&[labels.len()], labels)?),
    ];
    let mut losses = Vec::new();
    for _ in 0..150 {
        runner.run(&inputs, &["loss"])?;
        runner.check_first(|loss| losses.extend(loss.to_f64()))?;
    }
    assert!(losses[149] < losses[0] / 10.0, "{losses:?}");
    Ok(())
}

#[test]
fn a_transformer_block_learns_whether_a_token_is_present() -> Result<()> {
    let noise = generate_noise(&[16, 4], 9, 2.5)?.to_f64();
    let tokens: Vec<i64> = noise.iter().map(|value| (value + 2.5) as i64).collect();
    let labels = tokens
        .chunks(4)
        .map(|row| row.contains(&0).into())
        .collect();
    assert_loss_decreases(
        Array::from_i64(&[16, 4], tokens)?,
        labels,
        build_transformer_block,
    )
}

fn build_transformer_block(model: &mut Builder) -> Result<&'static str> {
    model.input("x", Dtype::S64, &[16, 4])?;
    add_random_weights(
        model,
        &[
            ("table", &[5, 8]),
            ("wq", &[8, 8]),
            ("wk", &[8, 8]),
            ("wv", &[8, 8]),
            ("gain", &[8]),
            ("up", &[8, 16]),
            ("down", &[16, 8]),
            ("head", &[8, 2]),
        ],
    )?;
    model.op("e", "Gather", &["table", "x"]);
    for (name, weight) in [("q", "wq"), ("k", "wk"), ("v", "wv")] {
        model.op(name, "MatMul", &["e", weight]);
    }
    model.op_with(
        "kt",
        "Transpose",
        &["k"],
        &[("perm", Attribute::Ints(vec![0, 2, 1]))],
    );
    for (name, op, inputs) in [
        ("s", "MatMul", &["q", "kt"][..]),
        ("p", "Softmax", &["s"]),
        ("a", "MatMul", &["p", "v"]),
        ("r", "Add", &["a", "e"]),
        ("n", "LayerNormalization", &["r", "gain"]),
        ("u", "MatMul", &["n", "up"]),
        ("g", "Relu", &["u"]),
        ("d", "MatMul", &["g", "down"]),
        ("o", "Add", &["d", "n"]),
    ] {
        model.op(name, op, inputs);
    }
    model.op_with(
        "m",
        "ReduceMean",
        &["o"],
        &[
            ("axes", Attribute::Ints(vec![1])),
            ("keepdims", Attribute::Int(0)),
        ],
    );
    model.op("z", "MatMul", &["m", "head"]);
    model.op("y", "Softmax", &["z"]);
    Ok("y")
}

#[test]
fn a_convolutional_network_learns_to_distinguish_rows_from_columns() -> Result<()> {
    // Even images have one bright row, and odd images one bright column.
    let noise = generate_noise(&[16, 36], 3, 0.2)?.to_f64();
    let mut pixels = Vec::new();
    for (index, noise_value) in noise.into_iter().enumerate() {
        let image_index = index / 36;
        let row = index % 36 / 6;
        let column = index % 6;
        let coordinate = if image_index % 2 == 0 { row } else { column };
        let is_bright = coordinate == 1 + image_index / 2 % 4;
        pixels.push(noise_value as f32 + f32::from(is_bright));
    }
    let images = Array::from_f32(&[16, 1, 6, 6], pixels)?;
    let labels = (0..16).map(|image_index| image_index % 2).collect();
    assert_loss_decreases(images, labels, build_convolutional_network)
}

fn build_convolutional_network(model: &mut Builder) -> Result<&'static str> {
    model.input("x", Dtype::F32, &[16, 1, 6, 6])?;
    add_random_weights(
        model,
        &[("kernel", &[4, 1, 3, 3]), ("bias", &[4]), ("head", &[4, 2])],
    )?;
    model.op("c", "Conv", &["x", "kernel", "bias"]);
    model.op("r", "Relu", &["c"]);
    model.op("p", "GlobalMaxPool", &["r"]);
    model.op("f", "Flatten", &["p"]);
    model.op("z", "MatMul", &["f", "head"]);
    model.op("y", "LogSoftmax", &["z"]);
    Ok("y")
}

/// Builds `y = x w w`, with one multiplication on each of two IPUs.
fn build_two_stage_product(model: &mut Builder) -> Result<&'static str> {
    model.input("x", Dtype::F32, &[2])?;
    model.initializer("w", &Array::from_f32(&[], vec![10.0])?);
    for (stage, (name, input)) in [("h", "x"), ("y", "h")].into_iter().enumerate() {
        model.on_ipu(stage);
        model.in_stage(stage);
        model.op(name, "Mul", &[input, "w"]);
    }
    Ok("y")
}

#[test]
fn an_integer_exponent_of_signed_values_is_not_trained() -> Result<()> {
    let mut runner = TestRunner::default();
    runner.training = Some(Training {
        loss: Some(Loss::Identity),
        ..Training::default()
    });
    runner.build(|model| {
        model.input("x", Dtype::F32, &[1])?;
        model.initializer("mean", &Array::from_f32(&[], vec![3.0])?);
        model.initializer("two", &Array::from_f32(&[], vec![2.0])?);
        model.op("centred", "Sub", &["x", "mean"]);
        model.op("y", "Pow", &["centred", "two"]);
        Ok("y")
    })?;
    runner.run(&[("x", Array::from_f32(&[1], vec![-2.0])?)], &[])?;
    assert_eq!(
        [
            runner.weight("mean")?.to_f64(),
            runner.weight("two")?.to_f64()
        ],
        [[2.0], [2.0]]
    );
    Ok(())
}

#[test]
fn each_anchor_kind_selects_its_batches() -> Result<()> {
    let x = Array::from_f32(&[4, 2], (0..8).map(|index| index as f32).collect())?;
    let mut runner = TestRunner::default();
    runner.batches_per_step = 4;
    runner.pipeline = true;
    runner.build(build_two_stage_product)?;
    for (kind, dims, values) in [
        (Anchor::Final, &[2][..], &[60.0, 70.0][..]),
        (Anchor::Sum, &[2], &[120.0, 160.0]),
        (Anchor::EveryN(2), &[2, 2], &[20.0, 30.0, 60.0, 70.0]),
        (Anchor::EveryN(4), &[2], &[60.0, 70.0]),
    ] {
        runner.anchors = vec![("h".into(), kind)];
        runner.run(&[("x", x.clone())], &["h"])?;
        runner.check_first(|anchored| {
            assert_eq!(&anchored.ty().shape[..], dims);
            assert_eq!(anchored.to_f64(), values);
        })?;
    }
    runner.anchors = vec![("h".into(), Anchor::EveryN(3))];
    assert!(runner.run(&[("x", x)], &["h"]).is_err());
    Ok(())
}

#[test]
fn the_runner_rejects_invalid_training_options() -> Result<()> {
    let mut runner = TestRunner::default();
    runner.build(build_two_stage_product)?;

    runner.training = Some(Training::default());
    let error = runner.check_graph(|_| {}).unwrap_err();
    assert!(error.to_string().contains("needs a loss"), "{error}");

    runner.training = Some(Training {
        input: Some("y".into()),
        ..Training::default()
    });
    let error = runner.check_graph(|_| {}).unwrap_err();
    assert!(error.to_string().contains("must be one float"), "{error}");

    runner.training = Some(Training {
        loss: Some(Loss::L1),
        ..Training::default()
    });
    runner.pipeline = true;
    let error = runner.check_graph(|_| {}).unwrap_err();
    assert_eq!(
        error.kind(),
        ipuscope::ErrorKind::Placement(ipuscope::PlacementRule::SharedWeight)
    );

    assert!(Array::from_f32(&[2, 2], vec![0.0; 3]).is_err());
    Ok(())
}

/// Returns the running means and then the running variances after all of `batch-norm.npz`.
fn compute_running_statistics(replica_count: usize) -> Vec<f64> {
    let mut mean = [1.0, -1.0];
    let mut variance = [2.0, 3.0];
    for element in (0..8usize).step_by(replica_count) {
        for channel in 0..2usize {
            let [a, b] =
                [0, 2].map(|row: usize| ((4 * element + row + channel).pow(2) % 13) as f64);
            mean[channel] = 0.75 * mean[channel] + 0.25 * (a + b) / 2.0;
            variance[channel] = 0.75 * variance[channel] + 0.25 * ((a - b) / 2.0).powi(2);
        }
    }
    [mean, variance].concat()
}

#[test]
fn running_statistics_follow_each_batch_of_replica_0() {
    for (opset, flags, replica_count) in [
        (9, "--batches-per-step 4", 1),
        (13, "--batches-per-step 4", 1),
        (15, "--batches-per-step 4", 1),
        (15, "--accumulate 4", 1),
        (15, "--pipeline --batches-per-step 4", 1),
        (9, "--pipeline --accumulate 4", 1),
        (15, "--replicas 2 --accumulate 2", 2),
    ] {
        let directory = TestDirectory::new();
        directory.run_successfully(&format!(
            "compile @generated/batch-norm-{opset}.onnx --train --loss l1 {flags} -o b"
        ));
        directory.run_successfully("run b @generated/batch-norm.npz --iterations 2 -o out");
        let mut statistics = directory.read_values("out/1 --tensor mean");
        statistics.extend(directory.read_values("out/1 --tensor variance"));
        let expected_statistics = compute_running_statistics(replica_count);
        for (actual, expected) in statistics.iter().zip(expected_statistics) {
            assert!(
                (actual - expected).abs() < 1e-5,
                "opset {opset} {flags}: {actual}, expected {expected}"
            );
        }
        directory.run_successfully("run b @generated/batch-norm.npz --ckpt out/0 -o resumed");
        assert_eq!(
            directory.read_tree("resumed"),
            directory.read_tree("out/1"),
            "opset {opset} {flags}"
        );
    }
}

#[test]
fn shared_running_statistics_are_updated_by_each_op_unless_frozen() -> Result<()> {
    let mut runner = TestRunner::default();
    let freeze = vec!["variance".into()];
    runner.training = Some(Training {
        loss: Some(Loss::L1),
        freeze,
        ..Training::default()
    });
    runner.build(|model| {
        model.input("x", Dtype::F32, &[2, 1])?;
        for name in ["scale", "bias", "mean", "variance"] {
            model.initializer(name, &Array::from_f32(&[1], vec![1.0])?);
        }
        let attributes = [
            ("training_mode", Attribute::Int(1)),
            ("momentum", Attribute::Float(0.5)),
        ];
        model.op_with(
            "h",
            "BatchNormalization",
            &["x", "scale", "bias", "mean", "variance"],
            &attributes,
        );
        model.op_with(
            "y",
            "BatchNormalization",
            &["h", "scale", "bias", "mean", "variance"],
            &attributes,
        );
        Ok("y")
    })?;
    runner.run(&[("x", Array::from_f32(&[2, 1], vec![2.0, 8.0])?)], &[])?;
    // The batch means are 5, and then the bias: 1 becomes 3, and then 2.
    assert!((runner.weight("mean")?.to_f64()[0] - 2.0).abs() < 1e-6);
    assert_eq!(runner.weight("variance")?.to_f64(), [1.0]);
    Ok(())
}

fn build_classifier(model: &mut Builder) -> Result<&'static str> {
    model.input("x", Dtype::F32, &[1, 2])?;
    model.initializer("w", &Array::from_f32(&[], vec![1.0])?);
    model.op("y", "Mul", &["x", "w"]);
    Ok("y")
}

#[test]
fn nll_reads_labels_only_from_an_input() -> Result<()> {
    let mut runner = TestRunner::default();
    runner.training = Some(Training {
        loss: Some(Loss::Nll),
        ..Training::default()
    });

    runner.build(|model| {
        let output = build_classifier(model)?;
        let attributes = [("axis", Attribute::Int(1)), ("keepdims", Attribute::Int(0))];
        model.op_with("labels", "ArgMax", &["y"], &attributes);
        Ok(output)
    })?;
    let x = ("x", Array::from_f32(&[1, 2], vec![0.25, 0.75])?);
    assert!(
        runner
            .run(std::slice::from_ref(&x), &[])
            .unwrap_err()
            .to_string()
            .contains("'labels'")
    );
    runner.run(&[x, ("labels", Array::from_i64(&[1], vec![0])?)], &["loss"])?;
    runner.check_first(|loss| assert!((loss.to_f64()[0] - 4f64.ln()).abs() < 1e-6))?;

    runner.build(|model| {
        model.initializer("labels", &Array::from_i64(&[1], vec![0])?);
        build_classifier(model)
    })?;
    assert!(
        runner
            .check_graph(|_| {})
            .unwrap_err()
            .to_string()
            .contains("an initializer of that name")
    );
    Ok(())
}

#[test]
fn training_does_not_resume_without_its_weights() {
    let directory = TestDirectory::new();
    directory.run_successfully("compile @generated/two-stages.onnx --train --loss identity -o b");
    directory.run_successfully("run b @generated/two-stages.npz --iterations 2 -o out");
    std::fs::rename(
        directory.resolve_path("out/0/parameters.bin"),
        directory.resolve_path("moved.bin"),
    )
    .unwrap();
    let resume = "run b @generated/two-stages.npz --ckpt out/0 -o resumed";
    directory.assert_output_contains(1, resume, &["parameters.bin is missing", "'a', 'b'"]);
    directory.assert_output_contains(
        1,
        "debug b @generated/two-stages.npz -c 'load out/0'",
        &["parameters.bin is missing"],
    );
    directory.run_successfully("export moved.bin --tensor ^a$ -o out/0/parameters.bin");
    directory.assert_output_contains(1, resume, &["no trained values for 'b'"]);
    directory.run_successfully(&format!("{resume} moved.bin"));
    directory.assert_trees_equal("resumed", "out/1");
}

#[test]
fn an_unknown_input_name_fails_the_test() -> Result<()> {
    let mut runner = TestRunner::default();
    runner.build(build_two_stage_product)?;
    let x = Array::from_f32(&[2], vec![1.0, 2.0])?;
    for name in ["unknown", "h"] {
        let error = runner
            .run(&[("x", x.clone()), (name, x.clone())], &["y"])
            .unwrap_err();
        assert!(
            error
                .to_string()
                .contains(&format!("no input or initializer named '{name}'")),
            "{error}"
        );
    }

    let directory = TestDirectory::new();
    directory.write_file("inputs/x.json", "[1]");
    directory.write_file(
        "case.toml",
        format!(
            "model = {:?}\ninputs = \"inputs.npz\"",
            get_fixture_path("generated/two-stages.onnx")
        ),
    );
    directory.write_file("inputs/mask.json", "[1]");
    directory.run_successfully("export inputs/x.json inputs/mask.json -o inputs.npz");
    directory.assert_output_contains(
        1,
        "test case.toml",
        &["1 failed", "no input or initializer named 'mask'"],
    );
    Ok(())
}
