//! Tests of the runner's threading.

use std::cell::Cell;
use std::thread;

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::runner::TestRunner;
use crate::base::error::Result;
use crate::tensor::{Array, Dtype};

const RUNNER_COUNT: usize = 1000;
const SMALL_STACK_BYTES: usize = 256 << 10;

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Triples `value`, and asserts that the callbacks run on the calling thread.
fn run_model(value: f32) -> Result<()> {
    let caller_id = thread::current().id();
    let mut runner = TestRunner::default();
    runner.build(|model| {
        assert_eq!(thread::current().id(), caller_id);
        model.input("x", Dtype::F32, &[1])?;
        model.initializer("w", &Array::from_f32(&[1], vec![3.0])?);
        model.op("y", "Mul", &["x", "w"]);
        Ok("y")
    })?;
    runner.check_graph(|_| assert_eq!(thread::current().id(), caller_id))?;
    runner.run(&[("x", Array::from_f32(&[1], vec![value])?)], &["y"])?;
    assert_eq!(runner.weight("w")?.to_f64(), [3.0]);
    runner.check_first(|output| {
        assert_eq!(thread::current().id(), caller_id);
        assert_eq!(output.to_f64(), [f64::from(value) * 3.0]);
    })
}

#[test]
fn parallel_runners_do_not_nest_on_small_stacks() -> Result<()> {
    let builder = ThreadPoolBuilder::new().num_threads(4);
    let pool = builder.stack_size(SMALL_STACK_BYTES).build().unwrap();
    let indices = (0..RUNNER_COUNT).into_par_iter().with_max_len(1);
    pool.install(|| {
        indices.try_for_each(|index| {
            assert!(!IS_RUNNING.replace(true), "a runner started inside another");
            let result = run_model(index as f32);
            IS_RUNNING.set(false);
            result
        })
    })
}
