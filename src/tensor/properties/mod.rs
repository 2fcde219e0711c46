//! Seeded property tests of the blocked, tiled and SIMD paths, against naive references.

mod comparison;
mod conversions;
mod distributions;
mod round_trips;
mod statistics;
mod support;
mod views;
