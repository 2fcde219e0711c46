//! The argument that selects the F16 overflow mode.
//!
//! The struct has no doc comment, which clap would use as each command's help.

use crate::ops::F16Overflow;

#[derive(clap::Args)]
pub struct OverflowArgs {
    /// What an F16 result beyond ±65504 becomes: infinity, saturate or nan [default: saturate for
    /// an SDK bundle, otherwise infinity]
    #[arg(long, alias = "f16_overflow", value_name = "MODE")]
    pub f16_overflow: Option<F16Overflow>,
}
