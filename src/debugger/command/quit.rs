//! `quit`: ends the debugger.

use super::arguments::Arguments;
use super::definition::{Command, Monitor, Operation};
use crate::base::error::Result;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;

#[derive(Debug)]
struct Quit;

pub fn parse_quit(arguments: Arguments) -> Result<Command> {
    arguments.require_empty()?;
    Ok(Command::from_operation(Quit))
}

impl Operation for Quit {
    fn execute(&self, _: &mut Debugger, _: &mut Monitor) -> Result<Reply> {
        Ok(Reply::Quit)
    }
}
