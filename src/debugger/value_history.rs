//! The values of a scalar expression over the batches so far, as data and as text.

use serde::Serialize;

use crate::base::text::{self, VERTICAL_BARS};
use crate::tensor::Scalar;

const CHART_WIDTH: usize = 60;
const CHART_HEIGHT: usize = 4;
const LEVELS_PER_ROW: usize = VERTICAL_BARS.len() - 1;
const NON_FINITE_MARKER: char = '!';
const LABEL_DIGIT_COUNT: usize = 4;
const VALUE_DIGIT_COUNT: usize = 7;

#[derive(Clone, Copy, Serialize)]
pub struct HistoryPoint {
    pub iteration: u64,
    pub batch: usize,
    pub value: Scalar,
}

impl HistoryPoint {
    /// Returns the argument of `goto` that leads to this point.
    fn format_location(&self) -> String {
        format!("{}:{}", self.iteration, self.batch)
    }

    fn format_labeled(&self, label: &str) -> String {
        let value = self.value.format_significant(VALUE_DIGIT_COUNT);
        format!("{label} {value} at {}", self.format_location())
    }

    fn is_finite(&self) -> bool {
        self.value.to_f64().is_finite()
    }
}

#[derive(Clone, Serialize)]
pub struct ValueHistory {
    pub expression: String,
    /// In chronological order. A batch in which a tensor had no value has no point.
    pub points: Vec<HistoryPoint>,
    /// The first point with the smallest finite value.
    pub min: Option<HistoryPoint>,
    /// The first point with the largest finite value.
    pub max: Option<HistoryPoint>,
}

impl ValueHistory {
    pub(super) fn new(expression: &str, points: Vec<HistoryPoint>) -> Self {
        let finite_points = points.iter().copied().filter(HistoryPoint::is_finite);
        let compare =
            |left: &HistoryPoint, right: &HistoryPoint| left.value.total_cmp(&right.value);
        let min = finite_points.clone().min_by(compare);
        let max = finite_points.rev().max_by(compare);
        Self {
            expression: expression.into(),
            points,
            min,
            max,
        }
    }

    pub fn to_text(&self) -> String {
        let expression = text::escape(&self.expression);
        let (Some(first), Some(last)) = (self.points.first(), self.points.last()) else {
            return format!("{expression}: no batch has ended with a value yet");
        };
        let mut lines = vec![format!(
            "{expression}: {}, from {} to {} (iteration:batch)",
            text::format_count(self.points.len(), "batch"),
            first.format_location(),
            last.format_location()
        )];
        let mut labeled_points = Vec::new();
        if let (Some(min), Some(max)) = (&self.min, &self.max) {
            lines.extend(self.format_chart(min.value, max.value));
            labeled_points.push(min.format_labeled("min"));
            labeled_points.push(max.format_labeled("max"));
        }
        labeled_points.push(last.format_labeled("last"));
        lines.push(labeled_points.join(", "));
        let mut non_finite_points = self.points.iter().filter(|point| !point.is_finite());
        if let Some(point) = non_finite_points.next() {
            let count = text::format_count(1 + non_finite_points.count(), "non-finite value");
            let label = format!("{count} ({NON_FINITE_MARKER}), the first is");
            lines.push(point.format_labeled(&label));
        }
        lines.join("\n  ")
    }

    /// Returns one value per column of the chart: a non-finite one, or else the one farthest from
    /// the median, so that no spike or dip is averaged away.
    fn select_column_values(&self) -> Vec<f64> {
        let values: Vec<f64> = self
            .points
            .iter()
            .map(|point| point.value.to_f64())
            .collect();
        let column_count = values.len().min(CHART_WIDTH);
        let mut column_values = Vec::new();
        for column in 0..column_count {
            let start = column * values.len() / column_count;
            let end = (column + 1) * values.len() / column_count;
            let mut sorted = values[start..end].to_vec();
            sorted.sort_unstable_by(f64::total_cmp);
            let lowest = sorted[0];
            let median = sorted[(sorted.len() - 1) / 2];
            let highest = sorted[sorted.len() - 1];
            let is_dip = !lowest.is_finite() || median - lowest > highest - median;
            column_values.push(if is_dip { lowest } else { highest });
        }
        column_values
    }

    fn format_chart(&self, min: Scalar, max: Scalar) -> Vec<String> {
        let column_values = self.select_column_values();
        let min_label = min.format_significant(LABEL_DIGIT_COUNT);
        let max_label = max.format_significant(LABEL_DIGIT_COUNT);
        let label_width = min_label.len().max(max_label.len());
        // Halving keeps the difference of two large values finite.
        let measure_from_min = |value: f64| value / 2.0 - min.to_f64() / 2.0;
        let range = measure_from_min(max.to_f64());
        let row_count = if range > 0.0 { CHART_HEIGHT } else { 1 };
        let max_level = (row_count * LEVELS_PER_ROW - 1) as f64;
        let mut lines = Vec::new();
        for row in (0..row_count).rev() {
            let label = match row {
                0 => &min_label,
                _ if row + 1 == row_count => &max_label,
                _ => "",
            };
            let mut line = format!("{label:>label_width$} │");
            for &value in &column_values {
                if !value.is_finite() {
                    line.push(NON_FINITE_MARKER);
                    continue;
                }
                let fraction = measure_from_min(value) / range.max(f64::MIN_POSITIVE);
                let level = 1 + (fraction * max_level).round() as usize;
                let height = level.saturating_sub(row * LEVELS_PER_ROW);
                line.push(VERTICAL_BARS[height.min(LEVELS_PER_ROW)]);
            }
            lines.push(line.trim_end().to_owned());
        }
        lines
    }
}
