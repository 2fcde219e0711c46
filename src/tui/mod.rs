//! The terminal UI. Views draw the state; slow work runs in jobs, and the engine on its own thread.
//!
//! Imports go one way: `theme`, `actions` and `prompt`; then `jobs` and `debugger_client`; then
//! `context`, `widgets`, `tabs`, `compare`, `finder`, `app` and `event_loop`.

mod actions;
mod app;
mod compare;
mod completion;
mod context;
mod debugger_client;
mod event_loop;
mod file_watcher;
mod filter;
mod finder;
mod finding_index;
mod job_control;
mod jobs;
mod prompt;
mod screen;
mod serial_numbers;
mod tabs;
#[cfg(test)]
mod tests;
mod theme;
mod widgets;

pub use app::StartupCommand;
pub use event_loop::{run, run_comparison};
