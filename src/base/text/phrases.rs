//! Builds the parts of messages: plurals, lists and spelling suggestions.

use std::fmt::Display;

use super::escaping::quote;

/// Limits the quadratic cost of the edit distance.
const MAX_COMPARED_CHARACTERS: usize = 200;
const MIN_SUGGESTION_SIMILARITY: f64 = 0.5;
/// The minimum similarity of a candidate that contains the unknown name.
const SUBSTRING_SIMILARITY: f64 = 0.6;

/// Formats `count` with the singular or the plural of `noun`: `1 stream`, `2 streams`, `3 copies`.
pub fn format_count(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    if count == "1" {
        format!("1 {noun}")
    } else if let Some(stem) = noun.strip_suffix('y') {
        format!("{count} {stem}ies")
    } else if noun.ends_with("ch") {
        format!("{count} {noun}es")
    } else {
        format!("{count} {noun}s")
    }
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let strings: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    strings.join(separator)
}

/// Lists the first `max_count` items, followed by the number of the remaining ones.
pub fn join_abbreviated<T: Display>(
    items: impl IntoIterator<Item = T>,
    max_count: usize,
) -> String {
    let mut items = items.into_iter();
    let list = join(items.by_ref().take(max_count), ", ");
    match items.count() {
        0 => list,
        remaining_count => format!("{list} and {remaining_count} more"),
    }
}

/// Returns ` Did you mean 'NAME'?` for the candidate that is most similar to `unknown_name`, or an
/// empty string if none is similar.
pub fn format_suggestion<'a>(
    unknown_name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> String {
    let unknown_name = normalize_name(unknown_name);
    let mut best_candidate = "";
    let mut best_similarity = 0.0;
    for candidate in candidates {
        let similarity = compute_similarity(&unknown_name, &normalize_name(candidate));
        if similarity > best_similarity {
            best_candidate = candidate;
            best_similarity = similarity;
        }
    }
    if best_similarity < MIN_SUGGESTION_SIMILARITY {
        return String::new();
    }
    format!(" Did you mean {}?", quote(best_candidate))
}

fn normalize_name(name: &str) -> String {
    name.to_lowercase()
        .chars()
        .take(MAX_COMPARED_CHARACTERS)
        .collect()
}

/// Returns a score from 0 to 1.
fn compute_similarity(name: &str, candidate: &str) -> f64 {
    let max_length = name.len().max(candidate.len()).max(1);
    let similarity = 1.0 - strsim::osa_distance(name, candidate) as f64 / max_length as f64;
    if name.len() > 2 && candidate.contains(name) {
        similarity.max(SUBSTRING_SIMILARITY)
    } else {
        similarity
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_similar_names_are_suggested() {
        assert_eq!(
            format_suggestion("setp", ["stats", "step"]),
            " Did you mean 'step'?"
        );
        assert_eq!(format_suggestion("zzz", ["stats", "step"]), "");
    }
}
