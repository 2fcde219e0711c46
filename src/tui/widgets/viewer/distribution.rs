//! Draws a tensor's statistics: as a summary below the values, or in full with a histogram,
//! quantiles and the fit in narrow float types.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::source::VisibleTensor;
use crate::base::text;
use crate::tensor::analysis::histogram::{Histogram, MAX_BIN_COUNT};
use crate::tensor::analysis::profile::ValueProfile;
use crate::tensor::analysis::stats::Stats;
use crate::tui::context::Context;
use crate::tui::jobs::{Jobs, Poll};
use crate::tui::theme::Theme;
use crate::tui::widgets::bar_chart::draw_bar_chart;
use crate::tui::widgets::layout::{split_bottom, split_top};
use crate::tui::widgets::pane::{draw_lines, get_result_or_draw_status};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_span};

const MAX_SPARKLINE_BINS: u16 = 48;
const MAX_CHART_BINS: u16 = 120;
const MIN_CHART_HEIGHT: usize = 4;
const MAX_CHART_HEIGHT: usize = 22;
const MAX_TABLE_COLUMNS: usize = 4;
const LABEL_WIDTH: usize = 5;
const VALUE_WIDTH: usize = 11;
const FIT_LABEL_WIDTH: usize = 9;

#[derive(Clone, Copy, Default)]
pub enum HistogramScale {
    #[default]
    Linear,
    LogCounts,
    LogMagnitudes,
}

impl HistogramScale {
    pub fn get_next(self) -> Self {
        match self {
            Self::Linear => Self::LogCounts,
            Self::LogCounts => Self::LogMagnitudes,
            Self::LogMagnitudes => Self::Linear,
        }
    }

    fn get_title(self) -> &'static str {
        match self {
            Self::Linear => "Histogram of values",
            Self::LogCounts => "Histogram of values, log counts",
            Self::LogMagnitudes => "Histogram of magnitudes, by power of two",
        }
    }
}

/// A labeled and formatted statistic.
struct Field {
    label: String,
    value: String,
    style: Style,
}

impl Field {
    fn new(label: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            value: value.into(),
            style: PLAIN,
        }
    }
}

#[derive(Clone, Copy)]
enum Statistic {
    Min,
    Max,
    Mean,
    Std,
    NanCount,
    InfinityCount,
    Zeros,
    Count,
}

impl Statistic {
    const ALL: [Self; 8] = [
        Self::Min,
        Self::Max,
        Self::Mean,
        Self::Std,
        Self::NanCount,
        Self::InfinityCount,
        Self::Zeros,
        Self::Count,
    ];

    fn create_field(self, stats: &Stats, theme: Theme) -> Field {
        match self {
            Self::Min => {
                create_optional_field("min", stats.min.map(|min| min.format_significant(4)))
            }
            Self::Max => {
                create_optional_field("max", stats.max.map(|max| max.format_significant(4)))
            }
            Self::Mean => {
                create_optional_field("mean", stats.mean.map(|mean| mean.format_significant(3)))
            }
            Self::Std => {
                create_optional_field("std", stats.std.map(|std| text::format_significant(std, 3)))
            }
            Self::NanCount => create_non_finite_field("NaN", stats.nan_count, theme),
            Self::InfinityCount => create_non_finite_field("inf", stats.infinite_count, theme),
            Self::Zeros if stats.zero_count == 0 => Field::new("zeros", "0"),
            Self::Zeros => {
                let percentage = 100.0 * stats.zero_count as f64 / stats.count as f64;
                Field::new("zeros", text::format_significant(percentage, 3) + "%")
            }
            Self::Count => Field::new("count", text::format_si_count(stats.count)),
        }
    }
}

fn create_optional_field(label: &str, value: Option<String>) -> Field {
    Field::new(label, value.as_deref().unwrap_or("-"))
}

fn create_non_finite_field(label: &str, count: u64, theme: Theme) -> Field {
    let mut field = Field::new(label, count.to_string());
    if count > 0 {
        field.style = theme.error();
    }
    field
}

/// A tensor with few values gets fewer and wider bars, so that not every bar counts one value.
fn count_chart_bins(area: Rect, visible: VisibleTensor) -> u16 {
    let bar_width = match visible.tensor.len() {
        ..256 => 4,
        256..2048 => 2,
        _ => 1,
    };
    (area.width / bar_width).min(MAX_CHART_BINS)
}

