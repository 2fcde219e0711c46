//! Trilu, which keeps the upper or lower triangle of each matrix and zeroes the rest.

use crate::base::error::{Result, invalid};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::gradient::rules::differentiate_by_tracing;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::number::{Number, generate_rows};
use crate::tensor::dispatch_dtype;

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("Trilu", OpCategory::Layout, prepare_trilu)
            .with_gradient(0..1, differentiate_by_tracing),
    ];

struct Triangle {
    row_count: usize,
    column_count: usize,
    is_upper: bool,
}

fn prepare_trilu(context: &OpContext) -> Result<Kernel> {
    let ty = context.get_input_type(0)?;
    let is_upper = context.get_bool_or("upper", true)?;
    let [.., row_count, column_count] = ty.shape[..] else {
        return Err(invalid!(
            "input 0 must have at least two axes, not the shape {}",
            ty.shape
        ));
    };
    context.check_scalar(1)?;
    let dtype = ty.dtype;
    let triangle = Triangle {
        row_count,
        column_count,
        is_upper,
    };
    Ok(Kernel::new(ty.clone(), move |args| {
        dispatch_dtype!(dtype, T => {
            args.create_output(mask_triangle::<T>(args, &triangle))
        })
    }))
}

fn mask_triangle<T: Number>(args: &KernelArgs, triangle: &Triangle) -> Vec<T> {
    let &Triangle {
        row_count,
        column_count,
        is_upper,
    } = triangle;
    let values = args[0].values::<T>();
    let diagonal_offset = args.get(1).map_or(0, |offset| offset.to_f64()[0] as i64);
    generate_rows(values.len(), column_count, 0, &|row_index, row| {
        row.copy_from_slice(&values[row_index * column_count..][..column_count]);
        let diagonal_column = diagonal_offset.saturating_add((row_index % row_count) as i64);
        if is_upper {
            let end = diagonal_column.clamp(0, column_count as i64);
            row[..end as usize].fill(T::ZERO);
        } else {
            let start = diagonal_column
                .saturating_add(1)
                .clamp(0, column_count as i64);
            row[start as usize..].fill(T::ZERO);
        }
    })
}
