//! Fits the rows of the op list into columns: location, edges, name, type, output and costs.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::columns::{measure_cell, measure_column};
use super::op_cells::RowCells;
use super::op_rows::OpRows;
use crate::base::text;
use crate::compiler::graph_tree::metrics::Metric;
use crate::compiler::graph_tree::tree::{GraphTree, NodeKind};
use crate::compiler::plan::Plan;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_name_cell, create_right_cell, create_span,
};

const NAME_TITLE: &str = "op";
const SORT_MARKER: &str = "▾";
const MIN_BAR_WIDTH: usize = 5;
const PREFERRED_BAR_WIDTH: usize = 10;
const MAX_BAR_WIDTH: usize = 32;
/// The width to which the op type shrinks before the name does.
const SHRUNK_OP_TYPE_WIDTH: usize = 10;
/// The lanes take at most one in this many columns.
const LANE_WIDTH_DIVISOR: usize = 4;

#[derive(Clone, Copy)]
struct MetricColumn {
    metric: Metric,
    width: usize,
}

/// The width of each column, without the space after it. A hidden column has width 0.
#[derive(Clone)]
pub struct ColumnWidths {
    stage: usize,
    ipu: usize,
    lane_count: usize,
    short_name: usize,
    /// The width that the full names need beyond `short_name`.
    name_extension: usize,
    scope: usize,
    op_type: usize,
    output: usize,
    /// The last one has the bar.
    metrics: Vec<MetricColumn>,
    bar: usize,
    /// Unused columns, which go between the names and the types.
    padding: usize,
}

fn measure_titled_column<'a>(title: &str, cells: impl Iterator<Item = &'a str>) -> usize {
    match measure_column(cells) {
        0 => 0,
        width => width.max(title.len()),
    }
}

impl ColumnWidths {
    /// Returns the widths at which nothing in `cells` is truncated or hidden.
    pub fn measure_cells(cells: &[RowCells], rows: &OpRows, tree: &GraphTree, plan: &Plan) -> Self {
        let mut short_name = NAME_TITLE.len();
        let mut full_name = short_name;
        let mut lane_count = 0;
        for row_cells in cells {
            let prefix_width = text::measure_width(&row_cells.prefix);
            short_name = short_name.max(prefix_width + measure_cell(row_cells.short_name));
            full_name = full_name.max(prefix_width + measure_cell(row_cells.full_name));
            lane_count = lane_count.max(row_cells.row.lanes.count_lanes());
        }
        let bar_metric = rows.get_bar_metric(tree);
        let mut metrics = Vec::new();
        for &metric in tree.list_metrics() {
            let amounts = cells
                .iter()
                .map(|cells| tree[cells.row.node_id].cost[metric]);
            let width = measure_column(amounts.map(|amount| metric.format_amount(amount)));
            let width = width.max(text::measure_width(&format_metric_title(metric, rows)));
            metrics.push(MetricColumn { metric, width });
        }
        // The first columns are hidden first, and FLOPs explain a time best.
        metrics.sort_by_key(|&MetricColumn { metric, .. }| {
            let explains_time = tree.has_host_times && metric == Metric::Flops;
            (metric == bar_metric, explains_time, metric as usize)
        });
        let stage = measure_titled_column("stage", cells.iter().map(|cells| &*cells.stage));
        let ipu = measure_titled_column("IPU", cells.iter().map(|cells| &*cells.ipu));
        Self {
            stage,
            ipu: if plan.ipu_count > 1 { ipu } else { 0 },
            lane_count,
            short_name,
            name_extension: full_name - short_name,
            scope: measure_titled_column("scope", cells.iter().map(|cells| cells.scope)),
            op_type: measure_titled_column("type", cells.iter().map(|cells| &*cells.op_type)),
            output: measure_titled_column("output", cells.iter().map(|cells| &*cells.output)),
            metrics,
            bar: PREFERRED_BAR_WIDTH,
            padding: 0,
        }
    }

