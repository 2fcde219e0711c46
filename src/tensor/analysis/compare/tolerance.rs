//! The error between two values, and the rule that decides whether it is acceptable.

use super::closeness::get_min_magnitude;
use crate::base::error::{Result, ensure};
use crate::tensor::scalar::Scalar;

/// The allowed error between two floats. The default requires equality, as integers always do.
///
/// ```
/// let tolerance = ipuscope::Tolerance::new(0.01, 0.0, false)?;
/// assert!(tolerance.is_close(101.0, 100.0));
/// assert!(!tolerance.is_close(99.0, 100.0));
/// # Ok::<(), ipuscope::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    /// The allowed error as a fraction of the smaller magnitude.
    pub rtol: f64,
    /// The allowed absolute error. It is not added to the relative one.
    pub atol: f64,
    /// Whether a NaN is close to a NaN.
    pub equal_nan: bool,
    /// Also accepts two values that are both within `rtol` of zero.
    pub accepts_near_zero: bool,
    /// Also accepts an absolute error of up to `atol + rtol × |expected|`, as `numpy.isclose` does.
    pub accepts_numpy_closeness: bool,
}

impl Tolerance {
    /// Fails if `rtol` or `atol` is negative or not finite.
    pub fn new(rtol: f64, atol: f64, equal_nan: bool) -> Result<Self> {
        for tolerance in [rtol, atol] {
            ensure!(
                tolerance.is_finite() && tolerance >= 0.0,
                "tolerances must be finite and not negative"
            );
        }
        Ok(Self {
            rtol,
            atol,
            equal_nan,
            ..Self::default()
        })
    }

    /// Whether the error between two floats is allowed.
    pub fn is_close(&self, actual: f64, expected: f64) -> bool {
        let error = PairError::from_scalars(Scalar::Float(actual), Scalar::Float(expected));
        self.accepts_pair(actual, expected, error)
    }

    /// Has no branches, so that it vectorises. An infinity, a NaN or a zero yields an error that
    /// is within no tolerance.
    #[inline(always)]
    pub(super) fn accepts_pair(&self, actual: f64, expected: f64, error: PairError) -> bool {
        let numpy_limit = self.atol + self.rtol * expected.abs();
        let is_numpy_close = (error.absolute <= numpy_limit) & (error.absolute < f64::INFINITY);
        error.is_equal
            | (self.accepts_numpy_closeness & is_numpy_close)
            | (error.absolute <= self.atol)
            | (error.relative <= self.rtol)
            | (self.equal_nan & actual.is_nan() & expected.is_nan())
            | (self.accepts_near_zero & (actual.abs() <= self.rtol) & (expected.abs() <= self.rtol))
    }
}

/// The distance between an actual and an expected value.
#[derive(Clone, Copy)]
pub struct PairError {
    pub is_equal: bool,
    pub absolute: f64,
    /// Relative to the smaller magnitude.
    pub relative: f64,
}

impl PairError {
    /// The result is valid unless `actual - expected` overflows or a value is a rounded integer.
    #[inline(always)]
    pub fn from_floats(actual: f64, expected: f64) -> Self {
        let absolute = (actual - expected).abs();
        Self {
            is_equal: actual == expected,
            absolute,
            relative: absolute / get_min_magnitude(actual, expected),
        }
    }

    /// The result is valid for every pair.
    pub fn from_scalars(actual: Scalar, expected: Scalar) -> Self {
        let actual_float = actual.to_f64();
        let expected_float = expected.to_f64();
        if !actual_float.is_finite() || !expected_float.is_finite() {
            return Self::from_floats(actual_float, expected_float);
        }
        let absolute = actual.subtract(expected).to_f64().abs();
        let min_magnitude = get_min_magnitude(actual_float, expected_float);
        let relative = if absolute.is_finite() {
            absolute / min_magnitude
        } else {
            actual_float.abs() / min_magnitude + expected_float.abs() / min_magnitude
        };
        Self {
            is_equal: absolute == 0.0,
            absolute,
            relative,
        }
    }
}
