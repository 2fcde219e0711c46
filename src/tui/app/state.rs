//! The app's state, and the operations on it that several handlers share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use ratatui::layout::Rect;

use super::help::HelpWindow;
use super::message::Message;
use super::startup_queue::StartupQueue;
use crate::base::error::Result;
use crate::debugger::command::Command;
use crate::debugger::reference::ComparisonOptions;
use crate::engine::EngineSettings;
use crate::services::tensor_summaries::TensorSummaries;
use crate::tui::actions::{Action, KeyHint};
use crate::tui::context::{Context, View};
use crate::tui::debugger_client::{DebuggerClient, DebuggerOptions};
use crate::tui::file_watcher::{FileWatcher, WatchList};
use crate::tui::finder::Finder;
use crate::tui::job_control::ProcessState;
use crate::tui::jobs::Jobs;
use crate::tui::prompt::Prompt;
use crate::tui::serial_numbers::SerialNumbers;
use crate::tui::tabs::registry::{Destination, TABS};
use crate::tui::theme::Theme;
use crate::tui::widgets::value_overlay::ValueOverlay;
use crate::workspace::Workspace;

/// A clickable part of the header or the footer.
pub struct Button {
    pub area: Rect,
    /// The key that a click presses.
    pub key_name: &'static str,
}

pub struct App {
    pub context: Context,
    pub prompt: Option<Prompt>,
    /// Text that the event loop has yet to send to the terminal's clipboard.
    pub clipboard_text: Option<String>,
    pub process_state: ProcessState,
    pub has_quit: bool,

    /// Set if the app shows a single view, without the finder, the checks and the debugger.
    pub(super) standalone_title: Option<String>,
    /// One view for each element of `TABS`, or the single view.
    pub(super) tabs: Vec<Box<dyn View>>,
    pub(super) active_tab_index: usize,
    /// The indices of the tabs from which links were followed.
    pub(super) tab_history: Vec<usize>,
    /// Replaces the active tab on the screen.
    pub(super) overlay: Option<ValueOverlay>,
    pub(super) help_window: Option<HelpWindow>,
    /// Receives all input while it is open.
    pub(super) finder: Option<Finder>,
    /// An action from the finder, which runs once its tab has been drawn.
    pub(super) deferred_action: Option<Action>,
    pub(super) startup_queue: StartupQueue,
    /// Shown until the next key press.
    pub(super) status: Option<Result<String>>,
    pub(super) buttons: Vec<Button>,
    pub(super) command_history: Vec<String>,

    /// Whether the UI quits as soon as its exports and saves have succeeded.
    pub(super) quits_after_writes: bool,
    pub(super) pending_write_count: usize,

    pub(super) is_reloading: bool,
    /// Incremented by each reload, so that messages about a previous workspace are ignored.
    pub(super) generation: u64,
    pub(super) file_watcher: Option<FileWatcher>,
    /// A file that has changed on disk since the workspace was opened.
    pub(super) changed_path: Option<PathBuf>,
    /// Restores the previous debugger's breakpoints and watches in the next one.
    pub(super) setup_commands: Vec<Command>,
    comparison_options: ComparisonOptions,
    pub(super) sender: Sender<Message>,
}

impl App {
    pub fn new(
        workspace: Arc<Workspace>,
        settings: EngineSettings,
        comparison_options: ComparisonOptions,
        theme: Theme,
        sender: Sender<Message>,
    ) -> Self {
        let active_tab_index = Destination::from_workspace(&workspace).find_tab_index();
        let watch_list = WatchList::from_workspace(&workspace);
        let redraw_sender = sender.clone();
        let jobs = Jobs::new(move || {
            let _ = redraw_sender.send(Message::Redraw);
        });
        let context = Context {
            tensor_summaries: Arc::new(TensorSummaries::new(&workspace.bundle)),
            workspace,
            settings,
            theme,
            jobs,
            finding_index: Arc::default(),
            debugger: None,
            serial_numbers: SerialNumbers::default(),
        };
        let mut app = Self {
            context,
            prompt: None,
            clipboard_text: None,
            process_state: ProcessState::Running,
            has_quit: false,
            standalone_title: None,
            tabs: TABS.iter().map(|tab| (tab.create_view)()).collect(),
            active_tab_index,
            tab_history: Vec::new(),
            overlay: None,
            help_window: None,
            finder: None,
            deferred_action: None,
            startup_queue: StartupQueue::default(),
            status: None,
            buttons: Vec::new(),
            command_history: Vec::new(),
            quits_after_writes: false,
            pending_write_count: 0,
            is_reloading: false,
            generation: 0,
            file_watcher: None,
            changed_path: None,
            setup_commands: Vec::new(),
            comparison_options,
            sender,
        };
        app.watch_files(watch_list);
        app
    }

