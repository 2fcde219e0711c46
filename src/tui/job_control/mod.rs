//! Unix job control for the UI: suspension, resumption, termination signals and terminal hang-up.

#[cfg(not(unix))]
mod other;
mod state;
#[cfg(unix)]
mod unix;

#[cfg(not(unix))]
pub use other::{forward_events, is_in_background, is_terminal_closed, stop_processes};
pub use state::{ProcessEvent, ProcessState, StopScope};
#[cfg(unix)]
pub use unix::{forward_events, is_in_background, is_terminal_closed, stop_processes};
