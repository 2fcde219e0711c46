//! The ops page of the Graph tab: the op list above the details of its selected row.

use std::collections::VecDeque;
use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};

use super::detail_pane::{DetailPane, Details};
use super::host_timer::{HostTimer, TimerState};
use super::op_cells::RowCells;
use super::op_list::{ColumnWidths, OpListFormatter};
use super::op_rows::{OpRows, Row, RowQuery};
use super::tree_browser::TreeBrowser;
use crate::base::ids::{OpId, TensorId, TreeNodeId};
use crate::base::text;
use crate::compiler::graph_tree::details::TensorLink;
use crate::compiler::graph_tree::metrics::{Metric, format_flops};
use crate::compiler::graph_tree::tree::{GraphTree, MAIN_GRAPH, NodeKind};
use crate::compiler::plan::Plan;
use crate::debugger::command::Trigger;
use crate::engine::inspect::InspectionTarget;
use crate::ir::graph::Graph;
use crate::services::cross_references::find_entry_of_tensor;
use crate::tui::actions::{Action, KeyHint, create_hidden_hints};
use crate::tui::context::{Context, Effect, FixedTensor, InspectRequest, Link, View, ViewerMode};
use crate::tui::prompt::PromptKind;
use crate::tui::theme::Focus;
use crate::tui::widgets::engine_keys::toggle_breakpoint;
use crate::tui::widgets::layout::{split_bottom, split_top};
use crate::tui::widgets::list::RowClick;
use crate::tui::widgets::pane::{draw_lines, draw_notice, draw_pane, format_filtered_title};
use crate::tui::widgets::spans::wrap_text;

const MAX_DETAIL_HEIGHT: usize = 10;
const MIN_DETAIL_HEIGHT: usize = 6;
/// On a lower page, the detail pane is only shown while the page is active.
const MIN_HEIGHT_FOR_DETAILS: u16 = 14;
/// The borders and the header.
const LIST_FRAME_HEIGHT: usize = 3;
/// The borders and the padding.
const FRAME_WIDTH: usize = 4;
/// Columns are sized to this many rows around the selection, so that they rarely move.
const MEASURED_ROW_COUNT: usize = 256;
const NO_DATA_MESSAGE: &str = "A bare model has no data to compute with. \
    Open it with its inputs: `ipuscope MODEL.onnx INPUTS.npz`.";
const SUBGRAPH_MESSAGE: &str =
    "A subgraph's tensors have values only while it runs; step into its op in the Engine tab.";

#[derive(Default)]
pub struct OpsPage {
    pub is_active: bool,
    /// `None` until the tree is built.
    browser: Option<TreeBrowser>,
    detail_pane: DetailPane,
    host_timer: HostTimer,
    /// It only grows, so that moving the selection does not move the list.
    detail_height: usize,
    /// The op to select as soon as the tree is built.
    pending_op: Option<OpId>,
    /// The filter that was typed before the tree was built.
    pending_filter: String,
    /// The actions that arrived before the rows to which they apply.
    pending_actions: VecDeque<Action>,
    /// The nodes from which links were followed, oldest first.
    node_history: Vec<TreeNodeId>,
}

/// Returns the height at which the page shows every op of `plan`.
pub fn measure_ops_height(plan: &Plan) -> usize {
    plan.graph.ops.len().max(1) + LIST_FRAME_HEIGHT + MIN_DETAIL_HEIGHT
}

/// Returns the most rows that the detail pane takes from a long list, on a page of `height` rows.
fn get_detail_height_limit(height: usize) -> usize {
    (height / 3).min(MAX_DETAIL_HEIGHT)
}

fn list_row_cells<'a>(
    tree: &'a GraphTree,
    plan: &'a Plan,
    rows: &OpRows,
    row_indices: Range<usize>,
    context: &Context,
) -> Vec<RowCells<'a>> {
    let clock_hz = context.settings.target.clock_hz;
    let is_flat = rows.query.is_flat();
    let create_cells = |&row| RowCells::new(tree, plan, row, is_flat, clock_hz);
    rows.rows[row_indices].iter().map(create_cells).collect()
}

fn measure_nearby_rows(
    browser: &TreeBrowser,
    plan: &Plan,
    context: &Context,
) -> Option<ColumnWidths> {
    let rows = browser.rows.as_ref()?;
    let start = browser
        .list
        .selected_index
        .saturating_sub(MEASURED_ROW_COUNT / 2);
    let end = rows.rows.len().min(start + MEASURED_ROW_COUNT);
    let cells = list_row_cells(&browser.tree, plan, rows, start.min(end)..end, context);
    Some(ColumnWidths::measure_cells(
        &cells,
        rows,
        &browser.tree,
        plan,
    ))
}

