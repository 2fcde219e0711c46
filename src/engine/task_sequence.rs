//! The order of a run's transfers and ops, and a cursor into that order.

use crate::base::error::{Result, ensure};
use crate::base::ids::{IdVec, OpId, ReplicaId, StageId, StreamId, TensorId, iter_ids};
use crate::bundle::{Bundle, Program, StreamKind};
use crate::compiler::ipu::schedule::Schedule;
use crate::compiler::plan::Plan;
use crate::ir::graph::Graph;
use crate::ir::op::OpKind;

const MAX_TRANSFERS_PER_BATCH: usize = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Transfer {
        stream: StreamId,
        replica: ReplicaId,
    },
    /// Runs on all replicas in one step.
    Op(OpId),
    /// The only task of an empty program, so that the program still takes a step.
    Idle,
}

/// Selects the iterations after which DEVICE_TO_HOST runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadbackPolicy {
    Never,
    Last,
    /// The iterations whose number is a multiple of this, and the last.
    Every(u64),
}

impl ReadbackPolicy {
    pub(super) fn is_due_after(self, iteration: u64, iteration_count: u64) -> bool {
        let is_last = iteration + 1 == iteration_count;
        match self {
            Self::Never => false,
            Self::Last => is_last,
            Self::Every(interval) => is_last || iteration.is_multiple_of(interval),
        }
    }
}

/// The parts of an iteration, in order. `Inputs`, `Batches` and `Outputs` form MAIN_SEQUENCE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunPhase {
    /// HOST_TO_DEVICE.
    #[default]
    Load,
    Inputs,
    Batches,
    Outputs,
    /// DEVICE_TO_HOST.
    Readback,
    End,
}

/// The position of a task in a run. Cursors compare in execution order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub iteration: u64,
    pub phase: RunPhase,
    /// The pipeline cycle, counted over the whole iteration. Without a pipeline, the batch.
    pub cycle: usize,
    pub stage: StageId,
    /// The index among the tasks of the phase or stage.
    pub task_index: usize,
}

impl Cursor {
    /// The start of a phase, which may have no task.
    pub(super) fn from_phase(iteration: u64, phase: RunPhase) -> Self {
        Self {
            iteration,
            phase,
            ..Self::default()
        }
    }
}

/// The tasks outside the batches.
#[derive(Default)]
struct PhaseTasks {
    load: Vec<Task>,
    inputs: Vec<Task>,
    outputs: Vec<Task>,
    readback: Vec<Task>,
}

impl PhaseTasks {
    fn new(bundle: &Bundle) -> Self {
        let mut stream_ids: Vec<StreamId> = bundle.streams.keys().collect();
        stream_ids.sort_by_key(|&stream_id| bundle.streams[stream_id].kind);
        let mut phases = Self::default();
        for stream_id in stream_ids {
            let stream = &bundle.streams[stream_id];
            let tasks = match (stream.kind, stream.phase) {
                (StreamKind::Infeed | StreamKind::Outfeed, _) => continue,
                (_, Program::HostToDevice) => &mut phases.load,
                (_, Program::DeviceToHost) => &mut phases.readback,
                (StreamKind::Output, _) => &mut phases.outputs,
                _ => &mut phases.inputs,
            };
            let transfer_count = match stream.kind {
                StreamKind::Seed => bundle.replica_count(),
                _ => 1,
            };
            for replica in iter_ids::<ReplicaId>(transfer_count) {
                tasks.push(Task::Transfer {
                    stream: stream_id,
                    replica,
                });
            }
        }
        phases
    }

    /// Gives each empty program a [`Task::Idle`].
    fn add_idle_tasks(&mut self, stages: &IdVec<StageId, Vec<Task>>) {
        if self.load.is_empty() {
            self.load.push(Task::Idle);
        }
        if self.inputs.is_empty() && self.outputs.is_empty() && stages.iter().all(Vec::is_empty) {
            self.inputs.push(Task::Idle);
        }
        if self.readback.is_empty() {
            self.readback.push(Task::Idle);
        }
    }
}

