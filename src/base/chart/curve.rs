//! Reduces any number of points to a bounded number of buckets, keeping every extreme.

use super::scale::Scale;

/// Above this count, adjacent buckets are merged in pairs. It must be even.
const MAX_BUCKET_COUNT: usize = 2048;

/// Consecutive points. `min` and `max` cover the finite values.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bucket {
    pub first_x: u64,
    pub last_x: u64,
    pub first_value: f64,
    pub last_value: f64,
    pub min: f64,
    pub max: f64,
    /// The x of `max`, or `first_x` if no value is finite.
    pub peak_x: u64,
    pub has_nan: bool,
    pub has_infinity: bool,
}

impl Bucket {
    fn from_point(x: u64, value: f64) -> Self {
        let is_finite = value.is_finite();
        Self {
            first_x: x,
            last_x: x,
            first_value: value,
            last_value: value,
            min: if is_finite { value } else { f64::INFINITY },
            max: if is_finite { value } else { f64::NEG_INFINITY },
            peak_x: x,
            has_nan: value.is_nan(),
            has_infinity: value.is_infinite(),
        }
    }

    pub fn append(&mut self, next: &Self) {
        if next.max > self.max {
            self.max = next.max;
            self.peak_x = next.peak_x;
        }
        self.min = self.min.min(next.min);
        self.last_x = next.last_x;
        self.last_value = next.last_value;
        self.has_nan |= next.has_nan;
        self.has_infinity |= next.has_infinity;
    }

    pub fn has_finite_value(&self) -> bool {
        self.min <= self.max
    }
}

/// A series that is ready to be drawn. Building it takes time in proportion to the point count;
/// drawing it does not.
#[derive(Clone, Debug, Default)]
pub struct Curve {
    pub(super) buckets: Vec<Bucket>,
    pub scale: Scale,
}

impl Curve {
    /// `points` yields `(x, value)` in ascending order of x. An x may repeat.
    pub fn from_points(points: impl IntoIterator<Item = (u64, f64)>) -> Self {
        let mut buckets: Vec<Bucket> = Vec::new();
        let mut bucket_length = 1;
        for (point_index, (x, value)) in points.into_iter().enumerate() {
            let point = Bucket::from_point(x, value);
            if !point_index.is_multiple_of(bucket_length)
                && let Some(bucket) = buckets.last_mut()
            {
                bucket.append(&point);
                continue;
            }
            if buckets.len() == MAX_BUCKET_COUNT {
                buckets = merge_pairs(&buckets);
                bucket_length *= 2;
            }
            buckets.push(point);
        }
        let mut curve = Self {
            buckets,
            scale: Scale::Linear,
        };
        if let Some((min, max)) = curve.get_bounds() {
            let samples = curve.buckets.iter().map(|bucket| bucket.first_value);
            curve.scale = Scale::choose(min, max, samples);
        }
        curve
    }

    /// Uses the index of each value as its x.
    pub fn from_values(values: impl IntoIterator<Item = f64>) -> Self {
        Self::from_points((0..).zip(values))
    }

    /// Returns the first and the last x, or `None` if there are no points.
    pub fn get_x_range(&self) -> Option<(u64, u64)> {
        Some((self.buckets.first()?.first_x, self.buckets.last()?.last_x))
    }

    /// Returns the minimum and the maximum, or `None` if no value is finite.
    pub fn get_bounds(&self) -> Option<(f64, f64)> {
        let mut total = *self.buckets.first()?;
        for bucket in &self.buckets {
            total.append(bucket);
        }
        total.has_finite_value().then_some((total.min, total.max))
    }

    /// Returns the index of the column that shows `x`, out of `column_count`.
    pub fn locate_column(&self, x: u64, column_count: usize) -> usize {
        let (first_x, last_x) = self.get_x_range().unwrap_or_default();
        let offset = u128::from(x.min(last_x).saturating_sub(first_x));
        let span = u128::from(last_x.saturating_sub(first_x)).max(1);
        let last_column = column_count.saturating_sub(1) as u128;
        ((offset * last_column + span / 2) / span) as usize
    }

    /// Merges the buckets that share a column. A column without points is `None`.
    pub(super) fn group_by_column(&self, column_count: usize) -> Vec<Option<Bucket>> {
        let mut columns: Vec<Option<Bucket>> = vec![None; column_count];
        for bucket in &self.buckets {
            match columns.get_mut(self.locate_column(bucket.peak_x, column_count)) {
                Some(Some(column)) => column.append(bucket),
                Some(column) => *column = Some(*bucket),
                None => {}
            }
        }
        columns
    }
}

fn merge_pairs(buckets: &[Bucket]) -> Vec<Bucket> {
    let mut merged = Vec::with_capacity(MAX_BUCKET_COUNT);
    for &[mut first, second] in buckets.as_chunks().0 {
        first.append(&second);
        merged.push(first);
    }
    merged
}
