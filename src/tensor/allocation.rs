//! Checks and performs the large allocations that hold tensor values.

use super::buffer_pool::round_capacity;
use super::element::Element;
use crate::base::error::{Result, rejected};
use crate::base::memory::{prefault_pages, reserve_prefaulted};
use crate::base::text;

/// The memory limit for one tensor.
const MAX_ALLOCATION_BYTES: u64 = 8 << 30;
/// Allocations up to this size are assumed to succeed.
const MAX_UNPROBED_BYTES: u64 = 4 << 20;
/// The allocator may zero a smaller allocation itself, which faults it in page by page.
const MIN_LAZILY_ZEROED_BYTES: usize = 32 << 20;

/// Fails if `byte_count` is over the limit, or if the system cannot allocate twice that much.
pub fn check_allocation(byte_count: u64) -> Result<()> {
    if byte_count > MAX_ALLOCATION_BYTES {
        return Err(rejected!(
            "{} of memory is required, over the limit of {}",
            text::format_bytes(byte_count),
            text::format_bytes(MAX_ALLOCATION_BYTES)
        ));
    }
    if byte_count > MAX_UNPROBED_BYTES && !can_allocate(2 * byte_count as usize) {
        return Err(rejected!(
            "allocation of {} of memory failed",
            text::format_bytes(byte_count)
        ));
    }
    Ok(())
}

fn can_allocate(byte_count: usize) -> bool {
    Vec::<u8>::new().try_reserve_exact(byte_count).is_ok()
}

/// Returns a buffer of `length` arbitrary values, all of which the caller must overwrite.
pub fn allocate_buffer<T: Element>(length: usize) -> Vec<T> {
    if let Some(buffer) = T::take_pooled_buffer(length) {
        return buffer;
    }
    let capacity = round_capacity(length);
    if capacity * size_of::<T>() >= MIN_LAZILY_ZEROED_BYTES {
        let mut buffer = vec![T::default(); capacity];
        buffer.truncate(length);
        prefault_pages(&buffer);
        return buffer;
    }
    let mut buffer = Vec::with_capacity(capacity);
    reserve_prefaulted(&mut buffer, length);
    buffer.resize(length, T::default());
    buffer
}
