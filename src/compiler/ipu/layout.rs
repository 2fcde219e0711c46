//! The order in which PopLibs stores a tensor, with its tile mapping.

use super::tiles::Mapping;
use crate::tensor::{Dtype, StridedLayout, TensorType};

const GRAIN_BYTES: usize = 8;
const MIN_BYTES_PER_TILE: usize = 128;

#[derive(Clone, Debug)]
pub struct Layout {
    pub name: &'static str,
    /// For narrow columns.
    pub short_name: &'static str,
    pub mapping: Mapping,
    /// The row-major index of each element, in memory order.
    pub order: StridedLayout,
}

/// An axis of a tensor in row-major order.
#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    stride: usize,
}

impl Axis {
    fn new(length: usize, stride: usize) -> Self {
        Self { length, stride }
    }

    /// Returns the outer and the inner axis of blocks of `block_length`.
    fn split_into_blocks(self, block_length: usize) -> (Self, Self) {
        let outer = Self::new(self.length / block_length, block_length * self.stride);
        (outer, Self::new(block_length, self.stride))
    }
}

/// The input of a grouped convolution. A fully connected layer has a field of one element.
struct GroupedInput {
    groups: Axis,
    /// The channels of one group.
    channels: Axis,
    batch: Axis,
    field_length: usize,
}

fn compute_gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { compute_gcd(b, a % b) }
}

impl Layout {
    pub fn create_linear(ty: &TensorType, tile_count: usize) -> Self {
        let element_count = ty.shape.len();
        let mapping = Mapping {
            element_count,
            tile_count,
            grain: GRAIN_BYTES / ty.dtype.size(),
            min_per_tile: MIN_BYTES_PER_TILE / ty.dtype.size(),
            offset: 0,
            descending: false,
        };
        Self {
            name: "linear",
            short_name: "linear",
            mapping,
            order: StridedLayout::new(0, [(element_count, 1)]),
        }
    }

    /// For `[batch, groups × channels, field…]`. Other shapes and dtypes have no such layout.
    pub fn create_convolution_input(
        ty: &TensorType,
        group_count: usize,
        tile_count: usize,
    ) -> Option<Self> {
        let [batch_size, total_channel_count, ref field_dims @ ..] = ty.shape[..] else {
            return None;
        };
        if group_count == 0 || !total_channel_count.is_multiple_of(group_count) {
            return None;
        }
        let channel_count = total_channel_count / group_count;
        let field_length: usize = field_dims.iter().product();
        let input = GroupedInput {
            groups: Axis::new(group_count, channel_count * field_length),
            channels: Axis::new(channel_count, field_length),
            batch: Axis::new(batch_size, total_channel_count * field_length),
            field_length,
        };
        Self::create_grouped("convolution input", "convolution", ty, input, tile_count)
    }

    /// For `[groups…, batch, inputs]`.
    pub fn create_fully_connected_input(ty: &TensorType, tile_count: usize) -> Option<Self> {
        let [ref group_dims @ .., batch_size, input_count] = ty.shape[..] else {
            return None;
        };
        let input = GroupedInput {
            groups: Axis::new(group_dims.iter().product(), batch_size * input_count),
            channels: Axis::new(input_count, 1),
            batch: Axis::new(batch_size, input_count),
            field_length: 1,
        };
        Self::create_grouped(
            "fully connected input",
            "fully connected",
            ty,
            input,
            tile_count,
        )
    }

    /// Stores a block of groups and channels together for each position in the field.
    fn create_grouped(
        name: &'static str,
        short_name: &'static str,
        ty: &TensorType,
        input: GroupedInput,
        tile_count: usize,
    ) -> Option<Self> {
        let max_channel_block = match ty.dtype {
            _ if ty.shape.contains(&0) => return None,
            Dtype::F16 => 16,
            Dtype::F32 => 8,
            Dtype::Fp8(fp8) if fp8.format.get_bit_count() == 8 => 32,
            _ => return None,
        };
        let channel_count = input.channels.length;
        let packs_groups = ty.dtype == Dtype::F16
            && channel_count <= 2
            && (input.groups.length * channel_count).is_multiple_of(4);
        let group_block = if packs_groups { 4 / channel_count } else { 1 };
        let channel_block = compute_gcd(max_channel_block, channel_count);

        let (outer_groups, inner_groups) = input.groups.split_into_blocks(group_block);
        let (outer_channels, inner_channels) = input.channels.split_into_blocks(channel_block);
        let field = Axis::new(input.field_length, 1);
        let axes = [
            outer_groups,
            outer_channels,
            input.batch,
            field,
            inner_groups,
            inner_channels,
        ];
        let order = StridedLayout::new(0, axes.map(|axis| (axis.length, axis.stride as isize)));

        let mut mapping = Self::create_linear(ty, tile_count).mapping;
        let block_length = group_block * channel_block;
        mapping.grain = block_length * mapping.grain / compute_gcd(block_length, mapping.grain);
        mapping.min_per_tile = 0;
        Some(Self {
            name,
            short_name,
            mapping,
            order,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Shape;

    fn create_layout(dtype: Dtype, dims: &[usize], group_count: usize) -> Layout {
        let ty = TensorType::new(dtype, Shape::new_unchecked(dims));
        Layout::create_convolution_input(&ty, group_count, 8).unwrap()
    }

    #[test]
    fn convolution_input_grain_follows_the_channel_block() {
        assert_eq!(create_layout(Dtype::F16, &[1, 64, 5], 1).mapping.grain, 16);
        assert_eq!(create_layout(Dtype::F16, &[1, 3, 5], 1).mapping.grain, 4);
        assert_eq!(create_layout(Dtype::F16, &[1, 8, 5], 8).mapping.grain, 4);
        assert_eq!(create_layout(Dtype::F32, &[1, 12, 5], 1).mapping.grain, 4);
    }

    #[test]
    fn single_channel_groups_are_interleaved() {
        let order: Vec<usize> = create_layout(Dtype::F16, &[1, 4, 2], 4)
            .order
            .iter_indices()
            .collect();
        assert_eq!(order, [0, 2, 4, 6, 1, 3, 5, 7]);
    }
}
