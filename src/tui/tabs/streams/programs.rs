//! The pane that shows what each program transfers.

use std::collections::BTreeMap;
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::table::get_direction_style;
use crate::base::text;
use crate::bundle::{Bundle, Direction, Program};
use crate::tui::context::Context;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_right_cell, create_span};

const PROGRAM_WIDTH: usize = 15;
const DIRECTION_WIDTH: usize = 3;
const ROLE_WIDTH: usize = 13;
const COUNT_WIDTH: usize = 6;
const BYTES_WIDTH: usize = 9;

/// The streams of one kind in one program.
pub struct TransferTotal {
    program: Program,
    direction: Direction,
    role_name: &'static str,
    stream_count: usize,
    bytes: u64,
}

/// Returns the totals in the order of the transfers.
fn sum_transfers(bundle: &Bundle) -> Vec<TransferTotal> {
    let mut totals = BTreeMap::new();
    for stream in &bundle.streams {
        let key = (stream.program, stream.kind, stream.get_role_name());
        let total = totals.entry(key).or_insert(TransferTotal {
            program: stream.program,
            direction: stream.direction,
            role_name: stream.get_role_name(),
            stream_count: 0,
            bytes: 0,
        });
        total.stream_count += 1;
        total.bytes = total.bytes.saturating_add(stream.count_transfer_bytes());
    }
    totals.into_values().collect()
}

/// The result is empty while it is being computed.
pub fn poll_transfer_totals(context: &mut Context) -> Arc<Vec<TransferTotal>> {
    let workspace = context.workspace.clone();
    let poll = context
        .jobs
        .poll((), move |_| Ok(sum_transfers(&workspace.bundle)));
    poll.into_ready().unwrap_or_default()
}

pub fn draw_programs(area: Rect, buffer: &mut Buffer, totals: &[TransferTotal], theme: Theme) {
    let note = "one transfer of each stream";
    let inner = draw_pane(area, buffer, theme, Focus::Unfocused, "Programs", note);
    let max_bytes = totals.iter().map(|total| total.bytes).max().unwrap_or(0);
    let mut lines = Vec::new();
    let mut previous_program = None;
    for total in totals {
        let is_repeated = previous_program.replace(total.program) == Some(total.program);
        let program_name = if is_repeated {
            ""
        } else {
            total.program.name()
        };
        let style = get_direction_style(total.direction, theme);
        let mut line = Line::from(vec![
            create_cell(program_name, PROGRAM_WIDTH, theme.title()),
            create_cell(total.direction.name(), DIRECTION_WIDTH, style),
            create_cell(total.role_name, ROLE_WIDTH, PLAIN),
            create_right_cell(&total.stream_count.to_string(), COUNT_WIDTH, PLAIN),
            create_right_cell(&text::format_bytes(total.bytes), BYTES_WIDTH, PLAIN),
        ]);
        let bar_width = usize::from(inner.width).saturating_sub(line.width());
        let fraction = total.bytes as f64 / max_bytes.max(1) as f64;
        line.push_span(create_span(text::format_bar(fraction, bar_width), style));
        lines.push(line);
    }
    draw_lines(inner, buffer, lines);
}
