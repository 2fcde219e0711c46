//! Compares convolutions and their gradients with the sums that define them.

use rayon::ThreadPoolBuilder;

use crate::ir::model::{Attribute, Node};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::create_ints_attribute;
use crate::ops::tests::{create_node, create_sine_array, run_node};
use crate::tensor::{Array, CoordinateIter, Scalar};

struct Axis {
    length: usize,
    tap_count: usize,
    stride: usize,
    dilation: usize,
    pad_before: usize,
    pad_after: usize,
}

impl Axis {
    const fn new(length: usize, tap_count: usize) -> Self {
        Self {
            length,
            tap_count,
            stride: 1,
            dilation: 1,
            pad_before: 0,
            pad_after: 0,
        }
    }

    const fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    const fn with_dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    const fn with_pads(self, pad_before: usize, pad_after: usize) -> Self {
        Self {
            pad_before,
            pad_after,
            ..self
        }
    }

    /// Returns the distance that the window can move within the padded input.
    fn get_slide_distance(&self) -> usize {
        let extent = (self.tap_count - 1) * self.dilation + 1;
        self.pad_before + self.length + self.pad_after - extent
    }
}

struct Case {
    batch_size: usize,
    group_count: usize,
    channels_per_group: usize,
    filters_per_group: usize,
    axes: &'static [Axis],
}

const CASES: &[Case] = &[
    // Winograd, with tiles that overhang and blocks that span images.
    Case {
        batch_size: 3,
        group_count: 1,
        channels_per_group: 17,
        filters_per_group: 16,
        axes: &[
            Axis::new(9, 3).with_pads(1, 1),
            Axis::new(11, 3).with_pads(2, 0),
        ],
    },
    // Winograd, with the filters split among threads.
    Case {
        batch_size: 1,
        group_count: 1,
        channels_per_group: 16,
        filters_per_group: 128,
        axes: &[Axis::new(4, 3), Axis::new(66, 3)],
    },
    // Depthwise and grouped, without strides.
    Case {
        batch_size: 2,
        group_count: 5,
        channels_per_group: 1,
        filters_per_group: 1,
        axes: &[
            Axis::new(14, 5).with_pads(2, 2),
            Axis::new(13, 5).with_pads(2, 2),
        ],
    },
    Case {
        batch_size: 1,
        group_count: 2,
        channels_per_group: 4,
        filters_per_group: 9,
        axes: &[
            Axis::new(7, 3).with_pads(1, 1),
            Axis::new(7, 3).with_dilation(2).with_pads(2, 1),
        ],
    },
    // The general product.
    Case {
        batch_size: 2,
        group_count: 2,
        channels_per_group: 2,
        filters_per_group: 33,
        axes: &[Axis::new(17, 1), Axis::new(16, 1)],
    },
    Case {
        batch_size: 1,
        group_count: 1,
        channels_per_group: 3,
        filters_per_group: 9,
        axes: &[
            Axis::new(21, 3).with_pads(1, 1),
            Axis::new(14, 3).with_pads(1, 1),
        ],
    },
    Case {
        batch_size: 3,
        group_count: 1,
        channels_per_group: 33,
        filters_per_group: 8,
        axes: &[
            Axis::new(7, 3).with_stride(2).with_pads(1, 0),
            Axis::new(9, 3).with_pads(0, 2),
        ],
    },
    Case {
        batch_size: 2,
        group_count: 11,
        channels_per_group: 1,
        filters_per_group: 1,
        axes: &[
            Axis::new(12, 3).with_stride(2).with_pads(1, 1),
            Axis::new(37, 3).with_stride(2).with_pads(1, 1),
        ],
    },
    Case {
        batch_size: 2,
        group_count: 3,
        channels_per_group: 5,
        filters_per_group: 2,
        axes: &[Axis::new(300, 4)
            .with_stride(3)
            .with_dilation(2)
            .with_pads(5, 1)],
    },
    Case {
        batch_size: 2,
        group_count: 1,
        channels_per_group: 26,
        filters_per_group: 8,
        axes: &[Axis::new(530, 3).with_pads(1, 1)],
    },
    Case {
        batch_size: 1,
        group_count: 2,
        channels_per_group: 80,
        filters_per_group: 3,
        axes: &[Axis::new(9, 1), Axis::new(15, 1)],
    },
    Case {
        batch_size: 5,
        group_count: 1,
        channels_per_group: 4,
        filters_per_group: 1,
        axes: &[Axis::new(8, 1), Axis::new(8, 1)],
    },
    Case {
        batch_size: 2,
        group_count: 1,
        channels_per_group: 2,
        filters_per_group: 3,
        axes: &[
            Axis::new(5, 1).with_stride(2),
            Axis::new(6, 2)
                .with_stride(4)
                .with_dilation(6)
                .with_pads(3, 3),
            Axis::new(4, 3).with_dilation(2).with_pads(2, 4),
        ],
    },
    Case {
        batch_size: 1,
        group_count: 1,
        channels_per_group: 1,
        filters_per_group: 1,
        axes: &[Axis::new(1, 2).with_stride(5).with_pads(3, 0)],
    },
    Case {
        batch_size: 2,
        group_count: 1,
        channels_per_group: 0,
        filters_per_group: 2,
        axes: &[Axis::new(4, 2)],
    },
    Case {
        batch_size: 2,
        group_count: 1,
        channels_per_group: 2,
        filters_per_group: 0,
        axes: &[Axis::new(4, 2)],
    },
    Case {
        batch_size: 0,
        group_count: 1,
        channels_per_group: 2,
        filters_per_group: 2,
        axes: &[Axis::new(4, 2)],
    },
];

