//! Resamples an array along one axis, by nearest neighbor or by interpolation.

use super::coordinates::{CoordinateTransform, ResizeAxis, Rounding};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::{
    Number, check_table_allocation, dispatch_float, generate_rows,
};
use crate::ops::primitives::rearrange::{FILL_INDEX, take_slices};
use crate::ops::shapes::{resize_axis, split_at_axis};
use crate::tensor::{Array, check_allocation};

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// An input element that contributes to an interpolated value.
pub struct Tap {
    pub input_index: usize,
    pub weight: f64,
}

/// The attributes that apply to every resized axis.
pub struct Sampler {
    filter: Filter,
    pub transform: CoordinateTransform,
    rounding: Rounding,
    cubic_coefficient: f64,
    antialias: bool,
    exclude_outside: bool,
    extrapolation_value: f32,
}

impl Sampler {
    pub fn new(context: &OpContext) -> Result<Self> {
        let filter = match context.get_choice("mode")? {
            "linear" => Filter::Linear,
            "cubic" => Filter::Cubic,
            _ => Filter::Nearest,
        };
        Ok(Self {
            filter,
            transform: CoordinateTransform::from_context(context)?,
            rounding: Rounding::from_context(context)?,
            cubic_coefficient: context.get_float_or("cubic_coeff_a", -0.75)?,
            antialias: context.get_bool_or("antialias", false)?,
            exclude_outside: context.get_bool_or("exclude_outside", false)?,
            extrapolation_value: context.get_float_or("extrapolation_value", 0.0)? as f32,
        })
    }

    pub fn resample_axis(&self, input: &Array, axis: &ResizeAxis) -> Result<Array> {
        if self.filter == Filter::Nearest {
            return self.take_nearest(input, axis);
        }
        dispatch_float!(input.ty.dtype, T => self.interpolate_axis::<T>(input, axis))
    }

    fn take_nearest(&self, input: &Array, axis: &ResizeAxis) -> Result<Array> {
        check_table_allocation::<usize>(axis.output_length, 1)?;
        let mut input_indices = Vec::with_capacity(axis.output_length);
        for output_index in 0..axis.output_length {
            input_indices.push(
                match self.transform.find_input_coordinate(axis, output_index) {
                    Some(coordinate) => self.rounding.find_nearest_index(axis, coordinate),
                    None => FILL_INDEX,
                },
            );
        }
        let extrapolation_value = Array::from_f32(&[], vec![self.extrapolation_value])?;
        let fill = convert_dtype(&extrapolation_value, input.ty.dtype);
        take_slices(input, axis.index, &input_indices, Some(&fill))
    }

    /// Returns the taps of each output index. `None` marks one that takes the extrapolation value.
    pub fn list_taps(&self, axis: &ResizeAxis) -> Result<Vec<Option<Vec<Tap>>>> {
        let max_tap_count = 2 * self.get_filter_radius(axis).min(1e15) as usize + 2;
        check_table_allocation::<Tap>(axis.output_length, max_tap_count)?;
        let mut taps_by_output = Vec::with_capacity(axis.output_length);
        for output_index in 0..axis.output_length {
            let coordinate = self.transform.find_input_coordinate(axis, output_index);
            taps_by_output.push(coordinate.map(|coordinate| self.compute_taps(axis, coordinate)));
        }
        Ok(taps_by_output)
    }

    fn interpolate_axis<T: Number>(&self, input: &Array, axis: &ResizeAxis) -> Result<Array> {
        let taps_by_output = self.list_taps(axis)?;
        let output_type = resize_axis(&input.ty, axis.index, axis.output_length)?;
        check_allocation(Array::count_memory_bytes(&output_type))?;
        let [_, input_length, inner_size] = split_at_axis(&input.ty.shape, axis.index);
        let values = input.values::<T>();
        let row_size = axis.output_length * inner_size;
        let output = generate_rows(output_type.shape.len(), row_size, 0, &|row_index, row| {
            let input_row = &values[row_index * input_length * inner_size..];
            for (slice, taps) in row.chunks_mut(inner_size).zip(&taps_by_output) {
                match taps {
                    Some(taps) => sum_taps(input_row, taps, slice),
                    None => slice.fill(T::from_f64(self.extrapolation_value.into())),
                }
            }
        });
        Ok(Array::new(output_type, output))
    }

    /// Returns the factor on input distances, by which antialiasing widens the filter.
    fn get_distance_scale(&self, axis: &ResizeAxis) -> f64 {
        if self.antialias {
            axis.scale.min(1.0)
        } else {
            1.0
        }
    }

    /// Returns the largest distance, in input elements, between a coordinate and its taps.
    fn get_filter_radius(&self, axis: &ResizeAxis) -> f64 {
        let unscaled_radius = if self.filter == Filter::Cubic {
            2.0
        } else {
            1.0
        };
        unscaled_radius / self.get_distance_scale(axis)
    }

    /// Returns the taps for the value at `coordinate`, with weights that sum to 1.
    fn compute_taps(&self, axis: &ResizeAxis, coordinate: f64) -> Vec<Tap> {
        let radius = self.get_filter_radius(axis);
        let distance_scale = self.get_distance_scale(axis);
        let first_index = (coordinate - radius).ceil() as i64;
        let last_index = (coordinate + radius).floor() as i64;
        let mut taps = Vec::new();
        for index in first_index..=last_index {
            let clamped_index = index.clamp(0, axis.input_length as i64 - 1);
            let is_excluded = self.exclude_outside && index != clamped_index;
            let weight = self.compute_weight((index as f64 - coordinate).abs() * distance_scale);
            // Omitting zero weights keeps an infinity from spreading as NaN.
            if !is_excluded && weight != 0.0 {
                taps.push(Tap {
                    input_index: clamped_index as usize,
                    weight,
                });
            }
        }
        let total_weight: f64 = taps.iter().map(|tap| tap.weight).sum();
        for tap in &mut taps {
            tap.weight /= total_weight;
        }
        taps
    }

    fn compute_weight(&self, distance: f64) -> f64 {
        let a = self.cubic_coefficient;
        if self.filter == Filter::Linear {
            (1.0 - distance).max(0.0)
        } else if distance < 1.0 {
            ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
        } else if distance < 2.0 {
            a * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
        } else {
            0.0
        }
    }
}

/// Writes the weighted sum of slices of `input_row`, each as long as `output`.
#[inline(always)]
fn sum_taps<T: Number>(input_row: &[T], taps: &[Tap], output: &mut [T]) {
    output.fill(T::ZERO);
    for tap in taps {
        let weight = T::from_f64(tap.weight);
        let slice = &input_row[tap.input_index * output.len()..];
        for (sum, &value) in output.iter_mut().zip(slice) {
            *sum = sum.add(value.mul(weight));
        }
    }
}
