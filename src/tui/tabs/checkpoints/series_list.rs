//! The series pane: one row per tensor of the run, with its value at the cursor and its trend.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::follower::{MeasuredHistory, RunFollower};
use crate::base::text;
use crate::services::history::{Metric, Series};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_notice, draw_pane};
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_name_cell, create_right_cell, create_span,
};

const MIN_NAME_WIDTH: usize = 6;
const NUMBER_WIDTH: usize = 9;
const KIND_WIDTH: usize = 7;
const MIN_TREND_WIDTH: usize = 8;
/// The borders and their padding.
const FRAME_WIDTH: usize = 4;

/// Returns the pane's width with whole names, their values and a short trend.
pub fn measure_series_width(measured: &MeasuredHistory) -> usize {
    FRAME_WIDTH + measured.name_width.max(MIN_NAME_WIDTH) + NUMBER_WIDTH + MIN_TREND_WIDTH + 3
}

struct Columns {
    name_width: usize,
    has_kind: bool,
    has_change: bool,
    has_range: bool,
    trend_width: usize,
}

impl Columns {
    fn new(measured: &MeasuredHistory, width: usize) -> Self {
        let text_width = width.saturating_sub(NUMBER_WIDTH + 3);
        let name_width = measured.name_width.max(MIN_NAME_WIDTH).min(text_width);
        let mut trend_width = text_width - name_width;
        let mut reserve = |is_useful: bool, width: usize| {
            let fits = is_useful && trend_width > width + MIN_TREND_WIDTH;
            if fits {
                trend_width -= width + 1;
            }
            fits
        };
        let has_change = reserve(measured.has_weight_changes, NUMBER_WIDTH);
        let has_kind = reserve(true, KIND_WIDTH);
        let has_range = reserve(true, 2 * NUMBER_WIDTH + 1);
        Self {
            name_width,
            has_kind,
            has_change,
            has_range,
            trend_width,
        }
    }

    fn format_header(&self, theme: Theme) -> Line<'static> {
        let style = theme.dim();
        let mut spans = vec![create_cell("tensor", self.name_width, style)];
        if self.has_kind {
            spans.push(create_cell("kind", KIND_WIDTH, style));
        }
        spans.push(create_right_cell("mean, ‖w‖", NUMBER_WIDTH, style));
        if self.has_change {
            spans.push(create_right_cell("Δw/w", NUMBER_WIDTH, style));
        }
        if self.has_range {
            spans.push(create_right_cell("min", NUMBER_WIDTH, style));
            spans.push(create_right_cell("max", NUMBER_WIDTH, style));
        }
        if self.trend_width >= MIN_TREND_WIDTH {
            spans.push(create_span(" trend", style));
        }
        Line::from(spans)
    }

    fn format_row(&self, series: &Series, iteration: u64, theme: Theme) -> Line<'static> {
        let chart = &series.charts[0];
        let point = series.find_covering_point(iteration);
        let value_style = match point {
            Some(point) if !point.stats.is_finite() => theme.error(),
            _ => PLAIN,
        };
        let create_number = |label: Option<String>| {
            create_right_cell(&label.unwrap_or_default(), NUMBER_WIDTH, value_style)
        };
        let mut spans = vec![create_name_cell(&series.name, self.name_width, PLAIN)];
        if self.has_kind {
            spans.push(create_cell(series.kind.get_name(), KIND_WIDTH, theme.dim()));
        }
        spans.push(create_number(
            point.map(|point| chart.metric.format_value(point)),
        ));
        if self.has_change {
            let weight_point = point.filter(|_| series.kind.is_parameter());
            spans.push(create_number(
                weight_point.map(|point| Metric::RelativeChange.format_value(point)),
            ));
        }
        if self.has_range {
            let (min, max) = point
                .and_then(|point| point.stats.range.get_bounds())
                .unzip();
            spans.push(create_number(min.map(text::format_number)));
            spans.push(create_number(max.map(text::format_number)));
        }
        let trend_style = match series.first_non_finite_point {
            Some(_) => theme.warning(),
            None => theme.accent(),
        };
        let trend = stretch_sparkline(
            &chart.curve.format_sparkline(self.trend_width),
            self.trend_width,
        );
        spans.push(create_span(format!(" {trend}"), trend_style));
        Line::from(spans)
    }
}

/// Repeats bars, so that series with different point counts span the same `width`.
fn stretch_sparkline(sparkline: &str, width: usize) -> String {
    let bars: Vec<char> = sparkline.chars().collect();
    (0..width)
        .filter_map(|column| bars.get(column * bars.len() / width))
        .collect()
}

pub struct SeriesPane<'a> {
    pub follower: &'a RunFollower,
    /// The iteration whose values are shown. `None` shows those of iteration 0.
    pub iteration: Option<u64>,
    pub theme: Theme,
}

impl SeriesPane<'_> {
    pub fn draw(&self, area: Rect, buffer: &mut Buffer, list: &mut List, focus: Focus) {
        let theme = self.theme;
        let measured = &self.follower.measured;
        let iteration = self.iteration.unwrap_or(0);
        let note = format!("at iteration {iteration}");
        let inner = draw_pane(area, buffer, theme, focus, "Series", &note);
        let all_series = &measured.history.series;
        if all_series.is_empty() {
            return draw_notice(
                inner,
                buffer,
                theme.dim(),
                &self.follower.describe_absence(),
            );
        }
        let columns = Columns::new(measured, inner.width.into());
        let [header_area, rows_area] = split_top(inner, 1);
        draw_lines(header_area, buffer, [columns.format_header(theme)]);
        list.draw(
            rows_area,
            buffer,
            theme,
            Some(focus),
            all_series.len(),
            |index| columns.format_row(&all_series[index], iteration, theme),
        );
    }
}