impl Case {
    fn map_axes(&self, map: fn(&Axis) -> usize) -> Vec<usize> {
        self.axes.iter().map(map).collect()
    }

    fn create_array(&self, outer_dims: [usize; 2], get_length: fn(&Axis) -> usize) -> Array {
        create_sine_array(&[outer_dims.to_vec(), self.map_axes(get_length)].concat())
    }

    fn create_node(&self, op_type: &str) -> Node {
        let mut pads = self.map_axes(|axis| axis.pad_before);
        pads.extend(self.map_axes(|axis| axis.pad_after));
        let attributes = [
            ("group", Attribute::Int(self.group_count as i64)),
            (
                "strides",
                create_ints_attribute(self.map_axes(|axis| axis.stride)),
            ),
            (
                "dilations",
                create_ints_attribute(self.map_axes(|axis| axis.dilation)),
            ),
            ("pads", create_ints_attribute(pads)),
        ];
        create_node(op_type, &attributes)
    }

    /// Returns the index of the input that a weight multiplies for an output, or `None` in padding.
    fn find_input_index(
        &self,
        output_coordinates: &[usize],
        weight_coordinates: &[usize],
    ) -> Option<usize> {
        let group_index = output_coordinates[1] / self.filters_per_group;
        let image_group_index = output_coordinates[0] * self.group_count + group_index;
        let mut index = image_group_index * self.channels_per_group + weight_coordinates[1];
        for (axis_index, axis) in (2..).zip(self.axes) {
            let window_start = output_coordinates[axis_index] * axis.stride;
            let padded_coordinate = window_start + weight_coordinates[axis_index] * axis.dilation;
            let coordinate = padded_coordinate.checked_sub(axis.pad_before)?;
            if coordinate >= axis.length {
                return None;
            }
            index = index * axis.length + coordinate;
        }
        Some(index)
    }

