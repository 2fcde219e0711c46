//! Breakpoints, and the test of whether a step hits one.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use super::expression::Condition;
use crate::base::error::{Result, invalid};
use crate::base::ids::{OpId, StreamId};
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::engine::Engine;
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::Task;
use crate::ir::op::Op;

/// What stops at a breakpoint, as the user gave it.
#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    Stream(String),
    Op(String),
    Iteration(u64),
    Nan,
    Wrap,
    Conditional {
        /// The steps after which `condition` is evaluated. `None` selects those that give one of
        /// its tensors a new value.
        event: Option<Box<Trigger>>,
        condition: String,
    },
}

impl Trigger {
    /// Returns the trigger without its condition.
    pub fn get_event(&self) -> Option<&Self> {
        match self {
            Self::Conditional { event, .. } => event.as_deref(),
            _ => Some(self),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream(name) => write!(formatter, "stream {}", text::escape(name)),
            Self::Op(name) => write!(formatter, "op {}", text::escape(name)),
            Self::Iteration(iteration) => write!(formatter, "iteration {iteration}"),
            Self::Nan => formatter.write_str("nan"),
            Self::Wrap => formatter.write_str("wrap"),
            Self::Conditional { event, condition } => {
                if let Some(event) = event {
                    write!(formatter, "{event} ")?;
                }
                write!(formatter, "if {}", text::escape(condition))
            }
        }
    }
}

/// The streams or ops that a trigger names.
#[derive(Clone)]
pub enum BreakpointTargets {
    None,
    Streams(HashSet<StreamId>),
    Ops(HashSet<OpId>),
}

impl BreakpointTargets {
    fn resolve(engine: &Engine, trigger: &Trigger) -> Result<Self> {
        Ok(match trigger.get_event() {
            Some(Trigger::Stream(name)) => Self::Streams(find_streams(engine.bundle(), name)?),
            Some(Trigger::Op(name)) => Self::Ops(find_ops(engine, name)?),
            _ => Self::None,
        })
    }

    pub fn contains(&self, task: Task) -> bool {
        match (self, task) {
            (Self::Streams(stream_ids), Task::Transfer { stream, .. }) => {
                stream_ids.contains(&stream)
            }
            (Self::Ops(op_ids), Task::Op(op_id)) => op_ids.contains(&op_id),
            _ => false,
        }
    }
}

/// Finds the streams that have `name` as their handle, or else as their name.
fn find_streams(bundle: &Bundle, name: &str) -> Result<HashSet<StreamId>> {
    let is_handle = bundle.streams[bundle.require_stream(name)?].has_handle(name);
    let mut stream_ids = HashSet::new();
    for (stream_id, stream) in bundle.streams.iter_enumerated() {
        if stream.has_handle(name) || !is_handle && stream.name == name {
            stream_ids.insert(stream_id);
        }
    }
    Ok(stream_ids)
}

/// Finds the ops called `name`, or else the producer of the tensor called `name`, or else the
/// first inner op of the composite op or function call `name`.
fn find_ops(engine: &Engine, name: &str) -> Result<HashSet<OpId>> {
    let Some(graph) = engine.graph() else {
        return Err(invalid!(
            "only transfers are simulated, so there are no ops. Name the model with --model"
        ));
    };
    let op_ids: HashSet<OpId> = graph
        .ops
        .keys()
        .filter(|&op_id| graph.ops[op_id].node.name == name)
        .collect();
    if !op_ids.is_empty() {
        return Ok(op_ids);
    }
    if let Some(tensor_id) = graph.find_tensor(name)
        && let Some(producer) = graph.analyze_liveness().get_producer(tensor_id)
    {
        return Ok(HashSet::from([producer]));
    }
    let inner_prefix = format!("{name}/");
    let is_inner = |op: &Op| op.node.name.starts_with(&inner_prefix);
    if let Some(first_inner_op) = graph.ops.position(is_inner) {
        return Ok(HashSet::from([first_inner_op]));
    }
    let op_names = graph.ops.iter().map(|op| op.node.name.as_str());
    let suggestion = text::format_suggestion(name, op_names);
    Err(invalid!("no op is named {}.{suggestion}", quote(name)))
}

#[derive(Clone)]
pub struct Breakpoint {
    pub number: usize,
    pub trigger: Trigger,
    pub targets: BreakpointTargets,
    pub(super) condition: Option<Arc<Condition>>,
}

impl Breakpoint {
    /// Resolves the names in `trigger`.
    pub(super) fn new(
        engine: &Engine,
        state: &State,
        number: usize,
        trigger: Trigger,
    ) -> Result<Self> {
        let targets = BreakpointTargets::resolve(engine, &trigger)?;
        let condition = match &trigger {
            Trigger::Conditional { condition, .. } => {
                Some(Arc::new(Condition::parse(engine, state, condition)?))
            }
            _ => None,
        };
        Ok(Self {
            number,
            trigger,
            targets,
            condition,
        })
    }

    /// Whether the step `event`, which led to `state`, hits this breakpoint, provided that its
    /// condition holds. For [`Trigger::Nan`], the NaN detector decides instead.
    pub(super) fn matches_step(&self, engine: &Engine, state: &State, event: &Event) -> bool {
        let Some(trigger) = self.trigger.get_event() else {
            let condition = self.condition.as_ref();
            return condition
                .is_some_and(|condition| condition.has_new_operand(engine, state, event));
        };
        match *trigger {
            Trigger::Stream(_) | Trigger::Op(_) => self.targets.contains(event.task),
            Trigger::Iteration(iteration) => {
                iteration == event.cursor.iteration
                    && engine.tasks.ends_iteration(event.cursor, state.cursor)
            }
            Trigger::Wrap => event.has_wrapped && is_last_of_feed(engine.bundle(), event.task),
            Trigger::Nan | Trigger::Conditional { .. } => false,
        }
    }
}

impl fmt::Display for Breakpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "breakpoint {}: {}", self.number, self.trigger)
    }
}

/// Whether `task` transfers the last stream of a feed.
fn is_last_of_feed(bundle: &Bundle, task: Task) -> bool {
    if let Task::Transfer { stream, .. } = task
        && let Some(feed_index) = bundle.streams[stream].feed_index
    {
        return bundle.feeds[feed_index].streams.clone().next_back() == Some(stream);
    }
    false
}
