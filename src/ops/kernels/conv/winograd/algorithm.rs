//! Selects the convolutions that suit Winograd's algorithm, and runs it block by block.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rten_simd::SimdOp;

use super::transforms::{
    COMPONENT_COUNT, INPUT_SIDE, MAX_BLOCK_TILE_COUNT, OutputRows, TransformInputs,
    TransformProducts, transform_weights,
};
use crate::base::error::Result;
use crate::base::parallel::{DisjointSlice, count_threads, run_tasks};
use crate::ops::kernels::conv::convolution::{Convolution, get_bias_or_zero, split_at_multiples};
use crate::ops::kernels::conv::patches::PatchMatrix;
use crate::ops::primitives::cache::DerivedCache;
use crate::ops::primitives::copy::copy_row;
use crate::ops::primitives::matrix::{
    Accumulator, Matrix, PanelLayout, Panels, Product, RightOperand, compute_products,
};
use crate::ops::primitives::partition::Partition;
use crate::ops::primitives::scratch::{CACHE_LINE_LENGTH, Scratch};
use crate::ops::primitives::window::{Window, WindowAxis};
use crate::tensor::{Array, allocate_buffer, simd};

/// With fewer channels, filters or tiles, the transforms cost more than they save.
const MIN_CHANNEL_COUNT: usize = 16;
const MIN_TILE_COUNT: usize = 16;
/// Tiles may overhang a small plane. They must still have this many outputs on average.
const MIN_OUTPUTS_PER_TILE: usize = 3;
/// The bounds on the filters of a task. Each task transforms the inputs of its tiles again.
const MIN_TASK_FILTER_COUNT: usize = 64;
const MAX_TASK_FILTER_COUNT: usize = 512;

pub struct Winograd {
    /// The window that reads the inputs of each tile.
    tile_window: Window,
    tile_patches: OnceLock<PatchMatrix>,
    weight_cache: DerivedCache<Array>,
}

impl Winograd {
    /// Returns `None` unless the algorithm applies to `convolution`, and is faster.
    pub fn try_new(convolution: &Convolution) -> Option<Self> {
        let axes = &convolution.window.axes;
        let is_dense_3 =
            |axis: &WindowAxis| (axis.tap_count, axis.stride, axis.dilation) == (3, 1, 1);
        if axes.len() != 2 || !axes.iter().all(is_dense_3) || convolution.group_count != 1 {
            return None;
        }
        let tile_axes = convolution.window.map_axes(|axis| WindowAxis {
            output_length: axis.output_length.div_ceil(2),
            tap_count: INPUT_SIDE,
            stride: 2,
            ..*axis
        });
        let tiles_per_plane = tile_axes[0]
            .output_length
            .saturating_mul(tile_axes[1].output_length);
        let is_faster = convolution.channels_per_group >= MIN_CHANNEL_COUNT
            && convolution.filters_per_group >= MIN_CHANNEL_COUNT
            && convolution.batch_size.saturating_mul(tiles_per_plane) >= MIN_TILE_COUNT
            && convolution.output_plane_length / MIN_OUTPUTS_PER_TILE >= tiles_per_plane;
        is_faster.then(|| Self {
            tile_window: Window { axes: tile_axes },
            tile_patches: OnceLock::new(),
            weight_cache: DerivedCache::default(),
        })
    }

    /// Returns `None` if an output is not finite, because the transforms turn infinity into NaN.
    pub fn compute_if_finite(
        &self,
        convolution: &Convolution,
        input: &Array,
        weights: &Array,
        bias: Option<&Array>,
    ) -> Result<Option<Vec<f32>>> {
        let patches = convolution.get_or_create_patches(&self.tile_patches, &self.tile_window)?;
        let filter_count = convolution.filters_per_group;
        let mut output = allocate_buffer(filter_count * convolution.count_patch_columns());
        let pass = WinogradPass {
            convolution,
            tile_window: &self.tile_window,
            patches,
            phased_input: patches.split_phases(input)?,
            weight_components: self.get_weight_components(weights)?,
            bias,
            output: DisjointSlice::new(&mut output),
        };

        let thread_count = count_threads();
        let tile_count = patches.column_offsets.len();
        let mut tiles = Partition::new(tile_count, CACHE_LINE_LENGTH, MAX_BLOCK_TILE_COUNT);
        let mut filters = Partition::new(filter_count, 2, MAX_TASK_FILTER_COUNT);
        if tiles.part_count < thread_count && filter_count >= 2 * MIN_TASK_FILTER_COUNT {
            filters.balance_parts(tiles.part_count, thread_count);
        } else {
            tiles.balance_parts(filters.part_count, thread_count);
        }
        let is_finite = AtomicBool::new(true);
        run_tasks(tiles.part_count * filters.part_count, &|task_index| {
            let task_tiles = tiles.get_part(task_index % tiles.part_count);
            let task_filters = filters.get_part(task_index / tiles.part_count);
            // SAFETY: each task has its own combination of tiles and filters.
            if !unsafe { pass.compute_block(task_tiles, task_filters) } {
                is_finite.store(false, Ordering::Relaxed);
            }
        });
        Ok(is_finite.into_inner().then_some(output))
    }

