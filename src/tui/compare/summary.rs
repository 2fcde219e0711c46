//! The panes on the selected op and on the whole comparison.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::analysis::Analysis;
use super::chart::CHANGE_SYMBOL;
use crate::base::text;
use crate::services::compare::{CompareReport, OpRow, Suggestion, format_cosine, format_error};
use crate::tensor::Scalar;
use crate::tui::jobs::Poll;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{
    PLAIN, create_field_line, create_name_cell, create_span, wrap_text,
};

const LABEL_WIDTH: usize = 12;
const ERROR_WIDTH: usize = 8;
const MAX_LISTED_OUTPUT_COUNT: usize = 4;
/// The borders and the padding of a pane.
const FRAME_WIDTH: u16 = 4;
pub const FRAME_HEIGHT: usize = 2;

/// What the panes describe.
pub struct Summary<'a> {
    pub analysis: &'a Analysis,
    pub suggestion: Option<&'a Poll<Suggestion>>,
    pub selected_row: Option<&'a OpRow>,
    pub theme: Theme,
}

impl Summary<'_> {
    /// Draws one pane, with the most important lines first.
    pub fn draw_compact(&self, area: Rect, buffer: &mut Buffer) {
        let report = &self.analysis.report;
        let width = area.width.saturating_sub(FRAME_WIDTH);
        let mut lines = create_verdict_lines(self.theme, report, self.suggestion, width);
        if let Some(row) = self.selected_row {
            lines.extend(create_diagnosis_lines(self.theme, report, row, width));
        }
        lines.extend(self.create_result_lines(width));
        self.draw_text_pane(area, buffer, "Result", lines);
    }

    /// The ranking of the ops gets the rows that the other panes leave.
    pub fn draw_sidebar(&self, area: Rect, buffer: &mut Buffer) {
        let report = &self.analysis.report;
        let width = area.width.saturating_sub(FRAME_WIDTH);
        let mut lines = create_verdict_lines(self.theme, report, self.suggestion, width);
        lines.extend(self.create_result_lines(width));
        let Some(row) = self.selected_row else {
            return self.draw_text_pane(area, buffer, "Result", lines);
        };
        let mut op_lines = create_metric_lines(self.theme, row, width);
        op_lines.extend(create_diagnosis_lines(self.theme, report, row, width));
        let op_height = op_lines.len() + FRAME_HEIGHT;
        let available_height = usize::from(area.height).saturating_sub(op_height);
        let result_height = available_height.min(lines.len() + FRAME_HEIGHT);
        let [result_area, lower_area] = split_top(area, result_height);
        self.draw_text_pane(result_area, buffer, "Result", lines);

        let ranking = &self.analysis.ranking;
        let row_count = (available_height - result_height).saturating_sub(FRAME_HEIGHT);
        if row_count == 0 || ranking.is_empty() {
            return self.draw_text_pane(lower_area, buffer, "Selected op", op_lines);
        }
        let [op_area, ranking_area] = split_top(lower_area, op_height);
        self.draw_text_pane(op_area, buffer, "Selected op", op_lines);
        let mut ranking_lines = Vec::new();
        for row in ranking
            .iter()
            .take(row_count)
            .map(|&index| &report.ops[index])
        {
            let error = Scalar::Float(row.estimate_own_error());
            ranking_lines.push(self.create_error_line(&row.name, error, width));
        }
        self.draw_text_pane(ranking_area, buffer, "Largest local errors", ranking_lines);
    }

    fn create_error_line(&self, name: &str, error: Scalar, width: u16) -> Line<'static> {
        let (symbol, style) = if error.to_f64() > self.analysis.report.tolerance {
            ("✗ ", self.theme.error())
        } else {
            ("✓ ", self.theme.success())
        };
        let name_width = usize::from(width).saturating_sub(ERROR_WIDTH + 3);
        Line::from(vec![
            create_span(symbol, style),
            create_name_cell(name, name_width, PLAIN),
            create_span(format!("{:>ERROR_WIDTH$}", format_error(error)), PLAIN),
        ])
    }

    /// Lists the outputs, and then the findings.
    fn create_result_lines(&self, width: u16) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        let mut outputs: Vec<_> = self.analysis.report.outputs.iter().collect();
        outputs.sort_by_key(|output| !output.error.diverges);
        for output in outputs.into_iter().take(MAX_LISTED_OUTPUT_COUNT) {
            lines.push(self.create_error_line(&output.name, output.error.rel_l2, width));
        }
        for finding in &self.analysis.findings {
            let mut bullet = "• ";
            for mut line in wrap_text(finding, width.saturating_sub(2), PLAIN) {
                line.spans.insert(0, create_span(bullet, self.theme.dim()));
                lines.push(line);
                bullet = "  ";
            }
        }
        lines
    }

    fn draw_text_pane(&self, area: Rect, buffer: &mut Buffer, title: &str, lines: Vec<Line>) {
        let inner_area = draw_pane(area, buffer, self.theme, Focus::Unfocused, title, "");
        draw_lines(inner_area, buffer, lines);
    }
}

