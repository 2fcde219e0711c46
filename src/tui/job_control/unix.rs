//! Job control with Unix signals and process groups.

use std::ffi::c_int;
use std::io::{self, IsTerminal};
use std::thread;

use signal_hook::consts::{SIGCONT, SIGHUP, SIGTSTP};
use signal_hook::iterator::Signals;

use super::state::{ProcessEvent, StopScope};
use crate::base::signals;

const NO_TIMEOUT: c_int = -1;

/// Calls `deliver` from other threads for each event. It returns `false` once the UI has ended.
pub fn forward_events(
    deliver: impl Fn(ProcessEvent) -> bool + Clone + Send + 'static,
) -> io::Result<()> {
    let deliver_termination = deliver.clone();
    signals::set_handler(move |signal| {
        let is_delivered = deliver_termination(ProcessEvent::Terminate);
        // The UI may notice a closed terminal and end before its SIGHUP is handled. That signal
        // must not kill the process, which is already exiting.
        is_delivered || signal == SIGHUP
    });

    let mut job_signals = Signals::new([SIGTSTP, SIGCONT])?;
    let deliver_job_event = deliver.clone();
    thread::spawn(move || {
        for signal in job_signals.forever() {
            if signal == SIGTSTP {
                deliver_job_event(ProcessEvent::Suspend);
            } else {
                deliver_job_event(ProcessEvent::Resume);
            }
        }
    });

    // SIGHUP may be ignored or never sent, and crossterm's reader loops forever on a closed
    // terminal.
    thread::spawn(move || {
        if poll_hangup(NO_TIMEOUT) {
            deliver(ProcessEvent::Terminate);
        }
    });
    Ok(())
}

/// Writes fail as soon as the terminal's other end closes, and `is_terminal` only slightly
/// later, when the kernel has completed the hang-up.
pub fn is_terminal_closed() -> bool {
    poll_hangup(0) || !io::stdout().is_terminal()
}

/// Waits for the terminal to close. Returns `false` on timeout, or if it cannot be polled.
fn poll_hangup(timeout_milliseconds: c_int) -> bool {
    let mut descriptor = libc::pollfd {
        fd: libc::STDOUT_FILENO,
        events: 0,
        revents: 0,
    };
    // SAFETY: `descriptor` is one valid `pollfd`, which outlives the call.
    while unsafe { libc::poll(&mut descriptor, 1, timeout_milliseconds) } < 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return false;
        }
    }
    descriptor.revents & (libc::POLLHUP | libc::POLLERR) != 0
}

/// Returns whether this process's group is in the foreground, or `None` if standard output is
/// not its controlling terminal.
fn query_foreground() -> Option<bool> {
    // SAFETY: neither function takes a pointer.
    let foreground_group = unsafe { libc::tcgetpgrp(libc::STDOUT_FILENO) };
    let process_group = unsafe { libc::getpgrp() };
    (foreground_group > 0).then_some(foreground_group == process_group)
}

pub fn is_in_background() -> bool {
    query_foreground() == Some(false)
}

/// Stops the processes in `scope` until SIGCONT.
pub fn stop_processes(scope: StopScope) {
    let stops_group = scope == StopScope::ProcessGroup && query_foreground() == Some(true);
    let process_id = if stops_group {
        0
    } else {
        std::process::id().cast_signed()
    };
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(process_id, libc::SIGSTOP) };
}
