//! The use cases that both front ends call. Each returns data, and never prints.

pub mod check;
pub mod checkpoints;
pub mod compare;
pub mod compile;
pub mod cross_references;
pub mod demo;
pub mod diff;
pub mod export;
pub mod fill;
pub mod fix;
pub mod graph;
pub mod history;
pub mod memory;
pub mod model_export;
pub mod name_pattern;
pub mod open;
pub mod overview;
pub mod place;
mod planned_workspace;
mod precision;
pub mod run;
pub mod stats;
pub mod stream_path;
mod supply;
pub mod tensor_summaries;
pub mod test_runner;
pub mod test_suite;