/// Says whether the op causes its error or inherits it.
fn explain_error(report: &CompareReport, row: &OpRow) -> &'static str {
    if row.is_absorbed {
        "This op's error is absorbed before the outputs."
    } else if report.is_cause(row) {
        "This op causes an error: it differs on B's inputs too."
    } else if !row.error.diverges {
        "This op is within the tolerance."
    } else if row.local_rel_l2.is_some() {
        "This op inherits its error: on B's inputs, it is within the tolerance."
    } else {
        "This op's result for B's inputs cannot be compared."
    }
}

/// Returns the op's changes and exceptional values, and what its errors mean.
fn create_diagnosis_lines(
    theme: Theme,
    report: &CompareReport,
    row: &OpRow,
    width: u16,
) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    let remarks = row.list_remarks().join(", ");
    if !remarks.is_empty() {
        let symbol = if row.changes.is_empty() {
            "!"
        } else {
            CHANGE_SYMBOL
        };
        lines.extend(wrap_text(
            &format!("{symbol} {remarks}"),
            width,
            theme.warning(),
        ));
    }
    lines.extend(wrap_text(explain_error(report, row), width, PLAIN));
    lines
}

fn create_metric_lines(theme: Theme, row: &OpRow, width: u16) -> Vec<Line<'static>> {
    let error = &row.error;
    let headroom = error
        .f16_headroom
        .map(|ratio| format!("{}×", text::format_significant(ratio, 3)));
    let fields = [
        ("op type", Some(text::escape(&row.op_type).into_owned())),
        ("result", Some(row.tensor_type.to_string())),
        ("rel_l2", Some(format_error(error.rel_l2))),
        ("local rel_l2", row.local_rel_l2.map(format_error)),
        ("cosine", error.cosine.map(format_cosine)),
        ("max abs", Some(format_error(error.max_abs))),
        ("F16 headroom", headroom),
    ];
    let title = format!(
        "{} → {}",
        text::escape(&row.name),
        text::escape(&row.tensor)
    );
    let mut lines = wrap_text(&title, width, theme.accent());
    for (label, value) in fields {
        lines.extend(value.map(|value| create_field_line(theme, label, LABEL_WIDTH, value)));
    }
    lines
}

/// Returns the verdict, and the suggestion if one was requested.
fn create_verdict_lines(
    theme: Theme,
    report: &CompareReport,
    suggestion: Option<&Poll<Suggestion>>,
    width: u16,
) -> Vec<Line<'static>> {
    let style = if report.is_equal() {
        theme.success()
    } else {
        theme.error()
    };
    let mut lines = wrap_text(&report.describe_verdict(), width, style);
    lines.extend(match suggestion {
        None => Vec::new(),
        Some(Poll::Pending(_)) => {
            wrap_text("searching for the ops that need F32…", width, theme.dim())
        }
        Some(Poll::Failed(error)) => wrap_text(&format!("✗ {error}"), width, theme.error()),
        Some(Poll::Ready(suggestion)) => {
            let mut message = suggestion.describe();
            if let Some(names @ [_, ..]) = suggestion.op_names.as_deref() {
                let names = names.iter().map(|name| text::quote(name));
                message = format!("{message}: {}", text::join_abbreviated(names, 4));
            }
            wrap_text(&message, width, theme.accent())
        }
    });
    lines
}
