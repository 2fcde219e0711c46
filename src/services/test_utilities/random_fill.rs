//! Seeded random arrays, with the values that `ipuscope fill` writes.

use std::ops::RangeInclusive;

use crate::base::error::{Result, ensure};
use crate::tensor::fill::{FillPattern, RandomSource};
use crate::tensor::{Array, Dtype, Shape, TensorType};

impl RandomSource {
    /// Returns the next array, filled in row-major order. A uniform float is drawn below the upper
    /// bound, and may round to it. Fails if `dtype` cannot represent a bound.
    ///
    /// ```
    /// use ipuscope::{Dtype, FillPattern, RandomSource};
    ///
    /// let mut random = RandomSource::default();
    /// let signs = random.generate_array(Dtype::F16, &[2, 2], FillPattern::Binary, -1.0..=1.0)?;
    /// assert_eq!(signs.to_f64(), [1.0, -1.0, 1.0, 1.0]);
    /// # Ok::<(), ipuscope::Error>(())
    /// ```
    pub fn generate_array(
        &mut self,
        dtype: Dtype,
        dims: &[usize],
        pattern: FillPattern,
        bounds: RangeInclusive<f64>,
    ) -> Result<Array> {
        if let FillPattern::Repeats(probability) = pattern {
            ensure!(
                (0.0..=1.0).contains(&probability),
                "the probability of a repeat must be from 0 to 1, not {probability}"
            );
        }
        let ty = TensorType::new(dtype, Shape::new(dims)?);
        self.generate_tensor(&ty, pattern, bounds.into_inner())?
            .load_array()
    }
}
