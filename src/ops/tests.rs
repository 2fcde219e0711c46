//! Edge cases of the ops, and the inputs that they must reject.

use super::kernel::{Kernel, Operand};
use super::preparation::{KernelFactory, Preparation};
use super::{Domain, ExecutionContext, Registry, evaluate_op};
use crate::base::error::Result;
use crate::ir::model::Attribute::{self, Float, Int, Ints, Text};
use crate::ir::model::{GraphDef, Node, ValueInfo, encode_element_type};
use crate::ir::op::{Op, OpKind};
use crate::tensor::{Array, Dtype};

const DEFAULT_OPSET: i64 = 19;

fn create_floats(dims: &[usize], values: &[f32]) -> Array {
    Array::from_f32(dims, values.into()).unwrap()
}

fn create_ints(values: &[i64]) -> Array {
    Array::from_i64(&[values.len()], values.into()).unwrap()
}

/// Creates an F32 array whose elements are the sines of their flat indices.
pub fn create_sine_array(dims: &[usize]) -> Array {
    let element_count: usize = dims.iter().product();
    let values = (0..element_count)
        .map(|index| (index as f32).sin())
        .collect();
    Array::from_f32(dims, values).unwrap()
}

pub fn create_node(op_type: &str, attributes: &[(&str, Attribute)]) -> Node {
    let attributes = attributes
        .iter()
        .map(|(name, value)| (name.to_string(), value.clone()))
        .collect();
    Node {
        op_type: op_type.into(),
        outputs: vec!["y".into()],
        attributes,
        ..Node::default()
    }
}

fn connect_node(mut node: Node, inputs: &[&str], outputs: &[&str]) -> Node {
    node.inputs = inputs.iter().map(ToString::to_string).collect();
    node.outputs = outputs.iter().map(ToString::to_string).collect();
    node
}

/// Returns the first output of `node`, rounded to its dtype.
pub fn run_node(node: &Node, opset: i64, inputs: &[&Array]) -> Result<Array> {
    Registry.check_supported(node, opset)?;
    let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
    let op = Op::new(node.clone(), opset, OpKind::Model(0));
    let mut outputs = evaluate_op(&op, &inputs, &Registry, &ExecutionContext::default())?;
    Ok(outputs.remove(0).round_to_dtype())
}

fn compute_op(op_type: &str, attributes: &[(&str, Attribute)], inputs: &[&Array]) -> Vec<f64> {
    run_node(&create_node(op_type, attributes), DEFAULT_OPSET, inputs)
        .unwrap()
        .to_f64()
}

fn compute_loss(op_type: &str, attributes: &[(&str, Attribute)], inputs: &[&Array]) -> Vec<f64> {
    let loss = Node {
        domain: Domain::Graphcore.name().into(),
        ..create_node(op_type, attributes)
    };
    run_node(&loss, 11, inputs).unwrap().to_f64()
}

fn cast_array(input: &Array, dtype: Dtype) -> Array {
    run_node(
        &create_node("Cast", &[("to", Int(encode_element_type(dtype)))]),
        DEFAULT_OPSET,
        &[input],
    )
    .unwrap()
}

/// Creates an operand with the type of `array`, whose value is not known before the run.
fn create_dynamic_operand(array: &Array) -> Operand<'_> {
    Operand {
        ty: array.ty(),
        value: None,
    }
}

/// Returns `None` if the preparation is deferred.
fn prepare_kernel(node: &Node, operands: [Operand; 2]) -> Option<Kernel> {
    match Registry
        .prepare(node, DEFAULT_OPSET, &operands.map(Some))
        .unwrap()
    {
        Preparation::Ready(kernel) => Some(kernel),
        Preparation::Deferred => None,
    }
}

#[test]
fn f16_results_are_rounded_and_overflow_to_infinity() {
    let input = cast_array(&create_floats(&[2], &[300.0, 0.1]), Dtype::F16);
    assert_eq!(input.to_f64()[1], half::f16::from_f32(0.1).to_f64());
    assert_eq!(compute_op("Mul", &[], &[&input, &input])[0], f64::INFINITY);
}

