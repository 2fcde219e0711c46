//! A bar chart with a resolution of one eighth of a row.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::layout::split_bottom;
use super::pane::draw_lines;
use crate::base::text;
use crate::tui::theme::Theme;

const MAX_BAR_WIDTH: usize = 4;

/// Scales `heights` so that the largest fills the area; every height above 0 is visible.
/// `axis_labels` go below the left and the right end.
pub fn draw_bar_chart(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    heights: &[f64],
    axis_labels: [String; 2],
) {
    let [chart_area, axis_area] = split_bottom(area, 1);
    let max_height = heights.iter().copied().fold(0.0, f64::max);
    let row_count = usize::from(chart_area.height);
    let bar_width = (usize::from(chart_area.width) / heights.len().max(1)).clamp(1, MAX_BAR_WIDTH);

    let mut lines = Vec::new();
    for rows_below in (0..row_count).rev() {
        let mut symbols = String::new();
        for height in heights {
            let bar_eighths = (height / max_height * (8 * row_count) as f64).ceil() as usize;
            let row_eighths = bar_eighths.saturating_sub(8 * rows_below).min(8);
            symbols.extend(std::iter::repeat_n(
                text::VERTICAL_BARS[row_eighths],
                bar_width,
            ));
        }
        lines.push(Line::styled(symbols, theme.accent()));
    }
    draw_lines(chart_area, buffer, lines);

    let [left_label, right_label] = axis_labels;
    let labels_width = left_label.len() + right_label.len();
    let gap_width = (heights.len() * bar_width)
        .saturating_sub(labels_width)
        .max(2);
    let axis = format!("{left_label}{}{right_label}", " ".repeat(gap_width));
    draw_lines(axis_area, buffer, [Line::styled(axis, theme.dim())]);
}
