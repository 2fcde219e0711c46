//! An output of a Loop's or a Scan's body, whose values are stacked over the iterations.

use super::subgraph::Subgraph;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::quote;
use crate::ir::model::{Dim, ValueInfo};
use crate::ops::context::{OpContext, require_attribute};
use crate::ops::primitives::axis_blocks::{insert_axis, stack_arrays};
use crate::ops::shapes::{create_tensor_type, normalize_axis};
use crate::tensor::{Array, TensorType};

pub struct ScanOutput {
    inferred_type: Option<TensorType>,
    declared: ValueInfo,
}

/// Returns the outputs of `body` that follow its `state_count` carried values.
pub fn list_scan_outputs(
    context: &OpContext,
    body: &Subgraph,
    state_count: usize,
) -> Result<Vec<ScanOutput>> {
    let definition = require_attribute(context.get_graph("body")?, "body")?;
    ensure!(
        definition.outputs.len() >= state_count,
        "the body must return at least {state_count} values for the next iteration"
    );
    let body_outputs = body.get_output_types().into_iter().zip(&definition.outputs);
    let mut scan_outputs = Vec::new();
    for (inferred_type, declared) in body_outputs.skip(state_count) {
        scan_outputs.push(ScanOutput {
            inferred_type,
            declared: declared.clone(),
        });
    }
    Ok(scan_outputs)
}

impl ScanOutput {
    /// Returns the type of `element_count` elements that are stacked along `axis`, if it is known.
    pub fn infer_stacked_type(
        &self,
        element_count: usize,
        axis: i64,
    ) -> Result<Option<TensorType>> {
        let Some(element_type) = &self.inferred_type else {
            return Ok(None);
        };
        let axis = normalize_axis(axis, element_type.shape.rank() + 1)?;
        insert_axis(element_type, axis, element_count).map(Some)
    }

    pub fn stack_elements(&self, elements: &[Array], axis: i64) -> Result<Array> {
        let first_type = elements.first().map(Array::ty);
        let element_type = match first_type.or(self.inferred_type.as_ref()) {
            Some(ty) => ty.clone(),
            None => self.get_declared_type()?,
        };
        let axis = normalize_axis(axis, element_type.shape.rank() + 1)?;
        stack_arrays(elements, &element_type, axis)
            .with_context(|| format!("the scan output {}", quote(&self.declared.name)))
    }

    /// The element type after 0 iterations. As in onnxruntime, a dynamic dimension is 0.
    fn get_declared_type(&self) -> Result<TensorType> {
        let Some(dtype) = self.declared.dtype else {
            return Err(invalid!(
                "the loop ran 0 iterations, and its body declares no dtype for the scan output {}",
                quote(&self.declared.name)
            ));
        };
        let mut dims = Vec::new();
        for dim in self.declared.dims.iter().flatten() {
            dims.push(match dim {
                Dim::Fixed(length) => *length,
                Dim::Named(_) => 0,
            });
        }
        create_tensor_type(dtype, &dims)
    }
}
