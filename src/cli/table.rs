//! Aligns the cells of a text table.

use crate::base::text;

/// A wider cell misaligns its own row instead of widening the whole column.
const MAX_COLUMN_WIDTH: usize = 80;
const COLUMN_SEPARATOR: &str = "  ";
const RIGHT_ALIGNMENT_MARKER: char = '>';

#[derive(Clone, Copy)]
struct Column {
    width: usize,
    is_right_aligned: bool,
}

/// The widths and alignments of a table's columns. A column without any text is omitted.
pub struct TableLayout<const N: usize> {
    columns: [Column; N],
    header: [String; N],
}

impl<const N: usize> TableLayout<N> {
    /// A title that starts with `>` makes its column right-aligned.
    pub fn new(titles: [&str; N], rows: &[[String; N]]) -> Self {
        let header = titles.map(|title| title.trim_start_matches(RIGHT_ALIGNMENT_MARKER).into());
        let mut columns = titles.map(|title| Column {
            width: 0,
            is_right_aligned: title.starts_with(RIGHT_ALIGNMENT_MARKER),
        });
        for row in std::iter::once(&header).chain(rows) {
            for (column, cell) in columns.iter_mut().zip(row) {
                let cell_width = text::measure_width(cell).min(MAX_COLUMN_WIDTH);
                column.width = column.width.max(cell_width);
            }
        }
        Self { columns, header }
    }

    pub fn format_header(&self) -> String {
        self.format_row(&self.header)
    }

    pub fn format_row(&self, row: &[String; N]) -> String {
        let mut line = String::with_capacity(128);
        for (column, cell) in self.columns.iter().zip(row) {
            if column.width == 0 {
                continue;
            }
            let padding_width = column.width.saturating_sub(text::measure_width(cell));
            let padding = std::iter::repeat_n(' ', padding_width);
            if column.is_right_aligned {
                line.extend(padding);
                line.push_str(cell);
            } else {
                line.push_str(cell);
                line.extend(padding);
            }
            line.push_str(COLUMN_SEPARATOR);
        }
        line.truncate(line.trim_end().len());
        line
    }
}

/// Formats `value` as a cell, which is empty for `None`.
pub fn format_optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
