//! Fork-join parallelism for kernels, whose tasks take only microseconds.

mod disjoint;
mod job;
mod tasks;
mod team;

pub use disjoint::DisjointSlice;
pub use tasks::{count_threads, for_each_chunk, run_tasks};
