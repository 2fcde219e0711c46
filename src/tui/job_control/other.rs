//! The same interface for platforms without job control.

use std::io::{self, IsTerminal};

use super::state::{ProcessEvent, StopScope};

pub fn forward_events(_deliver: impl Fn(ProcessEvent) -> bool) -> io::Result<()> {
    Ok(())
}

pub fn is_terminal_closed() -> bool {
    !io::stdout().is_terminal()
}

pub fn is_in_background() -> bool {
    false
}

pub fn stop_processes(_scope: StopScope) {}