    pub fn measure_row(&self) -> usize {
        let name = self.short_name + self.name_extension;
        let text_widths = [
            self.stage,
            self.ipu,
            name,
            self.scope,
            self.op_type,
            self.output,
        ];
        let metric_widths = self.metrics.iter().map(|column| column.width);
        let widths = text_widths.into_iter().chain(metric_widths);
        let cells_width: usize = widths
            .filter(|&width| width > 0)
            .map(|width| width + 1)
            .sum();
        cells_width + 2 * self.lane_count + self.bar
    }

    /// Hides or narrows the columns, the least important first, until a row fits in `width`.
    pub fn fit_to_width(mut self, width: usize) -> Self {
        self.lane_count = self.lane_count.min((width / LANE_WIDTH_DIVISOR / 2).max(1));
        let measure_excess = |widths: &Self| widths.measure_row().saturating_sub(width);
        while self.metrics.len() > 1 && measure_excess(&self) > 0 {
            self.metrics.remove(0);
        }
        let complete = self.clone();
        self.bar = MIN_BAR_WIDTH;
        let optional_columns: [fn(&mut Self) -> &mut usize; 4] = [
            |widths| &mut widths.name_extension,
            |widths| &mut widths.scope,
            |widths| &mut widths.stage,
            |widths| &mut widths.output,
        ];
        for get_column in optional_columns {
            if measure_excess(&self) > 0 {
                *get_column(&mut self) = 0;
            }
        }
        // Hiding a wide column may have made space for a narrower one.
        for get_column in optional_columns.into_iter().rev() {
            let mut restored = self.clone();
            *get_column(&mut restored) = *get_column(&mut complete.clone());
            if measure_excess(&restored) == 0 {
                self = restored;
            }
        }
        let op_type_slack = self.op_type.saturating_sub(SHRUNK_OP_TYPE_WIDTH);
        self.op_type -= measure_excess(&self).min(op_type_slack);
        // The bar gives way only if no name is then truncated.
        if measure_excess(&self) <= self.bar {
            self.bar -= measure_excess(&self);
        }
        self.short_name -= measure_excess(&self).min(self.short_name - 1);

        let unused_width = width.saturating_sub(self.measure_row());
        let bar_growth = unused_width.min(MAX_BAR_WIDTH - self.bar);
        self.bar += bar_growth;
        self.padding = unused_width - bar_growth;
        self
    }
}

fn format_metric_title(metric: Metric, rows: &OpRows) -> String {
    let is_sorted = rows.query.sort_metric == Some(metric);
    let marker = if is_sorted { SORT_MARKER } else { "" };
    format!("{marker}{}", metric.get_title())
}

/// Draws a line, to half a column. Full blocks would merge with those of the next row.
fn format_cost_bar(fraction: f64, width: usize) -> String {
    let half_count = (fraction * (2 * width) as f64).round() as usize;
    "━".repeat(half_count / 2) + &"╸".repeat(half_count % 2)
}

fn create_optional_cell(content: &str, width: usize, style: Style) -> Option<Span<'static>> {
    (width > 0).then(|| create_cell(content, width, style))
}

pub struct OpListFormatter<'a> {
    pub tree: &'a GraphTree,
    pub rows: &'a OpRows,
    pub widths: ColumnWidths,
    pub theme: Theme,
    pub has_phases: bool,
}

