//! Advances a run by one transfer or op.

use super::instance::Engine;
use super::state::{Event, State};
use super::task_sequence::Task;
use crate::base::error::{Context, Result};

impl Engine {
    /// Runs the next task. Returns `None` at the end of the run. After an error, `state` is still
    /// before that task.
    pub fn step(&self, state: &mut State) -> Result<Option<Event>> {
        self.step_and_print(state, &mut |_| {})
    }

    /// As [`Self::step`], and passes each line of a PrintTensor op to `print`.
    pub fn step_and_print(
        &self,
        state: &mut State,
        print: &mut dyn FnMut(&str),
    ) -> Result<Option<Event>> {
        let cursor = state.cursor;
        let Some(task) = self.tasks.get_task(cursor) else {
            return Ok(None);
        };
        let mut event = Event {
            cursor,
            task,
            batch: self.tasks.get_batch(cursor),
            element: None,
            has_wrapped: false,
        };
        let result = match task {
            Task::Transfer { stream, replica } => self
                .run_transfer(state, stream, replica, &mut event)
                .with_context(|| self.bundle().streams[stream].format_label()),
            Task::Op(op_id) => self.run_op(state, op_id, &event, print),
            Task::Idle => Ok(()),
        };
        result.with_context(|| event.describe_location())?;
        state.cursor = self.tasks.advance_cursor(cursor, state.iteration_count);
        state.last_event = Some(event);
        state.step_count += 1;
        Ok(Some(event))
    }
}
