//! Draws the visible values as a grid of numbers.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::cursor::{Cursor, RowColumn, SliceExtent};
use super::source::VisibleTensor;
use super::viewport::CellLayout;
use crate::base::error::Result;
use crate::tensor::scan::TensorReader;
use crate::tensor::{Dtype, Scalar, Tensor};
use crate::tui::context::Context;
use crate::tui::theme::{Focus, Theme};
use crate::tui::widgets::layout::{split_left, split_top};
use crate::tui::widgets::pane::{draw_lines, draw_notice, get_result_or_draw_status};
use crate::tui::widgets::spans::{PLAIN, create_span};

/// A vector wraps at the first of these lengths that fits.
const WRAP_LENGTHS: [usize; 7] = [20, 10, 8, 5, 4, 2, 1];
const FLOAT_WIDTH: usize = 9;
const MIN_INTEGER_WIDTH: usize = 5;
const MAX_MEASURED_VALUE_COUNT: usize = 1 << 18;
const MAX_SIGNIFICANT_DIGITS: usize = 4;

pub fn draw_grid(
    area: Rect,
    buffer: &mut Buffer,
    context: &mut Context,
    visible: VisibleTensor,
    cursor: &mut Cursor,
) {
    let theme = context.theme;
    let tensor = visible.tensor;
    let has_header = tensor.len() > 1 && area.height > 1;
    let [header_area, body_area] = split_top(area, usize::from(has_header));
    let label_width = lay_out_cells(cursor, body_area, tensor.dtype);

    let selection = cursor.select_visible_values(SliceExtent::AtCursor);
    let slice = tensor.slice(&selection);
    let key = (visible.id, &selection.axis_slices);
    let poll = context.jobs.poll(key, move |_| read_scalars(&slice));
    let Some(values) = get_result_or_draw_status(poll, body_area, buffer, theme) else {
        return;
    };
    if tensor.len() == 1 {
        let value = values[0].format_shortest(tensor.dtype);
        return draw_notice(area, buffer, theme.title(), &value);
    }
    let grid = Grid {
        theme,
        cursor,
        highlighted_cell: visible.is_focused().then(|| cursor.get_plane_position()),
        label_width,
        values: &values,
    };
    draw_lines(header_area, buffer, [grid.create_header_line()]);
    let rows = cursor.viewports.row.get_index_range();
    draw_lines(body_area, buffer, rows.map(|row| grid.create_row_line(row)));
}

/// Counts the rows that the whole plane and its header take at the width of `area`.
pub fn count_grid_rows(cursor: &Cursor, area: Rect, dtype: Dtype) -> usize {
    let mut cursor = cursor.clone();
    lay_out_cells(&mut cursor, area, dtype);
    cursor.get_plane_size().row + 1
}

/// Sets the cursor's wrap length, viewports and area. Returns the width of the row labels.
fn lay_out_cells(cursor: &mut Cursor, area: Rect, dtype: Dtype) -> usize {
    cursor.wrap_length = None;
    let size = cursor.get_plane_size();
    let is_vector = cursor.axes.row.is_none();
    let max_label = if is_vector { size.column } else { size.row };
    let label_width = max_label.to_string().len();
    let value_width = cursor.integer_width.unwrap_or(measure_value_width(dtype));
    let cell_width = 1 + value_width.max(size.column.to_string().len());
    let available_width = usize::from(area.width).saturating_sub(label_width);
    if is_vector {
        let max_column_count = available_width / cell_width;
        let wrap_length = WRAP_LENGTHS
            .into_iter()
            .find(|&length| length <= max_column_count);
        cursor.wrap_length = Some(wrap_length.unwrap_or(1).min(size.column));
    }
    let row_layout = CellLayout {
        indices_per_cell: 1,
        cell_length: 2,
        screen_length: 2 * usize::from(area.height),
    };
    let column_layout = CellLayout {
        indices_per_cell: 1,
        cell_length: cell_width,
        screen_length: available_width,
    };
    cursor.update_viewports(row_layout, column_layout);
    let [_, cells_area] = split_left(area, label_width);
    cursor.area = cells_area;
    label_width
}

