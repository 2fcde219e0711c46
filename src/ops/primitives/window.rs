//! The geometry of a window that slides over an image, for convolutions and pooling.
//!
//! A *tap* is one element of the window. A *plane* is one channel of one image.

use std::ops::Range;

use super::number::check_table_allocation;
use crate::base::error::{Result, ensure};
use crate::tensor::{CoordinateIter, compute_row_major_strides};

/// Padding lets a window be far larger than its input, and each tap takes time.
const MAX_TAP_COUNT: usize = 1 << 22;

/// The number of padding elements at each end of an axis.
#[derive(Clone, Copy, Default)]
pub struct Padding {
    pub before: usize,
    pub after: usize,
}

/// The movement of a window along one spatial axis.
#[derive(Clone, Copy)]
pub struct WindowAxis {
    pub input_length: usize,
    pub output_length: usize,
    pub tap_count: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: Padding,
}

/// The outputs along one axis for which a tap reads the input and not the padding.
struct TapRange {
    outputs: Range<usize>,
    /// The input index that the tap reads for the first of `outputs`.
    first_input: usize,
}

impl WindowAxis {
    /// Creates an axis along which each output reads only the input at its position.
    pub fn new_pointwise(length: usize) -> Self {
        Self {
            input_length: length,
            output_length: length,
            tap_count: 1,
            stride: 1,
            dilation: 1,
            padding: Padding::default(),
        }
    }

    /// Returns the distance from the first tap to the last, both included.
    pub fn get_extent(&self) -> usize {
        (self.tap_count - 1) * self.dilation + 1
    }

    pub fn get_padded_length(&self) -> usize {
        self.padding.before + self.input_length + self.padding.after
    }

    fn find_tap_range(&self, tap_index: usize) -> TapRange {
        let tap_offset = tap_index * self.dilation;
        let start = self.count_outputs_before(self.padding.before, tap_offset);
        let end = self.count_outputs_before(self.padding.before + self.input_length, tap_offset);
        let first_input = (start * self.stride + tap_offset).saturating_sub(self.padding.before);
        TapRange {
            outputs: start..end,
            first_input,
        }
    }

    /// Counts the outputs for which the tap at `tap_offset` reads before `padded_index`.
    fn count_outputs_before(&self, padded_index: usize, tap_offset: usize) -> usize {
        let distance = padded_index.saturating_sub(tap_offset);
        distance.div_ceil(self.stride).min(self.output_length)
    }
}

/// A sliding window with at least one spatial axis.
pub struct Window {
    pub axes: Vec<WindowAxis>,
}

impl Window {
    pub fn map_axes<T>(&self, map: impl Fn(&WindowAxis) -> T) -> Vec<T> {
        self.axes.iter().map(map).collect()
    }

    pub fn get_input_dims(&self) -> Vec<usize> {
        self.map_axes(|axis| axis.input_length)
    }

    pub fn get_output_dims(&self) -> Vec<usize> {
        self.map_axes(|axis| axis.output_length)
    }

    /// Counts the elements of an input plane.
    pub fn count_inputs(&self) -> usize {
        self.axes.iter().map(|axis| axis.input_length).product()
    }

    /// Counts the elements of an output plane.
    pub fn count_outputs(&self) -> usize {
        self.axes.iter().map(|axis| axis.output_length).product()
    }

    pub fn count_taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.tap_count).product()
    }

    /// Returns the stride of the last axis, which separates the inputs of a [`TapRun`].
    pub fn get_inner_stride(&self) -> usize {
        self.axes[self.axes.len() - 1].stride
    }

    /// Returns the window along all axes but the last, and the window along the last axis that
    /// slides over its outputs.
    pub fn separate_last_axis(&self) -> [Self; 2] {
        let last_index = self.axes.len() - 1;
        let last_axis = self.axes[last_index];
        let mut outer_axes = self.axes.clone();
        outer_axes[last_index] = WindowAxis::new_pointwise(last_axis.input_length);
        let mut inner_axes = self.map_axes(|axis| WindowAxis::new_pointwise(axis.output_length));
        inner_axes[last_index] = last_axis;
        [Self { axes: outer_axes }, Self { axes: inner_axes }]
    }

    /// Lists all reads of the window from one plane, ordered by tap.
    pub fn list_runs(&self) -> Result<Vec<TapRun>> {
        let tap_count = self.count_taps();
        ensure!(
            tap_count <= MAX_TAP_COUNT,
            "a window of {tap_count} values is too large"
        );
        let last_axis = self.axes.len() - 1;
        let output_dims = self.get_output_dims();
        check_table_allocation::<TapRun>(tap_count, output_dims[..last_axis].iter().product())?;

        let kernel_dims = self.map_axes(|axis| axis.tap_count);
        let input_strides = compute_row_major_strides(&self.get_input_dims());
        let output_strides = compute_row_major_strides(&output_dims);
        let mut runs = Vec::new();
        for tap_index in 0..tap_count {
            let ranges =
                self.find_tap_ranges(CoordinateIter::new(&kernel_dims, tap_index).coordinates());
            let length = ranges[last_axis].outputs.len();
            if length == 0 {
                continue;
            }
            let row_dims: Vec<usize> = ranges[..last_axis]
                .iter()
                .map(|range| range.outputs.len())
                .collect();
            for row_index in 0..row_dims.iter().product() {
                let row_coordinates = CoordinateIter::new(&row_dims, row_index);
                let mut run = TapRun {
                    tap_index,
                    output_offset: 0,
                    input_offset: 0,
                    length,
                };
                for (axis, range) in ranges.iter().enumerate() {
                    let coordinate = row_coordinates.coordinates().get(axis).unwrap_or(&0);
                    let output_index = range.outputs.start + coordinate;
                    let input_index = range.first_input + coordinate * self.axes[axis].stride;
                    run.output_offset += output_index * output_strides[axis] as usize;
                    run.input_offset += input_index * input_strides[axis] as usize;
                }
                runs.push(run);
            }
        }
        Ok(runs)
    }

    /// Iterates over the single reads of the window from one plane, ordered by tap.
    pub fn iter_reads(&self) -> Result<impl Iterator<Item = TapRead> + use<>> {
        let stride = self.get_inner_stride();
        Ok(self.list_runs()?.into_iter().flat_map(move |run| {
            (0..run.length).map(move |position| TapRead {
                tap_index: run.tap_index,
                output_offset: run.output_offset + position,
                input_offset: run.input_offset + position * stride,
            })
        }))
    }

    fn find_tap_ranges(&self, tap_coordinates: &[usize]) -> Vec<TapRange> {
        let axes = self.axes.iter().zip(tap_coordinates);
        axes.map(|(axis, &tap_index)| axis.find_tap_range(tap_index))
            .collect()
    }
}

