//! Draws a curve as a line of quadrant blocks with labelled axes, or as a sparkline.

use super::curve::{Bucket, Curve};
use super::scale::ValueAxis;
use crate::base::text;

const DOT_COLUMNS_PER_CELL: usize = 2;
const DOT_ROWS_PER_CELL: usize = 2;
/// The bit of each dot, by column and then by row from the top.
const DOT_BITS: [[u8; DOT_ROWS_PER_CELL]; DOT_COLUMNS_PER_CELL] = [[1, 4], [2, 8]];
/// The character for each set of dots. Braille is finer, but common monospace fonts lack it.
const QUADRANT_BLOCKS: [char; 16] = [
    ' ', '▘', '▝', '▀', '▖', '▌', '▞', '▛', '▗', '▚', '▐', '▜', '▄', '▙', '▟', '█',
];
const ROWS_PER_LABEL: usize = 3;
const COLUMNS_PER_LABEL: usize = 16;
const MIN_LABEL_DIGIT_COUNT: usize = 3;
const MAX_LABEL_DIGIT_COUNT: usize = 9;

/// Marks a column that has a value which cannot be drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NonFiniteMark {
    Nan,
    Infinity,
}

impl NonFiniteMark {
    fn from_bucket(bucket: &Bucket) -> Option<Self> {
        if bucket.has_nan {
            Some(Self::Nan)
        } else {
            bucket.has_infinity.then_some(Self::Infinity)
        }
    }

    pub fn get_symbol(self) -> char {
        match self {
            Self::Nan => '✗',
            Self::Infinity => '∞',
        }
    }
}

pub struct PlotRow {
    /// The value label and the axis line. It is [`Plot::axis_width`] columns wide.
    pub axis: String,
    pub cells: String,
}

/// A chart of a fixed size. From the top: `mark_row`, `rows` and `x_axis`.
pub struct Plot {
    /// Present if some value is NaN or infinite.
    pub mark_row: Option<PlotRow>,
    pub rows: Vec<PlotRow>,
    pub x_axis: String,
    pub axis_width: usize,
    /// The number of cells in each row.
    pub column_count: usize,
}

impl Plot {
    /// `width` and `height` include the axes.
    pub fn new(curve: &Curve, width: usize, height: usize) -> Self {
        let mark_label = format_mark_label(curve);
        let row_count = height
            .saturating_sub(1 + usize::from(mark_label.is_some()))
            .max(1);
        let value_axis = curve.get_value_axis();
        let labels = match value_axis {
            Some(value_axis) => format_value_labels(value_axis, row_count),
            None => vec![String::new(); row_count],
        };
        let label_widths = labels.iter().map(String::len);
        let label_width = label_widths.fold(mark_label.map_or(0, str::len), usize::max);
        let axis_width = label_width + 2;
        let column_count = width.saturating_sub(axis_width).max(1);

        let mut canvas = Canvas::new(column_count, row_count);
        if let Some(value_axis) = value_axis {
            canvas.draw_curve(curve, value_axis);
        }
        let mut rows = Vec::new();
        for (label, cells) in labels.iter().zip(canvas.format_rows()) {
            let tick = if label.is_empty() { '│' } else { '┤' };
            let axis = format!("{label:>label_width$} {tick}");
            rows.push(PlotRow { axis, cells });
        }
        let mark_row = mark_label.map(|label| PlotRow {
            axis: format!("{label:>label_width$} ┤"),
            cells: format_marks(curve, column_count),
        });
        let x_labels = format_x_labels(curve, column_count);
        Self {
            mark_row,
            rows,
            x_axis: format!("{:label_width$} └{x_labels}", ""),
            axis_width,
            column_count,
        }
    }

    /// Returns the chart as plain text.
    pub fn format_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for row in self.mark_row.iter().chain(&self.rows) {
            lines.push(format!("{}{}", row.axis, row.cells.trim_end()));
        }
        lines.push(self.x_axis.clone());
        lines
    }
}

impl Curve {
    fn get_value_axis(&self) -> Option<ValueAxis> {
        let (min, max) = self.get_bounds()?;
        Some(ValueAxis {
            scale: self.scale,
            min,
            max,
        })
    }

