//! The values that streams carry: a sparkline, a histogram, and a table of the largest streams.

use std::cmp::Reverse;
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::layout::{BORDER_HEIGHT, MIN_VALUES_HEIGHT};
use super::rows::Subject;
use crate::base::ids::{EntryId, GroupId, StreamId};
use crate::base::text;
use crate::bundle::Bundle;
use crate::bundle::prefix_tree::{PrefixTree, split_inherited};
use crate::tensor::Tensor;
use crate::tensor::analysis::histogram::{Histogram, MAX_BIN_COUNT};
use crate::tensor::analysis::stats::Stats;
use crate::tui::context::Context;
use crate::tui::jobs::Poll;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::bar_chart::draw_bar_chart;
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::pane::{draw_lines, draw_pane, get_result_or_draw_status};
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_name_cell, create_right_cell, create_span,
};

const SPARKLINE_WIDTH: usize = 12;
const BYTES_WIDTH: usize = 8;
/// Fits a range such as `-0.041 … 0.039`.
const RANGE_WIDTH: usize = 16;
const MAX_LISTED_STREAM_COUNT: usize = 100;

fn find_readable_entry(bundle: &Bundle, stream_id: StreamId) -> Option<EntryId> {
    let entry_id = bundle.stream_sources.sources[stream_id].entry()?;
    let data = &bundle.entries[entry_id].data;
    (data.encrypted.is_none() && data.tensor.len() > 0).then_some(entry_id)
}

/// Returns the data that a file supplies for a stream, unless it is encrypted or empty.
fn find_values(bundle: &Bundle, stream_id: StreamId) -> Option<&Tensor> {
    Some(
        &bundle.entries[find_readable_entry(bundle, stream_id)?]
            .data
            .tensor,
    )
}

fn poll_distribution(
    stream_id: StreamId,
    bin_count: usize,
    context: &mut Context,
) -> Option<Poll<(Stats, Histogram)>> {
    let tensor = find_values(&context.workspace.bundle, stream_id)?.clone();
    let bin_count = bin_count.clamp(1, MAX_BIN_COUNT);
    Some(context.jobs.poll((stream_id, bin_count), move |progress| {
        tensor.compute_stats_and_histogram(bin_count, progress)
    }))
}

fn format_range(stats: &Stats, digit_count: usize) -> String {
    let (Some(min), Some(max)) = (stats.min, stats.max) else {
        return "no finite value".into();
    };
    let [min, max] = [min, max].map(|bound| bound.format_significant(digit_count));
    format!("{min} … {max}")
}

/// Returns `None` if all values are finite.
fn format_non_finite(stats: &Stats, theme: Theme) -> Option<Span<'static>> {
    let content = match (stats.nan_count, stats.infinite_count) {
        (0, 0) => return None,
        (nan_count, 0) => format!("NaN {nan_count}"),
        (0, infinite_count) => format!("inf {infinite_count}"),
        (nan_count, infinite_count) => format!("NaN {nan_count} inf {infinite_count}"),
    };
    Some(create_span(content, theme.error()))
}

/// Sums adjacent bins if there are more than columns.
fn create_sparkline(bin_counts: &[u64], theme: Theme) -> Span<'static> {
    let chunks = bin_counts.chunks(bin_counts.len().div_ceil(SPARKLINE_WIDTH).max(1));
    let sums: Vec<u64> = chunks.map(|chunk| chunk.iter().sum()).collect();
    let sparkline = text::format_sparkline(&sums);
    create_cell(&sparkline, SPARKLINE_WIDTH, theme.accent())
}