impl OpListFormatter<'_> {
    pub fn format_header(&self) -> Line<'static> {
        let widths = &self.widths;
        let style = self.theme.dim();
        let mut spans = Vec::new();
        let stage_title = if self.has_phases { "phase" } else { "stage" };
        spans.extend(create_optional_cell(stage_title, widths.stage, style));
        spans.extend(create_optional_cell("IPU", widths.ipu, style));
        spans.push(create_span(" ".repeat(2 * widths.lane_count), PLAIN));
        let name_width = widths.short_name + widths.name_extension;
        spans.push(create_cell(NAME_TITLE, name_width, style));
        spans.extend(create_optional_cell("scope", widths.scope, style));
        spans.push(create_span(" ".repeat(widths.padding), PLAIN));
        spans.extend(create_optional_cell("type", widths.op_type, style));
        spans.extend(create_optional_cell("output", widths.output, style));
        for column in &widths.metrics {
            let title = format_metric_title(column.metric, self.rows);
            spans.push(create_right_cell(&title, column.width, style));
        }
        Line::from(spans)
    }

    pub fn format_row(&self, cells: &RowCells) -> Line<'static> {
        let widths = &self.widths;
        let theme = self.theme;
        let node = &self.tree[cells.row.node_id];
        let ipu_style = theme.get_series_style(node.ipus.start().0);
        let special_style = if node.has_error {
            Some(theme.error())
        } else {
            cells.is_copy.then_some(ipu_style)
        };
        let node_symbol = match (cells.is_copy, cells.row.lanes.has_inputs()) {
            (true, _) => "◆",
            (false, true) => "●",
            (false, false) => "○",
        };
        let node_span = create_span(node_symbol, ipu_style);

        let mut spans = Vec::new();
        spans.extend(create_optional_cell(
            &cells.stage,
            widths.stage,
            theme.dim(),
        ));
        spans.extend(create_optional_cell(&cells.ipu, widths.ipu, ipu_style));
        spans.extend(
            cells
                .row
                .lanes
                .format_lanes(widths.lane_count, &node_span, theme),
        );
        let name_style = match node.kind {
            NodeKind::Group(_) => PLAIN.bold(),
            NodeKind::Op(_) => special_style.unwrap_or(PLAIN),
        };
        spans.extend(self.format_name(cells, name_style));
        spans.extend(create_optional_cell(cells.scope, widths.scope, theme.dim()));
        spans.push(create_span(" ".repeat(widths.padding), PLAIN));
        let type_style = match node.kind {
            NodeKind::Group(_) => special_style.unwrap_or(theme.dim()),
            NodeKind::Op(_) => name_style,
        };
        spans.extend(create_optional_cell(
            &cells.op_type,
            widths.op_type,
            type_style,
        ));
        let output_style = special_style.unwrap_or(theme.dim());
        spans.extend(create_optional_cell(
            &cells.output,
            widths.output,
            output_style,
        ));
        spans.extend(self.format_costs(cells, ipu_style));
        Line::from(spans)
    }

    fn format_name(&self, cells: &RowCells, style: Style) -> [Span<'static>; 2] {
        let width = self.widths.short_name + self.widths.name_extension;
        let prefix: String = cells.prefix.chars().take(width - 1).collect();
        let name_width = width - text::measure_width(&prefix);
        let name = match self.widths.name_extension {
            0 => cells.short_name,
            _ => cells.full_name,
        };
        [
            create_span(prefix, self.theme.accent()),
            create_name_cell(name, name_width, style),
        ]
    }

    fn format_costs(&self, cells: &RowCells, bar_style: Style) -> Vec<Span<'static>> {
        let cost = self.tree[cells.row.node_id].cost;
        let is_heading = cells.row.is_heading(self.tree);
        let bar_metric = self.rows.get_bar_metric(self.tree);
        let mut spans = Vec::new();
        for &MetricColumn { metric, width } in &self.widths.metrics {
            let amount = cost[metric];
            let is_zero = amount.value == 0 && !amount.is_partial;
            let content = if is_zero {
                "·".into()
            } else {
                metric.format_amount(amount)
            };
            let is_prominent = metric == bar_metric && !is_heading && !is_zero;
            let style = if is_prominent {
                PLAIN
            } else {
                self.theme.dim()
            };
            spans.push(create_right_cell(&content, width, style));
        }
        if !is_heading {
            // The rows lag behind a tree with new times.
            let max_value = self.rows.max_cost[bar_metric]
                .value
                .max(cost[bar_metric].value)
                .max(1);
            let fraction = cost[bar_metric].value as f64 / max_value as f64;
            spans.push(create_span(
                format_cost_bar(fraction, self.widths.bar),
                bar_style,
            ));
        }
        spans
    }
}
