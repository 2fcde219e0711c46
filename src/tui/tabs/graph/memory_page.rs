//! The memory page of the Graph tab: each IPU's usage, live bytes, tile map and tensors.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

use super::allocation_rows::AllocationColumns;
use super::memory_chart::MemoryChart;
use super::memory_tables::MemoryTables;
use super::tile_map::{TileGrid, draw_tile_map};
use crate::base::text;
use crate::compiler::ipu::allocation::TensorAllocation;
use crate::compiler::ipu::memory::{ESTIMATE_SCOPE, IpuUsage, list_layout_differences};
use crate::compiler::ipu::target::Target;
use crate::tui::actions::{Action, KeyHint};
use crate::tui::context::{Context, Effect, View};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_bottom, split_top};
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_pane, get_result_or_draw_status};
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_right_cell, create_span, wrap_text,
};

const MAX_CAVEAT_HEIGHT: usize = 4;
/// A lower page shows either the chart or the tile map.
const MIN_HEIGHT_FOR_BOTH_VIEWS: usize = 30;

#[derive(Default)]
pub struct MemoryPage {
    pub is_active: bool,
    ipu_list: List,
    ipu_count: usize,
    tensor_list: List,
    /// An index into the estimate's tensors.
    selected_tensor: Option<usize>,
    selected_tensor_name: String,
    /// The tensor with whose layout the selected tensor is compared.
    marked_tensor: Option<usize>,
    /// Whether the page has space for only one of the chart and the tile map.
    has_one_view: bool,
    prefers_tile_map: bool,
}

impl MemoryPage {
    /// Returns the chart of the selected IPU, or `None` while it is being computed.
    fn poll_chart(
        &self,
        tables: &Arc<MemoryTables>,
        width: u16,
        context: &mut Context,
    ) -> Option<Arc<Option<MemoryChart>>> {
        let workspace = context.workspace.clone();
        let tables = tables.clone();
        let ipu_index = self.ipu_list.selected_index;
        let poll = context.jobs.poll((ipu_index, width), move |_| {
            let (Some(plan), Some(timeline)) = (workspace.plan(), tables.timelines.get(ipu_index))
            else {
                return Ok(None);
            };
            Ok(MemoryChart::new(plan, timeline, ipu_index, width))
        });
        poll.into_ready()
    }

    fn draw_usage_pane(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &Context,
        tables: &MemoryTables,
        list_height: usize,
    ) {
        let theme = context.theme;
        let target = tables.estimate.target;
        let tile_size = text::format_bytes(target.tile_bytes);
        let note = format!("{} tiles of {tile_size}", target.tiles);
        let inner = draw_pane(area, buffer, theme, Focus::Unfocused, "Tile memory", &note);
        let caveat_lines = create_caveat_lines(tables, inner.width, context);
        let [list_area, lower_area] = split_top(inner, list_height);
        let [map_area, caveat_area] = split_bottom(lower_area, caveat_lines.len());

        let gauge_width = usize::from(inner.width).saturating_sub(68).max(4);
        let highlight = if self.ipu_count > 1 {
            Some(Focus::Unfocused)
        } else {
            None
        };
        self.ipu_list.draw(
            list_area,
            buffer,
            theme,
            highlight,
            self.ipu_count,
            |ipu_index| format_usage(&tables.usages[ipu_index], target, gauge_width, theme),
        );

        if !map_area.is_empty() {
            let tile_loads = tables.get_tile_loads(self.ipu_list.selected_index);
            draw_tile_map(map_area, buffer, theme, tile_loads);
        }

        draw_lines(caveat_area, buffer, caveat_lines);
    }

