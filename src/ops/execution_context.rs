//! The resources and limits that the ops of one engine share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::overflow::{F16Overflow, OverflowLog};
use super::printout::Printout;
use crate::base::error::{Result, rejected};
use crate::base::ids::{IdVec, TensorId};
use crate::ir::graph::Graph;
use crate::ir::op::Op;
use crate::tensor::{Array, BufferPool};

/// The iteration limit of a Loop, those of nested loops included.
pub const MAX_LOOP_ITERATIONS: usize = 100_000;
const WORKER_STACK_BYTES: usize = 8 << 20;

/// An op of a subgraph, just after it has run.
pub struct SubgraphStep<'a> {
    /// The attribute of the enclosing op that holds the subgraph.
    pub attribute: &'static str,
    pub loop_iteration: Option<i64>,
    pub graph: &'a Graph,
    pub op: &'a Op,
    pub values: &'a IdVec<TensorId, Option<Array>>,
}

pub type SubgraphObserver = dyn Fn(&SubgraphStep) -> Result<()> + Send + Sync;

/// The worker threads and buffer pool of an engine, and the state of the running control-flow op.
///
/// Clones share the threads, which start on first use.
#[derive(Clone, Default)]
pub struct ExecutionContext {
    /// `None` inside if the system could not start the threads.
    thread_pool: Arc<OnceLock<Option<ThreadPool>>>,
    /// The iteration count of the outermost running Loop.
    loop_iteration_count: Option<Arc<AtomicUsize>>,
    subgraph_observer: Option<Arc<SubgraphObserver>>,
    pub f16_overflow: F16Overflow,
    overflow_log: Option<Arc<Mutex<OverflowLog>>>,
    printout_log: Option<Arc<Mutex<Vec<Printout>>>>,
}

impl ExecutionContext {
    /// Runs `work` on this context's threads, so that a long run starves no other parallel job.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        let is_rayon_worker = rayon::current_thread_index().is_some();
        let Some(pool) = self
            .thread_pool
            .get_or_init(|| create_thread_pool(is_rayon_worker))
        else {
            return work();
        };
        if !is_rayon_worker || pool.current_thread_index().is_some() {
            return pool.install(work);
        }
        // A worker of another pool would run that pool's pending jobs while it waits, each on
        // top of the last, until its stack overflows. Joining a plain thread only blocks.
        let result = std::thread::scope(|scope| scope.spawn(|| pool.install(work)).join());
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Returns a context that calls `observer` after each op of a subgraph, but not of a nested
    /// one.
    pub fn with_subgraph_observer(&self, observer: Arc<SubgraphObserver>) -> Self {
        Self {
            subgraph_observer: Some(observer),
            ..self.clone()
        }
    }

    /// Returns a context that records F16 overflows in a new log, which its clones share.
    pub fn with_overflow_log(&self) -> Self {
        Self {
            overflow_log: Some(Arc::default()),
            ..self.clone()
        }
    }

    pub fn record_overflows(&self, overflows: Option<OverflowLog>) {
        if let Some(overflows) = overflows
            && let Some(mut log) = self.lock_overflow_log()
        {
            log.append(overflows);
        }
    }

    /// Empties the log, and returns its contents if there are any.
    pub fn take_overflows(&self) -> Option<OverflowLog> {
        let mut log = self.lock_overflow_log()?;
        (log.count > 0).then(|| std::mem::take(&mut *log))
    }

    fn lock_overflow_log(&self) -> Option<MutexGuard<'_, OverflowLog>> {
        let log = self.overflow_log.as_ref()?;
        Some(log.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Makes this context and its later clones keep printouts, which are otherwise dropped.
    pub fn start_printout_log(&mut self) {
        self.printout_log = Some(Arc::default());
    }

    pub fn record_printout(&self, printout: Printout) {
        if let Some(mut log) = self.lock_printout_log() {
            log.push(printout);
        }
    }

    pub fn take_printouts(&self) -> Vec<Printout> {
        let log = self.lock_printout_log();
        log.map_or_else(Vec::new, |mut log| std::mem::take(&mut *log))
    }

    fn lock_printout_log(&self) -> Option<MutexGuard<'_, Vec<Printout>>> {
        let log = self.printout_log.as_ref()?;
        Some(log.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns the context for the ops of a subgraph.
    pub fn enter_subgraph(&self) -> Self {
        Self {
            subgraph_observer: None,
            ..self.clone()
        }
    }

    pub fn notify_observer(&self, step: &SubgraphStep) -> Result<()> {
        match &self.subgraph_observer {
            Some(observer) => observer(step),
            None => Ok(()),
        }
    }

    /// Returns the context for a Loop. A nested Loop shares the outer one's iteration count.
    pub fn enter_loop(&self) -> Self {
        let mut context = self.clone();
        context.loop_iteration_count.get_or_insert_default();
        context
    }

    /// Fails once the outermost Loop exceeds its iteration limit.
    pub fn count_loop_iteration(&self) -> Result<()> {
        if let Some(count) = &self.loop_iteration_count
            && count.fetch_add(1, Ordering::Relaxed) >= MAX_LOOP_ITERATIONS
        {
            return Err(rejected!(
                "the loop did not end within {MAX_LOOP_ITERATIONS} iterations"
            ));
        }
        Ok(())
    }
}

/// A caller that is itself a rayon worker already uses every core, and gets one thread.
fn create_thread_pool(is_rayon_worker: bool) -> Option<ThreadPool> {
    let mut builder = ThreadPoolBuilder::new().stack_size(WORKER_STACK_BYTES);
    if is_rayon_worker {
        builder = builder.num_threads(1);
    }
    let buffer_pool = BufferPool::default();
    builder
        .start_handler(move |_| buffer_pool.attach_to_current_thread())
        .build()
        .ok()
}
