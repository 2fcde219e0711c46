//! Runs a test case's model, and compares its graph and results with the expected ones.

use std::path::Path;

use super::case_file::{GraphChecks, TestCase};
use super::exactness::list_inexact_products;
use crate::base::error::{Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::compiler::passes::optimizer_state::is_state_name;
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ops::F16Overflow;
use crate::services::test_runner::{Inputs, TestRunner};
use crate::services::test_utilities::compare_values;
use crate::tensor::Tensor;
use crate::tensor::analysis::compare::Tolerance;

/// A tensor from a case's `inputs` or `expected` file.
struct CaseTensor {
    name: String,
    tensor: Tensor,
    /// The numbers in a JSON file have no dtype.
    is_untyped: bool,
}

/// Returns a message for each failed check, and appends to `warnings`.
pub fn evaluate_case(case: &TestCase, warnings: &mut Vec<String>) -> Result<Vec<String>> {
    let mut runner = TestRunner::default();
    runner.training = case.training.clone();
    runner.pipeline = case.pipeline;
    runner.ipus = case.ipus;
    runner.phases = case.phases;
    runner.replicas = case.replicas.unwrap_or(1);
    runner.f16_overflow = case.f16_overflow;
    if let Some(name) = &case.target {
        runner.target = name.parse()?;
    }
    // Reading and comparing tensors is parallel work too, so it also uses the runner's threads.
    runner.install(|runner| run_checks(case, runner, warnings))
}

fn run_checks(
    case: &TestCase,
    runner: &mut TestRunner,
    warnings: &mut Vec<String>,
) -> Result<Vec<String>> {
    let tolerance = Tolerance::new(case.rtol, case.atol, case.equal_nan)?;
    runner.load(&case.directory.join(&case.model))?;
    let graph = runner.create_graph()?;
    let input_tensors = read_tensors(case, case.inputs.as_deref())?;
    let expected_tensors = read_tensors(case, case.expected.as_deref())?;
    ensure!(
        case.expected.is_none() || !expected_tensors.is_empty(),
        "the expected file holds no tensor"
    );
    let inputs = convert_inputs(&graph, &input_tensors);
    runner.batches_per_step = case
        .batches_per_step
        .unwrap_or_else(|| infer_batches_per_step(case, &graph, &inputs));

    let runs_model = case.inputs.is_some() || case.expected.is_some() || graph.inputs.is_empty();
    let mut failures = Vec::new();
    if case.graph.is_some() || !runs_model {
        let plan = runner.create_plan(&inputs, &[])?;
        if case.batches_per_step.is_some() || case.get_expected_error_code().is_some() {
            plan.create_schedule(runner.batches_per_step)?;
        }
        match &case.graph {
            Some(checks) => failures = check_graph_counts(checks, &plan),
            None => plan.graph.check_runnable()?,
        }
    }
    if runs_model {
        let actual_tensors = compute_results(runner, &graph, &inputs, &expected_tensors)?;
        for (actual, expected) in actual_tensors.iter().zip(&expected_tensors) {
            failures.extend(compare_result(actual, expected, tolerance)?);
        }
        let is_exact = case.rtol == 0.0 && case.atol == 0.0;
        if is_exact && let Some(plan) = runner.get_plan() {
            let names: Vec<&str> = expected_tensors
                .iter()
                .map(|tensor| &*tensor.name)
                .collect();
            warnings.extend(list_inexact_products(&plan.graph, &names));
        }
        if case.f16_overflow == F16Overflow::Saturate && runner.count_overflows() > 0 {
            let count = text::format_count(runner.count_overflows(), "F16 value");
            warnings.push(format!("{count} saturated"));
        }
    }
    Ok(failures)
}

fn read_tensors(case: &TestCase, relative_path: Option<&Path>) -> Result<Vec<CaseTensor>> {
    let Some(relative_path) = relative_path else {
        return Ok(Vec::new());
    };
    let bundle = Bundle::open(&[case.directory.join(relative_path)], None)?.require_readable()?;
    let read_failures = bundle.describe_read_failures();
    ensure!(read_failures.is_empty(), "{}", read_failures.join("\n"));
    let mut tensors = Vec::new();
    for entry in &bundle.entries {
        tensors.push(CaseTensor {
            name: entry.data.name.clone(),
            tensor: entry.data.tensor.clone(),
            is_untyped: bundle.files[entry.file]
                .format
                .is_some_and(|format| format.has_untyped_numbers),
        });
    }
    Ok(tensors)
}

/// Rounds untyped inputs to the dtypes that the model declares.
fn convert_inputs<'a>(graph: &Graph, tensors: &'a [CaseTensor]) -> Inputs<'a> {
    let mut inputs = Inputs::new();
    for input in tensors {
        let mut tensor = input.tensor.clone();
        if input.is_untyped
            && let Some(tensor_id) = graph.find_tensor(&input.name)
            && let Some(declared) = &graph[tensor_id].declared
            && let Some(dtype) = declared.dtype
        {
            tensor = tensor.convert_to(dtype, false);
        }
        inputs.insert(&input.name, tensor);
    }
    inputs
}

