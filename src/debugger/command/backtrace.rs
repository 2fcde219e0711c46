//! `backtrace`: follows one element back to its origin.

use std::sync::Arc;

use super::arguments::Arguments;
use super::definition::{Command, Monitor};
use crate::base::error::Result;
use crate::debugger::backtrace::compute_backtrace;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;

pub fn parse_backtrace(arguments: Arguments) -> Result<Command> {
    let expression = arguments.parse_optional(Arguments::parse_expression)?;
    Ok(Command::Backtrace(expression))
}

pub fn run_backtrace(
    debugger: &Debugger,
    expression: Option<&str>,
    monitor: &Monitor,
) -> Result<Reply> {
    let backtrace = compute_backtrace(debugger, expression, monitor.progress)?;
    Ok(Reply::Backtrace(Arc::new(backtrace)))
}
