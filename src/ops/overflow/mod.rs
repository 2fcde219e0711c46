//! What becomes of an F16 result that is too large, and the record of such results.

mod internal;
mod mode;
mod record;
mod rounding;

pub use internal::{create_probe_inputs, may_overflow_internally};
pub use mode::F16Overflow;
pub use record::{Overflow, OverflowLog};
pub use rounding::{RoundedArray, round_chunk};
