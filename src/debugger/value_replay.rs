//! Computes a [`ValueHistory`] by replaying the run.

use std::ops::ControlFlow;

use super::expression::{Expression, ScalarUse, Scope, find_completed_batch};
use super::session::Debugger;
use super::value_history::{HistoryPoint, ValueHistory};
use crate::base::error::{Context, Result};
use crate::base::progress::Progress;
use crate::bundle::StreamKind;
use crate::engine::Engine;
use crate::engine::inspect::InspectionTarget;

/// Whether `expression` names a stream that is transferred only after an iteration's batches.
fn reads_output_stream(engine: &Engine, expression: &Expression) -> bool {
    let streams = &engine.bundle().streams;
    expression.iter_targets().any(|target| match target {
        InspectionTarget::Stream(stream_id) => streams[stream_id].kind == StreamKind::Output,
        InspectionTarget::Tensor(_) => false,
    })
}

impl Debugger {
    /// Replays the run up to the current position, and evaluates `text` at the end of each batch.
    pub fn compute_value_history(&self, text: &str, progress: &Progress) -> Result<ValueHistory> {
        let engine = &*self.engine;
        let expression = Expression::parse(engine, text)?;
        let current_scope = Scope::for_latest_values(engine, &self.state, self.replica);
        expression.check_scalar(current_scope, ScalarUse::Series)?;
        let is_per_iteration = reads_output_stream(engine, &expression);
        let mut points = Vec::new();
        self.visit_steps(0..self.state.step_count, progress, |state, event| {
            let completed_batch = if is_per_iteration {
                let ends_iteration = engine.tasks.ends_iteration(event.cursor, state.cursor);
                ends_iteration.then_some(engine.tasks.batch_count - 1)
            } else {
                find_completed_batch(engine, state, event)
            };
            let Some(batch) = completed_batch else {
                return Ok(ControlFlow::Continue(()));
            };
            let scope = Scope {
                state,
                batch: Some(batch),
                ..current_scope
            };
            let value = expression
                .compute_scalar(scope, ScalarUse::Series)
                .with_context(|| event.describe_location())?;
            points.extend(value.map(|value| HistoryPoint {
                iteration: event.cursor.iteration,
                batch,
                value,
            }));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(ValueHistory::new(text, points))
    }
}
