//! The input line at the bottom of the screen, with its history and tab completion.

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

use super::completion::{self, Completions};
use crate::base::text;
use crate::engine::Engine;

const MAX_CHOICES: usize = 200;
const MAX_PASTED_CHARACTERS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PromptKind {
    Filter,
    Find,
    Command,
    GoToIndex,
    Export,
    Compare,
}

impl PromptKind {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Filter => "/",
            Self::Find => "> ",
            Self::Command => ":",
            Self::GoToIndex => "go to index: ",
            Self::Export => "export to: ",
            Self::Compare => "compare with: ",
        }
    }

    pub fn get_hint(self) -> &'static str {
        match self {
            Self::Filter => "fuzzy; a second / starts a regex",
            Self::Find => "fuzzy; / starts a regex",
            Self::Command => "tab completes; help lists the commands",
            Self::GoToIndex => "such as 3,120, or one flat index",
            Self::Export => ".npy .npz .json .safetensors .bin",
            Self::Compare => "a file, a bundle or a checkpoint; tab completes",
        }
    }
}

/// An ambiguous completion, whose choices the tab key cycles through.
struct CompletionCycle {
    completions: Completions,
    selected_index: Option<usize>,
}

impl CompletionCycle {
    /// Returns the line with the next choice.
    fn select_next(&mut self) -> String {
        let Completions { prefix, choices } = &self.completions;
        let index = match self.selected_index {
            Some(index) => (index + 1) % choices.len(),
            None => 0,
        };
        self.selected_index = Some(index);
        format!("{prefix}{}", choices[index])
    }
}

pub struct Prompt {
    pub kind: PromptKind,
    pub input: Input,
    completion_cycle: Option<CompletionCycle>,
    /// The distance of the recalled line from the end of the history; 0 for a new line.
    history_offset: usize,
}

impl Prompt {
    pub fn new(kind: PromptKind, initial_text: String) -> Self {
        Self {
            kind,
            input: Input::new(initial_text),
            completion_cycle: None,
            history_offset: 0,
        }
    }

    /// Returns the choices of an ambiguous completion, from the selected one on.
    pub fn get_remaining_choices(&self) -> Option<&[String]> {
        let cycle = self.completion_cycle.as_ref()?;
        Some(&cycle.completions.choices[cycle.selected_index.unwrap_or(0)..])
    }

    pub fn handle_key(&mut self, key: KeyEvent, history: &[String], engine: Option<&Engine>) {
        let has_history = self.kind == PromptKind::Command;
        match key.code {
            KeyCode::Tab => return self.complete_word(engine),
            KeyCode::Up if has_history => self.recall_line(history, self.history_offset + 1),
            KeyCode::Down if has_history => {
                self.recall_line(history, self.history_offset.saturating_sub(1))
            }
            _ => {
                self.input.handle_event(&Event::Key(key));
            }
        }
        self.completion_cycle = None;
    }

    pub fn paste_text(&mut self, pasted_text: &str) {
        let characters = pasted_text
            .chars()
            .filter(|&character| !text::is_terminal_control(character));
        for character in characters.take(MAX_PASTED_CHARACTERS) {
            self.input.handle(InputRequest::InsertChar(character));
        }
    }

    fn recall_line(&mut self, history: &[String], offset: usize) {
        self.history_offset = offset.min(history.len());
        let line = history.get(history.len() - self.history_offset);
        self.input = Input::new(line.cloned().unwrap_or_default());
    }

    /// The first call completes as far as all choices agree, and later calls cycle through them.
    fn complete_word(&mut self, engine: Option<&Engine>) {
        if let Some(cycle) = &mut self.completion_cycle {
            self.input = Input::new(cycle.select_next());
            return;
        }
        let line = self.input.value();
        let mut completions = match self.kind {
            PromptKind::Command => completion::complete_command(line, engine),
            PromptKind::Export | PromptKind::Compare => completion::complete_path(line),
            PromptKind::Filter | PromptKind::Find | PromptKind::GoToIndex => return,
        };
        let Some(common_start) = completions.find_common_start() else {
            return;
        };
        let mut completed_line = format!("{}{common_start}", completions.prefix);
        if self.kind == PromptKind::Command && completions.expects_argument() {
            completed_line.push(' ');
        }
        self.input = Input::new(completed_line);
        if completions.choices.len() > 1 {
            completions.choices.truncate(MAX_CHOICES);
            self.completion_cycle = Some(CompletionCycle {
                completions,
                selected_index: None,
            });
        }
    }
}