fn poll_statistics(
    jobs: &mut Jobs,
    visible: VisibleTensor,
    bin_count: u16,
) -> Poll<(Stats, Histogram)> {
    let tensor = visible.tensor.clone();
    let bin_count = usize::from(bin_count).clamp(1, MAX_BIN_COUNT);
    jobs.poll((visible.id, bin_count), move |progress| {
        tensor.compute_stats_and_histogram(bin_count, progress)
    })
}

/// Draws the main statistics in one row, or in two rows below a sparkline or a histogram.
pub fn draw_summary(
    area: Rect,
    buffer: &mut Buffer,
    context: &mut Context,
    visible: VisibleTensor,
) {
    use Statistic::{InfinityCount, Max, Mean, Min, NanCount, Std, Zeros};

    if area.is_empty() {
        return;
    }
    let theme = context.theme;
    let has_chart = usize::from(area.height) > MIN_CHART_HEIGHT;
    let bin_count = if has_chart {
        count_chart_bins(area, visible)
    } else {
        area.width.min(MAX_SPARKLINE_BINS)
    };
    let poll = poll_statistics(&mut context.jobs, visible, bin_count);
    let Some(result) = get_result_or_draw_status(poll, area, buffer, theme) else {
        return;
    };
    let (stats, histogram) = &*result;
    let mut lines = if area.height > 1 {
        vec![
            Line::styled(text::format_sparkline(&histogram.counts), theme.accent()),
            create_summary_line(&[Min, Max, Mean], stats, theme),
            create_summary_line(&[Std, NanCount, InfinityCount, Zeros], stats, theme),
        ]
    } else if stats.nan_count + stats.infinite_count > 0 {
        vec![create_summary_line(
            &[NanCount, InfinityCount, Min, Max],
            stats,
            theme,
        )]
    } else {
        vec![create_summary_line(&[Min, Max, Mean], stats, theme)]
    };
    if !has_chart {
        return draw_lines(area, buffer, lines);
    }
    // The chart replaces the sparkline.
    lines.remove(0);
    let [chart_area, text_area] = split_bottom(area, lines.len());
    let chart = Chart::from_histogram(histogram, |count| count);
    draw_bar_chart(chart_area, buffer, theme, &chart.heights, chart.axis_labels);
    draw_lines(text_area, buffer, lines);
}

fn create_summary_line(statistics: &[Statistic], stats: &Stats, theme: Theme) -> Line<'static> {
    let mut line = Line::default();
    for statistic in statistics {
        let field = statistic.create_field(stats, theme);
        line.push_span(create_span(field.label + " ", theme.dim()));
        line.push_span(create_span(field.value, field.style));
        line.push_span(create_span("  ", PLAIN));
    }
    line
}

pub fn draw_distribution(
    area: Rect,
    buffer: &mut Buffer,
    context: &mut Context,
    visible: VisibleTensor,
    scale: HistogramScale,
) {
    let theme = context.theme;
    let poll = poll_statistics(&mut context.jobs, visible, count_chart_bins(area, visible));
    let Some(result) = get_result_or_draw_status(poll, area, buffer, theme) else {
        return;
    };
    let (stats, histogram) = &*result;
    let tensor = visible.tensor.clone();
    let profile_poll = context
        .jobs
        .poll(visible.id, move |progress| tensor.compute_profile(progress));
    let profile = profile_poll.into_ready();

    let lines = create_detail_lines(stats, profile.as_deref(), area.width, theme);
    let free_height = usize::from(area.height).saturating_sub(lines.len());
    let [top_area, text_area] =
        split_top(area, free_height.clamp(MIN_CHART_HEIGHT, MAX_CHART_HEIGHT));
    let [title_area, chart_area] = split_top(top_area, 1);
    let chart = match (scale, &profile) {
        (HistogramScale::Linear, _) => Chart::from_histogram(histogram, |count| count),
        (HistogramScale::LogCounts, _) => Chart::from_histogram(histogram, f64::ln_1p),
        (HistogramScale::LogMagnitudes, Some(profile)) => {
            Chart::from_magnitudes(profile, chart_area.width.into())
        }
        (HistogramScale::LogMagnitudes, None) => Chart::default(),
    };
    draw_lines(
        title_area,
        buffer,
        [Line::styled(scale.get_title(), theme.title())],
    );
    draw_bar_chart(chart_area, buffer, theme, &chart.heights, chart.axis_labels);
    draw_lines(text_area, buffer, lines);
}

