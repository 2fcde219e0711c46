//! Evaluates an expression that must have one value: a condition, or a point of a history.

use super::evaluation::{Outcome, Scope, pop_operand};
use super::reductions::infer_reduced_shape;
use super::syntax::{Expression, Node, NodeKind};
use crate::base::error::{Result, ensure};
use crate::base::text::quote;
use crate::tensor::{Scalar, Selection, Shape};

/// The purpose of a scalar expression.
#[derive(Clone, Copy)]
pub enum ScalarUse {
    Condition,
    Series,
}

/// As in NumPy, every value but zero is true, NaN included.
pub fn is_true(value: Scalar) -> bool {
    value.to_f64() != 0.0
}

impl Expression {
    /// Checks slices, axes and the result's shape before the tensors have values. A shape that
    /// depends on data is checked by [`Self::compute_scalar`] instead.
    pub fn check_scalar(&self, scope: Scope, usage: ScalarUse) -> Result<()> {
        let mut stack = Vec::new();
        for node in &self.nodes {
            match self.locate_result(node, infer_shape(node, scope, &mut stack))? {
                Some(shape) => stack.push(shape),
                None => return Ok(()),
            }
        }
        self.require_one_value(&pop_operand(&mut stack), usage)
    }

    /// Returns `None` if a tensor has no value.
    pub fn compute_scalar(&self, scope: Scope, usage: ScalarUse) -> Result<Option<Scalar>> {
        let Outcome::Computed(array) = self.compute(scope)? else {
            return Ok(None);
        };
        self.require_one_value(&array.ty.shape, usage)?;
        Ok(Some(array.get_scalar(0)))
    }

    fn require_one_value(&self, shape: &Shape, usage: ScalarUse) -> Result<()> {
        let reductions = match usage {
            ScalarUse::Condition => "any(...) or all(...)",
            ScalarUse::Series => "mean(...), max(...) or norm(...)",
        };
        ensure!(
            shape.len() == 1,
            "{} is not a scalar: its shape is {shape}. Reduce it with {reductions}",
            quote(&self.text)
        );
        Ok(())
    }
}

/// Pops the shapes of the node's operands. Returns `None` for a tensor of unknown shape.
fn infer_shape(node: &Node, scope: Scope, stack: &mut Vec<Shape>) -> Result<Option<Shape>> {
    let shape = match &node.kind {
        NodeKind::Tensor(reference) => {
            return Ok(scope.inspect_reference(reference)?.ty.map(|ty| ty.shape));
        }
        NodeKind::Literal(_) | NodeKind::Variable(_) => Shape::default(),
        NodeKind::Slice(slice) => Selection::parse(slice, &pop_operand(stack))?.shape,
        NodeKind::Unary(_) => pop_operand(stack),
        NodeKind::Binary(_) => {
            let right = pop_operand(stack);
            pop_operand(stack).broadcast_with(&right)?
        }
        NodeKind::Reduction { axis, .. } => infer_reduced_shape(&pop_operand(stack), *axis)?,
    };
    Ok(Some(shape))
}
