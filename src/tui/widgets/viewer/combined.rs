//! Lays out the values, the heat map and the histogram of a small tensor together.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::heat_map::{self, HeatMapOptions};
use super::source::VisibleTensor;
use super::state::Viewer;
use super::{distribution, grid};
use crate::tui::context::Context;
use crate::tui::widgets::layout::{split_left, split_top};

/// The largest plane, in values, that counts as small.
const MAX_PLANE_VALUE_COUNT: usize = 4096;
const MIN_HEIGHT: u16 = 14;
/// The size from which the distribution is drawn in full, beside the other two views.
const MIN_SIDEBAR_LAYOUT_WIDTH: u16 = 84;
const MIN_DISTRIBUTION_HEIGHT: u16 = 20;
const MIN_SIDEBAR_WIDTH: usize = 36;
const SIDEBAR_MARGIN: usize = 3;
const LEGEND_HEIGHT: usize = 2;
/// With the legend.
const VECTOR_HEAT_MAP_HEIGHT: usize = 3;

impl Viewer {
    pub(super) fn fits_combined_view(&self, area: Rect) -> bool {
        let size = self.cursor.get_plane_size();
        !self.is_heat_map()
            && area.height >= MIN_HEIGHT
            && size.row.saturating_mul(size.column) <= MAX_PLANE_VALUE_COUNT
    }

    /// Returns the most rows that the heat map and its legend use at `width`.
    fn measure_heat_map_height(&self, width: u16) -> usize {
        if self.cursor.axes.row.is_none() {
            return VECTOR_HEAT_MAP_HEIGHT;
        }
        let size = self.cursor.get_plane_size();
        let cell_width = (usize::from(width) / size.column).max(1);
        size.row * cell_width + LEGEND_HEIGHT
    }

    pub(super) fn draw_combined_view(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        visible: VisibleTensor,
    ) {
        // The line that describes the cursor separates the grid from the heat map.
        let grid_height = grid::count_grid_rows(&self.cursor, area, visible.tensor.dtype) + 1;
        let max_grid_height = usize::from(area.height) * 2 / 5;
        let [values_area, charts_area] = split_top(area, grid_height.min(max_grid_height));
        let half_height = usize::from(charts_area.height) / 2;
        // A wide plane would leave most of a tall heat map area empty.
        let has_sidebar = self.measure_heat_map_height(area.width / 2) > half_height
            && charts_area.width >= MIN_SIDEBAR_LAYOUT_WIDTH
            && charts_area.height >= MIN_DISTRIBUTION_HEIGHT;
        let [heat_map_area, histogram_area] = if has_sidebar {
            let width = usize::from(area.width);
            let sidebar_width = MIN_SIDEBAR_WIDTH.max(width * 2 / 5) + SIDEBAR_MARGIN;
            let [left_area, right_area] = split_left(charts_area, width - sidebar_width);
            let [_, sidebar_area] = split_left(right_area, SIDEBAR_MARGIN);
            [left_area, sidebar_area]
        } else {
            let heat_map_height = self.measure_heat_map_height(area.width);
            split_top(charts_area, heat_map_height.min(half_height))
        };

        self.draw_values(values_area, buffer, context, visible);
        let cursor = self.heat_map_cursor.insert(self.cursor.clone());
        let options = HeatMapOptions::default();
        heat_map::draw_heat_map(heat_map_area, buffer, context, visible, cursor, options);
        if histogram_area.height >= MIN_DISTRIBUTION_HEIGHT {
            let scale = self.histogram_scale;
            distribution::draw_distribution(histogram_area, buffer, context, visible, scale);
        } else {
            distribution::draw_summary(histogram_area, buffer, context, visible);
        }
    }
}
