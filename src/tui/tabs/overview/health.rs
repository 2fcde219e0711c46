//! The value health pane: how many tensors have each suspicious kind of value, and which.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::base::text;
use crate::bundle::Bundle;
use crate::services::overview::tensors::{ConditionCount, ValueCondition, ValueHealth};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_field_line, create_span};

const LABEL_WIDTH: usize = 13;

fn format_condition(
    count: &ConditionCount,
    is_pending: bool,
    bundle: &Bundle,
    theme: Theme,
) -> Line<'static> {
    let (symbol, style) = match count.condition {
        _ if count.tensor_count == 0 && is_pending => ("…", theme.dim()),
        _ if count.tensor_count == 0 => ("✓", theme.success()),
        ValueCondition::Nan | ValueCondition::Infinity => ("✗", theme.error()),
        _ => ("!", theme.warning()),
    };
    let label = format!("{symbol} {}", count.condition.name());
    let mut line = Line::from(create_cell(&label, LABEL_WIDTH, style));
    if count.tensor_count == 0 {
        line.push_span(create_span(
            if is_pending { "pending" } else { "none" },
            theme.dim(),
        ));
        return line;
    }
    let names = count
        .examples
        .iter()
        .map(|&entry_id| text::escape(&bundle.entries[entry_id].data.name));
    let mut name_list = text::join(names, ", ");
    if count.tensor_count > count.examples.len() {
        name_list += ", …";
    }
    line.push_span(create_span(format!("{}: ", count.tensor_count), style));
    line.push_span(create_span(name_list, PLAIN));
    line
}

fn format_totals(health: &ValueHealth, bundle: &Bundle, theme: Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Some(peak) = health.peak {
        let name = text::escape(&bundle.entries[peak.entry_id].data.name);
        let value = format!("{} in {name}", text::format_number(peak.magnitude));
        lines.push(create_field_line(
            theme,
            "  largest |x|",
            LABEL_WIDTH,
            value,
        ));
    }
    let zeros = format!(
        "{} of {}",
        text::format_si_count(health.zero_count),
        text::format_si_count(health.value_count)
    );
    lines.push(create_field_line(theme, "  zeros", LABEL_WIDTH, zeros));
    lines
}

pub fn draw_health(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    bundle: &Bundle,
    health: &ValueHealth,
    list: &mut List,
    focus: Focus,
) {
    let is_pending = health.pending_count > 0;
    let note = if is_pending {
        format!("{} to read…", health.pending_count)
    } else {
        text::format_count(bundle.entries.len(), "tensor")
    };
    let inner = draw_pane(area, buffer, theme, focus, "Value health", &note);
    let [inner, totals_area] = split_top(inner, health.counts.len());
    if !is_pending {
        draw_lines(totals_area, buffer, format_totals(health, bundle, theme));
    }
    let highlight = (focus == Focus::Focused).then_some(focus);
    list.draw(
        inner,
        buffer,
        theme,
        highlight,
        health.counts.len(),
        |index| format_condition(&health.counts[index], is_pending, bundle, theme),
    );
}
