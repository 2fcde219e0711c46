//! Starts the UI, and alternates between drawing a frame and handling messages until it quits.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use crossterm::clipboard::CopyToClipboard;
use crossterm::{event, execute};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;

use super::app::{App, Message, StartupCommand};
use super::compare::CompareView;
use super::job_control::{self, ProcessState};
use super::screen::{self, Screen};
use super::theme::Theme;
use crate::base::error::{Context, Result};
use crate::debugger::reference::ComparisonOptions;
use crate::engine::EngineSettings;
use crate::engine::device::Device;
use crate::services::compare::Comparer;
use crate::workspace::{Workspace, WorkspaceOptions};

/// The time between frames while background work is in progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const OUTPUT_BUFFER_BYTES: usize = 1 << 16;

/// Runs the UI until the user quits, a termination signal arrives or the terminal closes.
pub fn run(
    workspace: Arc<Workspace>,
    settings: EngineSettings,
    comparison_options: ComparisonOptions,
    startup_commands: Vec<StartupCommand>,
) -> Result<()> {
    // An invalid --device is reported immediately, not only on the Engine tab.
    if settings.device_id.is_some() {
        Device::attach(workspace.bundle.ipu_count(), settings.device_id)?;
    }
    run_app(|theme, sender| {
        let mut app = App::new(workspace, settings, comparison_options, theme, sender);
        app.queue_startup_commands(startup_commands);
        app
    })
}

/// Runs the screen of `compare --ui`. With `wants_suggestion`, it also searches for the ops that
/// need F32.
pub fn run_comparison(comparer: Comparer, wants_suggestion: bool) -> Result<()> {
    let title = comparer.options.format_title();
    let workspace = Workspace::open(WorkspaceOptions {
        paths: vec![comparer.options.actual.path.clone()],
        ..WorkspaceOptions::default()
    })?;
    let view = Box::new(CompareView::new(comparer, wants_suggestion));
    run_app(|theme, sender| App::from_view(view, title, Arc::new(workspace), theme, sender))
}

fn run_app(create_app: impl FnOnce(Theme, Sender<Message>) -> App) -> Result<()> {
    let (sender, messages) = mpsc::channel();
    let signal_sender = sender.clone();
    job_control::forward_events(move |event| signal_sender.send(Message::Process(event)).is_ok())?;
    screen::install_panic_hook();
    let screen = Screen::enter().with_context(|| "the UI needs a terminal")?;
    spawn_input_reader(sender.clone());

    let mut app = create_app(Theme::from_environment(), sender);
    match run_event_loop(&mut app, &messages, screen) {
        Err(_) if job_control::is_terminal_closed() => Ok(()),
        result => Ok(result?),
    }
}

fn spawn_input_reader(sender: Sender<Message>) {
    thread::spawn(move || {
        while let Ok(event) = event::read() {
            if sender.send(Message::Input(event)).is_err() {
                return;
            }
        }
        let _ = sender.send(Message::InputClosed);
    });
}

fn run_event_loop(app: &mut App, messages: &Receiver<Message>, screen: Screen) -> io::Result<()> {
    let mut display = Display::new(screen)?;
    while !app.has_quit {
        display.apply_process_state(&mut app.process_state)?;
        if app.process_state == ProcessState::Running {
            display.draw_frame(app)?;
        }
        // `fg` sends no signal to a process that runs in the background, so that state is polled.
        let is_polling = app.is_busy() || app.process_state == ProcessState::Continued;
        let timeout = if is_polling {
            PROGRESS_INTERVAL
        } else {
            Duration::MAX
        };
        handle_messages(app, messages, timeout);
    }
    Ok(())
}

/// Waits up to `timeout` for a message, and handles the queued ones up to the first input event.
/// Each key therefore acts on an up-to-date screen, while other messages share a frame.
fn handle_messages(app: &mut App, messages: &Receiver<Message>, timeout: Duration) {
    let Ok(first_message) = messages.recv_timeout(timeout) else {
        return;
    };
    for message in std::iter::once(first_message).chain(messages.try_iter()) {
        let is_input = matches!(message, Message::Input(_));
        app.handle_message(message);
        if is_input {
            return;
        }
    }
}

struct Display {
    /// `None` while the process is suspended.
    screen: Option<Screen>,
    /// Never dropped: its destructor panics on a closed terminal, and `Screen` restores the cursor.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
}

impl Display {
    fn new(screen: Screen) -> io::Result<Self> {
        let output = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout());
        let terminal = Terminal::new(CrosstermBackend::new(output))?;
        Ok(Self {
            screen: Some(screen),
            terminal: ManuallyDrop::new(terminal),
        })
    }

    /// Leaves the screen before the process stops, and enters it again in the foreground.
    fn apply_process_state(&mut self, state: &mut ProcessState) -> io::Result<()> {
        match *state {
            ProcessState::StopRequested(scope) => {
                self.screen = None;
                *state = ProcessState::Stopped;
                job_control::stop_processes(scope);
            }
            ProcessState::Continued if !job_control::is_in_background() => {
                // After SIGSTOP the screen is still entered, but the shell may have reset the
                // terminal's modes.
                self.screen = None;
                self.screen = Some(Screen::enter()?);
                let area = self.terminal.size()?.into();
                self.terminal.resize(area)?;
                *state = ProcessState::Running;
            }
            ProcessState::Running | ProcessState::Stopped | ProcessState::Continued => {}
        }
        Ok(())
    }

    fn draw_frame(&mut self, app: &mut App) -> io::Result<()> {
        self.terminal.draw(|frame| app.draw(frame))?;
        if let Some(text) = app.clipboard_text.take() {
            let command = CopyToClipboard::to_clipboard_from(text);
            execute!(self.terminal.backend_mut(), command)?;
        }
        Ok(())
    }
}
