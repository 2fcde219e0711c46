//! Finds the names in an expression. A name may contain spaces, operators and brackets.

use crate::base::error::{Result, invalid};
use crate::base::text::quote;
use crate::engine::Engine;
use crate::engine::inspect::InspectionTarget;

pub const QUOTES: [char; 2] = ['"', '\''];
pub const BACKQUOTE: char = '`';

/// Removes a pair of quotes around a name.
pub fn strip_quotes(name: &str) -> &str {
    QUOTES
        .into_iter()
        .find_map(|mark| name.strip_prefix(mark)?.strip_suffix(mark))
        .unwrap_or(name)
}

/// Whether `character` continues a word, so that a name cannot end before it.
pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.' | ':')
}

/// Returns the longest known name that `text` starts with, and that is neither part of a longer
/// word nor a function.
pub fn match_longest_name<'a>(engine: &Engine, text: &'a str) -> Option<&'a str> {
    let mut longest_length = 0;
    let variants = engine.list_name_variants();
    for name in engine
        .iter_names()
        .chain(variants.iter().map(AsRef::as_ref))
    {
        if name.len() > longest_length
            && let Some(remainder) = text.strip_prefix(name)
            && !remainder.starts_with(is_word_character)
            && !remainder.trim_start().starts_with('(')
        {
            longest_length = name.len();
        }
    }
    (longest_length > 0).then(|| &text[..longest_length])
}

/// Returns the gradient of the loss with respect to `target`.
pub fn find_gradient(engine: &Engine, target: InspectionTarget) -> Result<InspectionTarget> {
    let plan = engine.bound_model().map(|model| &model.plan);
    let Some(plan) = plan.filter(|plan| !plan.gradients.is_empty()) else {
        return Err(invalid!("there are no gradients: the model is not trained"));
    };
    let tensor_id = match target {
        InspectionTarget::Tensor(tensor_id) => tensor_id,
        InspectionTarget::Stream(stream_id) => {
            let stream = &engine.bundle().streams[stream_id];
            engine
                .get_bound_tensor(stream_id)
                .ok_or_else(|| invalid!("{} has no gradient", stream.format_label()))?
        }
    };
    match plan.find_gradient(tensor_id) {
        Some(gradient_id) => Ok(InspectionTarget::Tensor(gradient_id)),
        None => Err(invalid!(
            "{} has no gradient: it is not between a trained weight and the loss",
            quote(&plan.graph[tensor_id].name)
        )),
    }
}
