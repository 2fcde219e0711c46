//! `goto`: moves to the end of an iteration or a batch, in either direction.

use super::arguments::Arguments;
use super::definition::{Command, GotoTarget, Monitor};
use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::debugger::history::{self, Destination};
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;
use crate::debugger::stop::{Stop, StopReason};
use crate::engine::task_sequence::Cursor;

pub fn parse_goto(arguments: Arguments) -> Result<Command> {
    let parse_part = |text| Arguments {
        text: str::trim(text),
        ..arguments
    };
    let target = match arguments.text.split_once(':') {
        Some((iteration, batch)) => GotoTarget::Batch {
            iteration: parse_part(iteration).parse_number()?,
            batch: parse_part(batch).parse_number()?,
        },
        None => GotoTarget::Iteration(arguments.parse_number()?),
    };
    Ok(Command::Goto(target))
}

fn check_iteration(debugger: &Debugger, iteration: u64) -> Result<()> {
    let iteration_count = debugger.state.iteration_count;
    ensure!(
        iteration < iteration_count,
        "there is no iteration {iteration}: the run has {}, numbered from 0. `iterations {}` \
         extends it",
        text::format_count(iteration_count, "iteration"),
        iteration.saturating_add(1)
    );
    Ok(())
}

/// Returns a cursor that is after every step of `target`, and not after any later step.
fn find_end_cursor(debugger: &Debugger, target: GotoTarget) -> Result<Cursor> {
    let tasks = &debugger.engine.tasks;
    match target {
        GotoTarget::Iteration(iteration) => {
            check_iteration(debugger, iteration)?;
            Ok(tasks.get_iteration_end(iteration))
        }
        GotoTarget::Batch { iteration, batch } => {
            check_iteration(debugger, iteration)?;
            ensure!(
                batch < tasks.batch_count,
                "there is no batch {batch}: an iteration has {}, numbered from 0",
                tasks.batch_count
            );
            Ok(tasks.find_batch_end(iteration, batch))
        }
        GotoTarget::Cursor(cursor) => Ok(cursor),
    }
}

pub fn go_to(debugger: &mut Debugger, target: GotoTarget, monitor: &mut Monitor) -> Result<Reply> {
    let cursor = find_end_cursor(debugger, target)?;
    let start_cursor = debugger.state.cursor;
    debugger.start_move();
    let is_complete = debugger.move_to(Destination::Cursor(cursor), &mut |debugger| {
        // Ending a backward move early would discard edits that precede the destination.
        if debugger.state.cursor <= start_cursor {
            return false;
        }
        if history::is_poll_due(&debugger.engine, &debugger.state) {
            (monitor.on_update)(debugger);
        }
        monitor.progress.check_cancelled().is_err()
    })?;
    let mut stop = Stop {
        is_interrupted: !is_complete,
        ..Stop::default()
    };
    if debugger.state.is_finished() {
        stop.reason = StopReason::Finished;
    }
    Ok(debugger.finish_move(stop))
}
