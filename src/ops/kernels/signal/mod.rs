//! The ops of spectral analysis.

mod fft;
pub mod fourier;
pub mod mel;
pub mod windows;
