//! A reference that is a file of values, which another framework or the hardware computed.

use std::collections::HashMap;

use crate::base::error::{Context, Result};
use crate::base::text::quote;
use crate::bundle::names::strip_output_suffix;
use crate::formats::NamedTensor;
use crate::tensor::{Array, Shape};

pub struct TensorDump {
    pub tensors: Vec<NamedTensor>,
    indices_by_name: HashMap<String, usize>,
}

impl TensorDump {
    /// Of two tensors with one name, the later is used.
    pub fn new(tensors: Vec<NamedTensor>) -> Self {
        let mut indices_by_name = HashMap::new();
        for (index, tensor) in tensors.iter().enumerate() {
            indices_by_name.insert(strip_output_suffix(&tensor.name).into(), index);
        }
        Self {
            tensors,
            indices_by_name,
        }
    }

    pub fn find_tensor(&self, name: &str) -> Option<usize> {
        self.indices_by_name.get(strip_output_suffix(name)).copied()
    }

    /// Returns the values for one feed element, or `None` if the tensor does not have as many. A
    /// tensor that has a leading axis besides `shape` has one entry per element.
    pub fn load_element(
        &self,
        index: usize,
        element: usize,
        shape: &Shape,
    ) -> Result<Option<Array>> {
        let data = &self.tensors[index];
        let mut tensor = data.tensor.clone();
        if data.is_feed || tensor.shape.get(1..) == Some(&shape[..]) {
            if element >= tensor.shape[0] {
                return Ok(None);
            }
            tensor = tensor.index_first_axis(element);
        } else if element > 0 {
            return Ok(None);
        }
        // Frameworks differ in whether they keep axes of length 1.
        let is_long = |length: &&usize| **length != 1;
        if tensor
            .shape
            .iter()
            .filter(is_long)
            .eq(shape.iter().filter(is_long))
        {
            tensor = tensor.view_range(0, shape.clone());
        }
        let array = tensor.load_array().with_context(|| quote(&data.name))?;
        Ok(Some(array))
    }
}
