//! A position in a tensor of any rank, and the plane of two axes that the screen shows.

use ratatui::layout::{Position, Rect};

use super::source::TensorSource;
use super::viewport::{CellLayout, Viewport};
use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::tensor::{AxisSlice, Selection, Shape};
use crate::tui::actions::Action;

/// If the last two axes span fewer values, the two longest axes are shown instead.
const MIN_PLANE_VALUE_COUNT: usize = 32;

/// One value for each direction of the screen.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub struct RowColumn<T> {
    pub row: T,
    pub column: T,
}

/// Which indices of the hidden axes are shown.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SliceExtent {
    #[default]
    AtCursor,
    All,
}

impl SliceExtent {
    pub fn get_opposite(self) -> Self {
        match self {
            Self::AtCursor => Self::All,
            Self::All => Self::AtCursor,
        }
    }
}

#[derive(Clone, Default)]
pub struct Cursor {
    shape: Shape,
    is_feed: bool,
    coordinates: Vec<usize>,
    /// The visible axes. A vector has only a column axis, and a scalar has neither.
    pub axes: RowColumn<Option<usize>>,
    pub viewports: RowColumn<Viewport>,
    /// The number of values per row, when a grid wraps a vector.
    pub wrap_length: Option<usize>,
    /// The width of the longest value, if the tensor has integers whose range is known.
    pub integer_width: Option<usize>,
    /// The area of the cells in the last frame.
    pub area: Rect,
}

impl Cursor {
    /// Shows the last two axes that are longer than 1. A feed's first axis is hidden if possible.
    pub fn from_source(source: &TensorSource) -> Self {
        let shape = source.get_shape().cloned().unwrap_or_default();
        let mut candidate_axes = list_non_unit_axes(&shape);
        if source.is_feed && candidate_axes.len() > 2 && candidate_axes[0] == 0 {
            candidate_axes.remove(0);
        }
        let plane_start = candidate_axes.len().saturating_sub(2);
        let plane_lengths = candidate_axes[plane_start..]
            .iter()
            .map(|&axis| shape[axis]);
        if plane_lengths.product::<usize>() < MIN_PLANE_VALUE_COUNT {
            candidate_axes.sort_by_key(|&axis| shape[axis]);
        }
        let mut plane_axes = candidate_axes.split_off(plane_start);
        plane_axes.sort_unstable();
        let column = plane_axes.pop();
        let row = plane_axes.pop();
        Self {
            coordinates: vec![0; shape.rank()],
            shape,
            is_feed: source.is_feed,
            axes: RowColumn { row, column },
            ..Self::default()
        }
    }

    pub fn get_flat_index(&self) -> usize {
        self.shape.compute_flat_index(&self.coordinates)
    }

    pub fn move_to_index(&mut self, flat_index: usize) {
        self.coordinates = self.shape.compute_coordinates(flat_index);
    }

    /// `input` is one flat index, or coordinates in the syntax of a slice.
    pub fn move_to_typed_index(&mut self, input: &str) -> Result<()> {
        if let Ok(flat_index) = input.parse::<usize>() {
            let value_count = self.shape.len();
            ensure!(
                flat_index < value_count,
                "index {flat_index} is out of bounds: there are only {}",
                text::format_count(value_count, "value")
            );
            self.move_to_index(flat_index);
            return Ok(());
        }
        let parts = input.split([' ', ',']).filter(|part| !part.is_empty());
        let selection = Selection::parse(&text::join(parts, ","), &self.shape)?;
        self.coordinates = selection
            .axis_slices
            .iter()
            .map(|span| span.start)
            .collect();
        Ok(())
    }

    /// Returns the row count and the column count of the whole plane.
    pub fn get_plane_size(&self) -> RowColumn<usize> {
        let row = self.axes.row.map_or(1, |axis| self.shape[axis]);
        let column = self.axes.column.map_or(1, |axis| self.shape[axis]);
        match self.wrap_length {
            Some(wrap_length) => RowColumn {
                row: column.div_ceil(wrap_length),
                column: wrap_length,
            },
            None => RowColumn { row, column },
        }
    }

