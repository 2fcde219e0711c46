//! The pane of facts about the bundle.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::create_field_line;
use crate::workspace::overview::Fact;

pub fn draw_facts(area: Rect, buffer: &mut Buffer, theme: Theme, facts: &[Fact]) {
    let inner = draw_pane(area, buffer, theme, Focus::Unfocused, "Summary", "");
    let label_width = facts.iter().map(|fact| fact.label.len()).max().unwrap_or(0);
    let lines = facts
        .iter()
        .map(|fact| create_field_line(theme, fact.label, label_width, &fact.value));
    draw_lines(inner, buffer, lines);
}
