//! Lays out the panes of the Engine tab, and handles its keys.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Position, Rect};

use super::chart::draw_charts;
use super::folding::{Folding, Row, Rows};
use super::message::{Message, create_message};
use super::sidebar::draw_sidebar;
use super::step_list::draw_step_list;
use super::steps::{ProgramSteps, find_inspection_target, find_task_names};
use super::timeline::TimelinePane;
use super::weights::draw_weights;
use crate::base::ids::StreamId;
use crate::debugger::command::{Command, GotoTarget};
use crate::engine::task_sequence::Task;
use crate::tui::actions::{Action, KeyHint};
use crate::tui::context::{Context, Effect, FixedTensor, InspectRequest, Link, View, ViewerMode};
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::Focus;
use crate::tui::widgets::engine_keys::{
    get_engine_command, list_movement_hints, toggle_breakpoint,
};
use crate::tui::widgets::layout::{split_bottom, split_left, split_top};
use crate::tui::widgets::list::{List, RowClick};
use crate::tui::widgets::pane::{draw_notice, draw_pane};
use crate::tui::widgets::viewer::{TensorSource, Viewer};

/// As many panels as have this width are shown side by side.
const MIN_PANEL_WIDTH: u16 = 46;
/// The height of the smallest useful viewer, with its border.
const MIN_VIEWER_HEIGHT: usize = 5;

/// The content of the area below the step list.
#[derive(Clone, Copy, Default, PartialEq)]
enum Panel {
    #[default]
    Values,
    Chart,
    Weights,
}

/// How the message shares the area below the step list with the panels.
#[derive(Clone, Copy, Default, PartialEq)]
enum MessageState {
    /// There is no message, or there is space for both.
    #[default]
    Shared,
    CoversPanels,
    /// The user has switched to the panels that the message covered.
    Hidden,
}

fn list_panels(snapshot: &Snapshot) -> Vec<Panel> {
    let mut panels = vec![Panel::Values];
    if !snapshot.series.is_empty() {
        panels.push(Panel::Chart);
    }
    if let Some(bound_model) = snapshot.engine.bound_model()
        && !bound_model.plan.gradients.is_empty()
    {
        panels.push(Panel::Weights);
    }
    panels
}

#[derive(Default)]
pub struct EngineTab {
    step_list: List,
    /// The engine's step count when the selection last moved to the latest step.
    followed_step_count: Option<u64>,
    selected_task: Option<Task>,
    panel: Panel,
    /// Whether the user chose the panel, in which case stepping does not change it.
    is_panel_pinned: bool,
    viewer: Viewer,
    folding: Folding,
    /// The rows of the last frame.
    rows: Rows,
    selected_step_index: usize,
    /// The step whose row the next frame selects, because the rows have changed.
    pending_step_index: Option<usize>,
    /// The stream whose transfer the next frame selects, if the current program has it.
    linked_stream: Option<StreamId>,
    message_state: MessageState,
    timeline: TimelinePane,
    /// Set by a click on the timeline, for the `Action::Open` that follows it.
    clicked_target: Option<GotoTarget>,
}

fn find_transfer_index(steps: &ProgramSteps, stream_id: StreamId) -> Option<usize> {
    (0..steps.count_steps()).find(|&step_index| {
        let task = steps.get_step(step_index).map(|step| step.task);
        matches!(task, Some(Task::Transfer { stream, .. }) if stream == stream_id)
    })
}

impl EngineTab {
    fn is_latest_step_selected(&self, snapshot: &Snapshot) -> bool {
        snapshot.state.last_event.map(|event| event.task) == self.selected_task
    }

