//! Charts an IPU's live bytes along its ops: a band per kind of tensor, and a mark at the peak.
//!
//! Each band has its own scale, because the weights are often far larger than the rest.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::base::text;
use crate::compiler::ipu::timeline::{IpuTimeline, TensorKind};
use crate::compiler::plan::Plan;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_right_cell, create_span};

const KIND_WIDTH: usize = 11;
const SIZE_WIDTH: usize = 8;
/// The kind and the size at the peak, which precede a band.
const LABEL_WIDTH: usize = KIND_WIDTH + SIZE_WIDTH + 2;
/// The borders and the padding, and the band's maximum, which follows it.
const MARGIN_WIDTH: usize = 4 + SIZE_WIDTH + 1;
/// The borders and the line of the peak's mark.
const FRAME_HEIGHT: usize = 3;
const MAX_BAND_HEIGHT: usize = 6;

struct Band {
    kind: TensorKind,
    peak_bytes: u64,
    max_bytes: u64,
    /// The most bytes in each column.
    columns: Vec<u64>,
    is_constant: bool,
}

pub struct MemoryChart {
    title: String,
    note: String,
    bands: Vec<Band>,
    column_count: usize,
    peak_column: usize,
    peak_bytes: u64,
    peak_label: String,
}

pub fn get_kind_style(kind: TensorKind, theme: Theme) -> Style {
    theme.get_series_style(kind as usize)
}

impl MemoryChart {
    /// Returns `None` if the IPU has no ops. `pane_width` includes the borders.
    pub fn new(
        plan: &Plan,
        timeline: &IpuTimeline,
        ipu_index: usize,
        pane_width: u16,
    ) -> Option<Self> {
        let peak = timeline.get_peak()?;
        let column_count = usize::from(pane_width).saturating_sub(LABEL_WIDTH + MARGIN_WIDTH);
        let mut bands = Vec::new();
        for kind in TensorKind::ALL {
            let columns = timeline.resample_bytes(column_count, |step| step.get_bytes(kind));
            let max_bytes = columns.iter().copied().max().unwrap_or(0);
            if max_bytes > 0 {
                bands.push(Band {
                    kind,
                    peak_bytes: peak.get_bytes(kind),
                    max_bytes,
                    is_constant: columns.iter().all(|&bytes| bytes == max_bytes),
                    columns,
                });
            }
        }
        Some(Self {
            title: format!("Live bytes on IPU {ipu_index}"),
            note: format!(
                "peak at {}",
                text::escape(&plan.graph.ops[peak.op_id].node.name)
            ),
            bands,
            column_count,
            peak_column: timeline.find_peak_column(column_count),
            peak_bytes: peak.count_total_bytes(),
            peak_label: format!("op {} of {}", timeline.peak_index + 1, timeline.steps.len()),
        })
    }

    /// Returns the pane's height if each band that varies has `band_height` rows.
    fn measure_height(&self, band_height: usize) -> usize {
        let varying_count = self.bands.iter().filter(|band| !band.is_constant).count();
        FRAME_HEIGHT + self.bands.len() + varying_count * (band_height - 1)
    }

    fn choose_band_height(&self, max_height: usize) -> usize {
        let mut heights = 1..=MAX_BAND_HEIGHT;
        heights
            .rfind(|&height| self.measure_height(height) <= max_height)
            .unwrap_or(1)
    }

    /// Returns the pane's height, which exceeds `max_height` only if each band has one row.
    pub fn fit_height(&self, max_height: usize) -> usize {
        self.measure_height(self.choose_band_height(max_height))
    }

    pub fn draw(&self, area: Rect, buffer: &mut Buffer, theme: Theme) {
        let inner = draw_pane(
            area,
            buffer,
            theme,
            Focus::Unfocused,
            &self.title,
            &self.note,
        );
        let band_height = self.choose_band_height(area.height.into());
        let mut lines = vec![self.format_peak_line(theme)];
        for band in &self.bands {
            let height = if band.is_constant { 1 } else { band_height };
            for rows_below in (0..height).rev() {
                lines.push(self.format_band_line(band, height, rows_below, theme));
            }
        }
        draw_lines(inner, buffer, lines);
    }

    /// Labels the peak on the side of the mark that has more space.
    fn format_peak_line(&self, theme: Theme) -> Line<'static> {
        let right_width = self.column_count.saturating_sub(self.peak_column + 1);
        let label_width = text::measure_width(&self.peak_label);
        let mut left_text = " ".repeat(self.peak_column);
        let mut right_text = " ".repeat(right_width);
        if label_width < right_width || right_width >= self.peak_column {
            right_text = text::fit_to_width(&format!(" {}", self.peak_label), right_width);
        } else {
            let padding = " ".repeat(self.peak_column.saturating_sub(label_width + 1));
            let label = format!("{padding}{} ", self.peak_label);
            left_text = text::fit_to_width(&label, self.peak_column);
        }
        Line::from(vec![
            create_cell("peak", KIND_WIDTH, PLAIN.bold()),
            create_right_cell(
                &text::format_bytes(self.peak_bytes),
                SIZE_WIDTH,
                PLAIN.bold(),
            ),
            create_span(format!("{left_text}▼{right_text}"), PLAIN.bold()),
            create_span(format!(" {:>SIZE_WIDTH$}", "max"), theme.dim()),
        ])
    }

    fn format_band_line(
        &self,
        band: &Band,
        height: usize,
        rows_below: usize,
        theme: Theme,
    ) -> Line<'static> {
        let style = get_kind_style(band.kind, theme);
        let is_top_row = rows_below + 1 == height;
        let mut spans = Vec::new();
        if is_top_row {
            spans.push(create_cell(band.kind.get_plural_name(), KIND_WIDTH, style));
            spans.push(create_right_cell(
                &text::format_bytes(band.peak_bytes),
                SIZE_WIDTH,
                PLAIN,
            ));
        } else {
            spans.push(Span::raw(" ".repeat(LABEL_WIDTH)));
        }
        // The top eighth stays empty, to separate the band from the one above.
        let max_eighths = 8 * height - 1;
        for (column_index, &bytes) in band.columns.iter().enumerate() {
            let eighths =
                (bytes as f64 / band.max_bytes as f64 * max_eighths as f64).ceil() as usize;
            let symbol = text::VERTICAL_BARS[eighths.saturating_sub(8 * rows_below).min(8)];
            let is_peak = column_index == self.peak_column;
            spans.push(create_span(symbol, if is_peak { PLAIN } else { style }));
        }
        if is_top_row {
            let maximum = format!(" {:>SIZE_WIDTH$}", text::format_bytes(band.max_bytes));
            spans.push(create_span(maximum, theme.dim()));
        }
        Line::from(spans)
    }
}