#[test]
fn ops_propagate_nan() {
    let op_types = "Relu LeakyRelu Clip Sign Sigmoid HardSigmoid Tanh Erf Exp Softplus \
                    Softmax LogSoftmax MaxPool GlobalMaxPool ReduceMax ReduceMin";
    let one = create_floats(&[], &[1.0]);
    for (length, nan_index) in [(1, 0), (3, 1), (70, 0), (70, 40), (70, 69)] {
        let mut values = vec![1.0; length];
        values[nan_index] = f32::NAN;
        let input = create_floats(&[1, 1, length], &values);
        let attributes = [("kernel_shape", Ints(vec![length as i64]))];
        for op_type in op_types.split(' ') {
            let output = compute_op(op_type, &attributes, &[&input]);
            let has_nan = output.into_iter().any(f64::is_nan);
            assert!(
                has_nan,
                "{op_type} with NaN at index {nan_index} of {length}"
            );
        }
        for op_type in ["Max", "Min"] {
            assert!(
                compute_op(op_type, &[], &[&input, &one])[nan_index].is_nan(),
                "{op_type}"
            );
            assert!(
                compute_op(op_type, &[], &[&one, &input])[nan_index].is_nan(),
                "{op_type}"
            );
        }
    }
}

#[test]
fn softmax_flattens_trailing_axes_before_opset_13() {
    let softmax = create_node("Softmax", &[("axis", Int(1))]);
    let input = create_floats(&[1, 2, 2], &[0.0; 4]);
    assert_eq!(
        run_node(&softmax, 11, &[&input]).unwrap().to_f64(),
        [0.25; 4]
    );
    assert_eq!(
        run_node(&softmax, 13, &[&input]).unwrap().to_f64(),
        [0.5; 4]
    );
}

#[test]
fn sign_and_cast_to_bool_distinguish_zero_from_fractions() {
    let input = create_floats(&[3], &[0.0, 0.5, -2.0]);
    assert_eq!(compute_op("Sign", &[], &[&input]), [0.0, 1.0, -1.0]);
    assert_eq!(cast_array(&input, Dtype::Bool).to_f64(), [0.0, 1.0, 1.0]);
}

#[test]
fn argmax_breaks_ties_by_select_last_index() {
    let input = create_floats(&[1, 1, 4], &[0.0, 0.5, 0.5, -2.0]);
    assert_eq!(compute_op("ArgMax", &[("axis", Int(2))], &[&input]), [1.0]);
    let attributes = [("axis", Int(2)), ("select_last_index", Int(1))];
    assert_eq!(compute_op("ArgMax", &attributes, &[&input]), [2.0]);
}

#[test]
fn same_lower_pads_at_the_start() {
    let input = create_floats(&[1, 1, 4], &[0.0, 0.5, 0.5, -2.0]);
    let attributes = [
        ("kernel_shape", Ints(vec![2])),
        ("auto_pad", Text("SAME_LOWER".into())),
    ];
    assert_eq!(
        compute_op("MaxPool", &attributes, &[&input]),
        [0.0, 0.5, 0.5, 0.5]
    );
}

#[test]
fn matmul_with_a_vector_drops_the_last_axis() {
    let matrices = create_floats(&[2, 1, 1, 2], &[1.0, 2.0, 3.0, 4.0]);
    let vector = create_floats(&[2], &[1.0, 10.0]);
    let product = run_node(&create_node("MatMul", &[]), 13, &[&matrices, &vector]).unwrap();
    assert_eq!(product.ty.shape[..], [2, 1, 1]);
    assert_eq!(product.to_f64(), [21.0, 43.0]);
}

fn resize_vector(attributes: &[(&str, Attribute)], values: &[f32], scale: f32) -> Vec<f64> {
    let input = create_floats(&[values.len()], values);
    let region = create_floats(&[0], &[]);
    let scales = create_floats(&[1], &[scale]);
    compute_op("Resize", attributes, &[&input, &region, &scales])
}

#[test]
fn cubic_resize_overshoots_the_input_range() {
    let actual = resize_vector(&[("mode", Text("cubic".into()))], &[0.0, 1.0], 2.0);
    let expected = [-27.0, 58.0, 198.0, 283.0].map(|numerator| numerator / 256.0);
    assert_eq!(actual, expected);
}

#[test]
fn align_corners_uses_the_integer_output_length() {
    let attributes = [
        ("mode", Text("linear".into())),
        (
            "coordinate_transformation_mode",
            Text("align_corners".into()),
        ),
    ];
    assert_eq!(
        resize_vector(&attributes, &[1.0, 2.0, 3.0, 4.0], 0.6),
        [1.0, 4.0]
    );
}