fn describe_totals(tree: &GraphTree, plan: &Plan, host_timer: &HostTimer) -> String {
    let mut note = text::format_count(plan.graph.ops.len(), "op");
    if plan.ipu_count > 1 {
        let copy_count = text::format_count(plan.hops.len(), "copy");
        note += &format!(" on {} IPUs, {copy_count}", plan.ipu_count);
    }
    let flops = format_flops(tree.total_cost[Metric::Flops]);
    if let TimerState::Running(fraction) = host_timer.state {
        format!("{note}, measuring host time… {:.0}%", 100.0 * fraction)
    } else if tree.has_host_times {
        let time = Metric::HostTime.format_amount(tree.total_cost[Metric::HostTime]);
        format!("{note}, {time} per iteration on the host CPU")
    } else {
        format!("{note}, {flops} (counted, not timed)")
    }
}

impl OpsPage {
    /// Returns the width at which the page truncates nothing near the selection.
    pub fn measure_width(&self, plan: &Plan, context: &Context) -> usize {
        let browser = self.browser.as_ref();
        let widths = browser.and_then(|browser| measure_nearby_rows(browser, plan, context));
        widths.map_or(0, |widths| widths.measure_row()) + FRAME_WIDTH
    }

    /// Polls the tree and its rows. `height` is that of the page, to which a new tree is folded.
    pub fn update_rows(&mut self, height: u16, context: &mut Context) {
        if self.browser.is_none() {
            let workspace = context.workspace.clone();
            let poll = context.jobs.poll((), move |_| {
                Ok(workspace.plan().map(GraphTree::new).unwrap_or_default())
            });
            let height = usize::from(height);
            let detail_height = get_detail_height_limit(height);
            let row_count = height.saturating_sub(LIST_FRAME_HEIGHT + detail_height);
            self.browser = poll
                .into_ready()
                .map(|tree| TreeBrowser::new(tree, row_count, self.pending_filter.clone()));
        }
        let Some(browser) = &mut self.browser else {
            return;
        };
        if let Some(op_id) = self.pending_op.take() {
            browser.reveal_node(browser.tree.graphs[MAIN_GRAPH].op_nodes[op_id]);
        }
        if let Some(times) = self.host_timer.poll_measurement(context) {
            browser.replace_tree(times.tree.clone());
        }
        browser.update_rows(context);
    }

    fn update_details(&mut self, width: u16, context: &mut Context) {
        self.detail_pane.details = self.browser.as_ref().and_then(|browser| {
            let node_id = browser.get_selected_node()?;
            let tree = browser.tree.clone();
            let workspace = context.workspace.clone();
            let text_width = usize::from(width).saturating_sub(FRAME_WIDTH);
            let times = self.host_timer.times.clone();
            let key = (node_id, width, self.host_timer.result_count);
            let poll = context.jobs.poll(key, move |_| {
                let plan = workspace.plan().expect("the tree was built from a plan");
                Ok(Details::new(
                    &tree,
                    plan,
                    times.as_deref(),
                    node_id,
                    text_width,
                ))
            });
            poll.into_ready()
        });
    }

    /// The detail pane also takes the rows that a short list does not need, and grows while it has
    /// the focus.
    fn update_detail_height(&mut self, area: Rect, row_count: usize) -> usize {
        let height = usize::from(area.height);
        let content_height = self.detail_pane.count_rows() + 2;
        self.detail_height = self.detail_height.max(content_height);
        let unused_height = height.saturating_sub(row_count.max(1) + LIST_FRAME_HEIGHT);
        if !self.is_active
            && area.height < MIN_HEIGHT_FOR_DETAILS
            && unused_height < MIN_DETAIL_HEIGHT
        {
            return 0;
        }
        let resting_height = self
            .detail_height
            .max(MIN_DETAIL_HEIGHT)
            .min(get_detail_height_limit(height))
            .max(unused_height.min(MAX_DETAIL_HEIGHT.max(content_height)));
        if self.detail_pane.is_focused {
            resting_height.max(content_height.min(height * 3 / 5))
        } else {
            resting_height
        }
    }

    /// Draws the reason why the measurement failed, if it did, and returns the remaining area.
    fn draw_timer_error(&self, area: Rect, buffer: &mut Buffer, context: &Context) -> Rect {
        let TimerState::Failed(error) = &self.host_timer.state else {
            return area;
        };
        let message = format!("✗ the host time cannot be measured: {error}");
        let lines = wrap_text(
            &message,
            area.width.saturating_sub(2),
            context.theme.error(),
        );
        let height = lines.len().min(usize::from(area.height / 3));
        let [error_area, remaining_area] = split_top(area, height);
        draw_lines(error_area.inner(Margin::new(1, 0)), buffer, lines);
        remaining_area
    }

