//! Checks every op against `tests/fixtures/op-cases.jsonl`, which `generate_op_cases.py` writes,
//! and against the files in `tests/fixtures/op_cases/`.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ExecutionContext, ExecutionPlan, Registry, Retention};
use crate::base::error::Result;
use crate::base::ids::IdVec;
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, Dim, GraphDef, Initializer, Node, ValueInfo};
use crate::tensor::{Array, Dtype, Shape, TensorType};

#[derive(Clone, Deserialize)]
struct Case {
    /// The file name and the line number.
    #[serde(skip)]
    location: String,
    op_type: String,
    domain: String,
    opset: i64,
    /// The implementation that computed `outputs`.
    source: String,
    attributes: BTreeMap<String, AttributeSpec>,
    inputs: Vec<Option<TensorSpec>>,
    /// The outer tensors that the op's subgraphs read.
    #[serde(default)]
    captures: BTreeMap<String, TensorSpec>,
    /// `None` is an omitted output.
    outputs: Vec<Option<TensorSpec>>,
}

#[derive(Clone, Deserialize)]
struct TensorSpec {
    dtype: String,
    shape: Vec<usize>,
    /// Repeated until they fill `shape`. A non-finite value is a string.
    values: Vec<Value>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
enum AttributeSpec {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    String(String),
    Strings(Vec<String>),
    Tensor(TensorSpec),
    Graph(GraphSpec),
}

#[derive(Clone, Deserialize)]
struct GraphSpec {
    nodes: Vec<NodeSpec>,
    initializers: BTreeMap<String, TensorSpec>,
    inputs: Vec<ValueInfoSpec>,
    outputs: Vec<ValueInfoSpec>,
}

#[derive(Clone, Deserialize)]
struct NodeSpec {
    op_type: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    attributes: BTreeMap<String, AttributeSpec>,
}

#[derive(Clone, Deserialize)]
struct ValueInfoSpec {
    name: String,
    /// `None` for a value that is no tensor, or whose type is not declared.
    dtype: Option<String>,
    /// The inner `None` is a dynamic dimension.
    shape: Option<Vec<Option<usize>>>,
}

/// How a case's inputs enter the graph.
#[derive(Clone, Copy, Debug)]
enum InputMode {
    /// Their values are known during inference, and a composite op runs as one kernel.
    Initializers,
    /// Only their types are known during inference, and a composite op is expanded.
    GraphInputs,
}

fn parse_float(value: &Value) -> f64 {
    match value {
        Value::String(text) => text.parse().unwrap(),
        number => number.as_f64().unwrap(),
    }
}

impl TensorSpec {
    fn to_array(&self) -> Array {
        let dtype: Dtype = self.dtype.parse().unwrap();
        let ty = TensorType::new(dtype, Shape::new(&self.shape).unwrap());
        let values = self.values.iter().cycle().take(ty.shape.len());
        if dtype == Dtype::F64 {
            Array::new(ty, values.map(parse_float).collect())
        } else if dtype.is_float() {
            Array::new(ty, values.map(|value| parse_float(value) as f32).collect())
        } else {
            Array::new(ty, values.map(|value| value.as_i64().unwrap()).collect())
        }
    }
}

impl ValueInfoSpec {
    fn to_value_info(&self) -> ValueInfo {
        let to_dim = |dim: &Option<usize>| dim.map_or(Dim::Named(String::new()), Dim::Fixed);
        let shape = self.shape.as_ref();
        ValueInfo {
            name: self.name.clone(),
            dtype: self.dtype.as_ref().map(|name| name.parse().unwrap()),
            dims: shape.map(|dims| dims.iter().map(to_dim).collect()),
            ..ValueInfo::default()
        }
    }
}

impl GraphSpec {
    fn to_graph(&self) -> GraphDef {
        let mut graph = GraphDef::default();
        for node in &self.nodes {
            graph.nodes.push(Node {
                op_type: node.op_type.clone(),
                inputs: node.inputs.clone(),
                outputs: node.outputs.clone(),
                attributes: build_attributes(&node.attributes),
                ..Node::default()
            });
        }
        for (name, tensor) in &self.initializers {
            graph
                .initializers
                .push(build_initializer(name, &tensor.to_array()));
        }
        graph.inputs = self
            .inputs
            .iter()
            .map(ValueInfoSpec::to_value_info)
            .collect();
        graph.outputs = self
            .outputs
            .iter()
            .map(ValueInfoSpec::to_value_info)
            .collect();
        graph
    }
}

fn build_initializer(name: &str, array: &Array) -> Initializer {
    Initializer {
        name: name.into(),
        ty: array.ty().clone(),
        data: Some(array.to_tensor()),
    }
}

fn build_attributes(specs: &BTreeMap<String, AttributeSpec>) -> Vec<(String, Attribute)> {
    let mut attributes = Vec::new();
    for (name, spec) in specs {
        let attribute = match spec {
            AttributeSpec::Int(value) => Attribute::Int(*value),
            AttributeSpec::Ints(values) => Attribute::Ints(values.clone()),
            AttributeSpec::Float(value) => Attribute::Float(*value),
            AttributeSpec::Floats(values) => Attribute::Floats(values.clone()),
            AttributeSpec::String(value) => Attribute::Text(value.clone()),
            AttributeSpec::Strings(values) => Attribute::Texts(values.clone()),
            AttributeSpec::Tensor(tensor) => Attribute::Tensor(tensor.to_array().to_tensor()),
            AttributeSpec::Graph(graph) => Attribute::Graph(graph.to_graph()),
        };
        attributes.push((name.clone(), attribute));
    }
    attributes
}

/// Returns a graph of the case's one node, and the value of each tensor that the node reads.
fn build_graph(case: &Case, mode: InputMode) -> (GraphDef, BTreeMap<String, Array>) {
    let mut graph = GraphDef::default();
    let mut feeds = BTreeMap::new();
    let mut node = Node {
        op_type: case.op_type.clone(),
        domain: case.domain.clone(),
        attributes: build_attributes(&case.attributes),
        ..Node::default()
    };
    for (index, input) in case.inputs.iter().enumerate() {
        let mut name = String::new();
        if let Some(tensor) = input {
            name = format!("x{index}");
            feeds.insert(name.clone(), tensor.to_array());
        }
        node.inputs.push(name);
    }
    for (name, tensor) in &case.captures {
        feeds.insert(name.clone(), tensor.to_array());
    }
    for (name, array) in &feeds {
        match mode {
            InputMode::Initializers => graph.initializers.push(build_initializer(name, array)),
            InputMode::GraphInputs => graph.inputs.push(ValueInfo::from_type(name, array.ty())),
        }
    }
    for (index, output) in case.outputs.iter().enumerate() {
        if output.is_none() {
            node.outputs.push(String::new());
            continue;
        }
        let name = format!("y{index}");
        node.outputs.push(name.clone());
        graph.outputs.push(ValueInfo {
            name,
            ..ValueInfo::default()
        });
    }
    graph.nodes.push(node);
    (graph, feeds)
}

/// What inference and evaluation produced for one output.
struct ActualOutput {
    inferred_type: Option<TensorType>,
    /// The constant-folded value, if any, then the result of each evaluation.
    values: Vec<Array>,
}

/// The only function here that calls inference and the kernels.
fn run_graph(
    graph_def: &GraphDef,
    opset: i64,
    feeds: &BTreeMap<String, Array>,
    mode: InputMode,
) -> Result<Vec<ActualOutput>> {
    let mut graph = Graph::new(graph_def, opset)?;
    match mode {
        InputMode::Initializers => super::infer_types(&mut graph, &Registry)?,
        InputMode::GraphInputs => super::infer_and_expand(&mut graph)?,
    }
    graph.check_runnable()?;
    let mut outputs = Vec::new();
    for &id in &graph.outputs {
        let values = Vec::from_iter(graph[id].constant_value.clone());
        outputs.push(ActualOutput {
            inferred_type: graph[id].ty.clone(),
            values,
        });
    }
    let plan = ExecutionPlan::new(&graph, Retention::All, &Registry);
    let mut values = IdVec::new();
    for tensor in &graph.tensors {
        let value = feeds.get(&tensor.name).or(tensor.constant_value.as_ref());
        values.push(value.cloned());
    }
    // A kernel may cache data, such as packed weights, for its second evaluation.
    for _ in 0..2 {
        for op_id in graph.ops.keys() {
            plan.execute_step(&graph, op_id, &mut values, &ExecutionContext::default())?;
        }
        for (output, &id) in outputs.iter_mut().zip(&graph.outputs) {
            output.values.extend(values[id].clone());
        }
    }
    Ok(outputs)
}

fn is_close(actual: f64, expected: f64, dtype: Dtype) -> bool {
    if !expected.is_finite() {
        return actual == expected || (actual.is_nan() && expected.is_nan());
    }
    let (relative_tolerance, absolute_tolerance) = match dtype {
        Dtype::F64 => (1e-9, 1e-12),
        Dtype::F32 => (1e-5, 1e-6),
        Dtype::F16 => (1e-3, 0.0),
        _ => (0.0, 0.0),
    };
    (actual - expected).abs() <= absolute_tolerance + relative_tolerance * expected.abs()
}

fn compare_arrays(actual: &Array, expected: &Array) -> Result<(), String> {
    if actual.ty() != expected.ty() {
        return Err(format!(
            "type is {}, expected {}",
            actual.ty(),
            expected.ty()
        ));
    }
    let dtype = expected.ty().dtype;
    let actual_values = actual.to_f64();
    let expected_values = expected.to_f64();
    for index in 0..expected_values.len() {
        let is_equal = if dtype.is_float() {
            is_close(actual_values[index], expected_values[index], dtype)
        } else {
            actual.values::<i64>()[index] == expected.values::<i64>()[index]
        };
        if !is_equal {
            return Err(format!(
                "element {index} is {}, expected {}",
                actual_values[index], expected_values[index]
            ));
        }
    }
    Ok(())
}

fn check_case(case: &Case, mode: InputMode) -> Result<(), String> {
    let (graph, feeds) = build_graph(case, mode);
    let outputs = run_graph(&graph, case.opset, &feeds, mode).map_err(|error| error.to_string())?;
    let expected_outputs = case.outputs.iter().flatten().map(TensorSpec::to_array);
    for (index, (output, expected)) in outputs.iter().zip(expected_outputs).enumerate() {
        if let Some(ty) = &output.inferred_type
            && ty != expected.ty()
        {
            return Err(format!(
                "output {index}: inferred type is {ty}, expected {}",
                expected.ty()
            ));
        }
        if output.values.is_empty() {
            return Err(format!("output {index} was not computed"));
        }
        for actual in &output.values {
            compare_arrays(actual, &expected)
                .map_err(|message| format!("output {index}: {message}"))?;
        }
    }
    Ok(())
}

fn load_cases() -> Vec<Case> {
    let fixture_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let mut paths = vec![fixture_directory.join("op-cases.jsonl")];
    for entry in fixture_directory.join("op_cases").read_dir().unwrap() {
        paths.push(entry.unwrap().path());
    }
    paths.retain(|path| path.extension() == Some("jsonl".as_ref()));
    let mut cases = Vec::new();
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        for (line_number, line) in (1..).zip(text.lines()) {
            cases.push(Case {
                location: format!("{}:{line_number}", path.file_name().unwrap().display()),
                ..serde_json::from_str(line).unwrap()
            });
        }
    }
    cases
}

