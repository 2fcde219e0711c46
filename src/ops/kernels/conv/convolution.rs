//! The sizes of a convolution, and the index arithmetic that its three kernels share.

use std::ops::Range;
use std::sync::OnceLock;

use super::patches::PatchMatrix;
use crate::base::error::Result;
use crate::ops::primitives::matrix::{Accumulator, Matrix};
use crate::ops::primitives::rearrange::permute_axes;
use crate::ops::primitives::window::Window;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::Array;

/// Work is split into at least this many tasks, where its size allows.
pub const MIN_TASK_COUNT: usize = 8;

/// A *channel* belongs to the input side of the window, and a *filter* to its output side.
pub struct Convolution {
    pub window: Window,
    pub batch_size: usize,
    pub group_count: usize,
    pub filters_per_group: usize,
    pub channels_per_group: usize,
    pub tap_count: usize,
    /// The number of window positions in one image.
    pub output_plane_length: usize,
    /// Created by the first run, because most kernels are prepared only for their types.
    patches: OnceLock<PatchMatrix>,
}

impl Convolution {
    pub fn new(
        window: Window,
        batch_size: usize,
        group_count: usize,
        weight_dims: &[usize],
    ) -> Self {
        Self {
            batch_size,
            group_count,
            filters_per_group: weight_dims[0] / group_count,
            channels_per_group: weight_dims[1],
            tap_count: window.count_taps(),
            // A product that overflows is rejected when the output type is created.
            output_plane_length: window
                .get_output_dims()
                .into_iter()
                .fold(1, usize::saturating_mul),
            window,
            patches: OnceLock::new(),
        }
    }

    pub fn count_filters(&self) -> usize {
        self.group_count * self.filters_per_group
    }

    pub fn count_channels(&self) -> usize {
        self.group_count * self.channels_per_group
    }

    pub fn count_patch_columns(&self) -> usize {
        self.batch_size * self.output_plane_length
    }

    pub fn count_weights_per_filter(&self) -> usize {
        self.channels_per_group * self.tap_count
    }

    pub fn get_patches(&self) -> Result<&PatchMatrix> {
        self.get_or_create_patches(&self.patches, &self.window)
    }

    /// Returns the patch matrix of `window`, which is stored in `cell` on first use.
    pub fn get_or_create_patches<'a>(
        &self,
        cell: &'a OnceLock<PatchMatrix>,
        window: &Window,
    ) -> Result<&'a PatchMatrix> {
        if let Some(patches) = cell.get() {
            return Ok(patches);
        }
        let patches = PatchMatrix::new(
            window,
            self.batch_size,
            self.group_count,
            self.channels_per_group,
        )?;
        Ok(cell.get_or_init(|| patches))
    }

    /// Returns the weights of a group, with one row per filter.
    pub fn get_group_weights<'a>(&self, weights: &'a Array, group_index: usize) -> Matrix<'a, f32> {
        let column_count = self.count_weights_per_filter();
        let values = &weights.values()[group_index * self.filters_per_group * column_count..];
        Matrix::new(values, self.filters_per_group, column_count)
    }

    pub fn get_group_bias<'a>(
        &self,
        bias: Option<&'a Array>,
        group_index: usize,
    ) -> Accumulator<'a, f32> {
        match bias {
            Some(bias) => {
                Accumulator::RowBias(&bias.values()[group_index * self.filters_per_group..])
            }
            None => Accumulator::Zero,
        }
    }

    /// Reorders `[image, filter, position]` to `[filter, image, position]`, as the patch columns.
    pub fn order_by_filter(&self, outputs: &Array) -> Result<Array> {
        let dims = [
            self.batch_size,
            self.count_filters(),
            self.output_plane_length,
        ];
        reshape_and_permute(outputs, &dims, &[1, 0, 2])
    }

    /// Returns the submatrix for one group and `columns`, of a result of [`Self::order_by_filter`].
    pub fn slice_outputs<'a>(
        &self,
        outputs: &'a Array,
        group_index: usize,
        columns: Range<usize>,
    ) -> Matrix<'a, f32> {
        let column_count = self.count_patch_columns();
        let values = &outputs.values()[group_index * self.filters_per_group * column_count..];
        Matrix::new(values, self.filters_per_group, column_count).slice_columns(columns)
    }
}

/// Splits `range` at the multiples of `period`. Yields each part with the index of its period.
pub fn split_at_multiples(
    range: Range<usize>,
    period: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let period_indices = range.start / period..range.end.div_ceil(period);
    period_indices.map(move |index| {
        let start = range.start.max(index * period);
        let end = range.end.min((index + 1) * period);
        (index, start..end)
    })
}

pub fn scale_range(range: Range<usize>, factor: usize) -> Range<usize> {
    range.start * factor..range.end * factor
}

pub fn reshape_and_permute(array: &Array, dims: &[usize], permutation: &[usize]) -> Result<Array> {
    let reshaped = array.with_type(create_tensor_type(array.ty.dtype, dims)?);
    Ok(permute_axes(&reshaped, permutation))
}

pub fn get_bias_or_zero(bias: Option<&Array>, index: usize) -> f32 {
    bias.map_or(0.0, |bias| bias.values()[index])
}
