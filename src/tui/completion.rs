//! Finds the tab completions of a debugger command or a path.

use std::path::Path;

use crate::base::text;
use crate::bundle::{Direction, files};
use crate::debugger::command::{COMMANDS, TRIGGER_KEYWORDS, find_condition_keyword};
use crate::debugger::complete_expression;
use crate::engine::Engine;

const BREAKPOINT_KINDS_WITH_ARGUMENT: [&str; 4] = ["stream", "op", "iteration", "if"];

/// The possible replacements for the last word of a line.
pub struct Completions {
    /// The text before that word.
    pub prefix: String,
    /// Sorted and distinct.
    pub choices: Vec<String>,
}

impl Completions {
    /// Keeps the `candidates` that start with `word`, which is a suffix of `line`.
    fn new(line: &str, word: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut choices = Vec::new();
        for candidate in candidates {
            let candidate = candidate.as_ref();
            if candidate.starts_with(word) && text::escape(candidate) == candidate {
                choices.push(candidate.to_owned());
            }
        }
        choices.sort_unstable();
        choices.dedup();
        Self {
            prefix: line[..line.len() - word.len()].to_owned(),
            choices,
        }
    }

    /// Returns the longest text that all choices start with, or `None` if there is no choice.
    pub fn find_common_start(&self) -> Option<String> {
        let first = self.choices.first()?;
        let last = self.choices.last()?;
        let pairs = first.chars().zip(last.chars());
        let equal_pairs = pairs.take_while(|(left, right)| left == right);
        Some(equal_pairs.map(|(character, _)| character).collect())
    }

    /// For a command line: whether the only choice is a word that an argument may follow.
    pub fn expects_argument(&self) -> bool {
        let [choice] = self.choices.as_slice() else {
            return false;
        };
        let follows_break = matches!(self.prefix.as_str(), "break " | "b ");
        self.prefix.is_empty()
            || (follows_break && BREAKPOINT_KINDS_WITH_ARGUMENT.contains(&choice.as_str()))
    }
}

pub fn complete_path(line: &str) -> Completions {
    Completions::new(line, line, list_sibling_paths(line))
}

/// Names are completed only if there is an `engine`.
pub fn complete_command(line: &str, engine: Option<&Engine>) -> Completions {
    let Some((command, argument)) = line.split_once(' ') else {
        return Completions::new(line, line, COMMANDS.iter().map(|spec| spec.name));
    };
    match (command, argument.split_once(' ')) {
        ("save" | "load", _) => Completions::new(line, argument, list_sibling_paths(argument)),
        ("break" | "b", _) if let Some(offset) = find_condition_keyword(argument) => {
            complete_expression_argument(line, &argument[offset + "if".len()..], engine)
        }
        ("print" | "p" | "stats" | "watch" | "unwatch" | "set" | "history" | "assert", _) => {
            complete_expression_argument(line, argument, engine)
        }
        ("break" | "b", None) => Completions::new(line, argument, TRIGGER_KEYWORDS),
        ("break" | "b", Some(("op", name))) => {
            Completions::new(line, name, engine.into_iter().flat_map(iter_op_names))
        }
        ("break" | "b", Some((_, name))) => {
            Completions::new(line, name, engine.into_iter().flat_map(iter_stream_handles))
        }
        ("seek", _) => Completions::new(
            line,
            argument,
            engine.into_iter().flat_map(iter_infeed_names),
        ),
        _ => Completions::new(
            line,
            argument,
            engine.into_iter().flat_map(Engine::iter_names),
        ),
    }
}

/// `expression` is a suffix of `line`.
fn complete_expression_argument(
    line: &str,
    expression: &str,
    engine: Option<&Engine>,
) -> Completions {
    let completions = complete_expression(expression, engine);
    Completions::new(line, completions.partial_word, completions.candidates)
}

/// Lists the directory that `partial_path` is in. Subdirectories end in `/`.
fn list_sibling_paths(partial_path: &str) -> Vec<String> {
    let directory_length = partial_path.rfind('/').map_or(0, |index| index + 1);
    let directory = &partial_path[..directory_length];
    let directory_path = Path::new(if directory.is_empty() { "." } else { directory });
    let mut paths = Vec::new();
    for path in files::list_directory(directory_path).unwrap_or_default() {
        let name = text::format_file_name(&path);
        let suffix = if path.is_dir() { "/" } else { "" };
        paths.push(format!("{directory}{name}{suffix}"));
    }
    paths
}

fn iter_op_names(engine: &Engine) -> impl Iterator<Item = &str> {
    let models = engine.bound_model().into_iter();
    let ops = models.flat_map(|model| &model.plan.graph.ops);
    ops.map(|op| op.node.name.as_str())
}

fn iter_stream_handles(engine: &Engine) -> impl Iterator<Item = &str> {
    engine.bundle().streams.iter().map(|stream| &*stream.handle)
}

fn iter_infeed_names(engine: &Engine) -> impl Iterator<Item = &str> {
    let feeds = engine.bundle().feeds.iter();
    let infeeds = feeds.filter(|feed| feed.direction == Direction::In);
    infeeds.map(|feed| feed.name.as_str())
}