    /// Returns the index of the cell that shows `x`, in a plot of `column_count` cells per row.
    pub fn locate_cell(&self, x: u64, column_count: usize) -> usize {
        self.locate_column(x, column_count * DOT_COLUMNS_PER_CELL) / DOT_COLUMNS_PER_CELL
    }

    /// Returns the x of a point in or nearest to the cell at `cell_index`. Of several points in
    /// the cell, it is the one with the largest value.
    pub fn find_nearest_x(&self, cell_index: usize, column_count: usize) -> Option<u64> {
        let get_distance = |bucket: &Bucket| {
            self.locate_cell(bucket.peak_x, column_count)
                .abs_diff(cell_index)
        };
        let nearest = self.buckets.iter().min_by(|left, right| {
            let by_distance = get_distance(left).cmp(&get_distance(right));
            by_distance.then(right.max.total_cmp(&left.max))
        });
        nearest.map(|bucket| bucket.peak_x)
    }

    /// Draws the maximum of each column as a bar, in at most `max_width` columns.
    pub fn format_sparkline(&self, max_width: usize) -> String {
        let value_axis = self.get_value_axis();
        let bars = &text::VERTICAL_BARS[1..];
        let column_count = self.buckets.len().min(max_width);
        let mut sparkline = String::new();
        for column_index in 0..column_count {
            let start = column_index * self.buckets.len() / column_count;
            let end = (column_index + 1) * self.buckets.len() / column_count;
            let mut column = self.buckets[start];
            for bucket in &self.buckets[start..end] {
                column.append(bucket);
            }
            if let Some(mark) = NonFiniteMark::from_bucket(&column) {
                sparkline.push(mark.get_symbol());
            } else if let Some(value_axis) = value_axis {
                sparkline.push(bars[value_axis.locate_level(column.max, bars.len())]);
            }
        }
        sparkline
    }
}

/// A grid of cells, in row-major order.
struct Canvas {
    column_count: usize,
    row_count: usize,
    cells: Vec<u8>,
}

impl Canvas {
    fn new(column_count: usize, row_count: usize) -> Self {
        Self {
            column_count,
            row_count,
            cells: vec![0; column_count * row_count],
        }
    }

    /// Draws the range of each dot column, and joins it to the previous one. A non-finite value
    /// interrupts the line.
    fn draw_curve(&mut self, curve: &Curve, value_axis: ValueAxis) {
        let level_count = self.row_count * DOT_ROWS_PER_CELL;
        let to_dot = |column: usize, value: f64| Dot {
            column,
            level: value_axis.locate_level(value, level_count),
        };
        let columns = curve.group_by_column(self.column_count * DOT_COLUMNS_PER_CELL);
        let mut previous_dot = None;
        for (column, bucket) in columns.iter().enumerate() {
            let Some(bucket) = bucket else {
                continue;
            };
            if bucket.has_finite_value() {
                self.draw_line(to_dot(column, bucket.min), to_dot(column, bucket.max));
            }
            if let Some(start) = previous_dot
                && bucket.first_value.is_finite()
            {
                self.draw_line(start, to_dot(column, bucket.first_value));
            }
            let is_continued = bucket.last_value.is_finite();
            previous_dot = is_continued.then(|| to_dot(column, bucket.last_value));
        }
    }

    fn draw_line(&mut self, start: Dot, end: Dot) {
        let column_distance = start.column.abs_diff(end.column);
        let step_count = column_distance.max(start.level.abs_diff(end.level)).max(1);
        for step in 0..=step_count {
            let interpolate = |from: usize, to: usize| {
                (from * (step_count - step) + to * step + step_count / 2) / step_count
            };
            let column = interpolate(start.column, end.column);
            let level = interpolate(start.level, end.level);
            let dot_row = (self.row_count * DOT_ROWS_PER_CELL - 1).saturating_sub(level);
            let row_start = dot_row / DOT_ROWS_PER_CELL * self.column_count;
            self.cells[row_start + column / DOT_COLUMNS_PER_CELL] |=
                DOT_BITS[column % DOT_COLUMNS_PER_CELL][dot_row % DOT_ROWS_PER_CELL];
        }
    }

