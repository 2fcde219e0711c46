//! Checked access to a node's attributes, and to the types and constant values of its inputs.

use super::kernel::Operand;
use super::preparation::KernelFactory;
use super::shapes::normalize_axis;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::text::quote;
use crate::ir::model::{Attribute, GraphDef, Node};
use crate::tensor::{Array, Dtype, Shape, TensorType};

/// A string attribute and its supported values, the default first.
pub struct Choice {
    pub attribute: &'static str,
    pub values: &'static [&'static str],
}

impl Choice {
    pub const fn new(attribute: &'static str, values: &'static [&'static str]) -> Self {
        Self { attribute, values }
    }
}

/// A node, with what is known of its inputs.
pub struct OpContext<'a> {
    pub node: &'a Node,
    pub opset: i64,
    /// The node's inputs, then the tensors that its subgraphs capture. An omitted input is `None`.
    pub operands: &'a [Option<Operand<'a>>],
    pub choices: &'static [Choice],
    /// Prepares the ops of subgraphs.
    pub factory: &'static dyn KernelFactory,
}

/// Attributes. A missing attribute is `None`, and one of another kind is an error.
impl<'a> OpContext<'a> {
    fn get_attribute<T>(
        &self,
        name: &str,
        expected_kind: &str,
        extract: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(attribute) = self.node.find_attribute(name) else {
            return Ok(None);
        };
        let value = extract(attribute);
        ensure!(
            value.is_some(),
            "the attribute {name} must be {expected_kind}"
        );
        Ok(value)
    }

    pub fn get_int(&self, name: &str) -> Result<Option<i64>> {
        self.get_attribute(name, "an integer", |attribute| match attribute {
            Attribute::Int(value) => Some(*value),
            _ => None,
        })
    }

    pub fn get_float(&self, name: &str) -> Result<Option<f64>> {
        self.get_attribute(name, "a float", |attribute| match attribute {
            Attribute::Float(value) => Some(f64::from(*value)),
            _ => None,
        })
    }

    pub fn get_string(&self, name: &str) -> Result<Option<&'a str>> {
        self.get_attribute(name, "a string", |attribute| match attribute {
            Attribute::Text(value) => Some(value.as_str()),
            _ => None,
        })
    }

    pub fn get_ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        self.get_attribute(name, "a list of integers", |attribute| match attribute {
            Attribute::Ints(values) => Some(values.as_slice()),
            _ => None,
        })
    }

    pub fn get_floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        self.get_attribute(name, "a list of floats", |attribute| match attribute {
            Attribute::Floats(values) => Some(values.as_slice()),
            _ => None,
        })
    }

    pub fn get_strings(&self, name: &str) -> Result<Option<&'a [String]>> {
        self.get_attribute(name, "a list of strings", |attribute| match attribute {
            Attribute::Texts(values) => Some(values.as_slice()),
            _ => None,
        })
    }

    pub fn get_graph(&self, name: &str) -> Result<Option<&'a GraphDef>> {
        self.get_attribute(name, "a graph", |attribute| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    pub fn get_bool_or(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.get_int(name)?.map_or(default, |value| value != 0))
    }

    /// `default` is an `f32`, so that it rounds as a value from a file does.
    pub fn get_float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.get_float(name)?.unwrap_or(default.into()))
    }

    /// Returns an integer attribute that must be at least 1. Without a `default` it is required.
    pub fn get_positive_int(&self, name: &str, default: Option<usize>) -> Result<usize> {
        let value = self.get_int(name)?.map(|value| value.max(0) as usize);
        match value.or(default) {
            Some(value @ 1..) => Ok(value),
            _ => Err(invalid!("the attribute {name} must be at least 1")),
        }
    }

    pub fn get_dtype(&self, name: &str) -> Result<Option<Dtype>> {
        let Some(code) = self.get_int(name)? else {
            return Ok(None);
        };
        match crate::ir::model::decode_element_type(code) {
            Some(dtype) => Ok(Some(dtype)),
            None => Err(unsupported!("ONNX element type {code} is not supported")),
        }
    }

    /// Returns the attribute `axis`, as an axis of the first input.
    pub fn get_axis(&self, default: i64) -> Result<usize> {
        let axis = self.get_int("axis")?.unwrap_or(default);
        normalize_axis(axis, self.get_input_type(0)?.shape.rank())
    }

    /// Returns a string attribute that the op's definition declares as a [`Choice`].
    pub fn get_choice(&self, name: &str) -> Result<&'static str> {
        let choice = self.choices.iter().find(|choice| choice.attribute == name);
        let supported_values = choice.map_or(&[][..], |choice| choice.values);
        let requested = self.get_string(name)?.unwrap_or_default();
        let found = supported_values
            .iter()
            .find(|&&value| requested.is_empty() || value == requested);
        found
            .copied()
            .ok_or_else(|| unsupported!("{name} {} is not supported", quote(requested)))
    }
}

