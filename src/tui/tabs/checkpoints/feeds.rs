//! The feeds pane: a gauge and a line of details for each infeed of the selected checkpoint.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::base::text;
use crate::bundle::positions::Position;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::list::List;
use crate::tui::widgets::spans::{PLAIN, create_gauge, create_name_cell, create_span};

pub const ROWS_PER_FEED: usize = 2;
/// Only this many handles are measured, so that a frame's cost does not grow with the feed count.
const MAX_MEASURED_HANDLE_COUNT: usize = 200;

/// Draws inside a pane's border. `focus` is `None` if no row is highlighted.
pub fn draw_feed_positions(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    positions: &[Position],
    list: &mut List,
    focus: Option<Focus>,
) {
    let width = usize::from(area.width);
    let mut handle_width = 0;
    let mut label_width = 0;
    for position in positions.iter().take(MAX_MEASURED_HANDLE_COUNT) {
        handle_width = handle_width.max(text::measure_width(&position.handle));
        label_width = label_width.max(format_label(position).len());
    }
    handle_width = handle_width.min(width / 2);
    let gauge_width = width.saturating_sub(handle_width + label_width + 2);
    let row_count = ROWS_PER_FEED * positions.len();
    list.draw(area, buffer, theme, focus, row_count, |row_index| {
        let position = &positions[row_index / ROWS_PER_FEED];
        if row_index.is_multiple_of(ROWS_PER_FEED) {
            format_gauge_row(position, handle_width, gauge_width, theme)
        } else {
            format_details_row(position, width, theme)
        }
    });
}

fn format_label(position: &Position) -> String {
    match position.length {
        Some(length) => format!("{}/{length}", position.index),
        None => format!("{}/?", position.index),
    }
}

fn format_gauge_row(
    position: &Position,
    handle_width: usize,
    gauge_width: usize,
    theme: Theme,
) -> Line<'static> {
    let fraction = position
        .length
        .map_or(0.0, |length| position.index as f64 / length as f64);
    let style = match position.problem {
        Some(_) => theme.error(),
        None => theme.accent(),
    };
    let mut spans = vec![create_name_cell(&position.handle, handle_width, PLAIN)];
    spans.extend(create_gauge(theme, fraction, gauge_width, style));
    spans.push(create_span(format_label(position), theme.title()));
    Line::from(spans)
}

fn format_details_row(position: &Position, width: usize, theme: Theme) -> Line<'static> {
    let mut details = vec![position.describe_wrap()];
    if let Some(element_count) = position.elements_per_iteration {
        details.push(format!("{element_count} per iteration"));
    }
    if let Some(transfer_count) = position.count {
        details.push(format!("{transfer_count} transfers"));
    }
    if let Some(key) = position.key {
        details.push(format!("key {} id {}", key.key, key.id));
    }
    let style = match position.problem {
        Some(_) => theme.error(),
        None => theme.dim(),
    };
    while details.len() > 1 && text::measure_width(&details.join(" · ")) > width {
        details.pop();
    }
    Line::styled(details.join(" · "), style)
}
