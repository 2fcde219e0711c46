//! Generates the demo bundles. `UPDATE_ASSETS=1 cargo test demo` writes them to `assets/`.

use std::collections::HashMap;
use std::path::Path;

use super::assets::Demo;
use crate::base::error::Result;
use crate::compiler::options::PlanOptions;
use crate::compiler::options::{Loss, Training};
use crate::formats::{NamedTensor, Object, Role, container, onnx};
use crate::ir::builder::Builder;
use crate::ir::model::{Attribute, Model};
use crate::tensor::fill::RandomSource;
use crate::tensor::{Array, Dtype, Scalar};
use crate::workspace::compilation;

struct DemoSource {
    model: Model,
    plan_options: PlanOptions,
    infeeds: Vec<Object>,
}

/// Draws F32 values uniformly from `-bound..bound`.
fn generate_array(random_source: &mut RandomSource, dims: &[usize], bound: f64) -> Result<Array> {
    let values =
        (0..dims.iter().product()).map(|_| random_source.sample_real(-bound, bound) as f32);
    Array::from_f32(dims, values.collect())
}

fn create_infeed(name: &str, array: &Array) -> Object {
    Object::Tensor(NamedTensor {
        role: Role::Infeed,
        is_feed: true,
        ..NamedTensor::new(name, array.to_tensor())
    })
}

/// Classifies noisy 8 × 8 images as a row, a column, a diagonal or a ring.
fn create_classifier() -> Result<DemoSource> {
    let mut random_source = RandomSource::new(7);
    let model = build_classifier_model(&mut random_source)?;
    let infeeds = generate_classifier_infeeds(&mut random_source)?;
    let training = Training {
        loss: Some(Loss::Nll),
        lr: 0.04,
        accumulate: 6,
        ..Training::default()
    };
    let plan_options = PlanOptions {
        pipeline: true,
        training: Some(training),
        ..PlanOptions::default()
    };
    Ok(DemoSource {
        model,
        plan_options,
        infeeds,
    })
}

fn build_classifier_model(random_source: &mut RandomSource) -> Result<Model> {
    let mut builder = Builder::default();
    builder.input("images", Dtype::F32, &[8, 1, 8, 8])?;
    for (layer, kernel_dims, bound) in [
        ("conv", &[6, 1, 3, 3][..], 0.5),
        ("hidden", &[32, 54], 0.25),
        ("classes", &[4, 32], 0.25),
    ] {
        let kernel = generate_array(random_source, kernel_dims, bound)?;
        builder.initializer(&format!("{layer}/kernel"), &kernel);
        let bias = generate_array(random_source, &kernel_dims[..1], 0.05)?;
        builder.initializer(&format!("{layer}/bias"), &bias);
    }
    let pool_attributes = [
        ("kernel_shape", Attribute::Ints(vec![2, 2])),
        ("strides", Attribute::Ints(vec![2, 2])),
    ];
    let gemm_attributes = [("transB", Attribute::Int(1))];

    builder.on_ipu(0);
    builder.op("conv", "Conv", &["images", "conv/kernel", "conv/bias"]);
    builder.op("relu1", "Relu", &["conv"]);
    builder.op_with("pool", "MaxPool", &["relu1"], &pool_attributes);

    builder.on_ipu(1);
    builder.op("flat", "Flatten", &["pool"]);
    let hidden_inputs = ["flat", "hidden/kernel", "hidden/bias"];
    builder.op_with("hidden", "Gemm", &hidden_inputs, &gemm_attributes);
    builder.op("relu2", "Relu", &["hidden"]);

    builder.on_ipu(2);
    let logits_inputs = ["relu2", "classes/kernel", "classes/bias"];
    builder.op_with("logits", "Gemm", &logits_inputs, &gemm_attributes);
    builder.op("probs", "Softmax", &["logits"]);
    Ok(builder.finish(&["probs"]))
}

/// Generates 40 batches of 8 images, and their labels.
fn generate_classifier_infeeds(random_source: &mut RandomSource) -> Result<Vec<Object>> {
    let mut pixels = Vec::new();
    let mut labels = Vec::new();
    for _ in 0..40 * 8 {
        let label = random_source.sample_real(0.0, 4.0) as i64;
        let offset = random_source.sample_real(2.0, 6.0) as i64;
        for row in 0..8 {
            for column in 0..8 {
                let noise = random_source.sample_real(-0.5, 0.5) as f32;
                pixels.push(f32::from(is_foreground(label, offset, row, column)) + noise);
            }
        }
        labels.push(label);
    }
    let images = Array::from_f32(&[40, 8, 1, 8, 8], pixels)?;
    let labels = Array::from_i64(&[40, 8], labels)?.try_cast_integers(Dtype::S32)?;
    Ok(vec![
        create_infeed("images", &images),
        create_infeed("labels", &labels),
    ])
}

