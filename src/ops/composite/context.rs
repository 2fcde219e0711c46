//! The function that builds a composite op's body, and the node as that function sees it.

use crate::base::error::Result;
use crate::base::ids::TensorId;
use crate::ir::model::Attribute;
use crate::ops::context::OpContext;
use crate::ops::gradient::expr::{Expr, ExprArena};

/// Returns an expression for each output. Only those that the node names are computed.
pub type BuildBody = for<'a> fn(&BodyContext<'a>) -> Result<Vec<Expr<'a>>>;

/// A node of a composite op.
pub struct BodyContext<'a> {
    /// The attributes and the input types. Only the op's `constant_inputs` have values.
    pub op: OpContext<'a>,
    pub arena: &'a ExprArena,
    pub(super) inputs: &'a [Option<TensorId>],
}

impl<'a> BodyContext<'a> {
    /// An input that the node omits is also omitted from the op that it is passed to.
    pub fn get_input(&self, index: usize) -> Expr<'a> {
        self.arena
            .add_tensor(self.inputs.get(index).copied().flatten())
    }

    pub fn get_optional_input(&self, index: usize) -> Option<Expr<'a>> {
        self.op.get_optional_type(index)?;
        Some(self.get_input(index))
    }

    /// Returns `value` plus input `index`, if that is present.
    pub fn add_optional_input(&self, value: Expr<'a>, index: usize) -> Expr<'a> {
        let term = self.get_optional_input(index);
        term.map_or(value, |term| value + term)
    }

    /// Returns those of the attributes `names` that the node has, to pass them to an inner op.
    pub fn copy_attributes<'n>(&self, names: &[&'n str]) -> Vec<(&'n str, Attribute)> {
        let mut attributes = Vec::new();
        for &name in names {
            if let Some(value) = self.op.node.find_attribute(name) {
                attributes.push((name, value.clone()));
            }
        }
        attributes
    }
}