    fn draw_op_list(&mut self, area: Rect, buffer: &mut Buffer, context: &Context, plan: &Plan) {
        let theme = context.theme;
        let focus = Focus::from(self.is_active && !self.detail_pane.is_focused);
        let rows = self
            .browser
            .as_ref()
            .and_then(|browser| browser.rows.clone());
        let (Some(rows), Some(browser)) = (rows, &mut self.browser) else {
            let inner = draw_pane(area, buffer, theme, focus, "Ops", "");
            return draw_notice(inner, buffer, theme.dim(), "reading…");
        };
        let tree = browser.tree.clone();
        let title = format_filtered_title("Ops", &browser.query.filter);
        let inner = draw_pane(
            area,
            buffer,
            theme,
            focus,
            &title,
            &describe_totals(&tree, plan, &self.host_timer),
        );
        if rows.rows.is_empty() {
            let notice = if rows.query.filter.is_empty() {
                "The model has no ops."
            } else {
                "No op matches. Esc shows them all."
            };
            return draw_notice(inner, buffer, theme.dim(), notice);
        }

        let [header_area, list_area] = split_top(inner, 1);
        let row_count = rows.rows.len();
        let visible_rows = browser.list.update_visible_rows(list_area, row_count);
        let cells = list_row_cells(&tree, plan, &rows, visible_rows.clone(), context);
        // The visible rows alone decide the columns if the nearby ones need more space.
        let width = usize::from(inner.width);
        let widths = measure_nearby_rows(browser, plan, context)
            .filter(|widths| widths.measure_row() <= width)
            .unwrap_or_else(|| ColumnWidths::measure_cells(&cells, &rows, &tree, plan));
        let formatter = OpListFormatter {
            tree: &tree,
            rows: &rows,
            widths: widths.fit_to_width(width),
            theme,
            has_phases: plan.phases.is_some(),
        };
        draw_lines(header_area, buffer, [formatter.format_header()]);
        let create_row = |row_index| formatter.format_row(&cells[row_index - visible_rows.start]);
        browser
            .list
            .draw(list_area, buffer, theme, Some(focus), row_count, create_row);
    }

    /// Whether the rows and the details on the screen reflect every action so far.
    fn is_up_to_date(&self) -> bool {
        self.browser.as_ref().is_some_and(|browser| {
            let has_details = self.detail_pane.details.is_some();
            browser.is_up_to_date && (has_details || browser.get_selected_row().is_none())
        })
    }

    /// Applies one action per frame, as the event loop does. Only navigation is queued, so the
    /// effect of opening a tensor is dropped.
    fn apply_pending_action(&mut self, context: &Context) {
        if self.is_up_to_date()
            && let Some(action) = self.pending_actions.pop_front()
        {
            self.apply_action(action, context);
            // A key that arrives before the next frame must wait for the result of this action.
            if let Some(browser) = &mut self.browser {
                browser.is_up_to_date = false;
            }
            context.jobs.request_redraw();
        }
    }

    fn apply_action(&mut self, action: Action, context: &Context) -> Option<Effect> {
        if self.detail_pane.is_focused {
            return self.handle_detail_action(action, context);
        }
        let browser = self.browser.as_ref()?;
        let plan = context.workspace.plan()?;
        let tree = &browser.tree;
        let row = browser.get_selected_row()?;
        match action {
            Action::ToggleBreakpoint => {
                let trigger = Trigger::Op(find_breakpoint_name(tree, plan, row.node_id)?.into());
                Some(Effect::RunCommand(toggle_breakpoint(trigger, context)))
            }
            Action::Copy => {
                let node = &tree[row.node_id];
                let name = match tree.get_op(plan, row.node_id) {
                    Some(op) => &op.node.name,
                    None if node.path.is_empty() => &node.label,
                    None => &node.path,
                };
                Some(Effect::CopyToClipboard(name.clone()))
            }
            _ => {
                self.handle_list_action(action, row);
                None
            }
        }
    }

