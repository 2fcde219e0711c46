//! The sortable table of the tensors in a group, whose statistics are filled in the background.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::{Line, Span};

use super::columns::{Column, SizedColumn, lay_out_columns};
use super::rows::RowCache;
use super::table_rows::{TableOrder, TableRows, TableScope};
use crate::base::ids::EntryId;
use crate::base::text;
use crate::tui::context::Context;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_pane};
use crate::tui::widgets::spans::{PLAIN, create_cell, create_name_cell, create_right_cell};

/// How often the rows are sorted again while the summaries are computed.
const REFRESH_COUNT: usize = 16;
/// The rows of the border and the header.
const FRAME_HEIGHT: usize = 3;

#[derive(Default)]
pub struct TensorTable {
    pub list: List,
    scope: TableScope,
    order: TableOrder,
    rows: Arc<TableRows>,
    /// The columns and the header's area in the last frame.
    columns: Vec<SizedColumn>,
    header_area: Rect,
}

impl TensorTable {
    pub fn get_selected_entry(&self) -> Option<EntryId> {
        self.rows.entry_ids.get(self.list.selected_index).copied()
    }

    pub fn measure_height(&self) -> usize {
        self.rows.entry_ids.len() + FRAME_HEIGHT
    }

    pub fn cycle_sort_column(&mut self) {
        let has_infinity = self.rows.content_size.has_infinity;
        self.order = TableOrder::from_column(self.order.column.get_next_sort_column(has_infinity));
        self.list.selected_index = 0;
    }

    pub fn reverse_order(&mut self) {
        self.order.is_descending = !self.order.is_descending;
        self.list.selected_index = 0;
    }

    /// Sorts by the column whose title is at `position`, or reverses the order if it already does.
    pub fn handle_header_click(&mut self, position: Position) {
        if !self.header_area.contains(position) {
            return;
        }
        let mut offset = usize::from(position.x - self.header_area.x);
        for &SizedColumn { column, width } in &self.columns {
            if offset > width {
                offset -= width + 1;
                continue;
            }
            if column == self.order.column {
                self.reverse_order();
            } else if column != Column::Sparkline {
                self.order = TableOrder::from_column(column);
                self.list.selected_index = 0;
            }
            return;
        }
    }

    /// The previous rows of the same scope stay visible while a job computes the next ones.
    pub fn poll_rows(&mut self, scope: TableScope, cache: Arc<RowCache>, context: &mut Context) {
        if scope != self.scope {
            self.scope = scope;
            self.rows = Arc::default();
            self.list = List::default();
        }
        let summaries = context.poll_tensor_summaries();
        let workspace = context.workspace.clone();
        let entry_count = workspace.bundle.entries.len();
        let refresh_index = summaries.count_completed() * REFRESH_COUNT / entry_count.max(1);
        let order = self.order;
        let poll = context.jobs.poll((scope, order, refresh_index), move |_| {
            let bundle = &workspace.bundle;
            let mut rows = TableRows::collect(scope, cache.get_tree(), bundle, &summaries);
            rows.sort(order, bundle, &summaries);
            Ok(rows)
        });
        if let Some(rows) = poll.into_ready() {
            self.rows = rows;
        }
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &Context, focus: Focus) {
        let theme = context.theme;
        let note = self.format_note(context);
        let inner = draw_pane(area, buffer, theme, focus, &self.format_title(), &note);
        let [header_area, body_area] = split_top(inner, 1);
        self.header_area = header_area;
        self.columns = lay_out_columns(
            inner.width.into(),
            self.rows.content_size,
            self.order.column,
        );
        let titles = self.columns.iter();
        let header: Line = titles
            .map(|&sized| self.create_title_cell(sized, theme))
            .collect();
        buffer.set_line(header_area.x, header_area.y, &header, header_area.width);
        let rows = &self.rows;
        if rows.entry_ids.is_empty() {
            return draw_lines(body_area, buffer, [Line::styled("reading…", theme.dim())]);
        }
        let row_count = rows.entry_ids.len();
        let selection_focus = (focus == Focus::Focused).then_some(focus);
        let create_row = |row_index: usize| {
            let entry_id = rows.entry_ids[row_index];
            let columns = self.columns.iter();
            columns
                .map(|&sized| create_entry_cell(entry_id, sized, rows.prefix.len(), context))
                .collect()
        };
        self.list.draw(
            body_area,
            buffer,
            theme,
            selection_focus,
            row_count,
            create_row,
        );
    }

    fn format_title(&self) -> String {
        let subject = match self.scope {
            TableScope::Root => "All tensors".into(),
            TableScope::Group { .. } => text::escape(&self.rows.prefix),
        };
        match self.order.column {
            Column::Name => subject.into_owned(),
            Column::Bytes => format!("{subject} by size"),
            column => format!("{subject} by {}", column.title()),
        }
    }

    fn format_note(&self, context: &Context) -> String {
        if self.rows.entry_ids.is_empty() {
            return String::new();
        }
        let totals = format!(
            "{} values · {}",
            text::format_si_count(self.rows.value_count),
            text::format_bytes(self.rows.byte_count)
        );
        let summaries = &context.tensor_summaries;
        if summaries.is_complete() {
            return totals;
        }
        let completed_count = summaries.count_completed();
        let entry_count = context.workspace.bundle.entries.len();
        format!("reading {completed_count} of {entry_count} · {totals}")
    }

    fn create_title_cell(&self, sized: SizedColumn, theme: Theme) -> Span<'static> {
        let SizedColumn { column, width } = sized;
        let mut title = column.title().to_owned();
        let mut style = theme.dim();
        if column == self.order.column {
            title.push(if self.order.is_descending {
                '↓'
            } else {
                '↑'
            });
            style = theme.title();
        }
        if column.is_numeric() {
            create_right_cell(&title, width, style)
        } else {
            create_cell(&title, width, style)
        }
    }
}

/// The name omits its first `prefix_length` bytes.
fn create_entry_cell(
    entry_id: EntryId,
    sized: SizedColumn,
    prefix_length: usize,
    context: &Context,
) -> Span<'static> {
    let SizedColumn { column, width } = sized;
    let theme = context.theme;
    let data = &context.workspace.bundle.entries[entry_id].data;
    match column {
        Column::Name => create_name_cell(&data.name[prefix_length..], width, PLAIN),
        Column::Type => {
            let mut label = data.format_type();
            if text::measure_width(&label) > width {
                label = data.tensor.dtype.name().into();
            }
            create_cell(&label, width, theme.dim())
        }
        Column::Bytes => {
            create_right_cell(&text::format_bytes(data.count_stored_bytes()), width, PLAIN)
        }
        _ => match context.tensor_summaries.get_summary(entry_id) {
            Some(Ok(summary)) => column.create_summary_cell(summary, width, theme),
            Some(Err(_)) if data.encrypted.is_some() => create_right_cell("-", width, theme.dim()),
            Some(Err(_)) => create_right_cell("✗", width, theme.error()),
            None => create_right_cell("…", width, theme.dim()),
        },
    }
}
