//! The weights panel: the L2 norm of each trained weight, of its gradient and of its change.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::base::text;
use crate::engine::WeightNorms;
use crate::tui::context::Context;
use crate::tui::debugger_client::Snapshot;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::pane::{draw_lines, draw_pane, get_result_or_draw_status};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_name_cell, create_right_cell};

const NORM_WIDTH: usize = 8;

pub fn draw_weights(
    area: Rect,
    buffer: &mut Buffer,
    context: &mut Context,
    snapshot: &Arc<Snapshot>,
) {
    let theme = context.theme;
    let inner = draw_pane(area, buffer, theme, Focus::Unfocused, "Weights", "L2 norms");
    let snapshot = snapshot.clone();
    let poll = context.jobs.poll(snapshot.revision, move |progress| {
        snapshot
            .engine
            .compute_weight_norms(&snapshot.state, progress)
    });
    let Some(weights) = get_result_or_draw_status(poll, inner, buffer, theme) else {
        return;
    };
    let mut rows: Vec<&WeightNorms> = weights.iter().collect();
    let height = usize::from(inner.height);
    // If not all weights fit below the header, those with the largest gradients come first.
    if rows.len() >= height {
        rows.sort_by(|left, right| get_sort_key(right).total_cmp(&get_sort_key(left)));
    }

    let name_width = usize::from(inner.width).saturating_sub(28).min(48);
    let mut lines = vec![Line::from(vec![
        create_cell("", name_width, PLAIN),
        create_right_cell("size", NORM_WIDTH, theme.dim()),
        create_right_cell("gradient", NORM_WIDTH, theme.dim()),
        create_right_cell("change", NORM_WIDTH, theme.dim()),
    ])];
    for weight in rows.into_iter().take(height) {
        lines.push(Line::from(vec![
            create_name_cell(&weight.name, name_width, PLAIN),
            format_norm(weight.weight, theme),
            format_norm(weight.gradient, theme),
            format_norm(weight.change, theme),
        ]));
    }
    draw_lines(inner, buffer, lines);
}

/// `abs` clears the sign of a NaN, so that it sorts above every number.
fn get_sort_key(weight: &WeightNorms) -> f64 {
    weight.gradient.unwrap_or(0.0).abs()
}

fn format_norm(norm: Option<f64>, theme: Theme) -> Span<'static> {
    let Some(norm) = norm else {
        return create_right_cell("-", NORM_WIDTH, PLAIN);
    };
    let style = if norm.is_finite() {
        PLAIN
    } else {
        theme.error()
    };
    create_right_cell(&text::format_significant(norm, 3), NORM_WIDTH, style)
}