    fn handle_list_action(&mut self, action: Action, row: Row) {
        let Some(browser) = &mut self.browser else {
            return;
        };
        let is_group = matches!(browser.tree[row.node_id].kind, NodeKind::Group(_));
        match (action, row.is_unfolded) {
            (Action::Open | Action::Right | Action::ToggleFold, Some(false)) => {
                browser.set_unfolded(row.node_id, true)
            }
            (Action::Open, Some(true)) if is_group => browser.set_unfolded(row.node_id, false),
            (Action::Open | Action::Right, _) => self.detail_pane.take_focus(),
            (Action::Left, _) | (Action::ToggleFold, Some(true)) => browser.fold_or_ascend(row),
            (Action::ToggleFold, None) => browser.fold_parent(row),
            (Action::ToggleFoldAll, _) => browser.toggle_all(),
            (Action::CycleSortOrder, _) => browser.cycle_sort_order(),
            _ => browser.list.move_selection(action),
        }
    }

    fn handle_detail_action(&mut self, action: Action, context: &Context) -> Option<Effect> {
        let browser = self.browser.as_mut()?;
        let node_id = browser.get_selected_node()?;
        let tree = browser.tree.clone();
        let graph = tree.get_graph(context.workspace.plan()?, node_id);
        match (action, self.detail_pane.get_focused_link()) {
            (Action::Left, _) => self.detail_pane.is_focused = false,
            (
                Action::Open,
                Some(TensorLink {
                    target: Some(target),
                    ..
                }),
            ) => {
                self.node_history.push(node_id);
                browser.reveal_node(target);
                self.detail_pane.list.selected_index = 0;
            }
            (Action::Open | Action::Right, Some(link))
                if tree[node_id].graph_index == MAIN_GRAPH =>
            {
                return Some(inspect_tensor(graph, link.tensor_id, context));
            }
            (Action::Open | Action::Right, Some(link)) => {
                let effect = inspect_stored_tensor(graph, link.tensor_id);
                return effect.or(Some(Effect::ShowStatus(Ok(SUBGRAPH_MESSAGE.into()))));
            }
            (Action::Copy, Some(link)) => {
                return Some(Effect::CopyToClipboard(graph[link.tensor_id].name.clone()));
            }
            _ => self.detail_pane.list.move_selection(action),
        }
        None
    }

    fn list_detail_hints(&self) -> Vec<KeyHint> {
        let Some(link) = self.detail_pane.get_focused_link() else {
            return vec![KeyHint::new(Action::Back, "ops")];
        };
        let open_label = match link.target {
            Some(_) => "go there",
            None => "values",
        };
        vec![
            KeyHint::new(Action::Open, open_label),
            KeyHint::new(Action::Right, "values"),
            KeyHint::new(Action::Back, "ops"),
            KeyHint::new(Action::Copy, "copy"),
        ]
    }
}

/// Shows a tensor's values from its file, or else from the model, or else from the engine.
fn inspect_tensor(graph: &Graph, tensor_id: TensorId, context: &Context) -> Effect {
    let workspace = &context.workspace;
    if let Some(entry_id) = find_entry_of_tensor(workspace, tensor_id) {
        Effect::FollowLink(Link::Entry(entry_id))
    } else if let Some(effect) = inspect_stored_tensor(graph, tensor_id) {
        effect
    } else if workspace.bundle.has_metadata() {
        Effect::Inspect(InspectRequest::Live {
            target: InspectionTarget::Tensor(tensor_id),
            cursor_index: None,
        })
    } else {
        Effect::ShowStatus(Ok(NO_DATA_MESSAGE.into()))
    }
}

fn inspect_stored_tensor(graph: &Graph, tensor_id: TensorId) -> Option<Effect> {
    let tensor = &graph[tensor_id];
    Some(Effect::Inspect(InspectRequest::Fixed(FixedTensor {
        name: tensor.name.clone(),
        tensor: tensor.get_stored_data()?.clone(),
        note: "in the model".into(),
        cursor_index: None,
        mode: ViewerMode::Grid,
    })))
}

/// Returns the name of a node's first op in the main graph, which is where the engine can stop.
fn find_breakpoint_name<'a>(
    tree: &GraphTree,
    plan: &'a Plan,
    node_id: TreeNodeId,
) -> Option<&'a str> {
    let mut node_ids = std::iter::once(node_id).chain(tree.iter_ancestors(node_id));
    let outer_node = node_ids.find(|&node_id| tree[node_id].graph_index == MAIN_GRAPH)?;
    Some(&plan.graph.ops[tree[outer_node].op_ids.start()].node.name)
}

