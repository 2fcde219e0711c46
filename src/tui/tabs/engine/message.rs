//! The message pane: the cause of a stop, the notes on a new run, or the result of a comparison.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use crate::base::text;
use crate::debugger::coverage::CoverageStatus;
use crate::tui::context::Context;
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, wrap_text};

pub struct Message {
    title: String,
    lines: Vec<Line<'static>>,
}

impl Message {
    /// Wraps `paragraphs` to `width`. Only the first one has `headline_style`.
    fn new(title: &str, paragraphs: &[String], headline_style: Style, width: u16) -> Self {
        let mut lines = Vec::new();
        for (index, paragraph) in paragraphs.iter().enumerate() {
            let style = if index == 0 { headline_style } else { PLAIN };
            lines.extend(wrap_text(paragraph, width, style));
        }
        Self {
            title: title.into(),
            lines,
        }
    }

    /// Includes the border.
    pub fn get_height(&self) -> usize {
        self.lines.len() + 2
    }

    pub fn draw(self, area: Rect, buffer: &mut Buffer, theme: Theme) {
        let inner = draw_pane(area, buffer, theme, Focus::Unfocused, &self.title, "");
        draw_lines(inner, buffer, self.lines);
    }
}

/// Returns `None` if there is nothing to report. The notes on a new run give way to the values as
/// soon as `selected_step_index` moves from 0.
pub fn create_message(
    snapshot: &Snapshot,
    context: &Context,
    width: u16,
    selected_step_index: usize,
) -> Option<Message> {
    let theme = context.theme;
    let stop = &snapshot.report.stop;
    let stop_details = stop.format_details();
    if !stop_details.is_empty() {
        let title = format!("Stopped: {}", stop.format_title().unwrap_or_default());
        return Some(Message::new(&title, &stop_details, theme.error(), width));
    }
    if snapshot.state.last_event.is_none() && selected_step_index == 0 {
        let paragraphs = describe_new_run(snapshot, context)?;
        return Some(Message::new("Ready", &paragraphs, theme.title(), width));
    }
    if !snapshot.state.is_finished() {
        return None;
    }
    let comparison = snapshot.report.comparison.as_ref()?;
    let style = match comparison.verdict {
        CoverageStatus::Equal => theme.title(),
        _ => theme.error(),
    };
    let mut paragraphs = vec![comparison.describe()];
    for omission in &comparison.not_compared {
        paragraphs.push(format!("• {omission}"));
    }
    Some(Message::new("Comparison", &paragraphs, style, width))
}

fn describe_new_run(snapshot: &Snapshot, context: &Context) -> Option<Vec<String>> {
    let engine = &snapshot.engine;
    let program = engine.tasks.get_program(snapshot.state.cursor)?.name();
    let device = engine.device.describe();
    let mut paragraphs = vec![format!(
        "Press n to run {program} on the simulated {device}."
    )];
    let error_count = context.finding_index.error_count;
    if error_count > 0 {
        let errors = text::format_count(error_count, "error");
        paragraphs.push(format!(
            "• `run` would reject this bundle, for {errors}: see Overview"
        ));
    }
    for note in engine.notes.iter().chain(&context.workspace.notes) {
        paragraphs.push(format!("• {note}"));
    }
    Some(paragraphs)
}
