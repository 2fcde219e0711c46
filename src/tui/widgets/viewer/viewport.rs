//! The mapping between the indices along one tensor axis and one direction of the screen.

use std::ops::Range;

/// Screen lengths are in columns horizontally, and in half rows vertically.
#[derive(Clone, Copy, Default)]
pub struct Viewport {
    pub first_index: usize,
    pub index_count: usize,
    pub layout: CellLayout,
}

/// How one screen direction is divided into cells.
#[derive(Clone, Copy, Default)]
pub struct CellLayout {
    /// 0 before the first frame.
    pub indices_per_cell: usize,
    pub cell_length: usize,
    pub screen_length: usize,
}

impl Viewport {
    /// Applies `layout`, and scrolls by the minimum that keeps `index` visible. If the zoom has
    /// changed, `index` is centered instead.
    pub fn scroll_to_index(&mut self, index: usize, axis_length: usize, layout: CellLayout) {
        let indices_per_cell = layout.indices_per_cell;
        let cell_count = (layout.screen_length / layout.cell_length).max(1);
        let cursor_cell = index / indices_per_cell;
        let previous_zoom = self.layout.indices_per_cell;
        let preferred_first_cell = if previous_zoom == indices_per_cell || previous_zoom == 0 {
            self.first_index / indices_per_cell
        } else {
            cursor_cell.saturating_sub(cell_count / 2)
        };
        let max_first_cell = axis_length
            .div_ceil(indices_per_cell)
            .saturating_sub(cell_count);
        let first_cell = preferred_first_cell
            .clamp((cursor_cell + 1).saturating_sub(cell_count), cursor_cell)
            .min(max_first_cell);
        self.first_index = first_cell * indices_per_cell;
        self.index_count = (cell_count * indices_per_cell).min(axis_length - self.first_index);
        self.layout = layout;
    }

    pub fn get_index_range(self) -> Range<usize> {
        self.first_index..self.first_index + self.index_count
    }

    /// Returns the screen length that the visible cells occupy.
    pub fn measure_length(self) -> usize {
        self.index_count
            .div_ceil(self.layout.indices_per_cell.max(1))
            * self.layout.cell_length
    }

    /// Returns the first index of the cell at `screen_offset`.
    pub fn get_index_at(self, screen_offset: usize) -> usize {
        let cell_index = screen_offset / self.layout.cell_length.max(1);
        self.first_index + cell_index * self.layout.indices_per_cell
    }

    /// Returns the screen offset of the center of the cell that contains the visible `index`.
    pub fn get_center_offset(self, index: usize) -> usize {
        let cell_index = (index - self.first_index) / self.layout.indices_per_cell;
        cell_index * self.layout.cell_length + self.layout.cell_length / 2
    }
}
