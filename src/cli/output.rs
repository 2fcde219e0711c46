//! Prints results to standard output, and diagnostics to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Stdout, Write};

use crossterm::style::Stylize;
use serde::Serialize;

use super::table::TableLayout;
use crate::base::error::Result;
use crate::base::text;

const BUFFER_BYTES: usize = 64 << 10;

/// Buffered standard output, and the command's verdict.
pub struct Output {
    writer: BufWriter<Stdout>,
    /// Whether the reader has closed standard output. Later output is discarded, so that the
    /// command still has its side effects and its exit code.
    is_closed: bool,
    /// Makes the write that detects the closure fail with `BrokenPipe`, for a command that can
    /// then stop early.
    pub fails_when_closed: bool,
    /// Makes the process exit with 1 although the command returns no error.
    pub has_failed: bool,
    pub is_terminal: bool,
    /// Whether standard output is a terminal, and `TERM` is not `dumb`.
    pub supports_escape_sequences: bool,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_unless_closed(|writer| writer.write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_unless_closed(BufWriter::flush)
    }
}

impl Output {
    pub fn new() -> Self {
        let is_terminal = io::stdout().is_terminal();
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self {
            writer: BufWriter::with_capacity(BUFFER_BYTES, io::stdout()),
            is_closed: false,
            fails_when_closed: false,
            has_failed: false,
            is_terminal,
            supports_escape_sequences: is_terminal && !is_dumb,
        }
    }

    fn has_terminal_closed(&self) -> bool {
        self.is_terminal && !io::stdout().is_terminal()
    }

    fn write_unless_closed(
        &mut self,
        write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.is_closed {
            return Ok(());
        }
        let Err(error) = write(&mut self.writer) else {
            return Ok(());
        };
        if error.kind() != ErrorKind::BrokenPipe && !self.has_terminal_closed() {
            return Err(error);
        }
        self.is_closed = true;
        if self.fails_when_closed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }

    /// Prints `text` without adding a line end.
    pub fn print_text(&mut self, text: &str) -> Result<()> {
        Ok(self.write_all(text.as_bytes())?)
    }

    pub fn print_line(&mut self, line: impl Display) -> Result<()> {
        Ok(writeln!(self, "{line}")?)
    }

    /// Prints a line, in bold on a terminal unless `NO_COLOR` is set.
    pub fn print_heading(&mut self, line: impl Display) -> Result<()> {
        if self.supports_escape_sequences
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        {
            self.print_line(line.to_string().bold())
        } else {
            self.print_line(line)
        }
    }

    pub fn print_json(&mut self, document: &impl Serialize) -> Result<()> {
        self.print_line(text::to_json(document))
    }

    /// A title that starts with `>` makes its column right-aligned. The header is omitted if all
    /// titles are empty.
    pub fn print_table<const N: usize>(
        &mut self,
        titles: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Result<()> {
        let rows: Vec<[String; N]> = rows.into_iter().collect();
        let layout = TableLayout::new(titles, &rows);
        let header = layout.format_header();
        if !header.is_empty() {
            self.print_heading(header)?;
        }
        for row in &rows {
            self.print_line(layout.format_row(row))?;
        }
        Ok(())
    }

    /// Prints an indented table of names and values.
    pub fn print_properties(
        &mut self,
        properties: impl IntoIterator<Item = (impl Display, String)>,
    ) -> Result<()> {
        let rows = properties
            .into_iter()
            .map(|(name, value)| [format!("  {name}"), value]);
        self.print_table(["", ""], rows)
    }
}

/// Prints `label: message` to standard error. A closed standard error is ignored.
pub fn print_diagnostic(label: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

/// Prints the line of a PrintTensor op, apart from the results on standard output.
pub fn print_tensor_line(line: &str) {
    print_diagnostic("print", line);
}

pub fn print_error(error: impl Display) {
    print_diagnostic("error", error);
}

pub fn print_warnings(warnings: impl IntoIterator<Item = impl Display>) {
    for warning in warnings {
        print_diagnostic("warning", warning);
    }
}

pub fn print_note(note: impl Display) {
    print_diagnostic("note", note);
}

pub fn print_notes(notes: impl IntoIterator<Item = impl Display>) {
    for note in notes {
        print_note(note);
    }
}