/// Returns the first dimension of an input that has one more axis than the model declares, apart
/// from the axes for accumulation and replicas. Without such an input, returns 1.
fn infer_batches_per_step(case: &TestCase, graph: &Graph, inputs: &Inputs) -> usize {
    let accumulates = case
        .training
        .as_ref()
        .is_some_and(|training| training.accumulate > 1);
    let is_replicated = case.replicas.is_some_and(|count| count > 1);
    let leading_axis_count = 1 + usize::from(accumulates) + usize::from(is_replicated);
    for &tensor_id in &graph.inputs {
        let input = &graph[tensor_id];
        if let Some(data) = inputs.get(input.name.as_str())
            && let Some(declared) = &input.declared
            && let Some(declared_dims) = &declared.dims
            && data.shape.rank() == declared_dims.len() + leading_axis_count
        {
            return data.shape[0];
        }
    }
    1
}

fn check_graph_counts(checks: &GraphChecks, plan: &Plan) -> Vec<String> {
    let mut failures = Vec::new();
    for (key, expected, actual) in [
        ("copies", checks.copy_count, plan.hops.len()),
        ("ipus", checks.ipu_count, plan.ipu_count),
        ("stages", checks.stage_count, plan.stage_ipus.len()),
    ] {
        if let Some(expected) = expected
            && expected != actual
        {
            failures.push(format!("graph.{key}: expected {expected}, actual {actual}"));
        }
    }
    failures
}

/// Runs one step, and returns the actual tensor for each of `expected_tensors`. In training, the
/// name of a weight refers to its value after the step.
fn compute_results(
    runner: &mut TestRunner,
    graph: &Graph,
    inputs: &Inputs,
    expected_tensors: &[CaseTensor],
) -> Result<Vec<Tensor>> {
    let is_training = runner.training.is_some();
    let names = expected_tensors.iter().map(|tensor| tensor.name.as_str());
    let mut output_names: Vec<&str> = names.clone().collect();
    output_names.retain(|name| !(is_training && is_weight(graph, name)));
    runner.run_step(inputs, &output_names)?;

    let mut outputs = runner.results().iter();
    let mut tensors = Vec::new();
    for name in names {
        let array = if is_training && is_weight(graph, name) {
            runner.weight(name)?
        } else {
            let output = outputs.next().cloned();
            output.ok_or_else(|| invalid!("{} was not computed", quote(name)))?
        };
        tensors.push(array.to_tensor());
    }
    Ok(tensors)
}

fn is_weight(graph: &Graph, name: &str) -> bool {
    match graph.find_tensor(name) {
        Some(tensor_id) => graph[tensor_id].is_weight(),
        None => is_state_name(name),
    }
}

fn compare_result(
    actual: &Tensor,
    expected: &CaseTensor,
    tolerance: Tolerance,
) -> Result<Vec<String>> {
    let expected_values = if expected.is_untyped && actual.dtype.is_float() {
        &expected.tensor.convert_to(actual.dtype, false)
    } else {
        &expected.tensor
    };
    compare_values(&expected.name, actual, expected_values, tolerance)
}