    fn get_weight_components(&self, weights: &Array) -> Result<Array> {
        let transform = || {
            let components = transform_weights(weights.values());
            Array::from_f32(&[components.len()], components)
        };
        match self
            .weight_cache
            .get_if_repeated(&[weights], || transform().ok())
        {
            Some(components) => Ok(components),
            None => transform(),
        }
    }
}

/// Consecutive outputs of one row of a plane.
struct OutputRun {
    /// The position in [`OutputRows`].
    row: usize,
    column: usize,
    /// The position in the output of the first filter.
    output_offset: usize,
    length: usize,
}

struct WinogradPass<'a> {
    convolution: &'a Convolution,
    tile_window: &'a Window,
    patches: &'a PatchMatrix,
    phased_input: Array,
    /// In the order `[component, filter, channel]`.
    weight_components: Array,
    bias: Option<&'a Array>,
    output: DisjointSlice<'a, f32>,
}

impl WinogradPass<'_> {
    /// Returns whether all outputs of the block are finite.
    ///
    /// # Safety
    ///
    /// No concurrent call may have one of `tiles` and one of `filters`.
    unsafe fn compute_block(&self, tiles: Range<usize>, filters: Range<usize>) -> bool {
        // The gap lets a vector overhang, and spreads the components over the cache sets.
        let component_stride =
            (filters.len() * tiles.len()).next_multiple_of(64) + CACHE_LINE_LENGTH;
        let mut products = Scratch::new(COMPONENT_COUNT * component_stride);
        self.multiply_components(&tiles, &filters, &mut products);

        let runs = self.list_output_runs(tiles.clone());
        let mut output_rows: OutputRows = [[0.0; _]; _];
        let mut is_finite = true;
        for (row_index, filter_index) in filters.enumerate() {
            let transform = TransformProducts {
                components: &products[row_index * tiles.len()..],
                component_stride,
                tile_count: tiles.len(),
                bias: get_bias_or_zero(self.bias, filter_index),
                output_rows: &mut output_rows,
            };
            is_finite &= transform.dispatch();
            let plane_offset = filter_index * self.convolution.output_plane_length;
            simd!(for run in &runs {
                let start = plane_offset + run.output_offset;
                // SAFETY: the run lies within this block's tiles, in one of its filters.
                let target = unsafe { self.output.get_part(start..start + run.length) };
                copy_row(&output_rows[run.row][run.column..], 1, target);
            });
        }
        is_finite
    }

    /// Writes a matrix with a row per filter and a column per tile, to each 16th of `products`.
    fn multiply_components(
        &self,
        tiles: &Range<usize>,
        filters: &Range<usize>,
        products: &mut [f32],
    ) {
        let channel_count = self.convolution.channels_per_group;
        let filter_count = self.convolution.filters_per_group;
        let layout = PanelLayout::new(channel_count, tiles.len());
        let mut inputs = Scratch::new(COMPONENT_COUNT * layout.count_values());
        let transform = TransformInputs {
            phased_images: self.phased_input.values(),
            channel_offsets: self.patches.row_offsets.as_chunks().0,
            copies: &layout.list_copies(&self.patches.column_offsets[tiles.clone()]),
            components: &mut inputs,
            row_stride: layout.get_row_stride(),
        };
        transform.dispatch();

        let weights = self.weight_components.values();
        let component_stride = products.len() / COMPONENT_COUNT;
        for (index, product) in products.chunks_mut(component_stride).enumerate() {
            let component_weights = &weights[index * filter_count * channel_count..];
            let left = Matrix::new(component_weights, filter_count, channel_count);
            let right = Panels::new(&inputs[index * layout.count_values()..], layout);
            let operands = Product {
                accumulator: Accumulator::Zero,
                left: left.slice_rows(filters.clone()),
                right: RightOperand::Packed(right),
            };
            compute_products(
                &mut product[..filters.len() * tiles.len()],
                1,
                None,
                &|_| operands,
            );
        }
    }

    /// Lists the outputs of `tiles`, without those that overhang the plane.
    fn list_output_runs(&self, tiles: Range<usize>) -> Vec<OutputRun> {
        let height = self.convolution.window.axes[0].output_length;
        let width = self.convolution.window.axes[1].output_length;
        let lines_per_image = self.tile_window.axes[0].output_length;
        let tiles_per_line = self.tile_window.axes[1].output_length;
        let image_length = self.convolution.filters_per_group * height * width;
        let mut runs = Vec::new();
        for (line_index, line_tiles) in split_at_multiples(tiles.clone(), tiles_per_line) {
            let image_offset = line_index / lines_per_image * image_length;
            let top = 2 * (line_index % lines_per_image);
            let left = 2 * (line_tiles.start % tiles_per_line);
            for row in 0..2.min(height - top) {
                runs.push(OutputRun {
                    row,
                    column: 2 * (line_tiles.start - tiles.start),
                    output_offset: image_offset + (top + row) * width + left,
                    length: (2 * line_tiles.len()).min(width - left),
                });
            }
        }
        runs
    }
}
