//! Measures the F32 peak of this machine: fused multiply-adds on registers, on all cores.

use std::hint::black_box;
use std::time::Instant;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

/// Enough independent sums to hide the latency of the instruction.
const SUM_COUNT: usize = 12;
const STEP_COUNT: usize = 5_000_000;
const ROUND_COUNT: usize = 15;

/// Returns the number of operations that it has done.
struct MultiplyAddLoop;

impl SimdOp for MultiplyAddLoop {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let ops = isa.f32();
        let factor = black_box(ops.splat(0.5));
        let mut sums = black_box([factor; SUM_COUNT]);
        for _ in 0..STEP_COUNT {
            for sum in &mut sums {
                *sum = ops.mul_add(factor, factor, *sum);
            }
        }
        black_box(sums);
        2 * STEP_COUNT * SUM_COUNT * ops.len()
    }
}

fn main() {
    let mut peak_rate: f64 = 0.0;
    for _ in 0..ROUND_COUNT {
        let start_time = Instant::now();
        let flop_counts = rayon::broadcast(|_| MultiplyAddLoop.dispatch());
        let flop_count: usize = flop_counts.into_iter().sum();
        peak_rate = peak_rate.max(flop_count as f64 / start_time.elapsed().as_secs_f64());
    }
    let thread_count = rayon::current_num_threads();
    println!(
        "F32 peak: {:.0} GFLOP/s on {thread_count} threads",
        peak_rate / 1e9
    );
}
