//! Applies the reductions, through the op kernels. Sums are accumulated in 64 bits.

use super::operations::{run_kernel, run_kernel_with_attributes};
use super::syntax::Reduction;
use crate::base::error::{Result, ensure};
use crate::ir::model::Attribute;
use crate::ops::primitives::convert::cast_array;
use crate::ops::shapes::{create_tensor_type, normalize_axis};
use crate::tensor::{Array, Dtype, Shape, TensorType};

/// An S64 sum that wrapped differs from the F64 sum by a multiple of 2^64.
const MAX_SUM_DISCREPANCY: f64 = (1u64 << 63) as f64;

/// Returns `shape` without `axis`, or a scalar's shape if `axis` is `None`.
pub fn infer_reduced_shape(shape: &Shape, axis: Option<i64>) -> Result<Shape> {
    let Some(axis) = axis else {
        return Ok(Shape::default());
    };
    let mut dims = shape.to_vec();
    dims.remove(normalize_axis(axis, shape.rank())?);
    Shape::new(&dims)
}

/// Reduces `axis` of `input`, or all axes.
pub fn apply_reduction(reduction: Reduction, input: &Array, axis: Option<i64>) -> Result<Array> {
    let shape = &input.ty.shape;
    let output_shape = infer_reduced_shape(shape, axis)?;
    let output = match axis {
        Some(axis) => reduce_axis(reduction, input, normalize_axis(axis, shape.rank())?)?,
        None => {
            let flat_input = input.with_type(create_tensor_type(input.ty.dtype, &[shape.len()])?);
            reduce_axis(reduction, &flat_input, 0)?
        }
    };
    Ok(output.with_type(TensorType::new(output.ty.dtype, output_shape)))
}

/// The result keeps `axis`, with length 1.
fn reduce_axis(reduction: Reduction, input: &Array, axis: usize) -> Result<Array> {
    let dtype = input.ty.dtype;
    let selects_element = matches!(
        reduction,
        Reduction::Min | Reduction::Max | Reduction::ArgMax
    );
    ensure!(
        !selects_element || input.ty.shape[axis] > 0,
        "an empty selection has no minimum or maximum"
    );
    let reduce_as = |op_type, dtype| run_reduction(op_type, &cast_array(input, dtype), axis);
    let wide_result = match reduction {
        Reduction::Min => return reduce_as("ReduceMin", dtype),
        Reduction::Max => return reduce_as("ReduceMax", dtype),
        Reduction::All => return reduce_as("ReduceMin", Dtype::Bool),
        Reduction::Any => return reduce_as("ReduceMax", Dtype::Bool),
        Reduction::ArgMax => {
            let attributes = vec![("axis".into(), Attribute::Int(axis as i64))];
            return run_kernel_with_attributes("ArgMax", &[input], attributes);
        }
        Reduction::Sum if !dtype.is_float() => return sum_integers(input, axis),
        Reduction::Sum => reduce_as("ReduceSum", Dtype::F64)?,
        Reduction::Mean => reduce_as("ReduceMean", Dtype::F64)?,
        Reduction::Norm => reduce_as("ReduceL2", Dtype::F64)?,
        Reduction::Std => compute_standard_deviation(&cast_array(input, Dtype::F64), axis)?,
    };
    // A float narrower than F32 could not hold the result.
    if dtype.is_float() && dtype != Dtype::F64 {
        return Ok(cast_array(&wide_result, Dtype::F32));
    }
    Ok(wide_result)
}

fn run_reduction(op_type: &str, input: &Array, axis: usize) -> Result<Array> {
    let attributes = vec![("axes".into(), Attribute::Ints(vec![axis as i64]))];
    run_kernel_with_attributes(op_type, &[input], attributes)
}

fn compute_standard_deviation(input: &Array, axis: usize) -> Result<Array> {
    let mean = run_reduction("ReduceMean", input, axis)?;
    let deviations = run_kernel("Sub", &[input, &mean])?;
    let squares = run_kernel("Mul", &[&deviations, &deviations])?;
    let variance = run_reduction("ReduceMean", &squares, axis)?;
    run_kernel("Sqrt", &[&variance])
}

/// Fails instead of wrapping.
fn sum_integers(input: &Array, axis: usize) -> Result<Array> {
    let dtype = input.ty.dtype;
    let sums = run_reduction("ReduceSum", &cast_array(input, Dtype::S64), axis)?;
    if dtype.is_wide_integer() {
        let estimates = run_reduction("ReduceSum", &cast_array(input, Dtype::F64), axis)?;
        for (sum, estimate) in sums.to_f64().into_iter().zip(estimates.to_f64()) {
            ensure!(
                (sum - estimate).abs() < MAX_SUM_DISCREPANCY,
                "the sum {estimate:e} does not fit in S64. Multiply by 1.0 to sum in F64"
            );
        }
    }
    if matches!(dtype, Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64) {
        return Ok(cast_array(&sums, Dtype::U64));
    }
    Ok(sums)
}
