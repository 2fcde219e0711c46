//! The patch (im2col) matrix: one row per channel and tap, and one column per image and output.
//!
//! The matrix is never stored. The planes are converted to a *phased* layout: padded, and split by
//! the phases of the strides (a polyphase decomposition), so that consecutive outputs read
//! consecutive values. An element's offset is then the sum of those of its row and its column.

use std::ops::Range;

use crate::base::error::Result;
use crate::ops::primitives::copy::copy_row;
use crate::ops::primitives::matrix::GatheredMatrix;
use crate::ops::primitives::number::{check_table_allocation, generate_rows};
use crate::ops::primitives::scratch::CACHE_LINE_LENGTH;
use crate::ops::primitives::window::{TapRun, Window, WindowAxis};
use crate::tensor::{Array, compute_row_major_strides, simd};

pub struct PatchMatrix {
    /// The offsets of the rows of one group.
    pub row_offsets: Vec<usize>,
    pub column_offsets: Vec<usize>,
    /// The number of consecutive columns that read consecutive values.
    pub line_length: usize,
    /// The number of values in all phases of a plane.
    pub phased_plane_length: usize,
    /// Whether each output reads only the input at its position, so that phasing changes no plane.
    pub is_pointwise: bool,
    /// The copies from a plane to its phases. The tap index of a run is its phase index.
    phase_runs: Vec<TapRun>,
    inner_stride: usize,
    plane_length: usize,
    /// The number of values in one phase of a plane.
    phase_length: usize,
    /// The number of values in the phased planes of one group and one image.
    group_length: usize,
}

impl PatchMatrix {
    pub fn new(
        window: &Window,
        batch_size: usize,
        group_count: usize,
        channels_per_group: usize,
    ) -> Result<Self> {
        let plane_length = window.count_inputs();
        let is_pointwise = window.axes.iter().all(is_pointwise_axis);
        // One long line is copied faster than many short ones.
        let window = if is_pointwise {
            &Window {
                axes: vec![WindowAxis::new_pointwise(plane_length)],
            }
        } else {
            window
        };
        let phase_window = Window {
            axes: window.map_axes(create_phase_axis),
        };
        let phased_dims = phase_window
            .axes
            .iter()
            .flat_map(|axis| [axis.tap_count, axis.output_length]);
        let phased_plane_length = phased_dims.fold(1, usize::saturating_mul);
        let plane_count = batch_size.max(1) * group_count * channels_per_group;
        check_table_allocation::<f32>(plane_count, phased_plane_length)?;
        check_table_allocation::<usize>(batch_size, window.count_outputs())?;
        check_table_allocation::<usize>(channels_per_group, window.count_taps())?;

        let group_length = channels_per_group * phased_plane_length;
        let tap_offsets = compute_tap_offsets(window, &phase_window);
        let position_offsets = compute_position_offsets(window, &phase_window);
        Ok(Self {
            row_offsets: repeat_offsets(&tap_offsets, channels_per_group, phased_plane_length),
            column_offsets: repeat_offsets(
                &position_offsets,
                batch_size,
                group_count * group_length,
            ),
            line_length: window.axes.last().map_or(1, |axis| axis.output_length),
            phased_plane_length,
            is_pointwise,
            phase_runs: phase_window.list_runs()?,
            inner_stride: phase_window.get_inner_stride(),
            plane_length,
            phase_length: phase_window.count_outputs(),
            group_length,
        })
    }

    /// Converts each plane of `images` to the phased layout.
    pub fn split_phases(&self, images: &Array) -> Result<Array> {
        let values = images.values::<f32>();
        let plane_count = images.ty.shape[0] * images.ty.shape[1];
        // A vector that starts at the last element may be read.
        let length = plane_count * self.phased_plane_length + CACHE_LINE_LENGTH;
        let phased = generate_rows(
            length,
            self.phased_plane_length,
            2 * length,
            &|plane_index, phased_plane| {
                phased_plane.fill(0.0);
                if plane_index < plane_count {
                    self.split_plane(&values[plane_index * self.plane_length..], phased_plane);
                }
            },
        );
        Array::from_f32(&[length], phased)
    }

