//! Draws a heat map with two cells per character. A cell shows the most extreme of its values.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::{Line, Span};

use super::cursor::{Cursor, RowColumn, SliceExtent};
use super::source::VisibleTensor;
use super::viewport::{CellLayout, Viewport};
use crate::base::text;
use crate::tensor::analysis::heat::{HeatMap, HeatMapAxis};
use crate::tensor::analysis::stats::RangeStats;
use crate::tensor::scan::Summary;
use crate::tui::context::Context;
use crate::tui::theme::{ColorMap, Focus, Theme};
use crate::tui::widgets::layout::split_bottom;
use crate::tui::widgets::pane::{draw_lines, get_result_or_draw_status};
use crate::tui::widgets::spans::{PLAIN, create_span};

const LEGEND_SWATCH_COUNT: usize = 14;
/// The height of a vector's single row, in half rows, if there is space.
const VECTOR_HEIGHT: usize = 6;
const MAX_ZOOM_LEVEL: u32 = 60;

#[derive(Clone, Copy, Default)]
pub struct HeatMapOptions {
    /// Each level halves the number of indices per cell. At level 0 the whole plane is visible.
    pub zoom_level: u32,
    pub slice_extent: SliceExtent,
}

/// Maps a cell's values to a level from 0 to 1.
struct ColorScale {
    min: f64,
    max: f64,
    color_map: ColorMap,
    /// If cells have several values, each shows its largest distance from this value.
    center: Option<f64>,
}

impl ColorScale {
    fn new(total: &RangeStats, values_per_cell: usize) -> Self {
        let (min, max) = total.get_bounds().unwrap_or_default();
        let center = if min <= 0.0 && max >= 0.0 {
            0.0
        } else {
            (total.sum / total.finite_count as f64).clamp(min, max)
        };
        let max_distance = (max - center).max(center - min);
        if values_per_cell > 1 {
            Self {
                min: 0.0,
                max: max_distance,
                color_map: ColorMap::Sequential,
                center: Some(center),
            }
        } else if min < 0.0 && max > 0.0 {
            Self {
                min: -max_distance,
                max: max_distance,
                color_map: ColorMap::Diverging,
                center: None,
            }
        } else {
            Self {
                min,
                max,
                color_map: ColorMap::Sequential,
                center: None,
            }
        }
    }

    fn compute_level(&self, cell: &RangeStats) -> f64 {
        let value = match self.center {
            Some(center) => (cell.max - center).max(center - cell.min),
            None => cell.max,
        };
        // The operands are halved so that the widest possible range does not overflow.
        let level = (value / 2.0 - self.min / 2.0) / (self.max / 2.0 - self.min / 2.0);
        if level.is_finite() { level } else { 0.0 }
    }
}

pub fn draw_heat_map(
    area: Rect,
    buffer: &mut Buffer,
    context: &mut Context,
    visible: VisibleTensor,
    cursor: &mut Cursor,
    options: HeatMapOptions,
) {
    let theme = context.theme;
    let legend_height = if area.height >= 8 { 2 } else { 1 };
    let [map_area, legend_area] = split_bottom(area, legend_height);
    cursor.wrap_length = None;
    let Some(column_axis) = cursor.axes.column else {
        return;
    };
    if map_area.is_empty() {
        return;
    }
    lay_out_cells(cursor, map_area, options.zoom_level);

    let rows_per_cell = cursor.viewports.row.layout.indices_per_cell;
    let columns_per_cell = cursor.viewports.column.layout.indices_per_cell;
    let row_spread = cursor.axes.row.map(|axis| HeatMapAxis {
        axis,
        indices_per_cell: rows_per_cell,
    });
    let column_spread = HeatMapAxis {
        axis: column_axis,
        indices_per_cell: columns_per_cell,
    };
    let selection = cursor.select_visible_values(options.slice_extent);
    let slice = visible.tensor.slice(&selection);
    let key = (
        visible.id,
        &selection.axis_slices,
        cursor.axes,
        rows_per_cell,
        columns_per_cell,
    );
    let poll = context.jobs.poll(key, move |progress| {
        slice.compute_heat_map(row_spread, column_spread, progress)
    });
    let Some(heat_map) = get_result_or_draw_status(poll, map_area, buffer, theme) else {
        return;
    };

    let painter = Painter::new(theme, cursor, &heat_map, selection.shape.len());
    painter.draw_cells(buffer, visible.focus);
    let legend = [painter.create_scale_line(), painter.create_range_line()];
    draw_lines(legend_area, buffer, legend);
}

/// Sets the cursor's viewports and area.
fn lay_out_cells(cursor: &mut Cursor, area: Rect, zoom_level: u32) {
    let size = cursor.get_plane_size();
    let mut row_layout = fit_axis(size.row, 2 * usize::from(area.height), zoom_level);
    let mut column_layout = fit_axis(size.column, area.width.into(), zoom_level);
    // A small tensor is magnified, in one direction by at most twice as much as in the other.
    let max_height = row_layout.cell_length;
    let max_width = column_layout.cell_length;
    row_layout.cell_length = max_height.min(2 * max_width);
    column_layout.cell_length = max_width.min(2 * max_height);
    if size.row == 1 {
        row_layout.cell_length = row_layout.cell_length.max(max_height.min(VECTOR_HEIGHT));
    }
    cursor.update_viewports(row_layout, column_layout);
    let cells_area = Rect {
        width: cursor.viewports.column.measure_length() as u16,
        height: cursor.viewports.row.measure_length().div_ceil(2) as u16,
        ..area
    };
    cursor.area = cells_area.intersection(area);
}

