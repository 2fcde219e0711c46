//! Draws bordered panes, and the text inside them.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Widget};

use super::layout::split_top;
use super::spans::{PLAIN, wrap_text};
use crate::base::text;
use crate::tui::jobs::Poll;
use crate::tui::theme::{Focus, Theme};

const MAX_NOTICE_WIDTH: u16 = 64;

/// Draws a border with `title` at the left and `note` at the right, and returns the inner area.
pub fn draw_pane(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    focus: Focus,
    title: &str,
    note: &str,
) -> Rect {
    let available_width = usize::from(area.width).saturating_sub(4);
    let title = truncate_text(title, available_width);
    let border_style = match focus {
        Focus::Focused => theme.accent(),
        Focus::Unfocused => theme.dim(),
    };
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(border_style)
        .title(Span::styled(format!(" {title} "), theme.title()));
    if !note.is_empty() {
        let padded_note = format!(" {} ", truncate_text(note, available_width));
        let note_line = Line::styled(padded_note, PLAIN.fg(Color::Reset)).right_aligned();
        if text::measure_width(&title) + note_line.width() < available_width {
            block = block.title(note_line);
        } else {
            block = block.title_bottom(note_line);
        }
    }
    block.render(area, buffer);
    area.inner(Margin::new(2, 1))
}

fn truncate_text(content: &str, max_width: usize) -> String {
    text::fit_to_width(content, max_width.min(text::measure_width(content)))
}

/// Appends the active `filter` to a pane's title.
pub fn format_filtered_title(title: &str, filter: &str) -> String {
    if filter.is_empty() {
        title.into()
    } else {
        format!("{title} /{}", text::escape(filter))
    }
}

/// Draws one line per row. A truncated line ends in `…`.
pub fn draw_lines<'a>(area: Rect, buffer: &mut Buffer, lines: impl IntoIterator<Item = Line<'a>>) {
    for (line, y) in lines.into_iter().zip(area.top()..area.bottom()) {
        buffer.set_line(area.x, y, &line, area.width);
        if area.width > 0 && line.width() > area.width.into() {
            buffer.set_string(area.right() - 1, y, "…", PLAIN);
        }
    }
}

/// Draws `message` in the center of an otherwise empty area.
pub fn draw_notice(area: Rect, buffer: &mut Buffer, style: Style, message: &str) {
    let lines = wrap_text(message, area.width.min(MAX_NOTICE_WIDTH), style);
    let top_margin = usize::from(area.height).saturating_sub(lines.len()) / 2;
    let [_, text_area] = split_top(area, top_margin);
    for (line, row_area) in lines.into_iter().zip(text_area.rows()) {
        line.centered().render(row_area, buffer);
    }
}

/// Returns a job's result. If there is none, draws the job's progress or error in `area`.
pub fn get_result_or_draw_status<T>(
    poll: Poll<T>,
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
) -> Option<Arc<T>> {
    match poll {
        Poll::Ready(value) => return Some(value),
        Poll::Failed(error) => draw_notice(area, buffer, theme.error(), &format!("✗ {error}")),
        Poll::Pending(fraction) if fraction > 0.0 => {
            let message = format!("reading… {:.0}%", 100.0 * fraction);
            draw_notice(area, buffer, theme.dim(), &message);
        }
        Poll::Pending(_) => draw_notice(area, buffer, theme.dim(), "reading…"),
    }
    None
}
