//! Draws a [`Curve`] with its axes and an optional cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::pane::draw_lines;
use super::spans::create_span;
use crate::base::chart::{Curve, Plot, PlotRow};
use crate::tui::theme::Theme;

/// Where a chart's cells were drawn, without its value axis.
#[derive(Clone, Copy, Default)]
pub struct ChartArea(Rect);

impl ChartArea {
    /// Returns the x of the point of `curve` that a click at `position` selects.
    pub fn find_clicked_x(self, curve: &Curve, position: Position) -> Option<u64> {
        if !self.0.contains(position) {
            return None;
        }
        curve.find_nearest_x((position.x - self.0.x).into(), self.0.width.into())
    }
}

/// Draws inside a pane's border. The pane should show `curve.scale.get_label()`.
pub fn draw_line_chart(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    curve: &Curve,
    cursor_x: Option<u64>,
) -> ChartArea {
    let plot = Plot::new(curve, area.width.into(), area.height.into());
    let create_line = |row: PlotRow, style: Style| {
        Line::from(vec![
            create_span(row.axis, theme.dim()),
            create_span(row.cells, style),
        ])
    };
    let mut lines = Vec::new();
    lines.extend(plot.mark_row.map(|row| create_line(row, theme.error())));
    for row in plot.rows {
        lines.push(create_line(row, theme.accent()));
    }
    lines.push(Line::styled(plot.x_axis, theme.dim()));
    draw_lines(area, buffer, lines);

    let axis_width = area.width.min(plot.axis_width as u16);
    let cells_area = Rect {
        x: area.x + axis_width,
        width: area.width - axis_width,
        ..area
    };
    if let Some(x) = cursor_x
        && !cells_area.is_empty()
    {
        let column = cells_area.x + curve.locate_cell(x, plot.column_count) as u16;
        for row in cells_area.top()..cells_area.bottom() - 1 {
            let cell = &mut buffer[(column, row)];
            if cell.symbol() == " " {
                cell.set_symbol("│").set_style(theme.warning());
            }
        }
    }
    ChartArea(cells_area)
}
