//! Declares each command once, for parsing, help and completion.

use super::arguments::Arguments;
use super::definition::Command;
use super::{
    backtrace, breakpoints, goto, inspection, iterations, load, motion, quit, reverse, save, seek,
    set, undo, watch,
};
use crate::base::error::Result;

/// The width of the help text's first column.
const USAGE_WIDTH: usize = 24;

pub struct CommandSpec {
    pub name: &'static str,
    /// A case-sensitive short name. Empty if there is none.
    pub alias: &'static str,
    /// The arguments, as the usage line shows them.
    pub syntax: &'static str,
    pub help: &'static str,
    pub(super) parse: fn(Arguments) -> Result<Command>,
}

pub const COMMANDS: &[CommandSpec] = &[
    CommandSpec {
        name: "step",
        alias: "n",
        syntax: "[N]",
        help: "Run to the end of the current or next program",
        parse: motion::parse_step,
    },
    CommandSpec {
        name: "transfer",
        alias: "t",
        syntax: "[N]",
        help: "Run up to and including the next transfer",
        parse: motion::parse_transfer,
    },
    CommandSpec {
        name: "op",
        alias: "o",
        syntax: "[N]",
        help: "Run up to and including the next op or copy",
        parse: motion::parse_op,
    },
    CommandSpec {
        name: "continue",
        alias: "c",
        syntax: "",
        help: "Run to a breakpoint or the end",
        parse: motion::parse_continue,
    },
    CommandSpec {
        name: "reverse-continue",
        alias: "rc",
        syntax: "",
        help: "Go back to the previous breakpoint hit, or the start",
        parse: reverse::parse_reverse_continue,
    },
    CommandSpec {
        name: "goto",
        alias: "",
        syntax: "ITERATION[:BATCH]",
        help: "Go to the end of an earlier or later iteration or batch",
        parse: goto::parse_goto,
    },
    CommandSpec {
        name: "back",
        alias: "u",
        syntax: "[N]",
        help: "Undo the last N moves or changes",
        parse: undo::parse_back,
    },
    CommandSpec {
        name: "rewind",
        alias: "",
        syntax: "[N]",
        help: "Go back by N single transfers or ops",
        parse: undo::parse_rewind,
    },
    CommandSpec {
        name: "restart",
        alias: "R",
        syntax: "",
        help: "Start over, and keep the breakpoints and the length",
        parse: undo::parse_restart,
    },
    CommandSpec {
        name: "break",
        alias: "b",
        syntax: "[stream HANDLE | op NAME | iteration N | nan | wrap] [if EXPR]",
        help: "Add a breakpoint, or list them",
        parse: breakpoints::parse_break,
    },
    CommandSpec {
        name: "delete",
        alias: "",
        syntax: "[N]",
        help: "Remove one breakpoint, or all",
        parse: breakpoints::parse_delete,
    },
    CommandSpec {
        name: "print",
        alias: "p",
        syntax: "EXPR",
        help: "Show a stream, a tensor or an expression over them",
        parse: inspection::parse_print,
    },
    CommandSpec {
        name: "stats",
        alias: "",
        syntax: "EXPR",
        help: "Show its statistics",
        parse: inspection::parse_stats,
    },
    CommandSpec {
        name: "watch",
        alias: "",
        syntax: "EXPR",
        help: "Show it after every move",
        parse: watch::parse_watch,
    },
    CommandSpec {
        name: "unwatch",
        alias: "",
        syntax: "[EXPR]",
        help: "Stop watching one expression, or all",
        parse: watch::parse_unwatch,
    },
    CommandSpec {
        name: "history",
        alias: "",
        syntax: "EXPR",
        help: "Chart a scalar over all batches so far",
        parse: inspection::parse_history,
    },
    CommandSpec {
        name: "assert",
        alias: "",
        syntax: "EXPR",
        help: "Check a condition; if it is false, debug exits with 1",
        parse: inspection::parse_assert,
    },
    CommandSpec {
        name: "backtrace",
        alias: "bt",
        syntax: "[NAME[INDEX]]",
        help: "Follow one element back to a feed, weight or constant",
        parse: backtrace::parse_backtrace,
    },
    CommandSpec {
        name: "where",
        alias: "w",
        syntax: "",
        help: "Show what ran last, and the feed positions",
        parse: inspection::parse_where,
    },
    CommandSpec {
        name: "replica",
        alias: "",
        syntax: "N",
        help: "Choose the replica to look at and change",
        parse: inspection::parse_replica,
    },
    CommandSpec {
        name: "set",
        alias: "",
        syntax: "NAME[SLICE] EXPR",
        help: "Change values in the simulated state, never in a file",
        parse: set::parse_set,
    },
    CommandSpec {
        name: "seek",
        alias: "",
        syntax: "FEED INDEX",
        help: "Move an infeed, or one of its streams, to an element",
        parse: seek::parse_seek,
    },
    CommandSpec {
        name: "iterations",
        alias: "",
        syntax: "N",
        help: "Make the run longer",
        parse: iterations::parse_iterations,
    },
    CommandSpec {
        name: "save",
        alias: "",
        syntax: "DIR [--force]",
        help: "Write a checkpoint that run --ckpt and the SDK can resume",
        parse: save::parse_save,
    },
    CommandSpec {
        name: "load",
        alias: "",
        syntax: "PATH",
        help: "Take a checkpoint's positions and weights",
        parse: load::parse_load,
    },
    CommandSpec {
        name: "help",
        alias: "?",
        syntax: "",
        help: "List the commands",
        parse: parse_help,
    },
    CommandSpec {
        name: "quit",
        alias: "q",
        syntax: "",
        help: "Leave",
        parse: quit::parse_quit,
    },
];

/// Ignores its arguments, so that `help COMMAND` works too.
fn parse_help(_: Arguments) -> Result<Command> {
    Ok(Command::Help)
}

/// Returns one line per command. A syntax that is too long for its column follows on the next line.
pub fn format_help() -> String {
    let mut lines = Vec::new();
    for spec in COMMANDS {
        let mut usage = format!("{} {}", spec.name, spec.syntax);
        let is_abbreviated = usage.len() > USAGE_WIDTH;
        if is_abbreviated {
            usage = format!("{} ...", spec.name);
        }
        lines.push(format!(
            "  {usage:<USAGE_WIDTH$} {:<2} {}",
            spec.alias, spec.help
        ));
        if is_abbreviated {
            lines.push(format!("      {}", spec.syntax));
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manual_lists_every_command() {
        let manual = include_str!("../../../docs/debugging.md");
        for spec in COMMANDS {
            assert!(manual.contains(&format!("`{}", spec.name)), "{}", spec.name);
        }
    }
}
