//! LayerNormalization for the usual case, in which all rows have the same scale and bias.

use std::convert::identity;

use crate::base::error::Result;
use crate::ops::kernel::KernelArgs;
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::{Number, fold_lanes, generate_chunks};
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::{Array, TensorType, simd};

/// The mean and the inverse standard deviation.
const STATISTIC_COUNT: usize = 2;

/// Returns the normalized input, the means and the inverse standard deviations.
pub fn normalize_rows<T: Number>(
    args: &KernelArgs,
    row_length: usize,
    epsilon: f64,
) -> Result<Vec<Array>> {
    let values = args[0].values::<T>();
    let scales = args[1].values::<T>();
    let biases = args.get(2).map(Array::values::<T>);
    let statistics = compute_statistics(values, row_length, epsilon);
    let output = generate_chunks(values.len(), row_length, 0, &|start, chunk: &mut [T]| {
        let rows = chunk
            .chunks_exact_mut(row_length)
            .zip(values[start..].chunks_exact(row_length));
        let row_statistics = &statistics.as_chunks::<STATISTIC_COUNT>().0[start / row_length..];
        simd!(
            for ((output_row, row), &[mean, factor]) in rows.zip(row_statistics) {
                let elements = output_row.iter_mut().zip(row).zip(scales);
                if let Some(biases) = biases {
                    for (((element, value), &scale), &bias) in elements.zip(biases) {
                        *element = value.sub(mean).mul(factor).mul(scale).add(bias);
                    }
                } else {
                    for ((element, value), &scale) in elements {
                        *element = value.sub(mean).mul(factor).mul(scale);
                    }
                }
            }
        );
    });

    let mut outputs = vec![args.create_output(output)?];
    let dtype = get_accumulation_dtype(args[0].ty.dtype);
    for (index, stash_type) in args.output_types[1..].iter().enumerate() {
        let statistic = statistics[index..].iter().step_by(STATISTIC_COUNT).copied();
        let array = Array::new(
            TensorType::new(dtype, stash_type.shape.clone()),
            statistic.collect(),
        );
        outputs.push(convert_dtype(&array, stash_type.dtype));
    }
    Ok(outputs)
}

fn compute_statistics<T: Number>(values: &[T], row_length: usize, epsilon: f64) -> Vec<T> {
    let term_count = T::from_i64(row_length as i64);
    let length = STATISTIC_COUNT * (values.len() / row_length);
    generate_chunks(length, STATISTIC_COUNT, values.len(), &|start, chunk| {
        let rows = values[start / STATISTIC_COUNT * row_length..].chunks_exact(row_length);
        let pairs = chunk.as_chunks_mut::<STATISTIC_COUNT>().0;
        simd!(for (pair, row) in pairs.iter_mut().zip(rows) {
            let mean = fold_lanes(row, T::ZERO, identity, T::add).div(term_count);
            let square = |value: T| value.sub(mean).mul(value.sub(mean));
            let variance = fold_lanes(row, T::ZERO, square, T::add).div(term_count);
            *pair = [
                mean,
                T::from_f64((variance.to_f64() + epsilon).sqrt().recip()),
            ];
        });
    })
}
