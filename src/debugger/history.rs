//! Restores earlier states, by taking periodic snapshots and replaying from the nearest one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::base::ids::ReplicaId;
use crate::bundle::checkpoint::Checkpoint;
use crate::engine::Engine;
use crate::engine::inspect::InspectionTarget;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Cursor;
use crate::tensor::Array;

/// The memory that snapshots may keep alive, besides that of the initial and the current state.
const MAX_SNAPSHOT_BYTES: u64 = 256 << 20;
const MAX_SNAPSHOT_COUNT: usize = 256;
/// Snapshots omit the op outputs of a model that has more of them than this.
const MAX_OP_OUTPUT_BYTES: u128 = 64 << 20;
/// The work between two snapshots. Replaying this much causes no noticeable delay.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(4);
/// Each snapshot delays the next by this multiple of its cost, to bound their share of the time.
const SNAPSHOT_COST_FACTOR: u32 = 8;
/// Snapshots are denser within this fraction of the run around the current step.
const DENSE_FRACTION: f64 = 1.0 / 64.0;
/// Without a model, a step is cheaper than reading the clock.
const TRANSFERS_PER_POLL: u64 = 256;

/// Whether the latest step should be followed by periodic work, such as a snapshot.
pub fn is_poll_due(engine: &Engine, state: &State) -> bool {
    engine.is_computed || state.step_count.is_multiple_of(TRANSFERS_PER_POLL)
}

pub struct ValueEdit {
    pub target: InspectionTarget,
    pub replica: ReplicaId,
    pub array: Array,
}

impl ValueEdit {
    fn apply_to(&self, engine: &Engine, state: &mut State) -> Result<()> {
        engine.replace_value(state, self.target, self.replica, &self.array)
    }
}

/// A change to the state between two steps.
pub enum Edit {
    Value(ValueEdit),
    Positions(Checkpoint),
    IterationCount(u64),
    Load {
        checkpoint: Checkpoint,
        weights: Vec<ValueEdit>,
        /// Whether `weights` has every weight that the bundle's program writes back.
        has_all_weights: bool,
    },
}

impl Edit {
    fn apply_to(&self, engine: &Engine, state: &mut State) -> Result<()> {
        match self {
            Self::Value(value) => value.apply_to(engine, state)?,
            Self::Positions(checkpoint) => engine.restore_positions(state, checkpoint),
            Self::IterationCount(count) => engine.extend_run(state, *count),
            Self::Load {
                checkpoint,
                weights,
                has_all_weights,
            } => {
                for weight in weights {
                    weight.apply_to(engine, state)?;
                }
                engine.restore_positions(state, checkpoint);
                if *has_all_weights {
                    engine.mark_synchronized(state);
                } else {
                    state.synchronized_iteration = None;
                }
            }
        }
        Ok(())
    }
}

pub struct RecordedEdit {
    /// The number of steps before the edit.
    step_count: u64,
    /// The cursor before the edit.
    cursor: Cursor,
    edit: Edit,
    /// Lets an undo point keep all of its edits through one pointer.
    previous: Option<Arc<RecordedEdit>>,
}

/// Drops a chain of edits without recursion.
impl Drop for RecordedEdit {
    fn drop(&mut self) {
        let mut previous = self.previous.take();
        while let Some(mut recorded) = previous.and_then(Arc::into_inner) {
            previous = recorded.previous.take();
        }
    }
}

/// The last point that two sequences of edits have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BranchPoint {
    pub position: HistoryPosition,
    pub cursor: Cursor,
}

#[derive(Clone, Copy)]
pub enum Destination {
    Position(HistoryPosition),
    /// The first state whose next step is not before this cursor.
    Cursor(Cursor),
}

impl Destination {
    pub fn is_reached(self, state: &State, position: HistoryPosition) -> bool {
        match self {
            Self::Position(target) => position >= target,
            Self::Cursor(target) => state.cursor >= target,
        }
    }

    pub fn is_passed(self, state: &State, position: HistoryPosition) -> bool {
        match self {
            Self::Position(target) => position > target,
            Self::Cursor(target) => state.last_event.is_some_and(|event| event.cursor >= target),
        }
    }
}

/// A point in the history. Positions compare in chronological order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistoryPosition {
    pub step_count: u64,
    edit_count: usize,
}

