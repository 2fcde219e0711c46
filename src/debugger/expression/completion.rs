//! Finds the names, functions and variables that may complete an unfinished expression.

use super::names::{BACKQUOTE, is_word_character};
use super::syntax::{FUNCTIONS, VARIABLES};
use crate::engine::Engine;

/// A name may contain operators and spaces, so it may start this many bytes before the end.
const MAX_PARTIAL_NAME_LENGTH: usize = 512;

pub struct ExpressionCompletions<'a> {
    /// The suffix of the expression that each candidate starts with, and replaces.
    pub partial_word: &'a str,
    pub candidates: Vec<String>,
}

/// Completes the longest suffix of `text` that starts at a word boundary and has a candidate.
pub fn complete_expression<'a>(
    text: &'a str,
    engine: Option<&Engine>,
) -> ExpressionCompletions<'a> {
    let names: Vec<&str> = engine.into_iter().flat_map(Engine::iter_names).collect();
    let first_offset = text.len().saturating_sub(MAX_PARTIAL_NAME_LENGTH);
    for offset in first_offset..=text.len() {
        let Some((preceding, partial_word)) = text.split_at_checked(offset) else {
            continue;
        };
        if preceding.ends_with(is_word_character) {
            continue;
        }
        let is_quoted = preceding.matches(BACKQUOTE).count() % 2 == 1;
        let candidates = list_candidates(partial_word, &names, is_quoted);
        if !candidates.is_empty() {
            return ExpressionCompletions {
                partial_word,
                candidates,
            };
        }
    }
    ExpressionCompletions {
        partial_word: "",
        candidates: Vec::new(),
    }
}

fn list_candidates(partial_word: &str, names: &[&str], is_quoted: bool) -> Vec<String> {
    let matching_names = names.iter().filter(|name| name.starts_with(partial_word));
    if is_quoted {
        return matching_names
            .map(|name| format!("{name}{BACKQUOTE}"))
            .collect();
    }
    let mut candidates = Vec::new();
    candidates.extend(FUNCTIONS.map(|(name, _)| format!("{name}(")));
    candidates.extend(VARIABLES.map(|(name, _)| name.to_owned()));
    candidates.retain(|candidate| candidate.starts_with(partial_word));
    candidates.extend(matching_names.map(|&name| name.to_owned()));
    candidates
}
