//! The debugger's commands.
//!
//! Each command, or small family of commands, has a file with its parser and its execution.
//! `table.rs` declares them all, for parsing, help and completion.

mod arguments;
mod backtrace;
mod breakpoints;
mod definition;
mod dispatch;
mod goto;
mod inspection;
mod iterations;
mod load;
mod motion;
mod parser;
mod quit;
mod reverse;
mod save;
mod seek;
mod set;
mod table;
mod undo;
mod watch;

pub use super::breakpoint::Trigger;
pub use breakpoints::{TRIGGER_KEYWORDS, find_condition_keyword};
pub use definition::{Command, GotoTarget, StepUnit};
pub use parser::parse_command;
pub use table::{COMMANDS, format_help};
