//! Joins the points of a run's checkpoints into one series per tensor.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::record::{CheckpointRecord, Point, RecordReader, SeriesKey, SeriesKind};
use crate::base::chart::Curve;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::run_directory::RunDirectory;
use crate::services::name_pattern::NamePattern;

/// The checkpoints that one thread reads in step. It bounds the number of open files.
const BATCH_LENGTH: usize = 16;

/// A quantity that is charted for a series.
#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    Mean,
    Maximum,
    Norm,
    RelativeChange,
}

impl Metric {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::Maximum => "maximum",
            Self::Norm => "L2 norm",
            Self::RelativeChange => "relative change",
        }
    }

    /// The value covers only the finite values of `point`.
    fn get_value(self, point: &Point) -> Option<f64> {
        match self {
            Self::Mean => point.stats.get_mean(),
            Self::Maximum => point.stats.range.get_bounds().map(|(_, max)| max),
            Self::Norm => point.stats.get_norm(),
            Self::RelativeChange => point.relative_change,
        }
    }

    /// Returns `NaN` or `inf` if `point` has such a value, and `–` if the metric is undefined.
    pub fn format_value(self, point: &Point) -> String {
        match get_non_finite_value(point).or(self.get_value(point)) {
            Some(value) => text::format_number(value),
            None => "–".into(),
        }
    }

    fn create_curve(self, points: &[Point]) -> Curve {
        Curve::from_points(points.iter().flat_map(|point| {
            let values = [self.get_value(point), get_non_finite_value(point)];
            let x = point.iterations.latest;
            values.into_iter().flatten().map(move |value| (x, value))
        }))
    }
}

fn get_non_finite_value(point: &Point) -> Option<f64> {
    if point.stats.range.nan_count > 0 {
        Some(f64::NAN)
    } else {
        (point.stats.range.infinite_count > 0).then_some(f64::INFINITY)
    }
}

pub struct SeriesChart {
    pub metric: Metric,
    pub curve: Curve,
}

pub struct Series {
    pub name: String,
    pub kind: SeriesKind,
    /// In ascending order of iterations, and never empty.
    pub points: Vec<Point>,
    /// The main chart, and possibly a second one.
    pub charts: Vec<SeriesChart>,
    pub first_non_finite_point: Option<Point>,
    /// Whether some point covers several iterations. It is charted at the last of them.
    pub has_ranges: bool,
}

impl Series {
    fn new(key: &SeriesKey, points: Vec<Point>) -> Self {
        let has_several_values = |point: &Point| point.stats.range.finite_count > 1;
        let has_change = |point: &Point| point.relative_change.is_some();
        let metrics: &[Metric] = match key.kind {
            kind if kind.is_parameter() && points.iter().any(has_change) => {
                &[Metric::Norm, Metric::RelativeChange]
            }
            kind if kind.is_parameter() => &[Metric::Norm],
            _ if points.iter().any(has_several_values) => &[Metric::Mean, Metric::Maximum],
            _ => &[Metric::Mean],
        };
        let create_chart = |&metric: &Metric| SeriesChart {
            metric,
            curve: metric.create_curve(&points),
        };
        let is_range = |point: &Point| point.iterations.get_exact().is_none();
        Self {
            name: key.name.clone(),
            kind: key.kind,
            charts: metrics.iter().map(create_chart).collect(),
            first_non_finite_point: points
                .iter()
                .find(|point| !point.stats.is_finite())
                .copied(),
            has_ranges: points.iter().any(is_range),
            points,
        }
    }

    pub fn format_chart_title(&self, metric: Metric) -> String {
        let unit = if self.kind == SeriesKind::Outfeed && !self.has_ranges {
            "iteration"
        } else {
            "checkpoint"
        };
        format!(
            "{}: {} by {unit}",
            text::escape(&self.name),
            metric.get_name()
        )
    }

    /// Returns the point for `iteration`: for weights and outputs, that of the next checkpoint.
    pub fn find_covering_point(&self, iteration: u64) -> Option<&Point> {
        let point = &self.points[self.find_point_index(iteration)];
        let starts_later =
            self.kind == SeriesKind::Outfeed && point.iterations.earliest > iteration;
        (iteration <= point.iterations.latest && !starts_later).then_some(point)
    }

    /// Returns the index of the first point at or after `iteration`, or else of the last point.
    pub fn find_point_index(&self, iteration: u64) -> usize {
        let earlier_count = self
            .points
            .partition_point(|point| point.iterations.latest < iteration);
        earlier_count.min(self.points.len() - 1)
    }
}

