//! The condition of a breakpoint. Its result depends only on the state, so replay reproduces it.

use std::collections::HashSet;

use serde::Serialize;

use super::evaluation::{Scope, find_completed_batch};
use super::operands::Operand;
use super::scalar::{ScalarUse, is_true};
use super::syntax::{Expression, NodeKind};
use crate::base::error::Result;
use crate::base::ids::{IdVec, OpId, ReplicaId, StreamId, TensorId, iter_ids};
use crate::base::text;
use crate::bundle::Direction;
use crate::engine::Engine;
use crate::engine::inspect::InspectionTarget;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Task;
use crate::ir::op::OpKind;

pub struct Condition {
    expression: Expression,
    /// `None` if the expression names no tensor.
    writers: Option<Writers>,
    /// The tensors that an operation combines, which must therefore be of one batch.
    combined_targets: Vec<InspectionTarget>,
}

/// The values for which a condition held.
#[derive(Clone, Serialize)]
pub struct ConditionHit {
    pub expression: String,
    /// Present if there are several replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<ReplicaId>,
    pub operands: Vec<Operand>,
}

impl ConditionHit {
    pub fn format_lines(&self) -> Vec<String> {
        let mut heading = format!("{} holds", text::escape(&self.expression));
        if let Some(replica) = self.replica {
            heading += &format!(" on replica {replica}");
        }
        let mut lines = vec![heading];
        lines.extend(self.operands.iter().map(Operand::to_string));
        lines
    }
}

/// Whether each op and each transfer gives one of an expression's tensors a new value.
struct Writers {
    ops: IdVec<OpId, bool>,
    streams: IdVec<StreamId, bool>,
}

impl Writers {
    fn from_targets(engine: &Engine, targets: &HashSet<InspectionTarget>) -> Self {
        let all_streams = &engine.bundle().streams;
        let get_written_tensor = |stream_id: StreamId| match all_streams[stream_id].direction {
            Direction::In => engine.get_bound_tensor(stream_id),
            Direction::Out => None,
        };
        let mut tensor_ids: HashSet<TensorId> = HashSet::new();
        for &target in targets {
            tensor_ids.extend(match target {
                InspectionTarget::Tensor(tensor_id) => Some(tensor_id),
                InspectionTarget::Stream(stream_id) => get_written_tensor(stream_id),
            });
        }
        let mut streams = IdVec::new();
        for stream_id in all_streams.keys() {
            let writes_tensor =
                get_written_tensor(stream_id).is_some_and(|written| tensor_ids.contains(&written));
            streams.push(writes_tensor || targets.contains(&InspectionTarget::Stream(stream_id)));
        }
        let mut ops = IdVec::new();
        for op in engine.graph().into_iter().flat_map(|graph| &graph.ops) {
            let updates_weight =
                matches!(op.kind, OpKind::Update(weight) if tensor_ids.contains(&weight));
            ops.push(updates_weight || op.iter_outputs().any(|id| tensor_ids.contains(&id)));
        }
        Self { ops, streams }
    }
}

/// Lists the tensors below each comparison or arithmetic operator with tensors on both sides.
fn list_combined_targets(expression: &Expression) -> Vec<InspectionTarget> {
    let list_targets = |root_index: usize| {
        let first_index = expression.nodes[root_index].first_index;
        let mut targets = Vec::new();
        for node in &expression.nodes[first_index..=root_index] {
            if let NodeKind::Tensor(reference) = &node.kind {
                targets.push(reference.target);
            }
        }
        targets
    };
    let mut combined = HashSet::new();
    for (index, node) in expression.nodes.iter().enumerate() {
        if matches!(node.kind, NodeKind::Binary(operator) if !operator.is_logical()) {
            let right = list_targets(index - 1);
            let left = list_targets(expression.nodes[index - 1].first_index - 1);
            if !left.is_empty() && !right.is_empty() {
                combined.extend(left);
                combined.extend(right);
            }
        }
    }
    combined.into_iter().collect()
}

impl Condition {
    /// Fails unless `text` is a scalar expression. `state` supplies only the shapes.
    pub fn parse(engine: &Engine, state: &State, text: &str) -> Result<Self> {
        let expression = Expression::parse(engine, text)?;
        let scope = Scope::for_latest_values(engine, state, ReplicaId::default());
        expression.check_scalar(scope, ScalarUse::Condition)?;
        let targets: HashSet<InspectionTarget> = expression.iter_targets().collect();
        let writers = (!targets.is_empty()).then(|| Writers::from_targets(engine, &targets));
        Ok(Self {
            combined_targets: list_combined_targets(&expression),
            expression,
            writers,
        })
    }

    /// Whether the step `event`, which led to `state`, gave one of the condition's tensors a new
    /// value. A condition without tensors has new operands at the end of each batch. Combined
    /// tensors count once all of them have the step's batch.
    pub fn has_new_operand(&self, engine: &Engine, state: &State, event: &Event) -> bool {
        let is_writer = match (&self.writers, event.task) {
            (None, _) => find_completed_batch(engine, state, event).is_some(),
            (Some(writers), Task::Op(op_id)) => writers.ops[op_id],
            (Some(writers), Task::Transfer { stream, .. }) => writers.streams[stream],
            (Some(_), Task::Idle) => false,
        };
        let is_outdated = |&target: &InspectionTarget| engine.is_outdated(state, target, event);
        is_writer && !self.combined_targets.iter().any(is_outdated)
    }

    /// Evaluates the condition on each replica that took part in the step, until it holds.
    pub fn find_hit(
        &self,
        engine: &Engine,
        state: &State,
        event: &Event,
    ) -> Result<Option<ConditionHit>> {
        let bundle = engine.bundle();
        let only_replica = match event.task {
            Task::Transfer { stream, replica } if bundle.streams[stream].feed_index.is_some() => {
                Some(replica)
            }
            _ => None,
        };
        for replica in iter_ids::<ReplicaId>(bundle.replica_count()) {
            if only_replica.is_some_and(|only_replica| only_replica != replica) {
                continue;
            }
            let scope = Scope {
                engine,
                state,
                replica,
                batch: event.batch,
            };
            let value = self
                .expression
                .compute_scalar(scope, ScalarUse::Condition)?;
            if value.is_some_and(is_true) {
                return Ok(Some(ConditionHit {
                    expression: self.expression.text.clone(),
                    replica: (bundle.replica_count() > 1).then_some(replica),
                    operands: self.expression.list_operands(scope)?,
                }));
            }
        }
        Ok(None)
    }
}
