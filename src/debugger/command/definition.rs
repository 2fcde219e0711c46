//! The types of a parsed command.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::ids::ReplicaId;
use crate::base::progress::Progress;
use crate::debugger::breakpoint::Trigger;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;
use crate::engine::task_sequence::Cursor;

/// The distance of one move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepUnit {
    Program,
    Transfer,
    Op,
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GotoTarget {
    /// The end of this iteration.
    Iteration(u64),
    /// The end of this batch.
    Batch { iteration: u64, batch: usize },
    /// The point just before the step at this cursor.
    Cursor(Cursor),
}

/// Connects a long-running command to its caller.
pub struct Monitor<'a> {
    /// The command ends early when this is cancelled.
    pub progress: &'a Progress,
    /// Called periodically, so that a UI can show the intermediate state.
    pub on_update: &'a mut dyn FnMut(&Debugger),
}

/// The parsed arguments of a command, and its effect.
pub trait Operation: Debug + Send + Sync {
    fn execute(&self, debugger: &mut Debugger, monitor: &mut Monitor) -> Result<Reply>;
}

/// A command has a variant only if the UI creates or recognizes it. Others are an [`Operation`].
#[derive(Clone, Debug)]
pub enum Command {
    /// Runs this many units.
    Move(StepUnit, u64),
    ReverseContinue,
    Goto(GotoTarget),
    Back(u64),
    Rewind(u64),
    Restart,
    /// Adds a breakpoint, or lists them.
    Break(Option<Trigger>),
    /// Deletes the breakpoint with this number, or all.
    Delete(Option<usize>),
    /// Traces `NAME[INDEX]`, or the current stop.
    Backtrace(Option<String>),
    Watch(String),
    Unwatch(Option<String>),
    Replica(ReplicaId),
    Iterations(u64),
    Save(SaveOptions),
    Help,
    Operation(Arc<dyn Operation>),
}

impl Command {
    pub(super) fn from_operation(operation: impl Operation + 'static) -> Self {
        Self::Operation(Arc::new(operation))
    }
}

#[derive(Clone, Debug)]
pub struct SaveOptions {
    pub directory: PathBuf,
    pub force: bool,
}
