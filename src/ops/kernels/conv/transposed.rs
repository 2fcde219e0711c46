//! The ConvTranspose kernel: the transposed weights times the input give the patch matrix of the
//! output, whose overlapping patches are summed.

use std::ops::Range;

use super::convolution::{
    Convolution, MIN_TASK_COUNT, get_bias_or_zero, scale_range, split_at_multiples,
};
use super::forward::ForwardConvolution;
use super::patches::PatchMatrix;
use crate::base::error::Result;
use crate::base::parallel::{DisjointSlice, run_tasks};
use crate::ops::primitives::matrix::multiply_matrices;
use crate::ops::primitives::number::{check_table_allocation, generate_rows};
use crate::ops::primitives::scratch::Scratch;
use crate::ops::primitives::window::{Padding, TapRun, Window, WindowAxis};
use crate::tensor::scan::split_range;
use crate::tensor::{Array, allocate_buffer, simd};

/// The size of the blocks of the patch matrix, which stay in the cache until they are summed.
const MAX_BLOCK_ROW_COUNT: usize = 288;
const MAX_BLOCK_COLUMN_COUNT: usize = 256;

pub struct TransposedConvolution {
    convolution: Convolution,
    /// The equivalent convolution with flipped weights, if there is one and it is faster.
    flipped: Option<ForwardConvolution>,
}

impl TransposedConvolution {
    pub fn new(convolution: Convolution) -> Self {
        let flipped = flip_convolution(&convolution).map(ForwardConvolution::new);
        Self {
            convolution,
            flipped: flipped.filter(ForwardConvolution::is_specialized),
        }
    }

    /// Returns the output in the order `[image, channel, position]`.
    pub fn compute_output(
        &self,
        input: &Array,
        weights: &Array,
        bias: Option<&Array>,
    ) -> Result<Vec<f32>> {
        match &self.flipped {
            Some(flipped) => flipped.compute_output(
                input,
                &flip_weights(&self.convolution, weights)?,
                bias,
                None,
            ),
            None => sum_patches(&self.convolution, input, weights, bias),
        }
    }
}

/// Swaps the roles of channels and filters. Returns `None` if an axis has a stride.
fn flip_convolution(convolution: &Convolution) -> Option<Convolution> {
    let mut axes = Vec::new();
    for axis in &convolution.window.axes {
        if axis.stride != 1 {
            return None;
        }
        let reach = axis.get_extent() - 1;
        axes.push(WindowAxis {
            input_length: axis.output_length,
            output_length: axis.input_length,
            padding: Padding {
                before: reach.checked_sub(axis.padding.before)?,
                after: reach.checked_sub(axis.padding.after)?,
            },
            ..*axis
        });
    }
    Some(Convolution::new(
        Window { axes },
        convolution.batch_size,
        convolution.group_count,
        &[convolution.count_channels(), convolution.filters_per_group],
    ))
}

/// Converts `[group, filter, channel, tap]` to `[group, channel, filter, reversed tap]`.
fn flip_weights(convolution: &Convolution, weights: &Array) -> Result<Array> {
    let &Convolution {
        channels_per_group,
        filters_per_group,
        tap_count,
        ..
    } = convolution;
    let values = weights.values::<f32>();
    let row_length = filters_per_group * tap_count;
    let flipped = generate_rows(values.len(), row_length, 0, &|channel_index, row| {
        let first_filter = channel_index / channels_per_group * filters_per_group;
        for (filter_index, kernel) in (first_filter..).zip(row.chunks_exact_mut(tap_count)) {
            let kernel_index =
                filter_index * channels_per_group + channel_index % channels_per_group;
            let taps = &values[kernel_index * tap_count..][..tap_count];
            for (element, &tap) in kernel.iter_mut().zip(taps.iter().rev()) {
                *element = tap;
            }
        }
    });
    Array::from_f32(&[values.len()], flipped)
}