/// Lists one batch's transfers of all infeeds or all outfeeds, replica by replica.
fn list_feed_transfers(bundle: &Bundle, kind: StreamKind) -> Vec<Task> {
    let stream_ids: Vec<StreamId> = bundle.iter_streams_of_kind(kind).collect();
    let mut tasks = Vec::new();
    for replica in iter_ids::<ReplicaId>(bundle.replica_count()) {
        for &stream in &stream_ids {
            tasks.push(Task::Transfer { stream, replica });
        }
    }
    tasks
}

fn check_transfer_count(bundle: &Bundle) -> Result<()> {
    let stream_count = bundle.iter_streams_of_kind(StreamKind::Infeed).count()
        + bundle.iter_streams_of_kind(StreamKind::Outfeed).count();
    ensure!(
        stream_count * bundle.replica_count() <= MAX_TRANSFERS_PER_BATCH,
        "one batch has more than the limit of {MAX_TRANSFERS_PER_BATCH} transfers"
    );
    Ok(())
}

/// Returns for each op whether it depends on an accumulated gradient, which is complete only in the
/// last batch of an update.
fn find_per_update_ops(graph: &Graph) -> IdVec<OpId, bool> {
    let mut is_accumulated: IdVec<TensorId, bool> = IdVec::from(vec![false; graph.tensors.len()]);
    let mut runs_per_update = IdVec::new();
    for op in &graph.ops {
        let has_accumulated_input = op.iter_inputs().any(|tensor_id| is_accumulated[tensor_id]);
        for tensor_id in op.iter_outputs() {
            is_accumulated[tensor_id] = has_accumulated_input || op.kind == OpKind::Accumulate;
        }
        runs_per_update.push(has_accumulated_input);
    }
    runs_per_update
}

pub struct TaskSequence {
    phases: PhaseTasks,
    /// The tasks of one batch.
    pub stages: IdVec<StageId, Vec<Task>>,
    pub schedule: Schedule,
    /// The number of batches in one iteration.
    pub batch_count: usize,
    /// The number of batches whose gradients are accumulated.
    pub batches_per_update: usize,
    /// Whether an op runs only in the last of the accumulated batches.
    runs_per_update: IdVec<OpId, bool>,
    /// Whether each iteration is one FUSED_SEQUENCE, as in a verified bundle.
    pub is_fused: bool,
    pub readback: ReadbackPolicy,
}

impl TaskSequence {
    /// The files do not store the order within MAIN_SEQUENCE. The simulated order is: the seed,
    /// input data, each batch's infeeds, ops and outfeeds, and output data.
    pub(super) fn new(
        bundle: &Bundle,
        plan: Option<&Plan>,
        batch_count: usize,
        readback: ReadbackPolicy,
    ) -> Result<Self> {
        check_transfer_count(bundle)?;
        let schedule = match plan {
            Some(plan) => plan.create_schedule(batch_count / plan.accumulation_factor)?,
            None => Schedule {
                stage_count: 1,
                batch_count,
            },
        };
        let mut stages: IdVec<StageId, Vec<Task>> =
            IdVec::from(vec![Vec::new(); schedule.stage_count]);
        stages[StageId::default()] = list_feed_transfers(bundle, StreamKind::Infeed);
        let mut phases = PhaseTasks::new(bundle);
        let mut runs_per_update = IdVec::new();
        if let Some(plan) = plan {
            for (op_id, op) in plan.graph.ops.iter_enumerated() {
                if op.is_optimizer_copy() {
                    phases.load.push(Task::Op(op_id));
                } else {
                    stages[op.stage].push(Task::Op(op_id));
                }
            }
            runs_per_update = find_per_update_ops(&plan.graph);
        }
        if let Some(last_stage) = stages.last_mut() {
            last_stage.extend(list_feed_transfers(bundle, StreamKind::Outfeed));
        }
        phases.add_idle_tasks(&stages);
        Ok(Self {
            phases,
            stages,
            schedule,
            batch_count,
            batches_per_update: plan.map_or(1, |plan| plan.accumulation_factor),
            runs_per_update,
            is_fused: bundle.is_verified,
            readback: if bundle.is_verified {
                ReadbackPolicy::Every(1)
            } else {
                readback
            },
        })
    }

