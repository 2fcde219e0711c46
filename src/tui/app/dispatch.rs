//! Routes each message to its handler.

use super::message::Message;
use super::state::App;
use crate::base::error::{Result, rejected};
use crate::debugger::report::Reply;
use crate::tui::job_control::{ProcessEvent, ProcessState, StopScope};
use crate::tui::tabs::registry::Destination;
use crate::tui::widgets::value_overlay::ValueOverlay;

impl App {
    pub fn handle_message(&mut self, message: Message) {
        match message {
            Message::Input(event) => self.handle_input(event),
            Message::InputClosed | Message::Process(ProcessEvent::Terminate) => {
                self.has_quit = true
            }
            Message::Process(ProcessEvent::Suspend) => {
                self.process_state = ProcessState::StopRequested(StopScope::Process)
            }
            Message::Process(ProcessEvent::Resume) => self.process_state = ProcessState::Continued,
            Message::Redraw => {}
            Message::Debugger { generation, event } => {
                if generation == self.generation {
                    let reply = self.get_or_start_debugger().handle_event(event);
                    self.advance_startup_commands(reply);
                }
            }
            Message::FileChanged { generation, path } => {
                if generation == self.generation {
                    self.changed_path = Some(path);
                }
            }
            Message::Reloaded(result) => self.finish_reload(result),
            Message::WriteFinished(status) => {
                self.pending_write_count -= 1;
                self.status = Some(status);
            }
        }
        if matches!(self.status, Some(Err(_))) {
            // The error of a failed write must stay on the screen.
            self.quits_after_writes = false;
        }
        if self.quits_after_writes && !self.is_writing() {
            self.has_quit = true;
        }
    }

    pub(super) fn handle_reply(&mut self, reply: Result<Reply>) {
        match reply {
            Ok(Reply::Stopped(_)) => {}
            Ok(Reply::Message(message)) => self.status = Some(Ok(message)),
            Ok(Reply::Values(inspection)) => {
                self.overlay = Some(ValueOverlay::for_values(inspection, &self.context))
            }
            Ok(Reply::Stats(inspection)) => {
                self.overlay = Some(ValueOverlay::for_statistics(inspection, &self.context))
            }
            Ok(Reply::History(history)) if history.points.is_empty() => {
                self.status = Some(Ok(history.to_text()))
            }
            Ok(Reply::History(_) | Reply::Backtrace(_)) => {
                self.select_tab(Destination::Engine.find_tab_index())
            }
            Ok(Reply::Assertion(assertion)) if assertion.has_passed => {
                self.status = Some(Ok(assertion.to_text()))
            }
            Ok(Reply::Assertion(assertion)) => {
                self.status = Some(Err(rejected!("{}", assertion.to_text())))
            }
            Ok(Reply::Quit) => self.request_quit(),
            Err(error) => self.status = Some(Err(error)),
        }
    }
}
