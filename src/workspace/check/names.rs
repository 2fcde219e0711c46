//! Matches the names that streams expect with the unused names that were probably meant.
//!
//! Every rule maps a name to a few hash keys, so the time is linear in the number of names.

use std::collections::HashMap;

use crate::base::text::{self, quote};
use crate::bundle::names::strip_output_suffix;
use crate::tensor::Shape;

const MAX_SCOPE_DEPTH: usize = 6;
const MAX_CANDIDATES_PER_KEY: usize = 4;
const MAX_TYPO_LENGTH: usize = 200;
/// The largest number of pairs whose edit distance is computed.
const MAX_COMPARED_PAIRS: usize = 400;
const MIN_SIMILARITY: f64 = 0.75;
const HASH_BASE: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Candidate {
    normalized_name: String,
    shape: Shape,
}

impl Candidate {
    pub fn new(name: &str, shape: Shape) -> Self {
        Self {
            normalized_name: normalize_name(name),
            shape,
        }
    }

    fn iter_digits(&self) -> impl Iterator<Item = u8> {
        self.normalized_name.bytes().filter(u8::is_ascii_digit)
    }
}

type KeyFunction = fn(&str) -> Vec<u64>;

/// Two names match if they share a key.
struct Rule {
    expected_keys: KeyFunction,
    available_keys: KeyFunction,
    requires_equal_shape: bool,
}

/// In descending order of confidence.
const RULES: [Rule; 6] = [
    Rule {
        expected_keys: hash_full_name,
        available_keys: hash_full_name,
        requires_equal_shape: false,
    },
    Rule {
        expected_keys: hash_full_name,
        available_keys: hash_without_scopes,
        requires_equal_shape: false,
    },
    Rule {
        expected_keys: hash_without_scopes,
        available_keys: hash_full_name,
        requires_equal_shape: false,
    },
    Rule {
        expected_keys: hash_deletions,
        available_keys: hash_deletions,
        requires_equal_shape: false,
    },
    Rule {
        expected_keys: hash_without_first_scope,
        available_keys: hash_without_first_scope,
        requires_equal_shape: true,
    },
    Rule {
        expected_keys: hash_without_counters,
        available_keys: hash_without_counters,
        requires_equal_shape: true,
    },
];

fn normalize_name(name: &str) -> String {
    let lowercase: String = strip_output_suffix(name.trim())
        .chars()
        .flat_map(char::to_lowercase)
        .collect();
    lowercase.replace(['.', '\\'], "/")
}

fn append_to_hash(hash: u64, byte: u8) -> u64 {
    hash.wrapping_mul(HASH_BASE).wrapping_add(byte.into())
}

fn unify_separator(byte: u8) -> u8 {
    match byte {
        b'_' | b'-' | b' ' => b'/',
        _ => byte,
    }
}

fn hash_full_name(name: &str) -> Vec<u64> {
    vec![name.bytes().map(unify_separator).fold(0, append_to_hash)]
}

fn hash_without_scopes(name: &str) -> Vec<u64> {
    name.match_indices('/')
        .take(MAX_SCOPE_DEPTH)
        .flat_map(|(offset, _)| hash_full_name(&name[offset + 1..]))
        .collect()
}

fn hash_without_first_scope(name: &str) -> Vec<u64> {
    match name.split_once('/') {
        Some((_, rest)) if rest.contains('/') => hash_full_name(rest),
        _ => Vec::new(),
    }
}

/// Keras renumbers a layer each time that a model is built.
fn hash_without_counters(name: &str) -> Vec<u64> {
    let mut hash = 0;
    for scope in name.split('/') {
        let stem = match scope.rsplit_once('_') {
            Some((stem, counter)) if counter.parse::<u32>().is_ok() => stem,
            _ => scope,
        };
        hash = stem.bytes().fold(hash, append_to_hash);
        hash = append_to_hash(hash, b'/');
    }
    vec![hash]
}

/// Hashes `name`, and `name` without each byte. Names that are one edit apart share such a key.
fn hash_deletions(name: &str) -> Vec<u64> {
    let bytes = &name.as_bytes()[name.len().saturating_sub(MAX_TYPO_LENGTH)..];
    let mut prefix_hashes = Vec::with_capacity(bytes.len());
    let mut full_hash = 0;
    for &byte in bytes {
        prefix_hashes.push(full_hash);
        full_hash = append_to_hash(full_hash, byte);
    }
    let mut keys = vec![full_hash];
    if bytes.len() <= 3 {
        return keys;
    }
    let mut suffix_hash = 0u64;
    let mut power = 1u64;
    for (&byte, prefix_hash) in bytes.iter().zip(prefix_hashes).rev() {
        keys.push(prefix_hash.wrapping_mul(power).wrapping_add(suffix_hash));
        suffix_hash = suffix_hash.wrapping_add(power.wrapping_mul(byte.into()));
        power = power.wrapping_mul(HASH_BASE);
    }
    keys
}