fn assert_cases_pass(mode: InputMode) {
    let mut failures = Vec::new();
    for case in load_cases() {
        let result = catch_unwind(AssertUnwindSafe(|| check_case(&case, mode)));
        if let Err(message) = result.unwrap_or_else(|_| Err("panicked".into())) {
            failures.push(format!(
                "{}: {} ({}): {message}",
                case.location, case.op_type, case.source
            ));
        }
    }
    assert!(
        failures.is_empty(),
        "{} cases failed with {mode:?}:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

#[test]
fn ops_match_reference_with_initializers() {
    assert_cases_pass(InputMode::Initializers);
}

#[test]
fn ops_match_reference_with_graph_inputs() {
    assert_cases_pass(InputMode::GraphInputs);
}

/// An op that reads or writes a sequence is tested inside a subgraph.
fn has_inner_op(attributes: &BTreeMap<String, AttributeSpec>, op_type: &str) -> bool {
    attributes.values().any(|attribute| match attribute {
        AttributeSpec::Graph(graph) => graph.nodes.iter().any(|node| node.op_type == op_type),
        _ => false,
    })
}

#[test]
fn every_registered_op_has_a_case() {
    let cases = load_cases();
    let mut untested_ops = Vec::new();
    for definition in crate::ops::registry::list_definitions() {
        let domain = definition.domain.name();
        let is_tested = |case: &Case| {
            (case.domain == domain && case.op_type == definition.op_type)
                || (domain.is_empty() && has_inner_op(&case.attributes, definition.op_type))
        };
        if !cases.iter().any(is_tested) {
            untested_ops.push(definition.op_type);
        }
    }
    assert!(
        untested_ops.is_empty(),
        "add cases to a module in tests/fixtures/op_cases/ for {untested_ops:?}"
    );
}

/// Returns copies of `case`, in each of which one integer attribute or input element is extreme.
fn list_extreme_variants(case: &Case) -> Vec<Case> {
    let mut variants = Vec::new();
    for extreme in [i64::MIN, -1, 0, 1 << 40, i64::MAX] {
        for name in case.attributes.keys() {
            let mut variant = case.clone();
            match variant.attributes.get_mut(name) {
                Some(AttributeSpec::Int(value)) => *value = extreme,
                Some(AttributeSpec::Ints(values)) => values[0] = extreme,
                _ => continue,
            }
            variants.push(variant);
        }
    }
    let floats = [json!("nan"), json!("-inf"), json!(1e30)];
    let integers = [json!(-1), json!(0), json!(1_i64 << 40), json!(i64::MAX)];
    for (index, input) in case.inputs.iter().enumerate() {
        let extremes = match input {
            Some(tensor) if tensor.values.is_empty() => continue,
            Some(tensor) if tensor.dtype == "F32" => &floats[..],
            Some(tensor) if tensor.dtype == "S64" => &integers[..],
            _ => continue,
        };
        for extreme in extremes {
            let mut variant = case.clone();
            let values = &mut variant.inputs[index].as_mut().unwrap().values;
            *values.last_mut().unwrap() = extreme.clone();
            variants.push(variant);
        }
    }
    variants
}

#[test]
fn extreme_sizes_and_coordinates_cause_no_panic() {
    let families = ["arrays", "legacy", "spectral", "vision"];
    let mut failures = Vec::new();
    for case in load_cases() {
        if !families.iter().any(|name| case.location.starts_with(name)) {
            continue;
        }
        for variant in list_extreme_variants(&case) {
            let run_variant = || check_case(&variant, InputMode::Initializers);
            if catch_unwind(AssertUnwindSafe(run_variant)).is_err() {
                failures.push(format!("{}: {}", case.location, case.op_type));
            }
        }
    }
    assert!(failures.is_empty(), "panics in {failures:?}");
}
