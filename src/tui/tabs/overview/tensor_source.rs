//! The tensors that the overview describes: the bundle's, or else those that a run saved last.

use std::sync::Arc;

use crate::bundle::Bundle;
use crate::services::overview::tensors::{self, LatestResults, SizeRanking, ValueHealth};
use crate::services::tensor_summaries::TensorSummaries;
use crate::tui::context::Context;
use crate::workspace::Workspace;

/// The value health is assessed this many times while the summaries are computed.
const HEALTH_UPDATE_COUNT: usize = 16;

#[derive(Clone)]
pub enum TensorSource {
    Workspace {
        workspace: Arc<Workspace>,
        summaries: Arc<TensorSummaries>,
    },
    Run(Arc<LatestResults>),
}

impl TensorSource {
    /// Keeps the summaries computing. Returns the workspace's tensors until a run's are open.
    pub fn poll(context: &mut Context) -> Self {
        if let Some(results) = poll_latest_results(context) {
            let job_results = results.clone();
            context.jobs.poll(results.iteration, move |progress| {
                job_results.compute_summaries(progress)
            });
            return Self::Run(results);
        }
        Self::Workspace {
            summaries: context.poll_tensor_summaries(),
            workspace: context.workspace.clone(),
        }
    }

    pub fn bundle(&self) -> &Bundle {
        match self {
            Self::Workspace { workspace, .. } => &workspace.bundle,
            Self::Run(results) => &results.bundle,
        }
    }

    pub fn get_summaries(&self) -> &TensorSummaries {
        match self {
            Self::Workspace { summaries, .. } => summaries,
            Self::Run(results) => &results.summaries,
        }
    }

    /// Returns `None` for the workspace's own tensors.
    pub fn get_iteration(&self) -> Option<u64> {
        match self {
            Self::Workspace { .. } => None,
            Self::Run(results) => Some(results.iteration),
        }
    }

    pub fn poll_ranking(&self, context: &mut Context) -> Option<Arc<SizeRanking>> {
        let source = self.clone();
        let work = move |_: &_| Ok(tensors::rank_by_size(source.bundle()));
        context.jobs.poll(self.get_iteration(), work).into_ready()
    }

    pub fn poll_health(&self, context: &mut Context) -> Option<Arc<ValueHealth>> {
        let entry_count = self.bundle().entries.len().max(1);
        let completed_count = self.get_summaries().count_completed();
        let update_index = completed_count * HEALTH_UPDATE_COUNT / entry_count;
        let source = self.clone();
        let work = move |_: &_| {
            Ok(tensors::assess_value_health(
                source.bundle(),
                source.get_summaries(),
            ))
        };
        let key = (self.get_iteration(), update_index);
        context.jobs.poll(key, work).into_ready()
    }
}

fn poll_latest_results(context: &mut Context) -> Option<Arc<LatestResults>> {
    if !context.workspace.bundle.files.is_empty() {
        return None;
    }
    let saved = context
        .workspace
        .run
        .as_ref()?
        .saved_iterations
        .last()?
        .clone();
    let key = saved.iteration;
    let work = move |_: &_| LatestResults::open(&saved);
    context.jobs.poll(key, work).into_ready()
}
