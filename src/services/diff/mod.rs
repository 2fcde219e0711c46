//! Compares files, bundles, models and runs. Side A is the actual one, and side B the expected one.

mod bundles;
mod directories;
mod first_difference;
mod metadata;
mod models;
mod options;
mod outcome;
mod paths;
mod positions;
mod report;
mod runs;
mod subtraction;
mod tensors;

pub use options::DiffOptions;
pub use outcome::{Outcome, Status};
pub use paths::diff_paths;
pub use report::DiffReport;
pub use subtraction::subtract_reference_tensor;
