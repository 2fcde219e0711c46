//! Searches ranked candidates for a minimal subset that brings an error within a tolerance.

use std::collections::HashMap;

use crate::base::error::Result;

/// Searches among candidates, which are identified by their rank. Rank 0 is the most suspect.
pub struct SubsetSearch<F> {
    /// Runs the model with these candidates in F32, and returns the error of its outputs.
    run_trial: F,
    tolerance: f64,
    errors: HashMap<Vec<usize>, f64>,
}

impl<F: FnMut(&[usize]) -> Result<f64>> SubsetSearch<F> {
    pub fn new(tolerance: f64, run_trial: F) -> Self {
        Self {
            run_trial,
            tolerance,
            errors: HashMap::new(),
        }
    }

    pub fn count_runs(&self) -> usize {
        self.errors.len()
    }

    /// Runs each subset at most once.
    pub fn measure_error(&mut self, ranks: &[usize]) -> Result<f64> {
        if let Some(&error) = self.errors.get(ranks) {
            return Ok(error);
        }
        let error = (self.run_trial)(ranks)?;
        self.errors.insert(ranks.to_vec(), error);
        Ok(error)
    }

    fn is_sufficient(&mut self, ranks: &[usize]) -> Result<bool> {
        Ok(self.measure_error(ranks)? <= self.tolerance)
    }

    /// Returns a sufficient subset from which no single candidate can be removed, if there is one.
    pub fn find_minimal_subset(&mut self, candidate_count: usize) -> Result<Option<Vec<usize>>> {
        let mut prefix_length = 0;
        let mut ranks = Vec::new();
        while !self.is_sufficient(&ranks)? {
            if prefix_length == candidate_count {
                return Ok(None);
            }
            prefix_length = (2 * prefix_length).clamp(1, candidate_count);
            ranks = (0..prefix_length).collect();
        }
        let mut chunk_length = ranks.len();
        while chunk_length > 2 {
            chunk_length = chunk_length.div_ceil(2);
            self.remove_chunks(&mut ranks, chunk_length)?;
        }
        // Rounding errors can cancel, so one removal may make another possible.
        while self.remove_chunks(&mut ranks, 1)? {}
        Ok(Some(ranks))
    }

    /// Removes each unneeded chunk of `ranks`, the least suspect first. Returns whether any was.
    fn remove_chunks(&mut self, ranks: &mut Vec<usize>, chunk_length: usize) -> Result<bool> {
        let initial_length = ranks.len();
        let mut end = ranks.len();
        while end > 0 {
            let start = end.saturating_sub(chunk_length);
            let remainder = [&ranks[..start], &ranks[end..]].concat();
            if self.is_sufficient(&remainder)? {
                *ranks = remainder;
            }
            end = start;
        }
        Ok(ranks.len() < initial_length)
    }
}
