//! The files pane: the name, size and contents of each file.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::base::ids::FileId;
use crate::base::text;
use crate::tui::context::Context;
use crate::tui::theme::Focus;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::draw_pane;
use crate::tui::widgets::spans::{PLAIN, create_name_cell, create_right_cell, create_span};
use crate::workspace::overview::Overview;

/// Only this many names are measured, so that a frame's cost does not grow with the file count.
const MAX_MEASURED_NAME_COUNT: usize = 200;

pub fn draw_files(
    area: Rect,
    buffer: &mut Buffer,
    context: &Context,
    overview: &Overview,
    list: &mut List,
    focus: Focus,
) {
    let theme = context.theme;
    let files = &overview.files;
    let note = text::format_count(files.len(), "file");
    let inner = draw_pane(area, buffer, theme, focus, "Files", &note);
    let mut name_width = 0;
    for file in files.iter().take(MAX_MEASURED_NAME_COUNT) {
        name_width = name_width.max(text::measure_width(&file.name));
    }
    name_width = name_width.min(usize::from(inner.width) / 2);
    let highlight = match focus {
        Focus::Focused => Some(focus),
        Focus::Unfocused => None,
    };
    list.draw(inner, buffer, theme, highlight, files.len(), |row_index| {
        let file = &files[row_index];
        let file_id = FileId::new(row_index);
        let contents_style = match &context.workspace.bundle.files[file_id].read_failure {
            Some(failure) if failure.is_truncated => theme.error(),
            Some(_) => theme.warning(),
            None => theme.dim(),
        };
        Line::from(vec![
            create_name_cell(&file.name, name_width, PLAIN),
            create_right_cell(&text::format_bytes(file.size), 9, PLAIN),
            create_span(format!(" {}", file.contents), contents_style),
        ])
    });
}
