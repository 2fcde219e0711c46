//! Selects tensors by name.

use std::str::FromStr;

use regex::Regex;

use crate::base::error::{Error, invalid};
use crate::base::text::quote;

/// A regular expression that also matches its own source, so that no name needs escaping.
#[derive(Clone, Debug)]
pub struct NamePattern {
    source: String,
    regex: Regex,
}

impl FromStr for NamePattern {
    type Err = regex::Error;

    fn from_str(source: &str) -> Result<Self, Self::Err> {
        Ok(Self {
            source: source.to_owned(),
            regex: Regex::new(source)?,
        })
    }
}

impl NamePattern {
    /// The pattern as the user wrote it.
    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn is_match(&self, name: &str) -> bool {
        name == self.source || self.regex.is_match(name)
    }
}

/// Returns whether `pattern` selects `name`. Without a pattern, every name is selected.
pub fn is_selected(pattern: Option<&NamePattern>, name: &str) -> bool {
    pattern.is_none_or(|pattern| pattern.is_match(name))
}

/// Creates the error for a selection that contains no tensor.
pub fn create_no_match_error(pattern: Option<&NamePattern>) -> Error {
    match pattern {
        Some(pattern) => invalid!(
            "no tensor's name matches {}. `ipuscope ls` lists them",
            quote(pattern.source())
        ),
        None => invalid!("the files hold no tensor"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_as_a_regex_and_as_a_literal_name() {
        let pattern: NamePattern = "layer[0].w".parse().unwrap();
        assert!(pattern.is_match("model/layer0_w"));
        assert!(pattern.is_match("layer[0].w"));
        assert!(!pattern.is_match("model/layer[0].w"));
    }

    #[test]
    fn the_source_is_retained_verbatim() {
        let source = "(a)|^b";
        assert_eq!(source.parse::<NamePattern>().unwrap().source(), source);
    }
}
