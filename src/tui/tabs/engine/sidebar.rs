//! The Engine tab's left column: programs, pipeline stages, breakpoints, watches and feeds.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::operands::format_operands;
use crate::base::ids::StageId;
use crate::base::text;
use crate::bundle::{Direction, Feed, Program};
use crate::debugger::StopReason;
use crate::debugger::report::WatchedValue;
use crate::engine::SetupStep;
use crate::engine::task_sequence::{RunPhase, Task};
use crate::tui::context::Context;
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_gauge, create_name_cell, create_span};

/// A border around one line.
const MIN_SECTION_HEIGHT: usize = 3;
const MAX_LISTED_STOP_COUNT: usize = 20;
/// A larger iteration count does not fit beside the program's name.
const MAX_INLINE_ITERATION_COUNT: u64 = 999;

struct Section {
    title: String,
    note: &'static str,
    /// Shown in place of empty `lines`, if there is space.
    hint: &'static str,
    lines: Vec<Line<'static>>,
}

impl Section {
    fn new(title: &str, lines: Vec<Line<'static>>) -> Self {
        Self {
            title: title.into(),
            note: "",
            hint: "",
            lines,
        }
    }

    fn with_hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    /// Includes the border. A section without lines is hidden.
    fn get_height(&self) -> usize {
        if self.lines.is_empty() {
            0
        } else {
            self.lines.len() + 2
        }
    }
}

pub fn draw_sidebar(
    area: Rect,
    buffer: &mut Buffer,
    context: &mut Context,
    snapshot: &Arc<Snapshot>,
    selected_task: Option<Task>,
) {
    let theme = context.theme;
    let width = usize::from(area.width).saturating_sub(4);
    let pipeline_title = format!("Pipeline, cycle {}", snapshot.report.cycle.unwrap_or(0));
    let feed_lines = format_feeds(snapshot, theme, width, area.height.into());
    let mut feed_section = Section::new("Feeds", feed_lines);
    if context.workspace.batches.get_known_count().is_none() {
        feed_section.note = "1 batch/step assumed";
    }
    let mut sections = vec![
        Section::new("Programs", format_programs(snapshot, theme)),
        Section::new(&pipeline_title, format_stages(snapshot, theme)),
        Section::new("Breakpoints", format_breakpoints(snapshot, theme))
            .with_hint("b on a step, B on NaN"),
        Section::new("Watches", format_watches(snapshot, theme, width))
            .with_hint("w on a step, or :watch"),
        feed_section,
    ];
    // The remaining lines go to the operands, then to the stops, then to hints for empty panes.
    let required_height = sections.iter().map(Section::get_height).sum();
    let mut free_height = usize::from(area.height).saturating_sub(required_height);
    let mut optional_sections = vec![Section::new("Stops", format_stops(snapshot, theme))];
    if let Some(Task::Op(op_id)) = selected_task
        && let Some(graph) = snapshot.engine.graph()
    {
        let title = format!("{} operands", text::escape(&graph.ops[op_id].node.op_type));
        let lines = format_operands(op_id, snapshot, context, width);
        optional_sections.insert(0, Section::new(&title, lines));
    }
    for mut section in optional_sections {
        section.lines.truncate(free_height.saturating_sub(2));
        free_height -= section.get_height();
        sections.push(section);
    }
    for section in &mut sections {
        if section.lines.is_empty() && !section.hint.is_empty() && free_height >= MIN_SECTION_HEIGHT
        {
            section.lines.push(Line::styled(section.hint, theme.dim()));
            free_height -= MIN_SECTION_HEIGHT;
        }
    }
    sections.retain(|section| !section.lines.is_empty());
    draw_sections(area, buffer, theme, sections);
}

/// Lists the latest stop first.
fn format_stops(snapshot: &Snapshot, theme: Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for stop in snapshot
        .timeline
        .stops
        .iter()
        .rev()
        .take(MAX_LISTED_STOP_COUNT)
    {
        let marker = match stop.reason {
            StopReason::Nan => create_span("✗ ", theme.error()),
            _ => create_span("◆ ", theme.warning()),
        };
        let is_current = stop.cursor == snapshot.state.cursor;
        let style = if is_current { theme.title() } else { PLAIN };
        lines.push(Line::from(vec![
            marker,
            create_span(stop.event.describe_location(), style),
        ]));
    }
    lines
}

/// Stacks `sections`. Each leaves the minimum height to the later ones, and the last fills `area`.
fn draw_sections(area: Rect, buffer: &mut Buffer, theme: Theme, sections: Vec<Section>) {
    let mut remaining_area = area;
    let mut later_section_count = sections.len();
    for section in sections {
        later_section_count -= 1;
        let mut height = usize::from(remaining_area.height);
        if later_section_count > 0 {
            let available_height = height.saturating_sub(MIN_SECTION_HEIGHT * later_section_count);
            height = (section.lines.len() + 2).min(available_height.max(MIN_SECTION_HEIGHT));
        }
        let [section_area, lower_area] = split_top(remaining_area, height);
        let inner = draw_pane(
            section_area,
            buffer,
            theme,
            Focus::Unfocused,
            &section.title,
            section.note,
        );
        draw_lines(inner, buffer, section.lines);
        remaining_area = lower_area;
    }
}

fn format_completed_step(label: String, theme: Theme) -> Line<'static> {
    Line::from(vec![
        create_span("✓ ", theme.success()),
        create_span(label, PLAIN),
    ])
}

fn count_completed_iterations(snapshot: &Snapshot) -> u64 {
    let cursor = snapshot.state.cursor;
    let is_iteration_complete = match cursor.phase {
        RunPhase::End => true,
        RunPhase::Readback => !snapshot.engine.tasks.is_fused,
        _ => false,
    };
    cursor.iteration + u64::from(is_iteration_complete)
}