    fn format_rows(&self) -> impl Iterator<Item = String> {
        let to_character = |&dots: &u8| QUADRANT_BLOCKS[usize::from(dots)];
        self.cells
            .chunks(self.column_count)
            .map(move |row| row.iter().map(to_character).collect())
    }
}

/// A quarter of a cell. `level` counts from the bottom.
#[derive(Clone, Copy)]
struct Dot {
    column: usize,
    level: usize,
}

fn format_mark_label(curve: &Curve) -> Option<&'static str> {
    let has_nan = curve.buckets.iter().any(|bucket| bucket.has_nan);
    let has_infinity = curve.buckets.iter().any(|bucket| bucket.has_infinity);
    if has_nan {
        Some("NaN")
    } else {
        has_infinity.then_some("inf")
    }
}

fn format_marks(curve: &Curve, column_count: usize) -> String {
    let mut symbols = vec![' '; column_count];
    for bucket in &curve.buckets {
        let symbol = &mut symbols[curve.locate_cell(bucket.peak_x, column_count)];
        if let Some(mark) = NonFiniteMark::from_bucket(bucket)
            && *symbol != NonFiniteMark::Nan.get_symbol()
        {
            *symbol = mark.get_symbol();
        }
    }
    symbols.into_iter().collect()
}

/// Returns one label per row, from the top. Most are empty.
fn format_value_labels(axis: ValueAxis, row_count: usize) -> Vec<String> {
    let mut labels = vec![String::new(); row_count];
    let last_row = row_count - 1;
    if axis.min == axis.max {
        let level = axis.locate_level(axis.max, row_count * DOT_ROWS_PER_CELL);
        labels[last_row - level / DOT_ROWS_PER_CELL] = text::format_number(axis.max);
        return labels;
    }
    let interval_count = (last_row / ROWS_PER_LABEL).max(1);
    for digit_count in MIN_LABEL_DIGIT_COUNT..=MAX_LABEL_DIGIT_COUNT {
        labels[last_row] = format_value_label(axis.min, digit_count);
        labels[0] = format_value_label(axis.max, digit_count);
        for label_index in 1..interval_count {
            let row = label_index * last_row / interval_count;
            let value = axis.interpolate_value(1.0 - (row as f64 + 0.5) / row_count as f64);
            labels[row] = format_value_label(value, digit_count);
        }
        let shown_labels: Vec<&String> = labels.iter().filter(|label| !label.is_empty()).collect();
        if shown_labels.windows(2).all(|pair| pair[0] != pair[1]) {
            break;
        }
    }
    labels
}

fn format_value_label(value: f64, digit_count: usize) -> String {
    text::format_significant(value + 0.0, digit_count)
}

/// Draws the x axis, with the labels of the first x, the last x and some round ones on it.
fn format_x_labels(curve: &Curve, column_count: usize) -> String {
    let mut symbols = vec!['─'; column_count];
    let Some((first_x, last_x)) = curve.get_x_range() else {
        return symbols.into_iter().collect();
    };
    let label_count = (column_count / COLUMNS_PER_LABEL).max(1) as u64;
    let step = round_up_step(last_x.saturating_sub(first_x).div_ceil(label_count));
    let round_values = (first_x.div_ceil(step)..=last_x / step).map(|index| index * step);
    for x in [first_x, last_x].into_iter().chain(round_values) {
        let label = x.to_string();
        let Some(max_start) = column_count.checked_sub(label.len()) else {
            continue;
        };
        let center = curve.locate_cell(x, column_count);
        let start = center.saturating_sub(label.len() / 2).min(max_start);
        let end = start + label.len();
        let surroundings = &symbols[start.saturating_sub(2)..column_count.min(end + 2)];
        if surroundings.iter().all(|&symbol| symbol == '─') {
            symbols.splice(start..end, label.chars());
        }
    }
    symbols.into_iter().collect()
}

/// Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least `min_step`.
fn round_up_step(min_step: u64) -> u64 {
    let power = 10u64.pow(min_step.max(1).ilog10());
    let mut steps = [1, 2, 5, 10]
        .into_iter()
        .map(|factor| power.saturating_mul(factor));
    steps.find(|&step| step >= min_step).unwrap_or(u64::MAX)
}