/// Returns whether a pixel is part of the figure of class `label`, positioned by `offset`.
fn is_foreground(label: i64, offset: i64, row: i64, column: i64) -> bool {
    match label {
        0 => row == offset,
        1 => column == offset,
        2 => column - row == offset - 4,
        _ => (column - offset).abs().max((row - 3).abs()) == 2,
    }
}

fn convert_to_f16(array: &Array) -> Result<Array> {
    array.to_tensor().convert_to(Dtype::F16, false).load_array()
}

/// Normalises sensor readings in F16. One reading is 300, and its square overflows.
fn create_overflow_demo() -> Result<DemoSource> {
    let mut random_source = RandomSource::new(11);
    let mut builder = Builder::default();
    builder.input("readings", Dtype::F16, &[4, 8])?;
    let weights = generate_array(&mut random_source, &[8, 3], 1.0)?;
    builder.initializer("mix", &convert_to_f16(&weights)?);

    builder.on_ipu(0);
    builder.op("squares", "Mul", &["readings", "readings"]);
    let mean_attributes = [("axes", Attribute::Ints(vec![1]))];
    builder.op_with("power", "ReduceMean", &["squares"], &mean_attributes);
    builder.op("shares", "Div", &["squares", "power"]);

    builder.on_ipu(1);
    builder.op("logits", "MatMul", &["shares", "mix"]);
    builder.op("scores", "Softmax", &["logits"]);

    // The flat index of element [7, 2, 5].
    let outlier_index = 7 * 32 + 2 * 8 + 5;
    let readings = generate_array(&mut random_source, &[10, 4, 8], 20.0)?
        .with_value(std::iter::once(outlier_index), Scalar::Float(300.0))?;
    Ok(DemoSource {
        model: builder.finish(&["scores"]),
        plan_options: PlanOptions::default(),
        infeeds: vec![create_infeed("readings", &convert_to_f16(&readings)?)],
    })
}

/// Predicts the sum of the first two of four features. One feature is 250 instead of about 1.
fn create_spike_demo() -> Result<DemoSource> {
    let mut random_source = RandomSource::new(5);
    let mut builder = Builder::default();
    builder.input("features", Dtype::F32, &[8, 4])?;
    builder.input("targets", Dtype::F32, &[8, 1])?;
    for (name, dims) in [("hidden/kernel", [4, 8]), ("output/kernel", [8, 1])] {
        builder.initializer(name, &generate_array(&mut random_source, &dims, 0.5)?);
    }

    builder.on_ipu(0);
    builder.op("hidden", "MatMul", &["features", "hidden/kernel"]);
    builder.op("relu", "Relu", &["hidden"]);

    builder.on_ipu(1);
    builder.op("prediction", "MatMul", &["relu", "output/kernel"]);
    builder.op("error", "Sub", &["prediction", "targets"]);

    let features = generate_array(&mut random_source, &[60, 8, 4], 1.0)?;
    let rows = features.values::<f32>().chunks(4);
    let targets = Array::from_f32(&[60, 8, 1], rows.map(|row| row[0] + row[1]).collect())?;
    let outlier_index = features.ty().shape.compute_flat_index(&[41, 5, 1]);
    let features = features.with_value(std::iter::once(outlier_index), Scalar::Float(250.0))?;
    let training = Training {
        loss: Some(Loss::L1),
        lr: 0.05,
        ..Training::default()
    };
    Ok(DemoSource {
        model: builder.finish(&["error"]),
        plan_options: PlanOptions {
            training: Some(training),
            ..PlanOptions::default()
        },
        infeeds: vec![
            create_infeed("features", &features),
            create_infeed("targets", &targets),
        ],
    })
}

fn encode_container(objects: &[Object]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    container::write_container(objects, &mut bytes)?;
    Ok(bytes)
}

/// Returns the contents of each file, by name.
fn generate_files(source: DemoSource) -> Result<HashMap<&'static str, Vec<u8>>> {
    let mut files = HashMap::new();
    files.insert("model.onnx", onnx::encode_model(&source.model)?);
    files.insert("dataset.bin", encode_container(&source.infeeds)?);
    let bundle = compilation::build_bundle(&source.model, source.plan_options, 1, None)?;
    for file in bundle.files {
        files.insert(file.name, encode_container(&file.objects)?);
    }
    Ok(files)
}

#[test]
fn embedded_demo_bundles_are_reproducible() -> Result<()> {
    let assets_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
    for (directory_name, demo, source) in [
        ("demo", Demo::Training, create_classifier()?),
        ("demo-nan", Demo::Overflow, create_overflow_demo()?),
        ("demo-spike", Demo::Spike, create_spike_demo()?),
    ] {
        let generated_files = generate_files(source)?;
        for file in demo.get_files() {
            let path = assets_directory.join(directory_name).join(file.name);
            let generated_bytes = &generated_files[file.name];
            if std::env::var_os("UPDATE_ASSETS").is_some() {
                std::fs::write(path, generated_bytes)?;
            } else {
                assert!(generated_bytes == file.bytes, "{path:?} is out of date");
            }
        }
    }
    Ok(())
}
