//! Runs a test case in ONNX's standard layout, and compares as ONNX's test runner does.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::case_file::read_case_text;
use super::discovery::{MODEL_FILE_NAME, list_entries};
use crate::base::error::{Context, Result, ensure, invalid, unsupported};
use crate::base::text::{self, quote};
use crate::formats::onnx::read_tensor_file;
use crate::ir::graph::Graph;
use crate::services::test_runner::{Inputs, TestRunner};
use crate::services::test_utilities::compare_values;
use crate::tensor::analysis::compare::Tolerance;
use crate::tensor::{Array, Dtype, Tensor};

const SETTINGS_FILE_NAME: &str = "data.json";
const DATA_SET_PREFIX: &str = "test_data_set_";
/// Two units in the last place.
const MIN_BF16_RTOL: f64 = 1.0 / 64.0;

/// The contents of `data.json`.
#[derive(Deserialize)]
#[serde(default)]
struct Settings {
    rtol: f64,
    atol: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rtol: 1e-3,
            atol: 1e-7,
        }
    }
}

pub struct OnnxCase {
    model_path: PathBuf,
    data_set_directories: Vec<PathBuf>,
    tolerance: Tolerance,
}

impl OnnxCase {
    pub fn from_directory(directory: &Path) -> Result<Self> {
        let data_set_directories = list_numbered_paths(directory, DATA_SET_PREFIX, "")?;
        ensure!(
            !data_set_directories.is_empty(),
            "{}: it has neither a case.toml nor a {DATA_SET_PREFIX}0",
            text::format_path(directory)
        );
        let settings_path = directory.join(SETTINGS_FILE_NAME);
        let mut settings = Settings::default();
        if settings_path.exists() {
            settings = serde_json::from_str(&read_case_text(&settings_path)?)
                .map_err(|error| invalid!("{}", text::escape(&error.to_string())))
                .with_path(&settings_path)?;
        }
        let tolerance = Tolerance::new(settings.rtol, settings.atol, true);
        Ok(Self {
            model_path: directory.join(MODEL_FILE_NAME),
            data_set_directories,
            tolerance: Tolerance {
                accepts_numpy_closeness: true,
                ..tolerance.with_path(&settings_path)?
            },
        })
    }

    /// Returns a message for each difference.
    pub fn evaluate(&self) -> Result<Vec<String>> {
        TestRunner::default().install(|runner| {
            runner.load(&self.model_path)?;
            let graph = runner.create_graph()?;
            check_tensor_inputs(&graph)?;
            let mut failures = Vec::new();
            for directory in &self.data_set_directories {
                let mut prefix = String::new();
                if self.data_set_directories.len() > 1 {
                    let name = Path::new(directory.file_name().unwrap_or_default());
                    prefix = format!("{}: ", text::format_path(name));
                }
                for message in self.run_data_set(runner, &graph, directory)? {
                    failures.push(format!("{prefix}{message}"));
                }
            }
            Ok(failures)
        })
    }

    /// Files are matched to inputs and outputs by position, whatever names they hold.
    fn run_data_set(
        &self,
        runner: &mut TestRunner,
        graph: &Graph,
        directory: &Path,
    ) -> Result<Vec<String>> {
        let mut inputs = Inputs::new();
        let input_paths = list_tensor_files(directory, "input", graph.inputs.len())?;
        for (&tensor_id, path) in graph.inputs.iter().zip(input_paths) {
            inputs.insert(&graph[tensor_id].name, read_tensor_file(&path)?.tensor);
        }
        let outputs = graph.outputs.iter();
        let output_names: Vec<&str> = outputs.map(|&output| &*graph[output].name).collect();
        let expected_paths = list_tensor_files(directory, "output", output_names.len())?;
        runner.run_step(&inputs, &output_names)?;

        let mut failures = Vec::new();
        for (index, actual) in runner.results().iter().enumerate() {
            let name = output_names[index];
            if actual.ty.shape.is_container() {
                return Err(unsupported!("the output {} is not a tensor", quote(name)));
            }
            let expected = read_tensor_file(&expected_paths[index])?.tensor;
            failures.extend(self.compare_output(name, actual, &expected)?);
        }
        Ok(failures)
    }

    fn compare_output(&self, name: &str, actual: &Array, expected: &Tensor) -> Result<Vec<String>> {
        if actual.ty.dtype != expected.dtype {
            return Ok(vec![format!(
                "{}: expected the dtype {}, actual {}",
                text::escape(name),
                expected.dtype,
                actual.ty.dtype
            )]);
        }
        let mut tolerance = self.tolerance;
        if expected.dtype == Dtype::BF16 {
            tolerance.rtol = tolerance.rtol.max(MIN_BF16_RTOL);
        }
        compare_values(name, &actual.to_tensor(), expected, tolerance)
    }
}

/// The file of a sequence or a string input is not read, since its error would name no cause.
fn check_tensor_inputs(graph: &Graph) -> Result<()> {
    for &tensor_id in &graph.inputs {
        let input = &graph[tensor_id];
        if input.declared.as_ref().is_none_or(|ty| ty.dtype.is_none()) {
            let name = quote(&input.name);
            return Err(unsupported!("the input {name} is not a numeric tensor"));
        }
    }
    Ok(())
}

/// `role` is `input` or `output`.
fn list_tensor_files(directory: &Path, role: &str, expected_count: usize) -> Result<Vec<PathBuf>> {
    let paths = list_numbered_paths(directory, &format!("{role}_"), ".pb")?;
    ensure!(
        paths.len() == expected_count,
        "{}: the model has {}, but there are {} files named {role}_N.pb",
        text::format_path(directory),
        text::format_count(expected_count, role),
        paths.len()
    );
    Ok(paths)
}

/// Lists the entries of `directory` whose names are a number between `prefix` and `suffix`, in
/// numeric order.
fn list_numbered_paths(directory: &Path, prefix: &str, suffix: &str) -> Result<Vec<PathBuf>> {
    let parse_number = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        let digits = name.strip_prefix(prefix)?.strip_suffix(suffix)?;
        digits.parse::<u64>().ok()
    };
    let mut paths = list_entries(directory)?;
    paths.retain(|path| parse_number(path).is_some());
    paths.sort_by_key(|path| parse_number(path));
    Ok(paths)
}
