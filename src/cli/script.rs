//! Reads the debugger commands of `-c`, a script or standard input, as their bytes arrive.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::PathBuf;

use encoding_rs::{Decoder, UTF_8};

use crate::base::error::{Context, Result};
use crate::base::text;

const CHUNK_SIZE: usize = 8 << 10;

// No doc comment, which clap would use as each command's help.
#[derive(clap::Args)]
pub struct ScriptArgs {
    /// A debugger command; repeat the flag for more. They run before the script
    #[arg(
        short,
        long = "command",
        value_name = "CMD",
        help_heading = "Debugger commands"
    )]
    commands: Vec<String>,
    /// A file with one debugger command per line; # starts a comment line
    #[arg(
        id = "script",
        long,
        value_name = "FILE",
        help_heading = "Debugger commands"
    )]
    pub path: Option<PathBuf>,
}

pub struct CommandLine {
    /// What an error message names as the line's origin.
    pub location: String,
    pub text: String,
}

impl ScriptArgs {
    /// Returns the lines of `-c`, followed by those of the script, or `None` without either flag.
    pub fn read_lines(&self) -> Result<Option<Vec<CommandLine>>> {
        if self.commands.is_empty() && self.path.is_none() {
            return Ok(None);
        }
        let mut lines = Vec::new();
        for command in &self.commands {
            for line in ScriptLines::new(command.as_bytes()) {
                let line = line?;
                lines.push(CommandLine {
                    location: text::quote(&line),
                    text: line,
                });
            }
        }
        if let Some(path) = &self.path {
            let reader = BufReader::new(File::open(path).with_path(path)?);
            for (line_number, line) in (1u64..).zip(ScriptLines::new(reader)) {
                lines.push(CommandLine {
                    location: format!("{}, line {line_number}", text::format_path(path)),
                    text: line.with_path(path)?,
                });
            }
        }
        Ok(Some(lines))
    }
}

/// Decodes UTF-8, or UTF-16 after a byte-order mark. A line ends at LF, CR or CRLF.
pub struct ScriptLines<R> {
    reader: R,
    /// `None` after the end of the input.
    decoder: Option<Decoder>,
    complete_lines: VecDeque<String>,
    partial_line: String,
    follows_carriage_return: bool,
}

impl<R: BufRead> ScriptLines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            decoder: Some(UTF_8.new_decoder()),
            complete_lines: VecDeque::new(),
            partial_line: String::new(),
            follows_carriage_return: false,
        }
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let Some(decoder) = &mut self.decoder else {
            return Ok(());
        };
        let bytes = self.reader.fill_buf()?;
        let is_last = bytes.is_empty();
        let mut decoded = String::with_capacity(CHUNK_SIZE);
        let (_, byte_count, _) = decoder.decode_to_string(bytes, &mut decoded, is_last);
        self.reader.consume(byte_count);
        for character in decoded.chars() {
            match character {
                '\n' if self.follows_carriage_return => {}
                '\n' | '\r' => self
                    .complete_lines
                    .push_back(std::mem::take(&mut self.partial_line)),
                other => self.partial_line.push(other),
            }
            self.follows_carriage_return = character == '\r';
        }
        if is_last {
            self.decoder = None;
            if !self.partial_line.is_empty() {
                self.complete_lines
                    .push_back(std::mem::take(&mut self.partial_line));
            }
        }
        Ok(())
    }
}

impl<R: BufRead> Iterator for ScriptLines<R> {
    type Item = io::Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.complete_lines.is_empty() && self.decoder.is_some() {
            if let Err(error) = self.read_chunk()
                && error.kind() != ErrorKind::Interrupted
            {
                return Some(Err(error));
            }
        }
        self.complete_lines.pop_front().map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_do_not_depend_on_encoding_or_read_size() {
        let long_line = "重".repeat(CHUNK_SIZE);
        let script = format!("\u{feff}step\r\n\r{long_line}\n\nwhere");
        let encodings: [Vec<u8>; 3] = [
            script.bytes().collect(),
            script.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            script.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in encodings {
            for read_size in [1, 2, 3, 1 << 20] {
                let reader = io::BufReader::with_capacity(read_size, bytes.as_slice());
                let lines: Vec<String> = ScriptLines::new(reader).map(Result::unwrap).collect();
                assert_eq!(lines, ["step", "", &long_line, "", "where"]);
            }
        }
    }
}
