//! The schedule page of the Graph tab: pipeline stages against cycles, or phases and IPUs in turn.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

use super::pipeline_chart::{PipelineChart, PipelineDetails, measure_label_width};
use super::turn_chart::TurnChart;
use crate::base::ids::StageId;
use crate::base::text;
use crate::compiler::ipu::schedule::Schedule;
use crate::compiler::plan::Plan;
use crate::compiler::stage_costs::COST_SCOPE;
use crate::tui::actions::{Action, KeyHint};
use crate::tui::context::{Context, Effect, View};
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_span, wrap_text};
use crate::workspace::Workspace;

const MAX_CYCLE_WIDTH: usize = 20;
const PIPELINE_HEADER_HEIGHT: usize = 2;
/// The rows that a long list leaves to the caption.
const MIN_CAPTION_HEIGHT: usize = 4;
const PIPELINE_LEGEND: &str = "A box is a batch, as wide as its stage's FLOPs. \
    A stash is how many batches' tensors the stage keeps for a later one on its IPU.";

#[derive(Default)]
pub struct SchedulePage {
    pub is_active: bool,
    row_list: List,
    first_cycle: usize,
    visible_cycle_count: usize,
    has_hidden_cycles: bool,
}

enum Content {
    Pipeline(Schedule),
    /// Phases, or IPUs without a pipeline.
    Turns,
    /// The reason that there is no chart.
    Notice(Vec<Line<'static>>),
}

fn select_content(plan: &Plan, text_width: u16, context: &Context) -> Content {
    let theme = context.theme;
    match plan.create_schedule(context.workspace.get_batches_per_step(plan)) {
        Ok(schedule) if plan.is_pipelined => Content::Pipeline(schedule),
        Ok(_) if plan.phases.is_some() || plan.ipu_count > 1 => Content::Turns,
        Ok(_) => {
            let notice = "The model is on one IPU, so there is no pipeline. --ipus N splits it.";
            Content::Notice(wrap_text(notice, text_width, theme.dim()))
        }
        Err(error) => Content::Notice(wrap_text(&format!("✗ {error}"), text_width, theme.error())),
    }
}

fn format_turn_caption(plan: &Plan, width: u16, context: &Context) -> Vec<Line<'static>> {
    let explanation = if plan.phases.is_some() {
        "An IPU holds only the weights of its current phase, and sends results at its end."
    } else if context.workspace.is_compiled {
        "This bundle was compiled without --pipeline, so its IPUs take turns on each batch."
    } else {
        "Without a pipeline the IPUs take turns on each batch. Press P to plan one."
    };
    wrap_text(
        &format!("{explanation} {COST_SCOPE}"),
        width,
        context.theme.dim(),
    )
}

fn format_schedule_summary(schedule: Schedule, workspace: &Workspace) -> String {
    let assumption = match workspace.batches.get_known_count() {
        Some(_) => "",
        None => ", for the fewest batches that fill it; --batches-per-step sets more",
    };
    format!("{}{assumption}", schedule.format_summary())
}

/// `cost_summary` takes one line, so that the height does not depend on it.
fn format_pipeline_caption(
    schedule: Schedule,
    cost_summary: &str,
    width: u16,
    context: &Context,
) -> Vec<Line<'static>> {
    let summary = format_schedule_summary(schedule, &context.workspace);
    let legend = format!("{PIPELINE_LEGEND} {COST_SCOPE}");
    let mut lines = vec![Line::default()];
    lines.extend(wrap_text(&summary, width, PLAIN));
    lines.push(Line::from(create_span(cost_summary, PLAIN)));
    lines.extend(wrap_text(&legend, width, context.theme.dim()));
    lines
}

/// Returns the height at which a page of `width` columns shows all its content.
pub fn measure_schedule_height(plan: &Plan, width: u16, context: &Context) -> usize {
    let text_width = width.saturating_sub(4);
    let content_height = match select_content(plan, text_width, context) {
        Content::Pipeline(schedule) => {
            let caption = format_pipeline_caption(schedule, "", text_width, context);
            PIPELINE_HEADER_HEIGHT + schedule.stage_count + caption.len()
        }
        Content::Turns => {
            let row_count = plan.count_phases().unwrap_or(plan.ipu_count);
            1 + row_count + format_turn_caption(plan, text_width, context).len()
        }
        Content::Notice(lines) => lines.len(),
    };
    content_height + 2
}

fn poll_pipeline_details(
    schedule: Schedule,
    context: &mut Context,
) -> Option<Arc<Option<PipelineDetails>>> {
    let workspace = context.workspace.clone();
    let poll = context.jobs.poll((), move |_| {
        let plan = workspace.plan();
        Ok(plan.map(|plan| PipelineDetails::new(plan, schedule)))
    });
    poll.into_ready()
}

fn poll_turn_chart(context: &mut Context) -> Option<Arc<TurnChart>> {
    let workspace = context.workspace.clone();
    let poll = context.jobs.poll((), move |_| {
        Ok(workspace.plan().map(TurnChart::new).unwrap_or_default())
    });
    poll.into_ready()
}