impl HistoryPosition {
    fn new(state: &State, edit_count: usize) -> Self {
        Self {
            step_count: state.step_count,
            edit_count,
        }
    }
}

/// A state that moves forward through the history, with the user's edits applied.
pub struct Replay<'a> {
    engine: &'a Engine,
    edits: &'a [Arc<RecordedEdit>],
    /// The number of `edits` that `state` includes.
    edit_count: usize,
    pub state: State,
}

impl Replay<'_> {
    /// Applies the edits that were made before the next step.
    pub fn apply_edits(&mut self) -> Result<()> {
        while let Some(recorded) = self.edits.get(self.edit_count)
            && recorded.step_count == self.state.step_count
        {
            recorded.edit.apply_to(self.engine, &mut self.state)?;
            self.edit_count += 1;
        }
        Ok(())
    }

    /// Applies the pending edits, and runs one step. Returns `None` at the end of the run.
    pub fn run_step(&mut self) -> Result<Option<Event>> {
        self.apply_edits()?;
        self.engine.step(&mut self.state)
    }

    /// Runs until `step_count` steps have run, or the run ends.
    pub fn run_to(&mut self, step_count: u64) -> Result<()> {
        while self.state.step_count < step_count && self.run_step()?.is_some() {}
        Ok(())
    }
}

pub struct Snapshot {
    pub state: State,
    pub position: HistoryPosition,
    /// Replaying restores the op outputs that `state` omits, by this step count at the latest.
    pub complete_step_count: u64,
    /// The memory that this snapshot keeps alive and its predecessor does not.
    exclusive_bytes: u64,
}

impl Snapshot {
    /// Whether a replay from here reaches `destination` with all values.
    fn can_reach(&self, destination: Destination) -> bool {
        if self.complete_step_count == self.position.step_count {
            return !destination.is_passed(&self.state, self.position);
        }
        match destination {
            Destination::Position(target) => target.step_count >= self.complete_step_count,
            Destination::Cursor(target) => target.iteration > self.state.cursor.iteration,
        }
    }
}

pub struct History {
    /// Whether snapshots are taken only between iterations, and without the op outputs.
    omits_op_outputs: bool,
    /// In chronological order. The first is the initial state, and is never evicted. Those after
    /// the current position stay until an edit invalidates them.
    snapshots: Vec<Snapshot>,
    edits: Vec<Arc<RecordedEdit>>,
    /// The number of `edits` in the current state. The others are pending, during a move only.
    applied_edit_count: usize,
    /// When the work since the last snapshot would have started, had there been no pauses.
    work_start: Instant,
    work_duration: Duration,
}

impl History {
    pub fn new(engine: &Engine, initial_state: &State) -> Self {
        Self {
            omits_op_outputs: engine.estimate_op_output_bytes() > MAX_OP_OUTPUT_BYTES,
            snapshots: vec![Snapshot {
                state: initial_state.clone(),
                position: HistoryPosition::new(initial_state, 0),
                complete_step_count: 0,
                exclusive_bytes: 0,
            }],
            edits: Vec::new(),
            applied_edit_count: 0,
            work_start: Instant::now(),
            work_duration: Duration::ZERO,
        }
    }

    pub fn get_current_position(&self, state: &State) -> HistoryPosition {
        HistoryPosition::new(state, self.applied_edit_count)
    }

    /// Makes the edits after `position` pending.
    pub fn set_position(&mut self, position: HistoryPosition) {
        self.applied_edit_count = position.edit_count;
    }

    pub fn get_last_edit(&self) -> Option<Arc<RecordedEdit>> {
        self.edits.last().cloned()
    }

    /// Returns the last snapshot that can reach `destination`, and is not after `limit`.
    pub fn find_snapshot(
        &self,
        destination: Destination,
        limit: Option<HistoryPosition>,
    ) -> &Snapshot {
        let earlier_count = self.snapshots.partition_point(|snapshot| {
            snapshot.can_reach(destination) && limit.is_none_or(|limit| snapshot.position <= limit)
        });
        &self.snapshots[earlier_count.saturating_sub(1)]
    }