impl View for OpsPage {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let workspace = context.workspace.clone();
        let Some(plan) = workspace.plan() else {
            return;
        };
        let area = self.draw_timer_error(area, buffer, context);
        self.update_details(area.width, context);
        self.detail_pane.is_focused &= self.is_active;
        let rows = self
            .browser
            .as_ref()
            .and_then(|browser| browser.rows.as_ref());
        let detail_height = match rows {
            Some(rows) => self.update_detail_height(area, rows.rows.len()),
            None => 0,
        };
        let [list_area, detail_area] = split_bottom(area, detail_height);
        self.draw_op_list(list_area, buffer, context, plan);
        if detail_height > 0
            && let Some(browser) = &self.browser
        {
            self.detail_pane
                .draw(detail_area, buffer, context, &browser.tree, plan);
        }
        self.apply_pending_action(context);
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        let Some(browser) = &self.browser else {
            return create_hidden_hints(&[
                Action::CycleSortOrder,
                Action::MeasureHostTime,
                Action::ToggleFold,
                Action::ToggleFoldAll,
            ]);
        };
        if self.detail_pane.is_focused {
            return self.list_detail_hints();
        }
        let mut hints = Vec::new();
        match browser.get_selected_row() {
            Some(row) if row.is_heading(&browser.tree) => {
                hints.push(KeyHint::new(Action::Open, "fold"))
            }
            Some(row) if row.is_unfolded == Some(false) => {
                hints.push(KeyHint::new(Action::Open, "unfold"))
            }
            Some(_) => hints.push(KeyHint::new(Action::Open, "details")),
            None => {}
        }
        hints.push(KeyHint::new(Action::CycleSortOrder, "sort"));
        hints.push(KeyHint::new(Action::Filter, "filter"));
        let timer_label = if self.host_timer.is_running() {
            "cancel"
        } else {
            "time"
        };
        hints.push(KeyHint::new(Action::MeasureHostTime, timer_label));
        if browser.query.is_flat() || !self.node_history.is_empty() {
            hints.push(KeyHint::new(Action::Back, "back"));
        }
        if !browser.query.is_flat() && browser.tree.has_groups() {
            let label = if browser.has_folded_row() {
                "unfold all"
            } else {
                "fold all"
            };
            hints.push(KeyHint::new(Action::ToggleFoldAll, label));
            hints.extend(create_hidden_hints(&[Action::ToggleFold]));
        }
        if context.workspace.bundle.has_metadata() {
            hints.push(KeyHint::new(Action::ToggleBreakpoint, "break"));
        }
        hints.push(KeyHint::new(Action::Copy, "copy"));
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        if action == Action::Filter {
            let browser = self.browser.as_ref();
            let filter = browser.map_or(&self.pending_filter, |browser| &browser.query.filter);
            return Some(Effect::OpenPrompt(PromptKind::Filter, filter.clone()));
        }
        if action == Action::MeasureHostTime {
            self.host_timer.toggle_measurement(context);
            return None;
        }
        let is_navigation = !matches!(action, Action::Copy | Action::ToggleBreakpoint);
        if is_navigation && !(self.is_up_to_date() && self.pending_actions.is_empty()) {
            self.pending_actions.push_back(action);
            return None;
        }
        self.apply_action(action, context)
    }

    fn handle_click(&mut self, position: Position) -> bool {
        let had_focus = self.detail_pane.is_focused;
        let detail_click = self.detail_pane.list.handle_click(position);
        self.detail_pane.is_focused = detail_click.is_some();
        if self.detail_pane.is_focused != had_focus {
            return false;
        }
        let click = detail_click.or_else(|| self.browser.as_mut()?.list.handle_click(position));
        click == Some(RowClick::AlreadySelected)
    }

    fn reset(&mut self) {
        *self = Self::default();
    }

    fn go_back(&mut self) -> bool {
        if self.host_timer.reset_state() {
            return true;
        }
        let Some(browser) = &mut self.browser else {
            return false;
        };
        if self.detail_pane.is_focused {
            self.detail_pane.is_focused = false;
            return true;
        }
        let was_flat = browser.query.is_flat();
        browser.query = RowQuery::default();
        let destination = if was_flat {
            browser.get_selected_node()
        } else {
            self.node_history.pop()
        };
        if let Some(node_id) = destination {
            browser.reveal_node(node_id);
        }
        was_flat || destination.is_some()
    }

    fn submit_prompt(&mut self, _: PromptKind, input: &str, _: &mut Context) -> Option<Effect> {
        let Some(browser) = &mut self.browser else {
            self.pending_filter = input.into();
            return None;
        };
        if browser.query.filter != input {
            browser.query.filter = input.into();
            browser.list.selected_index = 0;
            self.detail_pane.is_focused = false;
        }
        None
    }

    fn reveal_link(&mut self, link: Link) {
        if let Link::Op(op_id) = link {
            self.pending_op = Some(op_id);
            self.detail_pane.is_focused = false;
            self.node_history.clear();
        }
    }
}
