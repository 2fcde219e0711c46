//! Depthwise convolutions, and others with small groups, where packing the patch matrix would cost
//! more than multiplying it.
//!
//! The product reads the phased planes in place, as if the output were as wide as a padded plane.
//! The surplus columns are then dropped.

use super::convolution::Convolution;
use crate::base::error::Result;
use crate::ops::primitives::chunk::Epilogue;
use crate::ops::primitives::copy::copy_row;
use crate::ops::primitives::matrix::multiply_indexed_rows;
use crate::ops::primitives::number::{check_table_allocation, generate_chunks};
use crate::ops::primitives::scratch::{CACHE_LINE_LENGTH, Scratch};
use crate::tensor::{Array, simd};

const MAX_FILTERS_PER_GROUP: usize = 32;

pub fn suits_direct_method(convolution: &Convolution) -> bool {
    convolution.group_count > 1 && convolution.filters_per_group <= MAX_FILTERS_PER_GROUP
}

/// Returns the output in the order `[image, filter, position]`.
pub fn compute_directly(
    convolution: &Convolution,
    input: &Array,
    weights: &Array,
    bias: Option<&Array>,
    epilogue: Option<Epilogue>,
) -> Result<Vec<f32>> {
    let &Convolution {
        group_count,
        channels_per_group,
        filters_per_group,
        output_plane_length,
        ..
    } = convolution;
    let patches = convolution.get_patches()?;
    let plane_length = convolution.window.count_inputs();
    let position_offsets = &patches.column_offsets[..output_plane_length];
    let last_offset = position_offsets[output_plane_length - 1];
    let wide_length = (last_offset + 1).next_multiple_of(CACHE_LINE_LENGTH);
    check_table_allocation::<f32>(filters_per_group, wide_length)?;

    let group_output_length = filters_per_group * output_plane_length;
    let output_length = convolution.batch_size * group_count * group_output_length;
    let fill_groups = |start: usize, output: &mut [f32]| {
        let phased_length = channels_per_group * patches.phased_plane_length;
        let mut phased_buffer = Scratch::new(phased_length + CACHE_LINE_LENGTH);
        let mut wide_buffer = Scratch::new(filters_per_group * wide_length);
        let phased_planes = &mut *phased_buffer;
        let wide_planes = &mut *wide_buffer;
        phased_planes.fill(0.0);
        let first_index = start / group_output_length;
        for (index, group_output) in (first_index..).zip(output.chunks_mut(group_output_length)) {
            let planes = &input.values()[index * channels_per_group * plane_length..];
            for channel_index in 0..channels_per_group {
                patches.split_plane(
                    &planes[channel_index * plane_length..],
                    &mut phased_planes[channel_index * patches.phased_plane_length..],
                );
            }
            let group_index = index % group_count;
            multiply_indexed_rows(
                wide_planes,
                convolution.get_group_bias(bias, group_index),
                convolution.get_group_weights(weights, group_index),
                phased_planes,
                &patches.row_offsets,
            );
            simd!(for filter_index in 0..filters_per_group {
                let wide_plane = &wide_planes[filter_index * wide_length..];
                let plane = &mut group_output[filter_index * output_plane_length..];
                drop_surplus_columns(wide_plane, position_offsets, patches.line_length, plane);
            });
        }
        if let Some(epilogue) = epilogue {
            epilogue(start, output);
        }
    };
    Ok(generate_chunks(
        output_length,
        group_output_length,
        input.ty.shape.len() + output_length,
        &fill_groups,
    ))
}

#[inline(always)]
fn drop_surplus_columns(
    wide_plane: &[f32],
    position_offsets: &[usize],
    line_length: usize,
    plane: &mut [f32],
) {
    let mut position = 0;
    while let Some(&offset) = position_offsets.get(position) {
        copy_row(
            &wide_plane[offset..],
            1,
            &mut plane[position..][..line_length],
        );
        position += line_length;
    }
}
