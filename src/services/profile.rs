//! Measures the time that this host spends on each op. It says nothing about the time on an IPU.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::{IdRange, IdVec, OpId};
use crate::base::parallel::count_threads;
use crate::base::progress::Progress;
use crate::engine::state::State;
use crate::engine::task_sequence::{ReadbackPolicy, Task};
use crate::engine::{Engine, EngineSettings};
use crate::ir::graph::Graph;
use crate::ops::cost::{count_op_bytes, count_op_flops};
use crate::ops::flops::sum_counts;
use crate::workspace::Workspace;

/// The first iterations allocate buffers and pack weights, so they are slower than later ones.
pub const DEFAULT_ITERATION_COUNT: u64 = 5;

/// The cost of some ops in one iteration. A count is `None` if it depends on data.
#[derive(Clone, Copy, Serialize)]
pub struct Measurement {
    pub seconds: f64,
    pub flops: Option<u64>,
    pub flops_per_second: Option<f64>,
    /// The size of the inputs and outputs.
    pub bytes: Option<u64>,
}

impl Measurement {
    fn new(seconds: f64, flops: Option<u64>, bytes: Option<u64>) -> Self {
        let measured_flops = flops.filter(|_| seconds > 0.0);
        Self {
            seconds,
            flops,
            flops_per_second: measured_flops.map(|flops| flops as f64 / seconds),
            bytes,
        }
    }

    fn from_ops<'a>(ops: impl Iterator<Item = &'a OpProfile> + Clone) -> Self {
        Self::new(
            ops.clone().map(|op| op.measurement.seconds).sum(),
            sum_counts(ops.clone().map(|op| op.measurement.flops)),
            sum_counts(ops.map(|op| op.measurement.bytes)),
        )
    }
}

#[derive(Serialize)]
pub struct OpProfile {
    #[serde(skip)]
    pub op_id: OpId,
    pub name: String,
    pub op_type: String,
    /// How often the op is computed in an iteration, over all batches and replicas.
    #[serde(rename = "runs")]
    pub run_count: u64,
    #[serde(flatten)]
    pub measurement: Measurement,
}

#[derive(Serialize)]
pub struct OpTypeProfile {
    pub op_type: String,
    #[serde(rename = "count")]
    pub op_count: usize,
    #[serde(flatten)]
    pub measurement: Measurement,
}

/// Each op is measured on its own, in the iteration in which it was fastest.
#[derive(Serialize)]
pub struct Profile {
    #[serde(rename = "iterations")]
    pub iteration_count: u64,
    #[serde(rename = "threads")]
    pub thread_count: usize,
    pub total: Measurement,
    /// The slowest first.
    pub op_types: Vec<OpTypeProfile>,
    /// The ops that ran, the slowest first.
    pub ops: Vec<OpProfile>,
}

/// The cost of some of a profile's ops.
pub struct PartialProfile {
    pub total: Measurement,
    /// The slowest first.
    pub op_types: Vec<OpTypeProfile>,
}

impl Profile {
    /// Returns `None` if none of `op_ids` ran.
    pub fn summarize_ops(&self, op_ids: IdRange<OpId>) -> Option<PartialProfile> {
        let range = op_ids.start()..=op_ids.clone().next_back()?;
        let ops = self.ops.iter().filter(|op| range.contains(&op.op_id));
        let op_types = group_by_op_type(ops.clone());
        (!op_types.is_empty()).then(|| PartialProfile {
            total: Measurement::from_ops(ops),
            op_types,
        })
    }
}

/// The runs of one op in one iteration.
#[derive(Clone, Copy, Default)]
struct Timing {
    duration: Duration,
    run_count: u64,
}

/// Adjusts `settings`, so that the engine retains no more values than a plain run.
pub fn configure_engine(settings: EngineSettings) -> EngineSettings {
    EngineSettings {
        readback: ReadbackPolicy::Never,
        retains_all_values: false,
        ..settings
    }
}

