//! The rows of the schedule page for a pipeline: each stage's cost, and its batch in each cycle.

use std::ops::Range;

use ratatui::text::{Line, Span};

use crate::base::ids::{IdVec, StageId};
use crate::base::text;
use crate::compiler::ipu::schedule::Schedule;
use crate::compiler::plan::Plan;
use crate::compiler::stage_costs::{StageCosts, format_known};
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_gauge, create_right_cell, create_span,
};

const STAGE_WIDTH: usize = 9;
const IPU_WIDTH: usize = 3;
const STASH_WIDTH: usize = 5;
const FLOPS_WIDTH: usize = 7;
const GAUGE_WIDTH: usize = 8;
const BYTES_WIDTH: usize = 9;
/// The width from which there are columns for the weights and the sent bytes.
const MIN_DETAILED_WIDTH: usize = 110;
/// In a narrower cycle, shading the idle time would hide the boxes.
const MIN_SHADED_WIDTH: usize = 4;

/// What a background job computes for the chart.
pub struct PipelineDetails {
    stash_depths: IdVec<StageId, Option<usize>>,
    costs: StageCosts,
    max_flops: Option<u64>,
    pub summary: Option<String>,
}

impl PipelineDetails {
    pub fn new(plan: &Plan, schedule: Schedule) -> Self {
        let costs = plan.compute_stage_costs();
        Self {
            stash_depths: plan.find_max_stash_depths(),
            max_flops: costs.find_max_flops(),
            summary: costs.format_summary(plan, schedule),
            costs,
        }
    }
}

/// Returns the width of the columns before the cycles, in a pane of `width` columns.
pub fn measure_label_width(width: usize) -> usize {
    let mut cell_widths = vec![
        STAGE_WIDTH,
        IPU_WIDTH,
        STASH_WIDTH,
        FLOPS_WIDTH,
        GAUGE_WIDTH,
    ];
    if width >= MIN_DETAILED_WIDTH {
        cell_widths.extend([BYTES_WIDTH; 2]);
    }
    cell_widths.iter().map(|width| width + 1).sum::<usize>() + 1
}

/// The visible part of the chart.
pub struct PipelineChart<'a> {
    pub plan: &'a Plan,
    pub schedule: Schedule,
    /// `None` while they are being computed.
    pub details: Option<&'a PipelineDetails>,
    pub cycles: Range<usize>,
    pub cycle_width: usize,
    pub width: usize,
    pub theme: Theme,
}

impl PipelineChart<'_> {
    pub fn format_phases(&self) -> Line<'static> {
        let mut spans = vec![create_cell("", measure_label_width(self.width) - 1, PLAIN)];
        for (name, phase_cycles) in self.schedule.list_phases() {
            let start = phase_cycles.start.max(self.cycles.start);
            let end = phase_cycles.end.min(self.cycles.end);
            let width = self.cycle_width * end.saturating_sub(start);
            let label = format!("├{name}");
            spans.push(create_span(
                format!("{label:─<width$.width$}"),
                self.theme.accent(),
            ));
        }
        Line::from(spans)
    }

    pub fn format_column_titles(&self) -> Line<'static> {
        let style = self.theme.dim();
        let mut spans = vec![
            create_cell("stage", STAGE_WIDTH, style),
            create_right_cell("ipu", IPU_WIDTH, style),
            create_right_cell("stash", STASH_WIDTH, style),
            create_right_cell("FLOPs", FLOPS_WIDTH, style),
            create_cell("", GAUGE_WIDTH, style),
        ];
        if self.width >= MIN_DETAILED_WIDTH {
            spans.push(create_right_cell("weights", BYTES_WIDTH, style));
            spans.push(create_right_cell("sent", BYTES_WIDTH, style));
        }
        spans.push(create_span(" ", PLAIN));
        for cycle in self.cycles.clone() {
            spans.push(create_cell(&cycle.to_string(), self.cycle_width - 1, style));
        }
        Line::from(spans)
    }

    pub fn format_stage(&self, stage_id: StageId) -> Line<'static> {
        let mut line = self.format_label(stage_id);
        let padding = measure_label_width(self.width).saturating_sub(line.width());
        line.push_span(create_span(" ".repeat(padding), PLAIN));
        let fraction = self.find_flop_fraction(stage_id).unwrap_or(1.0);
        for cycle in self.cycles.clone() {
            match self.schedule.find_batch(cycle, stage_id) {
                Some(batch) => line.extend(self.format_box(batch, fraction)),
                None => line.push_span(create_cell("·", self.cycle_width - 1, self.theme.dim())),
            }
        }
        line
    }

    /// Returns the stage's FLOPs as a fraction of the slowest stage's.
    fn find_flop_fraction(&self, stage_id: StageId) -> Option<f64> {
        let details = self.details?;
        let cost = details.costs.stages[stage_id.index()].cost;
        cost.compute_flop_fraction(details.max_flops)
    }

    fn format_label(&self, stage_id: StageId) -> Line<'static> {
        let theme = self.theme;
        let ipu = self.plan.stage_ipus[stage_id];
        let ipu_style = theme.get_series_style(ipu.0);
        let mut line = Line::from(vec![
            create_cell(&self.plan.format_stage_name(stage_id), STAGE_WIDTH, PLAIN),
            create_right_cell(&ipu.to_string(), IPU_WIDTH, ipu_style),
        ]);
        let Some(details) = self.details else {
            line.push_span(create_right_cell("…", STASH_WIDTH, theme.dim()));
            line.push_span(create_right_cell("…", FLOPS_WIDTH, theme.dim()));
            return line;
        };
        let cost = details.costs.stages[stage_id.index()].cost;
        let stash_depth = text::join(details.stash_depths[stage_id], "");
        let flops = format_known(cost.flops, text::format_si_count);
        line.push_span(create_right_cell(&stash_depth, STASH_WIDTH, PLAIN));
        line.push_span(create_right_cell(&flops, FLOPS_WIDTH, PLAIN));
        match self.find_flop_fraction(stage_id) {
            Some(fraction) => line.extend(create_gauge(theme, fraction, GAUGE_WIDTH, ipu_style)),
            None => line.push_span(create_cell("", GAUGE_WIDTH, PLAIN)),
        }
        if self.width >= MIN_DETAILED_WIDTH {
            let weight_bytes = text::format_bytes(cost.parameter_bytes);
            let sent_bytes = format_known(cost.copy_bytes, text::format_bytes);
            line.push_span(create_right_cell(&weight_bytes, BYTES_WIDTH, PLAIN));
            line.push_span(create_right_cell(&sent_bytes, BYTES_WIDTH, PLAIN));
        }
        line
    }

    /// The box takes `fraction` of its cycle, and at least the width of its number.
    fn format_box(&self, batch: usize, fraction: f64) -> [Span<'static>; 2] {
        let max_width = self.cycle_width - 1;
        let label = batch.to_string();
        let scaled_width = (fraction * max_width as f64).round() as usize;
        let width = scaled_width.max(label.len());
        let style = self.theme.get_series_style(batch).reversed();
        let idle_symbol = if max_width < MIN_SHADED_WIDTH {
            " "
        } else {
            "░"
        };
        let idle_time = idle_symbol.repeat(max_width.saturating_sub(width));
        [
            create_span(format!("{label:^width$}"), style),
            create_span(idle_time + " ", self.theme.dim()),
        ]
    }
}
