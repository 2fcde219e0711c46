//! Formats the rows of the prefix tree as a table.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::columns::{ColumnWidths, ContentWidths};
use super::rows::{FindingCounts, Row, Subject};
use crate::base::ids::{GroupId, StreamId};
use crate::base::text;
use crate::bundle::prefix_tree::{PrefixTree, split_inherited};
use crate::bundle::{Direction, Program};
use crate::tui::context::Context;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{
    PLAIN, create_cell, create_name_cell, create_right_cell, create_span,
};
use crate::tui::widgets::stream_status::format_stream_status;

const INDENT_WIDTH: usize = 2;
/// Deeper rows are not indented further.
const MAX_INDENT_LEVEL: usize = 10;
/// The fold marker and the space after it.
const MARKER_WIDTH: usize = 2;
const DIRECTION_WIDTH: usize = 4;
/// A longer prefix is shown in its short form, since no pane is that wide.
const MAX_EXACT_PREFIX_BYTES: usize = 400;
/// Aligned with the labels of depth 0.
const LABEL_TITLE: &str = "      prefix";
const MAX_TYPE_WIDTH: usize = 24;

/// The text of a row's first column.
#[derive(Default)]
struct Label<'a> {
    /// The start of a stream's handle, which its group shows too.
    inherited: &'a str,
    own: &'a str,
    /// Replaces `own` if that does not fit.
    short_own: &'a str,
}

/// The texts of one row.
struct Cells<'a> {
    direction: Direction,
    label: Label<'a>,
    name: &'a str,
    tensor_type: String,
    count: usize,
    bytes: u64,
    program: String,
    status: Span<'static>,
}

pub struct Table<'a> {
    pub context: &'a Context,
    pub tree: &'a PrefixTree,
    /// The size that fills the share column.
    pub max_bytes: u64,
}

fn measure_name(name: &str) -> usize {
    text::measure_width(&text::escape(name))
}

/// Keeps only the symbol of a status that reports no fault.
fn shorten_status(status: &str) -> &str {
    if status.starts_with('✓') {
        "✓"
    } else {
        status
    }
}

/// Formats the number of streams with errors and with warnings, such as `✗ 2 ! 1`.
pub fn format_finding_counts(counts: FindingCounts, theme: Theme) -> Span<'static> {
    match (counts.error_count, counts.warning_count) {
        (0, 0) if counts.supplied_count > 0 => create_span("✓", theme.success()),
        (0, 0) => Span::default(),
        (0, warnings) => create_span(format!("! {warnings}"), theme.warning()),
        (errors, 0) => create_span(format!("✗ {errors}"), theme.error()),
        (errors, warnings) => create_span(format!("✗ {errors} ! {warnings}"), theme.error()),
    }
}

pub fn get_direction_style(direction: Direction, theme: Theme) -> Style {
    match direction {
        Direction::In => theme.get_series_style(0),
        Direction::Out => theme.get_series_style(1),
    }
}

impl<'a> Table<'a> {
    pub fn measure_rows(&self, rows: impl Iterator<Item = Row>) -> ContentWidths {
        let mut widths = ContentWidths {
            short_label: LABEL_TITLE.len(),
            label: LABEL_TITLE.len(),
            count: "count".len(),
            bytes: "10.0 KiB".len() + 1,
            program: "program".len(),
            short_status: "data".len(),
            status: "data".len(),
            ..ContentWidths::default()
        };
        for row in rows {
            let cells = self.create_cells(row);
            let label = &cells.label;
            let margin = self.measure_indent(row) + MARKER_WIDTH + 1;
            let ellipsis_width = usize::from(!label.inherited.is_empty());
            let short_label = margin + ellipsis_width + measure_name(label.short_own);
            let whole_label =
                margin + measure_name(label.inherited) + measure_name(label.short_own);
            widths.short_label = widths.short_label.max(short_label);
            widths.label = widths.label.max(whole_label).max(short_label);
            if !cells.name.is_empty() {
                widths.name = widths
                    .name
                    .max(measure_name(cells.name).max("name".len()) + 1);
            }
            widths.tensor_type = widths.tensor_type.max(cells.tensor_type.len());
            widths.count = widths.count.max(cells.count.to_string().len());
            widths.program = widths.program.max(cells.program.len());
            let short_status = measure_name(shorten_status(&cells.status.content));
            widths.short_status = widths.short_status.max(short_status);
            widths.status = widths.status.max(cells.status.width());
        }
        widths.tensor_type = widths.tensor_type.min(MAX_TYPE_WIDTH);
        widths
    }

