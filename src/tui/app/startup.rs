//! Runs the debugger commands of `-c` and `--script`, one at a time, until one fails.

use super::startup_queue::StartupCommand;
use super::state::App;
use crate::base::error::{Error, Result, invalid};
use crate::base::text;
use crate::debugger::report::Reply;
use crate::tui::context::Effect;
use crate::tui::tabs::registry::Destination;

impl App {
    /// Opens the Engine tab, unless `commands` is empty.
    pub fn queue_startup_commands(&mut self, commands: Vec<StartupCommand>) {
        if commands.is_empty() {
            return;
        }
        self.startup_queue.commands = commands.into();
        self.select_tab(Destination::Engine.find_tab_index());
        self.get_or_start_debugger();
    }

    /// Handles the reply, if any, to an event of the debugger, and sends the next command.
    pub(super) fn advance_startup_commands(&mut self, reply: Option<Result<Reply>>) {
        let is_startup_reply = self.startup_queue.running_location.is_some();
        match reply {
            Some(Err(error)) if is_startup_reply => self.fail_startup_command(error),
            // `quit` ends the script, but the UI stays open at its result.
            Some(Ok(Reply::Quit)) if is_startup_reply => self.startup_queue.commands.clear(),
            Some(reply) => {
                self.startup_queue.running_location = None;
                self.handle_reply(reply);
            }
            None => {}
        }
        if self.context.get_engine_error().is_some() {
            self.cancel_startup_commands("the engine did not start");
        }
        while !self.context.is_engine_running() {
            self.startup_queue.running_location = None;
            let Some(next) = self.startup_queue.commands.pop_front() else {
                break;
            };
            // Only the last command's reply stays on the screen.
            self.overlay = None;
            self.status = None;
            self.startup_queue.running_location = Some(next.location);
            self.command_history.push(next.text);
            self.apply_effect(Effect::RunCommand(next.command));
        }
    }

    fn fail_startup_command(&mut self, error: Error) {
        let queue = std::mem::take(&mut self.startup_queue);
        let location = queue.running_location.unwrap_or_default();
        let mut message = format!("{location} failed: {error}");
        if !queue.commands.is_empty() {
            let skipped = text::format_count(queue.commands.len(), "later command");
            message += &format!("\nSkipped {skipped}.");
        }
        self.status = Some(Err(Error::new(error.kind(), message)));
    }

    /// Drops the commands that have not started, and shows how many they are.
    pub(super) fn cancel_startup_commands(&mut self, reason: &str) {
        let queue = std::mem::take(&mut self.startup_queue);
        if !queue.commands.is_empty() {
            let skipped = text::format_count(queue.commands.len(), "command");
            self.status = Some(Err(invalid!(
                "skipped {skipped} of -c and --script: {reason}"
            )));
        }
    }
}
