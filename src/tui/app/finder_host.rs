//! Opens the finder, routes input to it, and carries out its selection.

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEventKind};
use ratatui::layout::Position;

use super::state::App;
use crate::base::error::invalid;
use crate::tui::actions::Action;
use crate::tui::context::Effect;
use crate::tui::finder::{self, Finder, FinderResponse, Invocation, Selection};
use crate::tui::prompt::PromptKind;
use crate::tui::tabs::registry::Destination;

impl App {
    pub(super) fn open_finder(&mut self) {
        let hints = self.list_key_hints();
        let actions = finder::list_action_items(&hints, &self.context.workspace);
        self.finder = Some(Finder::new(actions, &self.context));
        self.help_window = None;
        self.prompt = None;
    }

    pub(super) fn handle_finder_input(&mut self, event: Event) {
        let Some(finder) = &mut self.finder else {
            return;
        };
        let mut response = FinderResponse::StayOpen;
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                response = finder.handle_key(key)
            }
            Event::Paste(pasted_text) => finder.paste_text(&pasted_text),
            Event::Mouse(mouse) => match mouse.kind {
                MouseEventKind::Down(MouseButton::Left) => {
                    response = finder.handle_click(Position::new(mouse.column, mouse.row))
                }
                MouseEventKind::ScrollDown => finder.move_selection(Action::Down),
                MouseEventKind::ScrollUp => finder.move_selection(Action::Up),
                _ => {}
            },
            _ => {}
        }
        if response == FinderResponse::Close {
            self.finder = None;
        }
    }

    /// Must be called in every frame, because it polls the finder's job.
    pub(super) fn update_finder(&mut self) {
        let Some(finder) = &mut self.finder else {
            return;
        };
        let Some(selection) = finder.poll_selection(&mut self.context) else {
            return;
        };
        self.finder = None;
        match selection {
            Selection::Link(link) => self.apply_effect(Effect::FollowLink(link)),
            Selection::Invocation(invocation) => self.run_invocation(invocation),
        }
        // The event loop notices a request to quit or suspend only after a message.
        self.context.jobs.request_redraw();
    }

    fn run_invocation(&mut self, invocation: Invocation) {
        match invocation {
            Invocation::SelectTab(tab_index) => self.select_tab(tab_index),
            Invocation::Action(action) => self.handle_action(action),
            Invocation::ActionInTab { action, tab_index } => {
                self.select_tab(tab_index);
                self.deferred_action = Some(action);
            }
            Invocation::Command {
                name,
                has_arguments,
            } => {
                self.select_tab(Destination::Engine.find_tab_index());
                if has_arguments {
                    self.apply_effect(Effect::OpenPrompt(PromptKind::Command, format!("{name} ")));
                } else {
                    self.submit_command(name);
                }
            }
        }
    }

    /// Must be called after the active view has been drawn, which is when it enables its actions.
    pub(super) fn run_deferred_action(&mut self) {
        let is_engine_starting =
            self.context.is_engine_running() && self.context.get_snapshot().is_none();
        let Some(action) = self.deferred_action.take_if(|_| !is_engine_starting) else {
            return;
        };
        let hints = self.list_key_hints();
        if hints.iter().any(|hint| hint.action == action) {
            self.handle_action(action);
        } else {
            let help = action.get_binding().help;
            self.status = Some(Err(invalid!("'{help}' is not available here")));
        }
        self.context.jobs.request_redraw();
    }
}
