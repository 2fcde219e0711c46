//! The pane below the op list: the selected row's attributes, and its tensors with their producers
//! and consumers.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::columns::measure_column;
use super::host_timer::HostTimes;
use super::op_cells::format_range;
use crate::base::ids::TreeNodeId;
use crate::base::text;
use crate::compiler::graph_tree::details::{LinkKind, TensorLink};
use crate::compiler::graph_tree::metrics::{Metric, format_flops};
use crate::compiler::graph_tree::tree::GraphTree;
use crate::compiler::ipu::exchange::CopyCost;
use crate::compiler::plan::Plan;
use crate::ir::op::{Op, OpKind};
use crate::ir::tensor_def::TensorOrigin;
use crate::tui::context::Context;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::draw_pane;
use crate::tui::widgets::spans::{PLAIN, create_cell, create_name_cell, create_right_cell};

/// The role, the preposition, and the spaces between the columns.
const FIXED_COLUMNS_WIDTH: usize = 11;
const MIN_SHOWN_PERCENTAGE: f64 = 0.05;

/// The rows of the pane: the errors, then the times and properties, then the links.
pub struct Details {
    node_id: TreeNodeId,
    error_lines: Vec<String>,
    property_lines: Vec<String>,
    links: Vec<TensorLink>,
}

impl Details {
    /// Wraps the text to `width`.
    pub fn new(
        tree: &GraphTree,
        plan: &Plan,
        host_times: Option<&HostTimes>,
        node_id: TreeNodeId,
        width: usize,
    ) -> Self {
        let wrap_lines = |content: &str| -> Vec<String> {
            let lines = textwrap::wrap(content, width.max(1)).into_iter();
            lines
                .filter(|line| !line.is_empty())
                .map(String::from)
                .collect()
        };
        let op = tree.get_op(plan, node_id);
        let error = op.and_then(|op| op.prepare_error.as_ref());
        let mut property_lines = host_times.map_or_default(|times| times.describe_node(node_id));
        property_lines.extend(wrap_lines(&tree.list_properties(plan, node_id).join("  ")));
        Self {
            node_id,
            error_lines: wrap_lines(&error.map_or_default(|error| format!("✗ {error}"))),
            property_lines,
            links: tree.list_links(plan, node_id),
        }
    }

    fn count_text_rows(&self) -> usize {
        self.error_lines.len() + self.property_lines.len()
    }

    fn count_rows(&self) -> usize {
        self.count_text_rows() + self.links.len()
    }

    fn get_link(&self, row_index: usize) -> Option<TensorLink> {
        let link_index = row_index.checked_sub(self.count_text_rows())?;
        self.links.get(link_index).copied()
    }
}

struct LinkCells<'a> {
    role: &'static str,
    name: &'a str,
    tensor_type: String,
    preposition: &'static str,
    target: &'a str,
}

impl<'a> LinkCells<'a> {
    fn new(tree: &'a GraphTree, plan: &'a Plan, node_id: TreeNodeId, link: TensorLink) -> Self {
        let tensor = &tree.get_graph(plan, node_id)[link.tensor_id];
        let mut cells = Self {
            role: "in",
            name: &tensor.name,
            tensor_type: tensor.format_type(),
            preposition: "from",
            target: match tensor.origin {
                TensorOrigin::Computed => "its values",
                TensorOrigin::Input if tree.is_in_subgraph(node_id) => {
                    "a value from outside the subgraph"
                }
                TensorOrigin::Input => "an input of the graph",
                TensorOrigin::Initializer(_) => "an initializer",
                TensorOrigin::Constant(_) => "a constant",
            },
        };
        if link.kind != LinkKind::Input {
            cells.role = "out";
            cells.preposition = "to";
        }
        if link.kind == LinkKind::Consumer {
            cells.role = "";
            cells.name = "";
            cells.tensor_type.clear();
        }
        match link.target.and_then(|target| tree.get_op(plan, target)) {
            Some(op) => cells.target = &op.node.name,
            None => cells.preposition = "",
        }
        cells
    }
}

struct LinkColumns {
    name_width: usize,
    type_width: usize,
    target_width: usize,
}

impl LinkColumns {
    /// The two names share what the other columns leave of `width`.
    fn new(rows: &[LinkCells], width: usize) -> Self {
        let name_width = measure_column(rows.iter().map(|row| row.name));
        let type_width = measure_column(rows.iter().map(|row| &row.tensor_type));
        let target_width = measure_column(rows.iter().map(|row| row.target));
        let shared_width = width.saturating_sub(FIXED_COLUMNS_WIDTH + type_width);
        let max_name_width = shared_width
            .saturating_sub(target_width)
            .max(shared_width / 2);
        let name_width = name_width.min(max_name_width);
        Self {
            name_width,
            type_width,
            target_width: shared_width - name_width,
        }
    }

    fn format_row(&self, row: &LinkCells, theme: Theme) -> Line<'static> {
        Line::from(vec![
            create_cell(row.role, 3, theme.dim()),
            create_name_cell(row.name, self.name_width, PLAIN),
            create_cell(&row.tensor_type, self.type_width, theme.dim()),
            create_right_cell(row.preposition, 4, theme.dim()),
            create_name_cell(row.target, self.target_width, theme.accent()),
        ])
    }
}