    fn update_selection(&mut self, snapshot: &Snapshot, steps: &ProgramSteps) {
        self.rows = self.folding.create_rows(steps);
        let latest_index = steps.find_latest_index();
        if self.followed_step_count != Some(snapshot.state.step_count) {
            self.followed_step_count = Some(snapshot.state.step_count);
            self.pending_step_index = Some(latest_index.unwrap_or(0));
            self.message_state = MessageState::Shared;
            if snapshot.report.stop.nan.is_some() || snapshot.report.stop.divergence.is_some() {
                self.panel = Panel::Values;
            }
        }
        if let Some(stream_id) = self.linked_stream.take()
            && let Some(step_index) = find_transfer_index(steps, stream_id)
        {
            self.pending_step_index = Some(step_index);
        }
        if let Some(step_index) = self.pending_step_index.take() {
            self.step_list.selected_index = self.rows.find_row_index(step_index);
        }
        let last_row = self.rows.row_count.saturating_sub(1);
        let selected_row = self
            .rows
            .get_row(self.step_list.selected_index.min(last_row));
        self.selected_step_index = match selected_row {
            Some(Row::Step(step_index)) => step_index,
            // A header stands for its latest step, or else for its result.
            Some(Row::Header { steps, .. }) => latest_index
                .filter(|index| steps.contains(index))
                .unwrap_or(steps.end - 1),
            None => 0,
        };
        let step = steps.get_step(self.selected_step_index);
        self.selected_task = step.map(|step| step.task);
    }

    fn draw_values(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        snapshot: &Snapshot,
    ) {
        let target = self
            .selected_task
            .and_then(|task| find_inspection_target(snapshot, task));
        let Some(target) = target else {
            let inner = draw_pane(area, buffer, context.theme, Focus::Unfocused, "Values", "");
            draw_notice(
                inner,
                buffer,
                context.theme.dim(),
                "This program moves nothing.",
            );
            return;
        };
        if self.is_latest_step_selected(snapshot) {
            let non_finite = snapshot.report.stop.nan.as_ref();
            self.viewer.pending_index = non_finite.and_then(|value| value.get_output_index());
        }
        self.viewer
            .set_source(TensorSource::from_snapshot(snapshot, target));
        self.viewer.draw(area, buffer, context, Focus::Unfocused);
    }

    /// Draws `message`, and below it the panels if there is enough space.
    fn draw_message(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        snapshot: &Arc<Snapshot>,
        message: Message,
    ) {
        let available_height = usize::from(area.height);
        if available_height >= message.get_height() + MIN_VIEWER_HEIGHT {
            self.message_state = MessageState::Shared;
            let [message_area, panel_area] = split_top(area, message.get_height());
            message.draw(message_area, buffer, context.theme);
            self.draw_panels(panel_area, buffer, context, snapshot);
        } else if self.message_state == MessageState::Hidden {
            self.draw_panels(area, buffer, context, snapshot);
        } else {
            self.message_state = MessageState::CoversPanels;
            message.draw(area, buffer, context.theme);
        }
    }

    fn draw_panels(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &mut Context,
        snapshot: &Arc<Snapshot>,
    ) {
        let mut panels = list_panels(snapshot);
        let panel_count = usize::from(area.width / MIN_PANEL_WIDTH).max(1);
        if panel_count < panels.len() {
            let has_chart_points = snapshot
                .series
                .iter()
                .any(|series| series.last_value.is_some());
            if self.is_panel_pinned || has_chart_points {
                let selected_index = panels.iter().position(|&panel| panel == self.panel);
                panels.rotate_left(selected_index.unwrap_or(0));
            } else {
                panels.retain(|&panel| panel != Panel::Chart);
            }
            panels.truncate(panel_count);
        }
        let panel_areas = Layout::horizontal(vec![Constraint::Fill(1); panels.len()]).split(area);
        for (panel, &panel_area) in panels.into_iter().zip(panel_areas.iter()) {
            match panel {
                Panel::Values => self.draw_values(panel_area, buffer, context, snapshot),
                Panel::Chart => draw_charts(panel_area, buffer, context.theme, snapshot),
                Panel::Weights => draw_weights(panel_area, buffer, context, snapshot),
            }
        }
    }

    /// Selects the chart for actions that run whole programs, and the values for single steps.
    fn select_panel_for_action(&mut self, action: Action) {
        self.panel = match action {
            Action::CyclePanel | Action::Undo => self.panel,
            Action::StepProgram | Action::Continue | Action::ExtendRun => Panel::Chart,
            _ => Panel::Values,
        };
    }

