//! The pane that lists the steps of the current program.

use std::ops::Range;
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::folding::{Row, Rows};
use super::step_rows::{StepFormatter, ValueSummary};
use super::steps::{ProgramSteps, find_inspection_target};
use crate::base::error::Result;
use crate::base::ids::ReplicaId;
use crate::base::progress::Progress;
use crate::engine::inspect::InspectionTarget;
use crate::engine::task_sequence::Task;
use crate::tui::context::Context;
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::Focus;
use crate::tui::widgets::list::List;
use crate::tui::widgets::padding::extend_into_left_padding;
use crate::tui::widgets::pane::draw_pane;

/// A value to summarize.
struct SummaryRequest {
    target: InspectionTarget,
    replica: ReplicaId,
}

pub fn draw_step_list(
    area: Rect,
    buffer: &mut Buffer,
    context: &mut Context,
    steps: &ProgramSteps,
    rows: &Rows,
    list: &mut List,
) {
    let theme = context.theme;
    let title = format_title(steps);
    let status = format_status(steps.snapshot, context);
    let list_area = extend_into_left_padding(draw_pane(
        area,
        buffer,
        theme,
        Focus::Focused,
        &title,
        &status,
    ));
    let visible_rows = list.update_visible_rows(list_area, rows.row_count);
    let summaries = poll_summaries(steps, rows, &visible_rows, context);
    let op_type_width = poll_op_type_width(context);
    let formatter = StepFormatter::new(steps, context, list_area.width, op_type_width);
    list.draw(
        list_area,
        buffer,
        theme,
        Some(Focus::Focused),
        rows.row_count,
        |row_index| match rows.get_row(row_index) {
            Some(Row::Step(step_index)) => {
                let summary = summaries.get(row_index - visible_rows.start);
                formatter.format_row(step_index, summary.and_then(Option::as_ref))
            }
            Some(Row::Header {
                role,
                steps,
                is_folded,
            }) => formatter.format_header(role, steps, is_folded),
            None => Line::default(),
        },
    );
}

fn format_title(steps: &ProgramSteps) -> String {
    let snapshot = steps.snapshot;
    let program = snapshot.engine.tasks.get_program(steps.cursor);
    let program_name = program.map_or("Finished", |program| program.name());
    let mut parts = vec![program_name.to_owned()];
    if steps.is_main_program() {
        parts.push(format!("iteration {}", steps.cursor.iteration));
    }
    if !steps.is_program_complete
        && let Some(batch) = snapshot.report.batch
    {
        parts.push(format!("batch {batch}"));
    }
    if snapshot.engine.bundle().replica_count() > 1 {
        parts.push(format!("replica {}", snapshot.replica));
    }
    parts.join("  ")
}

fn format_status(snapshot: &Snapshot, context: &Context) -> String {
    let report = &snapshot.report;
    let mut parts: Vec<String> = Vec::new();
    if context.is_engine_running() {
        parts.push("running…".into());
    } else if let Some(stop_title) = report.stop.format_title() {
        parts.push(stop_title);
    }
    if report.stop.divergence.is_none()
        && let Some(comparison) = &report.comparison
    {
        parts.push(comparison.verdict.label().into());
    }
    parts.push(match &report.overflows {
        Some(overflows) => overflows.format_label(),
        None => snapshot.engine.describe_mode().into(),
    });
    parts.join(" · ")
}

/// Returns the length of the model's longest op type, or 0 while it is being computed.
fn poll_op_type_width(context: &mut Context) -> usize {
    let workspace = context.workspace.clone();
    let poll = context.jobs.poll((), move |_| {
        let ops = workspace
            .plan()
            .into_iter()
            .flat_map(|plan| &plan.graph.ops);
        Ok(ops.map(|op| op.node.op_type.len()).max().unwrap_or(0))
    });
    poll.into_ready().map_or(0, |width| *width)
}

/// Returns a summary for each of `visible_rows`, or nothing while they are being computed.
fn poll_summaries(
    steps: &ProgramSteps,
    rows: &Rows,
    visible_rows: &Range<usize>,
    context: &mut Context,
) -> Arc<Vec<Option<ValueSummary>>> {
    let mut step_indices = Vec::new();
    for row_index in visible_rows.clone() {
        step_indices.push(match rows.get_row(row_index) {
            Some(Row::Step(step_index)) => Some(step_index),
            _ => None,
        });
    }
    let requests: Vec<_> = step_indices
        .iter()
        .map(|&step_index| create_summary_request(steps, step_index?))
        .collect();
    let snapshot = steps.snapshot.clone();
    let key = (snapshot.revision, step_indices);
    let poll = context.jobs.poll(key, move |progress| {
        summarize_values(&snapshot, &requests, progress)
    });
    poll.into_ready().unwrap_or_default()
}

/// Returns `None` for a step that has no value yet.
fn create_summary_request(steps: &ProgramSteps, step_index: usize) -> Option<SummaryRequest> {
    let snapshot = steps.snapshot;
    let step = steps.get_step(step_index)?;
    if !snapshot.engine.is_computed || !steps.has_run(step) {
        return None;
    }
    let replica = match step.task {
        Task::Transfer { replica, .. } => replica,
        Task::Op(_) | Task::Idle => snapshot.replica,
    };
    let target = find_inspection_target(snapshot, step.task)?;
    Some(SummaryRequest { target, replica })
}

fn summarize_values(
    snapshot: &Snapshot,
    requests: &[Option<SummaryRequest>],
    progress: &Progress,
) -> Result<Vec<Option<ValueSummary>>> {
    let mut summaries = Vec::new();
    for request in requests {
        progress.check_cancelled()?;
        summaries.push(
            request.as_ref().and_then(|request| {
                ValueSummary::compute(snapshot, request.target, request.replica)
            }),
        );
    }
    Ok(summaries)
}
