//! Background jobs that views poll while drawing. A job that a frame does not poll is cancelled.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::progress::Progress;

/// The total time that a frame waits for new jobs, so that fast jobs cause no flicker.
const FRAME_TIMEOUT: Duration = Duration::from_millis(5);
const MAX_CACHED_JOBS: usize = 96;

type JobResult = Result<Arc<dyn Any + Send + Sync>>;
type RedrawCallback = Arc<dyn Fn() + Send + Sync>;

pub enum Poll<T> {
    Ready(Arc<T>),
    Failed(Error),
    /// With the completed fraction, from 0 to 1.
    Pending(f64),
}

impl<T> Poll<T> {
    pub fn into_ready(self) -> Option<Arc<T>> {
        match self {
            Self::Ready(value) => Some(value),
            Self::Failed(_) | Self::Pending(_) => None,
        }
    }
}

struct Job {
    progress: Arc<Progress>,
    receiver: Receiver<JobResult>,
    result: Option<JobResult>,
    last_polled_frame: u64,
}

impl Job {
    fn spawn<T: Send + Sync + 'static>(
        work: impl FnOnce(&Progress) -> Result<T> + Send + 'static,
        request_redraw: RedrawCallback,
    ) -> Self {
        let progress = Arc::new(Progress::default());
        let thread_progress = progress.clone();
        let (sender, receiver) = mpsc::channel::<JobResult>();
        let spawn_result = thread::Builder::new().spawn(move || {
            let result = work(&thread_progress).map(|value| Arc::new(value) as _);
            if sender.send(result).is_ok() {
                request_redraw();
            }
        });
        let result = match spawn_result {
            Ok(_) => None,
            Err(error) => Some(Err(error.into())),
        };
        Self {
            progress,
            receiver,
            result,
            last_polled_frame: 0,
        }
    }

    fn poll_result<T: Send + Sync + 'static>(&mut self, timeout: Duration) -> Poll<T> {
        if self.result.is_none() {
            self.result = self.receiver.recv_timeout(timeout).ok();
        }
        match self.result.clone() {
            Some(Ok(value)) => Poll::Ready(value.downcast().expect("the key includes the type")),
            Some(Err(error)) => Poll::Failed(error),
            None => Poll::Pending(self.progress.get_fraction()),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.progress.cancel();
    }
}

/// The running jobs, and a cache of the most recently polled results.
pub struct Jobs {
    jobs_by_hash: HashMap<u64, Job>,
    frame_index: u64,
    /// The time until which the current frame waits for new jobs.
    deadline: Instant,
    /// Whether frames wait for every job, which makes tests deterministic.
    is_blocking: bool,
    request_redraw: RedrawCallback,
}

impl Jobs {
    /// `request_redraw` is called from a job's thread when the job finishes.
    pub fn new(request_redraw: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            jobs_by_hash: HashMap::new(),
            frame_index: 0,
            deadline: Instant::now(),
            is_blocking: false,
            request_redraw: Arc::new(request_redraw),
        }
    }

    #[cfg(test)]
    pub fn enable_blocking(&mut self) {
        self.is_blocking = true;
    }

    /// Returns the state of the job for `key`, and starts `work` if there is no such job.
    ///
    /// The type of `work` is part of the key, so keys only need to be unique per call site.
    pub fn poll<T, Work>(&mut self, key: impl Hash, work: Work) -> Poll<T>
    where
        T: Send + Sync + 'static,
        Work: FnOnce(&Progress) -> Result<T> + Send + 'static,
    {
        let hash = self
            .jobs_by_hash
            .hasher()
            .hash_one((TypeId::of::<Work>(), key));
        let mut timeout = Duration::ZERO;
        let job = match self.jobs_by_hash.entry(hash) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let job = Job::spawn(work, self.request_redraw.clone());
                timeout = self.deadline.saturating_duration_since(Instant::now());
                entry.insert(job)
            }
        };
        if self.is_blocking {
            timeout = Duration::MAX;
        }
        job.last_polled_frame = self.frame_index;
        job.poll_result(timeout)
    }

    pub fn begin_frame(&mut self) {
        self.frame_index += 1;
        self.deadline = Instant::now() + FRAME_TIMEOUT;
    }

    /// Makes the rest of the current frame wait for no new job.
    pub fn expire_deadline(&mut self) {
        self.deadline = Instant::now();
    }

    /// Cancels the running jobs that this frame did not poll, and evicts the oldest results.
    pub fn end_frame(&mut self) {
        let frame_index = self.frame_index;
        self.jobs_by_hash
            .retain(|_, job| job.result.is_some() || job.last_polled_frame == frame_index);
        while self.jobs_by_hash.len() > MAX_CACHED_JOBS
            && let Some(hash) = self.find_oldest_unused_job()
        {
            self.jobs_by_hash.remove(&hash);
        }
    }

    fn find_oldest_unused_job(&self) -> Option<u64> {
        let jobs = self.jobs_by_hash.iter();
        let (&hash, job) = jobs.min_by_key(|(_, job)| job.last_polled_frame)?;
        (job.last_polled_frame < self.frame_index).then_some(hash)
    }

    /// Requests one more frame.
    pub fn request_redraw(&self) {
        (self.request_redraw)();
    }

    /// Returns a function with which another thread requests a frame.
    pub fn get_redraw_callback(&self) -> RedrawCallback {
        self.request_redraw.clone()
    }

    /// Cancels all jobs and drops all results.
    pub fn clear(&mut self) {
        self.jobs_by_hash.clear();
    }

    pub fn is_busy(&self) -> bool {
        self.jobs_by_hash.values().any(|job| job.result.is_none())
    }
}
