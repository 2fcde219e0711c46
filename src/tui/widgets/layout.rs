//! Splits an area in two. Each function returns the parts in screen order.

use ratatui::layout::{Constraint, Layout, Rect};

const MAX_LENGTH: usize = 999;

fn create_length_constraint(length: usize) -> Constraint {
    Constraint::Length(length.min(MAX_LENGTH) as u16)
}

/// Returns the first `row_count` rows, and the remainder.
pub fn split_top(area: Rect, row_count: usize) -> [Rect; 2] {
    Layout::vertical([create_length_constraint(row_count), Constraint::Fill(1)]).areas(area)
}

/// Returns the remainder, and the last `row_count` rows.
pub fn split_bottom(area: Rect, row_count: usize) -> [Rect; 2] {
    Layout::vertical([Constraint::Fill(1), create_length_constraint(row_count)]).areas(area)
}

/// Returns the first `column_count` columns, and the remainder.
pub fn split_left(area: Rect, column_count: usize) -> [Rect; 2] {
    Layout::horizontal([create_length_constraint(column_count), Constraint::Fill(1)]).areas(area)
}
