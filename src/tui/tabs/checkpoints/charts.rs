//! The chart panes of the selected series.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::base::text;
use crate::services::history::{Metric, Series};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::line_chart::{ChartArea, draw_line_chart};
use crate::tui::widgets::pane::draw_pane;

/// A shorter area has its charts side by side.
const MIN_STACKED_HEIGHT: u16 = 22;

/// Returns the area of each of `series.charts`.
pub fn draw_series_charts(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    series: &Series,
    cursor_iteration: Option<u64>,
) -> Vec<ChartArea> {
    let constraints = vec![Constraint::Fill(1); series.charts.len()];
    let layout = if area.height >= MIN_STACKED_HEIGHT {
        Layout::vertical(constraints)
    } else {
        Layout::horizontal(constraints)
    };
    let mut chart_areas = Vec::new();
    for (chart, &pane_area) in series.charts.iter().zip(layout.split(area).iter()) {
        let mut phrases = Vec::new();
        phrases.extend(cursor_iteration.and_then(|x| describe_point(series, chart.metric, x)));
        phrases.extend(chart.curve.scale.get_label().map(String::from));
        let mut title = series.format_chart_title(chart.metric);
        if text::measure_width(&title) + 4 > pane_area.width.into() {
            title = chart.metric.get_name().into();
        }
        let note = phrases.join(" · ");
        let inner = draw_pane(pane_area, buffer, theme, Focus::Unfocused, &title, &note);
        chart_areas.push(draw_line_chart(
            inner,
            buffer,
            theme,
            &chart.curve,
            cursor_iteration,
        ));
    }
    chart_areas
}

fn describe_point(series: &Series, metric: Metric, iteration: u64) -> Option<String> {
    let point = series.find_covering_point(iteration)?;
    let value = metric.format_value(point);
    let range = point.iterations;
    Some(match range.get_exact() {
        Some(iteration) => format!("{value} at {iteration}"),
        None => format!("{value} within {}–{}", range.earliest, range.latest),
    })
}