    /// Computes the expected results term by term.
    fn compute_reference(
        &self,
        input: &Array,
        weights: &Array,
        output_gradient: &Array,
    ) -> Reference {
        let input_values = input.to_f64();
        let weight_values = weights.to_f64();
        let gradient_values = output_gradient.to_f64();
        let mut reference = Reference {
            output: vec![0.0; gradient_values.len()],
            input_gradient: vec![0.0; input_values.len()],
            weight_gradient: vec![0.0; weight_values.len()],
        };
        let term_count = weights.ty.shape.without_first_axis().len();
        for (output_index, gradient) in gradient_values.iter().enumerate() {
            let output_coordinates = CoordinateIter::new(&output_gradient.ty.shape, output_index);
            for term_index in 0..term_count {
                let weight_index = output_coordinates.coordinates()[1] * term_count + term_index;
                let weight_coordinates = CoordinateIter::new(&weights.ty.shape, weight_index);
                let Some(input_index) = self.find_input_index(
                    output_coordinates.coordinates(),
                    weight_coordinates.coordinates(),
                ) else {
                    continue;
                };
                let weight = weight_values[weight_index];
                reference.output[output_index] += input_values[input_index] * weight;
                reference.input_gradient[input_index] += gradient * weight;
                reference.weight_gradient[weight_index] += gradient * input_values[input_index];
            }
        }
        reference
    }
}

struct Reference {
    output: Vec<f64>,
    input_gradient: Vec<f64>,
    weight_gradient: Vec<f64>,
}

/// Replaces a sparse subset of the elements of `array` with `value`.
fn inject_value(array: &Array, value: f64) -> Array {
    let indices = (0..array.ty.shape.len()).step_by(997);
    array.with_value(indices, Scalar::Float(value)).unwrap()
}

fn run_with_threads(thread_count: usize, node: &Node, inputs: &[&Array]) -> Array {
    let pool = ThreadPoolBuilder::new()
        .num_threads(thread_count)
        .build()
        .unwrap();
    pool.install(|| run_node(node, 19, inputs)).unwrap()
}

fn assert_output_matches(node: &Node, inputs: &[&Array], expected: &[f64]) {
    let label = format!("{} of {}", node.op_type, inputs[0].ty);
    let output = run_with_threads(1, node, inputs);
    let parallel_output = run_with_threads(3, node, inputs);
    assert!(
        output.is_identical(&parallel_output),
        "{label} depends on the thread count"
    );
    assert_eq!(output.ty.shape.len(), expected.len(), "{label}");
    for (actual, &expected) in output.to_f64().into_iter().zip(expected) {
        let is_equal = actual == expected || (actual.is_nan() && expected.is_nan());
        let is_close = (actual - expected).abs() < 1e-3;
        assert!(
            is_equal || is_close,
            "{label}: expected {expected}, got {actual}"
        );
    }
}

#[test]
fn convolutions_match_reference_sums_including_non_finite_values() {
    for case in CASES {
        let channel_count = case.group_count * case.channels_per_group;
        let filter_count = case.group_count * case.filters_per_group;
        let input = case.create_array([case.batch_size, channel_count], |axis| axis.length);
        let weights = case.create_array([filter_count, case.channels_per_group], |axis| {
            axis.tap_count
        });
        let gradient = case.create_array([case.batch_size, filter_count], |axis| {
            axis.get_slide_distance() / axis.stride + 1
        });

        let conv = case.create_node("Conv");
        let mut conv_transpose = case.create_node("ConvTranspose");
        let output_padding = case.map_axes(|axis| axis.get_slide_distance() % axis.stride);
        conv_transpose.attributes.push((
            "output_padding".into(),
            create_ints_attribute(output_padding),
        ));
        let mut weight_grad = case.create_node("ConvWeightGrad");
        weight_grad.domain = Domain::Internal.name().into();

        for injected_value in [0.5, f64::INFINITY, f64::NAN] {
            let modified_input = inject_value(&input, injected_value);
            let expected = case.compute_reference(&modified_input, &weights, &gradient);
            assert_output_matches(&conv, &[&modified_input, &weights], &expected.output);
            assert_output_matches(
                &weight_grad,
                &[&modified_input, &weights, &gradient],
                &expected.weight_gradient,
            );

            let modified_gradient = inject_value(&gradient, injected_value);
            let expected = case.compute_reference(&input, &weights, &modified_gradient);
            assert_output_matches(
                &conv_transpose,
                &[&modified_gradient, &weights],
                &expected.input_gradient,
            );
        }
    }
}