    pub fn get_plane_position(&self) -> RowColumn<usize> {
        let row = self.axes.row.map_or(0, |axis| self.coordinates[axis]);
        let column = self.axes.column.map_or(0, |axis| self.coordinates[axis]);
        match self.wrap_length {
            Some(wrap_length) => RowColumn {
                row: column / wrap_length,
                column: column % wrap_length,
            },
            None => RowColumn { row, column },
        }
    }

    /// Clamps `row` and `column` to the plane.
    fn move_in_plane(&mut self, row: usize, column: usize) {
        if let Some(axis) = self.axes.row {
            self.coordinates[axis] = row.min(self.shape[axis] - 1);
        }
        if let Some(axis) = self.axes.column {
            let mut index = column;
            if let Some(wrap_length) = self.wrap_length {
                let last_row = self.get_plane_size().row - 1;
                index = row.min(last_row) * wrap_length + column.min(wrap_length - 1);
            }
            self.coordinates[axis] = index.min(self.shape[axis] - 1);
        }
    }

    /// Applies the layouts, and scrolls both viewports so that the cursor is visible.
    pub fn update_viewports(&mut self, row_layout: CellLayout, column_layout: CellLayout) {
        let size = self.get_plane_size();
        let position = self.get_plane_position();
        let viewports = &mut self.viewports;
        viewports
            .row
            .scroll_to_index(position.row, size.row, row_layout);
        viewports
            .column
            .scroll_to_index(position.column, size.column, column_layout);
    }

    /// Whether the row axis comes after the column axis in the tensor.
    pub fn is_transposed(&self) -> bool {
        self.axes.row > self.axes.column
    }

    pub fn has_slices(&self) -> bool {
        !self.list_hidden_axes().is_empty()
    }

    pub fn can_zoom_in(&self) -> bool {
        let RowColumn { row, column } = self.viewports;
        row.layout.indices_per_cell > 1 || column.layout.indices_per_cell > 1
    }

    fn list_hidden_axes(&self) -> Vec<usize> {
        let mut axes = list_non_unit_axes(&self.shape);
        axes.retain(|&axis| self.axes.row != Some(axis) && self.axes.column != Some(axis));
        axes
    }

    /// Selects the values that are on the screen.
    pub fn select_visible_values(&self, extent: SliceExtent) -> Selection {
        let spans = (0..self.shape.rank()).map(|axis| self.get_visible_span(axis, extent));
        Selection::from_axis_slices(spans.collect())
    }

    fn get_visible_span(&self, axis: usize, extent: SliceExtent) -> AxisSlice {
        let RowColumn { row, column } = self.viewports;
        if self.axes.row == Some(axis) {
            return AxisSlice::new_contiguous(row.first_index, row.index_count);
        }
        if self.axes.column == Some(axis) {
            let Some(wrap_length) = self.wrap_length else {
                return AxisSlice::new_contiguous(column.first_index, column.index_count);
            };
            let start = row.first_index * wrap_length;
            let length = (row.index_count * wrap_length).min(self.shape[axis] - start);
            return AxisSlice::new_contiguous(start, length);
        }
        match extent {
            SliceExtent::All => AxisSlice::new_contiguous(0, self.shape[axis]),
            SliceExtent::AtCursor => AxisSlice::new_contiguous(self.coordinates[axis], 1),
        }
    }

    /// Returns a text such as `showing [3, rows, cols]`, or an empty one for a plain matrix.
    pub fn describe_slice(&self, extent: SliceExtent) -> String {
        if !self.has_slices() && !self.is_transposed() {
            return String::new();
        }
        let axis_labels = (0..self.shape.rank()).map(|axis| self.describe_axis(axis, extent));
        let description = format!("showing [{}]", text::join(axis_labels, ", "));
        if self.is_feed && extent == SliceExtent::AtCursor && self.list_hidden_axes().contains(&0) {
            let element_index = self.coordinates[0];
            let element_count = self.shape[0];
            return format!("element {element_index} of {element_count}, {description}");
        }
        description
    }

