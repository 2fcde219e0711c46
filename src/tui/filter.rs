//! The `/` filter: a fuzzy pattern, or a regular expression if the query starts with another `/`.

use std::cmp::Reverse;

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use regex::Regex;

use crate::base::error::{Result, invalid};
use crate::base::progress::Progress;

pub enum NameMatcher {
    Regex(Regex),
    Fuzzy {
        pattern: Pattern,
        matcher: Matcher,
        scratch: Vec<char>,
    },
}

impl NameMatcher {
    pub fn from_query(query: &str) -> Result<Self> {
        if let Some(expression) = query.strip_prefix('/') {
            let regex = Regex::new(expression)
                .map_err(|_| invalid!("the regex is incomplete or invalid"))?;
            return Ok(Self::Regex(regex));
        }
        Ok(Self::Fuzzy {
            pattern: Pattern::new(
                query,
                CaseMatching::Smart,
                Normalization::Smart,
                AtomKind::Fuzzy,
            ),
            matcher: Matcher::new(Config::DEFAULT),
            scratch: Vec::new(),
        })
    }

    /// Returns `None` if `name` does not match. A higher score is a better match.
    pub fn score_name(&mut self, name: &str) -> Option<u32> {
        match self {
            Self::Regex(regex) => regex.is_match(name).then_some(0),
            Self::Fuzzy {
                pattern,
                matcher,
                scratch,
            } => pattern.score(Utf32Str::new(name, scratch), matcher),
        }
    }

    /// Returns the indices of the characters of `name` that match, in ascending order.
    pub fn list_matched_indices(&mut self, name: &str) -> Vec<usize> {
        match self {
            Self::Regex(regex) => {
                let Some(found) = regex.find(name) else {
                    return Vec::new();
                };
                let start = name[..found.start()].chars().count();
                (start..start + found.as_str().chars().count()).collect()
            }
            Self::Fuzzy {
                pattern, matcher, ..
            } => {
                // `Utf32Str::new` would index graphemes instead of characters.
                let characters: Vec<char> = name.chars().collect();
                let haystack = if name.is_ascii() {
                    Utf32Str::Ascii(name.as_bytes())
                } else {
                    Utf32Str::Unicode(&characters)
                };
                let mut indices = Vec::new();
                pattern.indices(haystack, matcher, &mut indices);
                indices.sort_unstable();
                indices.into_iter().map(|index| index as usize).collect()
            }
        }
    }
}

/// Returns the ids of the items that have a name matching `query`, the best match first.
pub fn find_matches<'a, ItemId, const NAME_COUNT: usize>(
    query: &str,
    items: impl Iterator<Item = (ItemId, [&'a str; NAME_COUNT])>,
    progress: &Progress,
) -> Result<Vec<ItemId>> {
    let mut matcher = NameMatcher::from_query(query)?;
    let mut matches = Vec::new();
    for (id, names) in items {
        progress.check_cancelled()?;
        let scores = names
            .into_iter()
            .filter_map(|name| matcher.score_name(name));
        if let Some(score) = scores.max() {
            matches.push((id, score));
        }
    }
    matches.sort_by_key(|&(_, score)| Reverse(score));
    Ok(matches.into_iter().map(|(id, _)| id).collect())
}
