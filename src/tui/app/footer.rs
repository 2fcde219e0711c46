//! The bottom row: the key hints, or the prompt while one is open.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::state::Button;
use crate::base::text;
use crate::tui::actions::{self, Action, KeyHint};
use crate::tui::prompt::Prompt;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{PLAIN, create_span};

/// Draws as many of `hints` as fit, and always those of `permanent_actions`.
pub fn draw_key_hints(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    hints: &[KeyHint],
    permanent_actions: &[Action],
) -> Vec<Button> {
    let permanent_hints = actions::create_hints(permanent_actions);
    let permanent_width = permanent_hints.iter().map(measure_hint).sum();
    // The space after the last hint may lie outside the area.
    let available_width = (usize::from(area.width) + 1).saturating_sub(permanent_width);
    let mut visible_hints = select_visible_hints(hints, available_width);
    visible_hints.extend(permanent_hints);

    let mut line = Line::default();
    let mut buttons = Vec::new();
    for hint in &visible_hints {
        let button_area = Rect {
            x: area.x + line.width() as u16,
            width: measure_hint(hint) as u16,
            ..area
        };
        buttons.push(Button {
            area: button_area,
            key_name: hint.action.get_binding().keys[0],
        });
        let key_label = get_key_label(hint.action);
        line.extend(create_hint_spans(key_label, hint.label, theme));
    }
    line.render(area, buffer);
    buttons
}

/// The finder has its own keys, because letters go to its query.
pub fn draw_finder_keys(area: Rect, buffer: &mut Buffer, theme: Theme) {
    let mut line = Line::default();
    for (key_label, label) in [
        ("enter", "open or run"),
        ("↑ ↓", "select"),
        ("tab", "next kind"),
        ("esc", "close"),
    ] {
        line.extend(create_hint_spans(key_label, label, theme));
    }
    line.render(area, buffer);
}

fn create_hint_spans(key_label: &str, label: &str, theme: Theme) -> [Span<'static>; 2] {
    [
        create_span(format!(" {key_label} "), theme.title()),
        create_span(format!("{label} "), PLAIN),
    ]
}

/// Skips hidden hints, repeated actions, and hints that do not fit in the remaining width.
fn select_visible_hints(hints: &[KeyHint], mut available_width: usize) -> Vec<KeyHint> {
    let mut seen_actions = Vec::new();
    let mut visible_hints = Vec::new();
    for hint in hints {
        if hint.label.is_empty() || seen_actions.contains(&hint.action) {
            continue;
        }
        seen_actions.push(hint.action);
        if let Some(remaining_width) = available_width.checked_sub(measure_hint(hint)) {
            available_width = remaining_width;
            visible_hints.push(*hint);
        }
    }
    visible_hints
}

/// Some hints abbreviate their key, or also show the key of the opposite action.
fn get_key_label(action: Action) -> &'static str {
    match action {
        Action::Find => "^P",
        Action::NextSlice | Action::NextCause => "[ ]",
        Action::ZoomIn => "+ -",
        _ => action.get_binding().keys[0],
    }
}

/// The width includes three spaces.
fn measure_hint(hint: &KeyHint) -> usize {
    text::measure_width(get_key_label(hint.action)) + hint.label.len() + 3
}

/// Returns the position of the text cursor.
pub fn draw_prompt(area: Rect, buffer: &mut Buffer, theme: Theme, prompt: &Prompt) -> Position {
    let width = usize::from(area.width);
    let label = format!(" {}", prompt.kind.get_label());
    let scroll_offset = prompt
        .input
        .visual_scroll(width.saturating_sub(label.len() + 1));
    let cursor_column = label.len() + prompt.input.visual_cursor().saturating_sub(scroll_offset);
    let visible_text = skip_columns(prompt.input.value(), scroll_offset);
    let line = Line::from(vec![
        create_span(label, theme.title()),
        create_span(text::escape(visible_text), PLAIN),
    ]);
    let hint = prompt.kind.get_hint();
    if line.width() + hint.len() + 3 < width {
        let hint_line = Line::from(create_span(format!("{hint} "), theme.dim()));
        hint_line.right_aligned().render(area, buffer);
    }
    line.render(area, buffer);
    let cursor_offset = cursor_column.min(width.saturating_sub(1)) as u16;
    Position::new(area.x + cursor_offset, area.y)
}

/// Removes the characters that start in the first `column_count` columns.
fn skip_columns(line: &str, column_count: usize) -> &str {
    let mut column = 0;
    for (offset, character) in line.char_indices() {
        if column >= column_count {
            return &line[offset..];
        }
        column += text::measure_width(character.encode_utf8(&mut [0; 4]));
    }
    ""
}
