//! Handles SIGINT, SIGTERM, SIGHUP and SIGQUIT for every command, and removes the staging files
//! before the process exits.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub const INTERRUPTED_EXIT_CODE: u8 = 130;

/// The signals that cancel an operation instead of terminating the process.
#[derive(Clone, Copy, PartialEq)]
pub enum CancelOn {
    /// SIGINT only.
    Interrupt,
    AnyTermination,
}

#[cfg(unix)]
pub use unix::{install_handlers, set_handler};

/// Makes the first of `signals` set `flag`. A signal that arrives while `flag` is set terminates
/// the process.
#[cfg(unix)]
pub fn set_cancel_flag(flag: Arc<AtomicBool>, signals: CancelOn) -> io::Result<()> {
    set_handler(move |signal| {
        let is_cancellation = signals == CancelOn::AnyTermination || signal == libc::SIGINT;
        if !is_cancellation {
            return false;
        }
        let was_set = flag.swap(true, std::sync::atomic::Ordering::Relaxed);
        !was_set
    });
    Ok(())
}

/// Makes the first Ctrl-C set `flag`, and the second terminate the process.
#[cfg(not(unix))]
pub fn set_cancel_flag(flag: Arc<AtomicBool>, _: CancelOn) -> io::Result<()> {
    use signal_hook::consts::SIGINT;
    signal_hook::flag::register_conditional_shutdown(
        SIGINT,
        INTERRUPTED_EXIT_CODE.into(),
        flag.clone(),
    )?;
    signal_hook::flag::register(SIGINT, flag)?;
    Ok(())
}

#[cfg(unix)]
mod unix {
    use std::ffi::c_int;
    use std::sync::{Arc, Mutex, PoisonError};
    use std::{io, ptr, thread};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level;

    use crate::base::staging;

    type Handler = Box<dyn Fn(c_int) -> bool + Send>;

    static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);

    /// Offers each termination signal to `handler`. If it returns false, the process terminates.
    pub fn set_handler(handler: impl Fn(c_int) -> bool + Send + 'static) {
        *HANDLER.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(handler));
    }

    fn is_ignored(signal: c_int) -> bool {
        // SAFETY: all-zero bytes are a valid `sigaction`, and a null new action only queries the
        // current one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    }

    fn handle_signal(signal: c_int) {
        let handler = HANDLER.lock().unwrap_or_else(PoisonError::into_inner);
        if handler.as_ref().is_some_and(|handler| handler(signal)) {
            return;
        }
        let shutdown = staging::remove_all();
        // An interrupted writer has the documented exit code. Other commands end as if there were
        // no handler.
        if !shutdown.has_staged_output() {
            let _ = low_level::emulate_default_handler(signal);
        }
        low_level::exit(super::INTERRUPTED_EXIT_CODE.into());
    }

    /// Starts the thread that receives the termination signals.
    pub fn install_handlers() -> io::Result<()> {
        // With a handler, a write past the file size limit is an error and does not terminate the
        // process.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGQUIT])?;
        // Under `nohup`, SIGHUP must stay ignored.
        if !is_ignored(SIGHUP) {
            signals.add_signal(SIGHUP)?;
        }
        thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                handle_signal(signal);
            }
        })?;
        Ok(())
    }
}
