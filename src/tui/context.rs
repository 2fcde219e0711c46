//! The interface between the app and its views: the `View` trait, the `Context` that a view reads,
//! and the `Effect`s that it returns.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::actions::{Action, KeyHint};
use super::debugger_client::{DebuggerClient, Snapshot};
use super::finding_index::FindingIndex;
use super::jobs::Jobs;
use super::prompt::PromptKind;
use super::serial_numbers::SerialNumbers;
use super::theme::Theme;
use crate::base::error::{Error, Result};
use crate::base::ids::{EntryId, OpId, StreamId};
use crate::debugger::command::Command;
use crate::engine::EngineSettings;
use crate::engine::inspect::InspectionTarget;
use crate::services::tensor_summaries::TensorSummaries;
use crate::tensor::Tensor;
use crate::workspace::{Workspace, WorkspaceOptions};

/// The state that all views share.
pub struct Context {
    pub workspace: Arc<Workspace>,
    pub settings: EngineSettings,
    pub theme: Theme,
    pub jobs: Jobs,
    pub finding_index: Arc<FindingIndex>,
    /// Filled while a view calls [`Context::poll_tensor_summaries`].
    pub tensor_summaries: Arc<TensorSummaries>,
    /// `None` until a view first needs the engine.
    pub debugger: Option<DebuggerClient>,
    /// Numbers the snapshots and the fixed tensors.
    pub serial_numbers: SerialNumbers,
}

impl Context {
    /// Returns the summaries, and keeps computing the pending ones until the next frame.
    pub fn poll_tensor_summaries(&mut self) -> Arc<TensorSummaries> {
        let summaries = self.tensor_summaries.clone();
        let workspace = self.workspace.clone();
        self.jobs.poll((), move |progress| {
            summaries.compute_pending(&workspace.bundle, progress)
        });
        self.tensor_summaries.clone()
    }

    /// Returns the debugger's latest snapshot, or `None` if the engine has not started.
    pub fn get_snapshot(&self) -> Option<&Arc<Snapshot>> {
        self.debugger.as_ref()?.snapshot()
    }

    /// Returns the error that prevented the engine from starting.
    pub fn get_engine_error(&self) -> Option<&Error> {
        self.debugger.as_ref()?.start_error()
    }

    pub fn is_engine_running(&self) -> bool {
        self.debugger
            .as_ref()
            .is_some_and(DebuggerClient::is_running)
    }
}

/// An item that one tab refers to and another tab displays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Stream(StreamId),
    Entry(EntryId),
    Op(OpId),
    /// `iteration` is `None` for a checkpoint whose directory is not numbered.
    Checkpoint {
        iteration: Option<u64>,
    },
    /// The engine's step that transfers the stream.
    Transfer(StreamId),
    /// The checkpoints of the run, as a whole.
    Checkpoints,
}

/// How the tensor viewer displays values.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ViewerMode {
    #[default]
    Grid,
    HeatMap,
}

/// Values that do not change when the engine steps.
pub struct FixedTensor {
    pub name: String,
    pub tensor: Tensor,
    /// Shown at the right of the pane's border.
    pub note: String,
    /// The flat index at which the cursor starts.
    pub cursor_index: Option<usize>,
    pub mode: ViewerMode,
}

/// The values to open in the full-screen viewer.
pub enum InspectRequest {
    /// A stream or tensor of the engine, which is updated after every step.
    Live {
        target: InspectionTarget,
        /// The flat index at which the cursor starts.
        cursor_index: Option<usize>,
    },
    Fixed(FixedTensor),
}

/// A request from a view to the app.
pub enum Effect {
    /// Shows a message or an error until the next key press.
    ShowStatus(Result<String>),
    CopyToClipboard(String),
    /// Opens a prompt with an initial text. The result goes to [`View::submit_prompt`].
    OpenPrompt(PromptKind, String),
    FollowLink(Link),
    RunCommand(Command),
    Inspect(InspectRequest),
    /// Opens the workspace again with other options.
    Reopen(Box<WorkspaceOptions>),
    /// As `Reopen`, and then switches to the tab that shows the engine.
    ReopenInEngine(Box<WorkspaceOptions>),
    /// Writes files on a thread that navigation does not cancel. Its result becomes the status.
    StartWrite(Box<dyn FnOnce() -> Result<String> + Send>),
}

/// A tab, a part of a tab, or an overlay.
pub trait View {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context);

    /// Lists the actions that are enabled now, the most useful first.
    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint>;

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect>;

    /// Returns whether the click triggers `Action::Open`, as a click on the selected row does.
    fn handle_click(&mut self, position: Position) -> bool;

    /// Drops all state that refers to the previous workspace, after a reload.
    fn reset(&mut self);

    /// Handles `Action::Back`. Returns `false` if the view has nothing to close or clear.
    fn go_back(&mut self) -> bool {
        false
    }

    /// Receives the text of a prompt that this view opened. A filter is submitted at every edit.
    fn submit_prompt(
        &mut self,
        _kind: PromptKind,
        _text: &str,
        _context: &mut Context,
    ) -> Option<Effect> {
        None
    }

    /// Selects the item that `link` refers to.
    fn reveal_link(&mut self, _link: Link) {}
}
