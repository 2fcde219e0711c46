//! Compares fused plans with plans that run each op on its own.

use crate::base::ids::{IdVec, TensorId};
use crate::ir::builder::Builder;
use crate::ir::graph::Graph;
use crate::ir::model::Attribute;
use crate::ops::primitives::convert::cast_array;
use crate::ops::tests::create_sine_array;
use crate::ops::{ExecutionContext, ExecutionPlan, Registry, Retention, infer_types};
use crate::tensor::{Array, Dtype, Scalar};

/// An op's name, type and inputs.
type OpRow = (&'static str, &'static str, &'static [&'static str]);

const SWISH_WITH_RESIDUAL: &[OpRow] = &[
    ("gate", "Sigmoid", &["product"]),
    ("swish", "Mul", &["product", "gate"]),
    ("sum", "Add", &["swish", "residual"]),
    ("y", "Relu", &["sum"]),
];
const MASKED_POLYNOMIAL: &[OpRow] = &[
    ("biased", "Add", &["product", "row"]),
    ("power", "Pow", &["residual", "scalar"]),
    ("is_nan", "IsNaN", &["power"]),
    ("masked", "Where", &["is_nan", "scalar", "biased"]),
    ("quotient", "Div", &["masked", "row"]),
    ("y", "Clip", &["quotient", "scalar"]),
];

struct ProductCase {
    op_type: &'static str,
    input_dims: &'static [usize],
    weight_dims: &'static [usize],
    output_dims: &'static [usize],
    group_count: i64,
}

const fn create_case(
    op_type: &'static str,
    dims: [&'static [usize]; 3],
    group_count: i64,
) -> ProductCase {
    ProductCase {
        op_type,
        input_dims: dims[0],
        weight_dims: dims[1],
        output_dims: dims[2],
        group_count,
    }
}

/// One case for each way in which a kernel applies its epilogue, and one without a product.
const CASES: &[ProductCase] = &[
    create_case("Sub", [&[3, 1500], &[1500], &[3, 1500]], 1),
    create_case("MatMul", [&[7, 400], &[400, 601], &[7, 601]], 1),
    create_case("MatMul", [&[2, 90, 5], &[2, 5, 31], &[2, 90, 31]], 1),
    create_case("Gemm", [&[1, 3], &[3, 4100], &[1, 4100]], 1),
    create_case(
        "Conv",
        [&[1, 16, 18, 18], &[16, 16, 3, 3], &[1, 16, 16, 16]],
        1,
    ),
    create_case("Conv", [&[2, 9, 18, 18], &[9, 1, 3, 3], &[2, 9, 16, 16]], 9),
    create_case("Conv", [&[3, 2, 5, 5], &[60, 2, 1, 1], &[3, 60, 5, 5]], 1),
];

fn build_graph(case: &ProductCase, ops: &[OpRow], dtype: Dtype, outputs: &[&str]) -> Graph {
    let mut builder = Builder::default();
    for (name, dims) in [
        ("x", case.input_dims),
        ("w", case.weight_dims),
        ("residual", case.output_dims),
        ("row", &case.output_dims[case.output_dims.len() - 1..]),
        ("scalar", &[]),
    ] {
        builder.input(name, dtype, dims).unwrap();
    }
    let attributes = [("group", Attribute::Int(case.group_count))];
    builder.op_with("product", case.op_type, &["x", "w"], &attributes);
    for (name, op_type, inputs) in ops {
        builder.op(name, op_type, inputs);
    }
    let model = builder.finish(outputs);
    let mut graph = Graph::new(&model.graph, model.opset).unwrap();
    infer_types(&mut graph, &Registry).unwrap();
    graph
}

/// The last input element is NaN, unless it is the only one.
fn create_input(graph: &Graph, tensor_id: TensorId) -> Array {
    let ty = graph[tensor_id].ty.as_ref().unwrap();
    let value = if ty.shape.len() == 1 { -0.5 } else { f64::NAN };
    let array = create_sine_array(&ty.shape)
        .with_value(ty.shape.len() - 1..ty.shape.len(), Scalar::Float(value));
    cast_array(&array.unwrap(), ty.dtype)
}

struct RunResult {
    outputs: Vec<Array>,
    deferred_count: usize,
}

fn run_graph(graph: &Graph, inputs: &[Array], fuses_ops: bool) -> RunResult {
    let mut plan = ExecutionPlan::new(graph, Retention::Outputs(graph.outputs.clone()), &Registry);
    if fuses_ops {
        plan.fuse_ops(graph);
    }
    let mut values: IdVec<TensorId, Option<Array>> = IdVec::from(vec![None; graph.tensors.len()]);
    for (&tensor_id, input) in graph.inputs.iter().zip(inputs) {
        values[tensor_id] = Some(input.clone());
    }
    let context = ExecutionContext::default();
    let mut deferred_count = 0;
    for op_id in graph.ops.keys() {
        let outputs = plan
            .evaluate_or_defer_step(graph, op_id, &values, &context)
            .unwrap();
        deferred_count += usize::from(outputs.is_empty());
        plan.commit_step(graph, op_id, outputs, &mut values);
    }
    let outputs = graph.outputs.iter().map(|&id| values[id].clone().unwrap());
    RunResult {
        outputs: outputs.collect(),
        deferred_count,
    }
}

#[track_caller]
fn assert_fusion_changes_nothing(graph: &Graph, inputs: &[Array], expected_deferred_count: usize) {
    let fused = run_graph(graph, inputs, true);
    assert_eq!(fused.deferred_count, expected_deferred_count);
    for (actual, expected) in fused
        .outputs
        .iter()
        .zip(run_graph(graph, inputs, false).outputs)
    {
        assert!(actual.is_identical(&expected), "{}", expected.ty);
    }
}

fn create_inputs(graph: &Graph) -> Vec<Array> {
    graph
        .inputs
        .iter()
        .map(|&id| create_input(graph, id))
        .collect()
}

#[test]
fn fused_groups_give_identical_bits() {
    for case in CASES {
        for (ops, dtype) in [
            (SWISH_WITH_RESIDUAL, Dtype::F32),
            (SWISH_WITH_RESIDUAL, Dtype::F16),
            (MASKED_POLYNOMIAL, Dtype::F32),
        ] {
            let graph = build_graph(case, ops, dtype, &["y"]);
            assert_fusion_changes_nothing(&graph, &create_inputs(&graph), ops.len());
        }
    }
}

#[test]
fn retained_tensor_ends_a_group() {
    let graph = build_graph(&CASES[0], SWISH_WITH_RESIDUAL, Dtype::F32, &["swish", "y"]);
    assert_fusion_changes_nothing(&graph, &create_inputs(&graph), 3);
}

#[test]
fn inputs_of_unexpected_shapes_run_op_by_op() {
    let graph = build_graph(&CASES[0], SWISH_WITH_RESIDUAL, Dtype::F32, &["y"]);
    let mut inputs = create_inputs(&graph);
    inputs[0] = create_sine_array(&[2, 3, 1500]);
    assert_fusion_changes_nothing(&graph, &inputs, 4);
}
