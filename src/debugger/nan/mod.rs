//! Finds the transfer or op at which a NaN or an infinity arises, and explains its cause.

mod detector;
mod masks;
mod op_analysis;
mod report;

pub(super) use detector::NanDetector;
pub use report::NonFinite;
