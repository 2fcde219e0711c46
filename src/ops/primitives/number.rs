//! Arithmetic on the storage types of arrays, and the parallel and SIMD loops that kernels share.

use crate::base::error::Result;
use crate::base::parallel::for_each_chunk;
use crate::tensor::{Element, allocate_buffer, check_allocation};

/// Work on fewer elements finishes before a second thread could start.
const MIN_PARALLEL_ELEMENT_COUNT: usize = 1 << 14;
/// The approximate number of elements that one parallel task reads.
const TASK_ELEMENT_COUNT: usize = 1 << 13;

/// Arithmetic in which integers wrap on overflow, and minima and maxima propagate NaN.
pub trait Number: Element {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn absolute(self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    #[inline(always)]
    fn max_or_nan(self, other: Self) -> Self {
        if (self > other) | self.is_nan() {
            self
        } else {
            other
        }
    }

    #[inline(always)]
    fn min_or_nan(self, other: Self) -> Self {
        if (self < other) | self.is_nan() {
            self
        } else {
            other
        }
    }

    /// Whether `self` replaces `maximum`. NaN exceeds every number, and a tie keeps `maximum`.
    #[inline(always)]
    fn is_new_maximum(self, maximum: Self) -> bool {
        (self > maximum) | (self.is_nan() & !maximum.is_nan())
    }

    /// Returns the slice if `Self` is `f32`, the only type that the SIMD library supports.
    fn as_f32(_: &[Self]) -> Option<&[f32]> {
        None
    }

    fn as_f32_mut(_: &mut [Self]) -> Option<&mut [f32]> {
        None
    }
}

/// Expands to the items of [`Number`] that `f32` and `f64` share.
macro_rules! define_float_arithmetic {
    () => {
        const ZERO: Self = 0.0;
        const ONE: Self = 1.0;
        const LOWEST: Self = Self::NEG_INFINITY;
        const HIGHEST: Self = Self::INFINITY;

        #[inline(always)]
        fn add(self, other: Self) -> Self {
            self + other
        }

        #[inline(always)]
        fn sub(self, other: Self) -> Self {
            self - other
        }

        #[inline(always)]
        fn mul(self, other: Self) -> Self {
            self * other
        }

        #[inline(always)]
        fn div(self, other: Self) -> Self {
            self / other
        }

        #[inline(always)]
        fn absolute(self) -> Self {
            self.abs()
        }
    };
}

impl Number for f64 {
    define_float_arithmetic!();
}

impl Number for f32 {
    define_float_arithmetic!();

    fn as_f32(values: &[f32]) -> Option<&[f32]> {
        Some(values)
    }

    fn as_f32_mut(values: &mut [f32]) -> Option<&mut [f32]> {
        Some(values)
    }
}

impl Number for i64 {
    const ZERO: Self = 0;
    const ONE: Self = 1;
    const LOWEST: Self = i64::MIN;
    const HIGHEST: Self = i64::MAX;

    fn add(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn sub(self, other: Self) -> Self {
        self.wrapping_sub(other)
    }

    fn mul(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    /// Division by zero gives 0. Ops that divide by an input reject a zero divisor beforehand.
    fn div(self, other: Self) -> Self {
        if other == 0 {
            0
        } else {
            self.wrapping_div(other)
        }
    }

    fn absolute(self) -> Self {
        self.wrapping_abs()
    }
}

/// Evaluates `$body` with `$storage` as the storage type of `$dtype`, which must be a float dtype.
macro_rules! dispatch_float {
    ($dtype:expr, $storage:ident => $body:expr) => {
        if $dtype == $crate::tensor::Dtype::F64 {
            type $storage = f64;
            $body
        } else {
            type $storage = f32;
            $body
        }
    };
}
pub(crate) use dispatch_float;

/// Generates `element_count` values in chunks, in parallel if the work is large enough.
///
/// `fill_chunk` receives the flat index at which its chunk starts. Chunk lengths are multiples of
/// `granularity`. `read_count` estimates how many elements are read in total, or is 0.
pub fn generate_chunks<T: Element>(
    element_count: usize,
    granularity: usize,
    read_count: usize,
    fill_chunk: &(dyn Fn(usize, &mut [T]) + Sync),
) -> Vec<T> {
    let mut output = allocate_buffer(element_count);
    let is_large = read_count.max(element_count) >= MIN_PARALLEL_ELEMENT_COUNT;
    if is_large && element_count > granularity {
        let reads_per_element = (read_count / element_count).max(1);
        let chunk_size = (TASK_ELEMENT_COUNT / reads_per_element)
            .max(1)
            .next_multiple_of(granularity);
        for_each_chunk(&mut output, chunk_size, fill_chunk);
    } else if element_count > 0 {
        fill_chunk(0, &mut output);
    }
    output
}

/// As [`generate_chunks`], one row at a time. `fill_row` receives the index of its row.
pub fn generate_rows<T: Element>(
    element_count: usize,
    row_size: usize,
    read_count: usize,
    fill_row: &(dyn Fn(usize, &mut [T]) + Sync),
) -> Vec<T> {
    generate_chunks(element_count, row_size, read_count, &|start, chunk| {
        let first_row_index = start / row_size;
        for (index, row) in chunk.chunks_mut(row_size).enumerate() {
            fill_row(first_row_index + index, row);
        }
    })
}

/// Checks that a table of `row_count` by `column_count` values of `T` may be allocated.
pub fn check_table_allocation<T>(row_count: usize, column_count: usize) -> Result<()> {
    let byte_count = row_count
        .saturating_mul(column_count)
        .saturating_mul(size_of::<T>());
    check_allocation(byte_count as u64)
}

/// Maps and combines `values` in SIMD lanes, in an order that depends only on their count.
#[inline(always)]
pub fn fold_lanes<T: Copy>(
    values: &[T],
    identity: T,
    map: impl Fn(T) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    const LANE_COUNT: usize = 32;
    /// Restarting the lanes after this many vectors keeps a long sum accurate.
    const VECTORS_PER_BLOCK: usize = 256;
    let (vectors, tail) = values.as_chunks::<LANE_COUNT>();
    let mut totals = [identity; 8];
    for block in vectors.chunks(VECTORS_PER_BLOCK) {
        let mut lanes = [identity; LANE_COUNT];
        for vector in block {
            for lane in 0..LANE_COUNT {
                lanes[lane] = combine(lanes[lane], map(vector[lane]));
            }
        }
        for lane in 0..8 {
            let low = combine(lanes[lane], lanes[lane + 8]);
            let high = combine(lanes[lane + 16], lanes[lane + 24]);
            totals[lane] = combine(totals[lane], combine(low, high));
        }
    }
    let (short_vectors, remainder) = tail.as_chunks::<8>();
    for vector in short_vectors {
        for lane in 0..8 {
            totals[lane] = combine(totals[lane], map(vector[lane]));
        }
    }
    // Without this barrier, the compiler narrows the vectors above to match the sums below.
    let totals = std::hint::black_box(totals);
    let [a, b, c, d] = std::array::from_fn(|lane| combine(totals[lane], totals[lane + 4]));
    let mut total = combine(combine(a, c), combine(b, d));
    for &value in remainder {
        total = combine(total, map(value));
    }
    total
}