/// Returns the width that the values of a small integer tensor need, which is usually far less
/// than that of their dtype.
pub fn poll_integer_width(context: &mut Context, visible: VisibleTensor) -> Option<usize> {
    if visible.tensor.dtype.is_float() || visible.tensor.len() > MAX_MEASURED_VALUE_COUNT {
        return None;
    }
    let tensor = visible.tensor.clone();
    let poll = context.jobs.poll(visible.id, move |progress| {
        tensor.compute_range_stats(progress)
    });
    let (min, max) = poll.into_ready()?.get_bounds()?;
    let digit_count = format!("{min:.0}").len().max(format!("{max:.0}").len());
    Some(digit_count.max(MIN_INTEGER_WIDTH))
}

fn measure_value_width(dtype: Dtype) -> usize {
    let Some((min, max)) = dtype.get_integer_bounds() else {
        return FLOAT_WIDTH;
    };
    let digit_count = min.to_string().len().max(max.to_string().len());
    digit_count.max(MIN_INTEGER_WIDTH)
}

fn read_scalars(tensor: &Tensor) -> Result<Vec<Scalar>> {
    let mut reader = TensorReader::new(tensor);
    let elements = reader
        .read_bytes(0, tensor.len())?
        .chunks(tensor.dtype.size());
    Ok(elements
        .map(|bytes| Scalar::decode(tensor.dtype, bytes))
        .collect())
}

/// Formats `value` with as many significant digits as fit in `width`.
pub fn format_value(value: Scalar, width: usize) -> String {
    for digit_count in (1..=MAX_SIGNIFICANT_DIGITS).rev() {
        let formatted = value.format_significant(digit_count);
        if formatted.len() <= width {
            return formatted;
        }
    }
    format!("{:.0e}", value.to_f64())
}

struct Grid<'a> {
    theme: Theme,
    cursor: &'a Cursor,
    /// `None` in an unfocused viewer.
    highlighted_cell: Option<RowColumn<usize>>,
    label_width: usize,
    /// The visible values, in the tensor's axis order.
    values: &'a [Scalar],
}

impl Grid<'_> {
    fn create_header_line(&self) -> Line<'static> {
        let viewport = self.cursor.viewports.column;
        let cell_width = viewport.layout.cell_length;
        let mut line = Line::from(create_span(" ".repeat(self.label_width), PLAIN));
        for column in viewport.get_index_range() {
            let label = match self.cursor.wrap_length {
                Some(_) => format!("+{column}"),
                None => column.to_string(),
            };
            let is_highlighted = self
                .highlighted_cell
                .is_some_and(|cell| cell.column == column);
            let style = self.get_label_style(Focus::from(is_highlighted));
            line.push_span(create_span(format!("{label:>cell_width$}"), style));
        }
        line
    }

    fn create_row_line(&self, row: usize) -> Line<'static> {
        let label = row * self.cursor.wrap_length.unwrap_or(1);
        let label_width = self.label_width;
        let is_highlighted = self.highlighted_cell.is_some_and(|cell| cell.row == row);
        let label_style = self.get_label_style(Focus::from(is_highlighted));
        let mut line = Line::from(create_span(format!("{label:>label_width$}"), label_style));

        let viewport = self.cursor.viewports.column;
        let cell_width = viewport.layout.cell_length;
        for column in viewport.get_index_range() {
            let cell = RowColumn { row, column };
            if let Some(value) = self.get_value(cell) {
                let formatted = format_value(value, cell_width - 1);
                let style = self.get_value_style(cell, value.to_f64());
                line.push_span(create_span(format!("{formatted:>cell_width$}"), style));
            }
        }
        line
    }

    /// Returns `None` past the end of a wrapped vector.
    fn get_value(&self, cell: RowColumn<usize>) -> Option<Scalar> {
        let viewports = self.cursor.viewports;
        let row_offset = cell.row - viewports.row.first_index;
        let column_offset = cell.column - viewports.column.first_index;
        let index = if self.cursor.is_transposed() {
            column_offset * viewports.row.index_count + row_offset
        } else {
            row_offset * viewports.column.index_count + column_offset
        };
        self.values.get(index).copied()
    }

    fn get_label_style(&self, focus: Focus) -> Style {
        match focus {
            Focus::Focused => self.theme.title(),
            Focus::Unfocused => self.theme.dim(),
        }
    }

    fn get_value_style(&self, cell: RowColumn<usize>, value: f64) -> Style {
        if self.highlighted_cell == Some(cell) {
            self.theme.get_selection_style(Focus::Focused)
        } else if !value.is_finite() {
            self.theme.error()
        } else if value == 0.0 {
            self.theme.dim()
        } else {
            PLAIN
        }
    }
}