fn describe_copy(plan: &Plan, op: &Op, clock_hz: f64) -> Option<String> {
    let OpKind::Copy(copy) = &op.kind else {
        return None;
    };
    let Some(CopyCost { time: bound, .. }) = plan.estimate_copy_cost(op, clock_hz) else {
        return Some(copy.to_string());
    };
    let limit = text::join(bound.bottleneck, "");
    Some(format!(
        "{copy}, {bound} in the link model, limited by {limit}"
    ))
}

fn describe_location_and_cost(tree: &GraphTree, plan: &Plan, node_id: TreeNodeId) -> String {
    let node = &tree[node_id];
    let mut parts = vec![format!("IPU {}", format_range(&node.ipus))];
    if tree
        .get_op(plan, node_id)
        .is_some_and(Op::is_optimizer_copy)
    {
        parts.push("when the optimizer is loaded".into());
    } else if plan.is_pipelined {
        parts.push(format!("stage {}", format_range(&node.stages)));
    }
    if let Some(phases) = tree.find_phases(plan, node_id) {
        parts.push(format!("phase {}", format_range(&phases)));
    } else if let Some(phase) = tree.get_op(plan, node_id).and_then(Op::get_phase) {
        parts.push(format!("phase {phase}"));
    }
    let flops = node.cost[Metric::Flops];
    let total_flops = tree.total_cost[Metric::Flops];
    let percentage = 100.0 * flops.value as f64 / total_flops.value.max(1) as f64;
    let mut cost = format_flops(flops);
    if percentage >= MIN_SHOWN_PERCENTAGE && !total_flops.is_partial {
        cost += &format!(" ({percentage:.1}%)");
    }
    parts.push(cost);
    let bytes = Metric::Bytes.format_amount(node.cost[Metric::Bytes]);
    parts.push(format!("{bytes} in and out"));
    parts.join(", ")
}

fn format_title(tree: &GraphTree, plan: &Plan, node_id: TreeNodeId) -> String {
    let node = &tree[node_id];
    let title = match tree.get_op(plan, node_id) {
        Some(op) if node.path.is_empty() => format!("{}  {}", op.node.name, op.node.op_type),
        Some(op) => format!("{}  {}  in {}", op.node.name, op.node.op_type, node.path),
        None if node.path.ends_with(&node.label) => node.path.clone(),
        None => node.label.clone(),
    };
    text::escape(&title).into_owned()
}

#[derive(Default)]
pub struct DetailPane {
    pub list: List,
    /// `None` while they are being computed.
    pub details: Option<Arc<Details>>,
    pub is_focused: bool,
}

impl DetailPane {
    pub fn count_rows(&self) -> usize {
        self.details
            .as_ref()
            .map_or(0, |details| details.count_rows())
    }

    /// Takes the focus, at the first link.
    pub fn take_focus(&mut self) {
        self.is_focused = self.count_rows() > 0;
        let details = self.details.as_ref();
        self.list.selected_index = details.map_or(0, |details| details.count_text_rows());
    }

    /// Returns `None` unless the pane has the focus, and a link is selected.
    pub fn get_focused_link(&self) -> Option<TensorLink> {
        let details = self.details.as_ref().filter(|_| self.is_focused)?;
        details.get_link(self.list.selected_index)
    }

    pub fn draw(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &Context,
        tree: &GraphTree,
        plan: &Plan,
    ) {
        let theme = context.theme;
        let focus = Focus::from(self.is_focused);
        let Some(details) = &self.details else {
            draw_pane(area, buffer, theme, focus, "Details", "");
            return;
        };
        let node_id = details.node_id;
        let clock_hz = context.settings.target.clock_hz;
        let note = tree
            .get_op(plan, node_id)
            .and_then(|op| describe_copy(plan, op, clock_hz))
            .unwrap_or_else(|| describe_location_and_cost(tree, plan, node_id));
        let title = format_title(tree, plan, node_id);
        let inner = draw_pane(area, buffer, theme, focus, &title, &note);

        if !self.is_focused {
            self.list.selected_index = 0;
        }
        let row_count = details.count_rows();
        let create_cells = |link| LinkCells::new(tree, plan, node_id, link);
        let visible_rows = self.list.update_visible_rows(inner, row_count);
        let visible_links = visible_rows.filter_map(|row_index| details.get_link(row_index));
        let visible_cells: Vec<LinkCells> = visible_links.map(create_cells).collect();
        let columns = LinkColumns::new(&visible_cells, inner.width.into());
        let create_row = |row_index: usize| {
            if let Some(link) = details.get_link(row_index) {
                return columns.format_row(&create_cells(link), theme);
            }
            match row_index.checked_sub(details.error_lines.len()) {
                Some(line_index) => Line::raw(&details.property_lines[line_index]),
                None => Line::styled(&details.error_lines[row_index], theme.error()),
            }
        };
        let highlight = self.is_focused.then_some(Focus::Focused);
        self.list
            .draw(inner, buffer, theme, highlight, row_count, create_row);
    }
}
