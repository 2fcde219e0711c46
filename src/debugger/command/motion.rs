//! `step`, `transfer`, `op` and `continue`: run forward.

use super::arguments::Arguments;
use super::definition::{Command, Monitor, StepUnit};
use crate::base::error::Result;
use crate::debugger::history;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;
use crate::debugger::stop::{Stop, StopReason};
use crate::engine::state::Event;
use crate::engine::task_sequence::Task;

pub fn parse_step(arguments: Arguments) -> Result<Command> {
    Ok(Command::Move(StepUnit::Program, arguments.parse_count()?))
}

pub fn parse_transfer(arguments: Arguments) -> Result<Command> {
    Ok(Command::Move(StepUnit::Transfer, arguments.parse_count()?))
}

pub fn parse_op(arguments: Arguments) -> Result<Command> {
    Ok(Command::Move(StepUnit::Op, arguments.parse_count()?))
}

pub fn parse_continue(arguments: Arguments) -> Result<Command> {
    arguments.require_empty()?;
    Ok(Command::Move(StepUnit::Run, 1))
}

/// Runs until `count` units are complete, a stop condition holds, or the run ends.
pub fn run_units(
    debugger: &mut Debugger,
    unit: StepUnit,
    count: u64,
    monitor: &mut Monitor,
) -> Result<Reply> {
    debugger.start_move();
    let stop = run_until_stop(debugger, unit, count, monitor)?;
    Ok(debugger.finish_move(stop))
}

fn run_until_stop(
    debugger: &mut Debugger,
    unit: StepUnit,
    mut remaining_count: u64,
    monitor: &mut Monitor,
) -> Result<Stop> {
    let mut stop = Stop::default();
    while remaining_count > 0
        && !debugger.state.is_finished()
        && let Some(event) = debugger.run_step()?
    {
        if history::is_poll_due(&debugger.engine, &debugger.state) {
            (monitor.on_update)(debugger);
        }
        if let Some(condition_stop) = debugger.find_stop(&event)? {
            return Ok(condition_stop);
        }
        if completes_unit(debugger, unit, &event) {
            remaining_count -= 1;
        }
        if monitor.progress.check_cancelled().is_err() {
            stop.is_interrupted = remaining_count > 0;
            break;
        }
    }
    if debugger.state.is_finished() {
        stop.reason = StopReason::Finished;
    }
    Ok(stop)
}

fn completes_unit(debugger: &Debugger, unit: StepUnit, event: &Event) -> bool {
    let engine = &debugger.engine;
    match unit {
        StepUnit::Program => engine
            .tasks
            .ends_program(event.cursor, debugger.state.cursor),
        StepUnit::Op if engine.is_computed => matches!(event.task, Task::Op(_)),
        // Without a model, the smallest step is a transfer.
        StepUnit::Op | StepUnit::Transfer => matches!(event.task, Task::Transfer { .. }),
        StepUnit::Run => false,
    }
}
