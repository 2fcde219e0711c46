//! The messages that other threads send to the UI thread.

use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::Event;

use crate::base::error::Result;
use crate::tui::debugger_client::DebuggerEvent;
use crate::tui::file_watcher::WatchList;
use crate::tui::job_control::ProcessEvent;
use crate::tui::tabs::registry::Destination;
use crate::workspace::Workspace;

pub struct LoadedWorkspace {
    pub workspace: Arc<Workspace>,
    pub watch_list: WatchList,
    /// `None` stays on the active tab.
    pub destination: Option<Destination>,
}

/// A `generation` identifies the workspace that the message is about.
pub enum Message {
    Input(Event),
    InputClosed,
    Process(ProcessEvent),
    Redraw,
    Debugger {
        generation: u64,
        event: DebuggerEvent,
    },
    FileChanged {
        generation: u64,
        path: PathBuf,
    },
    Reloaded(Result<LoadedWorkspace>),
    /// With the status message of an `Effect::StartWrite`.
    WriteFinished(Result<String>),
}
