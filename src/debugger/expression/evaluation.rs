//! Evaluates an expression on a state.

use super::operations::{apply_binary, apply_unary, slice_array};
use super::promotion::Value;
use super::reductions::apply_reduction;
use super::syntax::{Expression, Node, NodeKind, TensorReference, Variable, locate_error};
use crate::base::error::Result;
use crate::base::ids::ReplicaId;
use crate::base::text::quote;
use crate::engine::Engine;
use crate::engine::inspect::{InspectedSlice, Inspection};
use crate::engine::state::{Event, State};
use crate::engine::task_sequence::RunPhase;
use crate::tensor::{Array, Scalar, Selection};

/// The values that an expression reads.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub engine: &'a Engine,
    pub state: &'a State,
    pub replica: ReplicaId,
    /// The batch to read in a pipeline, which holds several. `None` reads the latest values.
    pub batch: Option<usize>,
}

impl<'a> Scope<'a> {
    pub fn for_latest_values(engine: &'a Engine, state: &'a State, replica: ReplicaId) -> Self {
        Self {
            engine,
            state,
            replica,
            batch: None,
        }
    }

    /// Reads the batch of the latest step, so that operands from several stages belong together.
    pub fn for_latest_step(engine: &'a Engine, state: &'a State, replica: ReplicaId) -> Self {
        Self {
            batch: state.last_event.and_then(|event| event.batch),
            ..Self::for_latest_values(engine, state, replica)
        }
    }

    /// Returns the value of `self.batch`, if a later batch has already written the tensor too.
    fn find_superseded_value(&self, reference: &TensorReference) -> Option<&'a Array> {
        let find_value = |batch| {
            self.engine
                .find_device_value(self.state, reference.target, batch, self.replica)
        };
        let array = find_value(self.batch)?;
        (!std::ptr::eq(array, find_value(None)?)).then_some(array)
    }

    /// The variables describe the latest step. Outside the batches, `batch` is the nearest one.
    fn read_variable(&self, variable: Variable) -> u64 {
        let Some(event) = &self.state.last_event else {
            return 0;
        };
        match (variable, event.batch) {
            (Variable::Iteration, _) => event.cursor.iteration,
            (Variable::Batch, Some(batch)) => batch as u64,
            (Variable::Batch, None) if event.cursor.phase < RunPhase::Batches => 0,
            (Variable::Batch, None) => self.engine.tasks.batch_count as u64 - 1,
        }
    }

    /// Reads no values.
    pub(super) fn inspect_reference(&self, reference: &TensorReference) -> Result<Inspection> {
        let mut inspection =
            self.engine
                .inspect_value(self.state, reference.target, self.replica)?;
        if let Some(array) = self.find_superseded_value(reference)
            && let Some(event) = &self.state.last_event
        {
            inspection.tensor = Some(array.to_tensor());
            inspection.note = event.describe_location();
        }
        let Some(ty) = &mut inspection.ty else {
            return Ok(inspection);
        };
        let selection = Selection::parse(&reference.slice, &ty.shape)?;
        inspection.tensor = inspection.tensor.map(|tensor| tensor.slice(&selection));
        if !reference.slice.is_empty() {
            let first_index = selection
                .compute_layout(&ty.shape)
                .iter_indices()
                .next()
                .unwrap_or(0);
            inspection.slice = Some(InspectedSlice {
                text: reference.slice.clone(),
                first_index,
            });
        }
        ty.shape = selection.shape;
        Ok(inspection)
    }

    /// A whole value that is on the device is shared, not copied.
    fn load_reference(&self, reference: &TensorReference) -> Result<Outcome> {
        let device_value =
            self.engine
                .find_device_value(self.state, reference.target, self.batch, self.replica);
        if let Some(array) = device_value {
            return Ok(Outcome::Computed(slice_array(array, &reference.slice)?));
        }
        let inspection = self.inspect_reference(reference)?;
        Ok(match inspection.tensor {
            Some(tensor) => Outcome::Computed(tensor.load_array()?),
            None => Outcome::Unavailable(format!(
                "{} has no value: {}",
                quote(&inspection.name),
                inspection.note
            )),
        })
    }
}

