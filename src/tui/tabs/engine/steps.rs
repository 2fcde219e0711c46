//! The row model of the step list: the transfers and ops of the current program.

use std::sync::Arc;

use crate::base::ids::{StageId, iter_ids};
use crate::debugger::command::Trigger;
use crate::engine::inspect::InspectionTarget;
use crate::engine::task_sequence::{Cursor, RunPhase, Task};
use crate::tui::debugger_client::Snapshot;

const PHASES: [RunPhase; 5] = [
    RunPhase::Load,
    RunPhase::Inputs,
    RunPhase::Batches,
    RunPhase::Outputs,
    RunPhase::Readback,
];

#[derive(Clone, Copy)]
pub struct Step {
    pub cursor: Cursor,
    pub task: Task,
}

/// The tasks of one phase, or of one pipeline stage in [`RunPhase::Batches`].
struct Section<'a> {
    phase: RunPhase,
    stage: StageId,
    tasks: &'a [Task],
}

pub struct ProgramSteps<'a> {
    pub snapshot: &'a Arc<Snapshot>,
    /// The position of the latest step, or of the first step if none has run.
    pub cursor: Cursor,
    /// Whether the latest step completed the program.
    pub is_program_complete: bool,
    sections: Vec<Section<'a>>,
}

impl<'a> ProgramSteps<'a> {
    pub fn new(snapshot: &'a Arc<Snapshot>) -> Self {
        let sequence = &snapshot.engine.tasks;
        let state = &snapshot.state;
        let cursor = state.last_event.map_or(state.cursor, |event| event.cursor);
        let mut sections = Vec::new();
        for phase in PHASES {
            if sequence.get_program(Cursor { phase, ..cursor }) != sequence.get_program(cursor) {
                continue;
            }
            let stage_count = match phase {
                RunPhase::Batches => sequence.stages.len(),
                _ => 1,
            };
            for stage in iter_ids::<StageId>(stage_count) {
                let tasks = sequence.get_tasks(phase, stage);
                sections.push(Section {
                    phase,
                    stage,
                    tasks,
                });
            }
        }
        Self {
            snapshot,
            cursor,
            is_program_complete: state.last_event.is_some()
                && sequence.ends_program(cursor, state.cursor),
            sections,
        }
    }

    pub fn count_steps(&self) -> usize {
        self.sections
            .iter()
            .map(|section| section.tasks.len())
            .sum()
    }

    /// Whether the program is the one that runs in every iteration.
    pub fn is_main_program(&self) -> bool {
        self.sections.len() > 1
    }

    pub fn get_step(&self, step_index: usize) -> Option<Step> {
        let mut index = step_index;
        for section in &self.sections {
            if let Some(&task) = section.tasks.get(index) {
                let cursor = Cursor {
                    phase: section.phase,
                    stage: section.stage,
                    task_index: index,
                    ..self.cursor
                };
                return Some(Step { cursor, task });
            }
            index -= section.tasks.len();
        }
        None
    }

    /// Returns the index of the latest step, or `None` if no step has run.
    pub fn find_latest_index(&self) -> Option<usize> {
        self.snapshot.state.last_event?;
        let mut step_index = self.cursor.task_index;
        for section in &self.sections {
            if section.phase == self.cursor.phase && section.stage == self.cursor.stage {
                break;
            }
            step_index += section.tasks.len();
        }
        Some(step_index)
    }

    /// Whether `step` has run: in the current cycle, or after the last batch in any cycle.
    pub fn has_run(&self, step: Step) -> bool {
        if self.snapshot.state.last_event.is_none() {
            return false;
        }
        if self.is_program_complete {
            return true;
        }
        let is_in_current_cycle =
            step.cursor.phase == RunPhase::Batches && self.cursor.phase == RunPhase::Batches;
        if is_in_current_cycle && !self.snapshot.engine.tasks.is_due(step.cursor, step.task) {
            return false;
        }
        // The two cursors have the same iteration and cycle.
        step.cursor <= self.cursor
    }
}

/// Returns the stream that `task` transfers, or the first tensor that it produces.
pub fn find_inspection_target(snapshot: &Snapshot, task: Task) -> Option<InspectionTarget> {
    match task {
        Task::Transfer { stream, .. } => Some(InspectionTarget::Stream(stream)),
        Task::Op(op_id) => {
            let op = &snapshot.engine.bound_model()?.plan.graph.ops[op_id];
            op.iter_outputs().next().map(InspectionTarget::Tensor)
        }
        Task::Idle => None,
    }
}

/// The names by which debugger commands refer to a task and to its value.
pub struct TaskNames {
    pub trigger: Trigger,
    pub value_name: String,
}

pub fn find_task_names(snapshot: &Snapshot, task: Task) -> Option<TaskNames> {
    match task {
        Task::Transfer { stream, .. } => {
            let stream = &snapshot.engine.bundle().streams[stream];
            let handle = format!("{}{}", &*stream.handle, stream.direction.to_sign());
            Some(TaskNames {
                trigger: Trigger::Stream(handle.clone()),
                value_name: handle,
            })
        }
        Task::Op(op_id) => {
            let graph = &snapshot.engine.bound_model()?.plan.graph;
            let op = &graph.ops[op_id];
            Some(TaskNames {
                trigger: Trigger::Op(op.node.name.clone()),
                value_name: graph[op.iter_outputs().next()?].name.clone(),
            })
        }
        Task::Idle => None,
    }
}