/// Returns a table of the statistics and quantiles, followed by one line per float type.
fn create_detail_lines(
    stats: &Stats,
    profile: Option<&ValueProfile>,
    width: u16,
    theme: Theme,
) -> Vec<Line<'static>> {
    let mut fields = Vec::new();
    for statistic in Statistic::ALL {
        fields.push(statistic.create_field(stats, theme));
    }
    let mut fit_lines = Vec::new();
    if let Some(profile) = profile {
        let mut rows = profile.format_rows().into_iter();
        for (label, value) in rows.by_ref().take(profile.quantiles.len()) {
            fields.push(Field::new(label, value));
        }
        let losses = profile
            .unscaled_losses
            .iter()
            .chain(&profile.best_scale_losses);
        for ((label, description), loss) in rows.zip(losses) {
            let style = if loss.overflow_count > 0 {
                theme.warning()
            } else {
                PLAIN
            };
            fit_lines.push(Line::from(vec![
                create_cell(&label, FIT_LABEL_WIDTH, theme.dim()),
                create_span(description, style),
            ]));
        }
    } else {
        fields.push(Field::new("quantiles", "reading…"));
    }
    let mut lines = vec![Line::default()];
    lines.extend(create_table_lines(&fields, width, theme));
    lines.push(Line::default());
    lines.extend(fit_lines);
    lines
}

/// Arranges `fields` in column-major order, in as many columns as fit in `width`.
fn create_table_lines(fields: &[Field], width: u16, theme: Theme) -> Vec<Line<'static>> {
    let column_width = LABEL_WIDTH + VALUE_WIDTH + 2;
    let column_count = (usize::from(width) / column_width).clamp(1, MAX_TABLE_COLUMNS);
    let row_count = fields.len().div_ceil(column_count);
    let mut lines = vec![Line::default(); row_count];
    for (index, field) in fields.iter().enumerate() {
        let label_width = LABEL_WIDTH.max(field.label.len());
        let value_width = VALUE_WIDTH.max(text::measure_width(&field.value));
        let line = &mut lines[index % row_count];
        line.push_span(create_cell(&field.label, label_width, theme.dim()));
        line.push_span(create_cell(&field.value, value_width, field.style));
    }
    lines
}

#[derive(Default)]
struct Chart {
    heights: Vec<f64>,
    axis_labels: [String; 2],
}

impl Chart {
    fn from_histogram(histogram: &Histogram, scale_count: fn(f64) -> f64) -> Self {
        let mut chart = Self::default();
        for &count in &histogram.counts {
            chart.heights.push(scale_count(count as f64));
        }
        if let Some((&first, &last)) = histogram.edges.first().zip(histogram.edges.last()) {
            chart.axis_labels = [text::format_number(first), text::format_number(last)];
        }
        chart
    }

    /// Adjacent powers of two share a bar if there are more than `max_bar_count`.
    fn from_magnitudes(profile: &ValueProfile, max_bar_count: usize) -> Self {
        let min_exponent = profile
            .exponent_counts
            .first()
            .map_or(0, |&(exponent, _)| exponent);
        let max_exponent = profile
            .exponent_counts
            .last()
            .map_or(0, |&(exponent, _)| exponent);
        let exponent_count = (max_exponent - min_exponent) as usize + 1;
        let exponents_per_bar = exponent_count.div_ceil(max_bar_count.max(1));
        let mut heights = vec![0.0; exponent_count.div_ceil(exponents_per_bar)];
        for &(exponent, count) in &profile.exponent_counts {
            heights[(exponent - min_exponent) as usize / exponents_per_bar] += count as f64;
        }
        Self {
            heights,
            axis_labels: [
                format!("2^{min_exponent}"),
                format!("2^{}", max_exponent + 1),
            ],
        }
    }
}
