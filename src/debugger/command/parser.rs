//! Parses one line of debugger input.

use super::arguments::{Arguments, split_first_word};
use super::definition::Command;
use super::table::{COMMANDS, CommandSpec};
use crate::base::error::{Result, invalid};
use crate::base::text::{self, quote};

fn find_spec(name: &str) -> Result<&'static CommandSpec> {
    for spec in COMMANDS {
        if spec.name.eq_ignore_ascii_case(name) || spec.alias == name {
            return Ok(spec);
        }
    }
    let suggestion = text::format_suggestion(name, COMMANDS.iter().map(|spec| spec.name));
    Err(invalid!(
        "{} is not a command.{suggestion} `help` lists them",
        quote(name)
    ))
}

/// Returns `None` for a blank line or a comment.
pub fn parse_command(line: &str) -> Result<Option<Command>> {
    let line = line.trim().trim_start_matches(':').trim_start();
    let (name, text) = split_first_word(line);
    if name.is_empty() || name.starts_with('#') {
        return Ok(None);
    }
    let spec = find_spec(name)?;
    let arguments = Arguments {
        command_name: spec.name,
        syntax: spec.syntax,
        text,
    };
    (spec.parse)(arguments).map(Some)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn force_is_a_flag_only_as_a_separate_unquoted_token() {
        for (line, expected_directory, expected_force) in [
            ("save out--force", "out--force", false),
            ("save out --force", "out", true),
            ("save --force\tout", "out", true),
            ("save my  run --force", "my  run", true),
            (r"save my\ run", "my run", false),
            ("save 'out --force'", "out --force", false),
            ("save \"--force\" --force", "--force", true),
            (r"save bob's\重", r"bob's\重", false),
        ] {
            let Some(Command::Save(options)) = parse_command(line).unwrap() else {
                panic!("{line} is not a save command");
            };
            assert_eq!(options.directory, Path::new(expected_directory), "{line}");
            assert_eq!(options.force, expected_force, "{line}");
        }
    }

    #[test]
    fn malformed_arguments_are_errors() {
        for line in [
            "save --force",
            "save --forceout",
            "save out --forc",
            "save a --force b",
            "save 'a",
            "save 'a' 'b'",
            "save 'a'--force",
            "save ''",
            "load a --force",
            "continue 3",
        ] {
            assert!(parse_command(line).is_err(), "{line}");
        }
    }

    #[test]
    fn names_keep_their_spaces() {
        for (line, expected) in [
            (
                ": seek 'my feed' = 3",
                r#"name: "my feed", element_index: 3"#,
            ),
            ("p a b[0, 1]", r#"expression: "a b[0, 1]""#),
        ] {
            let command = format!("{:?}", parse_command(line).unwrap());
            assert!(command.contains(expected), "{command}");
        }
    }
}
