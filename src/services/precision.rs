//! Converts a model to F16 for writing, and reports what the conversion could not represent.

use half::f16;
use rayon::prelude::*;

use crate::base::error::{Context, Result};
use crate::base::progress::Progress;
use crate::base::text::{self, quote};
use crate::compiler::precision::{F16Options, convert_to_f16};
use crate::ir::model::Model;
use crate::tensor::Tensor;

const MAX_LISTED_NAMES: usize = 5;

pub struct ConvertedModel {
    pub model: Model,
    pub notes: Vec<String>,
}

/// Returns `model` unchanged if there are no `options`.
pub fn apply_precision(model: Model, options: Option<&F16Options>) -> Result<ConvertedModel> {
    let mut notes = Vec::new();
    let Some(options) = options else {
        return Ok(ConvertedModel { model, notes });
    };
    let conversion = convert_to_f16(&model, options)?;
    let cast_count = text::format_count(conversion.cast_names.len(), "Cast");
    notes.push(format!("converted to F16, with {cast_count}"));
    if !conversion.unconverted_ops.is_empty() {
        let names = conversion.unconverted_ops.iter().map(|name| quote(name));
        notes.push(format!(
            "these ops are unchanged, because they have no F16 form or their types are unknown: {}",
            text::join_abbreviated(names, MAX_LISTED_NAMES)
        ));
    }
    let overflows: Vec<Option<String>> = conversion
        .rounded_tensors
        .par_iter()
        .map(|tensor| {
            let overflows =
                has_f16_overflow(&tensor.original).with_context(|| quote(&tensor.name))?;
            Ok(overflows.then(|| quote(&tensor.name)))
        })
        .collect::<Result<_>>()?;
    if overflows.iter().any(Option::is_some) {
        notes.push(format!(
            "values of {} exceed the range of F16, and became infinite. \
             `ipuscope compare MODEL --precision f16 --suggest` finds the ops to keep in F32",
            text::join_abbreviated(overflows.into_iter().flatten(), MAX_LISTED_NAMES)
        ));
    }
    Ok(ConvertedModel {
        model: conversion.model,
        notes,
    })
}

fn has_f16_overflow(tensor: &Tensor) -> Result<bool> {
    let stats = tensor.compute_range_stats(&Progress::default())?;
    Ok(f16::from_f64(stats.get_max_magnitude()).is_infinite())
}
