//! Keeps the timeline and the history of the workspace's run up to date, in background jobs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::base::text;
use crate::bundle::run_directory::{RunDirectory, SavedIteration};
use crate::services::checkpoints::{CheckpointEntry, list_timeline};
use crate::services::history::{History, RunChangeDetector, find_current_run};
use crate::tui::context::Context;
use crate::tui::file_watcher::FileWatcher;
use crate::tui::jobs::Poll;

#[derive(Default)]
pub struct Timeline {
    /// Differs between any two timelines.
    pub revision: u64,
    pub run: Option<RunDirectory>,
    pub entries: Vec<CheckpointEntry>,
}

impl Timeline {
    pub fn find_saved_index(&self, iteration: u64) -> Option<usize> {
        let saved_iterations = &self.run.as_ref()?.saved_iterations;
        let index = saved_iterations.binary_search_by_key(&iteration, |saved| saved.iteration);
        index.ok()
    }

    pub fn find_saved(&self, iteration: u64) -> Option<&SavedIteration> {
        let index = self.find_saved_index(iteration)?;
        self.run.as_ref()?.saved_iterations.get(index)
    }

    /// Returns the index of the first entry at or after `iteration`, or else of the last entry.
    pub fn find_entry_index(&self, iteration: u64) -> usize {
        let earlier_count = self
            .entries
            .partition_point(|entry| entry.iteration < Some(iteration));
        earlier_count.min(self.entries.len().saturating_sub(1))
    }
}

/// A history, with the measurements that would take too long in every frame.
#[derive(Default)]
pub struct MeasuredHistory {
    pub history: History,
    pub name_width: usize,
    pub health_width: usize,
    pub has_weight_changes: bool,
}

impl MeasuredHistory {
    fn new(history: History) -> Self {
        let mut measured = Self::default();
        for series in &history.series {
            let width = text::measure_width(&text::escape(&series.name));
            measured.name_width = measured.name_width.max(width);
        }
        for record in &history.checkpoints {
            let width = text::measure_width(record.health.get_label());
            measured.health_width = measured.health_width.max(width);
            measured.has_weight_changes |= record.max_relative_change.is_some();
        }
        measured.history = history;
        measured
    }
}

#[derive(Default)]
pub enum LoadState {
    #[default]
    NotStarted,
    Listing {
        revision: u64,
    },
    Reading {
        fraction: f64,
    },
    Loaded,
    Failed(Error),
}

#[derive(Default)]
pub struct RunFollower {
    /// `None` until the run has been listed once.
    pub timeline: Option<Arc<Timeline>>,
    /// While the state is `Reading`, it lacks the newest checkpoints.
    pub measured: Arc<MeasuredHistory>,
    pub state: LoadState,
    has_changed: Arc<AtomicBool>,
    watcher: Option<FileWatcher>,
}

impl RunFollower {
    /// Advances the loading. A change during a load starts the next one afterwards, so that a
    /// fast writer cannot keep cancelling it.
    pub fn update(&mut self, context: &mut Context) {
        if self.watcher.is_none() {
            self.start_watcher(context);
        }
        let is_idle = !matches!(
            self.state,
            LoadState::Listing { .. } | LoadState::Reading { .. }
        );
        if is_idle && self.has_changed.swap(false, Relaxed) {
            let revision = context.serial_numbers.allocate_number();
            self.state = LoadState::Listing { revision };
        }
        if let LoadState::Listing { revision } = self.state {
            self.poll_timeline(revision, context);
        }
        if let LoadState::Reading { .. } = self.state
            && let Some(timeline) = self.timeline.clone()
        {
            self.poll_history(timeline, context);
        }
    }

    fn start_watcher(&mut self, context: &Context) {
        let mut detector = RunChangeDetector::new(&context.workspace);
        let request_redraw = context.jobs.get_redraw_callback();
        let has_changed = self.has_changed.clone();
        has_changed.store(true, Relaxed);
        self.watcher = Some(FileWatcher::start_polling(move || {
            if detector.detect_change() {
                has_changed.store(true, Relaxed);
                request_redraw();
            }
        }));
    }

    fn poll_timeline(&mut self, revision: u64, context: &mut Context) {
        let workspace = context.workspace.clone();
        let timeline = self.take_result(revision, context, move |_| {
            let run = find_current_run(&workspace);
            let entries = list_timeline(&workspace, run.as_ref());
            Ok(Timeline {
                revision,
                run,
                entries,
            })
        });
        if let Some(timeline) = timeline {
            self.timeline = Some(Arc::new(timeline));
            self.state = LoadState::Reading { fraction: 0.0 };
        }
    }

    fn poll_history(&mut self, timeline: Arc<Timeline>, context: &mut Context) {
        let previous = self.measured.clone();
        let measured = self.take_result(timeline.revision, context, move |progress| {
            let Some(run) = &timeline.run else {
                return Ok(MeasuredHistory::default());
            };
            History::read(run, None, &previous.history, progress).map(MeasuredHistory::new)
        });
        if let Some(measured) = measured {
            self.measured = Arc::new(measured);
            self.state = LoadState::Loaded;
            if self.has_changed.load(Relaxed) {
                context.jobs.request_redraw();
            }
        }
    }

    /// Moves the result out of the job, whose cache would otherwise keep every past revision.
    fn take_result<T: Send + 'static>(
        &mut self,
        revision: u64,
        context: &mut Context,
        work: impl FnOnce(&Progress) -> Result<T> + Send + 'static,
    ) -> Option<T> {
        let poll = context.jobs.poll(revision, move |progress| {
            Ok(Mutex::new(Some(work(progress)?)))
        });
        match (poll, &mut self.state) {
            (Poll::Ready(slot), _) => return slot.lock().ok()?.take(),
            (Poll::Failed(error), state) => *state = LoadState::Failed(error),
            (Poll::Pending(completed), LoadState::Reading { fraction }) => *fraction = completed,
            (Poll::Pending(_), _) => {}
        }
        None
    }

    /// Describes why there is no history to show.
    pub fn describe_absence(&self) -> String {
        match &self.state {
            LoadState::Reading { fraction } => format!("reading… {:.0}%", 100.0 * fraction),
            LoadState::NotStarted | LoadState::Listing { .. } => "reading…".into(),
            LoadState::Loaded => "The checkpoints have no readable tensors.".into(),
            LoadState::Failed(error) => format!("✗ {error}"),
        }
    }
}
