//! Formats the rows of the step list.

use std::ops::Range;

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::steps::{ProgramSteps, Step};
use crate::base::ids::{ReplicaId, StreamId};
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::{Direction, StreamKind};
use crate::engine::inspect::InspectionTarget;
use crate::engine::task_sequence::{RunPhase, Task};
use crate::engine::training_role::TrainingRole;
use crate::ir::graph::Graph;
use crate::ir::op::{Op, OpKind};
use crate::tui::context::Context;
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{PLAIN, create_cell, create_name_cell, create_span};
use crate::tui::widgets::stream_status::format_stream_status;

pub struct ValueSummary {
    pub text: String,
    has_non_finite: bool,
}

impl ValueSummary {
    /// Returns `None` if the value cannot be read.
    pub fn compute(
        snapshot: &Snapshot,
        target: InspectionTarget,
        replica: ReplicaId,
    ) -> Option<Self> {
        let engine = &snapshot.engine;
        let inspection = engine
            .inspect_value(&snapshot.state, target, replica)
            .ok()?;
        let mut has_non_finite = false;
        if let Some(tensor) = &inspection.tensor {
            let stats = tensor.compute_range_stats(&Progress::default()).ok()?;
            has_non_finite = stats.nan_count + stats.infinite_count > 0;
        }
        Some(Self {
            text: inspection.format_summary().ok()?,
            has_non_finite,
        })
    }

    pub fn get_style(&self, theme: Theme) -> Style {
        if self.has_non_finite {
            theme.error()
        } else {
            PLAIN
        }
    }
}

/// A width of 0 hides the column.
struct ColumnWidths {
    name: usize,
    description: usize,
    tensor_type: usize,
}

impl ColumnWidths {
    /// The description gets a third of the width, or up to half if `op_description_width` needs it.
    fn new(available_width: usize, op_description_width: usize) -> Self {
        match available_width {
            ..44 => Self {
                name: available_width.saturating_sub(5).min(30),
                description: 0,
                tensor_type: 0,
            },
            44..60 => Self {
                name: available_width - 21,
                description: 0,
                tensor_type: 16,
            },
            _ => {
                let shared_width = available_width - 20;
                let description = op_description_width
                    .clamp(shared_width / 3, shared_width / 2)
                    .min(30);
                Self {
                    name: (shared_width - description).min(64),
                    description,
                    tensor_type: 18,
                }
            }
        }
    }
}

/// The text of one row's columns.
struct StepCells {
    name: String,
    description: String,
    tensor_type: String,
    /// Replaces the summary of the values.
    detail: Option<Span<'static>>,
}

pub struct StepFormatter<'a> {
    steps: &'a ProgramSteps<'a>,
    context: &'a Context,
    widths: ColumnWidths,
}

impl<'a> StepFormatter<'a> {
    pub fn new(
        steps: &'a ProgramSteps<'a>,
        context: &'a Context,
        width: u16,
        op_type_width: usize,
    ) -> Self {
        let is_pipelined = steps.snapshot.engine.tasks.stages.len() > 1;
        // The markers, the stage and the summary take the reserved width.
        let reserved_width = if is_pipelined { 23 } else { 21 };
        let available_width = usize::from(width).saturating_sub(reserved_width);
        Self {
            steps,
            context,
            widths: ColumnWidths::new(available_width, "ipu 0 ".len() + op_type_width),
        }
    }

    pub fn format_row(&self, step_index: usize, summary: Option<&ValueSummary>) -> Line<'static> {
        let theme = self.context.theme;
        let Some(step) = self.steps.get_step(step_index) else {
            return Line::default();
        };
        let has_run = self.steps.has_run(step);
        let cells = match (step.task, self.steps.snapshot.engine.bound_model()) {
            (Task::Transfer { stream, replica }, _) => {
                let detail = self.describe_transfer(step, stream, replica);
                self.format_transfer_cells(stream, detail)
            }
            (Task::Op(op_id), Some(bound_model)) => {
                let graph = &bound_model.plan.graph;
                format_op_cells(graph, &graph.ops[op_id], theme)
            }
            _ => return Line::styled("  nothing to transfer", theme.dim()),
        };

