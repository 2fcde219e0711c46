//! Translates keys, clicks and pasted text into edits of the prompt and into actions.

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

use super::help::HelpWindow;
use super::state::App;
use crate::debugger::command;
use crate::tui::actions::{self, Action};
use crate::tui::context::Effect;
use crate::tui::job_control::{ProcessState, StopScope};
use crate::tui::prompt::{Prompt, PromptKind};

const ROWS_PER_WHEEL_STEP: usize = 3;

fn is_suspend_key(key: KeyEvent) -> bool {
    let action = actions::find_action(&actions::format_key(key), &[]);
    key.kind != KeyEventKind::Release && action == Some(Action::Suspend)
}

impl App {
    pub(super) fn handle_input(&mut self, event: Event) {
        match event {
            // Suspension preserves the finder, the prompt, the help window and the status.
            Event::Key(key) if is_suspend_key(key) => self.handle_action(Action::Suspend),
            _ if self.finder.is_some() => self.handle_finder_input(event),
            Event::Key(key) if key.kind != KeyEventKind::Release => self.handle_key(key),
            Event::Mouse(mouse) => self.handle_mouse(mouse),
            Event::Paste(pasted_text) => {
                if let Some(prompt) = &mut self.prompt {
                    prompt.paste_text(&pasted_text);
                    self.update_filter();
                }
            }
            _ => {}
        }
    }

    fn handle_key(&mut self, key: KeyEvent) {
        let key_name = actions::format_key(key);
        self.status = None;
        match self.prompt.take() {
            Some(prompt) if !matches!(key_name.as_str(), "ctrl-c" | "ctrl-p") => {
                self.handle_prompt_key(prompt, key)
            }
            _ => self.press_key(&key_name),
        }
    }

    /// Puts `prompt` back into `self`, unless `key` closes it.
    fn handle_prompt_key(&mut self, mut prompt: Prompt, key: KeyEvent) {
        let is_filter = prompt.kind == PromptKind::Filter;
        match key.code {
            KeyCode::Esc if is_filter => self.submit_prompt(PromptKind::Filter, ""),
            KeyCode::Esc => {}
            // A filter was already submitted at each edit.
            KeyCode::Enter if is_filter => {}
            KeyCode::Enter => self.submit_prompt(prompt.kind, prompt.input.value().trim()),
            KeyCode::Backspace if prompt.input.value().is_empty() => {}
            KeyCode::Up | KeyCode::Down if is_filter => {
                self.press_key(&actions::format_key(key));
                self.prompt = Some(prompt);
            }
            _ => {
                let engine = self
                    .context
                    .get_snapshot()
                    .map(|snapshot| &*snapshot.engine);
                prompt.handle_key(key, &self.command_history, engine);
                self.prompt = Some(prompt);
                self.update_filter();
            }
        }
    }

    fn update_filter(&mut self) {
        if let Some(prompt) = &self.prompt
            && prompt.kind == PromptKind::Filter
        {
            let query = prompt.input.value().to_owned();
            self.submit_prompt(PromptKind::Filter, &query);
        }
    }

    fn submit_prompt(&mut self, kind: PromptKind, text: &str) {
        if kind == PromptKind::Command {
            return self.submit_command(text);
        }
        let (view, context) = self.get_active_view();
        if let Some(effect) = view.submit_prompt(kind, text, context) {
            self.apply_effect(effect);
        }
    }

    pub(super) fn submit_command(&mut self, line: &str) {
        let is_repeated = self.command_history.last().is_some_and(|last| last == line);
        if !line.is_empty() && !is_repeated {
            self.command_history.push(line.to_owned());
        }
        match command::parse_command(line) {
            Ok(Some(command)) => self.apply_effect(Effect::RunCommand(command)),
            Ok(None) => {}
            Err(error) => self.status = Some(Err(error)),
        }
    }

    fn handle_mouse(&mut self, mouse: MouseEvent) {
        let key_name = match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => {
                return self.handle_click(Position::new(mouse.column, mouse.row));
            }
            MouseEventKind::ScrollDown => "↓",
            MouseEventKind::ScrollUp => "↑",
            _ => return,
        };
        for _ in 0..ROWS_PER_WHEEL_STEP {
            self.press_key(key_name);
        }
    }

    fn handle_click(&mut self, position: Position) {
        self.status = None;
        let button = self
            .buttons
            .iter()
            .find(|button| button.area.contains(position));
        if let Some(button) = button {
            self.press_key(button.key_name);
        } else if self.help_window.is_some() {
            self.help_window = None;
        } else {
            let (view, _) = self.get_active_view();
            if view.handle_click(position) {
                self.press_key("enter");
            }
        }
    }

    fn press_key(&mut self, key_name: &str) {
        let Some(action) = actions::find_action(key_name, &self.list_key_hints()) else {
            return;
        };
        if action == Action::SelectTab {
            let mut tab_keys = actions::TAB_KEYS.iter().take(self.tabs.len());
            if let Some(tab_index) = tab_keys.position(|&key| key == key_name) {
                self.select_tab(tab_index);
            }
            return;
        }
        // The help window consumes every other action, and closes unless the action scrolls it.
        if let Some(mut help_window) = self.help_window.take()
            && !matches!(action, Action::Quit | Action::Find)
        {
            if action.is_vertical_movement() {
                help_window.scroll(action);
                self.help_window = Some(help_window);
            }
            return;
        }
        self.handle_action(action);
    }

    pub(super) fn select_tab(&mut self, tab_index: usize) {
        self.active_tab_index = tab_index;
        self.help_window = None;
        self.overlay = None;
        self.prompt = None;
        self.deferred_action = None;
        self.tab_history.clear();
    }

    pub(super) fn handle_action(&mut self, action: Action) {
        let tab_count = self.tabs.len();
        match action {
            Action::NextTab => self.select_tab((self.active_tab_index + 1) % tab_count),
            Action::PreviousTab => {
                self.select_tab((self.active_tab_index + tab_count - 1) % tab_count)
            }
            Action::Quit => self.request_quit(),
            Action::Suspend if cfg!(unix) => {
                self.process_state = ProcessState::StopRequested(StopScope::ProcessGroup)
            }
            Action::Find if self.standalone_title.is_some() => {}
            Action::Reload if self.standalone_title.is_some() => self.get_active_view().0.reset(),
            Action::Help if self.standalone_title.is_some() => {
                self.help_window = Some(HelpWindow::for_comparison())
            }
            Action::Find => self.open_finder(),
            Action::Help => self.help_window = Some(HelpWindow::for_keys()),
            Action::Reload => self.start_reload(self.context.workspace.options.clone(), None),
            Action::EnterCommand => {
                self.prompt = Some(Prompt::new(PromptKind::Command, String::new()))
            }
            Action::Back if self.context.is_engine_running() => {
                self.get_or_start_debugger().interrupt_commands();
                self.cancel_startup_commands("interrupted");
            }
            Action::Back => self.go_back(),
            _ => {
                let (view, context) = self.get_active_view();
                if let Some(effect) = view.handle_action(action, context) {
                    self.apply_effect(effect);
                }
            }
        }
    }

    fn go_back(&mut self) {
        let (view, _) = self.get_active_view();
        if view.go_back() {
            return;
        }
        if self.overlay.is_some() {
            self.overlay = None;
        } else if let Some(tab_index) = self.tab_history.pop() {
            self.active_tab_index = tab_index;
        }
    }
}
