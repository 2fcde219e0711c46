//! Reuses freed `f32` buffers. Batches repeat their sizes, and new pages cost more than most ops.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

const MIN_POOLED_LENGTH: usize = 2048;
const MAX_POOLED_ELEMENTS: usize = 64 << 20;

#[derive(Default)]
struct FreeBuffers {
    by_capacity: HashMap<usize, Vec<Vec<f32>>>,
    element_count: usize,
}

/// Freed buffers. Threads share a pool, since one thread often needs a buffer that another freed.
#[derive(Clone, Default)]
pub struct BufferPool(Arc<Mutex<FreeBuffers>>);

thread_local! {
    static ATTACHED_POOL: OnceCell<BufferPool> = const { OnceCell::new() };
}

impl BufferPool {
    /// Makes the arrays that this thread creates and drops use this pool.
    pub fn attach_to_current_thread(&self) {
        ATTACHED_POOL.with(|attached| {
            attached.get_or_init(|| self.clone());
        });
    }
}

/// Returns `None` on a thread without a pool, or one that is exiting.
fn with_free_buffers<R>(action: impl FnOnce(&mut FreeBuffers) -> Option<R>) -> Option<R> {
    let result = ATTACHED_POOL.try_with(|attached| {
        let mut buffers = attached.get()?.0.lock().ok()?;
        action(&mut buffers)
    });
    result.ok()?
}

/// Returns the capacity of a buffer for `length` values.
///
/// It has three significant bits, so that ops of similar sizes reuse buffers that are still cached.
pub fn round_capacity(length: usize) -> usize {
    if length < MIN_POOLED_LENGTH {
        return length;
    }
    length.next_multiple_of(1 << (length.ilog2() - 2))
}

/// Returns a pooled buffer of `length` arbitrary values, if there is one.
pub fn take_buffer(length: usize) -> Option<Vec<f32>> {
    if length < MIN_POOLED_LENGTH {
        return None;
    }
    let mut buffer = with_free_buffers(|buffers| {
        let buffer = buffers
            .by_capacity
            .get_mut(&round_capacity(length))?
            .pop()?;
        buffers.element_count -= buffer.capacity();
        Some(buffer)
    })?;
    buffer.resize(length, 0.0);
    Some(buffer)
}

/// Moves the contents of `buffer` into the current thread's pool, if they fit.
pub fn recycle_buffer(buffer: &mut Vec<f32>) {
    if buffer.len() < MIN_POOLED_LENGTH || buffer.capacity() != round_capacity(buffer.len()) {
        return;
    }
    with_free_buffers(|buffers| {
        if buffers.element_count + buffer.capacity() <= MAX_POOLED_ELEMENTS {
            buffers.element_count += buffer.capacity();
            let similar_buffers = buffers.by_capacity.entry(buffer.capacity()).or_default();
            similar_buffers.push(std::mem::take(buffer));
        }
        Some(())
    });
}