    fn draw_tensor_pane(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        context: &Context,
        tables: &MemoryTables,
    ) {
        let theme = context.theme;
        let allocations = &tables.estimate.tensors;
        // Without a model, every tensor is spread over all IPUs, and listed under IPU 0.
        let (ipu_index, title) = if context.workspace.plan().is_some() {
            let ipu_index = self.ipu_list.selected_index;
            (ipu_index, format!("Tensors on IPU {ipu_index} at its peak"))
        } else {
            (0, "Streams' tensors; --model adds the rest".into())
        };
        let rows = &tables.tensors_by_ipu[ipu_index];
        self.selected_tensor = rows
            .get(self.tensor_list.selected_index)
            .or(rows.last())
            .copied();
        self.selected_tensor_name = match self.selected_tensor {
            Some(tensor_index) => allocations[tensor_index].name.clone(),
            None => String::new(),
        };
        let note = match (self.selected_tensor, self.marked_tensor) {
            (Some(selected), Some(marked)) => {
                describe_layout_comparison(&allocations[selected], &allocations[marked])
            }
            _ => String::new(),
        };
        let focus = Focus::from(self.is_active);
        let inner = draw_pane(area, buffer, theme, focus, &title, &note);
        let visible_rows = &rows[self.tensor_list.update_visible_rows(inner, rows.len())];
        let visible_allocations: Vec<_> = visible_rows
            .iter()
            .map(|&index| &allocations[index])
            .collect();
        let max_byte_count = rows
            .first()
            .map_or(0, |&index| allocations[index].count_bytes());
        let columns =
            AllocationColumns::new(&visible_allocations, max_byte_count, inner.width.into());
        let highlight = self.is_active.then_some(focus);
        self.tensor_list
            .draw(inner, buffer, theme, highlight, rows.len(), |row_index| {
                let tensor_index = rows[row_index];
                let is_marked = self.marked_tensor == Some(tensor_index);
                columns.format_row(&allocations[tensor_index], is_marked, theme)
            });
    }
}

fn create_caveat_lines(tables: &MemoryTables, width: u16, context: &Context) -> Vec<Line<'static>> {
    let has_model = context.workspace.plan().is_some();
    let caveat = match tables.estimate.list_notes().last() {
        Some(note) if has_model => format!("An estimate; {note}."),
        _ => format!("This is {ESTIMATE_SCOPE}."),
    };
    let mut lines = wrap_text(&caveat, width, context.theme.warning());
    lines.truncate(MAX_CAVEAT_HEIGHT);
    lines
}

fn format_usage(
    usage: &IpuUsage,
    target: Target,
    gauge_width: usize,
    theme: Theme,
) -> Line<'static> {
    let (verdict, style) = match usage.fits {
        Some(true) => ("✓ fits  ", theme.success()),
        Some(false) => ("✗ over  ", theme.error()),
        None => ("! partial ", theme.warning()),
    };
    let fraction = usage.max_tile_bytes as f64 / target.tile_bytes as f64;
    let details = format!(
        "fullest tile {:>8}  imbalance {:>8}",
        text::format_bytes(usage.max_tile_bytes),
        text::format_bytes(usage.imbalance)
    );
    let mut spans = vec![
        create_cell(
            &format!("IPU {}", usage.ipu),
            6,
            theme.get_series_style(usage.ipu),
        ),
        create_right_cell(&text::format_bytes(usage.bytes), 8, PLAIN),
    ];
    spans.extend(create_gauge(theme, fraction, gauge_width, style));
    spans.push(create_span(verdict, style));
    spans.push(create_span(details, theme.dim()));
    Line::from(spans)
}

fn describe_layout_comparison(selected: &TensorAllocation, marked: &TensorAllocation) -> String {
    let marked_name = text::quote(&marked.name);
    match list_layout_differences(selected, marked).first() {
        Some(difference) => format!("✗ unlike {marked_name}: {difference}"),
        None => format!("✓ laid out as {marked_name}"),
    }
}

impl View for MemoryPage {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        let workspace = context.workspace.clone();
        let target = context.settings.target;
        let poll = context
            .jobs
            .poll(target.name, move |_| MemoryTables::new(&workspace, target));
        let Some(tables) = get_result_or_draw_status(poll, area, buffer, context.theme) else {
            return;
        };
        self.ipu_count = tables.usages.len();

