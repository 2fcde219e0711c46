//! The linear transforms of the weights, the inputs and the products.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::base::parallel::{DisjointSlice, run_tasks};
use crate::ops::primitives::copy::{Transposition, transpose_block};
use crate::ops::primitives::matrix::VectorCopy;
use crate::tensor::{allocate_buffer, simd};

/// The side length of the inputs of a tile, and of its components.
pub const INPUT_SIDE: usize = 4;
pub const COMPONENT_COUNT: usize = INPUT_SIDE * INPUT_SIDE;
pub const MAX_BLOCK_TILE_COUNT: usize = 64;
const TAP_COUNT: usize = 9;
/// The number of 3 × 3 kernels that one task transforms.
const KERNELS_PER_TASK: usize = 256;
/// Each row gives one component along an axis, from the three taps.
const WEIGHT_TRANSFORM: [[f32; 3]; INPUT_SIDE] = [
    [1.0, 0.0, 0.0],
    [0.5, 0.5, 0.5],
    [0.5, -0.5, 0.5],
    [0.0, 0.0, 1.0],
];

/// Converts `[kernel, tap]` to `[component, kernel]`.
pub fn transform_weights(weights: &[f32]) -> Vec<f32> {
    let kernel_count = weights.len() / TAP_COUNT;
    let mut output = allocate_buffer(COMPONENT_COUNT * kernel_count);
    let components = DisjointSlice::new(&mut output);
    run_tasks(kernel_count.div_ceil(KERNELS_PER_TASK), &|task_index| {
        let first_kernel = task_index * KERNELS_PER_TASK;
        let length = KERNELS_PER_TASK.min(kernel_count - first_kernel);
        let transposition = Transposition {
            row_count: length,
            column_count: TAP_COUNT,
            input_stride: TAP_COUNT,
            output_stride: KERNELS_PER_TASK,
        };
        let mut taps = [[0.0; KERNELS_PER_TASK]; TAP_COUNT];
        let mut mixed_rows = [[0.0; KERNELS_PER_TASK]; 3];
        simd!({
            let kernels = &weights[first_kernel * TAP_COUNT..];
            transpose_block(kernels, taps.as_flattened_mut(), transposition);
            for (row, row_factors) in WEIGHT_TRANSFORM.into_iter().enumerate() {
                for (column, mixed) in mixed_rows.iter_mut().enumerate() {
                    let terms = [&taps[column], &taps[3 + column], &taps[6 + column]];
                    combine_linearly(mixed, terms, row_factors);
                }
                for (column, factors) in WEIGHT_TRANSFORM.into_iter().enumerate() {
                    let start = (row * INPUT_SIDE + column) * kernel_count + first_kernel;
                    // SAFETY: each task has its own kernels.
                    let component = unsafe { components.get_part(start..start + length) };
                    combine_linearly(component, mixed_rows.each_ref(), factors);
                }
            }
        });
    });
    output
}

#[inline(always)]
fn combine_linearly(output: &mut [f32], terms: [&[f32; KERNELS_PER_TASK]; 3], factors: [f32; 3]) {
    for (index, element) in output.iter_mut().enumerate().take(KERNELS_PER_TASK) {
        let outer_terms = factors[0] * terms[0][index] + factors[2] * terms[2][index];
        *element = outer_terms + factors[1] * terms[1][index];
    }
}

/// Transforms a block of tiles to one packed matrix per component, with a row per channel.
pub struct TransformInputs<'a> {
    pub phased_images: &'a [f32],
    /// The offsets of the inputs of a tile, for each channel.
    pub channel_offsets: &'a [[usize; COMPONENT_COUNT]],
    pub copies: &'a [VectorCopy],
    pub components: &'a mut [f32],
    /// The distance between the rows of a panel.
    pub row_stride: usize,
}

