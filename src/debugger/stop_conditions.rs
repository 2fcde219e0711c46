//! Decides whether a step stops the run. It does not depend on the command that ran the step.

use super::breakpoint::{Breakpoint, Trigger};
use super::nan::NanDetector;
use super::reference::Reference;
use super::stop::{Stop, StopReason};
use crate::base::error::{Context, Result};
use crate::engine::Engine;
use crate::engine::state::{Event, State};

pub struct StopConditions<'a> {
    pub breakpoints: &'a [Breakpoint],
    pub nan_detector: &'a mut NanDetector,
    /// The run given to `--against`.
    pub reference: Option<&'a mut Reference>,
}

impl StopConditions<'_> {
    /// Tests the step `event`, which led to `state`. A NaN has the highest priority, because its
    /// report has the most detail; a divergence has the next.
    pub fn find_stop(
        &mut self,
        engine: &Engine,
        state: &State,
        event: &Event,
    ) -> Result<Option<Stop>> {
        // Every step is compared, also one that stops for another reason.
        let divergence = match &mut self.reference {
            Some(reference) => reference.check_step(engine, state, event)?.map(Box::new),
            None => None,
        };
        let mut breakpoints = self.breakpoints.iter();
        if let Some(breakpoint) = breakpoints.find(|breakpoint| breakpoint.trigger == Trigger::Nan)
            && !engine.is_skipped(state, event)
            && let Some(non_finite) = self.nan_detector.check_step(engine, state, event)?
        {
            return Ok(Some(Stop {
                nan: Some(Box::new(non_finite)),
                divergence,
                ..create_stop(breakpoint)
            }));
        }
        if divergence.is_some() {
            return Ok(Some(Stop {
                reason: StopReason::Breakpoint,
                divergence,
                ..Stop::default()
            }));
        }
        for breakpoint in self.breakpoints {
            if breakpoint.matches_step(engine, state, event)
                && let Some(stop) = check_condition(breakpoint, engine, state, event)?
            {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }
}

/// Returns the stop at `breakpoint`, unless it has a condition that does not hold.
fn check_condition(
    breakpoint: &Breakpoint,
    engine: &Engine,
    state: &State,
    event: &Event,
) -> Result<Option<Stop>> {
    let Some(condition) = &breakpoint.condition else {
        return Ok(Some(create_stop(breakpoint)));
    };
    let hit = condition
        .find_hit(engine, state, event)
        .with_context(|| format!("breakpoint {}", breakpoint.number))?;
    Ok(hit.map(|hit| Stop {
        condition: Some(Box::new(hit)),
        ..create_stop(breakpoint)
    }))
}

fn create_stop(breakpoint: &Breakpoint) -> Stop {
    let reason = match breakpoint.trigger.get_event() {
        Some(Trigger::Nan) => StopReason::Nan,
        Some(Trigger::Wrap) => StopReason::Wrap,
        _ => StopReason::Breakpoint,
    };
    Stop {
        reason,
        breakpoint_number: Some(breakpoint.number),
        ..Stop::default()
    }
}
