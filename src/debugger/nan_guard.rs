//! Applies the test of `break nan` to a run that has no debugger.

use std::ops::ControlFlow;

use super::nan::NanDetector;
use super::report::Report;
use super::stop::{Stop, StopReason};
use crate::base::error::Result;
use crate::engine::Engine;
use crate::engine::run::StepGuard;
use crate::engine::state::{Event, State};

/// Stops a run at the first NaN or infinity. The engine must retain all values.
#[derive(Default)]
pub struct NanGuard {
    detector: NanDetector,
    /// Present once the guard has stopped the run.
    pub report: Option<Report>,
}

impl StepGuard for NanGuard {
    fn check_step(
        &mut self,
        engine: &Engine,
        state: &State,
        event: &Event,
    ) -> Result<ControlFlow<()>> {
        if engine.is_skipped(state, event) {
            return Ok(ControlFlow::Continue(()));
        }
        let Some(non_finite) = self.detector.check_step(engine, state, event)? else {
            return Ok(ControlFlow::Continue(()));
        };
        let stop = Stop {
            reason: StopReason::Nan,
            nan: Some(Box::new(non_finite)),
            ..Stop::default()
        };
        let mut report = Report::new(engine, state, stop);
        // The summary of the run has them.
        report.overflows = None;
        self.report = Some(report);
        Ok(ControlFlow::Break(()))
    }
}