    /// Returns the step count of the last snapshot that has fewer than `step_count` steps.
    pub fn find_snapshot_step_before(&self, step_count: u64) -> u64 {
        let position = self.find_first_position(step_count.saturating_sub(1));
        let snapshot = self.find_snapshot(Destination::Position(position), None);
        snapshot.position.step_count
    }

    /// Returns the last position that has `step_count` steps.
    pub fn find_position(&self, step_count: u64) -> HistoryPosition {
        HistoryPosition {
            step_count,
            edit_count: self
                .edits
                .partition_point(|edit| edit.step_count <= step_count),
        }
    }

    /// Returns the first position that has `step_count` steps.
    pub fn find_first_position(&self, step_count: u64) -> HistoryPosition {
        HistoryPosition {
            step_count,
            edit_count: self
                .edits
                .partition_point(|edit| edit.step_count < step_count),
        }
    }

    /// Starts a replay at the last snapshot that is not after `position`.
    pub fn replay_from_snapshot<'a>(
        &'a self,
        engine: &'a Engine,
        position: HistoryPosition,
    ) -> Replay<'a> {
        let snapshot = self.find_snapshot(Destination::Position(position), None);
        Replay {
            engine,
            edits: &self.edits,
            edit_count: snapshot.position.edit_count,
            state: snapshot.state.clone(),
        }
    }

    pub fn has_edit_since_last_step(&self, state: &State) -> bool {
        self.edits[..self.applied_edit_count]
            .last()
            .is_some_and(|edit| edit.step_count == state.step_count)
    }

    /// Resumes measuring work, so that the time between commands does not count.
    pub fn resume_clock(&mut self) {
        if let Some(work_start) = Instant::now().checked_sub(self.work_duration) {
            self.work_start = work_start;
        }
    }

    /// Takes a snapshot of the current `state`, if enough work was done since the last.
    pub fn take_snapshot_if_due(&mut self, engine: &Engine, state: &State) {
        self.work_duration = self.work_start.elapsed();
        let is_between_iterations = state.cursor.iteration > state.get_latest_iteration();
        if self.work_duration < SNAPSHOT_INTERVAL || self.omits_op_outputs && !is_between_iterations
        {
            return;
        }
        let snapshot_start = Instant::now();
        let position = self.get_current_position(state);
        let search_result = self
            .snapshots
            .binary_search_by_key(&position, |snapshot| snapshot.position);
        if let Err(index) = search_result {
            let mut snapshot = Snapshot {
                state: state.clone(),
                position,
                complete_step_count: position.step_count,
                exclusive_bytes: 0,
            };
            if self.omits_op_outputs {
                engine.release_op_outputs(&mut snapshot.state);
                snapshot.complete_step_count += engine.tasks.count_max_iteration_steps();
            }
            self.snapshots.insert(index, snapshot);
            self.update_exclusive_bytes(index);
            self.update_exclusive_bytes(index + 1);
        }
        while self.is_over_budget() {
            self.evict_snapshot(state.step_count);
        }
        self.work_start = Instant::now() + SNAPSHOT_COST_FACTOR * snapshot_start.elapsed();
        self.work_duration = Duration::ZERO;
    }

    fn update_exclusive_bytes(&mut self, index: usize) {
        if let [predecessor, snapshot, ..] = &mut self.snapshots[index - 1..] {
            snapshot.exclusive_bytes = snapshot.state.estimate_exclusive_bytes(&predecessor.state);
        }
    }

    fn is_over_budget(&self) -> bool {
        // The second snapshot holds the weights, which the engine caches anyway.
        let counted_snapshots = self.snapshots.iter().skip(2);
        let total_bytes: u64 = counted_snapshots
            .map(|snapshot| snapshot.exclusive_bytes)
            .sum();
        self.snapshots.len() > MAX_SNAPSHOT_COUNT || total_bytes > MAX_SNAPSHOT_BYTES
    }

    /// Evicts the snapshot that leaves the smallest gap, so that they stay evenly spaced. Gaps
    /// close to `current_step` count more, which keeps short moves fast.
    fn evict_snapshot(&mut self, current_step: u64) {
        let last_step = self.snapshots[self.snapshots.len() - 1].position.step_count;
        let dense_distance = last_step as f64 * DENSE_FRACTION;
        let mut evicted_index = 1;
        let mut min_cost = f64::INFINITY;
        for index in 1..self.snapshots.len() {
            let step = self.snapshots[index].position.step_count;
            let next_step = match self.snapshots.get(index + 1) {
                Some(next_snapshot) => next_snapshot.position.step_count,
                None => last_step.max(current_step),
            };
            let gap = next_step - self.snapshots[index - 1].position.step_count;
            let distance = dense_distance.min(current_step.abs_diff(step) as f64);
            let cost = gap as f64 / (distance + 1.0);
            if cost < min_cost {
                min_cost = cost;
                evicted_index = index;
            }
        }
        self.snapshots.remove(evicted_index);
        self.update_exclusive_bytes(evicted_index);
    }

    fn discard_snapshots_after(&mut self, position: HistoryPosition) {
        let retained_count = self
            .snapshots
            .partition_point(|snapshot| snapshot.position <= position);
        self.snapshots.truncate(retained_count);
    }

    /// Applies and records an edit. After an error, `state` is unchanged.
    pub fn apply_edit(&mut self, engine: &Engine, state: &mut State, edit: Edit) -> Result<()> {
        let mut edited_state = state.clone();
        edit.apply_to(engine, &mut edited_state)?;
        self.discard_pending_edits();
        self.discard_snapshots_after(self.get_current_position(state));
        self.edits.push(Arc::new(RecordedEdit {
            step_count: state.step_count,
            cursor: state.cursor,
            edit,
            previous: self.get_last_edit(),
        }));
        self.applied_edit_count += 1;
        *state = edited_state;
        Ok(())
    }

    /// Whether the next pending edit is an [`Edit::IterationCount`].
    pub fn has_pending_extension(&self) -> bool {
        self.edits
            .get(self.applied_edit_count)
            .is_some_and(|recorded| matches!(recorded.edit, Edit::IterationCount(_)))
    }

    /// Applies the next pending edit, if it was made at the step of `state`.
    pub fn apply_pending_edit(&mut self, engine: &Engine, state: &mut State) -> Result<bool> {
        if let Some(recorded) = self.edits.get(self.applied_edit_count)
            && recorded.step_count == state.step_count
        {
            recorded.edit.apply_to(engine, state)?;
            self.applied_edit_count += 1;
            return Ok(true);
        }
        Ok(false)
    }

    /// Returns where the first pending edit was made, if there is one.
    pub fn discard_pending_edits(&mut self) -> Option<BranchPoint> {
        let branch = get_branch_point(&self.edits, self.applied_edit_count)?;
        self.edits.truncate(self.applied_edit_count);
        self.discard_snapshots_after(branch.position);
        Some(branch)
    }

    /// Iterates over the applied `set` edits, each with the number of steps before it.
    pub fn iter_value_edits(&self) -> impl DoubleEndedIterator<Item = (u64, &ValueEdit)> {
        let applied_edits = self.edits[..self.applied_edit_count].iter();
        applied_edits.filter_map(|recorded| match &recorded.edit {
            Edit::Value(edit) => Some((recorded.step_count, edit)),
            _ => None,
        })
    }

    /// Replaces the edits with `last_edit` and its predecessors. Returns where the two sequences
    /// first differ, if they do.
    pub fn replace_edits(&mut self, last_edit: Option<Arc<RecordedEdit>>) -> Option<BranchPoint> {
        let mut edits: Vec<Arc<RecordedEdit>> =
            std::iter::successors(last_edit, |recorded| recorded.previous.clone()).collect();
        edits.reverse();
        let common_count = std::iter::zip(&edits, &self.edits)
            .take_while(|(new, old)| Arc::ptr_eq(new, old))
            .count();
        let branches = [&edits, &self.edits].map(|edits| get_branch_point(edits, common_count));
        let branch = branches.into_iter().flatten().min()?;
        self.edits = edits;
        self.discard_snapshots_after(branch.position);
        Some(branch)
    }
}

/// Returns the point just before the edit at `index`.
fn get_branch_point(edits: &[Arc<RecordedEdit>], index: usize) -> Option<BranchPoint> {
    let recorded = edits.get(index)?;
    Some(BranchPoint {
        position: HistoryPosition {
            step_count: recorded.step_count,
            edit_count: index,
        },
        cursor: recorded.cursor,
    })
}