/// Formats the sparkline, the range and the NaN count. Returns `None` without readable data.
pub fn format_value_summary(stream_id: StreamId, context: &mut Context) -> Option<Line<'static>> {
    let theme = context.theme;
    Some(
        match poll_distribution(stream_id, SPARKLINE_WIDTH, context)? {
            Poll::Pending(_) => Line::styled("reading the values…", theme.dim()),
            Poll::Failed(error) => Line::styled(format!("✗ {error}"), theme.error()),
            Poll::Ready(result) => {
                let (stats, histogram) = &*result;
                Line::from(vec![
                    create_sparkline(&histogram.counts, theme),
                    create_span(format!(" {}   ", format_range(stats, 3)), PLAIN),
                    format_non_finite(stats, theme).unwrap_or(create_span("NaN 0", theme.dim())),
                ])
            }
        },
    )
}

/// Lists the largest streams of a group. In the remaining rows, draws the histogram of the
/// subject's largest stream with data, or else the largest streams of the bundle.
pub fn draw_values(
    mut area: Rect,
    buffer: &mut Buffer,
    subject: Subject,
    tree: &Arc<PrefixTree>,
    context: &mut Context,
) {
    let stream_ids = match subject {
        Subject::Stream(stream_id) => Arc::new(vec![stream_id]),
        Subject::Group(group_id) => {
            let list_height = tree.groups[group_id].count_streams() + BORDER_HEIGHT;
            if usize::from(area.height) < list_height + MIN_VALUES_HEIGHT {
                return draw_largest_streams(area, buffer, Some(group_id), tree, context);
            }
            let list_area;
            [list_area, area] = split_top(area, list_height);
            draw_largest_streams(list_area, buffer, Some(group_id), tree, context);
            poll_largest_streams(Some(group_id), tree, context)
        }
    };
    let bundle = &context.workspace.bundle;
    match stream_ids
        .iter()
        .find(|&&id| find_values(bundle, id).is_some())
    {
        Some(&stream_id) => draw_histogram(area, buffer, stream_id, context),
        None => draw_largest_streams(area, buffer, None, tree, context),
    }
}

/// Draws the histogram of a stream's data.
fn draw_histogram(area: Rect, buffer: &mut Buffer, stream_id: StreamId, context: &mut Context) {
    let theme = context.theme;
    let tensor = find_values(&context.workspace.bundle, stream_id);
    let value_count = tensor.map_or(0, Tensor::len);
    let name = &context.workspace.bundle.streams[stream_id].name;
    let title = format!("Values of {}", text::escape(name));
    let note = text::format_count(text::format_si_count(value_count as u64), "value");
    let inner = draw_pane(area, buffer, theme, Focus::Unfocused, &title, &note);
    // A small tensor gets fewer and wider bars.
    let column_count = usize::from(inner.width);
    let bar_width = (column_count * 8 / value_count.max(1)).clamp(1, 4);
    let bar_width = bar_width.max(column_count.div_ceil(MAX_BIN_COUNT));
    let Some(poll) = poll_distribution(stream_id, column_count / bar_width, context) else {
        return;
    };
    let Some(result) = get_result_or_draw_status(poll, inner, buffer, theme) else {
        return;
    };
    let (stats, histogram) = &*result;
    let [summary_area, chart_area] = split_top(inner, 1);
    let (Some(min), Some(max), Some(mean), Some(std)) =
        (stats.min, stats.max, stats.mean, stats.std)
    else {
        return draw_lines(inner, buffer, [Line::from(format_range(stats, 3))]);
    };
    let summary = Line::from(vec![
        create_span("mean ", theme.dim()),
        create_span(mean.format_significant(3), PLAIN),
        create_span("  std ", theme.dim()),
        create_span(text::format_significant(std, 3), PLAIN),
        create_span("  zeros ", theme.dim()),
        create_span(text::format_si_count(stats.zero_count), PLAIN),
    ]);
    draw_lines(summary_area, buffer, [summary]);
    let heights: Vec<f64> = histogram.counts.iter().map(|&count| count as f64).collect();
    let axis_labels = [min, max].map(|bound| bound.format_significant(4));
    draw_bar_chart(chart_area, buffer, theme, &heights, axis_labels);
}

