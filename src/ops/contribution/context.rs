//! What a contributor rule knows: one output element of an op that has run, and the op's inputs.

use super::contributor::Contributor;
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::tensor::{Array, CoordinateIter, Shape, compute_row_major_strides};

/// Returns the input element that best explains the output element, or `None` if it depends on no
/// input element. Fails if the dependence cannot be mapped exactly.
pub type ContributorRule = fn(&ElementContext) -> Result<Option<Contributor>>;

pub struct ElementContext<'a> {
    /// Every operand has a value.
    pub op: OpContext<'a>,
    pub output_index: usize,
    pub output: &'a Array,
    /// The flat index in `output`.
    pub element_index: usize,
}

impl<'a> ElementContext<'a> {
    /// Returns an input that the op's kernel requires.
    pub fn get_input(&self, input_index: usize) -> &'a Array {
        self.op
            .get_known_value(input_index)
            .expect("an op that has run had its required inputs")
    }

    pub fn get_input_shape(&self, input_index: usize) -> &Shape {
        &self.get_input(input_index).ty.shape
    }

    pub fn get_output_value(&self) -> f64 {
        self.output.get_scalar(self.element_index).to_f64()
    }

    pub fn get_output_coordinates(&self) -> Vec<usize> {
        self.output.ty.shape.compute_coordinates(self.element_index)
    }

    pub fn get_element(&self, input_index: usize, element_index: usize) -> Contributor {
        Contributor::new(input_index, self.get_input(input_index), element_index)
    }

    /// Returns the element that is broadcast to the output element, if the input is present.
    pub fn find_broadcast_element(&self, input_index: usize) -> Option<Contributor> {
        let input_shape = &self.op.get_optional_type(input_index)?.shape;
        let index = input_shape.find_broadcast_source(&self.output.ty.shape, self.element_index);
        Some(self.get_element(input_index, index))
    }

    pub fn iter_broadcast_elements(&self) -> impl Iterator<Item = Contributor> {
        (0..self.op.operands.len()).filter_map(|index| self.find_broadcast_element(index))
    }

    /// Iterates over the elements of the first input that reduce to the flat `group_index` of
    /// `reduced_shape`, which is the input's shape with length 1 on the reduced axes.
    pub fn iter_group(
        &self,
        reduced_shape: &Shape,
        group_index: usize,
    ) -> impl Iterator<Item = Contributor> + use<'a> {
        let input = self.get_input(0);
        let shape = &input.ty.shape;
        let first_index = shape.compute_flat_index(&reduced_shape.compute_coordinates(group_index));
        let strides = compute_row_major_strides(shape);
        let mut group_dims = Vec::new();
        for (&length, &reduced_length) in shape.iter().zip(reduced_shape.iter()) {
            group_dims.push(if length == reduced_length { 1 } else { length });
        }
        (0..group_dims.iter().product()).map(move |position| {
            let offset = CoordinateIter::new(&group_dims, position).compute_offset(&strides);
            Contributor::new(0, input, first_index + offset as usize)
        })
    }

    /// As [`Self::iter_group`], for the group that contains the output element's coordinates.
    pub fn iter_enclosing_group(
        &self,
        reduced_shape: &Shape,
    ) -> impl Iterator<Item = Contributor> + use<'a> {
        let group_index =
            reduced_shape.find_broadcast_source(&self.output.ty.shape, self.element_index);
        self.iter_group(reduced_shape, group_index)
    }
}