    fn select_next_panel(&mut self, snapshot: &Snapshot) {
        let panels = list_panels(snapshot);
        let index = panels.iter().position(|&panel| panel == self.panel);
        let next_index = (index.unwrap_or(0) + 1) % panels.len();
        self.is_panel_pinned = true;
        if self.message_state == MessageState::CoversPanels {
            self.message_state = MessageState::Hidden;
            self.panel = Panel::Values;
            return;
        }
        self.panel = panels[next_index];
        if next_index == 0 {
            self.message_state = MessageState::Shared;
        }
    }

    fn toggle_selected_fold(&mut self) {
        if let Some(role) = self.rows.get_role(self.step_list.selected_index) {
            self.folding.toggle_role(role);
            self.pending_step_index = Some(self.selected_step_index);
        }
    }

    fn is_header_selected(&self) -> bool {
        matches!(
            self.rows.get_row(self.step_list.selected_index),
            Some(Row::Header { .. })
        )
    }

    /// Opens the selected step's values, or the values that stopped the engine at that step.
    fn create_inspect_request(&self, snapshot: &Snapshot) -> Option<InspectRequest> {
        let mut cursor_index = None;
        if self.is_latest_step_selected(snapshot) {
            let stop = &snapshot.report.stop;
            if let Some(divergence) = &stop.divergence {
                return Some(InspectRequest::Fixed(FixedTensor {
                    name: format!("{} difference", divergence.name),
                    tensor: divergence.difference.clone(),
                    note: format!("from {}", divergence.reference_directory),
                    cursor_index: None,
                    mode: ViewerMode::HeatMap,
                }));
            }
            if let Some(non_finite) = &stop.nan {
                cursor_index = Some(non_finite.index);
                if !non_finite.subgraphs.is_empty() {
                    return Some(InspectRequest::Fixed(FixedTensor {
                        name: non_finite.tensor.clone(),
                        tensor: non_finite.values.clone(),
                        note: "in a subgraph".into(),
                        cursor_index,
                        mode: ViewerMode::Grid,
                    }));
                }
            }
        }
        Some(InspectRequest::Live {
            target: find_inspection_target(snapshot, self.selected_task?)?,
            cursor_index,
        })
    }
}

/// Returns the command that starts watching `name`, or stops if it is already watched.
fn toggle_watch(name: String, snapshot: &Snapshot) -> Command {
    if snapshot
        .report
        .watches
        .iter()
        .any(|watch| watch.expression == name)
    {
        Command::Unwatch(Some(name))
    } else {
        Command::Watch(name)
    }
}

fn draw_start_notice(area: Rect, buffer: &mut Buffer, context: &Context) {
    let notice = match context.get_engine_error() {
        Some(error) => format!("The engine cannot start: {error}"),
        None => "Attaching a device…".into(),
    };
    let inner = draw_pane(area, buffer, context.theme, Focus::Focused, "Engine", "");
    draw_notice(inner, buffer, context.theme.dim(), &notice);
}

/// Returns the height of the area below the step list, which takes any lines that the list leaves.
fn compute_panel_height(total_height: usize, message_height: usize, step_count: usize) -> usize {
    let preferred_height = message_height.clamp(total_height * 2 / 5, total_height * 2 / 3);
    let list_height = step_count.max(6) + 2;
    preferred_height.max(total_height.saturating_sub(list_height))
}

impl View for EngineTab {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let Some(snapshot) = context.get_snapshot().cloned() else {
            draw_start_notice(area, buffer, context);
            return;
        };
        let steps = ProgramSteps::new(&snapshot);
        self.update_selection(&snapshot, &steps);

        let sidebar_width = (usize::from(area.width) / 4).clamp(26, 40);
        let [sidebar_area, main_area] = split_left(area, sidebar_width);
        draw_sidebar(sidebar_area, buffer, context, &snapshot, self.selected_task);
        let [timeline_area, main_area] = split_top(main_area, TimelinePane::get_height(area));
        self.timeline
            .draw(timeline_area, buffer, context.theme, &snapshot);

