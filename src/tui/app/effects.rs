//! Carries out the effects that views return.

use std::thread;

use super::help::HelpWindow;
use super::message::Message;
use super::state::App;
use crate::base::text;
use crate::debugger::command::Command;
use crate::tui::context::{Effect, Link};
use crate::tui::prompt::Prompt;
use crate::tui::tabs::registry::Destination;
use crate::tui::widgets::value_overlay::ValueOverlay;

impl App {
    pub(super) fn apply_effect(&mut self, effect: Effect) {
        match effect {
            Effect::ShowStatus(status) => self.status = Some(status),
            Effect::CopyToClipboard(copied_text) => {
                self.status = Some(Ok(format!("copied {}", text::escape(&copied_text))));
                self.clipboard_text = Some(copied_text);
            }
            Effect::OpenPrompt(kind, initial_text) => {
                self.prompt = Some(Prompt::new(kind, initial_text))
            }
            Effect::FollowLink(link) => self.follow_link(link),
            Effect::RunCommand(Command::Help) => {
                self.help_window = Some(HelpWindow::for_commands())
            }
            Effect::RunCommand(command) => self.get_or_start_debugger().send_command(command),
            Effect::Inspect(request) => {
                self.overlay = Some(ValueOverlay::new(request, &self.context))
            }
            Effect::Reopen(options) => self.start_reload(*options, None),
            Effect::ReopenInEngine(options) => {
                self.start_reload(*options, Some(Destination::Engine))
            }
            Effect::StartWrite(write) => {
                let sender = self.sender.clone();
                self.pending_write_count += 1;
                self.status = Some(Ok("working…".into()));
                thread::spawn(move || {
                    let _ = sender.send(Message::WriteFinished(write()));
                });
            }
        }
    }

    fn follow_link(&mut self, link: Link) {
        let tab_index = Destination::from_link(link).find_tab_index();
        if tab_index != self.active_tab_index {
            self.tab_history.push(self.active_tab_index);
        }
        self.active_tab_index = tab_index;
        self.overlay = None;
        self.tabs[tab_index].reveal_link(link);
    }
}
