//! Draws the rows of the Tensors tab: a name, and at the right a count, finding or shape.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::rows::{Row, SortOrder};
use crate::base::ids::EntryId;
use crate::base::text;
use crate::tui::context::Context;
use crate::tui::theme::Focus;
use crate::tui::widgets::list::List;
use crate::tui::widgets::padding::extend_into_left_padding;
use crate::tui::widgets::spans::{PLAIN, create_name_cell, create_span};
use crate::tui::widgets::tree::TreeNode;
use crate::workspace::check::Code;

/// With less space beside the name, a finding shows only its severity mark.
const MIN_FINDING_WIDTH: usize = 13;

pub struct NameList<'a> {
    pub rows: &'a [Row],
    pub tree: &'a [TreeNode],
    pub sort_order: SortOrder,
    pub context: &'a Context,
}

impl NameList<'_> {
    /// Draws inside a pane's border.
    pub fn draw(&self, area: Rect, buffer: &mut Buffer, list: &mut List, focus: Focus) {
        let list_area = extend_into_left_padding(area);
        let width = usize::from(list_area.width);
        let row_count = self.rows.len();
        let visible_rows = &self.rows[list.update_visible_rows(list_area, row_count)];
        let visible_entries = visible_rows.iter().filter_map(|row| row.get_entry_id());
        let names: Vec<&str> = visible_entries
            .map(|entry_id| self.get_name(entry_id))
            .collect();
        let elided_length = measure_elided_prefix(&names, width);
        list.draw(
            list_area,
            buffer,
            self.context.theme,
            Some(focus),
            row_count,
            |row_index| self.format_row(self.rows[row_index], width, elided_length),
        );
    }

    fn get_name(&self, entry_id: EntryId) -> &str {
        &self.context.workspace.bundle.entries[entry_id].data.name
    }

    fn get_node_label(&self, node: &TreeNode) -> &str {
        &self.get_name(node.entry)[node.label_range.clone()]
    }

    /// A flat row omits the first `elided_length` bytes of its name.
    fn format_row(&self, row: Row, width: usize, elided_length: usize) -> Line<'static> {
        let theme = self.context.theme;
        let prefix;
        let label;
        let note;
        let mut label_style = PLAIN;
        match row {
            Row::Root => {
                prefix = String::from("≡ ");
                label = "All tensors";
                label_style = theme.title();
                note = Span::default();
            }
            Row::Group {
                node_index,
                is_unfolded,
            } => {
                let node = &self.tree[node_index];
                let fold_marker = if is_unfolded { "▾" } else { "▸" };
                prefix = format!("{}{fold_marker} ", " ".repeat(node.depth));
                label = self.get_node_label(node);
                label_style = theme.title();
                note = create_span(text::format_si_count(node.value_count), theme.dim());
            }
            Row::Leaf {
                node_index,
                entry_id,
            } => {
                let node = &self.tree[node_index];
                prefix = " ".repeat(node.depth + 2);
                label = self.get_node_label(node);
                note = self
                    .format_entry_note(entry_id, width.saturating_sub(prefix.len() + label.len()));
            }
            Row::Flat { entry_id, sort_key } => {
                prefix = String::from(if elided_length > 0 { "…" } else { "" });
                label = &self.get_name(entry_id)[elided_length..];
                let free_width = width.saturating_sub(prefix.len() + label.len());
                note = match sort_key {
                    Some(sort_key) => create_span(self.format_sort_key(sort_key), theme.dim()),
                    None => self.format_entry_note(entry_id, free_width),
                };
            }
        }
        let label_width = width.saturating_sub(text::measure_width(&prefix) + note.width() + 1);
        Line::from(vec![
            create_span(prefix, theme.accent()),
            create_name_cell(label, label_width, label_style),
            note,
        ])
    }

    fn format_sort_key(&self, sort_key: f64) -> String {
        match self.sort_order {
            SortOrder::Size => text::format_bytes(sort_key as u64),
            _ => text::format_significant(sort_key, 3),
        }
    }

    /// Formats an entry's finding, or else its shape if that fits into `free_width`.
    fn format_entry_note(&self, entry_id: EntryId, free_width: usize) -> Span<'static> {
        let theme = self.context.theme;
        if let Some(finding) = self.context.finding_index.find_entry_finding(entry_id)
            && finding.code != Code::NOT_FOR_SDK
        {
            let mark = finding.severity.symbol();
            let style = theme.get_severity_style(finding.severity);
            if free_width < MIN_FINDING_WIDTH {
                return create_span(mark, style);
            }
            return create_span(format!("{mark} {}", abbreviate_code(finding.code)), style);
        }
        let shape = &self.context.workspace.bundle.entries[entry_id]
            .data
            .tensor
            .shape;
        let label = format!("[{}]", text::join(shape.iter(), ","));
        if label.len() < free_width {
            create_span(label, theme.dim())
        } else {
            Span::default()
        }
    }
}

fn abbreviate_code(code: Code) -> &'static str {
    match code.name() {
        "missing-data" => "missing",
        "shape-mismatch" => "shape",
        "dtype-mismatch" => "dtype",
        "role-mismatch" => "role",
        "empty-feed" => "empty",
        "feed-length-mismatch" => "feed-length",
        "model-mismatch" => "model",
        "writeback-mismatch" => "writeback",
        "recovered-feed" => "recovered",
        "unused-data" => "unused",
        name => name,
    }
}

/// Returns the byte length of the scopes that all `names` start with, or 0 if the longest name fits
/// into `width`. The remainder of that name is longer than half of `width`.
fn measure_elided_prefix(names: &[&str], width: usize) -> usize {
    let Some(longest_name) = names.iter().max_by_key(|name| name.len()) else {
        return 0;
    };
    // The note takes about 8 cells.
    if longest_name.len() + 8 <= width {
        return 0;
    }
    for (separator_offset, _) in longest_name.rmatch_indices(['/', '.']) {
        let (prefix, remainder) = longest_name.split_at(separator_offset + 1);
        if remainder.len() > width / 2 && names.iter().all(|name| name.starts_with(prefix)) {
            return prefix.len();
        }
    }
    0
}