    fn describe_axis(&self, axis: usize, extent: SliceExtent) -> String {
        if self.axes.row == Some(axis) {
            "rows".into()
        } else if self.axes.column == Some(axis) {
            "cols".into()
        } else if extent == SliceExtent::All && self.shape[axis] > 1 {
            "all".into()
        } else {
            self.coordinates[axis].to_string()
        }
    }

    /// Shows the next pair of axes. Transposed pairs come last.
    fn cycle_axes(&mut self) {
        let axes = list_non_unit_axes(&self.shape);
        let mut pairs = Vec::new();
        for &row_axis in &axes {
            for &column_axis in &axes {
                if row_axis != column_axis {
                    pairs.push(RowColumn {
                        row: Some(row_axis),
                        column: Some(column_axis),
                    });
                }
            }
        }
        pairs.sort_by_key(|pair| pair.row > pair.column);
        if let Some(index) = pairs.iter().position(|pair| *pair == self.axes) {
            self.axes = pairs[(index + 1) % pairs.len()];
            self.viewports = RowColumn::default();
        }
    }

    /// Moves along the outermost or the innermost hidden axis, and wraps around at its ends.
    fn step_slice(&mut self, action: Action) {
        let hidden_axes = self.list_hidden_axes();
        let is_outer = matches!(action, Action::NextSlice | Action::PreviousSlice);
        let axis = if is_outer {
            hidden_axes.first()
        } else {
            hidden_axes.last()
        };
        let Some(&axis) = axis else {
            return;
        };
        let axis_length = self.shape[axis];
        let is_forward = matches!(action, Action::NextSlice | Action::NextInnerSlice);
        let step = if is_forward { 1 } else { axis_length - 1 };
        self.coordinates[axis] = (self.coordinates[axis] + step) % axis_length;
    }

    pub fn handle_action(&mut self, action: Action) {
        let RowColumn { row, column } = self.get_plane_position();
        let row_step = self.viewports.row.layout.indices_per_cell;
        let column_step = self.viewports.column.layout.indices_per_cell;
        let page_step = self.viewports.row.index_count;
        match action {
            Action::NextSlice
            | Action::PreviousSlice
            | Action::NextInnerSlice
            | Action::PreviousInnerSlice => self.step_slice(action),
            Action::CycleAxes => self.cycle_axes(),
            Action::Up => self.move_in_plane(row.saturating_sub(row_step), column),
            Action::Down => self.move_in_plane(row + row_step, column),
            Action::Left => self.move_in_plane(row, column.saturating_sub(column_step)),
            Action::Right => self.move_in_plane(row, column + column_step),
            Action::PageUp => self.move_in_plane(row.saturating_sub(page_step), column),
            Action::PageDown => self.move_in_plane(row + page_step, column),
            Action::First => self.move_in_plane(0, 0),
            Action::Last => self.move_in_plane(usize::MAX, usize::MAX),
            _ => {}
        }
    }

    /// Moves to the cell at `position`. Returns `false` if `position` is outside the cells.
    pub fn handle_click(&mut self, position: Position) -> bool {
        if !self.area.contains(position) {
            return false;
        }
        let half_row_offset = 2 * usize::from(position.y - self.area.y);
        let column_offset = usize::from(position.x - self.area.x);
        let row = self.viewports.row.get_index_at(half_row_offset);
        let column = self.viewports.column.get_index_at(column_offset);
        self.move_in_plane(row, column);
        true
    }
}

/// Lists the axes that are longer than 1.
fn list_non_unit_axes(shape: &Shape) -> Vec<usize> {
    (0..shape.rank()).filter(|&axis| shape[axis] > 1).collect()
}
