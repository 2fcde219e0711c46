//! What every layer uses: errors, ids, text, charts, parallel tasks, progress and process signals.

pub mod chart;
pub mod error;
pub mod ids;
pub mod memory;
pub mod parallel;
pub mod progress;
pub mod signals;
pub mod staging;
pub mod text;
