//! The keys that step the engine, which the Engine tab and the value overlay share.

use crate::base::ids::ReplicaId;
use crate::debugger::command::{Command, StepUnit, Trigger};
use crate::tui::actions::{self, Action, KeyHint};
use crate::tui::context::Context;
use crate::tui::debugger_client::Snapshot;

/// The factor by which `Action::ExtendRun` multiplies the iteration count.
const EXTENSION_FACTOR: u64 = 10;

/// Always enabled, so that keys typed while the engine is busy are queued.
const ENGINE_ACTIONS: [Action; 11] = [
    Action::StepProgram,
    Action::StepTransfer,
    Action::StepOp,
    Action::Continue,
    Action::ReverseContinue,
    Action::Undo,
    Action::Rewind,
    Action::Restart,
    Action::ExtendRun,
    Action::NextReplica,
    Action::ToggleNanBreakpoint,
];

pub fn list_movement_hints(context: &Context) -> Vec<KeyHint> {
    let snapshot = context.get_snapshot().map(AsRef::as_ref);
    let mut hints = actions::create_hints(&list_visible_actions(snapshot));
    hints.extend(actions::create_hidden_hints(&ENGINE_ACTIONS));
    hints
}

fn list_visible_actions(snapshot: Option<&Snapshot>) -> Vec<Action> {
    if snapshot.is_some_and(|snapshot| snapshot.state.is_finished()) {
        return vec![Action::ExtendRun, Action::Undo, Action::Restart];
    }
    let mut visible_actions = vec![Action::StepProgram, Action::StepTransfer];
    if snapshot.is_some_and(|snapshot| snapshot.engine.is_computed) {
        visible_actions.push(Action::StepOp);
    }
    visible_actions.push(Action::Continue);
    if snapshot.is_some_and(|snapshot| snapshot.state.last_event.is_some()) {
        visible_actions.push(Action::Undo);
    }
    visible_actions
}

/// Returns the command that deletes the breakpoint on `trigger`, or sets it if there is none.
pub fn toggle_breakpoint(trigger: Trigger, context: &Context) -> Command {
    if let Some(snapshot) = context.get_snapshot() {
        for breakpoint in &snapshot.breakpoints {
            if breakpoint.trigger == trigger {
                return Command::Delete(Some(breakpoint.number));
            }
        }
    }
    Command::Break(Some(trigger))
}

/// Returns `None` if `action` is not an engine action, or needs a snapshot that does not exist yet.
pub fn get_engine_command(action: Action, context: &Context) -> Option<Command> {
    let command = match action {
        Action::StepProgram => Command::Move(StepUnit::Program, 1),
        Action::StepTransfer => Command::Move(StepUnit::Transfer, 1),
        Action::StepOp => Command::Move(StepUnit::Op, 1),
        Action::Continue => Command::Move(StepUnit::Run, 1),
        Action::ReverseContinue => Command::ReverseContinue,
        Action::Undo => Command::Back(1),
        Action::Rewind => Command::Rewind(1),
        Action::Restart => Command::Restart,
        Action::ToggleNanBreakpoint => toggle_breakpoint(Trigger::Nan, context),
        Action::ExtendRun => {
            let iteration_count = context.get_snapshot()?.state.iteration_count;
            Command::Iterations(iteration_count.saturating_mul(EXTENSION_FACTOR))
        }
        Action::NextReplica => {
            let next_index = context.get_snapshot()?.replica.index() + 1;
            let replica_count = context.workspace.bundle.replica_count();
            Command::Replica(ReplicaId::new(next_index % replica_count))
        }
        _ => return None,
    };
    Some(command)
}