/// Returns the layout with the largest cells that fit in `screen_length`.
fn fit_axis(axis_length: usize, screen_length: usize, zoom_level: u32) -> CellLayout {
    let unzoomed_indices_per_cell = axis_length.div_ceil(screen_length);
    let indices_per_cell = (unzoomed_indices_per_cell >> zoom_level.min(MAX_ZOOM_LEVEL)).max(1);
    let cell_count = axis_length.div_ceil(indices_per_cell);
    CellLayout {
        indices_per_cell,
        cell_length: (screen_length / cell_count).max(1),
        screen_length,
    }
}

struct Painter<'a> {
    theme: Theme,
    cursor: &'a Cursor,
    heat_map: &'a HeatMap,
    /// The statistics of all visible values.
    total: RangeStats,
    values_per_cell: usize,
    scale: ColorScale,
}

impl<'a> Painter<'a> {
    fn new(theme: Theme, cursor: &'a Cursor, heat_map: &'a HeatMap, value_count: usize) -> Self {
        let mut total = RangeStats::EMPTY;
        for cell in &heat_map.cells {
            total.merge(*cell);
        }
        let values_per_cell = value_count.div_ceil(heat_map.cells.len());
        Self {
            theme,
            cursor,
            heat_map,
            scale: ColorScale::new(&total, values_per_cell),
            total,
            values_per_cell,
        }
    }

    fn draw_cells(&self, buffer: &mut Buffer, focus: Focus) {
        let area = self.cursor.area;
        let viewports = self.cursor.viewports;
        let RowColumn { row, column } = self.cursor.get_plane_position();
        let cursor_offset = RowColumn {
            row: viewports.row.get_center_offset(row) / 2,
            column: viewports.column.get_center_offset(column),
        };
        for Position { x, y } in area.positions() {
            let offset = RowColumn {
                row: usize::from(y - area.y),
                column: usize::from(x - area.x),
            };
            let top = self.get_cell(2 * offset.row, offset.column);
            let bottom = self.get_cell(2 * offset.row + 1, offset.column);
            let marker = find_non_finite_marker(top, bottom);
            let span = if focus == Focus::Focused && offset == cursor_offset {
                Span::styled(marker.unwrap_or("+"), self.theme.get_selection_style(focus))
            } else if let Some(marker) = marker {
                Span::styled(marker, self.theme.non_finite_marker())
            } else if let Some(top) = top {
                let top_level = self.scale.compute_level(top);
                let bottom_level = bottom.map(|cell| self.scale.compute_level(cell));
                self.theme
                    .create_heat_span(top_level, bottom_level, self.scale.color_map)
            } else {
                Span::raw(" ")
            };
            buffer[(x, y)]
                .set_symbol(&span.content)
                .set_style(span.style);
        }
    }

    fn get_cell(&self, half_row_offset: usize, column_offset: usize) -> Option<&RangeStats> {
        let row = half_row_offset / self.cursor.viewports.row.layout.cell_length;
        let column = column_offset / self.cursor.viewports.column.layout.cell_length;
        self.heat_map
            .cells
            .get(row * self.heat_map.column_count + column)
    }

    /// The legend's first line: the color scale, and the markers that occur.
    fn create_scale_line(&self) -> Line<'static> {
        let min_label = text::format_significant(self.scale.min, 3);
        let max_label = text::format_significant(self.scale.max, 3);
        let mut spans = vec![create_span(format!("{min_label} "), PLAIN)];
        for index in 0..LEGEND_SWATCH_COUNT {
            let level = (index as f64 + 0.5) / LEGEND_SWATCH_COUNT as f64;
            spans.push(
                self.theme
                    .create_heat_span(level, Some(level), self.scale.color_map),
            );
        }
        spans.push(create_span(format!(" {max_label}"), PLAIN));
        if self.total.nan_count > 0 {
            spans.extend(self.create_marker_legend("N", "NaN"));
        }
        if self.total.infinite_count > 0 {
            spans.extend(self.create_marker_legend("∞", "inf"));
        }
        Line::from(spans)
    }

    fn create_marker_legend(&self, marker: &str, meaning: &str) -> [Span<'static>; 3] {
        [
            create_span("  ", PLAIN),
            create_span(marker, self.theme.non_finite_marker()),
            create_span(format!(" {meaning}"), PLAIN),
        ]
    }

    /// The legend's second line: the visible indices, and what a cell shows.
    fn create_range_line(&self) -> Line<'static> {
        let mut parts = Vec::new();
        if self.cursor.axes.row.is_some() {
            parts.push(format_index_range("rows", self.cursor.viewports.row));
        }
        parts.push(format_index_range("cols", self.cursor.viewports.column));
        if let Some(center) = self.scale.center {
            let measure = if center == 0.0 { "|x|" } else { "|x − mean|" };
            let value_count = text::format_si_count(self.values_per_cell as u64);
            parts.push(format!("largest {measure} of {value_count}"));
        }
        Line::styled(parts.join(", "), self.theme.dim())
    }
}

fn find_non_finite_marker(
    top: Option<&RangeStats>,
    bottom: Option<&RangeStats>,
) -> Option<&'static str> {
    let cells = [top, bottom];
    if cells.iter().flatten().any(|cell| cell.nan_count > 0) {
        Some("N")
    } else if cells.iter().flatten().any(|cell| cell.infinite_count > 0) {
        Some("∞")
    } else {
        None
    }
}

fn format_index_range(label: &str, viewport: Viewport) -> String {
    let range = viewport.get_index_range();
    format!("{label} {}–{}", range.start, range.end - 1)
}
