//! Parses the text that follows a debugger command's name.

use std::path::PathBuf;

use crate::base::error::{Error, Result, ensure, invalid};
use crate::base::text::quote;
use crate::debugger::expression::{BACKQUOTE, QUOTES, strip_quotes};

/// Returns the first word of `line`, and the trimmed remainder.
pub fn split_first_word(line: &str) -> (&str, &str) {
    match line.split_once(char::is_whitespace) {
        Some((word, rest)) => (word, rest.trim()),
        None => (line, ""),
    }
}

struct Token<'a> {
    /// The whitespace before the token.
    separator: &'a str,
    text: String,
    is_quoted: bool,
}

/// Returns the offset of the first whitespace that is not a space after a backslash.
fn find_token_end(text: &str) -> usize {
    for (offset, character) in text.char_indices() {
        let is_escaped = character == ' ' && text[..offset].ends_with('\\');
        if character.is_whitespace() && !is_escaped {
            return offset;
        }
    }
    text.len()
}

/// Splits at whitespace, except inside a token that starts with a quote, or after a backslash.
fn tokenize(mut line: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while let Some(start) = line.find(|character: char| !character.is_whitespace()) {
        let (separator, rest) = line.split_at(start);
        if let Some(mark) = rest.chars().next().filter(|first| QUOTES.contains(first)) {
            let (text, after) = rest[1..]
                .split_once(mark)
                .ok_or_else(|| invalid!("missing closing quote in {}", quote(rest)))?;
            ensure!(
                after.is_empty() || after.starts_with(char::is_whitespace),
                "unexpected text after the closing quote in {}",
                quote(rest)
            );
            tokens.push(Token {
                separator,
                text: text.into(),
                is_quoted: true,
            });
            line = after;
        } else {
            let end = find_token_end(rest);
            tokens.push(Token {
                separator,
                text: rest[..end].replace("\\ ", " "),
                is_quoted: false,
            });
            line = &rest[end..];
        }
    }
    Ok(tokens)
}

pub struct PathArgument {
    pub path: PathBuf,
    pub has_flag: bool,
}

#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub command_name: &'static str,
    pub syntax: &'static str,
    pub text: &'a str,
}

impl Arguments<'_> {
    fn create_usage_error(self) -> Error {
        invalid!("usage: {} {}", self.command_name, self.syntax)
    }

    pub fn require_empty(self) -> Result<()> {
        ensure!(
            self.text.is_empty(),
            "{} takes no arguments",
            self.command_name
        );
        Ok(())
    }

    pub fn parse_optional<T>(self, parse: impl FnOnce(Self) -> Result<T>) -> Result<Option<T>> {
        if self.text.is_empty() {
            Ok(None)
        } else {
            parse(self).map(Some)
        }
    }

    pub fn parse_number<T: std::str::FromStr>(self) -> Result<T> {
        if self.text.is_empty() {
            return Err(self.create_usage_error());
        }
        self.text.parse().map_err(|_| {
            self.create_usage_error().with_context(format_args!(
                "{} is not a non-negative integer",
                quote(self.text)
            ))
        })
    }

    /// A repeat count, which defaults to 1.
    pub fn parse_count(self) -> Result<u64> {
        Ok(self.parse_optional(Self::parse_number)?.unwrap_or(1))
    }

    /// A name is the rest of the line, so it may contain spaces.
    pub fn parse_name(self) -> Result<String> {
        if self.text.is_empty() {
            Err(self.create_usage_error())
        } else {
            let backquoted = self.text.strip_circumfix(BACKQUOTE, BACKQUOTE);
            Ok(match backquoted {
                Some(name) => name.replace("``", "`"),
                None => strip_quotes(self.text).into(),
            })
        }
    }

    /// An expression is the rest of the line. Quotes around all of it are removed.
    pub fn parse_expression(self) -> Result<String> {
        if self.text.is_empty() {
            return Err(self.create_usage_error());
        }
        let unquoted = strip_quotes(self.text);
        let has_inner_quotes = unquoted.contains(QUOTES);
        Ok(if has_inner_quotes {
            self.text
        } else {
            unquoted
        }
        .into())
    }

    /// Splits `NAME VALUE` or `NAME = VALUE`. The value is the last word.
    pub fn split_assignment(self) -> Result<(String, Self)> {
        let (name, value) = self
            .text
            .rsplit_once(char::is_whitespace)
            .ok_or_else(|| self.create_usage_error())?;
        let name = name.trim_end();
        let name = name.strip_suffix(" =").unwrap_or(name).trim_end();
        let name = Self { text: name, ..self }.parse_name()?;
        Ok((
            name,
            Self {
                text: value,
                ..self
            },
        ))
    }

    /// A path, quoted or not, with `flag` as an optional token before or after it.
    pub fn parse_path(self, flag: Option<&str>) -> Result<PathArgument> {
        let mut tokens = tokenize(self.text)?;
        let is_flag = |token: &Token| !token.is_quoted && Some(token.text.as_str()) == flag;
        let mut has_flag = tokens.pop_if(|token| is_flag(token)).is_some();
        if tokens.first().is_some_and(is_flag) {
            tokens.remove(0);
            has_flag = true;
        }
        let mut path = String::new();
        for token in &tokens {
            let is_misplaced = if token.is_quoted {
                tokens.len() > 1
            } else {
                token.text.starts_with("--")
            };
            if is_misplaced {
                return Err(self
                    .create_usage_error()
                    .with_context(format_args!("unexpected argument {}", quote(&token.text))));
            }
            if !path.is_empty() {
                path += token.separator;
            }
            path += &token.text;
        }
        if path.is_empty() {
            return Err(self.create_usage_error());
        }
        Ok(PathArgument {
            path: path.into(),
            has_flag,
        })
    }
}