    /// Returns the tasks of a phase. `stage` matters only for [`RunPhase::Batches`].
    pub fn get_tasks(&self, phase: RunPhase, stage: StageId) -> &[Task] {
        match phase {
            RunPhase::Load => &self.phases.load,
            RunPhase::Inputs => &self.phases.inputs,
            RunPhase::Batches => &self.stages[stage],
            RunPhase::Outputs => &self.phases.outputs,
            RunPhase::Readback => &self.phases.readback,
            RunPhase::End => &[],
        }
    }

    pub(super) fn get_task(&self, cursor: Cursor) -> Option<Task> {
        let tasks = self.get_tasks(cursor.phase, cursor.stage);
        tasks.get(cursor.task_index).copied()
    }

    /// Returns the batch, counted within its iteration, that a stage processes in a cycle.
    pub fn get_stage_batch(&self, cycle: usize, stage: StageId) -> Option<usize> {
        if self.schedule.stage_count == 1 {
            return Some(cycle);
        }
        // The pipeline fills and drains once per pass of `depth` batches.
        let cycles_per_pass = self.schedule.count_cycles();
        let first_batch = cycle / cycles_per_pass * self.schedule.batch_count;
        Some(first_batch + self.schedule.find_batch(cycle % cycles_per_pass, stage)?)
    }

    pub(super) fn get_batch(&self, cursor: Cursor) -> Option<usize> {
        if cursor.phase == RunPhase::Batches {
            self.get_stage_batch(cursor.cycle, cursor.stage)
        } else {
            None
        }
    }

    fn count_cycles_per_iteration(&self) -> usize {
        if self.schedule.stage_count == 1 {
            self.batch_count
        } else {
            self.batch_count / self.schedule.batch_count * self.schedule.count_cycles()
        }
    }

    /// Returns an upper bound on the steps that an iteration takes.
    pub fn count_max_iteration_steps(&self) -> u64 {
        let PhaseTasks {
            load,
            inputs,
            outputs,
            readback,
        } = &self.phases;
        let phase_step_count = load.len() + inputs.len() + outputs.len() + readback.len();
        let batch_step_count: usize = self.stages.iter().map(Vec::len).sum();
        phase_step_count as u64 + batch_step_count as u64 * self.batch_count as u64
    }

    pub fn get_program(&self, cursor: Cursor) -> Option<Program> {
        match cursor.phase {
            RunPhase::End => None,
            _ if self.is_fused => Some(Program::FusedSequence),
            RunPhase::Load => Some(Program::HostToDevice),
            RunPhase::Readback => Some(Program::DeviceToHost),
            RunPhase::Inputs | RunPhase::Batches | RunPhase::Outputs => Some(Program::MainSequence),
        }
    }

    /// Whether the task at `cursor`, which `next` follows, is the last of its program.
    pub fn ends_program(&self, cursor: Cursor, next: Cursor) -> bool {
        cursor.iteration != next.iteration || self.get_program(cursor) != self.get_program(next)
    }

    /// Whether the task at `cursor` is the last of a MAIN_SEQUENCE or FUSED_SEQUENCE.
    pub fn ends_iteration(&self, cursor: Cursor, next: Cursor) -> bool {
        self.ends_program(cursor, next)
            && (self.is_fused || !matches!(cursor.phase, RunPhase::Load | RunPhase::Readback))
    }

    /// Returns the cursor that separates an iteration's main program from what follows.
    pub fn get_iteration_end(&self, iteration: u64) -> Cursor {
        if self.is_fused {
            Cursor::from_phase(iteration, RunPhase::End)
        } else {
            Cursor::from_phase(iteration, RunPhase::Readback)
        }
    }

    /// Returns the cursor at which `stage` starts to process `batch`.
    pub fn get_stage_start(&self, iteration: u64, batch: usize, stage: StageId) -> Cursor {
        let mut first_cycle = batch;
        if self.schedule.stage_count > 1 {
            let pass_index = batch / self.schedule.batch_count;
            first_cycle =
                pass_index * self.schedule.count_cycles() + batch % self.schedule.batch_count;
        }
        Cursor {
            cycle: first_cycle + stage.index(),
            stage,
            ..Cursor::from_phase(iteration, RunPhase::Batches)
        }
    }

