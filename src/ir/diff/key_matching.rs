//! Pairs the items of two lists by a hashed key.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::bijection::Pair;

pub fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// An index with its key.
pub struct Keyed {
    pub key: u64,
    pub index: usize,
}

/// What to do with a key that several items of one side have.
#[derive(Clone, Copy, PartialEq)]
pub enum Duplicates {
    Skip,
    PairInOrder,
}

pub fn pair_by_key(
    actual: impl IntoIterator<Item = Keyed>,
    expected: impl IntoIterator<Item = Keyed>,
    duplicates: Duplicates,
) -> Vec<Pair> {
    let mut groups: BTreeMap<u64, [Vec<usize>; 2]> = BTreeMap::new();
    for Keyed { key, index } in actual {
        groups.entry(key).or_default()[0].push(index);
    }
    for Keyed { key, index } in expected {
        if let Some([_, indices]) = groups.get_mut(&key) {
            indices.push(index);
        }
    }
    let mut pairs = Vec::new();
    for [actual, expected] in groups.into_values() {
        if duplicates == Duplicates::PairInOrder || (actual.len() == 1 && expected.len() == 1) {
            let indices = actual.into_iter().zip(expected);
            pairs.extend(indices.map(|(actual, expected)| Pair { actual, expected }));
        }
    }
    pairs
}
