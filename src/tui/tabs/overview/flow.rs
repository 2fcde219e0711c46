//! The pane that draws the flow from files to results.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use crate::services::overview::flow_diagram::{DiagramLine, SegmentKind};
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_span};

fn get_segment_style(kind: SegmentKind, theme: Theme) -> Style {
    match kind {
        SegmentKind::Name => PLAIN.bold(),
        SegmentKind::Connector => theme.dim(),
        SegmentKind::EdgeLabel => PLAIN,
        SegmentKind::Program => theme.accent(),
        SegmentKind::Ipu(index) => theme.get_series_style(index),
        SegmentKind::Finding(severity) => theme.get_severity_style(severity),
    }
}

pub fn draw_flow(
    area: Rect,
    buffer: &mut Buffer,
    theme: Theme,
    diagram: Vec<DiagramLine>,
    note: &str,
) {
    let inner = draw_pane(area, buffer, theme, Focus::Unfocused, "Flow", note);
    let mut lines = Vec::new();
    for diagram_line in diagram {
        let spans = diagram_line
            .segments
            .into_iter()
            .map(|segment| create_span(segment.text, get_segment_style(segment.kind, theme)));
        lines.push(Line::from_iter(spans));
    }
    draw_lines(inner, buffer, lines);
}