/// The evidence against a match. Fields compare in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Penalty {
    has_other_shape: bool,
    has_other_digits: bool,
}

fn compute_penalty(expected: &Candidate, available: &Candidate) -> Penalty {
    Penalty {
        has_other_shape: expected.shape != available.shape,
        has_other_digits: expected.iter_digits().ne(available.iter_digits()),
    }
}

struct Matcher<'a> {
    expected: &'a [Candidate],
    available: &'a [Candidate],
    /// An index into `available` for each element of `expected`.
    matches: Vec<Option<usize>>,
    is_assigned: Vec<bool>,
}

impl Matcher<'_> {
    fn assign_match(&mut self, expected_index: usize, available_index: usize) {
        self.matches[expected_index] = Some(available_index);
        self.is_assigned[available_index] = true;
    }

    /// Uses fixed-size slots, since there is a key for every byte of every name.
    fn index_available(&self, rule: &Rule) -> HashMap<u64, [u32; MAX_CANDIDATES_PER_KEY]> {
        const EMPTY_SLOT: u32 = u32::MAX;
        let mut indices_by_key = HashMap::new();
        for (index, candidate) in self.available.iter().enumerate() {
            if self.is_assigned[index] {
                continue;
            }
            for key in (rule.available_keys)(&candidate.normalized_name) {
                let slots = indices_by_key
                    .entry(key)
                    .or_insert([EMPTY_SLOT; MAX_CANDIDATES_PER_KEY]);
                if let Some(slot) = slots.iter_mut().find(|slot| **slot == EMPTY_SLOT) {
                    *slot = index as u32;
                }
            }
        }
        indices_by_key
    }

    fn apply_rule(&mut self, rule: &Rule) {
        let indices_by_key = self.index_available(rule);
        for (expected_index, expected) in self.expected.iter().enumerate() {
            if self.matches[expected_index].is_some() {
                continue;
            }
            let keys = (rule.expected_keys)(&expected.normalized_name);
            let slots = keys
                .iter()
                .filter_map(|key| indices_by_key.get(key))
                .flatten();
            let best_index = slots
                .map(|&slot| slot as usize)
                .filter(|&index| self.is_assigned.get(index) == Some(&false))
                .min_by_key(|&index| compute_penalty(expected, &self.available[index]));
            let Some(best_index) = best_index else {
                continue;
            };
            let penalty = compute_penalty(expected, &self.available[best_index]);
            let requires_equal_shape = rule.requires_equal_shape || penalty.has_other_digits;
            if !(requires_equal_shape && penalty.has_other_shape) {
                self.assign_match(expected_index, best_index);
            }
        }
    }

    fn find_most_similar(&self, name: &str) -> Option<usize> {
        let mut best_index = None;
        let mut best_similarity = MIN_SIMILARITY;
        for (index, candidate) in self.available.iter().enumerate() {
            let other_name = &candidate.normalized_name;
            if self.is_assigned[index] || name.len().max(other_name.len()) > MAX_TYPO_LENGTH {
                continue;
            }
            let similarity = strsim::normalized_damerau_levenshtein(name, other_name);
            if similarity >= best_similarity {
                best_index = Some(index);
                best_similarity = similarity;
            }
        }
        best_index
    }

    fn match_by_edit_distance(&mut self) {
        let match_count = self.matches.iter().flatten().count();
        let pair_count = (self.expected.len() - match_count) * (self.available.len() - match_count);
        if pair_count == 0 || pair_count > MAX_COMPARED_PAIRS {
            return;
        }
        for (expected_index, expected) in self.expected.iter().enumerate() {
            if self.matches[expected_index].is_none()
                && let Some(index) = self.find_most_similar(&expected.normalized_name)
            {
                self.assign_match(expected_index, index);
            }
        }
    }
}

/// For each of `expected`, returns the index of a similar one in `available`. None is used twice.
pub(super) fn match_names(expected: &[Candidate], available: &[Candidate]) -> Vec<Option<usize>> {
    let mut matcher = Matcher {
        expected,
        available,
        matches: vec![None; expected.len()],
        is_assigned: vec![false; available.len()],
    };
    for rule in &RULES {
        if matcher.matches.contains(&None) {
            matcher.apply_rule(rule);
        }
    }
    matcher.match_by_edit_distance();
    matcher.matches
}

