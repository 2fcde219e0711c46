//! Iterates over the coordinates of a shape without allocating.

use super::shape::{MAX_RANK, unravel_index};

/// Ops iterate over up to two more axes than a tensor can have.
const MAX_AXIS_COUNT: usize = MAX_RANK + 2;

/// A cursor over the coordinates of a shape, in row-major order.
pub struct CoordinateIter<'a> {
    dims: &'a [usize],
    coordinates: [usize; MAX_AXIS_COUNT],
}

impl<'a> CoordinateIter<'a> {
    /// Starts at the coordinates of the flat index `start_index`.
    pub fn new(dims: &'a [usize], start_index: usize) -> Self {
        let mut coordinates = [0; MAX_AXIS_COUNT];
        unravel_index(dims, start_index, &mut coordinates);
        Self { dims, coordinates }
    }

    #[inline]
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates[..self.dims.len()]
    }

    /// Returns the dot product of the current coordinates and `strides`.
    #[inline]
    pub fn compute_offset(&self, strides: &[isize]) -> isize {
        let mut offset = 0;
        for (&coordinate, stride) in self.coordinates().iter().zip(strides) {
            offset += coordinate as isize * stride;
        }
        offset
    }

    /// Moves to the next coordinates, and returns the number of axes that wrapped around to 0.
    #[inline]
    pub fn advance(&mut self) -> usize {
        let axes = self.coordinates.iter_mut().zip(self.dims);
        for (wrapped_count, (coordinate, &dim)) in axes.rev().enumerate() {
            *coordinate += 1;
            if *coordinate < dim {
                return wrapped_count;
            }
            *coordinate = 0;
        }
        self.dims.len()
    }
}
