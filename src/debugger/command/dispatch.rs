//! Executes a parsed command.

use super::definition::{Command, Monitor};
use super::{
    backtrace, breakpoints, goto, inspection, iterations, motion, reverse, save, table, undo, watch,
};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;

impl Debugger {
    /// A long move calls `on_update` periodically, and ends early when `progress` is cancelled.
    pub fn execute_command(
        &mut self,
        command: Command,
        progress: &Progress,
        on_update: &mut (dyn FnMut(&Self) + Send),
    ) -> Result<Reply> {
        let engine = self.engine.clone();
        engine.run_in_pool(|| {
            dispatch_command(
                self,
                command,
                &mut Monitor {
                    progress,
                    on_update,
                },
            )
        })
    }
}

fn dispatch_command(
    debugger: &mut Debugger,
    command: Command,
    monitor: &mut Monitor,
) -> Result<Reply> {
    match command {
        Command::Move(unit, count) => motion::run_units(debugger, unit, count, monitor),
        Command::Back(count) => undo::undo_commands(debugger, count),
        Command::Rewind(count) => undo::rewind_steps(debugger, count),
        Command::Restart => undo::restart_run(debugger),
        Command::ReverseContinue => reverse::continue_backward(debugger, monitor),
        Command::Goto(target) => goto::go_to(debugger, target, monitor),
        Command::Break(Some(trigger)) => breakpoints::add_breakpoint(debugger, trigger),
        Command::Break(None) => Ok(breakpoints::list_breakpoints(debugger)),
        Command::Delete(number) => breakpoints::delete_breakpoints(debugger, number),
        Command::Backtrace(expression) => {
            backtrace::run_backtrace(debugger, expression.as_deref(), monitor)
        }
        Command::Watch(expression) => watch::add_watch(debugger, expression),
        Command::Unwatch(expression) => watch::remove_watches(debugger, expression.as_deref()),
        Command::Replica(replica) => inspection::select_replica(debugger, replica),
        Command::Iterations(count) => iterations::extend_run(debugger, count),
        Command::Save(options) => save::save_checkpoint(debugger, &options),
        Command::Help => Ok(Reply::Message(table::format_help())),
        Command::Operation(operation) => operation.execute(debugger, monitor),
    }
}
