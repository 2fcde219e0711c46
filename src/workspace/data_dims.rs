//! Infers the sizes of a model's dynamic dimensions from the data for its inputs.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::error::{Error, Result, invalid};
use crate::base::ids::EntryId;
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::formats::{NamedTensor, Role};
use crate::ir::model::{Dim, Model, ValueInfo};
use crate::tensor::Shape;

/// A dynamic axis of an input whose size `--dim` does not give.
struct DynamicAxis<'a> {
    input: &'a ValueInfo,
    axis: usize,
    /// The dimension's name, or `INPUT:AXIS` if it has none.
    dim_name: String,
}

struct InferredSize {
    size: usize,
    entry_id: EntryId,
}

/// Returns `given_sizes`, extended by the size of every other dynamic dimension of an input.
pub(super) fn infer_dims(
    model: &Model,
    bundle: &Bundle,
    given_sizes: &BTreeMap<String, usize>,
) -> Result<BTreeMap<String, usize>> {
    let dynamic_axes = list_dynamic_axes(model, given_sizes);
    let entries_by_name = index_input_data(bundle);
    let mut inferred_sizes = BTreeMap::new();
    for dynamic in &dynamic_axes {
        let Some(&entry_id) = entries_by_name.get(dynamic.input.name.as_str()) else {
            continue;
        };
        let Some(shape) = find_input_shape(dynamic.input, &bundle.entries[entry_id].data) else {
            continue;
        };
        let size = shape[dynamic.axis];
        let first = inferred_sizes
            .entry(&dynamic.dim_name)
            .or_insert(InferredSize { size, entry_id });
        if first.size != size {
            return Err(invalid!(
                "the data gives the dynamic dimension {} two sizes: {} by {}, and {size} by {}. \
                 Make them equal, or if they are independent, add --dim {}",
                quote(&dynamic.dim_name),
                first.size,
                describe_entry(bundle, first.entry_id),
                describe_entry(bundle, entry_id),
                text::quote_for_shell(&format!("{}:{}={size}", dynamic.input.name, dynamic.axis))
            ));
        }
    }

    let mut sizes = given_sizes.clone();
    for dynamic in &dynamic_axes {
        let Some(inferred) = inferred_sizes.get(&dynamic.dim_name) else {
            return Err(create_unknown_size_error(dynamic, bundle, &entries_by_name));
        };
        sizes.insert(dynamic.dim_name.clone(), inferred.size);
    }
    Ok(sizes)
}

fn list_dynamic_axes<'a>(
    model: &'a Model,
    given_sizes: &BTreeMap<String, usize>,
) -> Vec<DynamicAxis<'a>> {
    let initializers = model.graph.initializers.iter();
    let initializer_names: HashSet<&String> = initializers.map(|tensor| &tensor.name).collect();
    let mut dynamic_axes = Vec::new();
    for input in &model.graph.inputs {
        if initializer_names.contains(&input.name) {
            continue;
        }
        for (axis, dim) in input.dims.iter().flatten().enumerate() {
            let Dim::Named(name) = dim else { continue };
            let axis_name = format!("{}:{axis}", input.name);
            if given_sizes.contains_key(name) || given_sizes.contains_key(&axis_name) {
                continue;
            }
            let dim_name = if name.is_empty() {
                axis_name
            } else {
                name.clone()
            };
            dynamic_axes.push(DynamicAxis {
                input,
                axis,
                dim_name,
            });
        }
    }
    dynamic_axes
}

/// Returns, by name, the entry that an infeed would read: that of the last path.
fn index_input_data(bundle: &Bundle) -> HashMap<&str, EntryId> {
    let mut entries_by_name = HashMap::new();
    for (entry_id, entry) in bundle.entries.iter_enumerated() {
        let file = &bundle.files[entry.file];
        let can_supply = file.is_non_container() || entry.data.role.can_supply(Role::Infeed);
        if can_supply && !file.has_model {
            entries_by_name.insert(entry.data.name.as_str(), entry_id);
        }
    }
    entries_by_name
}

/// Returns the shape of one batch of `data`, or `None` if it does not fit `input`. Data with one
/// more axis than `input` is a feed.
fn find_input_shape(input: &ValueInfo, data: &NamedTensor) -> Option<Shape> {
    let data_shape = &data.tensor.shape;
    let shape = if data.is_feed || data_shape.rank() > input.dims.as_ref()?.len() {
        data_shape.without_first_axis()
    } else {
        data_shape.clone()
    };
    input.accepts_shape(&shape).then_some(shape)
}

fn describe_entry(bundle: &Bundle, entry_id: EntryId) -> String {
    let data = &bundle.entries[entry_id].data;
    let file = bundle.get_entry_file(entry_id).format_label();
    format!("{} in {file} ({})", quote(&data.name), data.format_type())
}

fn create_unknown_size_error(
    dynamic: &DynamicAxis,
    bundle: &Bundle,
    entries_by_name: &HashMap<&str, EntryId>,
) -> Error {
    let input = dynamic.input;
    let subject = format!(
        "the size of the dynamic dimension {} of the input {} ({input}) is unknown",
        quote(&dynamic.dim_name),
        quote(&input.name)
    );
    if let Some(&entry_id) = entries_by_name.get(input.name.as_str()) {
        return invalid!(
            "{subject}: {} has neither that shape, nor that shape after a leading axis of feed \
             elements",
            describe_entry(bundle, entry_id)
        );
    }
    let mut names: Vec<&str> = entries_by_name.keys().copied().collect();
    names.sort_unstable();
    let available_names = if names.is_empty() {
        "none".into()
    } else {
        text::join_abbreviated(names.into_iter().map(quote), 3)
    };
    invalid!(
        "{subject}: no tensor has the input's name (the data has {available_names}). \
         Name data for it, or add --dim {}",
        text::quote_for_shell(&format!("{}=N", dynamic.dim_name))
    )
}
