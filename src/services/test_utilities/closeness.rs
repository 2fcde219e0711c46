//! Compares an actual tensor with the expected one, and describes each mismatch.

use crate::base::error::{Context, Result, ensure};
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::tensor::analysis::compare::{Tolerance, compare_tensors};
use crate::tensor::{Array, Tensor};

/// Returns the messages that describe the difference, or none if the tensors match.
pub fn compare_values(
    name: &str,
    actual: &Tensor,
    expected: &Tensor,
    tolerance: Tolerance,
) -> Result<Vec<String>> {
    if actual.shape != expected.shape {
        return Ok(vec![format!(
            "{}: expected the shape {}, actual {}",
            text::escape(name),
            expected.shape,
            actual.shape
        )]);
    }
    let comparison = compare_tensors(actual, expected, tolerance, &Progress::default())
        .with_context(|| quote(name))?;
    Ok(comparison.format_mismatches(name))
}

impl Tolerance {
    /// Fails unless the shapes are equal and all elements are close. The error lists the first 20
    /// mismatches, as elements of `name`.
    ///
    /// ```
    /// use ipuscope::{Array, Tolerance};
    ///
    /// let actual = Array::from_f32(&[2], vec![1.0, 101.0])?;
    /// let expected = Array::from_f32(&[2], vec![1.0, 100.0])?;
    /// Tolerance::new(0.01, 0.0, false)?.check_close("y", &actual, &expected)?;
    ///
    /// let error = Tolerance::default().check_close("y", &actual, &expected).unwrap_err();
    /// assert!(error.to_string().contains("y[1]"));
    /// # Ok::<(), ipuscope::Error>(())
    /// ```
    pub fn check_close(&self, name: &str, actual: &Array, expected: &Array) -> Result<()> {
        let messages = compare_values(name, &actual.to_tensor(), &expected.to_tensor(), *self)?;
        ensure!(messages.is_empty(), "{}", messages.join("\n"));
        Ok(())
    }
}
