//! Compiles a loop for several SIMD instruction sets, and selects one at run time.

/// Evaluates an expression with the widest SIMD instructions that this CPU has.
///
/// Only inlined code is affected, so a function called here must be `#[inline(always)]`.
macro_rules! simd {
    ($body:expr) => {
        $crate::tensor::simd_dispatch::run_kernel(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use simd;

#[multiversion::multiversion(targets(
    "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx2+fma",
    "x86_64+avx2+fma"
))]
pub fn run_kernel<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}
