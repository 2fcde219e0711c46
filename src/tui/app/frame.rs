//! Draws one frame: the active view, and the header, footer and status line around it.

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;
use ratatui::widgets::{Clear, Widget};

use super::footer;
use super::state::App;
use crate::base::text;
use crate::tui::actions::{Action, KeyHint};
use crate::tui::finding_index::{CheckStage, FindingIndex};
use crate::tui::prompt::Prompt;
use crate::tui::tabs::registry::{Destination, TABS};
use crate::tui::widgets::layout::{split_bottom, split_left, split_top};
use crate::tui::widgets::pane::draw_lines;
use crate::tui::widgets::spans::{PLAIN, create_span, wrap_text};
use crate::workspace::check::{self, ScanScope};

const MAX_LISTED_CHOICES: usize = 12;

impl App {
    pub fn draw(&mut self, frame: &mut Frame) {
        let [header_area, remaining_area] = split_top(frame.area(), 1);
        let [body_area, footer_area] = split_bottom(remaining_area, 1);
        let buffer = frame.buffer_mut();
        self.draw_active_view(body_area, buffer);
        self.buttons.clear();
        self.draw_header(header_area, buffer);

        let theme = self.context.theme;
        let mut hints = self.list_key_hints();
        if let Some(help_window) = &mut self.help_window {
            help_window.draw(body_area, buffer, theme, &hints);
            hints = vec![
                KeyHint::new(Action::Down, "scroll"),
                KeyHint::new(Action::Back, "close"),
            ];
        }
        self.draw_status(body_area, buffer);
        if let Some(finder) = &mut self.finder {
            let prompt_area = finder.draw(body_area, buffer, theme);
            let cursor_position = footer::draw_prompt(prompt_area, buffer, theme, &finder.prompt);
            footer::draw_finder_keys(footer_area, buffer, theme);
            frame.set_cursor_position(cursor_position);
        } else if let Some(prompt) = &self.prompt {
            let cursor_position = footer::draw_prompt(footer_area, buffer, theme, prompt);
            frame.set_cursor_position(cursor_position);
        } else {
            let actions = self.list_permanent_actions();
            let buttons = footer::draw_key_hints(footer_area, buffer, theme, &hints, actions);
            self.buttons.extend(buttons);
        }
    }

    fn draw_active_view(&mut self, area: Rect, buffer: &mut Buffer) {
        self.context.jobs.begin_frame();
        if self.standalone_title.is_some() {
            let (view, context) = self.get_active_view();
            view.draw(area, buffer, context);
            return self.context.jobs.end_frame();
        }
        self.update_finder();
        if self.context.finding_index.stage == CheckStage::Unchecked {
            self.poll_check(CheckStage::Headers);
        }
        let destinations = TABS[self.active_tab_index].destinations;
        if destinations.contains(&Destination::Engine) || self.overlay.is_some() {
            self.get_or_start_debugger();
        }
        let (view, context) = self.get_active_view();
        view.draw(area, buffer, context);
        self.run_deferred_action();
        // The check of the values reads every file, so the frame does not wait for it.
        self.context.jobs.expire_deadline();
        if self.context.finding_index.stage == CheckStage::Headers {
            self.poll_check(CheckStage::Values);
        }
        self.context.jobs.end_frame();
    }

    /// Checks the workspace up to `stage` in a job, and stores the findings when it has finished.
    fn poll_check(&mut self, stage: CheckStage) {
        let workspace = self.context.workspace.clone();
        let poll = self.context.jobs.poll(stage, move |progress| {
            let findings = if stage == CheckStage::Headers {
                check::check_headers(&workspace)
            } else {
                check::check_workspace(&workspace, ScanScope::Everything, progress)?
            };
            Ok(FindingIndex::new(findings, stage))
        });
        if let Some(finding_index) = poll.into_ready() {
            self.context.finding_index = finding_index;
            self.context.jobs.request_redraw();
        }
    }

    /// Draws the status over the last rows of `body_area`.
    fn draw_status(&self, body_area: Rect, buffer: &mut Buffer) {
        let Some(status) = self.create_status_span() else {
            return;
        };
        let lines = wrap_text(
            &status.content,
            body_area.width.saturating_sub(2),
            status.style,
        );
        let [_, status_area] = split_bottom(body_area, lines.len());
        let [_, text_area] = split_left(status_area, 1);
        Clear.render(status_area, buffer);
        draw_lines(text_area, buffer, lines);
    }

    fn create_status_span(&self) -> Option<Span<'static>> {
        let theme = self.context.theme;
        if let Some(choices) = self.prompt.as_ref().and_then(Prompt::get_remaining_choices) {
            let list = text::join_abbreviated(choices, MAX_LISTED_CHOICES);
            return Some(create_span(list, theme.accent()));
        }
        match &self.status {
            Some(Ok(message)) => Some(create_span(message, PLAIN)),
            Some(Err(error)) => Some(create_span(format!("✗ {error}"), theme.error())),
            None => {
                let file_name = text::format_file_name(self.changed_path.as_ref()?);
                let escaped_name = text::escape(&file_name);
                let message = format!("! {escaped_name} changed on disk. Press r to reload");
                Some(create_span(message, theme.warning()))
            }
        }
    }
}
