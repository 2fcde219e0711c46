//! Models of the hardware: targets, tile memory, copy times and pipeline schedules.

pub mod allocation;
pub mod exchange;
pub mod layout;
pub mod memory;
pub mod phase_usage;
#[cfg(test)]
mod reference_tests;
pub mod schedule;
mod stashes;
pub mod target;
pub mod tiles;
pub mod timeline;