/// Input types.
impl<'a> OpContext<'a> {
    pub fn get_optional_type(&self, index: usize) -> Option<&'a TensorType> {
        Some(self.operands.get(index)?.as_ref()?.ty)
    }

    pub fn get_input_type(&self, index: usize) -> Result<&'a TensorType> {
        self.get_optional_type(index)
            .ok_or_else(|| invalid!("input {index} is missing"))
    }

    pub fn get_float_type(&self, index: usize) -> Result<&'a TensorType> {
        let ty = self.get_input_type(index)?;
        ensure!(
            ty.dtype.is_float(),
            "input {index} must have a float dtype, not {}",
            ty.dtype
        );
        Ok(ty)
    }

    pub fn get_integer_type(&self, index: usize) -> Result<&'a TensorType> {
        let ty = self.get_input_type(index)?;
        ensure!(
            !ty.dtype.is_float(),
            "input {index} must have an integer dtype, not {}",
            ty.dtype
        );
        Ok(ty)
    }

    /// Returns the dtype that the inputs at `indices` share, as far as they are present.
    pub fn get_common_dtype(&self, indices: impl IntoIterator<Item = usize>) -> Result<Dtype> {
        let mut types = indices
            .into_iter()
            .filter_map(|index| self.get_optional_type(index));
        let dtype = types
            .next()
            .ok_or_else(|| invalid!("the inputs are missing"))?
            .dtype;
        for ty in types {
            ensure!(ty.dtype == dtype, "the inputs mix {dtype} and {}", ty.dtype);
        }
        Ok(dtype)
    }

    /// Checks the shape of input `index`, if it is present.
    pub fn check_shape(&self, index: usize, expected: &[usize]) -> Result<()> {
        if let Some(ty) = self.get_optional_type(index) {
            ensure!(
                *ty.shape == *expected,
                "input {index} must have the shape {expected:?}, not {}",
                ty.shape
            );
        }
        Ok(())
    }

    /// Checks that input `index`, if it is present, has one element.
    pub fn check_scalar(&self, index: usize) -> Result<()> {
        if let Some(ty) = self.get_optional_type(index) {
            ensure!(
                ty.shape.len() == 1,
                "input {index} must have one element, not the shape {}",
                ty.shape
            );
        }
        Ok(())
    }

    /// Checks that input `index`, if it is present, broadcasts to `shape`.
    pub fn check_broadcast(&self, index: usize, shape: &Shape) -> Result<()> {
        if let Some(ty) = self.get_optional_type(index) {
            ensure!(
                shape.broadcast_with(&ty.shape)? == *shape,
                "input {index} of shape {} does not broadcast to {shape}",
                ty.shape
            );
        }
        Ok(())
    }
}

/// Input values.
impl<'a> OpContext<'a> {
    /// Returns the value of input `index`, if it happens to be known.
    pub fn get_known_value(&self, index: usize) -> Option<&'a Array> {
        self.operands.get(index)?.as_ref()?.value
    }

    /// Returns the value of an input that the op's definition lists in `constant_inputs`.
    pub fn get_constant(&self, index: usize) -> Result<&'a Array> {
        self.get_input_type(index)?;
        self.get_known_value(index)
            .ok_or_else(|| invalid!("input {index} has no value before the run"))
    }

    pub fn get_constant_ints(&self, index: usize) -> Result<&'a [i64]> {
        self.get_integer_type(index)?;
        Ok(self.get_constant(index)?.values())
    }

    pub fn get_constant_scalar(&self, index: usize) -> Result<f64> {
        self.check_scalar(index)?;
        Ok(self.get_constant(index)?.to_f64()[0])
    }

    /// Returns a list that older opsets give as the attribute `name`, and newer ones as input
    /// `index`.
    pub fn get_ints_or_input(&self, name: &str, index: usize) -> Result<Option<&'a [i64]>> {
        match self.get_optional_type(index) {
            Some(_) => self.get_constant_ints(index).map(Some),
            None => self.get_ints(name),
        }
    }
}

/// Turns the absence of the attribute `name` into an error.
pub fn require_attribute<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| invalid!("missing required attribute {name}"))
}
