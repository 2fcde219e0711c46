//! The rows of the schedule page for work that runs in turns: phases, or IPUs without a pipeline.

use ratatui::text::Line;

use crate::base::text;
use crate::compiler::plan::Plan;
use crate::compiler::stage_costs::{Cost, format_known};
use crate::ops::flops::sum_counts;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{PLAIN, create_right_cell, create_span};

const PHASE_WIDTH: usize = 5;
const IPU_WIDTH: usize = 3;
const FLOPS_WIDTH: usize = 7;
const BYTES_WIDTH: usize = 9;

struct Turn {
    phase: Option<usize>,
    cost: Cost,
    /// The FLOPs of the turns before this one that are known.
    preceding_flops: u64,
}

#[derive(Default)]
pub struct TurnChart {
    turns: Vec<Turn>,
    total_flops: Option<u64>,
    has_phases: bool,
}

impl TurnChart {
    pub fn new(plan: &Plan) -> Self {
        let mut chart = Self {
            turns: Vec::new(),
            total_flops: Some(0),
            has_phases: plan.phases.is_some(),
        };
        if chart.has_phases {
            for entry in plan.list_phase_costs() {
                chart.append_turn(Some(entry.phase), entry.cost);
            }
        } else {
            for entry in plan.compute_stage_costs().stages {
                chart.append_turn(None, entry.cost);
            }
        }
        chart
    }

    fn append_turn(&mut self, phase: Option<usize>, cost: Cost) {
        self.turns.push(Turn {
            phase,
            cost,
            preceding_flops: self.total_flops.unwrap_or(0),
        });
        self.total_flops = sum_counts([self.total_flops, cost.flops]);
    }

    pub fn count_rows(&self) -> usize {
        self.turns.len()
    }

    pub fn format_titles(&self, theme: Theme) -> Line<'static> {
        let style = theme.dim();
        let mut spans = Vec::new();
        if self.has_phases {
            spans.push(create_right_cell("phase", PHASE_WIDTH, style));
        }
        spans.extend([
            create_right_cell("ipu", IPU_WIDTH, style),
            create_right_cell("FLOPs", FLOPS_WIDTH, style),
            create_right_cell("weights", BYTES_WIDTH, style),
            create_right_cell("sent", BYTES_WIDTH, style),
        ]);
        if self.total_flops.is_some() {
            spans.push(create_span(" share of one batch's FLOPs", style));
        }
        Line::from(spans)
    }

    /// The bars of all rows together span the columns that `width` leaves.
    pub fn format_row(&self, row_index: usize, width: usize, theme: Theme) -> Line<'static> {
        let turn = &self.turns[row_index];
        let cost = turn.cost;
        let ipu_style = theme.get_series_style(cost.ipu.0);
        let flops = format_known(cost.flops, text::format_si_count);
        let sent_bytes = format_known(cost.copy_bytes, text::format_bytes);
        let mut line = Line::default();
        if let Some(phase) = turn.phase {
            line.push_span(create_right_cell(&phase.to_string(), PHASE_WIDTH, PLAIN));
        }
        line.extend([
            create_right_cell(&cost.ipu.to_string(), IPU_WIDTH, ipu_style),
            create_right_cell(&flops, FLOPS_WIDTH, PLAIN),
            create_right_cell(
                &text::format_bytes(cost.parameter_bytes),
                BYTES_WIDTH,
                PLAIN,
            ),
            create_right_cell(&sent_bytes, BYTES_WIDTH, PLAIN),
        ]);
        let Some(fraction) = cost.compute_flop_fraction(self.total_flops) else {
            return line;
        };
        let share = format!("{:.0}%", 100.0 * fraction);
        line.push_span(create_right_cell(&share, 5, PLAIN));
        let chart_width = width.saturating_sub(line.width() + 1);
        let total_flops = self.total_flops.unwrap_or(0).max(1);
        let start_fraction = turn.preceding_flops as f64 / total_flops as f64;
        let offset = (start_fraction * chart_width as f64) as usize;
        let bar = text::format_bar(fraction, chart_width);
        let rest = chart_width.saturating_sub(offset + text::measure_width(&bar));
        line.extend([
            create_span("·".repeat(offset), theme.dim()),
            create_span(bar, ipu_style),
            create_span("·".repeat(rest), theme.dim()),
        ]);
        line
    }
}