#[test]
fn clip_defaults_to_the_largest_finite_value() {
    let infinities = create_floats(&[2], &[f32::NEG_INFINITY, f32::INFINITY]);
    let cases = [
        (Dtype::F32, 13, f64::from(f32::MAX)),
        (Dtype::F16, 13, 65504.0),
        (Dtype::BF16, 13, half::bf16::MAX.to_f64()),
        (Dtype::F64, 13, f64::MAX),
        (Dtype::F16, 9, 65504.0),
        (Dtype::F64, 9, f64::from(f32::MAX)),
    ];
    for (dtype, opset, expected) in cases {
        let input = cast_array(&infinities, dtype);
        let output = run_node(&create_node("Clip", &[]), opset, &[&input]).unwrap();
        assert_eq!(
            output.to_f64(),
            [-expected, expected],
            "{dtype}, opset {opset}"
        );
    }
    let lower_bound = create_floats(&[], &[0.0]);
    assert_eq!(
        compute_op("Clip", &[], &[&infinities, &lower_bound]),
        [0.0, f32::MAX.into()]
    );
}

#[test]
fn integer_addition_keeps_64_bits() {
    let input = create_ints(&[(1 << 60) + 1]);
    let sum = run_node(&create_node("Add", &[]), 14, &[&input, &input]).unwrap();
    assert_eq!(sum.values::<i64>(), [(1 << 61) + 2]);
}

#[test]
fn slice_clamps_extreme_bounds() {
    let input = create_ints(&[1, 2, 3]);
    let zero = create_ints(&[0]);
    let one = create_ints(&[1]);
    let minus_one = create_ints(&[-1]);
    let tail = compute_op("Slice", &[], &[&input, &one, &create_ints(&[i64::MAX])]);
    assert_eq!(tail, [2.0, 3.0]);
    let reversing_inputs = [
        &input,
        &minus_one,
        &create_ints(&[i64::MIN]),
        &zero,
        &minus_one,
    ];
    assert_eq!(compute_op("Slice", &[], &reversing_inputs), [3.0, 2.0, 1.0]);
}

#[test]
fn invalid_inputs_are_errors() {
    let first_input = create_ints(&[1, 2]);
    let cases = [
        ("Div", create_ints(&[1, 0]), "divided by zero"),
        ("Gather", create_ints(&[2]), "index 2 is out"),
        ("Add", create_ints(&[1, 2, 3]), "do not broadcast"),
        ("Add", create_sine_array(&[2]), "mix S64 and F32"),
        ("Reshape", create_ints(&[-1, -1]), "cannot be reshaped"),
        ("Expand", create_ints(&[1 << 40, 1]), "over the limit"),
    ];
    for (op_type, second_input, expected) in cases {
        let result = run_node(
            &create_node(op_type, &[]),
            DEFAULT_OPSET,
            &[&first_input, &second_input],
        );
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected), "{op_type}: {message}");
    }
}

