//! Runs numbered tasks on the threads of the current rayon pool.

use std::sync::Arc;

use super::disjoint::DisjointSlice;
use super::job::{Job, is_in_task};
use super::team::Team;

thread_local!(static TEAM: Arc<Team> = Arc::default());

/// Returns the number of threads that [`run_tasks`] uses here. It is 1 inside a parallel task.
pub fn count_threads() -> usize {
    if is_in_task() {
        1
    } else {
        rayon::current_num_threads()
    }
}

/// Calls `run_task` with each index below `task_count`. A single task may itself run in parallel.
pub fn run_tasks(task_count: usize, run_task: &(dyn Fn(usize) + Sync)) {
    let thread_count = if task_count > 1 { count_threads() } else { 1 };
    if thread_count == 1 {
        for task_index in 0..task_count {
            run_task(task_index);
        }
        return;
    }
    let job = Job::new(task_count, thread_count, run_task);
    TEAM.with(|team| team.run_job(&job, thread_count.min(task_count)));
    job.propagate_panic();
}

/// Calls `visit` in parallel on each chunk of `values`, with the index of its first element.
pub fn for_each_chunk<T: Send>(
    values: &mut [T],
    chunk_length: usize,
    visit: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    let length = values.len();
    let shared_values = DisjointSlice::new(values);
    run_tasks(length.div_ceil(chunk_length), &|chunk_index| {
        let start = chunk_index * chunk_length;
        let end = length.min(start + chunk_length);
        // SAFETY: each task has its own chunk.
        visit(start, unsafe { shared_values.get_part(start..end) });
    });
}

#[cfg(test)]
mod tests {
    use rayon::ThreadPoolBuilder;

    use super::*;

    #[test]
    fn each_chunk_is_visited_once_with_nested_and_repeated_jobs() {
        for thread_count in [1, 2, 5] {
            let pool = ThreadPoolBuilder::new().num_threads(thread_count).build();
            pool.unwrap().install(|| {
                for length in 0..200 {
                    let mut values = vec![0; length];
                    for_each_chunk(&mut values, 7, &|start, chunk| {
                        for_each_chunk(chunk, 1, &|offset, value| value[0] += start + offset);
                    });
                    assert!(values.into_iter().eq(0..length));
                }
            });
        }
    }

    #[test]
    #[should_panic(expected = "task 9 failed")]
    fn panic_in_a_task_reaches_the_caller() {
        run_tasks(10, &|index| assert!(index < 9, "task {index} failed"));
    }
}
