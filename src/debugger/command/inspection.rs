//! `print`, `stats`, `history`, `assert`, `where` and `replica`: inspect without changing the run.

use std::sync::Arc;

use super::arguments::Arguments;
use super::definition::{Command, Monitor, Operation};
use crate::base::error::{Result, ensure};
use crate::base::ids::ReplicaId;
use crate::debugger::assertion::Assertion;
use crate::debugger::expression::Scope;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;

#[derive(Debug)]
enum Query {
    Values { expression: String },
    Stats { expression: String },
    History { expression: String },
    Assertion { expression: String },
    Location,
}

pub fn parse_print(arguments: Arguments) -> Result<Command> {
    let expression = arguments.parse_expression()?;
    Ok(Command::from_operation(Query::Values { expression }))
}

pub fn parse_stats(arguments: Arguments) -> Result<Command> {
    let expression = arguments.parse_expression()?;
    Ok(Command::from_operation(Query::Stats { expression }))
}

pub fn parse_history(arguments: Arguments) -> Result<Command> {
    let expression = arguments.parse_expression()?;
    Ok(Command::from_operation(Query::History { expression }))
}

pub fn parse_assert(arguments: Arguments) -> Result<Command> {
    let expression = arguments.parse_expression()?;
    Ok(Command::from_operation(Query::Assertion { expression }))
}

pub fn parse_where(arguments: Arguments) -> Result<Command> {
    arguments.require_empty()?;
    Ok(Command::from_operation(Query::Location))
}

pub fn parse_replica(arguments: Arguments) -> Result<Command> {
    Ok(Command::Replica(ReplicaId::new(arguments.parse_number()?)))
}

impl Operation for Query {
    fn execute(&self, debugger: &mut Debugger, monitor: &mut Monitor) -> Result<Reply> {
        Ok(match self {
            Self::Values { expression } => Reply::Values(debugger.evaluate_expression(expression)?),
            Self::Stats { expression } => Reply::Stats(debugger.evaluate_expression(expression)?),
            Self::History { expression } => {
                let history = debugger.compute_value_history(expression, monitor.progress)?;
                Reply::History(Arc::new(history))
            }
            Self::Assertion { expression } => {
                let scope =
                    Scope::for_latest_step(&debugger.engine, &debugger.state, debugger.replica);
                Reply::Assertion(Assertion::check(expression, scope)?)
            }
            Self::Location => Reply::Stopped(Box::new(debugger.create_report())),
        })
    }
}

pub fn select_replica(debugger: &mut Debugger, replica: ReplicaId) -> Result<Reply> {
    let replica_count = debugger.engine.bundle().replica_count();
    ensure!(
        replica.index() < replica_count,
        "there is no replica {replica}: the bundle has {replica_count}, counted from 0"
    );
    debugger.replica = replica;
    Ok(Reply::Message(format!("looking at replica {replica}")))
}
