//! Det.

use crate::base::error::{Result, invalid};
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::FlopContext;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::{Number, dispatch_float, generate_rows};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::Array;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Det", OpCategory::Reduction, prepare_determinant)
            .with_flop_rule(count_flops)
            .with_contributor_rule(trace_determinant),
    ];

fn prepare_determinant(context: &OpContext) -> Result<Kernel> {
    let input_type = context.get_float_type(0)?;
    let dtype = input_type.dtype;
    match input_type.shape[..] {
        [ref batch_dims @ .., size, column_count] if size == column_count => Ok(Kernel::new(
            create_tensor_type(dtype, batch_dims)?,
            move |args| dispatch_float!(dtype, T => compute_output::<T>(args, size)),
        )),
        _ => Err(invalid!(
            "input 0 must hold square matrices, and its shape is {}",
            input_type.shape
        )),
    }
}

fn compute_output<T: Number>(args: &KernelArgs, size: usize) -> Result<Array> {
    let values = args[0].values::<T>();
    let fill_determinant = |matrix_index: usize, output: &mut [T]| {
        let matrix = &values[matrix_index * size * size..][..size * size];
        let matrix = matrix.iter().map(|value| value.to_f64()).collect();
        output[0] = T::from_f64(compute_determinant(matrix, size));
    };
    let matrix_count = args.output_types[0].shape.len();
    let read_count = values.len() * size;
    args.create_output(generate_rows(
        matrix_count,
        1,
        read_count,
        &fill_determinant,
    ))
}

/// Gaussian elimination with partial pivoting.
fn compute_determinant(mut matrix: Vec<f64>, size: usize) -> f64 {
    if matrix.iter().any(|value| value.is_nan()) {
        return f64::NAN;
    }
    let mut rows: Vec<&mut [f64]> = matrix.chunks_mut(size.max(1)).collect();
    let mut determinant = 1.0;
    for column in 0..size {
        let mut pivot_index = column;
        for (index, row) in rows.iter().enumerate().skip(column + 1) {
            if row[column].abs() > rows[pivot_index][column].abs() {
                pivot_index = index;
            }
        }
        if pivot_index != column {
            rows.swap(pivot_index, column);
            determinant = -determinant;
        }
        let (upper_rows, lower_rows) = rows.split_at_mut(column + 1);
        let pivot_row = &upper_rows[column][column..];
        if pivot_row[0] == 0.0 {
            return 0.0;
        }
        determinant *= pivot_row[0];
        for row in lower_rows {
            let factor = row[column] / pivot_row[0];
            for (value, &pivot_value) in row[column..].iter_mut().zip(pivot_row) {
                *value -= factor * pivot_value;
            }
        }
    }
    determinant
}

/// The elimination of a matrix of size `n` takes `2n³/3`.
fn count_flops(context: &FlopContext) -> Option<u64> {
    let size = *context.get_input_shape(0)?.last()? as u64;
    Some(context.count_input_elements(0)?.saturating_mul(2 * size) / 3)
}

fn trace_determinant(context: &ElementContext) -> Result<Option<Contributor>> {
    let matrix_length = context.get_input_shape(0).len() / context.output.ty.shape.len();
    let start = context.element_index * matrix_length;
    let elements = (start..start + matrix_length).map(|index| context.get_element(0, index));
    Ok(select_dominant(elements))
}
