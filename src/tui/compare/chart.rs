//! Charts the accumulated and the local error of the ops, in execution order, on a log scale.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::base::text;
use crate::services::compare::CompareReport;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_bottom, split_left};
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_right_cell, create_span};

pub const CHANGE_SYMBOL: &str = "◆";
const LEGEND: &str = "■ accumulated  ● local  ◆ changed  ╌ tolerance";
const LABEL_WIDTH: usize = 5;
const MAX_DECADE_COUNT: f64 = 10.0;
/// Wider bars are separated by an empty column.
const MAX_CONTIGUOUS_BAR_WIDTH: usize = 2;

/// Maps errors to levels from 0 to 1, over whole decades.
#[derive(Clone, Copy)]
pub struct ErrorScale {
    min_exponent: f64,
    max_exponent: f64,
}

impl ErrorScale {
    /// Includes the tolerance, and the largest finite error.
    pub fn from_report(report: &CompareReport) -> Self {
        let rows = report.ops.iter();
        let errors = rows.flat_map(|row| [row.error.rel_l2.to_f64(), row.estimate_own_error()]);
        let exponents = errors.chain([report.tolerance]).map(f64::log10);
        let exponents = exponents.filter(|exponent| exponent.is_finite());
        let largest = exponents.clone().reduce(f64::max).unwrap_or(0.0);
        let smallest = exponents.reduce(f64::min).unwrap_or(0.0);
        let max_exponent = largest.floor() + 1.0;
        Self {
            min_exponent: (smallest.ceil() - 1.0).max(max_exponent - MAX_DECADE_COUNT),
            max_exponent,
        }
    }

    /// Only an error of 0 has the level 0.
    pub fn get_level(self, error: f64) -> f64 {
        if error == 0.0 {
            return 0.0;
        }
        let level = (error.log10() - self.min_exponent) / (self.max_exponent - self.min_exponent);
        level.clamp(f64::EPSILON, 1.0)
    }

    /// Returns the exponent of the power of ten in `row`, if each decade has several rows.
    fn find_decade(self, row: usize, row_count: usize) -> Option<i32> {
        let mut exponents = self.min_exponent as i32 + 1..self.max_exponent as i32;
        if row_count < 2 * (exponents.len() + 1) {
            return None;
        }
        exponents.find(|&exponent| self.find_row(10f64.powi(exponent), row_count) == Some(row))
    }

    /// Returns the row of an error, counted from the bottom, or `None` for 0.
    fn find_row(self, error: f64, row_count: usize) -> Option<usize> {
        ((self.get_level(error) * row_count as f64).ceil() as usize).checked_sub(1)
    }
}

/// The ops that one column of the chart shows, with their largest errors.
struct Column {
    op_indices: Range<usize>,
    accumulated_error: f64,
    local_error: f64,
    has_change: bool,
    /// Whether markers are drawn in this column, of all that show the same op.
    is_center: bool,
    is_gap: bool,
}

fn create_columns(report: &CompareReport, width: usize) -> Vec<Column> {
    let op_count = report.ops.len();
    let bar_width = (width / op_count.max(1)).max(1);
    // Narrow bars are stretched over the whole width, and wide ones keep one width.
    let has_gaps = bar_width > MAX_CONTIGUOUS_BAR_WIDTH;
    let width = if has_gaps {
        bar_width * op_count
    } else {
        width
    };
    let mut columns = Vec::new();
    for x in 0..width {
        let start = x * op_count / width;
        let op_indices = start..((x + 1) * op_count / width).max(start + 1).min(op_count);
        let rows = report.ops[op_indices.clone()].iter();
        let local_errors = rows.clone().filter_map(|row| row.local_rel_l2);
        let first_x = (start * width).div_ceil(op_count.max(1));
        columns.push(Column {
            accumulated_error: rows
                .clone()
                .map(|row| row.error.rel_l2.to_f64())
                .fold(0.0, f64::max),
            local_error: local_errors.map(|error| error.to_f64()).fold(0.0, f64::max),
            has_change: rows.clone().any(|row| !row.changes.is_empty()),
            is_center: op_count >= width || x == first_x + (bar_width - 1) / 2,
            is_gap: has_gaps && (x + 1) % bar_width == 0,
            op_indices,
        });
    }
    columns
}

/// The chart of one report.
#[derive(Default)]
pub struct ErrorChart {
    /// Computed once for each width of `plot_area`.
    columns: Vec<Column>,
    /// The area of the bars and the axis in the last frame.
    plot_area: Rect,
}