    pub fn format_header(&self, widths: &ColumnWidths) -> Line<'static> {
        let style = self.context.theme.dim();
        let count_title = format!("{:>1$}", "count", widths.count);
        let bytes_title = format!("{:>1$}", "bytes", widths.bytes);
        let columns = [
            (LABEL_TITLE, widths.label),
            ("name", widths.name),
            ("type", widths.tensor_type),
            (&count_title, widths.count),
            (&bytes_title, widths.bytes),
            ("share", widths.share),
            ("program", widths.program),
        ];
        let visible_columns = columns.into_iter().filter(|&(_, width)| width > 0);
        visible_columns
            .map(|(title, width)| create_cell(title, width, style))
            .chain([create_span("data", style)])
            .collect()
    }

    pub fn format_row(&self, row: Row, widths: &ColumnWidths) -> Line<'static> {
        let theme = self.context.theme;
        let cells = self.create_cells(row);
        let mut spans = self.format_label(row, &cells, widths.label);
        if widths.name > 0 {
            spans.push(create_name_cell(cells.name, widths.name, PLAIN));
        }
        if widths.tensor_type > 0 {
            spans.push(create_cell(
                &cells.tensor_type,
                widths.tensor_type,
                theme.dim(),
            ));
        }
        let count_style = if cells.count > 1 { PLAIN } else { theme.dim() };
        let size = text::format_bytes(cells.bytes);
        spans.push(create_right_cell(
            &cells.count.to_string(),
            widths.count,
            count_style,
        ));
        spans.push(create_right_cell(&size, widths.bytes, PLAIN));
        if widths.share > 0 {
            let fraction = cells.bytes as f64 / self.max_bytes.max(1) as f64;
            let bar = text::format_bar(fraction, widths.share);
            spans.push(create_cell(
                &bar,
                widths.share,
                get_direction_style(cells.direction, theme),
            ));
        }
        if widths.program > 0 {
            spans.push(create_cell(&cells.program, widths.program, theme.dim()));
        }
        let mut status = &*cells.status.content;
        if cells.status.width() > widths.status {
            status = shorten_status(status);
        }
        spans.push(create_span(status, cells.status.style));
        Line::from(spans)
    }

    /// The direction precedes the rows of depth 0.
    fn measure_indent(&self, row: Row) -> usize {
        let level = row
            .parent
            .map_or(0, |parent| self.tree.groups[parent].depth + 1);
        DIRECTION_WIDTH + INDENT_WIDTH * level.min(MAX_INDENT_LEVEL)
    }

    fn format_label(&self, row: Row, cells: &Cells, width: usize) -> Vec<Span<'static>> {
        let theme = self.context.theme;
        let indent_width = self.measure_indent(row);
        let direction = if row.parent.is_none() {
            cells.direction.name()
        } else {
            ""
        };
        let (marker, style) = match row.subject {
            Subject::Stream(_) => ("  ", PLAIN),
            Subject::Group(_) if row.is_unfolded => ("▾ ", theme.title()),
            Subject::Group(_) => ("▸ ", theme.title()),
        };
        let direction_style = get_direction_style(cells.direction, theme);
        let available_width = width.saturating_sub(indent_width + MARKER_WIDTH);
        let label = &cells.label;
        let own = if measure_name(label.own) <= available_width {
            label.own
        } else {
            label.short_own
        };
        let mut inherited = text::escape(label.inherited);
        if !inherited.is_empty() && measure_name(&inherited) + measure_name(own) > available_width {
            inherited = "…".into();
        }
        let own_width = available_width.saturating_sub(text::measure_width(&inherited));
        vec![
            create_span(format!("{direction:indent_width$}"), direction_style),
            create_span(marker, style),
            create_span(inherited, theme.dim()),
            create_name_cell(own, own_width, style),
        ]
    }

    fn create_cells(&self, row: Row) -> Cells<'a> {
        match row.subject {
            Subject::Group(group_id) => self.create_group_cells(group_id, row),
            Subject::Stream(stream_id) => self.create_stream_cells(stream_id, row),
        }
    }

    fn create_group_cells(&self, group_id: GroupId, row: Row) -> Cells<'a> {
        let group = &self.tree.groups[group_id];
        let mut label = Label {
            own: &group.prefix,
            short_own: &group.short_prefix,
            ..Label::default()
        };
        let parent = row.parent.map(|parent_id| &self.tree.groups[parent_id]);
        if let Some(parent) = parent {
            [_, label.short_own] = split_inherited(&group.short_prefix, &parent.short_prefix);
        }
        if group.prefix.len() > MAX_EXACT_PREFIX_BYTES {
            label.own = label.short_own;
        } else if let Some(parent) = parent {
            [_, label.own] = split_inherited(&group.prefix, &parent.prefix);
        }
        Cells {
            direction: group.direction,
            label,
            name: "",
            tensor_type: String::new(),
            count: group.count_streams(),
            bytes: group.bytes,
            program: Program::format_set(&group.programs),
            status: format_finding_counts(row.counts, self.context.theme),
        }
    }

    fn create_stream_cells(&self, stream_id: StreamId, row: Row) -> Cells<'a> {
        let stream = &self.context.workspace.bundle.streams[stream_id];
        let parent_prefix = row
            .parent
            .map_or("", |id| &self.tree.groups[id].short_prefix);
        let [inherited, own] = split_inherited(&stream.handle, parent_prefix);
        let is_name_redundant = stream.handle.contains(&stream.name);
        Cells {
            direction: stream.direction,
            label: Label {
                inherited,
                own,
                short_own: own,
            },
            name: if is_name_redundant { "" } else { &stream.name },
            tensor_type: stream.ty.to_string(),
            count: 1,
            bytes: stream.count_transfer_bytes(),
            program: stream.program.short_name().into(),
            status: format_stream_status(stream_id, self.context),
        }
    }
}