/// An output of a plane, and the input that one tap reads for it.
pub struct TapRead {
    pub tap_index: usize,
    pub output_offset: usize,
    pub input_offset: usize,
}

/// Consecutive outputs of a plane, and the strided inputs that one tap reads for them.
pub struct TapRun {
    pub tap_index: usize,
    pub output_offset: usize,
    pub input_offset: usize,
    /// The number of outputs, at least 1.
    pub length: usize,
}

impl TapRun {
    /// Calls `update` on each output of the run, with the input that it reads.
    #[inline(always)]
    pub fn update_outputs<T: Copy>(
        &self,
        stride: usize,
        input: &[T],
        output: &mut [T],
        update: impl Fn(&mut T, T),
    ) {
        let input = &input[self.get_input_range(stride)];
        let output = &mut output[self.output_offset..][..self.length];
        match stride {
            1 => update_in_blocks::<1, T>(input, output, update),
            2 => update_in_blocks::<2, T>(input, output, update),
            _ => {
                for (index, element) in output.iter_mut().enumerate() {
                    update(element, input[index * stride]);
                }
            }
        }
    }

    /// Calls `update` on each input of the run, with the output that reads it.
    #[inline(always)]
    pub fn update_inputs<T: Copy>(
        &self,
        stride: usize,
        input: &mut [T],
        output: &[T],
        update: impl Fn(&mut T, T),
    ) {
        let input = &mut input[self.get_input_range(stride)];
        let output = &output[self.output_offset..][..self.length];
        if stride == 1 {
            for (element, &value) in input.iter_mut().zip(output) {
                update(element, value);
            }
        } else {
            for (index, &value) in output.iter().enumerate() {
                update(&mut input[index * stride], value);
            }
        }
    }

    #[inline(always)]
    fn get_input_range(&self, stride: usize) -> Range<usize> {
        self.input_offset..self.input_offset + (self.length - 1) * stride + 1
    }
}

/// Uses blocks of constant lengths, because most runs are too short for an auto-vectorized loop.
#[inline(always)]
fn update_in_blocks<const STRIDE: usize, T: Copy>(
    input: &[T],
    output: &mut [T],
    update: impl Fn(&mut T, T),
) {
    let offset = update_whole_blocks::<STRIDE, 16, T>(input, output, 0, &update);
    let offset = update_whole_blocks::<STRIDE, 8, T>(input, output, offset, &update);
    let offset = update_whole_blocks::<STRIDE, 4, T>(input, output, offset, &update);
    update_whole_blocks::<STRIDE, 1, T>(input, output, offset, &update);
}

/// Updates blocks of `LENGTH` outputs from `offset` on, and returns the offset of the remainder.
#[inline(always)]
fn update_whole_blocks<const STRIDE: usize, const LENGTH: usize, T: Copy>(
    input: &[T],
    output: &mut [T],
    mut offset: usize,
    update: &impl Fn(&mut T, T),
) -> usize {
    while let Some(block) = output.get_mut(offset..offset + LENGTH) {
        let input = &input[offset * STRIDE..][..(LENGTH - 1) * STRIDE + 1];
        let values: [T; LENGTH] = std::array::from_fn(|index| input[index * STRIDE]);
        for index in 0..LENGTH {
            update(&mut block[index], values[index]);
        }
        offset += LENGTH;
    }
    offset
}