fn sum_patches(
    convolution: &Convolution,
    input: &Array,
    weights: &Array,
    bias: Option<&Array>,
) -> Result<Vec<f32>> {
    check_table_allocation::<f32>(convolution.tap_count, MAX_BLOCK_COLUMN_COUNT)?;
    let batch_size = convolution.batch_size;
    let channel_count = convolution.count_channels();
    let mut output =
        allocate_buffer(batch_size * channel_count * convolution.window.count_inputs());
    let pass = TransposedPass {
        convolution,
        patches: convolution.get_patches()?,
        input_by_filter: convolution.order_by_filter(input)?,
        weights,
        bias,
        output: DisjointSlice::new(&mut output),
    };
    let images_per_task = (MAX_BLOCK_COLUMN_COUNT / convolution.output_plane_length).max(1);
    let image_blocks: Vec<_> = split_range(0..batch_size, images_per_task).collect();
    let channels_per_task = (MAX_BLOCK_ROW_COUNT / convolution.tap_count)
        .min(channel_count * image_blocks.len() / MIN_TASK_COUNT)
        .max(1);
    let channel_blocks: Vec<_> = split_range(0..channel_count, channels_per_task).collect();
    run_tasks(image_blocks.len() * channel_blocks.len(), &|task_index| {
        let images = &image_blocks[task_index / channel_blocks.len()];
        let block = channel_blocks[task_index % channel_blocks.len()].clone();
        for (group_index, channels) in split_at_multiples(block, convolution.channels_per_group) {
            // SAFETY: each task has its own combination of images and channels.
            unsafe { pass.compute_planes(images.clone(), group_index, channels) };
        }
    });
    Ok(output)
}

struct TransposedPass<'a> {
    convolution: &'a Convolution,
    patches: &'a PatchMatrix,
    input_by_filter: Array,
    weights: &'a Array,
    bias: Option<&'a Array>,
    output: DisjointSlice<'a, f32>,
}

impl TransposedPass<'_> {
    /// # Safety
    ///
    /// No concurrent call may have one of `images` and one of `channels`.
    unsafe fn compute_planes(
        &self,
        images: Range<usize>,
        group_index: usize,
        channels: Range<usize>,
    ) {
        let convolution = self.convolution;
        let phased_plane_length = self.patches.phased_plane_length;
        let mut sums = Scratch::new(images.len() * channels.len() * phased_plane_length);
        self.sum_phased_planes(&images, group_index, &channels, &mut sums);

        let plane_length = convolution.window.count_inputs();
        let mut phased_planes = sums.chunks(phased_plane_length);
        for image_index in images {
            for (channel_index, phased_plane) in channels.clone().zip(&mut phased_planes) {
                let start =
                    (image_index * convolution.count_channels() + channel_index) * plane_length;
                // SAFETY: the caller guarantees that no other task has this plane.
                let plane = unsafe { self.output.get_part(start..start + plane_length) };
                plane.fill(get_bias_or_zero(self.bias, channel_index));
                self.patches.merge_phases(phased_plane, plane);
            }
        }
    }

    /// Writes the output without the bias to `sums`, in the order `[image, channel, phased plane]`.
    fn sum_phased_planes(
        &self,
        images: &Range<usize>,
        group_index: usize,
        channels: &Range<usize>,
        sums: &mut [f32],
    ) {
        let convolution = self.convolution;
        let first_channel = channels.start - group_index * convolution.channels_per_group;
        let rows = scale_range(
            first_channel..first_channel + channels.len(),
            convolution.tap_count,
        );
        let row_offsets = &self.patches.row_offsets[..rows.len()];
        let group_weights = convolution.get_group_weights(self.weights, group_index);
        let left = group_weights.transpose().slice_rows(rows);

        let positions = convolution.output_plane_length;
        let image_length = sums.len() / images.len();
        let all_columns = scale_range(images.clone(), positions);
        sums.fill(0.0);
        for columns in split_range(all_columns, MAX_BLOCK_COLUMN_COUNT) {
            let mut block = Scratch::new(row_offsets.len() * columns.len());
            let right =
                convolution.slice_outputs(&self.input_by_filter, group_index, columns.clone());
            multiply_matrices(&mut block, left, right);
            let lines = split_at_multiples(columns.clone(), self.patches.line_length);
            for (_, line) in lines {
                let image_offset = (line.start / positions - images.start) * image_length;
                let line_offset =
                    image_offset + self.patches.column_offsets[line.start % positions];
                let terms = &block[line.start - columns.start..];
                simd!(for (row, row_offset) in row_offsets.iter().enumerate() {
                    let run = TapRun {
                        tap_index: 0,
                        output_offset: line_offset + row_offset,
                        input_offset: row * columns.len(),
                        length: line.len(),
                    };
                    run.update_outputs(1, terms, sums, |sum, term| *sum += term);
                });
            }
        }
    }
}