        let height = usize::from(area.height);
        let list_height = self.ipu_count.min((height / 6).max(1));
        let inner_width = area.width.saturating_sub(4);
        let caveat_height = create_caveat_lines(&tables, inner_width, context).len();
        let text_height = list_height + caveat_height + 2;
        self.has_one_view = !tables.timelines.is_empty() && height < MIN_HEIGHT_FOR_BOTH_VIEWS;
        let has_tile_map = !self.has_one_view || self.prefers_tile_map;
        let chart = self.poll_chart(&tables, area.width, context);
        let chart = chart.as_deref().and_then(Option::as_ref);
        let chart = chart.filter(|_| !self.has_one_view || !self.prefers_tile_map);

        // The chart and the map take the rows that the longest list of tensors does not need.
        let tensor_counts = tables.tensors_by_ipu.iter().map(Vec::len);
        let tensor_pane_height = tensor_counts.max().unwrap_or(0) + 2;
        let unused_height = height.saturating_sub(text_height + tensor_pane_height);
        let chart_share = if has_tile_map {
            height / 3
        } else {
            height * 3 / 7
        };
        let chart_height = chart.map_or(0, |chart| chart.fit_height(chart_share));
        let min_map_height = if chart.is_some() {
            height / 10
        } else {
            height / 5
        };
        let max_map_height = unused_height
            .saturating_sub(chart_height + 1)
            .max(min_map_height);
        let grid = TileGrid::new(target.tiles, inner_width, max_map_height, context.theme);
        // The legend takes one line.
        let map_height = if has_tile_map { grid.height + 1 } else { 0 };

        let [usage_area, lower_area] = split_top(area, text_height + map_height);
        let [chart_area, tensor_area] = split_top(lower_area, chart_height);
        self.draw_usage_pane(usage_area, buffer, context, &tables, list_height);
        if let Some(chart) = chart {
            chart.draw(chart_area, buffer, context.theme);
        }
        self.draw_tensor_pane(tensor_area, buffer, context, &tables);
    }

    fn list_key_hints(&self, _: &Context) -> Vec<KeyHint> {
        let mut hints = Vec::new();
        if self.ipu_count > 1 {
            hints.push(KeyHint::new(Action::Right, "next IPU"));
        }
        if self.has_one_view {
            let label = if self.prefers_tile_map {
                "chart"
            } else {
                "tiles"
            };
            hints.push(KeyHint::new(Action::ToggleTileMap, label));
        }
        hints.push(KeyHint::new(Action::MarkLayout, "compare layout"));
        hints.push(KeyHint::new(Action::Copy, "copy"));
        hints
    }

    fn handle_action(&mut self, action: Action, _: &mut Context) -> Option<Effect> {
        let ipu_count = self.ipu_count.max(1);
        let ipu_index = self.ipu_list.selected_index;
        match action {
            Action::Left => self.ipu_list.selected_index = (ipu_index + ipu_count - 1) % ipu_count,
            Action::Right => self.ipu_list.selected_index = (ipu_index + 1) % ipu_count,
            Action::ToggleTileMap => self.prefers_tile_map = !self.prefers_tile_map,
            Action::MarkLayout if self.marked_tensor == self.selected_tensor => {
                self.marked_tensor = None
            }
            Action::MarkLayout => self.marked_tensor = self.selected_tensor,
            Action::Copy => {
                return Some(Effect::CopyToClipboard(self.selected_tensor_name.clone()));
            }
            _ => self.tensor_list.move_selection(action),
        }
        None
    }

    fn handle_click(&mut self, position: Position) -> bool {
        if self.ipu_list.handle_click(position).is_none() {
            self.tensor_list.handle_click(position);
        }
        false
    }

    fn reset(&mut self) {
        *self = Self::default();
    }

    fn go_back(&mut self) -> bool {
        self.marked_tensor.take().is_some()
    }
}