        let message_width = main_area.width.saturating_sub(4);
        let message = create_message(
            &snapshot,
            context,
            message_width,
            self.step_list.selected_index,
        );
        let message_height = message.as_ref().map_or(0, Message::get_height);
        let total_height = usize::from(main_area.height);
        let panel_height = compute_panel_height(total_height, message_height, self.rows.row_count);
        let [list_area, panel_area] = split_bottom(main_area, panel_height);
        draw_step_list(
            list_area,
            buffer,
            context,
            &steps,
            &self.rows,
            &mut self.step_list,
        );
        match message {
            Some(message) => self.draw_message(panel_area, buffer, context, &snapshot, message),
            None => {
                self.message_state = MessageState::Shared;
                self.draw_panels(panel_area, buffer, context, &snapshot);
            }
        }
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        if context.get_engine_error().is_some() {
            return Vec::new();
        }
        let snapshot = context.get_snapshot();
        let stop = snapshot.map(|snapshot| &snapshot.report.stop);
        let open_hint = if stop.is_some_and(|stop| stop.divergence.is_some()) {
            KeyHint::new(Action::Open, "difference")
        } else {
            KeyHint::new(Action::Open, "values")
        };
        let mut hints = Vec::new();
        if stop.is_some_and(|stop| !stop.format_details().is_empty()) {
            hints.push(open_hint);
        }
        hints.extend(list_movement_hints(context));
        hints.push(KeyHint::new(Action::EnterCommand, "command"));
        hints.push(KeyHint::new(Action::ReverseContinue, "reverse"));
        hints.push(KeyHint::new(Action::ToggleBreakpoint, "break"));
        hints.push(open_hint);
        if self.message_state != MessageState::Shared
            || snapshot.is_some_and(|snapshot| list_panels(snapshot).len() > 1)
        {
            hints.push(KeyHint::new(Action::CyclePanel, "panel"));
        }
        if self.rows.has_headers() {
            hints.push(KeyHint::new(Action::ToggleFold, "fold"));
            hints.push(KeyHint::new(Action::ToggleFoldAll, "fold all"));
        }
        hints.push(KeyHint::new(Action::ToggleNanBreakpoint, "break NaN"));
        hints.push(KeyHint::new(Action::ToggleWatch, "watch"));
        if context.workspace.bundle.replica_count() > 1 {
            hints.push(KeyHint::new(Action::NextReplica, "replica"));
        }
        hints.push(KeyHint::new(Action::Rewind, "rewind"));
        hints.push(KeyHint::new(Action::Restart, "restart"));
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        if let Some(target) = self.clicked_target.take() {
            return Some(Effect::RunCommand(Command::Goto(target)));
        }
        if !self.is_panel_pinned {
            self.select_panel_for_action(action);
        }
        if let Some(command) = get_engine_command(action, context) {
            return Some(Effect::RunCommand(command));
        }
        let snapshot = context.get_snapshot()?;
        match action {
            Action::ToggleBreakpoint => {
                let names = find_task_names(snapshot, self.selected_task?)?;
                return Some(Effect::RunCommand(toggle_breakpoint(
                    names.trigger,
                    context,
                )));
            }
            Action::ToggleWatch => {
                let names = find_task_names(snapshot, self.selected_task?)?;
                return Some(Effect::RunCommand(toggle_watch(names.value_name, snapshot)));
            }
            Action::Copy => {
                let names = find_task_names(snapshot, self.selected_task?)?;
                return Some(Effect::CopyToClipboard(names.value_name));
            }
            Action::ToggleFold => self.toggle_selected_fold(),
            Action::ToggleFoldAll => {
                self.folding.toggle_all_roles();
                self.pending_step_index = Some(self.selected_step_index);
            }
            Action::Open if self.is_header_selected() => self.toggle_selected_fold(),
            Action::Open => return self.create_inspect_request(snapshot).map(Effect::Inspect),
            Action::CyclePanel => self.select_next_panel(snapshot),
            _ => self.step_list.move_selection(action),
        }
        None
    }

    fn handle_click(&mut self, position: Position) -> bool {
        self.clicked_target = self.timeline.find_clicked_target(position);
        self.clicked_target.is_some()
            || self.step_list.handle_click(position) == Some(RowClick::AlreadySelected)
    }

    fn reset(&mut self) {
        *self = Self::default();
    }

    fn reveal_link(&mut self, link: Link) {
        if let Link::Transfer(stream_id) = link {
            self.linked_stream = Some(stream_id);
        }
    }
}
