//! Searches a tensor for a NaN, an infinity or an extreme value, in a job.

use super::cursor::Cursor;
use super::source::VisibleTensor;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::tensor::Tensor;
use crate::tui::jobs::{Jobs, Poll};

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum SearchTarget {
    Nan,
    Infinity,
    Minimum,
    Maximum,
}

impl SearchTarget {
    pub fn describe_absence(self) -> &'static str {
        match self {
            Self::Nan => "there is no NaN",
            Self::Infinity => "there is no infinity",
            Self::Minimum | Self::Maximum => "there is no finite value",
        }
    }

    fn find_index(
        self,
        tensor: &Tensor,
        start_index: usize,
        progress: &Progress,
    ) -> Result<Option<usize>> {
        match self {
            Self::Nan => tensor.find_index(start_index, progress, f64::is_nan),
            Self::Infinity => tensor.find_index(start_index, progress, f64::is_infinite),
            Self::Minimum | Self::Maximum => {
                let Some((min, max)) = tensor.compute_range_stats(progress)?.get_bounds() else {
                    return Ok(None);
                };
                let extreme = if self == Self::Minimum { min } else { max };
                tensor.find_index(start_index, progress, |value| value == extreme)
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub enum Search {
    #[default]
    Idle,
    Running(SearchTarget),
    NotFound(SearchTarget),
}

impl Search {
    /// Polls a running search, and moves `cursor` to its result.
    pub fn poll_result(&mut self, jobs: &mut Jobs, visible: VisibleTensor, cursor: &mut Cursor) {
        let Self::Running(target) = *self else {
            return;
        };
        let tensor = visible.tensor.clone();
        let start_index = cursor.get_flat_index() + 1;
        let poll = jobs.poll((visible.id, target, start_index), move |progress| {
            target.find_index(&tensor, start_index, progress)
        });
        match poll {
            Poll::Pending(_) => {}
            Poll::Ready(result) if let Some(index) = *result => {
                cursor.move_to_index(index);
                *self = Self::Idle;
            }
            Poll::Ready(_) | Poll::Failed(_) => *self = Self::NotFound(target),
        }
    }
}
