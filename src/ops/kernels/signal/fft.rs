//! The fast Fourier transform, for any length.

use std::f64::consts::PI;

use crate::base::error::Result;
use crate::ops::primitives::number::check_table_allocation;

#[derive(Clone, Copy, Default)]
pub struct Complex {
    pub real: f64,
    pub imaginary: f64,
}

impl Complex {
    pub fn new(real: f64, imaginary: f64) -> Self {
        Self { real, imaginary }
    }

    fn from_angle(angle: f64) -> Self {
        Self::new(angle.cos(), angle.sin())
    }

    pub fn conjugate(self) -> Self {
        Self::new(self.real, -self.imaginary)
    }

    pub fn scale(self, factor: f64) -> Self {
        Self::new(self.real * factor, self.imaginary * factor)
    }

    fn multiply(self, other: Self) -> Self {
        Self::new(
            self.real * other.real - self.imaginary * other.imaginary,
            self.real * other.imaginary + self.imaginary * other.real,
        )
    }
}

/// The tables of the forward transform of one length.
pub struct Fft {
    /// The first half of the roots of unity, for the power of two that is transformed.
    roots: Vec<Complex>,
    /// For a length that is not a power of two.
    chirp: Option<Chirp>,
}

/// The tables of Bluestein's algorithm, which writes the transform as a longer convolution.
struct Chirp {
    factors: Vec<Complex>,
    filter_spectrum: Vec<Complex>,
}

impl Fft {
    /// `length` must be at least 1.
    pub fn new(length: usize) -> Result<Self> {
        // The padded length is below four times `length`, in the tables and in a work buffer.
        check_table_allocation::<Complex>(length, 12)?;
        let padded_length = if length.is_power_of_two() {
            length
        } else {
            (2 * length).next_power_of_two()
        };
        let angle_step = -2.0 * PI / padded_length as f64;
        let roots: Vec<Complex> = (0..padded_length / 2)
            .map(|index| Complex::from_angle(angle_step * index as f64))
            .collect();
        let chirp = (padded_length != length).then(|| Chirp::new(length, &roots));
        Ok(Self { roots, chirp })
    }

    /// Replaces `values`, of the length given to [`Self::new`], with their spectrum.
    pub fn transform(&self, values: &mut Vec<Complex>) {
        let Some(chirp) = &self.chirp else {
            transform_power_of_two(values, &self.roots);
            return;
        };
        let padded_length = chirp.filter_spectrum.len();
        for (value, &factor) in values.iter_mut().zip(&chirp.factors) {
            *value = value.multiply(factor);
        }
        values.resize(padded_length, Complex::default());
        transform_power_of_two(values, &self.roots);
        // Conjugation before and after a forward transform inverts it.
        for (value, &filter) in values.iter_mut().zip(&chirp.filter_spectrum) {
            *value = value.multiply(filter).conjugate();
        }
        transform_power_of_two(values, &self.roots);
        values.truncate(chirp.factors.len());
        let normalization = (padded_length as f64).recip();
        for (value, &factor) in values.iter_mut().zip(&chirp.factors) {
            *value = value.conjugate().multiply(factor).scale(normalization);
        }
    }
}

impl Chirp {
    fn new(length: usize, roots: &[Complex]) -> Self {
        let padded_length = 2 * roots.len();
        let mut factors = Vec::with_capacity(length);
        let mut filter = vec![Complex::default(); padded_length];
        for index in 0..length {
            // Reducing the integer first keeps the angle accurate.
            let phase = index * index % (2 * length);
            let factor = Complex::from_angle(-PI * phase as f64 / length as f64);
            factors.push(factor);
            filter[index] = factor.conjugate();
            filter[(padded_length - index) % padded_length] = factor.conjugate();
        }
        transform_power_of_two(&mut filter, roots);
        Self {
            factors,
            filter_spectrum: filter,
        }
    }
}

/// The radix-2 Cooley-Tukey algorithm, in place.
fn transform_power_of_two(values: &mut [Complex], roots: &[Complex]) {
    let bit_count = values.len().ilog2();
    for index in 1..values.len() {
        let reversed_index = index.reverse_bits() >> (usize::BITS - bit_count);
        if index < reversed_index {
            values.swap(index, reversed_index);
        }
    }
    for level in 0..bit_count {
        let half_length = 1 << level;
        let root_stride = roots.len() / half_length;
        for block in values.chunks_mut(2 * half_length) {
            let (evens, odds) = block.split_at_mut(half_length);
            for (index, (even, odd)) in evens.iter_mut().zip(odds).enumerate() {
                let term = odd.multiply(roots[index * root_stride]);
                *odd = Complex::new(even.real - term.real, even.imaginary - term.imaginary);
                *even = Complex::new(even.real + term.real, even.imaginary + term.imaginary);
            }
        }
    }
}