    /// Returns the cursor that separates a batch's last task from what follows. A batch without
    /// tasks ends with its iteration.
    pub fn find_batch_end(&self, iteration: u64, batch: usize) -> Cursor {
        for stage_index in (0..self.stages.len()).rev() {
            let stage = StageId::new(stage_index);
            let cursor = Cursor {
                task_index: self.stages[stage].len(),
                ..self.get_stage_start(iteration, batch, stage)
            };
            if self.stages[stage]
                .iter()
                .any(|&task| self.is_due(cursor, task))
            {
                return cursor;
            }
        }
        self.get_iteration_end(iteration)
    }

    /// Whether a task of a stage runs in the cursor's cycle. The stage must have a batch, and an
    /// update runs only in the last of its batches.
    pub fn is_due(&self, cursor: Cursor, task: Task) -> bool {
        let Some(batch) = self.get_batch(cursor) else {
            return false;
        };
        match task {
            Task::Op(op_id) if self.runs_per_update[op_id] => {
                (batch + 1).is_multiple_of(self.batches_per_update)
            }
            _ => true,
        }
    }

    pub(super) fn find_first_cursor(&self, iteration_count: u64) -> Cursor {
        if iteration_count == 0 {
            return Cursor::from_phase(0, RunPhase::End);
        }
        self.skip_to_next_task(Cursor::default(), iteration_count)
    }

    /// Returns the cursor of the task that follows the one at `cursor`.
    #[inline]
    pub(super) fn advance_cursor(&self, mut cursor: Cursor, iteration_count: u64) -> Cursor {
        cursor.task_index += 1;
        self.skip_to_next_task(cursor, iteration_count)
    }

    /// Returns the cursor of the first task after `iteration` and its readback.
    pub(super) fn find_cursor_after(&self, iteration: u64, iteration_count: u64) -> Cursor {
        let cursor = self.get_next_iteration_start(iteration, iteration_count);
        self.skip_to_next_task(cursor, iteration_count)
    }

    /// Returns the first cursor from `cursor` on that has a due task, or else the end of the run.
    #[inline(always)]
    fn skip_to_next_task(&self, mut cursor: Cursor, iteration_count: u64) -> Cursor {
        while cursor.phase != RunPhase::End {
            if let Some(task) = self.get_task(cursor) {
                if cursor.phase != RunPhase::Batches || self.is_due(cursor, task) {
                    break;
                }
                if self.get_batch(cursor).is_some() {
                    cursor.task_index += 1;
                    continue;
                }
            }
            cursor = self.get_next_list_start(cursor, iteration_count);
        }
        cursor
    }

    /// Returns the start of the next stage, cycle, phase or iteration.
    #[inline(always)]
    fn get_next_list_start(&self, cursor: Cursor, iteration_count: u64) -> Cursor {
        let iteration = cursor.iteration;
        let next_stage_index = cursor.stage.index() + 1;
        let next_phase = match cursor.phase {
            RunPhase::Load => RunPhase::Inputs,
            RunPhase::Inputs if self.stages[StageId::default()].is_empty() => RunPhase::Outputs,
            RunPhase::Inputs => RunPhase::Batches,
            RunPhase::Batches if next_stage_index < self.stages.len() => {
                return Cursor {
                    stage: StageId::new(next_stage_index),
                    task_index: 0,
                    ..cursor
                };
            }
            RunPhase::Batches if cursor.cycle + 1 < self.count_cycles_per_iteration() => {
                return Cursor {
                    cycle: cursor.cycle + 1,
                    ..Cursor::from_phase(iteration, RunPhase::Batches)
                };
            }
            RunPhase::Batches => RunPhase::Outputs,
            RunPhase::Outputs if self.readback.is_due_after(iteration, iteration_count) => {
                RunPhase::Readback
            }
            RunPhase::Outputs | RunPhase::Readback | RunPhase::End => {
                return self.get_next_iteration_start(iteration, iteration_count);
            }
        };
        Cursor::from_phase(iteration, next_phase)
    }

    fn get_next_iteration_start(&self, iteration: u64, iteration_count: u64) -> Cursor {
        if iteration + 1 >= iteration_count {
            Cursor::from_phase(iteration, RunPhase::End)
        } else if self.is_fused {
            Cursor::from_phase(iteration + 1, RunPhase::Load)
        } else {
            Cursor::from_phase(iteration + 1, RunPhase::Inputs)
        }
    }
}
