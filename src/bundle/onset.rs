//! Finds the iteration in which a NaN or an infinity first occurs in a run's checkpoints.
//!
//! An outfeed file holds the elements of every iteration since the previous checkpoint, so it gives
//! the exact iteration. Weights, outputs and positions are saved only at checkpoints, so they give
//! a range.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::run_directory::RunDirectory;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::formats::NamedTensor;
use crate::tensor::Tensor;

/// The iterations that the files cannot tell apart. Both bounds are inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct IterationRange {
    pub earliest: u64,
    pub latest: u64,
}

impl IterationRange {
    pub(crate) fn from_iteration(iteration: u64) -> Self {
        Self {
            earliest: iteration,
            latest: iteration,
        }
    }

    pub fn get_exact(self) -> Option<u64> {
        (self.earliest == self.latest).then_some(self.latest)
    }

    /// The range of whichever of two events occurs first.
    pub(crate) fn min(self, other: Self) -> Self {
        Self {
            earliest: self.earliest.min(other.earliest),
            latest: self.latest.min(other.latest),
        }
    }
}

impl fmt::Display for IterationRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.get_exact() {
            Some(iteration) => write!(formatter, "iteration {iteration}"),
            None => write!(
                formatter,
                "one of iterations {} to {}",
                self.earliest, self.latest
            ),
        }
    }
}

/// When a kind of value first occurs.
pub struct Onset {
    pub range: IterationRange,
    /// The tensor that has such a value in iteration `range.latest`.
    pub name: String,
}

#[derive(Clone, Copy)]
pub enum NonFinite {
    Nan,
    Infinity,
}

impl NonFinite {
    fn occurs_in(self, tensor: &Tensor) -> Result<bool> {
        let stats = tensor.compute_range_stats(&Progress::default())?;
        Ok(match self {
            Self::Nan => stats.nan_count > 0,
            Self::Infinity => stats.infinite_count > 0,
        })
    }

    /// The index of the first element of `feed` with such a value, which must exist.
    /// Bisection reads the feed once.
    fn find_first_element(self, feed: &Tensor) -> Result<usize> {
        let element_shape = feed.shape.without_first_axis();
        let mut candidates = 0..feed.shape[0];
        while candidates.len() > 1 {
            let half = candidates.len() / 2;
            let first_half = feed.view_range(
                candidates.start * element_shape.len(),
                element_shape.prepend_axis(half)?,
            );
            if self.occurs_in(&first_half)? {
                candidates.end = candidates.start + half;
            } else {
                candidates.start += half;
            }
        }
        Ok(candidates.start)
    }
}

/// The elements per iteration of a run's outfeeds, by name and handle.
pub(crate) struct FeedRates(HashMap<(String, String), u64>);

impl FeedRates {
    /// Returns the rate of `feed` if it has the elements of every iteration in `interval`.
    /// The SDK's runner drops the elements of iterations that it does not save.
    pub(crate) fn find_verified_rate(
        &self,
        interval: IterationRange,
        feed: &NamedTensor,
    ) -> Option<u64> {
        let rate = *self.0.get(&(feed.name.clone(), feed.handle.clone()))?;
        let complete_count = (interval.latest - interval.earliest)
            .saturating_add(1)
            .saturating_mul(rate);
        (feed.count_feed_elements()? as u64 == complete_count).then_some(rate)
    }
}

impl RunDirectory {
    /// The iterations after the previous checkpoint, up to the one saved as `iteration`.
    pub(crate) fn get_interval(&self, iteration: u64) -> IterationRange {
        let earlier_count = self
            .saved_iterations
            .partition_point(|saved| saved.iteration < iteration);
        let previous = self.saved_iterations[..earlier_count].last();
        IterationRange {
            earliest: previous.map_or(0, |saved| saved.iteration + 1),
            latest: iteration,
        }
    }

    /// Extends the range of `onset` to the damaged checkpoint of `iteration`,
    /// which may hide an earlier occurrence.
    pub fn include_damaged_checkpoint(&self, onset: &mut Onset, iteration: u64) {
        let interval = self.get_enclosing_run().get_interval(iteration);
        onset.range.earliest = onset.range.earliest.min(interval.earliest);
    }

    /// This run, or for a directory that is one iteration of a run, that whole run.
    pub(crate) fn get_enclosing_run(&self) -> Self {
        if !self.is_numbered
            && let Some(saved) = self.saved_iterations.first()
            && let Some(run) = Self::find_enclosing(&saved.directory)
        {
            return run;
        }
        self.clone()
    }

    /// Reads the rates from a checkpoint that covers a single iteration.
    pub(crate) fn read_feed_rates(&self) -> FeedRates {
        let single = self.saved_iterations.iter().find(|saved| {
            saved.positions_file.is_some()
                && self.get_interval(saved.iteration).get_exact().is_some()
        });
        let results = single.and_then(|saved| saved.open_results().ok());
        let mut rates = HashMap::new();
        for entry in results.unwrap_or_default().entries {
            let feed = entry.data;
            if let Some(count @ 1..) = feed.count_feed_elements()
                && !feed.is_recovered
            {
                rates
                    .entry((feed.name, feed.handle))
                    .or_insert(count as u64);
            }
        }
        FeedRates(rates)
    }

    /// The iteration that produced element `element_index` of `feed`,
    /// which was saved as `iteration`.
    pub(crate) fn locate_element(
        &self,
        iteration: u64,
        feed: &NamedTensor,
        element_index: usize,
    ) -> IterationRange {
        let interval = self.get_interval(iteration);
        if interval.get_exact().is_some() {
            return interval;
        }
        match self.read_feed_rates().find_verified_rate(interval, feed) {
            Some(rate) => {
                IterationRange::from_iteration(interval.earliest + element_index as u64 / rate)
            }
            None => interval,
        }
    }

    /// When the tensors called `names`, in the checkpoint of `iteration`,
    /// first got a value of this `kind`.
    pub fn find_non_finite_onset(
        &self,
        iteration: u64,
        names: &HashSet<&str>,
        kind: NonFinite,
    ) -> Result<Option<Onset>> {
        let Some(saved) = self
            .saved_iterations
            .iter()
            .find(|saved| saved.iteration == iteration)
        else {
            return Ok(None);
        };
        let run = self.get_enclosing_run();
        let interval = run.get_interval(iteration);
        let mut first: Option<Onset> = None;
        for entry in saved.open_results()?.entries {
            let data = entry.data;
            if !names.contains(data.name.as_str())
                || data.encrypted.is_some()
                || !kind.occurs_in(&data.tensor)?
            {
                continue;
            }
            if interval.get_exact().is_some() {
                return Ok(Some(Onset {
                    range: interval,
                    name: data.name,
                }));
            }
            let mut range = interval;
            if data.is_feed {
                range =
                    run.locate_element(iteration, &data, kind.find_first_element(&data.tensor)?);
            }
            let onset = first.get_or_insert_with(|| Onset {
                range,
                name: data.name.clone(),
            });
            if range.latest < onset.range.latest {
                onset.name = data.name;
            }
            onset.range = onset.range.min(range);
        }
        Ok(first)
    }
}