    /// Creates an app that shows only `view`, which reloads its own files.
    pub fn from_view(
        view: Box<dyn View>,
        title: String,
        workspace: Arc<Workspace>,
        theme: Theme,
        sender: Sender<Message>,
    ) -> Self {
        let settings = EngineSettings::default();
        Self {
            standalone_title: Some(title),
            tabs: vec![view],
            active_tab_index: 0,
            file_watcher: None,
            ..Self::new(
                workspace,
                settings,
                ComparisonOptions::default(),
                theme,
                sender,
            )
        }
    }

    /// Lists the actions that the footer always shows.
    pub(super) fn list_permanent_actions(&self) -> &'static [Action] {
        match self.standalone_title {
            Some(_) => &[Action::Help, Action::Quit],
            None => &[Action::Find, Action::Help, Action::Quit],
        }
    }

    pub fn is_busy(&self) -> bool {
        self.is_reloading || self.context.jobs.is_busy() || self.context.is_engine_running()
    }

    pub(super) fn is_writing(&self) -> bool {
        let debugger = self.context.debugger.as_ref();
        self.pending_write_count > 0 || debugger.is_some_and(DebuggerClient::is_saving)
    }

    /// Returns the view that receives the keys, and the context to call it with.
    pub(super) fn get_active_view(&mut self) -> (&mut dyn View, &mut Context) {
        let view: &mut dyn View = match &mut self.overlay {
            Some(overlay) => overlay,
            None => self.tabs[self.active_tab_index].as_mut(),
        };
        (view, &mut self.context)
    }

    /// Lists the active view's hints, and that of `Action::Back` if the app handles it.
    pub(super) fn list_key_hints(&mut self) -> Vec<KeyHint> {
        let (view, context) = self.get_active_view();
        let mut hints = view.list_key_hints(context);
        if self.context.is_engine_running() {
            hints.insert(0, KeyHint::new(Action::Back, "interrupt"));
        } else if self.overlay.is_some() || !self.tab_history.is_empty() {
            hints.push(KeyHint::new(Action::Back, "back"));
        }
        hints
    }

    pub(super) fn get_or_start_debugger(&mut self) -> &mut DebuggerClient {
        let context = &mut self.context;
        context.debugger.get_or_insert_with(|| {
            let options = DebuggerOptions {
                workspace: context.workspace.clone(),
                settings: context.settings.clone(),
                comparison_options: self.comparison_options,
                setup_commands: std::mem::take(&mut self.setup_commands),
            };
            let sender = self.sender.clone();
            let generation = self.generation;
            DebuggerClient::start(options, context.serial_numbers.clone(), move |event| {
                let _ = sender.send(Message::Debugger { generation, event });
            })
        })
    }

    /// Replaces the previous file watcher.
    pub(super) fn watch_files(&mut self, watch_list: WatchList) {
        let sender = self.sender.clone();
        let generation = self.generation;
        self.changed_path = None;
        self.file_watcher = Some(FileWatcher::start(watch_list, move |path| {
            let _ = sender.send(Message::FileChanged { generation, path });
        }));
    }

    /// The first request waits for pending exports and saves; a second request abandons them.
    pub(super) fn request_quit(&mut self) {
        if self.is_writing() && !self.quits_after_writes {
            let message = "quitting when the write finishes; q again cancels the write";
            self.quits_after_writes = true;
            self.status = Some(Ok(message.into()));
        } else {
            self.has_quit = true;
        }
    }
}
