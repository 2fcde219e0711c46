//! Sets the terminal's raw mode and alternate screen, and restores them on exit, panic and
//! suspension.

use std::io::{self, Write};

use crossterm::event::{self, DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};

/// Enables reports of clicks and the wheel, in SGR form. crossterm's `EnableMouseCapture` also
/// reports every pointer movement, which wastes bandwidth over SSH.
const ENABLE_MOUSE: &str = "\x1b[?1000h\x1b[?1006h";

/// Restores the terminal when it is dropped.
pub struct Screen(());

fn restore_terminal() {
    let _ = execute!(
        io::stdout(),
        DisableMouseCapture,
        DisableBracketedPaste,
        LeaveAlternateScreen,
        cursor::Show
    );
    let _ = terminal::disable_raw_mode();
}

pub fn install_panic_hook() {
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        previous_hook(panic);
        // A panic on another thread must not leave the UI drawing on a restored terminal.
        std::process::exit(101);
    }));
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self(());
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)?;
        if cfg!(unix) {
            write!(io::stdout(), "{ENABLE_MOUSE}")?;
        } else {
            execute!(io::stdout(), event::EnableMouseCapture)?;
        }
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore_terminal();
    }
}