#[test]
fn unsupported_nodes_are_rejected_with_the_cause() {
    let branch = Attribute::Graph(GraphDef {
        nodes: vec![create_node("ImageDecoder", &[])],
        ..GraphDef::default()
    });
    let two_values = Attribute::Tensor(create_ints(&[1, 2]).to_tensor());
    let cases = [
        (create_node("Relu", &[]), 5, "opset 5"),
        (create_node("Scan", &[]), 7, "from 8 to"),
        (
            create_node(
                "BatchNormalization",
                &[("spatial", Int(0)), ("is_test", Int(0))],
            ),
            6,
            "spatial = 0",
        ),
        (
            create_node("Pad", &[("mode", Text("mirror".into()))]),
            13,
            "mirror",
        ),
        (create_node("Cast", &[("to", Int(8))]), 13, "type 8"),
        (
            create_node("ConstantOfShape", &[("value", two_values)]),
            13,
            "one element",
        ),
        (
            create_node("If", &[("then_branch", branch)]),
            13,
            "ImageDecoder",
        ),
    ];
    for (node, opset, expected) in cases {
        let error = Registry.check_supported(&node, opset).unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::Unsupported);
        let message = error.to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn dropout_of_opset_6_is_random_unless_is_test_is_set() {
    let create_dropout = |is_test| create_node("Dropout", &[("is_test", Int(is_test))]);
    for is_test in [0, 1] {
        let node = create_dropout(is_test);
        let context = super::registry::create_context(&node, 6, &[]);
        let is_random = super::is_random_in_training(&context, |_| None).unwrap();
        assert_eq!(is_random, is_test == 0);
    }
    let error = run_node(&create_dropout(0), 6, &[&create_sine_array(&[2])]).unwrap_err();
    assert!(error.to_string().contains("--train"), "{error}");
}

#[test]
fn kernel_rejects_a_changed_constant_input() {
    let reshape = create_node("Reshape", &[]);
    let input = create_sine_array(&[6]);
    let shape = create_ints(&[2, 3]);
    let input_operand = create_dynamic_operand(&input);
    assert!(prepare_kernel(&reshape, [input_operand, create_dynamic_operand(&shape)]).is_none());

    let kernel = prepare_kernel(&reshape, [input_operand, Operand::from_value(&shape)]).unwrap();
    let new_shape = create_ints(&[3, 2]);
    let inputs = [Some(&input), Some(&new_shape)];
    assert!(kernel.accepts_inputs(&[Some(&input), Some(&shape)]));
    assert!(!kernel.accepts_inputs(&inputs));
}

fn multiply_in_pool(kernel: &Kernel, left: &Array, right: &Array, thread_count: usize) -> Array {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(thread_count)
        .build()
        .unwrap();
    let mut outputs = pool
        .install(|| kernel.run(&[Some(left), Some(right)], &ExecutionContext::default()))
        .unwrap();
    outputs.remove(0)
}

#[test]
fn matmul_does_not_depend_on_thread_count_or_cached_packing() {
    for row_count in [1, 70] {
        let left = create_sine_array(&[row_count, 300]);
        let right = create_sine_array(&[300, 700]);
        let operands = [&left, &right].map(create_dynamic_operand);
        let kernel = prepare_kernel(&create_node("MatMul", &[]), operands).unwrap();
        let expected = multiply_in_pool(&kernel, &left, &right, 1);
        for thread_count in [2, 3] {
            let actual = multiply_in_pool(&kernel, &left, &right, thread_count);
            assert!(actual.is_identical(&expected), "{thread_count} threads");
        }
        let zeros = Array::from_constant(right.ty.clone(), 0.0);
        let product = multiply_in_pool(&kernel, &left, &zeros, 1);
        assert!(product.to_f64().iter().all(|&value| value == 0.0));
    }
}

fn create_value_infos(names: &[&str]) -> Vec<ValueInfo> {
    names
        .iter()
        .map(|&name| ValueInfo {
            name: name.into(),
            ..ValueInfo::default()
        })
        .collect()
}

/// Runs a Loop that starts at 1, and adds a captured tensor with the value 10 in each iteration.
fn run_summing_loop(trip_count: i64) -> Result<Array> {
    let body = GraphDef {
        nodes: vec![connect_node(
            create_node("Add", &[]),
            &["sum", "step"],
            &["next_sum"],
        )],
        inputs: create_value_infos(&["iteration", "condition", "sum"]),
        outputs: create_value_infos(&["condition", "next_sum", "iteration"]),
        ..GraphDef::default()
    };
    let loop_node = connect_node(
        create_node("Loop", &[("body", Attribute::Graph(body))]),
        &["trip_count", "condition", "start"],
        &["total", "iterations"],
    );
    let condition = Array::from_bool(&[], &[true]).unwrap();
    let start = create_ints(&[1]);
    let step = create_ints(&[10]);
    run_node(
        &loop_node,
        13,
        &[&create_ints(&[trip_count]), &condition, &start, &step],
    )
}

#[test]
fn loop_body_reads_captured_tensors() {
    assert_eq!(run_summing_loop(3).unwrap().to_f64(), [31.0]);
}

#[test]
fn unbounded_loop_is_an_error() {
    let message = run_summing_loop(i64::MAX).unwrap_err().to_string();
    assert!(message.contains("did not end"), "{message}");
}

#[test]
fn losses_apply_their_reduction() {
    let input = create_floats(&[2, 2], &[-1.0, 0.0, -3.0, 4.0]);
    let labels = create_ints(&[1, 0]);
    assert_eq!(
        compute_loss("L1", &[("lambda", Float(0.5))], &[&input]),
        [1.0]
    );

    let unreduced = [("reduction", Text("None".into()))];
    assert_eq!(
        compute_loss("IdentityLoss", &unreduced, &[&input]),
        input.to_f64()
    );

    let ignoring = [("inputIsLogProbability", Int(1)), ("ignoreIndex", Int(1))];
    assert_eq!(compute_loss("Nll", &ignoring, &[&input, &labels]), [3.0]);

    let summed = [("reduction", Text("Sum".into()))];
    let expected = f64::from(-2.0 * 1e-7f32.ln());
    assert_eq!(compute_loss("Nll", &summed, &[&input, &labels]), [expected]);
}

#[test]
fn sgd_update_subtracts_the_scaled_gradient() {
    let update = Node {
        domain: Domain::Internal.name().into(),
        ..create_node("SgdUpdate", &[("lr", Float(0.5))])
    };
    let weight = create_floats(&[2], &[1.0, 2.0]);
    let gradient = create_floats(&[2], &[4.0, -2.0]);
    assert_eq!(
        run_node(&update, 13, &[&weight, &gradient])
            .unwrap()
            .to_f64(),
        [-1.0, 3.0]
    );
}
