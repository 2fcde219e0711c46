//! Validates the caller's data, and converts it to feeds of batches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::batch_layout::BatchLayout;
use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::TensorId;
use crate::base::text::{self, quote};
use crate::compiler::passes::optimizer_state::is_optimizer_tensor_name;
use crate::compiler::plan::Plan;
use crate::formats::NamedTensor;
use crate::ir::graph::Graph;
use crate::ir::tensor_def::{TensorDef, TensorOrigin};
use crate::tensor::{Dtype, Shape, Tensor, TensorType};

/// The data for a model's inputs and initializers, by name.
pub type Inputs<'a> = HashMap<&'a str, Tensor>;

/// Gives the graph's inputs the types of their data, and replaces the initializers that have data.
pub fn apply_inputs(graph: &mut Graph, inputs: &Inputs, layout: BatchLayout) -> Result<()> {
    for tensor_id in graph.tensor_ids() {
        let tensor = &mut graph[tensor_id];
        let Some(data) = inputs.get(tensor.name.as_str()) else {
            continue;
        };
        if matches!(tensor.origin, TensorOrigin::Input) {
            let feed = convert_to_feed(tensor, data, layout)?;
            tensor.ty = Some(TensorType::new(feed.dtype, feed.shape.without_first_axis()));
        } else {
            replace_initializer(tensor, data)?;
        }
    }
    Ok(())
}

/// Does nothing unless `tensor` is an initializer.
fn replace_initializer(tensor: &mut TensorDef, data: &Tensor) -> Result<()> {
    if matches!(tensor.origin, TensorOrigin::Initializer(_)) && tensor.ty.is_some() {
        tensor.origin = TensorOrigin::Initializer(Some(convert_initializer_data(tensor, data)?));
        tensor.constant_value = None;
    }
    Ok(())
}

/// Converts `data` to the dtype of the initializer `tensor`. Fails if their shapes differ.
pub fn convert_initializer_data(tensor: &TensorDef, data: &Tensor) -> Result<Tensor> {
    let Some(ty) = &tensor.ty else {
        return Ok(data.clone());
    };
    ensure!(
        data.shape == ty.shape,
        "the initializer {} is {ty}, but its data is {}",
        quote(&tensor.name),
        data.get_type()
    );
    Ok(data.convert_to(ty.dtype, true))
}

/// Lists the initializers whose values may change without a new plan: the trained weights and the
/// optimizer's tensors.
pub fn list_variables(plan: &Plan) -> BTreeSet<TensorId> {
    let mut tensor_ids: BTreeSet<TensorId> = plan.iter_updated_weights().collect();
    for (tensor_id, tensor) in plan.graph.tensors.iter_enumerated() {
        let is_initializer = matches!(tensor.origin, TensorOrigin::Initializer(_));
        if is_initializer && is_optimizer_tensor_name(&tensor.name) {
            tensor_ids.insert(tensor_id);
        }
    }
    tensor_ids
}

/// The properties of a run's inputs on which its plan depends.
#[derive(Default)]
pub struct InputSignature {
    /// The type of the data for each name that is not a variable.
    types: BTreeMap<String, TensorType>,
    /// The data for initializers, from which shapes may be inferred.
    constants: BTreeMap<String, Tensor>,
}

impl InputSignature {
    pub fn new(plan: &Plan, inputs: &Inputs) -> Self {
        let variable_ids = list_variables(plan);
        let mut signature = Self::default();
        for (&name, data) in inputs {
            let tensor_id = plan.graph.find_tensor(name);
            if tensor_id.is_some_and(|id| variable_ids.contains(&id)) {
                continue;
            }
            signature.types.insert(name.into(), data.get_type());
            if tensor_id.is_some_and(|id| plan.graph[id].is_persistent()) {
                signature.constants.insert(name.into(), data.clone());
            }
        }
        signature
    }