/// What the chart and the table of ops display.
#[derive(Clone, Copy)]
pub struct ReportDisplay<'a> {
    pub report: &'a CompareReport,
    pub scale: ErrorScale,
    pub theme: Theme,
}

impl ErrorChart {
    pub fn draw(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        display: ReportDisplay,
        selected_index: Option<usize>,
    ) {
        let theme = display.theme;
        let inner_area = draw_pane(
            area,
            buffer,
            theme,
            Focus::Unfocused,
            "rel_l2 by op",
            LEGEND,
        );
        let [_, plot_area] = split_left(inner_area, LABEL_WIDTH + 1);
        if plot_area.width != self.plot_area.width {
            self.columns = create_columns(display.report, plot_area.width.into());
        }
        self.plot_area = plot_area;
        let [bars_area, axis_area] = split_bottom(inner_area, 1);
        let row_count = usize::from(bars_area.height);
        let lines = (0..row_count)
            .rev()
            .map(|row| self.create_line(display, row, row_count));
        draw_lines(bars_area, buffer, lines);

        let mut axis = Line::from(create_right_cell("", LABEL_WIDTH, PLAIN));
        for column in &self.columns {
            let is_selected = selected_index.is_some_and(|i| column.op_indices.contains(&i));
            axis.push_span(match (column.is_center, column.has_change, is_selected) {
                (true, true, true) => {
                    create_span(CHANGE_SYMBOL, theme.get_selection_style(Focus::Focused))
                }
                (true, true, false) => create_span(CHANGE_SYMBOL, theme.warning()),
                (true, false, true) => create_span("▲", theme.title()),
                _ => create_span("─", theme.dim()),
            });
        }
        draw_lines(axis_area, buffer, [axis]);
    }

    /// `row` is counted from the bottom.
    fn create_line(&self, display: ReportDisplay, row: usize, row_count: usize) -> Line<'static> {
        let ReportDisplay { scale, theme, .. } = display;
        let tolerance = display.report.tolerance;
        let is_tolerance_row = scale.find_row(tolerance, row_count) == Some(row);
        let label = if is_tolerance_row {
            format!("{tolerance:.0e}")
        } else if row + 1 == row_count {
            format!("1e{}", scale.max_exponent)
        } else if row == 0 {
            format!("1e{}", scale.min_exponent)
        } else {
            text::join(
                scale
                    .find_decade(row, row_count)
                    .map(|exponent| format!("1e{exponent}")),
                "",
            )
        };
        let mut line = Line::from(create_right_cell(&label, LABEL_WIDTH, theme.dim()));
        for column in &self.columns {
            let level = scale.get_level(column.accumulated_error);
            let bar_eighths = (level * (8 * row_count) as f64).ceil() as usize;
            let eighths = bar_eighths.saturating_sub(8 * row).min(8);
            let bar_style = get_bar_style(theme, column.accumulated_error > tolerance);
            let has_marker = scale.find_row(column.local_error, row_count) == Some(row);
            line.push_span(if has_marker && column.is_center {
                create_marker(bar_style, eighths)
            } else if eighths > 0 && !column.is_gap {
                create_span(text::VERTICAL_BARS[eighths], bar_style)
            } else {
                create_span(if is_tolerance_row { "╌" } else { " " }, theme.dim())
            });
        }
        line
    }

    /// Returns the op with the largest local error in the column at `position`.
    pub fn find_op(&self, position: Position, report: &CompareReport) -> Option<usize> {
        if !self.plot_area.contains(position) {
            return None;
        }
        let column = self
            .columns
            .get(usize::from(position.x - self.plot_area.x))?;
        let get_error = |index: &usize| report.ops[*index].estimate_own_error();
        let indices = column.op_indices.clone().rev();
        indices.max_by(|left, right| get_error(left).total_cmp(&get_error(right)))
    }
}

pub fn get_bar_style(theme: Theme, exceeds_tolerance: bool) -> Style {
    if exceeds_tolerance {
        theme.error()
    } else {
        theme.accent()
    }
}

/// A marker in a cell that is mostly inside a bar has the bar as its background.
fn create_marker(bar_style: Style, bar_eighths: usize) -> Span<'static> {
    match bar_style.fg {
        Some(color) if bar_eighths > 4 => create_span("●", PLAIN.bg(color)),
        _ => create_span("●", PLAIN),
    }
}
