//! The F16 overflow modes through the library, wherever a result is rounded.

use ipuscope::{
    Anchor, Array, Attribute, Builder, Dtype, F16Overflow, Loss, Result, TestRunner, Training,
};

const F16_MAX: f64 = 65504.0;
const INFINITY: f64 = f64::INFINITY;

fn create_vector(values: &[f32]) -> Array {
    Array::from_f32(&[values.len()], values.to_vec()).unwrap()
}

fn add_cast(model: &mut Builder, name: &str, input: &str, dtype_code: i64) {
    model.op_with(
        name,
        "Cast",
        &[input],
        &[("to", Attribute::Int(dtype_code))],
    );
}

fn read_output(runner: &TestRunner) -> Vec<f64> {
    let mut values = Vec::new();
    runner.check_first(|y| values = y.to_f64()).unwrap();
    values
}

/// Runs a model from the F16 input `x` to `y` twice in each mode. In `expected`, ±65504 stands for
/// an overflow.
#[track_caller]
fn assert_overflows(input: &[f32], expected: &[f64], add_ops: impl Fn(&mut Builder)) {
    let mut runner = TestRunner::default();
    let build = |model: &mut Builder| {
        model.input("x", Dtype::F16, &[input.len()])?;
        add_ops(model);
        Ok("y")
    };
    runner.build(build).unwrap();
    let overflow_count = expected.iter().filter(|y| y.abs() == F16_MAX).count();
    for (mode, factor) in [
        (F16Overflow::Infinity, INFINITY),
        (F16Overflow::Saturate, 1.0),
        (F16Overflow::Nan, f64::NAN),
    ] {
        runner.f16_overflow = mode;
        let replace_value = |&y: &f64| if y.abs() == F16_MAX { y * factor } else { y };
        let expected: Vec<f64> = expected.iter().map(replace_value).collect();
        for _ in 0..2 {
            runner.run(&[("x", create_vector(input))], &["y"]).unwrap();
            let actual = read_output(&runner);
            assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "{mode}");
            assert_eq!(runner.count_overflows(), overflow_count as u64, "{mode}");
        }
    }
}

#[test]
fn infinity_of_an_input_or_a_pole_is_no_overflow() {
    let mask = f32::NEG_INFINITY;
    assert_overflows(&[mask, -4e4, 1.0], &[-INFINITY, -F16_MAX, 2.0], |model| {
        model.op("y", "Add", &["x", "x"]);
    });
    let tiny = 0.5_f32.powi(20);
    assert_overflows(&[0.0, tiny, 2.0], &[INFINITY, F16_MAX, 0.5], |model| {
        model.op("y", "Reciprocal", &["x"]);
    });
    assert_overflows(&[0.0, 1.0], &[-INFINITY, 0.0], |model| {
        model.op("y", "Log", &["x"]);
    });
}

#[test]
fn result_beyond_f32_is_an_overflow() {
    let input = [0.0, 12.0, 200.0, f32::INFINITY];
    assert_overflows(&input, &[1.0, F16_MAX, F16_MAX, INFINITY], |model| {
        model.op("y", "Exp", &["x"]);
    });
    assert_overflows(&[0.0, -0.5], &[INFINITY, -F16_MAX], |model| {
        model.initializer("exponent", &create_vector(&[-201.0]));
        model.op("y", "Pow", &["x", "exponent"]);
    });
    assert_overflows(&[6e4; 10], &[F16_MAX], |model| {
        model.op("y", "ReduceProd", &["x"]);
    });
    assert_overflows(&[200.0, f32::INFINITY], &[F16_MAX, INFINITY], |model| {
        add_cast(model, "double", "x", 11);
        model.op("power", "Exp", &["double"]);
        add_cast(model, "y", "power", 10);
    });
}

#[test]
fn overflow_of_a_constant_counts_in_every_run() {
    assert_overflows(&[0.0, 0.0], &[-F16_MAX, 3.0], |model| {
        model.initializer("w", &create_vector(&[-7e4, 3.0]));
        add_cast(model, "half", "w", 10);
        model.op("y", "Add", &["x", "half"]);
    });
}

/// The tensor is large enough to be fused, and to be split between threads.
#[test]
fn fused_ops_apply_the_mode() {
    let input = [300.0, 2.0, -4.0].repeat(10_001);
    let expected = [-F16_MAX, -4.0, -16.0].repeat(10_001);
    assert_overflows(&input, &expected, |model| {
        model.op("square", "Mul", &["x", "x"]);
        model.op("y", "Neg", &["square"]);
    });
    let input = [200.0, 0.0].repeat(5000);
    assert_overflows(&input, &[-F16_MAX, -1.0].repeat(5000), |model| {
        model.op("power", "Exp", &["x"]);
        model.op("y", "Neg", &["power"]);
    });
}

#[test]
fn shape_from_an_overflow_follows_the_mode() -> Result<()> {
    let mut runner = TestRunner::default();
    runner.f16_overflow = F16Overflow::Saturate;
    runner.build(|model| {
        model.initializer("w", &create_vector(&[7e4]));
        add_cast(model, "half", "w", 10);
        add_cast(model, "dims", "half", 7);
        model.op("y", "ConstantOfShape", &["dims"]);
        Ok("y")
    })?;
    runner.run(&[], &["y"])?;
    runner.check_first(|y| assert_eq!(*y.ty().shape, [65504]))
}

/// The loss is `w × x`, so each gradient is `x`.
fn create_training_runner(training: Training) -> Result<TestRunner> {
    let mut source = TestRunner::default();
    source.build(|model| {
        model.initializer("one", &create_vector(&[1.0]));
        add_cast(model, "half", "one", 10);
        Ok("half")
    })?;
    source.run(&[], &["half"])?;
    let mut runner = TestRunner::default();
    runner.f16_overflow = F16Overflow::Saturate;
    runner.training = Some(Training {
        loss: Some(Loss::Identity),
        ..training
    });
    runner.build(|model| {
        model.input("x", Dtype::F16, &[1])?;
        source.check_first(|one| model.initializer("w", one))?;
        model.op("y", "Mul", &["x", "w"]);
        Ok("y")
    })?;
    Ok(runner)
}

#[test]
fn sums_over_batches_and_replicas_saturate() -> Result<()> {
    for (accumulate, replicas) in [(2, 1), (1, 2)] {
        let mut runner = create_training_runner(Training {
            lr: 0.5,
            accumulate,
            ..Training::default()
        })?;
        runner.replicas = replicas;
        runner.run(&[("x", Array::from_f32(&[2, 1], vec![4e4; 2])?)], &[])?;
        assert_eq!(runner.count_overflows(), 1);
        assert_eq!(runner.weight("w")?.to_f64(), [-F16_MAX / 2.0]);
    }
    Ok(())
}

#[test]
fn weight_update_and_sum_anchor_saturate() -> Result<()> {
    let mut runner = create_training_runner(Training {
        lr: 4.0,
        ..Training::default()
    })?;
    runner.run(&[("x", create_vector(&[4e4]))], &[])?;
    assert_eq!(runner.count_overflows(), 1);
    assert_eq!(runner.weight("w")?.to_f64(), [-F16_MAX]);

    runner.training = None;
    runner.batches_per_step = 2;
    runner.anchors.push(("y".into(), Anchor::Sum));
    runner.run(&[("x", Array::from_f32(&[2, 1], vec![-1.0; 2])?)], &["y"])?;
    assert_eq!(read_output(&runner), [F16_MAX]);
    Ok(())
}
