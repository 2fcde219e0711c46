//! The leading axes under which a step's batches are stacked.

#[derive(Clone, Copy, PartialEq)]
pub struct BatchLayout {
    pub batches_per_step: usize,
    pub accumulation_factor: usize,
    pub replica_count: usize,
}

impl BatchLayout {
    /// Returns the sizes of the leading axes. An axis of size 1 is omitted.
    pub fn get_leading_dims(self) -> Vec<usize> {
        let mut dims = vec![
            self.batches_per_step,
            self.accumulation_factor,
            self.replica_count,
        ];
        dims.retain(|&size| size != 1);
        dims
    }

    /// Returns the number of feed elements of a step: one per batch and replica.
    pub fn count_elements(self) -> usize {
        self.count_batches().saturating_mul(self.replica_count)
    }

    pub fn count_batches(self) -> usize {
        self.batches_per_step
            .saturating_mul(self.accumulation_factor)
    }
}