    /// Data that cannot be read is identical to no other.
    pub fn is_identical(&self, other: &Self) -> bool {
        let mut pairs = self.constants.values().zip(other.constants.values());
        self.types == other.types
            && pairs.all(
                |(left, right)| match (left.load_array(), right.load_array()) {
                    (Ok(left), Ok(right)) => left.is_identical(&right),
                    _ => false,
                },
            )
    }
}

fn accepts_data(tensor: &TensorDef) -> bool {
    matches!(
        tensor.origin,
        TensorOrigin::Input | TensorOrigin::Initializer(_)
    )
}

/// Fails if a name in `inputs` is neither an input nor an initializer of the model.
pub fn validate_input_names(graph: &Graph, inputs: &Inputs) -> Result<()> {
    let mut unknown_names = Vec::new();
    for &name in inputs.keys() {
        let tensor_id = graph.find_tensor(name);
        if !tensor_id.is_some_and(|tensor_id| accepts_data(&graph[tensor_id])) {
            unknown_names.push(name);
        }
    }
    unknown_names.sort_unstable();
    let Some(first_name) = unknown_names.first() else {
        return Ok(());
    };
    let known_tensors = graph.tensors.iter().filter(|tensor| accepts_data(tensor));
    Err(invalid!(
        "the model has no input or initializer named {}.{}",
        text::join_abbreviated(unknown_names.iter().map(|name| quote(name)), 5),
        text::format_suggestion(first_name, known_tensors.map(|tensor| tensor.name.as_str()))
    ))
}

/// Returns a feed for each input of `graph`, in order.
pub fn create_feeds(
    graph: &Graph,
    inputs: &Inputs,
    layout: BatchLayout,
) -> Result<Vec<NamedTensor>> {
    let mut feeds = Vec::new();
    for &tensor_id in &graph.inputs {
        let input = &graph[tensor_id];
        let Some(data) = inputs.get(input.name.as_str()) else {
            return Err(invalid!(
                "no data was given for the input {} ({})",
                quote(&input.name),
                input.format_type()
            ));
        };
        feeds.push(NamedTensor::new(
            &input.name,
            convert_to_feed(input, data, layout)?,
        ));
    }
    Ok(feeds)
}

/// Converts `data` to the dtype of `input`, with a single leading axis for all batches.
fn convert_to_feed(input: &TensorDef, data: &Tensor, layout: BatchLayout) -> Result<Tensor> {
    let leading_dims = layout.get_leading_dims();
    let Some(batch_shape) = find_batch_shape(input, &data.shape, &leading_dims) else {
        let mut expected = input.format_type();
        if !leading_dims.is_empty() {
            expected.push_str(&format!(" under the leading axes {leading_dims:?}"));
        }
        return Err(invalid!(
            "the input {} takes {expected}, but its data is {}",
            quote(&input.name),
            data.get_type()
        ));
    };
    let dtype = find_dtype(input).unwrap_or(data.dtype);
    let feed_shape = batch_shape.prepend_axis(layout.count_elements())?;
    Ok(data.convert_to(dtype, true).view_range(0, feed_shape))
}

/// Strips `leading_dims`, which may follow an extra axis of size 1, to leave a shape for `input`.
fn find_batch_shape(
    input: &TensorDef,
    data_dims: &[usize],
    leading_dims: &[usize],
) -> Option<Shape> {
    let padded_leading_dims = [&[1], leading_dims].concat();
    for prefix in [leading_dims, &padded_leading_dims] {
        if let Some(batch_dims) = data_dims.strip_prefix(prefix)
            && accepts_dims(input, batch_dims)
        {
            return Some(Shape::new_unchecked(batch_dims));
        }
    }
    None
}

fn accepts_dims(input: &TensorDef, dims: &[usize]) -> bool {
    match (&input.ty, &input.declared) {
        (Some(ty), _) => *ty.shape == *dims,
        (None, Some(declared)) => declared.accepts_shape(&Shape::new_unchecked(dims)),
        (None, None) => true,
    }
}

fn find_dtype(input: &TensorDef) -> Option<Dtype> {
    match &input.ty {
        Some(ty) => Some(ty.dtype),
        None => input.declared.as_ref()?.dtype,
    }
}
