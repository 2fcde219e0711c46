//! How PopLibs distributes one tensor over tiles.

use std::ops::Range;

/// A linear mapping of a tensor's elements, in memory order, to tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub element_count: usize,
    pub tile_count: usize,
    /// The number of consecutive elements that stay on one tile.
    pub grain: usize,
    pub min_per_tile: usize,
    /// The tile that holds the first elements.
    pub offset: usize,
    /// Whether tiles are counted from the last.
    pub descending: bool,
}

/// The elements of a tensor that one tile holds.
pub struct TileRange {
    pub tile: usize,
    pub elements: Range<usize>,
}

impl Mapping {
    pub fn count_used_tiles(&self) -> usize {
        let grain_count = self.element_count.div_ceil(self.grain);
        if grain_count == 0 {
            return 0;
        }
        let min_grains_per_tile = self.min_per_tile.div_ceil(self.grain);
        let max_tile_count = match grain_count.checked_div(min_grains_per_tile) {
            Some(tile_count) => tile_count.clamp(1, self.tile_count),
            None => self.tile_count,
        };
        grain_count.div_ceil(grain_count.div_ceil(max_tile_count))
    }

    /// Iterates over the tiles that are used, in element order.
    pub fn iter_ranges(self) -> impl Iterator<Item = TileRange> {
        let range_count = self.count_used_tiles();
        (0..range_count).map(move |range_index| {
            let mut tile = (self.offset + range_index) % self.tile_count;
            if self.descending {
                tile = self.tile_count - 1 - tile;
            }
            let start = self.get_range_start(range_index, range_count);
            let end = self.get_range_start(range_index + 1, range_count);
            TileRange {
                tile,
                elements: start..end,
            }
        })
    }

    fn get_range_start(self, range_index: usize, range_count: usize) -> usize {
        let grain_count = self.element_count.div_ceil(self.grain) as u128;
        let grain_index = (range_index as u128 * grain_count / range_count as u128) as usize;
        (grain_index * self.grain).min(self.element_count)
    }

    /// Returns the elements on each of `tile_count` tiles.
    pub fn list_ranges_by_tile(self, tile_count: usize) -> Vec<Range<usize>> {
        let mut ranges = vec![0..0; tile_count];
        for range in self.iter_ranges() {
            ranges[range.tile] = range.elements;
        }
        ranges
    }

    /// Returns the number of elements on each tile.
    pub fn count_elements_by_tile(self) -> Vec<u64> {
        let ranges = self.list_ranges_by_tile(self.tile_count);
        ranges.iter().map(|range| range.len() as u64).collect()
    }

    /// Returns the imbalance in elements, beyond what the grain and the minimum force.
    pub fn compute_imbalance(self) -> u64 {
        compute_imbalance(
            &self.count_elements_by_tile(),
            self.grain.max(self.min_per_tile) as u64,
        )
    }
}

/// Returns how far the highest load is above an even share, or above `min_share` if that is more.
pub fn compute_imbalance(loads: &[u64], min_share: u64) -> u64 {
    let total: u128 = loads.iter().map(|&load| u128::from(load)).sum();
    let even_share = total.div_ceil(loads.len().max(1) as u128) as u64;
    let max_load = loads.iter().copied().max().unwrap_or(0);
    max_load.saturating_sub(even_share.max(min_share))
}
