//! The panes that show the replies to `backtrace` and `history`, until Esc closes them.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::backtrace_pane::BacktracePane;
use super::history_pane::HistoryPane;
use crate::debugger::command::Command;
use crate::debugger::report::Reply;
use crate::tui::actions::{Action, KeyHint, create_hidden_hints};
use crate::tui::context::{Context, Effect, Link, View};
use crate::tui::prompt::PromptKind;
use crate::tui::widgets::engine_keys::{get_engine_command, list_movement_hints};
use crate::tui::widgets::layout::split_bottom;
use crate::tui::widgets::list::RowClick;

/// Adds the panes to the tab that it wraps.
#[derive(Default)]
pub struct QueryPanes<Tab> {
    tab: Tab,
    /// Whether the next `Action::Open` comes from a click on `tab`.
    has_pending_tab_click: bool,
    /// Covers the tab, including the history.
    backtrace: Option<BacktracePane>,
    history: Option<HistoryPane>,
}

impl<Tab> QueryPanes<Tab> {
    fn receive_reply(&mut self, context: &mut Context) {
        let client = context.debugger.as_mut();
        match client.and_then(|client| client.unshown_reply.take()) {
            Some(Reply::Backtrace(backtrace)) => {
                self.backtrace = Some(BacktracePane::new(backtrace))
            }
            Some(Reply::History(history)) => {
                self.backtrace = None;
                self.history = HistoryPane::new(history);
            }
            // The engine has moved, and the user expects to see where it stopped.
            Some(_) => self.backtrace = None,
            None => {}
        }
    }
}

impl<Tab: View + Default> View for QueryPanes<Tab> {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        self.receive_reply(context);
        if let Some(backtrace) = &mut self.backtrace {
            backtrace.draw(area, buffer, context);
        } else if let Some(history) = &mut self.history {
            let [tab_area, chart_area] = split_bottom(area, usize::from(area.height) * 2 / 5);
            self.tab.draw(tab_area, buffer, context);
            history.draw(chart_area, buffer, context.theme);
        } else {
            self.tab.draw(area, buffer, context);
        }
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        let close_hint = KeyHint::new(Action::Back, "close");
        if self.backtrace.is_some() {
            let mut hints = vec![KeyHint::new(Action::Open, "open frame"), close_hint];
            hints.extend(list_movement_hints(context));
            hints.push(KeyHint::new(Action::EnterCommand, "command"));
            return hints;
        }
        let mut tab_hints = self.tab.list_key_hints(context);
        if context
            .get_snapshot()
            .is_some_and(|snapshot| snapshot.engine.is_computed)
        {
            tab_hints.push(KeyHint::new(Action::Backtrace, "backtrace"));
        }
        if self.history.is_none() {
            return tab_hints;
        }
        tab_hints.retain(|hint| hint.action != Action::Open);
        let mut hints = vec![
            KeyHint::new(Action::Open, "go to point"),
            close_hint,
            KeyHint::new(Action::Right, "next point"),
            KeyHint::new(Action::GoToMaximum, "max"),
        ];
        hints.extend(create_hidden_hints(&[Action::Left, Action::GoToMinimum]));
        hints.extend(tab_hints);
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        let is_tab_click = std::mem::take(&mut self.has_pending_tab_click);
        if let Some(backtrace) = &mut self.backtrace {
            if action == Action::Open {
                return Some(Effect::Inspect(backtrace.create_inspect_request()));
            }
            backtrace.list.move_selection(action);
            return get_engine_command(action, context).map(Effect::RunCommand);
        }
        if action == Action::Backtrace {
            return Some(Effect::RunCommand(Command::Backtrace(None)));
        }
        if let Some(history) = &mut self.history
            && !is_tab_click
        {
            if action == Action::Open {
                return Some(Effect::RunCommand(history.create_goto_command()));
            }
            if history.move_cursor(action) {
                return None;
            }
        }
        self.tab.handle_action(action, context)
    }

    fn handle_click(&mut self, position: Position) -> bool {
        if let Some(backtrace) = &mut self.backtrace {
            return backtrace.list.handle_click(position) == Some(RowClick::AlreadySelected);
        }
        if let Some(history) = &mut self.history
            && let Some(click) = history.handle_click(position)
        {
            return click == RowClick::AlreadySelected;
        }
        self.has_pending_tab_click = self.tab.handle_click(position);
        self.has_pending_tab_click
    }

    fn reset(&mut self) {
        *self = Self::default();
    }

    fn go_back(&mut self) -> bool {
        self.backtrace.take().is_some() || self.history.take().is_some() || self.tab.go_back()
    }

    fn submit_prompt(
        &mut self,
        kind: PromptKind,
        text: &str,
        context: &mut Context,
    ) -> Option<Effect> {
        self.tab.submit_prompt(kind, text, context)
    }

    fn reveal_link(&mut self, link: Link) {
        self.backtrace = None;
        self.tab.reveal_link(link);
    }
}
