//! Products of matrices of any element type, one at a time or in batches.

use std::sync::Arc;

use super::blocked::{Product, compute_products};
use super::packing::{PackedMatrix, RightOperand, get_panel_width};
use super::view::{Accumulator, Matrix};
use crate::base::error::Result;
use crate::base::parallel::for_each_chunk;
use crate::ops::primitives::cache::DerivedCache;
use crate::ops::primitives::chunk::Epilogue;
use crate::ops::primitives::number::Number;
use crate::tensor::{Array, CoordinateIter, Shape, allocate_buffer};

/// The approximate number of terms that one parallel task of the scalar loop sums.
const SCALAR_TASK_TERM_COUNT: usize = 1 << 15;

#[derive(Clone, Copy)]
struct Operands<'a, T> {
    accumulator: Accumulator<'a, T>,
    left: Matrix<'a, T>,
    right: Matrix<'a, T>,
}

impl<'a, T: Number> Operands<'a, T> {
    fn to_f32_product(self) -> Option<Product<'a>> {
        Some(Product {
            accumulator: self.accumulator.as_f32()?,
            left: self.left.as_f32()?,
            right: RightOperand::Strided(self.right.as_f32()?),
        })
    }

    fn compute_element(&self, row: usize, column: usize, output: T) -> T {
        let mut sum = self.accumulator.get_element(row, column, output);
        for position in 0..self.left.column_count {
            let factor = self.left.get_element(row, position);
            sum = sum.add(factor.mul(self.right.get_element(position, column)));
        }
        sum
    }
}

/// Writes `product_count` products of the same shape to `output`. Only `f32` takes an `epilogue`.
fn multiply_operands<'a, T: Number>(
    output: &mut [T],
    product_count: usize,
    epilogue: Option<Epilogue>,
    get_operands: &(dyn Fn(usize) -> Operands<'a, T> + Sync),
) {
    if let Some(output) = T::as_f32_mut(output) {
        compute_products(output, product_count, epilogue, &|index| {
            let product = get_operands(index).to_f32_product();
            product.expect("the operands have the element type of the output")
        });
        return;
    }
    if output.is_empty() {
        return;
    }
    let Operands { left, right, .. } = get_operands(0);
    let column_count = right.column_count;
    let rows_per_task = SCALAR_TASK_TERM_COUNT.div_ceil(column_count * left.column_count.max(1));
    for_each_chunk(output, rows_per_task * column_count, &|start, chunk| {
        for (row_index, row) in (start / column_count..).zip(chunk.chunks_mut(column_count)) {
            let operands = get_operands(row_index / left.row_count);
            for (column, element) in row.iter_mut().enumerate() {
                *element = operands.compute_element(row_index % left.row_count, column, *element);
            }
        }
    });
}

/// Writes `left * right` to `output`, in row-major order.
pub fn multiply_matrices<T: Number>(output: &mut [T], left: Matrix<T>, right: Matrix<T>) {
    multiply_operands(output, 1, None, &|_| Operands {
        accumulator: Accumulator::Zero,
        left,
        right,
    });
}

/// Retains the packed form of a right operand that repeats, as a weight does.
#[derive(Default)]
pub struct PackingCache(DerivedCache<Arc<PackedMatrix>>);

impl PackingCache {
    /// Returns `accumulator + left * right`, where `right` is a view of `right_array`.
    pub fn multiply_matrices<T: Number>(
        &self,
        accumulator: Accumulator<T>,
        left: Matrix<T>,
        right: Matrix<T>,
        right_array: &Array,
        epilogue: Option<Epilogue>,
    ) -> Vec<T> {
        let mut output = allocate_buffer(left.row_count * right.column_count);
        let operands = Operands {
            accumulator,
            left,
            right,
        };
        // A single row needs no packing, and padding would make a narrow matrix much larger.
        let is_worth_packing = left.row_count > 1 && right.column_count >= get_panel_width();
        let pack_right = || Some(Arc::new(PackedMatrix::new(right.as_f32()?)));
        if is_worth_packing
            && let Some(product) = operands.to_f32_product()
            && let Some(output) = T::as_f32_mut(&mut output)
            && let Some(packed) = self.0.get_if_repeated(&[right_array], pack_right)
        {
            let right = RightOperand::Packed(packed.get_panels());
            compute_products(output, 1, epilogue, &|_| Product { right, ..product });
        } else {
            multiply_operands(&mut output, 1, epilogue, &|_| operands);
        }
        output
    }
}

/// The sizes of the product `[row_count, depth] * [depth, column_count]`.
#[derive(Clone, Copy)]
pub struct ProductSize {
    pub row_count: usize,
    pub depth: usize,
    pub column_count: usize,
}

/// Contiguous row-major matrices, one for each element of `batch_shape`.
pub struct MatrixBatch<'a, T> {
    pub values: &'a [T],
    pub batch_shape: &'a Shape,
}

/// Multiplies the matrices of two batches pairwise. Fails if the batch shapes do not broadcast.
pub fn multiply_batches<T: Number>(
    left: MatrixBatch<T>,
    right: MatrixBatch<T>,
    size: ProductSize,
    epilogue: Option<Epilogue>,
) -> Result<Vec<T>> {
    let ProductSize {
        row_count,
        depth,
        column_count,
    } = size;
    let batch_shape = left.batch_shape.broadcast_with(right.batch_shape)?;
    let left_strides = left
        .batch_shape
        .compute_broadcast_strides(batch_shape.rank());
    let right_strides = right
        .batch_shape
        .compute_broadcast_strides(batch_shape.rank());
    let output_length = batch_shape.len() * row_count * column_count;
    let mut output = allocate_buffer(output_length);
    multiply_operands(&mut output, batch_shape.len(), epilogue, &|batch_index| {
        let coordinates = CoordinateIter::new(&batch_shape, batch_index);
        let left_offset = coordinates.compute_offset(&left_strides) as usize * row_count * depth;
        let right_offset =
            coordinates.compute_offset(&right_strides) as usize * depth * column_count;
        Operands {
            accumulator: Accumulator::Zero,
            left: Matrix::new(&left.values[left_offset..], row_count, depth),
            right: Matrix::new(&right.values[right_offset..], depth, column_count),
        }
    });
    Ok(output)
}