impl SchedulePage {
    /// Returns the width of a cycle, and clamps the visible cycles to the schedule.
    fn fit_cycles(&mut self, cycle_count: usize, width: usize) -> usize {
        let available_width = width.saturating_sub(measure_label_width(width));
        let min_cycle_width = cycle_count.to_string().len() + 1;
        let even_width = (available_width / cycle_count).min(MAX_CYCLE_WIDTH);
        let cycle_width = even_width.max(min_cycle_width);
        self.visible_cycle_count = (available_width / cycle_width).max(1);
        let hidden_cycle_count = cycle_count.saturating_sub(self.visible_cycle_count);
        self.has_hidden_cycles = hidden_cycle_count > 0;
        self.first_cycle = self.first_cycle.min(hidden_cycle_count);
        cycle_width
    }

    fn draw_pipeline(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        plan: &Plan,
        schedule: Schedule,
    ) {
        let theme = context.theme;
        let width = usize::from(area.width);
        let cycle_count = schedule.count_cycles();
        let cycle_width = self.fit_cycles(cycle_count, width);
        let end_cycle = cycle_count.min(self.first_cycle + self.visible_cycle_count);
        let job_result = poll_pipeline_details(schedule, context);
        let details = job_result.as_deref().and_then(Option::as_ref);
        let chart = PipelineChart {
            plan,
            schedule,
            details,
            cycles: self.first_cycle..end_cycle,
            cycle_width,
            width,
            theme,
        };

        let [header_area, body_area] = split_top(area, PIPELINE_HEADER_HEIGHT);
        let header = [chart.format_phases(), chart.format_column_titles()];
        draw_lines(header_area, buffer, header);

        let stage_count = schedule.stage_count;
        let max_list_height = usize::from(body_area.height).saturating_sub(MIN_CAPTION_HEIGHT);
        let list_height = stage_count.min(max_list_height.max(1));
        let [list_area, caption_area] = split_top(body_area, list_height);
        let format_row = |row_index| chart.format_stage(StageId::new(row_index));
        self.row_list
            .draw(list_area, buffer, theme, None, stage_count, format_row);

        let cost_summary = match details {
            Some(details) => details.summary.as_deref(),
            None => Some("counting FLOPs…"),
        };
        let cost_summary = cost_summary.unwrap_or("the imbalance is not known");
        let caption = format_pipeline_caption(schedule, cost_summary, area.width, context);
        draw_lines(caption_area, buffer, caption);
    }

    fn draw_turns(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context, plan: &Plan) {
        let theme = context.theme;
        self.has_hidden_cycles = false;
        let Some(chart) = poll_turn_chart(context) else {
            return draw_lines(area, buffer, [Line::styled("counting FLOPs…", theme.dim())]);
        };
        let [header_area, body_area] = split_top(area, 1);
        draw_lines(header_area, buffer, [chart.format_titles(theme)]);

        let caption = format_turn_caption(plan, area.width, context);
        let row_count = chart.count_rows();
        let max_list_height = usize::from(body_area.height).saturating_sub(caption.len());
        let [list_area, caption_area] = split_top(body_area, row_count.min(max_list_height.max(1)));
        let format_row = |row_index| chart.format_row(row_index, area.width.into(), theme);
        self.row_list
            .draw(list_area, buffer, theme, None, row_count, format_row);
        draw_lines(caption_area, buffer, caption);
    }
}

impl View for SchedulePage {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let theme = context.theme;
        let workspace = context.workspace.clone();
        let Some(plan) = workspace.plan() else {
            return;
        };
        let focus = Focus::from(self.is_active);
        match select_content(plan, area.width.saturating_sub(4), context) {
            Content::Pipeline(schedule) => {
                let stages = text::format_count(schedule.stage_count, "stage");
                let batches = text::format_count(schedule.batch_count, "batch");
                let note = format!("{stages} of {batches}");
                let inner = draw_pane(area, buffer, theme, focus, "Schedule", &note);
                self.draw_pipeline(inner, buffer, context, plan, schedule);
            }
            Content::Turns => {
                let mut note = text::format_count(plan.ipu_count, "IPU");
                if let Some(phase_count) = plan.count_phases() {
                    note = format!("{} on {note}", text::format_count(phase_count, "phase"));
                }
                let inner = draw_pane(area, buffer, theme, focus, "Schedule", &note);
                self.draw_turns(inner, buffer, context, plan);
            }
            Content::Notice(lines) => {
                let inner = draw_pane(area, buffer, theme, focus, "Schedule", "");
                draw_lines(inner, buffer, lines);
            }
        }
    }

    fn list_key_hints(&self, _: &Context) -> Vec<KeyHint> {
        if self.has_hidden_cycles {
            vec![KeyHint::new(Action::Right, "later cycles")]
        } else {
            Vec::new()
        }
    }

    fn handle_action(&mut self, action: Action, _: &mut Context) -> Option<Effect> {
        let scroll_distance = self.visible_cycle_count.div_ceil(2);
        // Drawing clamps `first_cycle` to the schedule.
        match action {
            Action::Left => self.first_cycle = self.first_cycle.saturating_sub(scroll_distance),
            Action::Right => self.first_cycle = self.first_cycle.saturating_add(scroll_distance),
            Action::First => self.first_cycle = 0,
            Action::Last => self.first_cycle = usize::MAX,
            _ => self.row_list.scroll(action),
        }
        None
    }

    fn handle_click(&mut self, _: Position) -> bool {
        false
    }

    fn reset(&mut self) {
        *self = Self::default();
    }
}
