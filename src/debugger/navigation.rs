//! Moves the debugger to any point of the run, from the nearest snapshot.

use super::history::{Destination, Edit, HistoryPosition};
use super::session::{Debugger, UndoPoint};
use crate::base::error::Result;

impl Debugger {
    /// Moves to `destination` without stopping at breakpoints, and discards the edits after it.
    /// `should_stop` is called after each step. Returns whether the move was completed.
    pub(super) fn move_to(
        &mut self,
        destination: Destination,
        should_stop: &mut dyn FnMut(&Self) -> bool,
    ) -> Result<bool> {
        let iteration_count = self.state.iteration_count;
        let current_position = self.history.get_current_position(&self.state);
        let is_complete = self.move_from(current_position, destination, should_stop)?;
        if self.state.iteration_count < iteration_count {
            // The run keeps its length, although the edit that extended it was discarded.
            self.resynchronize()?;
            self.apply_edit(Edit::IterationCount(iteration_count))?;
        }
        Ok(is_complete)
    }

    /// Returns to `undo_point`, with exactly the edits that had been made there.
    pub(super) fn restore_undo_point(&mut self, undo_point: UndoPoint) -> Result<()> {
        let current_position = self.history.get_current_position(&self.state);
        let mut valid_position = current_position;
        if let Some(branch) = self.history.replace_edits(undo_point.last_edit) {
            self.timeline.discard_after(branch.cursor);
            valid_position = valid_position.min(branch.position);
        }
        let destination = Destination::Position(undo_point.position);
        self.move_from(valid_position, destination, &mut |_| false)?;
        self.nan_detector.first_report_step = undo_point.first_nan_step;
        self.stop = undo_point.stop;
        Ok(())
    }

    /// The steps up to `valid_position` are those that led to the current state.
    fn move_from(
        &mut self,
        valid_position: HistoryPosition,
        destination: Destination,
        should_stop: &mut dyn FnMut(&Self) -> bool,
    ) -> Result<bool> {
        let complete_step_count = self.jump_toward(valid_position, destination);
        self.history.resume_clock();
        let result = self.run_to(destination, &mut |debugger| {
            debugger.state.step_count >= complete_step_count && should_stop(debugger)
        });
        if let Some(branch) = self.history.discard_pending_edits() {
            self.timeline.discard_after(branch.cursor);
        }
        self.nan_detector.discard_after(self.state.step_count);
        result
    }

    /// Restores the last snapshot before `destination`, unless the current state is closer.
    /// Returns the step count from which the state has all values.
    fn jump_toward(&mut self, valid_position: HistoryPosition, destination: Destination) -> u64 {
        // `--against` has to compare every step, so it cannot skip to a later snapshot.
        let limit = self.reference.is_some().then_some(valid_position);
        let snapshot = self.history.find_snapshot(destination, limit);
        let current_position = self.history.get_current_position(&self.state);
        if current_position == valid_position
            && snapshot.position <= current_position
            && !destination.is_passed(&self.state, current_position)
        {
            return 0;
        }
        let position = snapshot.position;
        let complete_step_count = snapshot.complete_step_count;
        self.state = snapshot.state.clone();
        self.history.set_position(position);
        if let Some(reference) = &mut self.reference {
            reference.discard_after(self.state.step_count);
        }
        for series in &mut self.series {
            series.move_to(&self.engine, &self.state);
        }
        complete_step_count
    }

    fn run_to(
        &mut self,
        destination: Destination,
        should_stop: &mut dyn FnMut(&Self) -> bool,
    ) -> Result<bool> {
        loop {
            let position = self.history.get_current_position(&self.state);
            let is_reached = destination.is_reached(&self.state, position);
            // Discarding an `iterations` edit would also discard the later snapshots.
            if is_reached
                && !self.keeps_edits_at(destination)
                && !self.history.has_pending_extension()
            {
                return Ok(true);
            }
            if self
                .history
                .apply_pending_edit(&self.engine, &mut self.state)?
            {
                continue;
            }
            if is_reached {
                return Ok(true);
            }
            let Some(event) = self.run_step()? else {
                return Ok(true);
            };
            if let Some(reference) = &mut self.reference {
                let divergence = reference.check_step(&self.engine, &self.state, &event)?;
                self.has_ever_diverged |= divergence.is_some();
            }
            if should_stop(self) {
                let position = self.history.get_current_position(&self.state);
                return Ok(destination.is_reached(&self.state, position));
            }
        }
    }

    /// Whether the edits made at `destination` apply. With `--resync` they do not, since the
    /// reference run's weights would replace those to be inspected.
    fn keeps_edits_at(&self, destination: Destination) -> bool {
        let reference = self.reference.as_ref();
        matches!(destination, Destination::Cursor(_))
            && !reference.is_some_and(|reference| reference.options.resync)
    }
}