/// Lists the largest streams of `scope`, or of the bundle for `None`.
fn poll_largest_streams(
    scope: Option<GroupId>,
    tree: &Arc<PrefixTree>,
    context: &mut Context,
) -> Arc<Vec<StreamId>> {
    let tree = tree.clone();
    let workspace = context.workspace.clone();
    let poll = context.jobs.poll(scope, move |_| {
        let streams = &workspace.bundle.streams;
        let mut stream_ids = match scope {
            Some(group_id) => tree.get_members(group_id).to_vec(),
            None => streams.keys().collect(),
        };
        stream_ids.sort_by_cached_key(|&id| Reverse(streams[id].count_transfer_bytes()));
        stream_ids.truncate(MAX_LISTED_STREAM_COUNT);
        Ok(stream_ids)
    });
    poll.into_ready().unwrap_or_default()
}

/// Draws as many of the largest streams of `scope` as fit. Handles omit the prefix of `scope`.
pub fn draw_largest_streams(
    area: Rect,
    buffer: &mut Buffer,
    scope: Option<GroupId>,
    tree: &Arc<PrefixTree>,
    context: &mut Context,
) {
    let theme = context.theme;
    let note = if scope.is_some() {
        "in the group"
    } else {
        "in the bundle"
    };
    let inner = draw_pane(
        area,
        buffer,
        theme,
        Focus::Unfocused,
        "Largest streams",
        note,
    );
    let prefix = scope.map_or("", |group_id| &tree.groups[group_id].short_prefix);
    let stream_ids = poll_largest_streams(scope, tree, context);
    let stream_ids = &stream_ids[..stream_ids.len().min(inner.height.into())];
    let workspace = context.workspace.clone();
    let streams = &workspace.bundle.streams;
    let get_label = |stream_id: StreamId| {
        let stream = &streams[stream_id];
        if stream.handle.contains(&stream.name) {
            split_inherited(&stream.handle, prefix)[1]
        } else {
            &stream.name
        }
    };
    let label_widths = stream_ids
        .iter()
        .map(|&id| text::measure_width(get_label(id)));
    let available_width = usize::from(inner.width).saturating_sub(BYTES_WIDTH + 3);
    let label_width = label_widths.max().unwrap_or(0).min(available_width);
    let values_width = available_width.saturating_sub(label_width);
    let mut lines = Vec::new();
    for &stream_id in stream_ids {
        let size = text::format_bytes(streams[stream_id].count_transfer_bytes());
        let mut spans = vec![
            create_name_cell(get_label(stream_id), label_width, PLAIN),
            create_right_cell(&size, BYTES_WIDTH + 1, PLAIN),
        ];
        if values_width > SPARKLINE_WIDTH {
            spans.extend(format_value_cells(stream_id, values_width, context));
        }
        lines.push(Line::from(spans));
    }
    draw_lines(inner, buffer, lines);
}

/// Formats the distribution of a stream's data, or the stream's type if it has no data.
fn format_value_cells(
    stream_id: StreamId,
    width: usize,
    context: &mut Context,
) -> Vec<Span<'static>> {
    let theme = context.theme;
    let summaries = context.poll_tensor_summaries();
    let bundle = &context.workspace.bundle;
    let Some(entry_id) = find_readable_entry(bundle, stream_id) else {
        return vec![create_span(
            bundle.streams[stream_id].ty.to_string(),
            theme.dim(),
        )];
    };
    let summary = match summaries.get_summary(entry_id) {
        Some(Ok(summary)) => summary,
        Some(Err(_)) => return vec![create_span("✗ unreadable", theme.error())],
        None => return vec![create_span("reading…", theme.dim())],
    };
    let stats = &summary.stats;
    let has_range_column = width > SPARKLINE_WIDTH + RANGE_WIDTH;
    let mut spans = vec![create_sparkline(&summary.bin_counts, theme)];
    match format_non_finite(stats, theme) {
        Some(non_finite) if has_range_column => spans.push(non_finite),
        Some(non_finite) => spans = vec![non_finite],
        None if has_range_column => spans.push(create_span(format_range(stats, 2), theme.dim())),
        None => {}
    }
    spans
}
