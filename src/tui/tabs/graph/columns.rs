//! Measures the cells of the Graph tab's tables.

use crate::base::text;

/// Returns the width of `content` once it is escaped.
pub fn measure_cell(content: &str) -> usize {
    text::measure_width(&text::escape(content))
}

/// Returns the width of the widest of `cells`.
pub fn measure_column(cells: impl Iterator<Item = impl AsRef<str>>) -> usize {
    let widths = cells.map(|cell| measure_cell(cell.as_ref()));
    widths.max().unwrap_or(0)
}