pub(super) struct NameDifference {
    pub cause: String,
    /// The `export` flag that corrects the name, with a leading space; empty if none is needed.
    rename_flag: String,
}

impl NameDifference {
    pub fn suggest_export(&self) -> String {
        if self.rename_flag.is_empty() {
            "`ipuscope export --for` renames it".into()
        } else {
            format!(
                "`ipuscope export --for` with{} renames it",
                self.rename_flag
            )
        }
    }

    fn new(cause: impl Into<String>, old: &str, new: &str) -> Self {
        let argument = text::quote_for_shell(&format!("{old}={new}"));
        Self {
            cause: cause.into(),
            rename_flag: format!(" --rename {argument}"),
        }
    }
}

/// Whether the names differ in a number, as those of two layers do, other than in a scope that
/// only one of them has.
pub(super) fn is_other_number(expected_name: &str, actual_name: &str) -> bool {
    let expected = normalize_name(expected_name);
    let actual = normalize_name(actual_name);
    let extract_digits = |name: &str| name.replace(|digit: char| !digit.is_ascii_digit(), "");
    let differs_in_scope =
        actual.ends_with(&format!("/{expected}")) || expected.ends_with(&format!("/{actual}"));
    !differs_in_scope && extract_digits(&expected) != extract_digits(&actual)
}

/// Returns the byte length of the longest common suffix that follows a scope separator.
fn measure_common_suffix(left: &str, right: &str) -> Option<usize> {
    let mut length = 0;
    for (left_character, right_character) in left.chars().rev().zip(right.chars().rev()) {
        if left_character != right_character {
            break;
        }
        length += left_character.len_utf8();
    }
    let separator_offset = left[left.len() - length..].find(['/', '.'])?;
    Some(length - separator_offset - 1)
}

pub(super) fn explain_difference(expected_name: &str, actual_name: &str) -> NameDifference {
    let expected = strip_output_suffix(expected_name);
    let actual = strip_output_suffix(actual_name);
    if expected == actual {
        return NameDifference {
            cause: "the names differ only in ':0'".into(),
            rename_flag: String::new(),
        };
    }
    if let Some(scope) = actual.strip_suffix(expected)
        && scope.ends_with(['/', '.'])
    {
        let cause = format!("that name has the extra scope prefix {}", quote(scope));
        return NameDifference::new(cause, scope, "");
    }
    if let Some(scope) = expected.strip_suffix(actual)
        && scope.ends_with(['/', '.'])
    {
        let cause = format!("that name lacks the scope prefix {}", quote(scope));
        return NameDifference::new(cause, "", scope);
    }
    if expected.to_lowercase() == actual.to_lowercase() {
        return NameDifference::new("the letter case differs", actual_name, expected_name);
    }
    if hash_full_name(&normalize_name(expected)) == hash_full_name(&normalize_name(actual)) {
        let cause = "the names differ in separators or spaces";
        return NameDifference::new(cause, actual_name, expected_name);
    }
    let is_single_edit = expected.len().max(actual.len()) <= MAX_TYPO_LENGTH
        && strsim::osa_distance(expected, actual) <= 1;
    if !is_single_edit && let Some(suffix_length) = measure_common_suffix(expected, actual) {
        let old_scope = &actual[..actual.len() - suffix_length];
        let new_scope = &expected[..expected.len() - suffix_length];
        let cause = format!(
            "that name has the scope {} in place of {}",
            quote(old_scope),
            quote(new_scope)
        );
        return NameDifference::new(cause, old_scope, new_scope);
    }
    NameDifference::new(
        "the names are nearly the same: a typo?",
        actual_name,
        expected_name,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn similar_names_are_matched_and_explained() {
        let cases = [
            ("dense/bias:0", "only in ':0'"),
            ("Dense/Bias", "letter case"),
            ("model/dense/bias", "extra scope prefix 'model/'"),
            ("bias", "lacks the scope prefix 'dense/'"),
            ("dense/bais", "typo"),
            ("dense_bias", "separators"),
            ("dense_12/bias", "scope 'dense_12/' in place of 'dense/'"),
        ];
        let create_candidate = |name| Candidate::new(name, Shape::new_unchecked(&[3]));
        for (name, expected_cause) in cases {
            let expected = ["dense/bias", "zebra"].map(create_candidate);
            let available = ["optimizer/momentum", name].map(create_candidate);
            assert_eq!(
                match_names(&expected, &available),
                [Some(1), None],
                "{name}"
            );
            let difference = explain_difference("dense/bias", name);
            assert!(difference.cause.contains(expected_cause), "{name}");
        }
    }
}
