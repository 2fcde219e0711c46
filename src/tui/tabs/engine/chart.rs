//! The chart panel: the mean of each scalar outfeed by iteration.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::base::text;
use crate::tui::debugger_client::{Series, Snapshot};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::line_chart::draw_line_chart;
use crate::tui::widgets::pane::{draw_notice, draw_pane};

const MIN_CHART_WIDTH: u16 = 18;

/// Draws as many charts as fit side by side, starting with the last outfeed.
pub fn draw_charts(area: Rect, buffer: &mut Buffer, theme: Theme, snapshot: &Snapshot) {
    let max_chart_count = usize::from(area.width / MIN_CHART_WIDTH).max(1);
    let chart_count = snapshot.series.len().min(max_chart_count);
    let chart_areas = Layout::horizontal(vec![Constraint::Fill(1); chart_count]).split(area);
    for (series, &chart_area) in snapshot.series.iter().rev().zip(chart_areas.iter()) {
        let stream = &snapshot.engine.bundle().streams[series.stream];
        let title = format!("{} by iteration", text::escape(&stream.name));
        let inner = draw_pane(
            chart_area,
            buffer,
            theme,
            Focus::Unfocused,
            &title,
            &describe_series(series),
        );
        draw_series(inner, buffer, theme, series);
    }
}

fn describe_series(series: &Series) -> String {
    let mut phrases = Vec::new();
    if let Some(iteration) = series.first_non_finite_index {
        phrases.push(format!("✗ not finite in iteration {iteration}"));
    } else if let Some(mean) = series.last_value {
        phrases.push(format!("last mean {}", text::format_number(mean.into())));
    }
    phrases.extend(series.curve.scale.get_label().map(String::from));
    phrases.join(" · ")
}

fn draw_series(area: Rect, buffer: &mut Buffer, theme: Theme, series: &Series) {
    if series.last_value.is_some() {
        draw_line_chart(area, buffer, theme, &series.curve, None);
    } else {
        let notice = "The chart starts with the first iteration.";
        draw_notice(area, buffer, theme.dim(), notice);
    }
}
