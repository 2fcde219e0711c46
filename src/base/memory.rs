//! Maps large allocations in bulk. Faulting them in page by page takes longer than filling them.

/// Reserves capacity for `additional_count` more items, which the caller is about to append.
pub fn reserve_prefaulted<T>(items: &mut Vec<T>, additional_count: usize) {
    items.reserve(additional_count);
    prefault_pages(&items.spare_capacity_mut()[..additional_count]);
}

/// Advises the kernel that all of `items` will be written.
#[cfg(target_os = "linux")]
pub fn prefault_pages<T>(items: &[T]) {
    const ALIGNMENT: usize = 64 << 10;
    const MIN_HUGE_PAGE_BYTES: usize = 4 << 20;

    let address = items.as_ptr().addr();
    let byte_count = size_of_val(items);
    let start = address.next_multiple_of(ALIGNMENT);
    let Some(length) = (address + byte_count).checked_sub(start + ALIGNMENT) else {
        return;
    };
    let advice = if byte_count >= MIN_HUGE_PAGE_BYTES {
        libc::MADV_HUGEPAGE
    } else {
        libc::MADV_POPULATE_WRITE
    };
    let pointer = std::ptr::without_provenance_mut(start);
    // SAFETY: the range lies inside a live allocation, and neither advice changes its contents.
    unsafe { libc::madvise(pointer, length.next_multiple_of(ALIGNMENT), advice) };
}

#[cfg(not(target_os = "linux"))]
pub fn prefault_pages<T>(_items: &[T]) {}