        let mut spans = self.format_markers(step_index, step);
        let name_style = if has_run { PLAIN } else { theme.dim() };
        spans.push(create_name_cell(&cells.name, self.widths.name, name_style));
        if self.widths.description > 0 {
            spans.push(create_name_cell(
                &cells.description,
                self.widths.description,
                theme.dim(),
            ));
        }
        if self.widths.tensor_type > 0 {
            spans.push(create_name_cell(
                &cells.tensor_type,
                self.widths.tensor_type,
                theme.dim(),
            ));
        }
        if let Some(detail) = cells.detail {
            spans.push(detail);
        } else if let Some(summary) = summary {
            spans.push(create_span(&summary.text, summary.get_style(theme)));
        }
        Line::from(spans)
    }

    /// Formats the row above the steps of one role.
    pub fn format_header(
        &self,
        role: TrainingRole,
        step_range: Range<usize>,
        is_folded: bool,
    ) -> Line<'static> {
        let theme = self.context.theme;
        let fold_marker = if is_folded { "▸" } else { "▾" };
        let mut spans = vec![
            create_span(
                format!("{fold_marker} {:<9}", role.get_name()),
                theme.title(),
            ),
            create_span(text::format_count(step_range.len(), "op"), theme.dim()),
        ];
        if is_folded
            && !self.steps.is_program_complete
            && let Some(latest_index) = self.steps.find_latest_index()
            && step_range.contains(&latest_index)
            && let Some(name) = &self.steps.snapshot.report.op
        {
            spans.push(create_span(
                format!("  ● {}", text::escape(name)),
                theme.accent(),
            ));
        }
        Line::from(spans)
    }

    /// Formats the progress marker, the breakpoint marker and the pipeline stage.
    fn format_markers(&self, step_index: usize, step: Step) -> Vec<Span<'static>> {
        let theme = self.context.theme;
        let steps = self.steps;
        let is_latest = steps.find_latest_index() == Some(step_index);
        let progress_marker = if is_latest && !steps.is_program_complete {
            create_span("●", theme.title())
        } else if steps.has_run(step) {
            create_span("✓", theme.success())
        } else {
            create_span(" ", PLAIN)
        };
        let mut breakpoints = steps.snapshot.breakpoints.iter();
        let has_breakpoint = breakpoints.any(|breakpoint| breakpoint.targets.contains(step.task));
        let breakpoint_marker = create_span(if has_breakpoint { "◆" } else { " " }, theme.error());
        let mut spans = vec![progress_marker, breakpoint_marker];

        let stage_count = steps.snapshot.engine.tasks.stages.len();
        if stage_count > 1 && steps.is_main_program() {
            let label = match step.cursor.phase {
                RunPhase::Batches => format!("s{}", step.cursor.stage),
                _ => String::new(),
            };
            let width = if stage_count > 10 { 3 } else { 2 };
            spans.push(create_cell(
                &label,
                width,
                theme.get_series_style(step.cursor.stage.index()),
            ));
        }
        spans
    }

    fn format_transfer_cells(
        &self,
        stream_id: StreamId,
        detail: Option<Span<'static>>,
    ) -> StepCells {
        let stream = &self.steps.snapshot.engine.bundle().streams[stream_id];
        let is_name_visible = self.widths.description > 0 || stream.handle.contains(&stream.name);
        let name = if is_name_visible {
            stream.format_label()
        } else {
            format!("{} {}", stream.format_label(), stream.name)
        };
        StepCells {
            name,
            description: stream.name.clone(),
            tensor_type: stream.ty.to_string(),
            detail,
        }
    }

    /// Describes the data of a transfer, or why there is none. Returns `None` if the summary of the
    /// values is more informative.
    fn describe_transfer(
        &self,
        step: Step,
        stream_id: StreamId,
        replica: ReplicaId,
    ) -> Option<Span<'static>> {
        let theme = self.context.theme;
        let engine = &self.steps.snapshot.engine;
        let state = &self.steps.snapshot.state;
        let bundle = engine.bundle();
        let stream = &bundle.streams[stream_id];
        let Ok(source) = bundle.describe_source(stream_id) else {
            return Some(format_stream_status(stream_id, self.context));
        };
        let prefix = match bundle.replica_count() {
            1 => String::new(),
            _ => format!("r{replica} "),
        };
        let has_run = self.steps.has_run(step);
        let is_bound = engine.get_bound_tensor(stream_id).is_some();
        let is_output = stream.direction == Direction::Out;

        if is_output
            && stream.kind != StreamKind::CheckpointClear
            && (!is_bound || has_run && engine.is_result_unknown(state, stream_id))
        {
            return Some(create_span(format!("{prefix}not computed"), theme.dim()));
        }
        if has_run && let Some(elements) = self.describe_feed_elements(stream_id, replica) {
            return if is_output {
                None
            } else {
                Some(create_span(prefix + &elements, PLAIN))
            };
        }
        if stream.feed_index.is_some() || stream.kind == StreamKind::Seed {
            Some(create_span(prefix, theme.dim()))
        } else if is_bound && has_run {
            None
        } else if stream.needs_data() {
            Some(create_span(source, theme.dim()))
        } else {
            Some(Span::default())
        }
    }

    /// Names the elements that a feed has transferred to or from `replica`, if there are any.
    fn describe_feed_elements(&self, stream_id: StreamId, replica: ReplicaId) -> Option<String> {
        let engine = &self.steps.snapshot.engine;
        engine.bundle().streams[stream_id].feed_index?;
        let feed_state = engine.get_feed_state(&self.steps.snapshot.state, stream_id);
        let first = feed_state.first_elements[replica]?;
        let last = feed_state.last_elements[replica]?;
        Some(match engine.tasks.batch_count {
            2 if self.steps.is_program_complete => format!("elements {first}, {last}"),
            3.. if self.steps.is_program_complete => format!("elements {first} … {last}"),
            _ => format!("element {last}"),
        })
    }
}

fn format_op_cells(graph: &Graph, op: &Op, theme: Theme) -> StepCells {
    let first_output = op.iter_outputs().next();
    let mut cells = StepCells {
        name: op.node.name.clone(),
        description: format!("ipu {} {}", op.ipu, op.node.op_type),
        tensor_type: first_output
            .map(|output| graph[output].format_type())
            .unwrap_or_default(),
        detail: None,
    };
    if let OpKind::Copy(copy) = &op.kind {
        let sources = text::join(copy.tensors_by_source().keys(), ",");
        cells.description = format!("ipu {sources} → {}", copy.destination);
        cells.detail = Some(create_span(copy.to_string(), theme.get_series_style(1)));
    }
    cells
}
