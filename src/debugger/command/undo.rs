//! `back`, `rewind` and `restart`: return to an earlier state.

use super::arguments::Arguments;
use super::definition::Command;
use crate::base::error::Result;
use crate::debugger::history::{Destination, HistoryPosition};
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;
use crate::debugger::stop::Stop;

pub fn parse_back(arguments: Arguments) -> Result<Command> {
    Ok(Command::Back(arguments.parse_count()?))
}

pub fn parse_rewind(arguments: Arguments) -> Result<Command> {
    Ok(Command::Rewind(arguments.parse_count()?))
}

pub fn parse_restart(arguments: Arguments) -> Result<Command> {
    arguments.require_empty()?;
    Ok(Command::Restart)
}

/// Undoes the last `count` moves and edits, or all if there are fewer.
pub fn undo_commands(debugger: &mut Debugger, count: u64) -> Result<Reply> {
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    let retained_count = debugger.undo_stack.len().saturating_sub(count);
    if let Some(undo_point) = debugger.undo_stack.get(retained_count).cloned() {
        debugger.restore_undo_point(undo_point)?;
        debugger.undo_stack.truncate(retained_count);
    }
    Ok(Reply::Stopped(Box::new(debugger.create_report())))
}

pub fn rewind_steps(debugger: &mut Debugger, count: u64) -> Result<Reply> {
    let step_count = debugger.state.step_count.saturating_sub(count);
    let position = debugger.history.find_position(step_count);
    return_to(debugger, position)
}

/// Discards all moves and edits, but keeps the run's length.
pub fn restart_run(debugger: &mut Debugger) -> Result<Reply> {
    debugger.undo_stack.clear();
    let position = debugger.history.find_first_position(0);
    return_to(debugger, position)
}

/// Moves to `position`, and discards the undo points at or after it.
fn return_to(debugger: &mut Debugger, position: HistoryPosition) -> Result<Reply> {
    debugger.move_to(Destination::Position(position), &mut |_| false)?;
    let undo_stack = &mut debugger.undo_stack;
    let last_retained = undo_stack
        .iter()
        .rposition(|point| point.position < position);
    undo_stack.truncate(last_retained.map_or(0, |index| index + 1));
    Ok(debugger.finish_move(Stop::default()))
}