#[derive(Default)]
pub struct History {
    /// One record per saved iteration, in ascending order.
    pub checkpoints: Vec<Arc<CheckpointRecord>>,
    /// The outfeeds, then the outputs, then the weights, then the optimizer's tensors.
    pub series: Vec<Series>,
}

impl History {
    /// Reads the tensors that `pattern` selects. The leading checkpoints that have not changed
    /// since `previous`, which must have the same pattern, are not read again.
    pub fn read(
        run: &RunDirectory,
        pattern: Option<&NamePattern>,
        previous: &Self,
        progress: &Progress,
    ) -> Result<Self> {
        let saved_iterations = &run.saved_iterations;
        let known_count = std::iter::zip(&previous.checkpoints, saved_iterations)
            .take_while(|(record, saved)| record.is_current(saved))
            .count();
        let enclosing_run = run.get_enclosing_run();
        let mut cancellation = Progress::default();
        cancellation.cancel_flag = progress.cancel_flag.clone();
        let reader = RecordReader {
            feed_rates: enclosing_run.read_feed_rates(),
            enclosing_run,
            pattern,
            cancellation,
        };
        let new_iterations = &saved_iterations[known_count..];
        progress.add_total_work(new_iterations.len() as u64);
        let batches: Vec<Vec<CheckpointRecord>> = new_iterations
            .par_chunks(BATCH_LENGTH)
            .enumerate()
            .map(|(batch_index, batch)| {
                let earlier = &saved_iterations[..known_count + batch_index * BATCH_LENGTH];
                let records = reader.read_batch(earlier.last(), batch);
                progress.add_completed_work(batch.len() as u64);
                records
            })
            .collect::<Result<_>>()?;

        let mut checkpoints = previous.checkpoints[..known_count].to_vec();
        checkpoints.extend(batches.into_iter().flatten().map(Arc::new));
        Ok(Self {
            series: collect_series(&checkpoints),
            checkpoints,
        })
    }

    pub fn find_checkpoint(&self, iteration: u64) -> Option<&CheckpointRecord> {
        let index = self
            .checkpoints
            .binary_search_by_key(&iteration, |record| record.saved.iteration);
        Some(&self.checkpoints[index.ok()?])
    }

    /// Returns text such as `9 checkpoints, to iteration 39`.
    pub fn describe_extent(&self) -> String {
        let count = text::format_count(self.checkpoints.len(), "checkpoint");
        match self.checkpoints.last() {
            Some(last) => format!("{count}, to iteration {}", last.saved.iteration),
            None => count,
        }
    }

    /// Names the earliest point that has a NaN or an infinity.
    pub fn describe_first_non_finite(&self) -> Option<String> {
        let (series_index, point) = self.find_first_non_finite()?;
        let series = &self.series[series_index];
        let location = match series.kind {
            SeriesKind::Outfeed => point.iterations.to_string(),
            _ => format!("checkpoint {}", point.iterations.latest),
        };
        Some(format!(
            "✗ first non-finite value: {} has {} in {location}",
            text::quote(&series.name),
            point.stats.range.format_non_finite_counts()
        ))
    }

    /// Returns the series that is the first to have a NaN or an infinity, with that point.
    pub fn find_first_non_finite(&self) -> Option<(usize, Point)> {
        let all_series = self.series.iter().enumerate();
        all_series
            .filter_map(|(index, series)| Some((index, series.first_non_finite_point?)))
            .min_by_key(|(_, point)| point.iterations.latest)
    }
}

fn collect_series(checkpoints: &[Arc<CheckpointRecord>]) -> Vec<Series> {
    let mut indices_by_key = HashMap::new();
    let mut keyed_points: Vec<(&SeriesKey, Vec<Point>)> = Vec::new();
    for (key, points) in checkpoints.iter().flat_map(|record| &record.points) {
        if points.is_empty() {
            continue;
        }
        let index = *indices_by_key.entry(key).or_insert(keyed_points.len());
        if index == keyed_points.len() {
            keyed_points.push((key, Vec::new()));
        }
        keyed_points[index].1.extend_from_slice(points);
    }
    // Of the outfeeds, a scalar such as the loss comes first.
    keyed_points.sort_by_key(|(key, points)| {
        let range = points[0].stats.range;
        let value_count = range.finite_count + range.nan_count + range.infinite_count;
        let is_outfeed = key.kind == SeriesKind::Outfeed;
        (key.kind, is_outfeed.then_some(value_count))
    });
    keyed_points
        .into_par_iter()
        .map(|(key, points)| Series::new(key, points))
        .collect()
}