    /// Copies `plane` to `phased_plane`, whose padding stays unchanged.
    pub fn split_plane(&self, plane: &[f32], phased_plane: &mut [f32]) {
        simd!(for run in &self.phase_runs {
            let start = run.tap_index * self.phase_length + run.output_offset;
            let line = &mut phased_plane[start..start + run.length];
            copy_row(&plane[run.input_offset..], self.inner_stride, line);
        });
    }

    /// Adds the phases of `phased_plane` to `plane`.
    pub fn merge_phases(&self, phased_plane: &[f32], plane: &mut [f32]) {
        simd!(for run in &self.phase_runs {
            let phase = &phased_plane[run.tap_index * self.phase_length..];
            run.update_inputs(self.inner_stride, plane, phase, |sum, term| *sum += term);
        });
    }

    /// Views the rows of one group at `columns`, in a result of [`Self::split_phases`].
    pub fn view_group<'a>(
        &'a self,
        phased_images: &'a Array,
        group_index: usize,
        columns: Range<usize>,
    ) -> GatheredMatrix<'a> {
        GatheredMatrix {
            values: &phased_images.values()[group_index * self.group_length..],
            row_offsets: &self.row_offsets,
            column_offsets: &self.column_offsets[columns],
        }
    }
}

/// Returns `count` copies of `offsets`, each shifted by `stride` from the one before.
fn repeat_offsets(offsets: &[usize], count: usize, stride: usize) -> Vec<usize> {
    let mut repeated = Vec::with_capacity(count * offsets.len());
    for index in 0..count {
        repeated.extend(offsets.iter().map(|offset| index * stride + offset));
    }
    repeated
}

/// Returns the offset at which the first tap reads a phased plane, for each output.
fn compute_position_offsets(window: &Window, phase_window: &Window) -> Vec<usize> {
    let strides = compute_row_major_strides(&phase_window.get_output_dims());
    let mut offsets = vec![0];
    for (axis, &stride) in window.axes.iter().zip(&strides).rev() {
        offsets = repeat_offsets(&offsets, axis.output_length, stride as usize);
    }
    offsets
}

fn is_pointwise_axis(axis: &WindowAxis) -> bool {
    axis.tap_count == 1
        && axis.stride == 1
        && axis.padding.before == 0
        && axis.output_length == axis.input_length
}

/// Creates the axis with one tap per phase of `axis`, whose outputs are the values of that phase.
fn create_phase_axis(axis: &WindowAxis) -> WindowAxis {
    let phase_count = (1..axis.tap_count)
        .find(|tap_index| (tap_index * axis.dilation).is_multiple_of(axis.stride))
        .unwrap_or(axis.tap_count);
    let last_tap_offset = (axis.tap_count - 1) / phase_count * get_tap_distance(axis, phase_count);
    WindowAxis {
        tap_count: phase_count,
        output_length: axis.output_length + last_tap_offset,
        ..*axis
    }
}

/// Returns the distance, within a phase, between consecutive taps that read that phase.
fn get_tap_distance(axis: &WindowAxis, phase_count: usize) -> usize {
    phase_count * axis.dilation / axis.stride
}

/// Returns the offset of each tap of `window` in a phased plane, in row-major tap order.
fn compute_tap_offsets(window: &Window, phase_window: &Window) -> Vec<usize> {
    let phase_length = phase_window.count_outputs();
    let phase_index_strides =
        compute_row_major_strides(&phase_window.map_axes(|axis| axis.tap_count));
    let position_strides = compute_row_major_strides(&phase_window.get_output_dims());
    let mut offsets = vec![0];
    for (axis_index, axis) in window.axes.iter().enumerate() {
        let phase_count = phase_window.axes[axis_index].tap_count;
        let phase_stride = phase_index_strides[axis_index] as usize * phase_length;
        let tap_stride =
            get_tap_distance(axis, phase_count) * position_strides[axis_index] as usize;
        for outer_offset in std::mem::take(&mut offsets) {
            for tap_index in 0..axis.tap_count {
                let phase_offset = tap_index % phase_count * phase_stride;
                let position_offset = tap_index / phase_count * tap_stride;
                offsets.push(outer_offset + phase_offset + position_offset);
            }
        }
    }
    offsets
}
