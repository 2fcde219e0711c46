//! Runs the debugger on its own thread, and sends snapshots of its state to the UI.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::serial_numbers::SerialNumbers;
use crate::base::chart::Curve;
use crate::base::error::{Error, Result};
use crate::base::ids::{ReplicaId, StreamId};
use crate::base::progress::Progress;
use crate::debugger::command::Command;
use crate::debugger::reference::ComparisonOptions;
use crate::debugger::report::{Reply, Report};
use crate::debugger::timeline::Timeline;
use crate::debugger::{Breakpoint, Debugger};
use crate::engine::state::State;
use crate::engine::{Engine, EngineSettings};
use crate::workspace::Workspace;

/// The time between snapshots while a command runs.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(60);

/// A scalar outfeed's mean by iteration, downsampled for drawing.
pub struct Series {
    pub stream: StreamId,
    pub curve: Curve,
    pub last_value: Option<f32>,
    /// The first iteration whose mean is NaN or infinite.
    pub first_non_finite_index: Option<usize>,
}

impl Series {
    fn from_means(stream: StreamId, means: &[f32]) -> Self {
        Self {
            stream,
            curve: Curve::from_values(means.iter().copied().map(f64::from)),
            last_value: means.last().copied(),
            first_non_finite_index: means.iter().position(|mean| !mean.is_finite()),
        }
    }
}

/// An immutable copy of the debugger's state.
pub struct Snapshot {
    /// Differs between any two snapshots.
    pub revision: u64,
    pub engine: Arc<Engine>,
    pub state: State,
    pub report: Report,
    pub breakpoints: Vec<Breakpoint>,
    pub replica: ReplicaId,
    pub series: Vec<Series>,
    pub timeline: Timeline,
}

impl Snapshot {
    /// Lists the commands that set the same breakpoints and watches in another debugger.
    pub fn list_setup_commands(&self) -> Vec<Command> {
        let mut commands = Vec::new();
        for breakpoint in &self.breakpoints {
            commands.push(Command::Break(Some(breakpoint.trigger.clone())));
        }
        for watch in &self.report.watches {
            commands.push(Command::Watch(watch.expression.clone()));
        }
        commands
    }
}

pub enum DebuggerEvent {
    StartFailed(Error),
    /// A command is still running.
    Progressed(Arc<Snapshot>),
    /// The start or a command has finished. Only commands have a reply.
    Finished {
        snapshot: Arc<Snapshot>,
        reply: Option<Result<Reply>>,
    },
}

pub struct DebuggerOptions {
    pub workspace: Arc<Workspace>,
    pub settings: EngineSettings,
    pub comparison_options: ComparisonOptions,
    /// Executed at the start; those that fail are ignored.
    pub setup_commands: Vec<Command>,
}

struct Request {
    command: Command,
    progress: Arc<Progress>,
}

/// The debugger thread's end of the connection.
struct Worker {
    revisions: SerialNumbers,
    on_event: Box<dyn Fn(DebuggerEvent) + Send + Sync>,
}

impl Worker {
    fn serve_requests(&self, options: DebuggerOptions, requests: Receiver<Request>) {
        let mut debugger = match create_debugger(options) {
            Ok(debugger) => debugger,
            Err(error) => return (self.on_event)(DebuggerEvent::StartFailed(error)),
        };
        self.report_finished(&debugger, None);
        for request in requests {
            let reply = self.execute_request(&mut debugger, request);
            self.report_finished(&debugger, reply);
        }
    }

    fn execute_request(&self, debugger: &mut Debugger, request: Request) -> Option<Result<Reply>> {
        if matches!(request.command, Command::Move(..)) {
            if debugger.state.is_finished() {
                return None;
            }
            // The command was interrupted while it waited in the queue.
            if request.progress.check_cancelled().is_err() {
                return Some(Ok(Reply::Message("interrupted".into())));
            }
        }
        let mut next_snapshot_time = Instant::now() + SNAPSHOT_INTERVAL;
        let mut on_step = |debugger: &Debugger| {
            if Instant::now() > next_snapshot_time {
                (self.on_event)(DebuggerEvent::Progressed(self.take_snapshot(debugger)));
                next_snapshot_time = Instant::now() + SNAPSHOT_INTERVAL;
            }
        };
        Some(debugger.execute_command(request.command, &request.progress, &mut on_step))
    }

