//! A tensor of a graph, with what is known of it before a run.

use super::model::ValueInfo;
use crate::tensor::{Array, Tensor, TensorType};

/// The source of a tensor's value.
#[derive(Clone)]
pub enum TensorOrigin {
    Input,
    /// The data is `None` if only a stream provides it.
    Initializer(Option<Tensor>),
    Constant(Tensor),
    Computed,
}

#[derive(Clone)]
pub struct TensorDef {
    pub name: String,
    pub origin: TensorOrigin,
    /// `None` if it depends on a dynamic dimension, on data, or on an op that cannot run.
    pub ty: Option<TensorType>,
    /// The value, if it is small and depends on no input.
    pub constant_value: Option<Array>,
    /// The type that the file declares.
    pub declared: Option<ValueInfo>,
}

impl TensorDef {
    /// Returns the values that the model stores.
    pub fn get_stored_data(&self) -> Option<&Tensor> {
        match &self.origin {
            TensorOrigin::Initializer(data) => data.as_ref(),
            TensorOrigin::Constant(data) => Some(data),
            TensorOrigin::Input | TensorOrigin::Computed => None,
        }
    }

    /// Whether this is an initializer or a constant, which is the same for every batch.
    pub fn is_persistent(&self) -> bool {
        matches!(
            self.origin,
            TensorOrigin::Initializer(_) | TensorOrigin::Constant(_)
        )
    }

    /// Whether this is a float initializer.
    pub fn is_weight(&self) -> bool {
        matches!(self.origin, TensorOrigin::Initializer(_))
            && self.ty.as_ref().is_some_and(|ty| ty.dtype.is_float())
    }

    /// Formats the inferred type, or else the declared one.
    pub fn format_type(&self) -> String {
        match (&self.ty, &self.declared) {
            (Some(ty), _) => ty.to_string(),
            (None, Some(declared)) => declared.to_string(),
            (None, None) => "?".into(),
        }
    }
}
