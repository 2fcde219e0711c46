//! An input element of an op, and the choice among several.

use crate::tensor::Array;

/// An input element, with the magnitude of the term that it contributes to an output element.
#[derive(Clone, Copy, Debug)]
pub struct Contributor {
    pub input_index: usize,
    /// The flat index in that input.
    pub element_index: usize,
    pub value: f64,
    pub magnitude: f64,
}

impl Contributor {
    pub fn new(input_index: usize, input: &Array, element_index: usize) -> Self {
        let value = input.get_scalar(element_index).to_f64();
        Self {
            input_index,
            element_index,
            value,
            magnitude: value.abs(),
        }
    }

    /// For an element whose term is `term` instead of its own value.
    pub fn with_term(self, term: f64) -> Self {
        Self {
            magnitude: term.abs(),
            ..self
        }
    }

    pub fn scale_term(self, factor: f64) -> Self {
        self.with_term(self.magnitude * factor)
    }

    /// Returns the dominant factor of a product, with the magnitude of the whole product.
    pub fn multiply_by(self, other: Self) -> Self {
        let dominant = if other.dominates(self) { other } else { self };
        dominant.with_term(self.magnitude * other.magnitude)
    }

    /// Whether this is selected instead of `earlier`, which precedes it among the terms.
    pub fn dominates(self, earlier: Self) -> bool {
        earlier.value.is_finite() && (!self.value.is_finite() || self.magnitude > earlier.magnitude)
    }
}

fn select_first_best(
    contributors: impl IntoIterator<Item = Contributor>,
    is_better: impl Fn(Contributor, Contributor) -> bool,
) -> Option<Contributor> {
    let select = |best, next| if is_better(next, best) { next } else { best };
    contributors.into_iter().reduce(select)
}

/// Returns the first non-finite contributor, or else the first with the largest term.
pub fn select_dominant(contributors: impl IntoIterator<Item = Contributor>) -> Option<Contributor> {
    select_first_best(contributors, Contributor::dominates)
}

/// Returns the first NaN, or else the first maximum.
pub fn select_maximum(contributors: impl IntoIterator<Item = Contributor>) -> Option<Contributor> {
    select_first_best(contributors, |next, best| {
        !best.value.is_nan() && (next.value.is_nan() || next.value > best.value)
    })
}

/// Returns the first NaN, or else the first minimum.
pub fn select_minimum(contributors: impl IntoIterator<Item = Contributor>) -> Option<Contributor> {
    select_first_best(contributors, |next, best| {
        !best.value.is_nan() && (next.value.is_nan() || next.value < best.value)
    })
}
