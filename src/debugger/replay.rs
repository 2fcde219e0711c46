//! Runs recorded steps again on a copy of the state, so that the debugger keeps its position.

use std::ops::{ControlFlow, Range};

use super::history::Replay;
use super::session::Debugger;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::engine::state::{Event, State};

impl Debugger {
    /// Returns a replay whose state is the one right after `step_count` steps, before any edit
    /// that was made there.
    pub fn start_replay(&self, step_count: u64) -> Result<Replay<'_>> {
        let position = self.history.find_first_position(step_count);
        let mut replay = self.history.replay_from_snapshot(&self.engine, position);
        replay.run_to(step_count)?;
        Ok(replay)
    }

    /// Returns the state that the step after the first `step_count` steps reads: the one after
    /// those steps, and after the edits that were made there.
    pub fn reconstruct_state(&self, step_count: u64) -> Result<State> {
        if step_count >= self.state.step_count {
            return Ok(self.state.clone());
        }
        let mut replay = self.start_replay(step_count)?;
        replay.apply_edits()?;
        Ok(replay.state)
    }

    /// Replays the steps whose indices are in `steps`, up to the current position, and calls
    /// `visit` with the state after each. `0..self.state.step_count` is the whole history.
    pub fn visit_steps(
        &self,
        steps: Range<u64>,
        progress: &Progress,
        mut visit: impl FnMut(&State, &Event) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let end = steps.end.min(self.state.step_count);
        let mut replay = self.start_replay(steps.start.min(end))?;
        while replay.state.step_count < end
            && let Some(event) = replay.run_step()?
        {
            progress.check_cancelled()?;
            if visit(&replay.state, &event)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
