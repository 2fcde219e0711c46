//! Comparisons and float predicates, which produce a condition, and Where, which consumes one.

use std::hint::select_unpredictable;

use super::constructors::{create_map_kernel, prepare_binary_with_dtype};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::Broadcast;
use crate::ops::primitives::chunk::ChunkInputs;
use crate::ops::primitives::number::dispatch_float;
use crate::tensor::{Dtype, Element, TensorType, dispatch_dtype, simd};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("Equal", OpCategory::Elementwise, prepare_equal),
    OpDefinition::new("Less", OpCategory::Elementwise, prepare_less),
    OpDefinition::new(
        "LessOrEqual",
        OpCategory::Elementwise,
        prepare_less_or_equal,
    ),
    OpDefinition::new("Greater", OpCategory::Elementwise, prepare_greater),
    OpDefinition::new(
        "GreaterOrEqual",
        OpCategory::Elementwise,
        prepare_greater_or_equal,
    ),
    OpDefinition::new("IsNaN", OpCategory::Elementwise, |context| {
        prepare_predicate(context, f64::is_nan)
    }),
    OpDefinition::new("IsInf", OpCategory::Elementwise, prepare_is_inf),
    OpDefinition::new("Where", OpCategory::Elementwise, prepare_where)
        .with_contributor_rule(trace_where)
        .with_gradient(1..3, differentiate_where),
];

fn prepare_comparison<T: Element>(
    context: &OpContext,
    compare: impl Fn(&T, &T) -> bool + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    prepare_binary_with_dtype(context, Dtype::Bool, move |left: T, right: T| {
        i64::from(compare(&left, &right))
    })
}

fn prepare_equal(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_comparison(context, <T as PartialEq>::eq))
}

fn prepare_less(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_comparison(context, <T as PartialOrd>::lt))
}

fn prepare_less_or_equal(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_comparison(context, <T as PartialOrd>::le))
}

fn prepare_greater(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_comparison(context, <T as PartialOrd>::gt))
}

fn prepare_greater_or_equal(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    dispatch_dtype!(dtype, T => prepare_comparison(context, <T as PartialOrd>::ge))
}

fn prepare_predicate(
    context: &OpContext,
    predicate: impl Fn(f64) -> bool + Send + Sync + 'static,
) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let dtype = input_type.dtype;
    let output_type = TensorType::new(Dtype::Bool, input_type.shape.clone());
    Ok(dispatch_float!(dtype, T => {
        create_map_kernel(&output_type, move |value: T| i64::from(predicate(value.to_f64())))
    }))
}

fn prepare_is_inf(context: &OpContext) -> Result<Kernel> {
    let detects_negative = context.get_bool_or("detect_negative", true)?;
    let detects_positive = context.get_bool_or("detect_positive", true)?;
    prepare_predicate(context, move |value| {
        let detects_sign = if value < 0.0 {
            detects_negative
        } else {
            detects_positive
        };
        value.is_infinite() && detects_sign
    })
}

fn prepare_where(context: &OpContext) -> Result<Kernel> {
    let broadcast = Broadcast::new([
        &context.get_integer_type(0)?.shape,
        &context.get_input_type(1)?.shape,
        &context.get_input_type(2)?.shape,
    ])?;
    let dtype = context.get_common_dtype(1..3)?;
    let output_type = TensorType::new(dtype, broadcast.shape.clone());
    Ok(dispatch_dtype!(dtype, T => {
        Kernel::from_chunk_function(output_type, move |inputs, start, chunk: &mut [T]| {
            simd!(broadcast.fill_chunk(
                start,
                chunk,
                #[inline(always)]
                |starts, line| select_values(inputs, starts, broadcast.line_steps, line),
            ));
        })
    }))
}

/// Fills one line of the output of Where. `starts` and `steps` locate the line in each input.
#[inline(always)]
fn select_values<T: Element>(
    inputs: &ChunkInputs,
    starts: [usize; 3],
    steps: [usize; 3],
    line: &mut [T],
) {
    let conditions = inputs[0].get_values::<i64>(starts[0]);
    let branches: [&[T]; 2] = [
        inputs[1].get_values(starts[1]),
        inputs[2].get_values(starts[2]),
    ];
    // The usual masking of a tensor with a scalar has a loop that the compiler vectorizes.
    if steps[0] == 1 && steps[1] + steps[2] == 1 {
        let is_scalar_first = steps[1] == 0;
        let scalar = branches[usize::from(!is_scalar_first)][0];
        let operands = conditions
            .iter()
            .zip(branches[usize::from(is_scalar_first)]);
        for (output, (&condition, &value)) in line.iter_mut().zip(operands) {
            *output = select_unpredictable((condition != 0) == is_scalar_first, scalar, value);
        }
        return;
    }
    for (index, output) in line.iter_mut().enumerate() {
        // Indexing by the condition avoids an unpredictable jump.
        let branch_index = usize::from(conditions[index * steps[0]] == 0);
        *output = branches[branch_index][index * steps[1 + branch_index]];
    }
}

fn differentiate_where<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let condition = context.get_input(0);
    let gradient = context.get_output_gradient();
    Ok(vec![
        condition.select(gradient, 0.0),
        condition.select(0.0, gradient),
    ])
}

fn trace_where(context: &ElementContext) -> Result<Option<Contributor>> {
    let condition = context.find_broadcast_element(0);
    let is_true = condition.is_some_and(|condition| condition.value != 0.0);
    Ok(context.find_broadcast_element(if is_true { 1 } else { 2 }))
}
