//! A scrolling list with a selection. Only the visible rows are built, so it can have any length.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

use super::spans::PLAIN;
use crate::base::text;
use crate::tui::actions::Action;
use crate::tui::theme::{Focus, Theme};

/// The number of rows that stay visible above and below the selection.
const MAX_SCROLL_MARGIN: usize = 2;

/// The result of a click on a row.
#[derive(Clone, Copy, PartialEq)]
pub enum RowClick {
    NewlySelected,
    AlreadySelected,
}

#[derive(Clone, Copy, Default)]
pub struct List {
    pub selected_index: usize,
    first_visible_index: usize,
    /// The row count and the area are those of the last frame.
    row_count: usize,
    area: Rect,
}

impl List {
    /// Moves the selection. Actions other than vertical movements are ignored.
    pub fn move_selection(&mut self, action: Action) {
        let page_length = usize::from(self.area.height.max(2)) - 1;
        let index = match action {
            Action::Up => self.selected_index.saturating_sub(1),
            Action::Down => self.selected_index + 1,
            Action::PageUp => self.selected_index.saturating_sub(page_length),
            Action::PageDown => self.selected_index + page_length,
            Action::First => 0,
            Action::Last => self.row_count,
            _ => return,
        };
        self.selected_index = index.min(self.row_count.saturating_sub(1));
    }

    /// Moves the visible range instead of the selection, for lists that show no selection.
    pub fn scroll(&mut self, action: Action) {
        let height = usize::from(self.area.height);
        self.selected_index = self.first_visible_index;
        self.move_selection(action);
        self.first_visible_index = self
            .selected_index
            .min(self.row_count.saturating_sub(height));
        self.selected_index = self.first_visible_index + height / 2;
    }

    /// Selects the row at `position`. Returns `None` if there is no row there.
    pub fn handle_click(&mut self, position: Position) -> Option<RowClick> {
        if !self.area.contains(position) {
            return None;
        }
        let index = self.first_visible_index + usize::from(position.y - self.area.y);
        if index >= self.row_count {
            return None;
        }
        if index == self.selected_index {
            return Some(RowClick::AlreadySelected);
        }
        self.selected_index = index;
        Some(RowClick::NewlySelected)
    }

    /// Scrolls the selection into view, and returns the indices of the visible rows.
    pub fn update_visible_rows(&mut self, area: Rect, row_count: usize) -> Range<usize> {
        self.area = area;
        self.row_count = row_count;
        self.selected_index = self.selected_index.min(row_count.saturating_sub(1));

        let height = usize::from(area.height);
        let margin = (height / 4).min(MAX_SCROLL_MARGIN);
        let max_start = self.selected_index.saturating_sub(margin);
        let min_start = (self.selected_index + margin + 1).saturating_sub(height.max(1));
        let start = self.first_visible_index.min(max_start).max(min_start);
        self.first_visible_index = start.min(row_count.saturating_sub(height));
        self.first_visible_index..(self.first_visible_index + height).min(row_count)
    }

    /// `selection_focus` is `None` to show no selection. `area` must be the inner area of a pane,
    /// whose border carries the scroll bar.
    pub fn draw<'a>(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        theme: Theme,
        selection_focus: Option<Focus>,
        row_count: usize,
        mut create_row: impl FnMut(usize) -> Line<'a>,
    ) {
        for (index, y) in self.update_visible_rows(area, row_count).zip(area.y..) {
            let line = create_row(index);
            buffer.set_line(area.x, y, &line, area.width);
            let content_width = text::measure_width(line.to_string().trim_end());
            if area.width > 0 && content_width > area.width.into() {
                buffer.set_string(area.right() - 1, y, "…", PLAIN);
            }
            if index == self.selected_index
                && let Some(focus) = selection_focus
            {
                let row_area = Rect {
                    y,
                    height: 1,
                    ..area
                };
                buffer.set_style(row_area, theme.get_selection_style(focus));
            }
        }
        self.draw_scroll_bar(buffer);
    }

    fn draw_scroll_bar(&self, buffer: &mut Buffer) {
        let height = usize::from(self.area.height);
        if height == 0 || self.row_count <= height {
            return;
        }
        let thumb_length = (height * height / self.row_count).max(1);
        let hidden_row_count = self.row_count - height;
        let thumb_start =
            ((height - thumb_length) * self.first_visible_index).div_ceil(hidden_row_count);
        for row_offset in thumb_start..thumb_start + thumb_length {
            let y = self.area.y + row_offset as u16;
            // The border is adjacent to the area, or separated from it by one column of padding.
            for x in [self.area.right(), self.area.right() + 1] {
                if let Some(cell) = buffer.cell_mut((x, y))
                    && cell.symbol() == "│"
                {
                    cell.set_symbol("┃");
                    break;
                }
            }
        }
    }
}
