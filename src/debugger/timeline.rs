//! The notable points of a run, for an overview of it.

use super::stop::StopReason;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Cursor;
use crate::workspace::Workspace;

/// Above this count, the oldest stop is evicted.
const MAX_STOP_COUNT: usize = 1000;

#[derive(Clone, Copy)]
pub struct StopMark {
    /// The step that caused the stop.
    pub event: Event,
    /// The cursor of the step after the stop.
    pub cursor: Cursor,
    pub reason: StopReason,
}

#[derive(Clone, Default)]
pub struct Timeline {
    /// The number of iterations that have started, including those after the current position.
    pub visited_iteration_count: u64,
    /// The iterations in which an infeed wrapped, in ascending order.
    pub wrap_iterations: Vec<u64>,
    /// The iterations that `save` wrote or that the open run directory has, in ascending order.
    pub checkpoint_iterations: Vec<u64>,
    pub stops: Vec<StopMark>,
}

impl Timeline {
    pub(super) fn new(workspace: &Workspace) -> Self {
        let mut timeline = Self::default();
        if let Some(run) = workspace.run.clone().filter(|run| run.is_numbered) {
            for saved in run
                .renumber_after(workspace.start_checkpoint())
                .saved_iterations
            {
                timeline.record_checkpoint(saved.iteration);
            }
        }
        timeline
    }

    pub(super) fn record_checkpoint(&mut self, iteration: u64) {
        if let Err(index) = self.checkpoint_iterations.binary_search(&iteration) {
            self.checkpoint_iterations.insert(index, iteration);
        }
    }

    pub(super) fn record_step(&mut self, event: &Event) {
        let iteration = event.cursor.iteration;
        self.visited_iteration_count = self.visited_iteration_count.max(iteration + 1);
        if event.has_wrapped && self.wrap_iterations.last() < Some(&iteration) {
            self.wrap_iterations.push(iteration);
        }
    }

    pub(super) fn record_stop(&mut self, state: &State, reason: StopReason) {
        if matches!(reason, StopReason::Step | StopReason::Finished) {
            return;
        }
        let Some(event) = state.last_event else {
            return;
        };
        self.stops.retain(|stop| stop.cursor != state.cursor);
        if self.stops.len() == MAX_STOP_COUNT {
            self.stops.remove(0);
        }
        self.stops.push(StopMark {
            event,
            cursor: state.cursor,
            reason,
        });
    }

    /// Discards the records after `cursor`, which an edit has invalidated.
    pub(super) fn discard_after(&mut self, cursor: Cursor) {
        self.visited_iteration_count = self.visited_iteration_count.min(cursor.iteration + 1);
        let wrap_count = self
            .wrap_iterations
            .partition_point(|&iteration| iteration <= cursor.iteration);
        self.wrap_iterations.truncate(wrap_count);
        self.stops.retain(|stop| stop.cursor <= cursor);
    }
}
