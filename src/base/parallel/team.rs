//! Workers of the current rayon pool that poll for one thread's jobs.
//!
//! An idle rayon worker sleeps within microseconds, and waking it takes longer than a small op. A
//! team's workers poll instead, and return to rayon after [`IDLE_TIMEOUT`].

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use super::job::Job;

const IDLE_TIMEOUT: Duration = Duration::from_micros(500);
/// After this many polls a thread yields, in case the system has more threads than cores.
const POLLS_PER_YIELD: usize = 128;

#[derive(Default)]
pub struct Team {
    /// Null between jobs.
    job: AtomicPtr<Job<'static>>,
    published_job_count: AtomicUsize,
    /// The number of workers that may hold a reference to the job.
    reader_count: AtomicUsize,
    /// The number of workers that poll, or that rayon has yet to start.
    worker_count: AtomicUsize,
}

impl Team {
    /// Returns once all tasks of `job` have run. It does not wait for workers that took no part.
    pub fn run_job(self: &Arc<Self>, job: &Job, thread_count: usize) {
        self.job
            .store(std::ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.published_job_count.fetch_add(1, SeqCst);
        for _ in self.worker_count.load(SeqCst)..thread_count - 1 {
            self.worker_count.fetch_add(1, SeqCst);
            let team = self.clone();
            rayon::spawn(move || team.serve_jobs());
        }
        job.run_unclaimed_tasks();
        self.job.store(std::ptr::null_mut(), SeqCst);
        while !poll_condition(|| self.reader_count.load(SeqCst) == 0) {}
    }

    fn serve_jobs(&self) {
        loop {
            let job_count = self.published_job_count.load(SeqCst);
            self.reader_count.fetch_add(1, SeqCst);
            // SAFETY: `run_job` clears the pointer and then waits until there is no reader, so a
            // job that a counted reader finds outlives that reader.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                job.run_unclaimed_tasks();
            }
            self.reader_count.fetch_sub(1, SeqCst);
            if !self.wait_for_job(job_count) {
                self.worker_count.fetch_sub(1, SeqCst);
                return;
            }
        }
    }

    /// Returns whether a job was published after the first `job_count`, within the timeout.
    fn wait_for_job(&self, job_count: usize) -> bool {
        let start_time = Instant::now();
        while start_time.elapsed() < IDLE_TIMEOUT {
            if poll_condition(|| self.published_job_count.load(SeqCst) != job_count) {
                return true;
            }
        }
        false
    }
}

/// Returns whether `condition` became true within a few microseconds, and yields otherwise.
fn poll_condition(condition: impl Fn() -> bool) -> bool {
    for _ in 0..POLLS_PER_YIELD {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}
