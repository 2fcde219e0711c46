//! Histograms with equal-width bins, counted as NumPy counts them.

use super::stats::{RangeStats, Stats};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::{BLOCK_LENGTH, Summary, visit_lanes};
use crate::tensor::simd_dispatch::simd;

pub const MAX_BIN_COUNT: usize = 255;
/// The extra bin that receives the non-finite values.
const NON_FINITE_BIN: usize = MAX_BIN_COUNT;
const TABLE_COUNT: usize = 4;
/// Relative to the largest magnitude. Narrower bins cannot be located arithmetically.
const MIN_RELATIVE_BIN_WIDTH: f64 = 1e-14;

/// Bin `i` covers `edges[i]..edges[i + 1]`. Only the last bin includes its upper edge.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Histogram {
    pub edges: Vec<f64>,
    pub counts: Vec<u64>,
}

struct BinCounter<'a> {
    edges: &'a [f64],
    /// `None` if bins must be located by binary search.
    bin_width: Option<f64>,
    /// Adjacent values count in different tables, so that a run of equal values does not stall.
    /// They are boxed, because moving them would dominate the time for a small tensor.
    tables: Box<[[u64; NON_FINITE_BIN + 1]; TABLE_COUNT]>,
}

impl BinCounter<'_> {
    #[inline(always)]
    fn compute_bin_indices(&self, bin_width: f64, values: &[f64], bin_indices: &mut [u8]) {
        /// Adding this rounds a small value to an integer, which the low bits of the sum hold.
        const SHIFTER: f64 = (1u64 << 52) as f64;

        let min = self.edges[0];
        let last_bin = (self.edges.len() - 2) as f64;
        let bins_per_unit = 1.0 / bin_width;
        for (bin_index, &value) in bin_indices.iter_mut().zip(values) {
            // The nearest edge is approximate, but the comparison with it is exact.
            let nearest_edge = ((value - min) * bins_per_unit + SHIFTER) - SHIFTER;
            let is_below_edge = value < nearest_edge * bin_width + min;
            let bin = if is_below_edge {
                nearest_edge - 1.0
            } else {
                nearest_edge
            };
            let bin = if bin > last_bin { last_bin } else { bin };
            let bin = if value.is_finite() {
                bin
            } else {
                NON_FINITE_BIN as f64
            };
            *bin_index = (bin + SHIFTER).to_bits() as u8;
        }
    }

    fn search_bin_indices(&self, values: &[f64], bin_indices: &mut [u8]) {
        let inner_edges = &self.edges[1..self.edges.len() - 1];
        for (bin_index, &value) in bin_indices.iter_mut().zip(values) {
            let bin = if value.is_finite() {
                inner_edges.partition_point(|&edge| edge <= value)
            } else {
                NON_FINITE_BIN
            };
            *bin_index = bin as u8;
        }
    }

    fn count_bin(&self, bin_index: usize) -> u64 {
        self.tables.iter().map(|table| table[bin_index]).sum()
    }
}

impl Summary for BinCounter<'_> {
    fn add_block(&mut self, _start_index: usize, values: &[f64]) {
        let bin_indices = &mut [0u8; BLOCK_LENGTH][..values.len()];
        match self.bin_width {
            Some(bin_width) => simd!(self.compute_bin_indices(bin_width, values, bin_indices)),
            None => self.search_bin_indices(values, bin_indices),
        }
        let tables = &mut *self.tables;
        visit_lanes::<TABLE_COUNT, _>(bin_indices, |table_index, bin_index| {
            tables[table_index][usize::from(bin_index)] += 1;
        });
    }

    fn merge(&mut self, other: Self) {
        let totals = self.tables.as_flattened_mut();
        for (total, count) in totals.iter_mut().zip(other.tables.as_flattened()) {
            *total += count;
        }
    }
}

impl Tensor {
    pub(crate) fn compute_stats_and_histogram(
        &self,
        bin_count: usize,
        progress: &Progress,
    ) -> Result<(Stats, Histogram)> {
        let stats = self.compute_stats(progress)?;
        let histogram = self.compute_histogram(&stats.range_stats, bin_count, progress)?;
        Ok((stats, histogram))
    }

    /// Computes the histogram of the finite values. `range` must be this tensor's.
    pub(crate) fn compute_histogram(
        &self,
        range: &RangeStats,
        bin_count: usize,
        progress: &Progress,
    ) -> Result<Histogram> {
        let Some((min, max)) = range.get_bounds() else {
            return Ok(Histogram::default());
        };
        if min == max {
            return Ok(Histogram {
                edges: vec![min, max],
                counts: vec![range.finite_count],
            });
        }
        let bin_count = bin_count.clamp(1, MAX_BIN_COUNT);
        let edges = compute_edges(min, max, bin_count);
        let bin_width = (max - min) / bin_count as f64;
        let is_width_accurate =
            bin_width.is_normal() && bin_width > range.get_max_magnitude() * MIN_RELATIVE_BIN_WIDTH;
        let counter = self
            .to_storage_order()
            .compute_summary(progress, || BinCounter {
                edges: &edges,
                bin_width: is_width_accurate.then_some(bin_width),
                tables: Box::new([[0; NON_FINITE_BIN + 1]; TABLE_COUNT]),
            })?;
        let counts = (0..bin_count)
            .map(|bin_index| counter.count_bin(bin_index))
            .collect();
        Ok(Histogram { edges, counts })
    }
}

fn compute_edges(min: f64, max: f64, bin_count: usize) -> Vec<f64> {
    let divisor = bin_count as f64;
    let bin_width = (max - min) / divisor;
    let mut edges = Vec::with_capacity(bin_count + 1);
    for index in 0..bin_count {
        let edge = if bin_width.is_finite() {
            index as f64 * bin_width + min
        } else {
            min / divisor * (bin_count - index) as f64 + max / divisor * index as f64
        };
        edges.push(edge.clamp(min, max));
    }
    edges.push(max);
    edges
}
