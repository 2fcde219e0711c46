//! `break` and `delete`: manage the breakpoints.

use super::arguments::{Arguments, split_first_word};
use super::definition::Command;
use crate::base::error::{Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::debugger::breakpoint::{Breakpoint, Trigger};
use crate::debugger::expression::{BACKQUOTE, QUOTES};
use crate::debugger::report::Reply;
use crate::debugger::session::Debugger;

/// The first word of each kind of trigger.
pub const TRIGGER_KEYWORDS: [&str; 6] = ["stream", "op", "iteration", "nan", "wrap", "if"];

pub fn parse_break(arguments: Arguments) -> Result<Command> {
    Ok(Command::Break(arguments.parse_optional(parse_trigger)?))
}

pub fn parse_delete(arguments: Arguments) -> Result<Command> {
    Ok(Command::Delete(
        arguments.parse_optional(Arguments::parse_number)?,
    ))
}

/// Returns the offset of the first word `if` that is outside a quoted name.
pub fn find_condition_keyword(text: &str) -> Option<usize> {
    let mut open_quote = None;
    for (offset, character) in text.char_indices() {
        let starts_word = offset == 0 || text[..offset].ends_with(char::is_whitespace);
        if open_quote.is_some() {
            open_quote = open_quote.filter(|&mark| mark != character);
        } else if starts_word && (character == BACKQUOTE || QUOTES.contains(&character)) {
            open_quote = Some(character);
        } else if starts_word
            && let Some((word, remainder)) = text[offset..].split_at_checked(2)
            && word.eq_ignore_ascii_case("if")
            && remainder.starts_with(|next: char| next.is_whitespace() || next == '(')
        {
            return Some(offset);
        }
    }
    None
}

fn parse_trigger(arguments: Arguments) -> Result<Trigger> {
    let Some(offset) = find_condition_keyword(arguments.text) else {
        return parse_event(arguments);
    };
    let with_text = |text| Arguments { text, ..arguments };
    let event = with_text(arguments.text[..offset].trim()).parse_optional(parse_event)?;
    ensure!(
        event != Some(Trigger::Nan),
        "`break nan` takes no condition. Use `break if any(isnan(NAME))`"
    );
    let condition_text = arguments.text[offset + "if".len()..].trim();
    Ok(Trigger::Conditional {
        event: event.map(Box::new),
        condition: with_text(condition_text).parse_expression()?,
    })
}

fn parse_event(arguments: Arguments) -> Result<Trigger> {
    let (keyword, text) = split_first_word(arguments.text);
    let operand = Arguments { text, ..arguments };
    match keyword.to_lowercase().as_str() {
        "stream" => operand.parse_name().map(Trigger::Stream),
        "op" => operand.parse_name().map(Trigger::Op),
        "iteration" => operand.parse_number().map(Trigger::Iteration),
        "nan" if text.is_empty() => Ok(Trigger::Nan),
        "wrap" if text.is_empty() => Ok(Trigger::Wrap),
        "if" => Err(invalid!("usage: break if EXPR")),
        unknown => Err(invalid!(
            "{} is not a breakpoint condition.{} Usage: break {}",
            quote(arguments.text),
            text::format_suggestion(unknown, TRIGGER_KEYWORDS),
            arguments.syntax
        )),
    }
}

pub fn add_breakpoint(debugger: &mut Debugger, trigger: Trigger) -> Result<Reply> {
    let number = debugger.last_breakpoint_number + 1;
    let breakpoint = Breakpoint::new(&debugger.engine, &debugger.state, number, trigger)?;
    debugger.last_breakpoint_number = number;
    let mut message = breakpoint.to_string();
    if let Some(&Trigger::Iteration(iteration)) = breakpoint.trigger.get_event()
        && iteration >= debugger.state.iteration_count
    {
        let run_length = text::format_count(debugger.state.iteration_count, "iteration");
        message += &format!(" (the run has only {run_length})");
    } else if let Some(&Trigger::Iteration(iteration)) = breakpoint.trigger.get_event()
        && debugger.state.cursor >= debugger.engine.tasks.get_iteration_end(iteration)
    {
        message += &format!(" (that iteration has ended; `goto {iteration}` returns to it)");
    }
    debugger.breakpoints.push(breakpoint);
    Ok(Reply::Message(message))
}

pub fn list_breakpoints(debugger: &Debugger) -> Reply {
    if debugger.breakpoints.is_empty() {
        return Reply::Message("there are no breakpoints".into());
    }
    Reply::Message(text::join(&debugger.breakpoints, "\n"))
}

/// Deletes the breakpoint with this `number`, or all.
pub fn delete_breakpoints(debugger: &mut Debugger, number: Option<usize>) -> Result<Reply> {
    let breakpoints = &mut debugger.breakpoints;
    let previous_count = breakpoints.len();
    if let Some(number) = number {
        breakpoints.retain(|breakpoint| breakpoint.number != number);
        ensure!(
            breakpoints.len() < previous_count,
            "there is no breakpoint {number}. `break` lists them"
        );
    } else {
        breakpoints.clear();
    }
    let deleted = text::format_count(previous_count - breakpoints.len(), "breakpoint");
    Ok(Reply::Message(format!("deleted {deleted}")))
}
