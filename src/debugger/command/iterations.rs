//! `iterations`: extends the run.

use super::arguments::Arguments;
use super::definition::Command;
use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::debugger::history::Edit;
use crate::debugger::report::Reply;
use crate::debugger::session::{Debugger, DescribedEdit};

pub fn parse_iterations(arguments: Arguments) -> Result<Command> {
    Ok(Command::Iterations(arguments.parse_number()?))
}

pub fn extend_run(debugger: &mut Debugger, iteration_count: u64) -> Result<Reply> {
    ensure!(
        iteration_count > debugger.state.iteration_count,
        "the run already has {}, and can only be made longer",
        text::format_count(debugger.state.iteration_count, "iteration")
    );
    let edit = DescribedEdit {
        edit: Edit::IterationCount(iteration_count),
        message: format!(
            "the run has {}",
            text::format_count(iteration_count, "iteration")
        ),
    };
    Ok(Reply::Message(debugger.edit_state(|_| Ok(edit))?))
}
