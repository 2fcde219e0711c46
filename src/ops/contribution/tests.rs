//! Hand-computed contributors, and a comparison of the rules with their kernels.

use super::dispatch::find_rule;
use super::{OutputElement, find_contributor};
use crate::base::error::Result;
use crate::ir::model::Attribute::{self, Float, Int, Ints, Text};
use crate::ir::op::{Op, OpKind};
use crate::ops::OpCategory;
use crate::ops::registry::list_definitions;
use crate::ops::tests::{create_node, create_sine_array, run_node};
use crate::tensor::{Array, Scalar};

const OPSET: i64 = 21;

type Attributes<'a> = &'a [(&'a str, Attribute)];

fn create_floats(dims: &[usize], values: &[f32]) -> Array {
    Array::from_f32(dims, values.into()).unwrap()
}

fn create_vector(values: &[f32]) -> Array {
    create_floats(&[values.len()], values)
}

fn create_ints(dims: &[usize], values: &[i64]) -> Array {
    Array::from_i64(dims, values.into()).unwrap()
}

/// An output element's value, and the input index and flat index of its contributor.
struct Trace {
    value: f64,
    source: Option<[usize; 2]>,
}

fn trace_outputs(op_type: &str, attributes: Attributes, inputs: &[Array]) -> Result<Vec<Trace>> {
    let definition = list_definitions().find(|definition| definition.op_type == op_type);
    let mut node = create_node(op_type, attributes);
    node.domain = definition.unwrap().domain.name().into();
    let output = run_node(&node, OPSET, &inputs.iter().collect::<Vec<_>>())?;
    let op = Op::new(node, OPSET, OpKind::Model(0));
    let inputs: Vec<_> = inputs.iter().cloned().map(Some).collect();
    let mut traces = Vec::new();
    for (element_index, value) in output.to_f64().into_iter().enumerate() {
        let element = OutputElement {
            output_index: 0,
            output: &output,
            element_index,
        };
        let contributor = find_contributor(&op, &inputs, element)?;
        let source = contributor.map(|source| [source.input_index, source.element_index]);
        traces.push(Trace { value, source });
    }
    Ok(traces)
}

#[track_caller]
fn assert_sources(
    op_type: &str,
    attributes: Attributes,
    inputs: &[Array],
    expected: &[[usize; 2]],
) {
    let traces = trace_outputs(op_type, attributes, inputs).unwrap();
    let actual: Vec<_> = traces.iter().map(|trace| trace.source.unwrap()).collect();
    assert_eq!(actual, expected, "{op_type}");
}

#[test]
fn every_op_has_a_rule_except_recurrent_control_flow_and_collective_ones() {
    for definition in list_definitions() {
        let is_exempt = matches!(
            definition.category,
            OpCategory::Recurrent | OpCategory::ControlFlow | OpCategory::Collective
        );
        assert_eq!(
            find_rule(definition).is_none(),
            is_exempt,
            "{}",
            definition.op_type
        );
    }
}

#[test]
fn elementwise_ops_follow_the_dominant_or_selected_operand() {
    let operands = [
        create_floats(&[2, 1], &[-5.0, 1.0]),
        create_vector(&[2.0, 0.1]),
    ];
    assert_sources("Add", &[], &operands, &[[0, 0], [0, 0], [1, 0], [0, 1]]);
    assert_sources("Div", &[], &operands, &[[0, 0], [1, 1], [0, 1], [1, 1]]);
    assert_sources("Max", &[], &operands, &[[1, 0], [1, 1], [1, 0], [0, 1]]);
    assert_sources("Min", &[], &operands, &[[0, 0], [0, 0], [0, 1], [1, 1]]);
    let condition = Array::from_bool(&[2], &[false, true]).unwrap();
    let branches = [
        condition,
        create_vector(&[f32::NAN, 1.0]),
        create_vector(&[9.0]),
    ];
    assert_sources("Where", &[], &branches, &[[2, 0], [1, 1]]);
    let clipped = [
        create_vector(&[-9.0, 0.5, 9.0]),
        create_floats(&[], &[0.0]),
        create_floats(&[], &[1.0]),
    ];
    assert_sources("Clip", &[], &clipped, &[[1, 0], [0, 1], [2, 0]]);
    let update = [create_vector(&[1.0, 1.0]), create_vector(&[5.0, 50.0])];
    assert_sources(
        "SgdUpdate",
        &[("lr", Float(0.1))],
        &update,
        &[[0, 0], [1, 1]],
    );
}

#[test]
fn adam_follows_a_negative_second_moment() {
    let attributes = [
        ("lr", Float(0.1)),
        ("moment1_rate", Float(0.1)),
        ("moment2_rate", Float(0.001)),
        ("epsilon", Float(1e-6)),
        ("weight_decay", Float(0.01)),
    ];
    let inputs = [
        create_vector(&[5.0]),
        create_vector(&[2.0]),
        create_vector(&[-1.0]),
        create_floats(&[], &[1.0]),
    ];
    for op_type in ["AdamUpdate", "AdamDirection"] {
        assert_sources(op_type, &attributes, &inputs, &[[2, 0]]);
    }
}

#[test]
fn products_follow_the_larger_factor_of_the_largest_term() {
    // The terms are 100 × 0.01 and 3 × 4, then 100 × 1 and 3 × 2.
    let operands = [
        create_floats(&[1, 2], &[100.0, 3.0]),
        create_floats(&[2, 2], &[0.01, 1.0, 4.0, 2.0]),
    ];
    assert_sources("MatMul", &[], &operands, &[[1, 2], [0, 0]]);
    assert_sources(
        "Einsum",
        &[("equation", Text("ik,kj".into()))],
        &operands,
        &[[1, 2], [0, 0]],
    );
    let [left, right] = operands;
    let with_bias = [left, right, create_vector(&[7.0, 7.0])];
    assert_sources(
        "Gemm",
        &[("beta", Float(2.0))],
        &with_bias,
        &[[2, 0], [0, 0]],
    );
}

#[test]
fn selections_ignore_larger_magnitudes_that_were_not_selected() {
    let line = [create_vector(&[-9.0, 2.0, 1.0])];
    assert_sources("ReduceMax", &[], &line, &[[0, 1]]);
    assert_sources("ReduceSum", &[], &line, &[[0, 0]]);
    assert_sources("ArgMax", &[], &line, &[[0, 1]]);
    assert_sources(
        "TopK",
        &[],
        &[line[0].clone(), create_ints(&[1], &[2])],
        &[[0, 1], [0, 2]],
    );
    let masked = [create_vector(&[f32::NEG_INFINITY, 1.0, 3.0])];
    assert_sources("Softmax", &[], &masked, &[[0, 0], [0, 2], [0, 2]]);
    let classes = [
        create_floats(&[2, 2], &[0.1, 0.9, 0.7, 0.3]),
        create_ints(&[2], &[1, 1]),
    ];
    assert_sources("Nll", &[], &classes, &[[0, 3]]);
}

#[test]
fn padding_has_no_source_and_interpolation_is_refused() {
    let padded = [create_vector(&[7.0, 8.0]), create_ints(&[2], &[1, 0])];
    let traces = trace_outputs("Pad", &[("value", Float(2.0))], &padded).unwrap();
    let sources: Vec<_> = traces.iter().map(|trace| trace.source).collect();
    assert_eq!(sources, [None, Some([0, 0]), Some([0, 1])]);

    let resized = [
        create_vector(&[7.0, 8.0]),
        create_vector(&[]),
        create_vector(&[2.0]),
    ];
    assert_sources("Resize", &[], &resized, &[[0, 0], [0, 0], [0, 1], [0, 1]]);
    let result = trace_outputs("Resize", &[("mode", Text("linear".into()))], &resized);
    assert!(result.is_err_and(|error| error.to_string().contains("linear resizing")));
}

/// Makes each float input element NaN in turn. The kernel then shows which outputs depend on it,
/// and exactly those must be traced to it.
#[track_caller]
fn assert_rule_matches_kernel(op_type: &str, attributes: Attributes, inputs: &[Array]) {
    let mut nan_count = 0;
    for (input_index, input) in inputs.iter().enumerate() {
        if !input.ty.dtype.is_float() {
            continue;
        }
        for element_index in 0..input.ty.shape.len() {
            let mut changed_inputs = inputs.to_vec();
            changed_inputs[input_index] = input
                .with_value([element_index].into_iter(), Scalar::Float(f64::NAN))
                .unwrap();
            let source = Some([input_index, element_index]);
            for trace in trace_outputs(op_type, attributes, &changed_inputs).unwrap() {
                let is_traced = trace.source == source;
                assert_eq!(is_traced, trace.value.is_nan(), "{op_type}: {source:?}");
                nan_count += usize::from(is_traced);
            }
        }
    }
    assert!(nan_count > 0, "{op_type}");
}

fn create_arrays(shapes: &[&[usize]]) -> Vec<Array> {
    shapes.iter().map(|dims| create_sine_array(dims)).collect()
}

#[test]
fn product_rules_match_their_kernels() {
    let check_rule = |op_type, attributes: Attributes, shapes: &[&[usize]]| {
        assert_rule_matches_kernel(op_type, attributes, &create_arrays(shapes))
    };
    check_rule("MatMul", &[], &[&[2, 1, 2, 3], &[3, 3, 2]]);
    check_rule("MatMul", &[], &[&[3], &[2, 3, 2]]);
    check_rule("MatMul", &[], &[&[2, 2, 3], &[3]]);
    check_rule(
        "Gemm",
        &[("transA", Int(1)), ("transB", Int(1))],
        &[&[3, 2], &[4, 3], &[2, 1]],
    );
    check_rule(
        "Einsum",
        &[("equation", Text("...ii,...ij,j->j...".into()))],
        &[&[2, 3, 3], &[1, 3, 2], &[2]],
    );
    let window = [
        ("group", Int(2)),
        ("strides", Ints(vec![2, 1])),
        ("dilations", Ints(vec![1, 2])),
        ("pads", Ints(vec![1, 0, 0, 1])),
    ];
    check_rule("Conv", &window, &[&[2, 4, 3, 3], &[2, 2, 2, 2], &[2]]);
    check_rule(
        "ConvTranspose",
        &window,
        &[&[2, 2, 2, 2], &[2, 2, 2, 2], &[4]],
    );
}

#[test]
fn window_and_group_rules_match_their_kernels() {
    let image = create_arrays(&[&[2, 4, 2, 3]]);
    let window = [
        ("kernel_shape", Ints(vec![2, 2])),
        ("strides", Ints(vec![1, 2])),
        ("pads", Ints(vec![1, 1, 0, 0])),
    ];
    for op_type in ["MaxPool", "AveragePool", "LpPool"] {
        assert_rule_matches_kernel(op_type, &window, &image);
    }
    for op_type in [
        "GlobalMaxPool",
        "GlobalAveragePool",
        "Softmax",
        "LpNormalization",
        "MeanVarianceNormalization",
        "Transpose",
        "Flatten",
    ] {
        assert_rule_matches_kernel(op_type, &[], &image);
    }
    assert_rule_matches_kernel("LRN", &[("size", Int(2))], &image);
    let append_input = |input: Array| [image[0].clone(), input];
    for op_type in ["ReduceMean", "ReduceMin"] {
        assert_rule_matches_kernel(
            op_type,
            &[("keepdims", Int(0))],
            &append_input(create_ints(&[2], &[0, 2])),
        );
    }
    let scan = [("reverse", Int(1)), ("exclusive", Int(1))];
    assert_rule_matches_kernel("CumSum", &scan, &append_input(create_ints(&[], &[1])));
    assert_rule_matches_kernel(
        "Gather",
        &[("axis", Int(1))],
        &append_input(create_ints(&[2], &[3, 0])),
    );
    assert_rule_matches_kernel(
        "Concat",
        &[("axis", Int(1))],
        &append_input(create_sine_array(&[2, 1, 2, 3])),
    );
    assert_rule_matches_kernel(
        "LayerNormalization",
        &[],
        &append_input(create_sine_array(&[3])),
    );

    let mut inputs = create_arrays(&[&[2, 4, 3], &[4], &[4]]);
    assert_rule_matches_kernel("InstanceNormalization", &[], &inputs);
    assert_rule_matches_kernel("GroupNormalization", &[("num_groups", Int(2))], &inputs);
    inputs.extend([create_sine_array(&[4]), create_vector(&[1.0; 4])]);
    assert_rule_matches_kernel("BatchNormalization", &[], &inputs);

    let scattered = [
        create_sine_array(&[3, 2]),
        create_ints(&[2, 1], &[2, 2]),
        create_sine_array(&[2, 2]),
    ];
    for reduction in ["none", "add", "max"] {
        assert_rule_matches_kernel(
            "ScatterND",
            &[("reduction", Text(reduction.into()))],
            &scattered,
        );
    }
}

#[test]
fn gradient_rules_match_their_kernels() {
    let window = [("kernel_shape", Ints(vec![2]))];
    assert_rule_matches_kernel(
        "AveragePoolGrad",
        &window,
        &create_arrays(&[&[2, 1, 3], &[2, 1, 2], &[2, 1, 2]]),
    );
    assert_rule_matches_kernel(
        "ConvWeightGrad",
        &[("group", Int(2)), ("pads", Ints(vec![1, 0]))],
        &create_arrays(&[&[2, 4, 3], &[2, 2, 2], &[2, 2, 3]]),
    );

    // Both windows have their maximum in the middle, and the second has the larger gradient.
    let inputs = [
        create_floats(&[1, 1, 3], &[0.0, 5.0, 1.0]),
        create_floats(&[1, 1, 2], &[1.0, -3.0]),
        create_floats(&[1, 1, 2], &[5.0, 5.0]),
    ];
    let traces = trace_outputs("MaxPoolGrad", &window, &inputs).unwrap();
    let sources: Vec<_> = traces.iter().map(|trace| trace.source).collect();
    assert_eq!(sources, [None, Some([1, 1]), None]);
}

#[test]
fn interpolating_ops_follow_the_dominant_pixel_or_an_undefined_coordinate() {
    let images = create_floats(&[1, 2, 1, 2], &[1.0, 2.0, 9.0, 1.0]);
    let grid = create_floats(&[1, 1, 2, 2], &[0.0, 0.0, 0.0, f32::NAN]);
    let expected = [[0, 1], [1, 3], [0, 2], [1, 3]];
    assert_sources("GridSample", &[], &[images.clone(), grid], &expected);
    let boxes = create_floats(&[1, 4], &[0.5, 0.0, 1.5, 1.0]);
    let inputs = [images, boxes, create_ints(&[1], &[0])];
    assert_sources("RoiAlign", &[], &inputs, &[[0, 1], [0, 2]]);
}

#[test]
fn selecting_ops_follow_the_selected_element() {
    let boxes = create_floats(&[1, 2, 4], &[1.0; 8]);
    let scores = create_floats(&[1, 1, 2], &[0.25, 0.5]);
    let inputs = [boxes, scores, create_ints(&[1], &[1])];
    assert_sources("NonMaxSuppression", &[], &inputs, &[[1, 1]; 3]);
    let matrix = [create_floats(&[2, 3], &[5.0, 5.0, 1.0, 2.0, 2.0, 3.0])];
    let expected = [[0, 2], [0, 0], [0, 5], [0, 3]];
    assert_sources("Unique", &[("axis", Int(1))], &matrix, &expected);
}

#[test]
fn transforms_follow_the_dominant_element_of_their_line_or_matrix() {
    let signals = [create_floats(&[2, 1, 1], &[3.0, 4.0])];
    assert_sources("DFT", &[], &signals, &[[0, 0], [0, 0], [0, 1], [0, 1]]);
    let matrix = [create_floats(&[2, 2], &[1.0, -7.0, 2.0, 3.0])];
    assert_sources("Det", &[], &matrix, &[[0, 1]]);
    let expected = [[0, 0], [0, 1], [0, 2], [0, 3]];
    assert_sources("LogCumSumExp", &[], &matrix, &expected);
    let columns = create_floats(&[1, 2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let inputs = [columns, create_ints(&[1], &[3]), create_ints(&[1], &[2])];
    assert_sources("Col2Im", &[], &inputs, &[[0, 0], [0, 2], [0, 3]]);
}
