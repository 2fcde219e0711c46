//! `reverse-continue`: returns to the previous breakpoint hit.

use std::ops::{ControlFlow, Range};

use super::arguments::Arguments;
use super::definition::{Command, Monitor};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::debugger::breakpoint::Trigger;
use crate::debugger::coverage::Coverage;
use crate::debugger::history::Destination;
use crate::debugger::nan::NanDetector;
use crate::debugger::reference::Reference;
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;
use crate::debugger::stop::Stop;
use crate::debugger::stop_conditions::StopConditions;

#[derive(Default)]
struct Hit {
    step_count: u64,
    stop: Stop,
    /// The step at which `break nan` first stops, if that is not after this hit.
    first_nan_step: Option<u64>,
}

pub fn parse_reverse_continue(arguments: Arguments) -> Result<Command> {
    arguments.require_empty()?;
    Ok(Command::ReverseContinue)
}

/// Without an earlier hit, returns to the start of the run.
pub fn continue_backward(debugger: &mut Debugger, monitor: &mut Monitor) -> Result<Reply> {
    let hit = match find_previous_hit(debugger, monitor.progress) {
        Ok(hit) => hit.unwrap_or_default(),
        Err(_) if monitor.progress.check_cancelled().is_err() => {
            return Ok(Reply::Message("interrupted".into()));
        }
        Err(error) => return Err(error),
    };
    debugger.start_move();
    let position = debugger.history.find_first_position(hit.step_count);
    debugger.move_to(Destination::Position(position), &mut |_| false)?;
    debugger.nan_detector.first_report_step = hit.first_nan_step;
    Ok(debugger.finish_move(hit.stop))
}

fn find_previous_hit(debugger: &mut Debugger, progress: &Progress) -> Result<Option<Hit>> {
    let Some(mut reference) = debugger.reference.take() else {
        if debugger.breakpoints.is_empty() {
            return Ok(None);
        }
        return search_backward(debugger, None, progress);
    };
    // The search compares steps again, which must not count twice.
    let coverage = reference.replace_coverage(Coverage::default());
    let result = search_backward(debugger, Some(&mut reference), progress);
    reference.replace_coverage(coverage);
    debugger.reference = Some(reference);
    result
}

/// Searches the intervals between snapshots, latest first.
fn search_backward(
    debugger: &Debugger,
    mut reference: Option<&mut Reference>,
    progress: &Progress,
) -> Result<Option<Hit>> {
    // Whether `break nan` stops at a step depends on whether it stopped at any earlier one.
    let mut breakpoints = debugger.breakpoints.iter();
    let needs_all_steps = breakpoints.any(|breakpoint| breakpoint.trigger == Trigger::Nan);
    let mut end = debugger.state.step_count.saturating_sub(1);
    while end > 0 {
        let start = if needs_all_steps {
            0
        } else {
            debugger.history.find_snapshot_step_before(end)
        };
        let hit = find_last_hit(debugger, start..end, reference.as_deref_mut(), progress)?;
        if hit.is_some() {
            return Ok(hit);
        }
        end = start;
    }
    Ok(None)
}

fn find_last_hit(
    debugger: &Debugger,
    steps: Range<u64>,
    reference: Option<&mut Reference>,
    progress: &Progress,
) -> Result<Option<Hit>> {
    let mut nan_detector = NanDetector::default();
    let mut conditions = StopConditions {
        breakpoints: &debugger.breakpoints,
        nan_detector: &mut nan_detector,
        reference,
    };
    let mut last_hit = None;
    debugger.visit_steps(steps, progress, |state, event| {
        if let Some(stop) = conditions.find_stop(&debugger.engine, state, event)? {
            last_hit = Some(Hit {
                step_count: state.step_count,
                stop,
                first_nan_step: conditions.nan_detector.first_report_step,
            });
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(last_hit)
}
