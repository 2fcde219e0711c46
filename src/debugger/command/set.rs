//! `set`: changes values in the simulated state.

use super::arguments::Arguments;
use super::definition::{Command, Monitor, Operation};
use crate::base::error::Result;
use crate::debugger::expression::Assignment;
use crate::debugger::history::{Edit, ValueEdit};
use crate::debugger::report::Reply;
use crate::debugger::session::{Debugger, DescribedEdit};

/// Only the engine's names tell where the destination ends, so the text is split on execution.
#[derive(Debug)]
struct Set {
    assignment: String,
}

pub fn parse_set(arguments: Arguments) -> Result<Command> {
    let assignment = arguments.parse_expression()?;
    Ok(Command::from_operation(Set { assignment }))
}

impl Operation for Set {
    fn execute(&self, debugger: &mut Debugger, _: &mut Monitor) -> Result<Reply> {
        let message = debugger.edit_state(|debugger| self.create_edit(debugger))?;
        Ok(Reply::Message(message))
    }
}

impl Set {
    fn create_edit(&self, debugger: &Debugger) -> Result<DescribedEdit> {
        let engine = &debugger.engine;
        let replica = debugger.replica;
        let assignment = Assignment::parse(engine, &self.assignment)?;
        let target = assignment.destination.target;
        engine.check_changeable(target)?;
        let result = assignment.evaluate(engine, &debugger.state, replica)?;
        Ok(DescribedEdit {
            edit: Edit::Value(ValueEdit {
                target,
                replica,
                array: result.array,
            }),
            message: result.message,
        })
    }
}
