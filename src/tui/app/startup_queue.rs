//! The debugger commands of `-c` and `--script` that have yet to finish.

use std::collections::VecDeque;

use crate::debugger::command::Command;

pub struct StartupCommand {
    /// What an error message names as the command's origin.
    pub location: String,
    /// The line that was parsed, for the prompt's history.
    pub text: String,
    pub command: Command,
}

#[derive(Default)]
pub struct StartupQueue {
    pub commands: VecDeque<StartupCommand>,
    /// The location of the command that the debugger is executing.
    pub running_location: Option<String>,
}
