//! Shape options in Poplar's syntax, for a known rank.

use crate::base::error::{Result, ensure};
use crate::base::text::quote;
use crate::tensor::Shape;

impl Shape {
    /// Parses a shape option of Poplar that must have `rank` axes. A bare number is repeated for
    /// each axis, and a list in braces never is.
    ///
    /// ```
    /// use ipuscope::Shape;
    ///
    /// assert_eq!(*Shape::parse_with_rank("4", 3)?, [4, 4, 4]);
    /// assert_eq!(*Shape::parse_with_rank("{2, 3}", 2)?, [2, 3]);
    /// assert!(Shape::parse_with_rank("{4}", 3).is_err());
    /// # Ok::<(), ipuscope::Error>(())
    /// ```
    pub fn parse_with_rank(option: &str, rank: usize) -> Result<Self> {
        Self::check_rank(rank)?;
        let shape: Self = option.parse()?;
        if !option.starts_with('{') {
            return Self::new(&shape.repeat(rank));
        }
        ensure!(
            shape.rank() == rank,
            "{} has rank {}, expected {rank}",
            quote(option),
            shape.rank()
        );
        Ok(shape)
    }
}
