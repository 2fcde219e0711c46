//! Describes the selected op's inputs and outputs, for the sidebar.

use std::sync::Arc;

use ratatui::text::Line;

use super::step_rows::ValueSummary;
use crate::base::ids::{OpId, TensorId};
use crate::engine::inspect::InspectionTarget;
use crate::tui::context::Context;
use crate::tui::debugger_client::Snapshot;
use crate::tui::widgets::spans::{PLAIN, create_name_cell, create_span};

const MAX_INPUT_COUNT: usize = 8;
const MAX_OUTPUT_COUNT: usize = 4;

/// Returns the name, the type and the latest values of each operand.
pub fn format_operands(
    op_id: OpId,
    snapshot: &Arc<Snapshot>,
    context: &mut Context,
    width: usize,
) -> Vec<Line<'static>> {
    let theme = context.theme;
    let Some(graph) = snapshot.engine.graph() else {
        return Vec::new();
    };
    let op = &graph.ops[op_id];
    let mut tensor_ids: Vec<TensorId> = op.iter_inputs().take(MAX_INPUT_COUNT).collect();
    let input_count = tensor_ids.len();
    tensor_ids.extend(op.iter_outputs().take(MAX_OUTPUT_COUNT));

    let job_snapshot = snapshot.clone();
    let job_tensor_ids = tensor_ids.clone();
    let poll = context.jobs.poll((snapshot.revision, op_id), move |_| {
        let mut summaries = Vec::new();
        for tensor_id in job_tensor_ids {
            let target = InspectionTarget::Tensor(tensor_id);
            summaries.push(ValueSummary::compute(
                &job_snapshot,
                target,
                job_snapshot.replica,
            ));
        }
        Ok(summaries)
    });
    let summaries: Arc<Vec<Option<ValueSummary>>> = poll.into_ready().unwrap_or_default();

    let mut lines = Vec::new();
    for (index, &tensor_id) in tensor_ids.iter().enumerate() {
        let tensor = &graph[tensor_id];
        let direction = if index < input_count { "in  " } else { "out " };
        lines.push(Line::from(vec![
            create_span(direction, theme.accent()),
            create_name_cell(&tensor.name, width.saturating_sub(5), PLAIN),
        ]));
        lines.push(Line::styled(
            format!("    {}", tensor.format_type()),
            theme.dim(),
        ));
        lines.push(match summaries.get(index) {
            Some(Some(summary)) => {
                Line::styled(format!("    {}", summary.text), summary.get_style(theme))
            }
            _ => Line::styled("    …", theme.dim()),
        });
    }
    lines
}
