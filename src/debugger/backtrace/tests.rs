//! Plants one outlier in the feed of a generated model, and traces it from the model's results.

use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Backtrace, Origin, compute_backtrace};
use crate::base::progress::Progress;
use crate::compiler::options::{Loss, PlanOptions, Training};
use crate::debugger::Debugger;
use crate::debugger::command::parse_command;
use crate::engine::{Engine, EngineSettings};
use crate::formats::{NamedTensor, Object, Role, container};
use crate::ir::builder::Builder;
use crate::ir::model::{Attribute, Model};
use crate::tensor::{Array, Dtype, Scalar};
use crate::workspace::compilation::build_bundle;
use crate::workspace::{Workspace, WorkspaceOptions};

/// Every activation of a generated model has the shape `[WIDTH, WIDTH]`.
const WIDTH: usize = 3;
const ITERATION_COUNT: usize = 2;
/// Enough to fill the pipeline of three forward and two backward stages.
const BATCH_COUNT: usize = 5;
const OP_TYPES: [&str; 6] = ["MatMul", "Gemm", "Transpose", "Relu", "Max", "Mul"];

/// Values from 0.2 to 0.4, so that no layer hides or outgrows the outlier.
fn create_positive_array(dims: &[usize]) -> Array {
    let indices = 0..dims.iter().product::<usize>();
    let values = indices.map(|index| 0.3 + 0.1 * (index as f32).sin());
    Array::from_f32(dims, values.collect()).unwrap()
}

/// Each layer adds a bias and applies one op, on its own IPU. The output is `y`.
fn build_model(op_types: &[&str]) -> Model {
    let mut builder = Builder::default();
    builder.input("x", Dtype::F32, &[WIDTH, WIDTH]).unwrap();
    let mut input = "x".to_owned();
    for (layer_index, &op_type) in op_types.iter().enumerate() {
        let [bias, matrix, sum, output] =
            ["bias", "matrix", "sum", "layer"].map(|prefix| format!("{prefix}{layer_index}"));
        builder.on_ipu(layer_index);
        builder.initializer(&bias, &create_positive_array(&[WIDTH]));
        builder.op(&sum, "Add", &[&bias, &input]);
        if ["Transpose", "Relu"].contains(&op_type) {
            builder.op(&output, op_type, &[&sum]);
        } else {
            builder.initializer(&matrix, &create_positive_array(&[WIDTH, WIDTH]));
            if op_type == "Gemm" {
                builder.op_with(
                    &output,
                    op_type,
                    &[&matrix, &sum],
                    &[("transB", Attribute::Int(1))],
                );
            } else {
                builder.op(&output, op_type, &[&sum, &matrix]);
            }
        }
        input = output;
    }
    builder.op("y", "Identity", &[&input]);
    builder.finish(&["y"])
}

fn write_container(path: &Path, objects: &[Object]) {
    let mut bytes = Vec::new();
    container::write_container(objects, &mut bytes).unwrap();
    std::fs::write(path, bytes).unwrap();
}

/// Runs commands separated by `;`, of which the last is a `backtrace`.
fn run_backtrace(directory: &Path, commands: &str) -> Backtrace {
    let options = WorkspaceOptions {
        paths: vec![directory.into()],
        ..WorkspaceOptions::default()
    };
    let settings = EngineSettings {
        iteration_count: ITERATION_COUNT as u64,
        ..EngineSettings::default()
    };
    let engine = Engine::new(Arc::new(Workspace::open(options).unwrap()), settings).unwrap();
    let mut debugger = Debugger::new(Arc::new(engine), Default::default()).unwrap();
    let progress = Progress::default();
    let (moves, name) = commands.split_once(";backtrace ").unwrap();
    for line in moves.split(';') {
        let command = parse_command(line).unwrap().unwrap();
        debugger
            .execute_command(command, &progress, &mut |_| {})
            .unwrap();
    }
    compute_backtrace(&debugger, Some(name), &progress).unwrap()
}

