//! `watch` and `unwatch`: manage the expressions that every report shows.

use super::arguments::Arguments;
use super::definition::Command;
use crate::base::error::{Result, ensure};
use crate::base::text::{self, quote};
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;

pub fn parse_watch(arguments: Arguments) -> Result<Command> {
    Ok(Command::Watch(arguments.parse_expression()?))
}

pub fn parse_unwatch(arguments: Arguments) -> Result<Command> {
    Ok(Command::Unwatch(
        arguments.parse_optional(Arguments::parse_expression)?,
    ))
}

pub fn add_watch(debugger: &mut Debugger, expression: String) -> Result<Reply> {
    let summary = debugger.summarize_expression(&expression)?;
    let message = format!("watching {} = {summary}", text::escape(&expression));
    debugger
        .watched_expressions
        .retain(|watched| *watched != expression);
    debugger.watched_expressions.push(expression);
    Ok(Reply::Message(message))
}

/// Removes the watch on `expression`, or all.
pub fn remove_watches(debugger: &mut Debugger, expression: Option<&str>) -> Result<Reply> {
    let watches = &mut debugger.watched_expressions;
    let previous_count = watches.len();
    if let Some(expression) = expression {
        watches.retain(|watched| watched != expression);
        ensure!(
            watches.len() < previous_count,
            "{} is not being watched",
            quote(expression)
        );
    } else {
        watches.clear();
    }
    let removed = text::format_count(previous_count - watches.len(), "name");
    Ok(Reply::Message(format!("stopped watching {removed}")))
}
