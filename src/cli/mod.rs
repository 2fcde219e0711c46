//! The command line. Each command turns its arguments into a library call, and prints the result
//! as text or JSON.

mod app;
mod args;
mod check;
mod checkpoints;
mod compare;
mod compare_text;
mod compile;
mod cost_table;
mod debug;
mod demo;
mod diff;
mod engine_args;
mod export;
mod fill;
mod fix;
mod graph;
mod history;
mod ls;
mod memory;
mod open;
mod output;
mod overflow_args;
mod place;
mod placement_args;
mod precision_args;
mod profile;
mod run;
mod script;
mod show;
mod stats;
mod stream_tree;
mod streams;
mod table;
mod test;
mod training_args;
mod values;

pub use app::main;
