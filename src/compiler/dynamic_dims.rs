//! Gives a model's dynamic dimensions their sizes.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::error::{Result, invalid};
use crate::base::text::{self, quote};
use crate::ir::graph::Graph;
use crate::ir::model::{Dim, Model};
use crate::ir::tensor_def::TensorOrigin;

/// Builds the graph of `model`. `sizes` has dynamic dimensions by name, or as `TENSOR:AXIS`.
pub fn build_graph(model: &Model, sizes: &BTreeMap<String, usize>) -> Result<Graph> {
    let mut graph = Graph::from_model(model)?;
    let mut known_names = BTreeSet::new();
    for tensor in &mut graph.tensors {
        let Some(declared) = &mut tensor.declared else {
            continue;
        };
        for (axis, dim) in declared.dims.iter_mut().flatten().enumerate() {
            let Dim::Named(name) = dim else { continue };
            let names = [format!("{}:{axis}", declared.name), name.clone()];
            if let Some(&size) = names.iter().find_map(|name| sizes.get(name)) {
                *dim = Dim::Fixed(size);
            }
            known_names.extend(names);
        }
        if matches!(tensor.origin, TensorOrigin::Input) {
            tensor.ty = declared.to_static_type();
        }
    }
    if let Some(unknown) = sizes.keys().find(|name| !known_names.contains(*name)) {
        let candidates = known_names
            .iter()
            .map(String::as_str)
            .filter(|name| !name.is_empty());
        let suggestion = text::format_suggestion(unknown, candidates);
        return Err(invalid!(
            "the model has no dynamic dimension {}.{suggestion}",
            quote(unknown)
        ));
    }
    Ok(graph)
}