pub enum Outcome {
    Computed(Array),
    /// Names the tensor that has no value, and the reason.
    Unavailable(String),
}

impl Expression {
    /// Evaluates the batch of the latest step. A plain `NAME[SLICE]` is not read into memory, and
    /// has its latest value, which `set` changes, unless that step completed a batch.
    pub fn evaluate(
        &self,
        engine: &Engine,
        state: &State,
        replica: ReplicaId,
    ) -> Result<Inspection> {
        let mut scope = Scope::for_latest_step(engine, state, replica);
        if let Some(reference) = self.as_reference() {
            scope.batch = state
                .last_event
                .and_then(|event| find_completed_batch(engine, state, &event));
            let inspection = scope.inspect_reference(reference);
            return self.locate_result(&self.nodes[0], inspection);
        }
        let mut inspection = Inspection {
            target: None,
            slice: None,
            name: self.text.clone(),
            ty: None,
            tensor: None,
            note: String::new(),
        };
        match self.compute(scope)? {
            Outcome::Computed(array) => {
                inspection.ty = Some(array.ty.clone());
                inspection.tensor = Some(array.to_tensor());
                inspection.note = match &state.last_event {
                    Some(event) => event.describe_location(),
                    None => "at the start".into(),
                };
            }
            Outcome::Unavailable(reason) => inspection.note = reason,
        }
        Ok(inspection)
    }

    pub fn compute(&self, scope: Scope) -> Result<Outcome> {
        self.compute_subtree(self.nodes.len() - 1, scope)
    }

    pub(super) fn compute_subtree(&self, root_index: usize, scope: Scope) -> Result<Outcome> {
        let mut stack: Vec<Value> = Vec::new();
        for node in &self.nodes[self.nodes[root_index].first_index..=root_index] {
            let value = match &node.kind {
                NodeKind::Literal(number) => Ok(Value::from_number(*number)),
                NodeKind::Variable(variable) => {
                    let number = Scalar::Int(scope.read_variable(*variable).into());
                    Ok(Value::from_number(number))
                }
                NodeKind::Tensor(reference) => match scope.load_reference(reference) {
                    Ok(Outcome::Computed(array)) => Ok(Value::from_array(array)),
                    Ok(unavailable) => return Ok(unavailable),
                    Err(error) => Err(error),
                },
                NodeKind::Slice(slice) => {
                    slice_array(&pop_operand(&mut stack).array, slice).map(Value::from_array)
                }
                NodeKind::Unary(operator) => apply_unary(*operator, &pop_operand(&mut stack)),
                NodeKind::Binary(operator) => {
                    let right = pop_operand(&mut stack);
                    let left = pop_operand(&mut stack);
                    apply_binary(*operator, &left, &right)
                }
                NodeKind::Reduction { reduction, axis } => {
                    let operand = pop_operand(&mut stack);
                    apply_reduction(*reduction, &operand.array, *axis).map(Value::from_array)
                }
            };
            stack.push(self.locate_result(node, value)?);
        }
        Ok(Outcome::Computed(pop_operand(&mut stack).array))
    }

    /// Makes an error point at `node`.
    pub(super) fn locate_result<T>(&self, node: &Node, result: Result<T>) -> Result<T> {
        result.map_err(|error| locate_error(&self.text, node.error_offset, &error))
    }
}

pub(super) fn pop_operand<T>(stack: &mut Vec<T>) -> T {
    stack.pop().expect("a node follows its operands")
}

/// Returns the batch whose last step is `event`, which led to `state`. If the batches have no
/// steps, the last batch ends with its iteration.
pub fn find_completed_batch(engine: &Engine, state: &State, event: &Event) -> Option<usize> {
    let tasks = &engine.tasks;
    let batch = event.batch.unwrap_or(tasks.batch_count - 1);
    let batch_end = tasks.find_batch_end(event.cursor.iteration, batch);
    (event.cursor < batch_end && batch_end <= state.cursor).then_some(batch)
}
