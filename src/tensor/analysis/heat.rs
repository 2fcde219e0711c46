//! Heat maps, in which every value contributes to its cell.

use super::stats::RangeStats;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::coordinates::CoordinateIter;
use crate::tensor::lazy_tensor::Tensor;
use crate::tensor::scan::Summary;
use crate::tensor::simd_dispatch::simd;

/// The tensor axis that maps to the rows, or to the columns, of a heat map.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeatMapAxis {
    pub axis: usize,
    pub indices_per_cell: usize,
}

/// Maps the indices of one axis, or of several merged axes, to cells.
#[derive(Clone, Copy)]
struct AxisMapping {
    length: usize,
    indices_per_cell: usize,
    /// The distance in [`HeatMap::cells`] between consecutive cells of this axis.
    cell_stride: usize,
}

/// Each cell covers all indices of the axes that map to neither rows nor columns.
#[derive(Clone)]
pub struct HeatMap {
    pub column_count: usize,
    /// In row-major order.
    pub cells: Vec<RangeStats>,
    axes: Vec<AxisMapping>,
}

impl HeatMap {
    #[inline(always)]
    fn add_values(&mut self, start_index: usize, mut values: &[f64]) {
        let Some((&inner_axis, outer_axes)) = self.axes.split_last() else {
            return;
        };
        let outer_dims: Vec<usize> = outer_axes.iter().map(|axis| axis.length).collect();
        let mut line_coordinates =
            CoordinateIter::new(&outer_dims, start_index / inner_axis.length);
        let mut position = start_index % inner_axis.length;
        while !values.is_empty() {
            let mut first_cell_index = 0;
            for (coordinate, axis) in line_coordinates.coordinates().iter().zip(outer_axes) {
                first_cell_index += coordinate / axis.indices_per_cell * axis.cell_stride;
            }
            let mut cell_coordinate = position / inner_axis.indices_per_cell;
            while position < inner_axis.length && !values.is_empty() {
                let cell_end = (cell_coordinate + 1) * inner_axis.indices_per_cell;
                let run_length = (cell_end.min(inner_axis.length) - position).min(values.len());
                let (run, remainder) = values.split_at(run_length);
                let cell_index = first_cell_index + cell_coordinate * inner_axis.cell_stride;
                self.cells[cell_index].merge(RangeStats::from_values(run));
                values = remainder;
                position += run_length;
                cell_coordinate += 1;
            }
            position = 0;
            line_coordinates.advance();
        }
    }
}

impl Summary for HeatMap {
    fn add_block(&mut self, start_index: usize, values: &[f64]) {
        simd!(self.add_values(start_index, values));
    }

    fn merge(&mut self, other: Self) {
        for (cell, other_cell) in self.cells.iter_mut().zip(other.cells) {
            cell.merge(other_cell);
        }
    }
}

impl Tensor {
    /// The tensor must have at least one axis and one value. Without `rows`, the map has one row.
    pub(crate) fn compute_heat_map(
        &self,
        rows: Option<HeatMapAxis>,
        columns: HeatMapAxis,
        progress: &Progress,
    ) -> Result<HeatMap> {
        let count_cells =
            |map_axis: HeatMapAxis| self.shape[map_axis.axis].div_ceil(map_axis.indices_per_cell);
        let map_width = count_cells(columns);
        let map_height = rows.map_or(1, count_cells);
        let mut axes = Vec::new();
        for (axis, &length) in self.shape.iter().enumerate() {
            if let Some(rows) = rows
                && rows.axis == axis
            {
                axes.push(AxisMapping {
                    length,
                    indices_per_cell: rows.indices_per_cell,
                    cell_stride: map_width,
                });
            } else if columns.axis == axis {
                axes.push(AxisMapping {
                    length,
                    indices_per_cell: columns.indices_per_cell,
                    cell_stride: 1,
                });
            } else if let Some(previous) = axes.last_mut() {
                // An unmapped axis merges into the previous one, which makes the runs longer.
                previous.length *= length;
                previous.indices_per_cell *= length;
            } else {
                axes.push(AxisMapping {
                    length,
                    indices_per_cell: length,
                    cell_stride: 0,
                });
            }
        }
        self.compute_summary(progress, || HeatMap {
            column_count: map_width,
            cells: vec![RangeStats::EMPTY; map_width * map_height],
            axes: axes.clone(),
        })
    }
}
