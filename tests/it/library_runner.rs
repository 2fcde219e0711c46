//! The runner's replicas, target and plan reuse, and the library's test utilities.

use ipuscope::{
    Anchor, Array, Dtype, ExactnessBound, FillPattern, Loss, Optimizer, RandomSource, Result,
    Shape, TestRunner, Tolerance, Training,
};

use crate::support::TestDirectory;

/// Builds `y = x × w`, with `w = 4`.
fn create_runner(training: Option<Training>) -> Result<TestRunner> {
    let mut runner = TestRunner::default();
    runner.training = training.map(|training| Training {
        loss: Some(Loss::Identity),
        ..training
    });
    runner.build(|model| {
        model.input("x", Dtype::F32, &[1])?;
        model.initializer("w", &create_vector(4.0));
        model.op("y", "Mul", &["x", "w"]);
        Ok("y")
    })?;
    Ok(runner)
}

fn create_vector(value: f32) -> Array {
    Array::from_f32(&[1], vec![value]).unwrap()
}

#[test]
fn replicas_are_the_last_leading_axis_of_inputs_and_anchors() -> Result<()> {
    let mut runner = create_runner(None)?;
    runner.replicas = 3;
    runner.batches_per_step = 2;
    let input = Array::from_f32(&[2, 3, 1], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    for (anchor, dims, expected) in [
        (
            Anchor::All,
            &[2, 3, 1][..],
            &[4.0, 8.0, 12.0, 16.0, 20.0, 24.0][..],
        ),
        (Anchor::Final, &[3, 1], &[16.0, 20.0, 24.0]),
        (Anchor::EveryN(2), &[3, 1], &[16.0, 20.0, 24.0]),
        (Anchor::Sum, &[3, 1], &[20.0, 28.0, 36.0]),
    ] {
        runner.anchors = vec![("y".into(), anchor)];
        runner.run(&[("x", input.clone())], &["y"])?;
        runner.check_first(|y| {
            assert_eq!(*y.ty().shape, *dims);
            assert_eq!(y.to_f64(), expected);
        })?;
    }
    runner.replicas = 0;
    let error = runner.run(&[("x", input)], &["y"]).unwrap_err();
    assert!(error.to_string().contains("replicas must be from 1"));
    Ok(())
}

#[test]
fn repeated_runs_share_a_plan_and_continue_the_optimizer() -> Result<()> {
    let mut runner = create_runner(Some(Training {
        optimizer: Optimizer::Sgd,
        lr: 0.5,
        momentum: 0.5,
        ..Training::default()
    }))?;
    runner.replicas = 2;
    // The summed gradients are 2, 4 and 6, so the velocities are 2, 5 and 8.5.
    for (value, expected) in [(1.0, 3.0), (2.0, 0.5), (3.0, -3.75)] {
        runner.run(&[("x", Array::from_f32(&[2, 1], vec![value; 2])?)], &["y"])?;
        assert_eq!(runner.weight("w")?.to_f64(), [expected]);
    }
    assert_eq!(runner.count_plans(), 1);

    runner.replicas = 1;
    runner.run(&[("x", create_vector(0.75))], &["y"])?;
    assert_eq!(runner.weight("w")?.to_f64(), [-6.25]);
    assert_eq!(runner.count_plans(), 2);
    Ok(())
}

#[test]
fn initializer_data_applies_only_to_its_run() -> Result<()> {
    let mut runner = create_runner(None)?;
    for (weight, expected_plan_count) in [(Some(5.0), 1), (Some(5.0), 1), (Some(6.0), 2), (None, 3)]
    {
        let mut inputs = vec![("x", create_vector(2.0))];
        inputs.extend(weight.map(|weight| ("w", create_vector(weight))));
        runner.run(&inputs, &["y"])?;
        let expected = 2.0 * f64::from(weight.unwrap_or(4.0));
        runner.check_first(|y| assert_eq!(y.to_f64(), [expected]))?;
        assert_eq!(runner.count_plans(), expected_plan_count);
    }
    let inputs = [("x", create_vector(2.0)), ("z", create_vector(2.0))];
    let error = runner.run(&inputs, &["y"]).unwrap_err();
    assert!(error.to_string().contains("named 'z'"), "{error}");
    Ok(())
}

#[test]
fn split_over_ipus_must_fit_in_the_target() -> Result<()> {
    let mut runner = TestRunner::default();
    runner.ipus = Some(2);
    runner.build(|model| {
        model.input("x", Dtype::F32, &[64, 64])?;
        model.initializer("w", &Array::from_f32(&[64, 64], vec![0.0; 4096])?);
        model.op("hidden", "MatMul", &["x", "w"]);
        model.op("y", "MatMul", &["hidden", "hidden"]);
        Ok("y")
    })?;
    runner.check_graph(|graph| {
        assert_eq!(graph.ipus, 2);
        let consumer = graph.list_consumers("hidden")[0];
        assert_eq!(consumer.ipu, ipuscope::Ipu(1));
        let input_type = consumer.input_types[0].as_ref().unwrap();
        assert_eq!(input_type.to_string(), "F32 [64, 64]");
        assert!(graph.find_producer("w").is_none());
    })?;
    runner.target = runner.target.with_overrides(Some(1), Some(1024), None)?;
    assert!(runner.check_graph(|_| {}).is_err());
    Ok(())
}

#[test]
fn random_arrays_equal_those_of_the_fill_command() -> Result<()> {
    let directory = TestDirectory::new();
    directory.run_successfully("fill --shape '{2,5}' --name x --seed 7 -o x.npz");
    let mut random = RandomSource::new(7);
    let array = random.generate_array(Dtype::F32, &[2, 5], FillPattern::Uniform, -1.0..=1.0)?;
    let filled_values = directory.read_values("x.npz --tensor x");
    let expected = filled_values.iter().map(|&value| value as f32).collect();
    Tolerance::default().check_close("x", &array, &Array::from_f32(&[2, 5], expected)?)?;

    let signs = RandomSource::default().generate_array(
        Dtype::F16,
        &[4],
        FillPattern::Binary,
        -1.0..=1.0,
    )?;
    assert_eq!(signs.to_f64(), [1.0, -1.0, 1.0, 1.0]);
    let result = random.generate_array(Dtype::F32, &[1], FillPattern::Repeats(1.5), 0.0..=1.0);
    assert!(result.is_err());
    Ok(())
}

#[test]
fn closeness_scales_by_the_smaller_magnitude_and_rejects_other_shapes() -> Result<()> {
    let tolerance = Tolerance::new(0.01, 0.0, false)?;
    assert!(tolerance.is_close(101.0, 100.0));
    assert!(tolerance.is_close(f64::INFINITY, f64::INFINITY));
    for (actual, expected) in [(99.0, 100.0), (0.005, 0.0), (f64::NAN, f64::NAN)] {
        assert!(!tolerance.is_close(actual, expected), "{actual}");
    }
    let matrix = Array::from_f32(&[1, 1], vec![1.0])?;
    let error = tolerance.check_close("y", &matrix, &create_vector(1.0));
    assert!(
        error
            .unwrap_err()
            .to_string()
            .contains("expected the shape")
    );
    Ok(())
}

#[test]
fn only_a_bare_number_broadcasts_to_the_rank() -> Result<()> {
    assert_eq!(*Shape::parse_with_rank("04", 3)?, [4, 4, 4]);
    assert_eq!(*Shape::parse_with_rank("{ 2, 3 }", 2)?, [2, 3]);
    for option in ["{4}", "{1,2,3}", "-1", "+1", " 4", "1,2", ""] {
        assert!(Shape::parse_with_rank(option, 2).is_err(), "{option}");
    }
    Ok(())
}

#[test]
fn exactness_bound_is_that_of_the_narrower_dtype() -> Result<()> {
    let bound = ExactnessBound::new(Dtype::F16, "F152".parse()?);
    assert_eq!(bound.max_integer, 8);
    assert!(bound.guarantees_exactness(8) && !bound.guarantees_exactness(9));
    assert!(!bound.are_errors_likely(80) && bound.are_errors_likely(81));
    Ok(())
}
