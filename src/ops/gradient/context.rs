//! A gradient rule, and the forward op as the rule sees it.

use std::ops::Range;

use super::expr::{Expr, ExprArena};
use crate::base::error::Result;
use crate::base::ids::TensorId;
use crate::ir::op::Op;
use crate::ops::context::OpContext;
use crate::tensor::{Shape, TensorType};

/// The differentiable inputs of a variadic op.
pub const ALL_INPUTS: Range<usize> = 0..usize::MAX;

/// Returns a gradient for each differentiable input.
///
/// A gradient may have any float dtype, and any shape that broadcasts with its input.
pub type BuildGradients = for<'a> fn(&GradientContext<'a>) -> Result<Vec<Expr<'a>>>;

pub struct GradientRule {
    /// The indices of the differentiable inputs.
    pub inputs: Range<usize>,
    pub build: BuildGradients,
    /// If not, a gradient may flow only into the first output.
    pub reads_all_outputs: bool,
}

/// One forward op, and the gradients of its outputs.
pub struct GradientContext<'a> {
    pub forward: OpContext<'a>,
    pub op: &'a Op,
    pub output_types: &'a [TensorType],
    pub arena: &'a ExprArena,
    pub output_gradients: Vec<Option<TensorId>>,
}

impl<'a> GradientContext<'a> {
    pub fn get_input(&self, index: usize) -> Expr<'a> {
        self.arena
            .add_tensor(self.op.inputs.get(index).copied().flatten())
    }

    pub fn iter_inputs(&self) -> impl Iterator<Item = Expr<'a>> {
        (0..self.op.inputs.len()).map(|index| self.get_input(index))
    }

    /// Returns the first output.
    pub fn get_output(&self) -> Expr<'a> {
        self.arena.add_tensor(self.op.outputs[0])
    }

    /// Returns the gradient of the first output.
    pub fn get_output_gradient(&self) -> Expr<'a> {
        self.arena.add_tensor(self.output_gradients[0])
    }

    pub fn get_input_shape(&self, index: usize) -> Result<&'a Shape> {
        Ok(&self.forward.get_input_type(index)?.shape)
    }
}
