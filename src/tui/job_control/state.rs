//! The states of the process, and the events that change them.

#[cfg_attr(not(unix), expect(dead_code))]
pub enum ProcessEvent {
    /// SIGTSTP.
    Suspend,
    /// SIGCONT.
    Resume,
    /// A termination signal, or a closed terminal.
    Terminate,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StopScope {
    Process,
    /// Includes a wrapper script, as the terminal's own Ctrl-Z does.
    ProcessGroup,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProcessState {
    Running,
    StopRequested(StopScope),
    Stopped,
    /// The process has continued, but the terminal's modes are not set again yet.
    Continued,
}
