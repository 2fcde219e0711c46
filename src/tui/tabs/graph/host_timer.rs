//! Measures the ops' time on the host when the user asks for it, and describes the result.

use std::sync::Arc;
use std::time::Duration;

use super::columns::measure_column;
use crate::base::error::{Error, Result};
use crate::base::ids::TreeNodeId;
use crate::base::progress::Progress;
use crate::base::text;
use crate::compiler::graph_tree::metrics::{Metric, format_flops};
use crate::compiler::graph_tree::tree::{GraphTree, MAIN_GRAPH, NodeKind};
use crate::engine::EngineSettings;
use crate::services::profile::{Measurement, Profile, profile_workspace};
use crate::tui::context::Context;
use crate::tui::jobs::Poll;
use crate::workspace::Workspace;

/// The number of op types that the details of a group list.
const MAX_OP_TYPE_COUNT: usize = 3;

pub struct HostTimes {
    /// It has the same nodes as the tree without times.
    pub tree: Arc<GraphTree>,
    profile: Profile,
}

impl HostTimes {
    fn measure(
        workspace: Arc<Workspace>,
        settings: EngineSettings,
        progress: &Progress,
    ) -> Result<Self> {
        let profile = profile_workspace(workspace.clone(), settings, progress)?;
        let plan = workspace.plan().expect("only a plan can be profiled");
        let mut tree = GraphTree::new(plan);
        let ops = profile.ops.iter();
        tree.add_host_times(
            ops.map(|op| (op.op_id, Duration::from_secs_f64(op.measurement.seconds))),
        );
        Ok(Self {
            tree: Arc::new(tree),
            profile,
        })
    }

    /// Returns an aligned line for the node, and one for its op type or for each of its slowest.
    pub fn describe_node(&self, node_id: TreeNodeId) -> Vec<String> {
        let node = &self.tree[node_id];
        if node.graph_index != MAIN_GRAPH {
            return vec!["A subgraph's host time is part of that of its op.".into()];
        }
        let Some(summary) = self.profile.summarize_ops(node.op_ids.clone()) else {
            return vec!["No host time: not computed in the measured iterations.".into()];
        };
        let mut rows = Vec::new();
        if let NodeKind::Op(_) = node.kind {
            rows.push(self.format_cells("this op".into(), &summary.total));
            let mut op_types = self.profile.op_types.iter();
            if let Some(all) = op_types.find(|all| all.op_type == summary.op_types[0].op_type)
                && all.op_count > 1
            {
                let label = format!("all {} {}", all.op_count, all.op_type);
                rows.push(self.format_cells(label, &all.measurement));
            }
        } else {
            rows.push(self.format_cells("these ops".into(), &summary.total));
            for op_type in summary.op_types.iter().take(MAX_OP_TYPE_COUNT) {
                let label = format!("  {} {}", op_type.op_count, op_type.op_type);
                rows.push(self.format_cells(label, &op_type.measurement));
            }
        }
        align_rows(&rows)
    }

    fn format_cells(&self, label: String, measurement: &Measurement) -> Cells {
        let fraction = measurement.seconds / self.profile.total.seconds.max(f64::MIN_POSITIVE);
        let rate = measurement.flops_per_second.map(|rate| rate as u64);
        [
            text::escape(&label).into_owned(),
            format!("{} host time", text::format_duration(measurement.seconds)),
            format!("{:.1}%", 100.0 * fraction),
            format_flops(rate.into()).replace("FLOPs", "FLOP/s"),
            Metric::Bytes.format_amount(measurement.bytes.into()) + "/iteration",
        ]
    }
}

/// A label, and the numbers that follow it.
type Cells = [String; 5];

fn align_rows(rows: &[Cells]) -> Vec<String> {
    let mut lines = Vec::new();
    for row in rows {
        let mut line = String::new();
        for (index, cell) in row.iter().enumerate() {
            let width = measure_column(rows.iter().map(|row| &row[index]));
            if index == 0 {
                line += &text::fit_to_width(cell, width);
            } else {
                line += &format!("  {cell:>width$}");
            }
        }
        lines.push(line);
    }
    lines
}

#[derive(Default)]
pub enum TimerState {
    #[default]
    Idle,
    /// With the completed fraction, from 0 to 1.
    Running(f64),
    Failed(Error),
}

#[derive(Default)]
pub struct HostTimer {
    pub state: TimerState,
    /// The latest complete measurement.
    pub times: Option<Arc<HostTimes>>,
    /// Counts the complete measurements.
    pub result_count: u64,
    /// Distinguishes the job from those of earlier requests, whose results are cached.
    request_number: u64,
}

impl HostTimer {
    pub fn is_running(&self) -> bool {
        matches!(self.state, TimerState::Running(_))
    }

    /// Starts a measurement, or cancels the running one.
    pub fn toggle_measurement(&mut self, context: &Context) {
        if self.is_running() {
            self.state = TimerState::Idle;
        } else {
            self.state = TimerState::Running(0.0);
            self.request_number = context.serial_numbers.allocate_number();
        }
    }

    /// Cancels the measurement or dismisses its error. Returns whether there was either.
    pub fn reset_state(&mut self) -> bool {
        !matches!(std::mem::take(&mut self.state), TimerState::Idle)
    }

    /// Keeps a running measurement alive until the next frame. Returns its result once.
    pub fn poll_measurement(&mut self, context: &mut Context) -> Option<Arc<HostTimes>> {
        if !self.is_running() {
            return None;
        }
        let workspace = context.workspace.clone();
        let settings = context.settings.clone();
        let work = move |progress: &_| HostTimes::measure(workspace, settings, progress);
        match context.jobs.poll(self.request_number, work) {
            Poll::Pending(fraction) => self.state = TimerState::Running(fraction),
            Poll::Failed(error) => self.state = TimerState::Failed(error),
            Poll::Ready(times) => {
                self.state = TimerState::Idle;
                self.result_count += 1;
                self.times = Some(times.clone());
                return Some(times);
            }
        }
        None
    }
}
