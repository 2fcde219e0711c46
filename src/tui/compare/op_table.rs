//! The table of ops, with their errors and structural changes.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::chart::{CHANGE_SYMBOL, ReportDisplay, get_bar_style};
use crate::base::text;
use crate::services::compare::{CompareReport, OpRow, format_cosine, format_error};
use crate::tensor::Scalar;
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::draw_notice;
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_name_cell, create_right_cell, create_span,
};

const MARKS_WIDTH: usize = 3;
const NUMBER_WIDTH: usize = 8;
const MAX_TYPE_WIDTH: usize = 20;
const MAX_REMARKS_WIDTH: usize = 64;
const MIN_GAUGE_WIDTH: usize = 6;
const MAX_GAUGE_WIDTH: usize = 20;
/// The titles of the columns that are shown as far as they fit.
const OPTIONAL_TITLES: [&str; 3] = ["max abs", "headroom", "cosine"];

/// The widths of the text columns. A width of 0 omits the column.
#[derive(Clone, Copy)]
pub struct TextWidths {
    name: usize,
    op_type: usize,
    remarks: usize,
}

impl TextWidths {
    pub fn from_report(report: &CompareReport) -> Self {
        let measure_column =
            |measure: fn(&OpRow) -> usize| report.ops.iter().map(measure).max().unwrap_or(0);
        let remarks_width = measure_column(|row| text::measure_width(&format_remarks(row)));
        Self {
            name: measure_column(|row| text::measure_width(&row.name)).max("op".len()),
            op_type: measure_column(|row| row.op_type.len()).clamp("type".len(), MAX_TYPE_WIDTH),
            remarks: remarks_width.min(MAX_REMARKS_WIDTH),
        }
    }
}

fn format_remarks(row: &OpRow) -> String {
    row.list_remarks().join(", ")
}

struct Columns {
    widths: TextWidths,
    optional_count: usize,
    gauge_width: usize,
}

impl Columns {
    /// The names take precedence over the remarks, the optional columns and the gauges.
    fn new(mut widths: TextWidths, total_width: usize) -> Self {
        let fixed_width = MARKS_WIDTH + widths.op_type + 2 * (NUMBER_WIDTH + 1) + 1;
        let mut free_width = total_width.saturating_sub(fixed_width);
        widths.name = widths.name.min(free_width);
        free_width -= widths.name;
        widths.remarks = widths.remarks.min(free_width.saturating_sub(1));
        if widths.remarks > NUMBER_WIDTH || widths.remarks + 1 < free_width {
            free_width -= widths.remarks + 1;
        } else {
            widths.remarks = 0;
        }
        let optional_count = (free_width / (NUMBER_WIDTH + 1)).min(OPTIONAL_TITLES.len());
        free_width -= optional_count * (NUMBER_WIDTH + 1);
        let gauge_width = (free_width / 2).saturating_sub(1).min(MAX_GAUGE_WIDTH);
        Self {
            widths,
            optional_count,
            gauge_width: if gauge_width < MIN_GAUGE_WIDTH {
                0
            } else {
                gauge_width
            },
        }
    }

    fn create_header(&self, display: ReportDisplay) -> Line<'static> {
        let style = display.theme.dim();
        let mut line = Line::from(vec![
            create_cell("", MARKS_WIDTH - 1, style),
            create_cell("op", self.widths.name, style),
            create_cell("type", self.widths.op_type, style),
        ]);
        for title in ["rel_l2", "local"] {
            line.push_span(create_right_cell(title, NUMBER_WIDTH, style));
            if self.gauge_width > 0 {
                line.push_span(create_cell("", self.gauge_width, style));
            }
        }
        for title in &OPTIONAL_TITLES[..self.optional_count] {
            line.push_span(create_right_cell(title, NUMBER_WIDTH, style));
        }
        line
    }

    fn create_line(&self, display: ReportDisplay, row: &OpRow) -> Line<'static> {
        let theme = display.theme;
        let error = &row.error;
        let change_mark = if row.changes.is_empty() {
            " "
        } else {
            CHANGE_SYMBOL
        };
        let mut line = Line::from(vec![
            create_span(if error.diverges { "✗" } else { " " }, theme.error()),
            create_cell(change_mark, 1, theme.warning()),
            create_name_cell(&row.name, self.widths.name, PLAIN),
            create_cell(&row.op_type, self.widths.op_type, theme.dim()),
        ]);
        line.extend(self.create_error_cells(display, Some(error.rel_l2)));
        line.extend(self.create_error_cells(display, row.local_rel_l2));
        let optional_cells = [
            format_error(error.max_abs),
            text::join(
                error
                    .f16_headroom
                    .map(|ratio| text::format_significant(ratio, 3)),
                "",
            ),
            text::join(error.cosine.map(format_cosine), ""),
        ];
        for cell in &optional_cells[..self.optional_count] {
            line.push_span(create_right_cell(cell, NUMBER_WIDTH, PLAIN));
        }
        if self.widths.remarks > 0 {
            let remarks = format_remarks(row);
            line.push_span(create_cell(&remarks, self.widths.remarks, theme.warning()));
        }
        line
    }

    fn create_error_cells(
        &self,
        display: ReportDisplay,
        error: Option<Scalar>,
    ) -> Vec<Span<'static>> {
        let theme = display.theme;
        let value = error.map_or(0.0, Scalar::to_f64);
        let exceeds_tolerance = value > display.report.tolerance;
        let style = match value {
            0.0 => theme.dim(),
            _ if exceeds_tolerance => theme.error(),
            _ => PLAIN,
        };
        let content = error.map_or("?".into(), format_error);
        let mut spans = vec![create_right_cell(&content, NUMBER_WIDTH, style)];
        if self.gauge_width > 0 {
            let level = display.scale.get_level(value);
            let bar_style = get_bar_style(theme, exceeds_tolerance);
            spans.extend(create_gauge(theme, level, self.gauge_width, bar_style));
        }
        spans
    }
}

/// `op_indices` are the listed ops. `area` is the inner area of a pane.
pub fn draw_op_table(
    area: Rect,
    buffer: &mut Buffer,
    display: ReportDisplay,
    widths: TextWidths,
    op_indices: &[usize],
    list: &mut List,
) {
    let theme = display.theme;
    let columns = Columns::new(widths, area.width.into());
    let [header_area, rows_area] = split_top(area, 1);
    columns.create_header(display).render(header_area, buffer);
    let focus = Some(Focus::Focused);
    list.draw(rows_area, buffer, theme, focus, op_indices.len(), |index| {
        columns.create_line(display, &display.report.ops[op_indices[index]])
    });
    if op_indices.is_empty() {
        draw_notice(rows_area, buffer, theme.dim(), "No op matches.");
    }
}
