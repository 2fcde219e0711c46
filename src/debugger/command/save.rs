//! `save`: writes a checkpoint of the current state.

use super::arguments::Arguments;
use super::definition::{Command, SaveOptions};
use crate::base::error::{Result, rejected};
use crate::base::text;
use crate::bundle::Direction;
use crate::bundle::checkpoint::{self, WEIGHTS_FILE};
use crate::bundle::run_directory::RunDirectory;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;
use crate::engine::save::Recorder;
use crate::engine::state::State;
use crate::engine::task_sequence::{Cursor, RunPhase, Task};
use crate::engine::{Engine, destination};
use crate::formats::output::{self, OverwritePolicy};
use crate::ir::op::OpKind;

pub fn parse_save(arguments: Arguments) -> Result<Command> {
    let argument = arguments.parse_path(Some("--force"))?;
    Ok(Command::Save(SaveOptions {
        directory: argument.path,
        force: argument.has_flag,
    }))
}

pub fn save_checkpoint(debugger: &mut Debugger, options: &SaveOptions) -> Result<Reply> {
    let engine = &debugger.engine;
    let state = &debugger.state;
    let directory = text::format_path(&options.directory);
    check_is_resumable(engine, state)?;
    if RunDirectory::find(&options.directory).is_some_and(|run| run.is_numbered) {
        return Err(rejected!(
            "{directory} holds a run, whose last iteration would hide this checkpoint. Choose \
             another directory"
        ));
    }
    let policy = create_overwrite_policy(debugger, options);
    let mut recorder = Recorder::for_checkpoint(engine, state, &options.directory, &policy)?;
    recorder.record_outfeeds(state)?;
    let contents = if engine.collect_weights(state)?.is_some() {
        "positions and weights"
    } else {
        "the positions (the weights are not computed)"
    };
    recorder.save_checkpoint(state, None)?;
    let mut message = format!("saved {contents} to {directory}");
    let removed_checkpoints = recorder.take_removed_checkpoints();
    if !removed_checkpoints.is_empty() {
        message += &format!("; {}", destination::describe_removal(&removed_checkpoints));
    }
    let iteration = state.get_latest_iteration();
    debugger.timeline.record_checkpoint(iteration);
    Ok(Reply::Message(message))
}

/// Fails if a run that is resumed from `state` would differ from this run.
fn check_is_resumable(engine: &Engine, state: &State) -> Result<()> {
    let reason = if has_partial_infeed_batch(engine, state) {
        "the infeeds are in the middle of a batch, and would resume out of step"
    } else if has_pending_update(engine, state.cursor) {
        "data has been taken whose weight update is not done, and a resumed run would lose it"
    } else {
        return Ok(());
    };
    Err(rejected!(
        "cannot save here: {reason}. `step` goes to the end of the program"
    ))
}

fn has_partial_infeed_batch(engine: &Engine, state: &State) -> bool {
    let mut transfer_counts = engine
        .iter_feed_streams(Direction::In)
        .map(|stream_id| engine.get_feed_state(state, stream_id).transfer_count);
    let first_count = transfer_counts.next().unwrap_or(0);
    !first_count.is_multiple_of(engine.bundle().replica_count() as u64)
        || transfer_counts.any(|count| count != first_count)
}

fn has_pending_update(engine: &Engine, cursor: Cursor) -> bool {
    let Some(bound_model) = engine.bound_model() else {
        return false;
    };
    let has_updates = bound_model.plan.iter_updated_weights().next().is_some();
    if !has_updates || cursor.phase != RunPhase::Batches {
        return false;
    }
    let tasks = &engine.tasks;
    let cycles_per_update = if tasks.stages.len() > 1 {
        tasks.schedule.count_cycles()
    } else {
        tasks.batches_per_update
    };
    let cycle = cursor.cycle % cycles_per_update;
    let stage_index = cursor.stage.index();
    if cycle == 0 && stage_index == 0 && cursor.task_index == 0 {
        return false;
    }
    if cycle + 1 < cycles_per_update || stage_index + 1 < tasks.stages.len() {
        return true;
    }
    let remaining_tasks = &tasks.stages[cursor.stage][cursor.task_index..];
    remaining_tasks.iter().any(|task| match task {
        Task::Op(op_id) => matches!(bound_model.plan.graph.ops[*op_id].kind, OpKind::Update(_)),
        Task::Transfer { .. } | Task::Idle => false,
    })
}

/// Protects the workspace's files, every loaded checkpoint and the run given to `--against`.
fn create_overwrite_policy(debugger: &Debugger, options: &SaveOptions) -> OverwritePolicy {
    let workspace = &debugger.engine.workspace;
    let mut policy = workspace.create_overwrite_policy(options.force);
    for path in &debugger.loaded_checkpoints {
        policy.protect_input(path);
        if let Some(weights_path) =
            checkpoint::find_file(output::get_parent_directory(path), WEIGHTS_FILE)
        {
            policy.protect_input(&weights_path);
        }
    }
    policy
}
