//! The largest tensors, and the distribution of the selected one.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::tensor_source::TensorSource;
use crate::base::ids::EntryId;
use crate::base::text;
use crate::services::overview::tensors::SizeRanking;
use crate::services::tensor_summaries::TensorSummary;
use crate::tensor::Scalar;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::bar_chart::draw_bar_chart;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_notice, draw_pane};
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_name_cell, create_right_cell,
};

const SIZE_WIDTH: usize = 8;
const SHARE_WIDTH: usize = 4;
const MIN_GAUGE_WIDTH: usize = 4;
const MIN_SEPARATED_BIN_WIDTH: usize = 4;

/// Takes `width` and a space from `unused_width`. Returns whether they fit.
fn reserve_column(unused_width: &mut usize, width: usize) -> bool {
    let Some(remaining_width) = unused_width.checked_sub(width + 1) else {
        return false;
    };
    *unused_width = remaining_width;
    true
}

pub fn draw_largest(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    source: &TensorSource,
    ranking: &SizeRanking,
    list: &mut List,
    focus: Focus,
) {
    let total_size = text::format_bytes(ranking.total_byte_count);
    let inner = draw_pane(area, buffer, theme, focus, "Largest tensors", &total_size);
    let get_data = |index: usize| &source.bundle().entries[ranking.entry_ids[index]].data;
    let row_count = ranking.entry_ids.len();
    let mut name_width = 0;
    let mut type_width = 0;
    for data in list.update_visible_rows(inner, row_count).map(get_data) {
        name_width = name_width.max(text::measure_width(&text::escape(&data.name)));
        type_width = type_width.max(text::measure_width(&data.format_type()));
    }
    let available_width = usize::from(inner.width).saturating_sub(SIZE_WIDTH + 1);
    name_width = name_width.min(available_width);
    let mut unused_width = available_width - name_width;
    let has_type = reserve_column(&mut unused_width, type_width);
    let has_share = reserve_column(&mut unused_width, SHARE_WIDTH);
    let gauge_width = unused_width.saturating_sub(1);

    let highlight = (focus == Focus::Focused).then_some(focus);
    list.draw(inner, buffer, theme, highlight, row_count, |index| {
        let data = get_data(index);
        let size = data.count_stored_bytes();
        let mut line = Line::from(create_name_cell(&data.name, name_width, PLAIN));
        if has_type {
            line.push_span(create_cell(&data.format_type(), type_width, theme.dim()));
        }
        line.push_span(create_right_cell(
            &text::format_bytes(size),
            SIZE_WIDTH,
            PLAIN,
        ));
        if has_share {
            let percentage = 100.0 * size as f64 / ranking.total_byte_count.max(1) as f64;
            let share = if size > 0 && percentage < 1.0 {
                "<1%".into()
            } else {
                format!("{percentage:.0}%")
            };
            line.push_span(create_right_cell(&share, SHARE_WIDTH, theme.dim()));
        }
        if gauge_width >= MIN_GAUGE_WIDTH {
            let fraction = size as f64 / get_data(0).count_stored_bytes().max(1) as f64;
            let [bar, _] = create_gauge(theme, fraction, gauge_width, theme.accent());
            line.push_span(bar);
        }
        line
    });
}

fn format_statistic(value: Option<Scalar>) -> String {
    value.map_or_else(String::new, |value| text::format_number(value.to_f64()))
}

fn describe_moments(summary: &TensorSummary) -> String {
    match summary.stats.std {
        Some(std) => {
            let mean = format_statistic(summary.stats.mean);
            format!("mean {mean}  std {}", text::format_number(std))
        }
        None => String::new(),
    }
}

/// Returns one height per column, with a gap after each bin if the bins are wide enough.
fn stretch_bins(bin_counts: &[u64], width: usize) -> Vec<f64> {
    let column_count = width.max(bin_counts.len());
    let has_gaps = column_count >= MIN_SEPARATED_BIN_WIDTH * bin_counts.len();
    let get_bin_index = |column: usize| column * bin_counts.len() / column_count;
    let mut heights = Vec::new();
    for column in 0..column_count {
        let bin_index = get_bin_index(column);
        let is_gap = has_gaps && get_bin_index(column + 1) != bin_index;
        heights.push(if is_gap {
            0.0
        } else {
            bin_counts[bin_index] as f64
        });
    }
    heights
}

pub fn draw_distribution(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    source: &TensorSource,
    entry_id: EntryId,
) {
    let title = format!(
        "Values of {}",
        text::escape(&source.bundle().entries[entry_id].data.name)
    );
    let result = source.get_summaries().get_summary(entry_id);
    let note = match result {
        Some(Ok(summary)) => describe_moments(summary),
        _ => String::new(),
    };
    let inner = draw_pane(area, buffer, theme, Focus::Unfocused, &title, &note);
    match result {
        None => draw_notice(inner, buffer, theme.dim(), "reading…"),
        Some(Err(error)) => draw_notice(inner, buffer, theme.dim(), &error.to_string()),
        Some(Ok(summary)) if summary.bin_counts.is_empty() => {
            draw_notice(inner, buffer, theme.dim(), "no finite value");
        }
        Some(Ok(summary)) => {
            let heights = stretch_bins(&summary.bin_counts, inner.width.into());
            let labels = [summary.stats.min, summary.stats.max].map(format_statistic);
            draw_bar_chart(inner, buffer, theme, &heights, labels);
        }
    }
}