impl SimdOp for TransformInputs<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let component_length = self.components.len() / COMPONENT_COUNT;
        for (channel_index, offsets) in self.channel_offsets.iter().enumerate() {
            let max_offset = offsets.iter().copied().max().unwrap_or(0);
            for copy in self.copies {
                let source = &self.phased_images[copy.source_offset..][..max_offset + ops.len()];
                let target_offset = channel_index * self.row_stride + copy.target_offset;
                assert!(target_offset + ops.len() <= component_length);
                let mut rows = [[ops.splat(0.0); INPUT_SIDE]; INPUT_SIDE];
                for (row, row_offsets) in rows.iter_mut().zip(offsets.as_chunks::<INPUT_SIDE>().0) {
                    for (vector, &offset) in row.iter_mut().zip(row_offsets) {
                        // SAFETY: `source` has a whole vector at `max_offset`.
                        *vector = unsafe { ops.load_ptr(source.as_ptr().add(offset)) };
                    }
                    *row = transform_input_axis(isa, *row);
                }
                for column in 0..INPUT_SIDE {
                    let vectors = [
                        rows[0][column],
                        rows[1][column],
                        rows[2][column],
                        rows[3][column],
                    ];
                    for (row, vector) in transform_input_axis(isa, vectors).into_iter().enumerate()
                    {
                        let offset = (row * INPUT_SIDE + column) * component_length + target_offset;
                        // SAFETY: the assertion shows that the vector lies within its component.
                        unsafe { ops.store_ptr(vector, self.components.as_mut_ptr().add(offset)) };
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn transform_input_axis<I: Isa>(isa: I, [a, b, c, d]: [I::F32; 4]) -> [I::F32; 4] {
    let ops = isa.f32();
    [ops.sub(a, c), ops.add(b, c), ops.sub(c, b), ops.sub(b, d)]
}

/// The two rows of outputs of a block of tiles.
pub type OutputRows = [[f32; 2 * MAX_BLOCK_TILE_COUNT]; 2];

/// Transforms the products of one filter to outputs, and returns whether all are finite.
pub struct TransformProducts<'a> {
    /// Component `i` starts at `i * component_stride`, and is followed by a readable vector.
    pub components: &'a [f32],
    pub component_stride: usize,
    pub tile_count: usize,
    pub bias: f32,
    pub output_rows: &'a mut OutputRows,
}

impl SimdOp for TransformProducts<'_> {
    type Output = bool;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> bool {
        let ops = isa.f32();
        let mut outputs = [[[0.0; MAX_BLOCK_TILE_COUNT]; 2]; 2];
        for tile_index in (0..self.tile_count).step_by(ops.len()) {
            let span = (COMPONENT_COUNT - 1) * self.component_stride + ops.len();
            let source = &self.components[tile_index..][..span];
            let mut rows = [[ops.splat(0.0); 2]; INPUT_SIDE];
            for (row_index, row) in rows.iter_mut().enumerate() {
                let mut vectors = [ops.splat(0.0); INPUT_SIDE];
                for (column, vector) in vectors.iter_mut().enumerate() {
                    let offset = (row_index * INPUT_SIDE + column) * self.component_stride;
                    // SAFETY: `source` has a whole vector of the last component.
                    *vector = unsafe { ops.load_ptr(source.as_ptr().add(offset)) };
                }
                *row = transform_product_axis(isa, vectors);
            }
            for column in 0..2 {
                let vectors = [
                    rows[0][column],
                    rows[1][column],
                    rows[2][column],
                    rows[3][column],
                ];
                for (row, vector) in transform_product_axis(isa, vectors).into_iter().enumerate() {
                    let output = ops.add(vector, ops.splat(self.bias));
                    ops.store(output, &mut outputs[row][column][tile_index..]);
                }
            }
        }
        let mut is_finite = true;
        for (output_row, [even, odd]) in self.output_rows.iter_mut().zip(&outputs) {
            for (index, pair) in output_row.as_chunks_mut().0.iter_mut().enumerate() {
                *pair = [even[index], odd[index]];
            }
            for value in &output_row[..2 * self.tile_count] {
                is_finite &= value.abs() < f32::INFINITY;
            }
        }
        is_finite
    }
}

#[inline(always)]
fn transform_product_axis<I: Isa>(isa: I, [a, b, c, d]: [I::F32; 4]) -> [I::F32; 2] {
    let ops = isa.f32();
    [ops.add(a, ops.add(b, c)), ops.sub(ops.sub(b, c), d)]
}
