//! Wraps the sections of the help window, and arranges them in columns.

use ratatui::style::Modifier;
use ratatui::text::Line;

use crate::base::text;
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{PLAIN, create_cell, wrap_text};

const COLUMN_GAP: usize = 3;
/// Descriptions are wrapped to add a column, as long as each column keeps this width.
const MIN_COLUMN_WIDTH: usize = 58;
const INDENT: usize = 2;

/// A term, such as a key, with its description.
pub struct Definition {
    pub term: String,
    pub description: &'static str,
}

/// Rows that stay together in one column.
pub struct Block {
    pub heading: String,
    pub definitions: Vec<Definition>,
    /// Whether a blank line separates it from the previous block.
    pub is_section: bool,
}

impl Block {
    fn format_lines(&self, width: usize, theme: Theme) -> Vec<Line<'static>> {
        let heading_style = if self.is_section {
            PLAIN.add_modifier(Modifier::BOLD)
        } else {
            theme.title()
        };
        let mut lines = wrap_text(&self.heading, width as u16, heading_style);
        let terms = self.definitions.iter().map(|definition| &definition.term);
        let term_width = terms
            .map(|term| text::measure_width(term))
            .max()
            .unwrap_or(0)
            + 1;
        let description_width = width.saturating_sub(INDENT + term_width + 1) as u16;
        for definition in &self.definitions {
            let mut term = definition.term.as_str();
            for description in wrap_text(definition.description, description_width, PLAIN) {
                let mut line = Line::from(" ".repeat(INDENT));
                line.push_span(create_cell(term, term_width, theme.title()));
                line.extend(description.spans);
                lines.push(line);
                term = "";
            }
        }
        lines
    }
}

/// Uses the fewest columns that need no scrolling, or else as many as fit in `max_width`.
pub fn arrange_blocks(
    blocks: &[Block],
    max_width: usize,
    max_height: usize,
    theme: Theme,
) -> Vec<Line<'static>> {
    let max_column_count = ((max_width + COLUMN_GAP) / (MIN_COLUMN_WIDTH + COLUMN_GAP)).max(1);
    let mut lines = Vec::new();
    for column_count in 1..=max_column_count {
        let column_width = (max_width + COLUMN_GAP) / column_count - COLUMN_GAP;
        lines = join_columns(fill_columns(blocks, column_count, column_width, theme));
        if lines.len() <= max_height {
            break;
        }
    }
    lines
}

/// Distributes `blocks`, in order, over columns of about equal height.
fn fill_columns(
    blocks: &[Block],
    column_count: usize,
    column_width: usize,
    theme: Theme,
) -> Vec<Vec<Line<'static>>> {
    let mut columns: Vec<Vec<Line>> = vec![Vec::new(); column_count];
    let mut column_index = 0;
    let total_height: usize = blocks
        .iter()
        .map(|block| block.format_lines(column_width, theme).len() + usize::from(block.is_section))
        .sum();
    let mut used_height = 0;
    for block in blocks {
        let lines = block.format_lines(column_width, theme);
        // A block belongs to the column in which its middle lies.
        let middle_column = (used_height + lines.len() / 2) * column_count / total_height;
        if middle_column > column_index && !columns[column_index].is_empty() {
            column_index += 1;
        }
        used_height += lines.len() + usize::from(block.is_section);
        let column = &mut columns[column_index];
        if block.is_section && !column.is_empty() {
            column.push(Line::default());
        }
        column.extend(lines);
    }
    columns
}

fn join_columns(columns: Vec<Vec<Line<'static>>>) -> Vec<Line<'static>> {
    let height = columns.iter().map(Vec::len).max().unwrap_or(0);
    let mut rows = vec![Line::default(); height];
    let mut column_start = 0;
    for column in columns {
        let column_width = column.iter().map(Line::width).max().unwrap_or(0);
        for (row, line) in rows.iter_mut().zip(column) {
            row.push_span(" ".repeat(column_start - row.width()));
            let style = line.style;
            row.extend(line.spans.into_iter().map(|span| span.patch_style(style)));
        }
        column_start += column_width + COLUMN_GAP;
    }
    rows
}