/// Profiles [`DEFAULT_ITERATION_COUNT`] iterations on a new engine, which must compute the model.
pub fn profile_workspace(
    workspace: Arc<Workspace>,
    settings: EngineSettings,
    progress: &Progress,
) -> Result<Profile> {
    let settings = configure_engine(EngineSettings {
        iteration_count: DEFAULT_ITERATION_COUNT,
        ..settings
    });
    let engine = Engine::new(workspace, settings)?;
    ensure!(engine.is_computed, "{}", engine.notes.join("\n"));
    profile_engine(&engine, progress)
}

/// Runs all iterations of an engine whose settings came from [`configure_engine`].
pub fn profile_engine(engine: &Engine, progress: &Progress) -> Result<Profile> {
    let graph = engine.graph().ok_or_else(|| {
        invalid!("no model is computed, so there are no ops to time. Add --model")
    })?;
    let iteration_count = engine.settings.iteration_count;
    progress.add_total_work(iteration_count);
    engine.run_in_pool(|| {
        let mut state = engine.create_initial_state()?;
        let mut fastest_timings = IdVec::from(vec![Timing::default(); graph.ops.len()]);
        while !state.is_finished() {
            let timings = time_iteration(engine, graph, &mut state, progress)?;
            for (fastest, timing) in fastest_timings.iter_mut().zip(timings) {
                let is_faster = fastest.run_count == 0 || timing.duration < fastest.duration;
                if timing.run_count > 0 && is_faster {
                    *fastest = timing;
                }
            }
            progress.add_completed_work(1);
        }
        let ops = list_op_profiles(graph, &fastest_timings);
        ensure!(!ops.is_empty(), "the run computed no op");
        Ok(Profile {
            iteration_count,
            thread_count: count_threads(),
            total: Measurement::from_ops(ops.iter()),
            op_types: group_by_op_type(ops.iter()),
            ops,
        })
    })
}

fn time_iteration(
    engine: &Engine,
    graph: &Graph,
    state: &mut State,
    progress: &Progress,
) -> Result<IdVec<OpId, Timing>> {
    let mut timings = IdVec::from(vec![Timing::default(); graph.ops.len()]);
    let iteration = state.cursor.iteration;
    while state.cursor.iteration == iteration {
        progress.check_cancelled()?;
        let start_time = Instant::now();
        let Some(event) = engine.step(state)? else {
            break;
        };
        let duration = start_time.elapsed();
        if let Task::Op(op_id) = event.task
            && !engine.is_skipped(state, &event)
        {
            let timing: &mut Timing = &mut timings[op_id];
            timing.duration += duration;
            timing.run_count += engine.count_evaluations(&graph.ops[op_id]) as u64;
        }
    }
    Ok(timings)
}

fn list_op_profiles(graph: &Graph, timings: &IdVec<OpId, Timing>) -> Vec<OpProfile> {
    let mut profiles = Vec::new();
    for (op_id, op) in graph.ops.iter_enumerated() {
        let Timing {
            duration,
            run_count,
        } = timings[op_id];
        if run_count == 0 {
            continue;
        }
        let flops = count_op_flops(graph, op).map(|flops| flops.saturating_mul(run_count));
        let bytes = count_op_bytes(graph, op).map(|bytes| bytes.saturating_mul(run_count));
        profiles.push(OpProfile {
            op_id,
            name: op.node.name.clone(),
            op_type: op.node.op_type.clone(),
            run_count,
            measurement: Measurement::new(duration.as_secs_f64(), flops, bytes),
        });
    }
    profiles.sort_by(|a, b| b.measurement.seconds.total_cmp(&a.measurement.seconds));
    profiles
}

fn group_by_op_type<'a>(ops: impl Iterator<Item = &'a OpProfile>) -> Vec<OpTypeProfile> {
    let mut groups: BTreeMap<&str, Vec<&OpProfile>> = BTreeMap::new();
    for op in ops {
        groups.entry(&op.op_type).or_default().push(op);
    }
    let mut profiles = Vec::new();
    for (op_type, group) in groups {
        profiles.push(OpTypeProfile {
            op_type: op_type.into(),
            op_count: group.len(),
            measurement: Measurement::from_ops(group.into_iter()),
        });
    }
    profiles.sort_by(|a, b| b.measurement.seconds.total_cmp(&a.measurement.seconds));
    profiles
}
