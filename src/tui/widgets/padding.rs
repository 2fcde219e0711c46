//! Reclaims the padding inside a pane's border.

use ratatui::layout::Rect;

/// Adds the column between the left border and `inner`, for rows that start with a marker.
pub fn extend_into_left_padding(inner: Rect) -> Rect {
    Rect {
        x: inner.x.saturating_sub(1),
        width: if inner.is_empty() { 0 } else { inner.width + 1 },
        ..inner
    }
}