    fn report_finished(&self, debugger: &Debugger, reply: Option<Result<Reply>>) {
        let snapshot = self.take_snapshot(debugger);
        (self.on_event)(DebuggerEvent::Finished { snapshot, reply });
    }

    fn take_snapshot(&self, debugger: &Debugger) -> Arc<Snapshot> {
        let mut series = Vec::new();
        for source in &debugger.series {
            series.push(Series::from_means(source.stream_id, &source.means));
        }
        Arc::new(Snapshot {
            revision: self.revisions.allocate_number(),
            engine: debugger.engine.clone(),
            state: debugger.state.clone(),
            report: debugger.create_report(),
            breakpoints: debugger.breakpoints.clone(),
            replica: debugger.replica,
            series,
            timeline: debugger.timeline.clone(),
        })
    }
}

fn create_debugger(options: DebuggerOptions) -> Result<Debugger> {
    let engine = Engine::new(options.workspace, options.settings)?;
    let mut debugger = Debugger::new(Arc::new(engine), options.comparison_options)?;
    for command in options.setup_commands {
        // After a reload, the target of a breakpoint or watch may no longer exist.
        let _ = debugger.execute_command(command, &Progress::default(), &mut |_| {});
    }
    Ok(debugger)
}

/// The UI thread's end of the connection. Dropping it interrupts and ends the debugger's thread.
pub struct DebuggerClient {
    requests: Sender<Request>,
    /// Shared by all commands since the last interrupt.
    progress: Arc<Progress>,
    /// The number of unfinished commands; the start counts as one.
    pending_count: usize,
    /// How many of the pending commands must finish before the last `save` has.
    pending_count_until_saved: usize,
    snapshot: Option<Arc<Snapshot>>,
    start_error: Option<Error>,
    /// The latest stop, backtrace or history, until the Engine tab takes it.
    pub unshown_reply: Option<Reply>,
}

impl DebuggerClient {
    /// `on_event` is called on the debugger's thread, and must get each event to
    /// [`Self::handle_event`].
    pub fn start(
        options: DebuggerOptions,
        revisions: SerialNumbers,
        on_event: impl Fn(DebuggerEvent) + Send + Sync + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel();
        let worker = Worker {
            revisions,
            on_event: Box::new(on_event),
        };
        thread::spawn(move || worker.serve_requests(options, receiver));
        Self {
            requests: sender,
            progress: Arc::default(),
            pending_count: 1,
            pending_count_until_saved: 0,
            snapshot: None,
            start_error: None,
            unshown_reply: None,
        }
    }

    pub fn send_command(&mut self, command: Command) {
        let is_save = matches!(command, Command::Save(..));
        let request = Request {
            command,
            progress: self.progress.clone(),
        };
        if self.requests.send(request).is_ok() {
            self.pending_count += 1;
        }
        if is_save {
            self.pending_count_until_saved = self.pending_count;
        }
    }

    /// Cancels the running command and the queued ones.
    pub fn interrupt_commands(&mut self) {
        self.progress.cancel();
        self.progress = Arc::default();
    }

    /// Returns the reply, if `event` finishes a command that has one.
    pub fn handle_event(&mut self, event: DebuggerEvent) -> Option<Result<Reply>> {
        match event {
            DebuggerEvent::StartFailed(error) => {
                self.start_error = Some(error);
                self.pending_count = 0;
                self.pending_count_until_saved = 0;
                None
            }
            DebuggerEvent::Progressed(snapshot) => {
                self.snapshot = Some(snapshot);
                None
            }
            DebuggerEvent::Finished { snapshot, reply } => {
                self.snapshot = Some(snapshot);
                self.pending_count = self.pending_count.saturating_sub(1);
                self.pending_count_until_saved = self.pending_count_until_saved.saturating_sub(1);
                if let Some(Ok(
                    shown @ (Reply::Stopped(_) | Reply::Backtrace(_) | Reply::History(_)),
                )) = &reply
                {
                    self.unshown_reply = Some(shown.clone());
                }
                reply
            }
        }
    }

    pub fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        self.snapshot.as_ref()
    }

    pub fn start_error(&self) -> Option<&Error> {
        self.start_error.as_ref()
    }

    pub fn is_running(&self) -> bool {
        self.pending_count > 0
    }

    pub fn is_saving(&self) -> bool {
        self.pending_count_until_saved > 0
    }
}

impl Drop for DebuggerClient {
    fn drop(&mut self) {
        self.progress.cancel();
    }
}
