//! A numbered set of tasks, which threads claim one at a time.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

thread_local!(static IS_IN_TASK: Cell<bool> = const { Cell::new(false) });

pub fn is_in_task() -> bool {
    IS_IN_TASK.get()
}

/// The unclaimed tasks of one thread. The alignment gives it a cache line of its own.
#[repr(align(128))]
struct TaskQueue {
    next_index: AtomicUsize,
    end_index: usize,
}

/// Each thread starts with its own range of tasks, so that consecutive ops find their data in that
/// thread's cache. It then takes tasks from the ranges of the others.
pub struct Job<'a> {
    run_task: &'a (dyn Fn(usize) + Sync),
    queues: Vec<TaskQueue>,
    panic_payload: Mutex<Option<Box<dyn Any + Send>>>,
}

impl<'a> Job<'a> {
    pub fn new(
        task_count: usize,
        thread_count: usize,
        run_task: &'a (dyn Fn(usize) + Sync),
    ) -> Self {
        let create_queue = |queue_index: usize| TaskQueue {
            next_index: AtomicUsize::new(queue_index * task_count / thread_count),
            end_index: (queue_index + 1) * task_count / thread_count,
        };
        Self {
            run_task,
            queues: (0..thread_count).map(create_queue).collect(),
            panic_payload: Mutex::new(None),
        }
    }

    /// Runs tasks until all are claimed. A panic is stored for [`Self::propagate_panic`].
    pub fn run_unclaimed_tasks(&self) {
        IS_IN_TASK.set(true);
        let result = catch_unwind(AssertUnwindSafe(|| self.drain_queues()));
        IS_IN_TASK.set(false);
        if let Err(payload) = result {
            let stored_payload = self.panic_payload.lock();
            *stored_payload.unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }

    fn drain_queues(&self) {
        let thread_index = rayon::current_thread_index().unwrap_or(0);
        let (earlier, later) = self.queues.split_at(thread_index % self.queues.len());
        for queue in later.iter().chain(earlier) {
            while queue.next_index.load(Ordering::Relaxed) < queue.end_index {
                let task_index = queue.next_index.fetch_add(1, Ordering::Relaxed);
                if task_index < queue.end_index {
                    (self.run_task)(task_index);
                }
            }
        }
    }

    pub fn propagate_panic(self) {
        if let Ok(Some(payload)) = self.panic_payload.into_inner() {
            resume_unwind(payload);
        }
    }
}