#[derive(Debug)]
struct Scenario {
    op_types: Vec<&'static str>,
    is_pipelined: bool,
    replica_count: usize,
    iteration: usize,
    batch: usize,
    replica: usize,
    coordinates: [usize; 2],
}

prop_compose! {
    fn generate_scenario()(
        op_types in prop::collection::vec(prop::sample::select(&OP_TYPES[..]), 1..=3),
        is_pipelined in any::<bool>(),
        replica_count in 1..=2usize,
        iteration in 0..ITERATION_COUNT,
        batch in 0..BATCH_COUNT,
        replica in 0..2usize,
        coordinates in [0..WIDTH, 0..WIDTH],
    ) -> Scenario {
        let is_pipelined = is_pipelined && op_types.len() > 1;
        let replica = replica % replica_count;
        Scenario { op_types, is_pipelined, replica_count, iteration, batch, replica, coordinates }
    }
}

impl Scenario {
    fn get_feed_element(&self) -> usize {
        (self.iteration * BATCH_COUNT + self.batch) * self.replica_count + self.replica
    }

    fn write_bundle(&self, directory: &Path, outlier: f64, training: Option<Training>) {
        let element_count = ITERATION_COUNT * BATCH_COUNT * self.replica_count;
        let feed = create_positive_array(&[element_count, WIDTH, WIDTH]);
        let [row, column] = self.coordinates;
        let index = feed
            .ty()
            .shape
            .compute_flat_index(&[self.get_feed_element(), row, column]);
        let feed = feed
            .with_value([index].into_iter(), Scalar::Float(outlier))
            .unwrap();
        let infeed = NamedTensor {
            role: Role::Infeed,
            is_feed: true,
            ..NamedTensor::new("x", feed.to_tensor())
        };
        write_container(&directory.join("dataset.bin"), &[Object::Tensor(infeed)]);

        let batches_per_step =
            BATCH_COUNT / training.as_ref().map_or(1, |training| training.accumulate);
        let options = PlanOptions {
            pipeline: self.is_pipelined,
            training,
            ..PlanOptions::default()
        };
        let model = build_model(&self.op_types);
        let bundle = build_bundle(&model, options, self.replica_count, Some(batches_per_step));
        for file in bundle.unwrap().files {
            write_container(&directory.join(file.name), &file.objects);
        }
    }

    fn assert_outlier_is_found(&self, outlier: f64, training: Option<Training>, commands: &str) {
        let directory = tempfile::tempdir().unwrap();
        self.write_bundle(directory.path(), outlier, training);
        let backtrace = run_backtrace(directory.path(), commands);
        let text = backtrace.to_text();
        let frame = backtrace.frames.last().unwrap();
        assert_eq!(backtrace.origin, Origin::Feed, "{text}");
        assert_eq!(
            frame.element,
            Some(self.get_feed_element() as u64),
            "{text}"
        );
        assert_eq!(frame.coordinates, self.coordinates, "{text}");
        assert_eq!(frame.iteration, Some(self.iteration as u64), "{text}");
        assert_eq!(frame.batch, Some(self.batch), "{text}");
        assert_eq!(
            frame.replica.map(|replica| replica.index()),
            Some(self.replica),
            "{text}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn outlier_is_found_from_the_output(scenario in generate_scenario(), is_nan in any::<bool>()) {
        let Scenario { iteration, batch, replica, .. } = scenario;
        let commands = format!("goto {iteration}:{batch};replica {replica};backtrace y");
        let outlier = if is_nan { f64::NAN } else { 1e6 };
        scenario.assert_outlier_is_found(outlier, None, &commands);
    }

    /// The path leads through an update, AllReduce, Accumulate and the backward pass.
    #[test]
    fn nan_is_found_from_the_loss_at_the_end_of_training(mut scenario in generate_scenario()) {
        scenario.iteration = 0;
        scenario.op_types[0] = "MatMul";
        let training = Training {
            loss: Some(Loss::L1),
            lr: 0.001,
            accumulate: BATCH_COUNT,
            ..Training::default()
        };
        scenario.assert_outlier_is_found(f64::NAN, Some(training), "continue;backtrace loss");
    }
}
