//! MaxPool and its gradient.

use std::hint::select_unpredictable;

use super::pooling::{Pooling, add_backward_op, list_window_elements};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant, select_maximum};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::flops::count_pooling_grad_flops;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::kernels::window_attributes::AUTO_PAD;
use crate::ops::primitives::number::{Number, dispatch_float, generate_rows};
use crate::ops::primitives::reduction::get_lowest_value;
use crate::ops::primitives::window::TapRun;
use crate::tensor::{Array, Dtype, Shape, TensorType, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("MaxPool", OpCategory::Pooling, prepare_max_pool)
        .with_contributor_rule(trace_max_pool)
        .with_choices(&[AUTO_PAD])
        .with_gradient(0..1, differentiate_max_pool),
    OpDefinition::new("MaxPoolGrad", OpCategory::Gradient, prepare_max_pool_grad)
        .with_contributor_rule(trace_max_pool_grad)
        .with_flop_rule(count_pooling_grad_flops)
        .in_domain(Domain::Internal)
        .with_choices(&[AUTO_PAD]),
];

/// The source index of a window that covers only padding.
const NO_SOURCE: usize = usize::MAX;

/// The order in which the second output of MaxPool numbers the elements of a plane.
#[derive(Clone, Copy)]
enum StorageOrder {
    RowMajor,
    ColumnMajor,
}

impl StorageOrder {
    fn convert_index(self, row_major_index: usize, plane_shape: &Shape) -> usize {
        match self {
            Self::RowMajor => row_major_index,
            Self::ColumnMajor => {
                let coordinates = plane_shape.compute_coordinates(row_major_index);
                let mut index = 0;
                for (coordinate, length) in coordinates.iter().zip(plane_shape.iter()).rev() {
                    index = index * length + coordinate;
                }
                index
            }
        }
    }
}

fn prepare_max_pool(context: &OpContext) -> Result<Kernel> {
    let pooling = Pooling::from_context(context)?;
    let storage_order = if context.get_bool_or("storage_order", false)? {
        StorageOrder::ColumnMajor
    } else {
        StorageOrder::RowMajor
    };
    let dtype = pooling.output_type.dtype;
    let mut output_types = vec![pooling.output_type.clone()];
    if context.node.outputs.len() > 1 {
        output_types.push(TensorType::new(
            Dtype::S64,
            pooling.output_type.shape.clone(),
        ));
    }
    Ok(Kernel::with_outputs(output_types, move |args| {
        dispatch_dtype!(dtype, T => {
            compute_max_pool::<T>(&pooling, storage_order, args)
        })
    }))
}

fn compute_max_pool<T: Number>(
    pooling: &Pooling,
    storage_order: StorageOrder,
    args: &KernelArgs,
) -> Result<Vec<Array>> {
    let input = &args[0];
    let lowest = get_lowest_value::<T>(input.ty.dtype);
    let maxima = args.create_output(pooling.reduce_windows(input, lowest, T::max_or_nan)?)?;
    let Some(index_type) = args.output_types.get(1) else {
        return Ok(vec![maxima]);
    };

    let runs = pooling.window.list_runs()?;
    let plane_shape = Shape::new_unchecked(&input.ty.shape[2..]);
    let index_count = index_type.shape.len();
    let indices = generate_rows(
        index_count,
        pooling.output_plane_length,
        0,
        &|plane_index, output| {
            let plane_offset = plane_index * pooling.input_plane_length;
            let source_indices =
                find_source_indices::<T>(pooling, &runs, input, &maxima, plane_index);
            for (element, source_index) in output.iter_mut().zip(source_indices) {
                *element = if source_index == NO_SOURCE {
                    -1
                } else {
                    (plane_offset + storage_order.convert_index(source_index, &plane_shape)) as i64
                };
            }
        },
    );
    Ok(vec![maxima, Array::new(index_type.clone(), indices)])
}

/// Returns, for each maximum in a plane, the index of the first input of its window that equals it.
fn find_source_indices<T: Number>(
    pooling: &Pooling,
    runs: &[TapRun],
    input: &Array,
    maxima: &Array,
    plane_index: usize,
) -> Vec<usize> {
    let input = pooling.get_input_plane::<T>(input, plane_index);
    let maxima = pooling.get_output_plane::<T>(maxima, plane_index);
    let stride = pooling.window.get_inner_stride();
    let mut source_indices = vec![NO_SOURCE; maxima.len()];
    // In reverse order, the first match is written last.
    for run in runs.iter().rev() {
        let run_sources = &mut source_indices[run.output_offset..][..run.length];
        let outputs = run_sources.iter_mut().zip(&maxima[run.output_offset..]);
        for (position, (source_index, &maximum)) in outputs.enumerate() {
            let input_index = run.input_offset + position * stride;
            let value = input[input_index];
            let is_source = (value == maximum) | value.is_nan();
            *source_index = select_unpredictable(is_source, input_index, *source_index);
        }
    }
    source_indices
}

fn differentiate_max_pool<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    Ok(vec![add_backward_op(context, "MaxPoolGrad")])
}

fn prepare_max_pool_grad(context: &OpContext) -> Result<Kernel> {
    let pooling = Pooling::from_backward_context(context)?;
    let dtype = pooling.output_type.dtype;
    Ok(Kernel::new(
        context.get_input_type(0)?.clone(),
        move |args| dispatch_float!(dtype, T => compute_max_pool_grad::<T>(&pooling, args)),
    ))
}

fn compute_max_pool_grad<T: Number>(pooling: &Pooling, args: &KernelArgs) -> Result<Array> {
    let input = &args[0];
    let output_gradient = &args[1];
    let maxima = &args[2];
    let runs = pooling.window.list_runs()?;
    let length = input.ty.shape.len();
    let input_gradient = generate_rows(
        length,
        pooling.input_plane_length,
        4 * length,
        &|plane_index, sums| {
            let source_indices =
                find_source_indices::<T>(pooling, &runs, input, maxima, plane_index);
            let gradients = pooling.get_output_plane::<T>(output_gradient, plane_index);
            sums.fill(T::ZERO);
            for (source_index, &gradient) in source_indices.into_iter().zip(gradients) {
                if source_index != NO_SOURCE {
                    sums[source_index] = sums[source_index].add(gradient);
                }
            }
        },
    );
    args.create_output(input_gradient)
}

fn trace_max_pool(context: &ElementContext) -> Result<Option<Contributor>> {
    Ok(select_maximum(list_window_elements(context)?))
}

/// The terms are the gradients of the windows whose maximum is at the element.
fn trace_max_pool_grad(context: &ElementContext) -> Result<Option<Contributor>> {
    let pooling = Pooling::from_backward_context(&context.op)?;
    let runs = pooling.window.list_runs()?;
    let plane_index = context.element_index / pooling.input_plane_length;
    let input_offset = context.element_index % pooling.input_plane_length;
    let input = context.get_input(0);
    let source_indices = dispatch_float!(input.ty.dtype, T => {
        find_source_indices::<T>(&pooling, &runs, input, context.get_input(2), plane_index)
    });
    let plane_start = plane_index * pooling.output_plane_length;
    let mut terms = Vec::new();
    for (output_offset, source_index) in source_indices.into_iter().enumerate() {
        if source_index == input_offset {
            terms.push(context.get_element(1, plane_start + output_offset));
        }
    }
    Ok(select_dominant(terms))
}