fn format_programs(snapshot: &Snapshot, theme: Theme) -> Vec<Line<'static>> {
    let engine = &snapshot.engine;
    let mut lines = Vec::new();
    for SetupStep { name, detail } in engine.list_setup_steps() {
        // A step's detail describes the device, of which only the id fits into the sidebar.
        let label = if detail.is_empty() {
            name.to_owned()
        } else {
            format!("{name} device {}", engine.device.id)
        };
        lines.push(format_completed_step(label, theme));
    }

    let programs: &[Program] = if engine.tasks.is_fused {
        &[Program::FusedSequence]
    } else {
        &[
            Program::HostToDevice,
            Program::MainSequence,
            Program::DeviceToHost,
        ]
    };
    let next_program = engine.tasks.get_program(snapshot.state.cursor);
    let iteration_count = snapshot.state.iteration_count;
    let counter = format!("{}/{iteration_count}", count_completed_iterations(snapshot));
    let is_counter_inline = iteration_count <= MAX_INLINE_ITERATION_COUNT;
    for &program in programs {
        let has_counter = matches!(program, Program::MainSequence | Program::FusedSequence);
        let label = if has_counter && is_counter_inline {
            format!("{} {counter}", program.name())
        } else {
            program.name().to_owned()
        };
        lines.push(match next_program {
            Some(next) if next == program => Line::styled(format!("▶ {label}"), theme.title()),
            Some(next) if next < program => Line::styled(format!("  {label}"), theme.dim()),
            _ => format_completed_step(label, theme),
        });
        if has_counter && !is_counter_inline {
            lines.push(Line::styled(format!("  {counter}"), theme.accent()));
        }
    }
    lines
}

/// Lists the batch in each pipeline stage. Returns no lines between programs.
fn format_stages(snapshot: &Snapshot, theme: Theme) -> Vec<Line<'static>> {
    let engine = &snapshot.engine;
    let (Some(bound_model), Some(last_event)) = (engine.bound_model(), snapshot.state.last_event)
    else {
        return Vec::new();
    };
    if engine
        .tasks
        .ends_program(last_event.cursor, snapshot.state.cursor)
    {
        return Vec::new();
    }
    let mut lines = Vec::new();
    for (stage_index, batch) in snapshot.report.stage_batches.iter().enumerate() {
        let stage_name = bound_model
            .plan
            .format_stage_name(StageId::new(stage_index));
        let activity = match batch {
            Some(batch) => create_span(format!("batch {batch}"), PLAIN),
            None => create_span("idle", theme.dim()),
        };
        lines.push(Line::from(vec![
            create_cell(
                &format!("s{stage_index}"),
                2,
                theme.get_series_style(stage_index),
            ),
            create_cell(&stage_name, 9, theme.dim()),
            activity,
        ]));
    }
    lines
}

fn format_breakpoints(snapshot: &Snapshot, theme: Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for breakpoint in &snapshot.breakpoints {
        lines.push(Line::from(vec![
            create_span(format!("◆ {} ", breakpoint.number), theme.error()),
            create_span(breakpoint.trigger.to_string(), PLAIN),
        ]));
    }
    lines
}

fn format_watches(snapshot: &Snapshot, theme: Theme, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for WatchedValue {
        expression: name,
        summary,
    } in &snapshot.report.watches
    {
        lines.push(Line::from(create_name_cell(
            name,
            width.saturating_sub(1),
            theme.dim(),
        )));
        lines.push(Line::raw(format!("  {summary}")));
    }
    lines
}

fn format_feeds(
    snapshot: &Snapshot,
    theme: Theme,
    width: usize,
    max_feed_count: usize,
) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for feed in snapshot.engine.bundle().feeds.iter().take(max_feed_count) {
        lines.extend(format_feed(feed, snapshot, theme, width));
    }
    lines
}

fn format_feed(feed: &Feed, snapshot: &Snapshot, theme: Theme, width: usize) -> Vec<Line<'static>> {
    let bundle = snapshot.engine.bundle();
    // The streams of a feed advance together, so the last stream represents all.
    let Some(last_stream) = feed.streams.clone().next_back() else {
        return Vec::new();
    };
    let state = snapshot.engine.get_feed_state(&snapshot.state, last_stream);
    if feed.direction == Direction::Out {
        let status = create_span(format!("{} out", state.transfer_count), theme.dim());
        return vec![format_feed_status(feed, status, width)];
    }
    let length = feed
        .streams
        .clone()
        .rev()
        .find_map(|stream_id| bundle.get_feed_length(stream_id));
    let Some(length @ 1..) = length else {
        return vec![format_feed_status(
            feed,
            create_span("✗ no data", theme.error()),
            width,
        )];
    };
    let position = match state.wrap_count {
        0 => format!("{}/{length}", state.position),
        wrap_count => format!("{}/{length} ↻{wrap_count}", state.position),
    };
    let fraction = state.position as f64 / length as f64;
    let [filled, unfilled] = create_gauge(theme, fraction, width, theme.accent());
    // The gap that follows a gauge would exceed `width`.
    let unfilled = create_span(unfilled.content.trim_end(), unfilled.style);
    vec![
        format_feed_status(feed, create_span(position, theme.title()), width),
        Line::from(vec![filled, unfilled]),
    ]
}

fn format_feed_status(feed: &Feed, status: Span<'static>, width: usize) -> Line<'static> {
    let name_width = width.saturating_sub(status.width() + 1);
    Line::from(vec![
        create_name_cell(&feed.name, name_width, PLAIN),
        status,
    ])
}
