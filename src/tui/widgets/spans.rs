//! Builds styled spans and lines. A cell is a span of fixed width, followed by one space.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use textwrap::WordSplitter;

use crate::base::text;
use crate::tui::theme::Theme;
use crate::workspace::check::Finding;

pub const PLAIN: Style = Style::new();

// These bound the time that wrapping takes for text from a file.
const MAX_WRAPPED_LINES: usize = 200;
const MAX_WRAPPED_LINE_BYTES: usize = 2000;

pub fn create_span(content: impl Into<String>, style: Style) -> Span<'static> {
    Span::styled(content.into(), style)
}

/// Escapes `content`, and pads or truncates it to `width`.
pub fn create_cell(content: &str, width: usize, style: Style) -> Span<'static> {
    let fitted = text::fit_to_width(&text::escape(content), width);
    create_span(fitted + " ", style)
}

/// As [`create_cell`], but truncates in the middle, because names tend to differ at their ends.
pub fn create_name_cell(name: &str, width: usize, style: Style) -> Span<'static> {
    let name = text::escape(name);
    if text::measure_width(&name) <= width {
        return create_cell(&name, width, style);
    }
    let suffix = take_suffix(&name, width * 3 / 5);
    let prefix = text::fit_to_width(&name, width.saturating_sub(text::measure_width(suffix)));
    create_span(format!("{prefix}{suffix} "), style)
}

/// Returns the longest suffix of `name` that fits in `max_width` columns.
fn take_suffix(name: &str, max_width: usize) -> &str {
    let mut width = 0;
    for (offset, character) in name.char_indices().rev() {
        let end = offset + character.len_utf8();
        width += text::measure_width(&name[offset..end]);
        if width > max_width {
            return &name[end..];
        }
    }
    name
}

/// Right-aligns `content`, which is neither escaped nor truncated.
pub fn create_right_cell(content: &str, width: usize, style: Style) -> Span<'static> {
    create_span(format!("{content:>width$} "), style)
}

pub fn create_field_line(
    theme: Theme,
    label: &str,
    label_width: usize,
    value: impl Into<String>,
) -> Line<'static> {
    Line::from(vec![
        create_cell(label, label_width, theme.dim()),
        create_span(value, PLAIN),
    ])
}

/// Returns the filled and the empty part of a progress bar, followed by one space.
pub fn create_gauge(theme: Theme, fraction: f64, width: usize, style: Style) -> [Span<'static>; 2] {
    let bar = text::format_gauge(fraction, width);
    let (filled, empty) = bar.split_at(bar.find('░').unwrap_or(bar.len()));
    [
        create_span(filled.replace('█', "━"), style),
        create_span(empty.replace('░', "─") + " ", theme.dim()),
    ]
}

/// Breaks `content` at spaces, and inside words longer than `width`. Unlike ratatui's wrapping,
/// this gives the caller the line count before it draws.
pub fn wrap_text(content: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    let options =
        textwrap::Options::new(width.max(1).into()).word_splitter(WordSplitter::NoHyphenation);
    let mut lines = Vec::new();
    for paragraph in content.lines().take(MAX_WRAPPED_LINES) {
        let end = paragraph.floor_char_boundary(MAX_WRAPPED_LINE_BYTES);
        for line in textwrap::wrap(&paragraph[..end], &options) {
            lines.push(Line::styled(line.into_owned(), style));
        }
    }
    lines
}

/// Returns a heading with the finding's code, and its wrapped message.
pub fn create_finding_lines(theme: Theme, finding: &Finding, width: u16) -> Vec<Line<'static>> {
    let heading = format!("{} {}", finding.severity.symbol(), finding.code.name());
    let mut lines = vec![Line::styled(
        heading,
        theme.get_severity_style(finding.severity),
    )];
    lines.extend(wrap_text(&finding.message, width, PLAIN));
    lines
}
