//! Parses an expression, and resolves its names. Operators have Python's precedence.

use winnow::combinator::Infix::Left;
use winnow::combinator::{
    Infix, Postfix, Prefix, alt, delimited, expression, not, opt, peek, preceded, repeat,
    terminated,
};
use winnow::error::{ErrMode, ParserError};
use winnow::prelude::*;
use winnow::stream::{Location, Stream};
use winnow::token::{any, none_of, one_of, take_till, take_while};
use winnow::{LocatingSlice, Stateful};

use super::names::{self, BACKQUOTE, QUOTES, is_word_character};
use super::syntax::{
    BinaryOperator, Expression, FUNCTIONS, Function, Node, NodeKind, TensorReference,
    UnaryOperator, VARIABLES, locate_error,
};
use crate::base::error::{Error, Result, invalid};
use crate::base::text::{self, quote};
use crate::engine::Engine;
use crate::engine::inspect::InspectionTarget;
use crate::tensor::Scalar;

/// In characters.
const MAX_LENGTH: usize = 4096;
/// Counts parentheses, function calls and prefix operators.
const MAX_NESTING_DEPTH: usize = 64;

const OR_PRECEDENCE: i64 = 1;
const AND_PRECEDENCE: i64 = 2;
const NOT_PRECEDENCE: i64 = 3;
const COMPARISON_PRECEDENCE: i64 = 4;
const SUM_PRECEDENCE: i64 = 5;
const PRODUCT_PRECEDENCE: i64 = 6;
const SIGN_PRECEDENCE: i64 = 7;
const SLICE_PRECEDENCE: i64 = 8;

struct ParserState<'a> {
    engine: &'a Engine,
    source: &'a str,
    nodes: Vec<Node>,
    /// The offset of each parenthesis, call and prefix operator whose operand is incomplete.
    open_offsets: Vec<usize>,
}

impl std::fmt::Debug for ParserState<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.nodes.fmt(formatter)
    }
}

type Input<'a> = Stateful<LocatingSlice<&'a str>, ParserState<'a>>;
type ParseResult<T> = ModalResult<T, SyntaxError>;
/// The index of a subtree's root in [`ParserState::nodes`].
type NodeIndex = usize;

#[derive(Debug)]
struct SyntaxError {
    offset: usize,
    /// `None` if no rule matches at `offset`, where a value is expected.
    cause: Option<Error>,
}

impl<'a> ParserError<Input<'a>> for SyntaxError {
    type Inner = Self;

    fn from_input(input: &Input<'a>) -> Self {
        Self {
            offset: input.current_token_start(),
            cause: None,
        }
    }

    fn into_inner(self) -> Result<Self, Self> {
        Ok(self)
    }
}

/// Creates an error after which no alternative is tried.
fn create_error(offset: usize, cause: Error) -> ErrMode<SyntaxError> {
    ErrMode::Cut(SyntaxError {
        offset,
        cause: Some(cause),
    })
}

impl Expression {
    pub fn parse(engine: &Engine, text: &str) -> Result<Self> {
        let nodes = run_parser(engine, text, |input| {
            if parse_sole_name(input, "")?.is_none() {
                parse_operators(input)?;
            }
            skip_spaces(input)?;
            if !input.is_empty() {
                return Err(create_expectation_error(input, "an operator"));
            }
            Ok(std::mem::take(&mut input.state.nodes))
        })?;
        Ok(Self {
            text: text.into(),
            nodes,
        })
    }
}

/// Parses the `NAME[SLICE]` that `text` starts with. Returns it and the remaining text.
pub fn parse_leading_reference<'a>(
    engine: &Engine,
    text: &'a str,
) -> Result<(TensorReference, &'a str)> {
    // Quotes may enclose the slice too.
    if let Some(mark) = text.chars().next().filter(|first| QUOTES.contains(first))
        && let Some((quoted, remainder)) = text[1..].split_once(mark)
        && engine.resolve_name(quoted).is_err()
        && let Ok((reference, "")) = parse_leading_reference(engine, quoted)
    {
        return Ok((reference, remainder));
    }
    run_parser(engine, text, |input| {
        let target = parse_name(input)?;
        let slice = opt(parse_slice).parse_next(input)?.unwrap_or_default();
        let reference = TensorReference {
            target,
            slice: slice.into(),
        };
        Ok((reference, &text[input.current_token_start()..]))
    })
}

fn run_parser<T>(
    engine: &Engine,
    source: &str,
    parse: impl FnOnce(&mut Input) -> ParseResult<T>,
) -> Result<T> {
    if let Some((offset, _)) = source.char_indices().nth(MAX_LENGTH) {
        let cause = invalid!("the expression exceeds the limit of {MAX_LENGTH} characters");
        return Err(locate_error(source, offset, &cause));
    }
    let mut input = Stateful {
        input: LocatingSlice::new(source),
        state: ParserState {
            engine,
            source,
            nodes: Vec::new(),
            open_offsets: Vec::new(),
        },
    };
    parse(&mut input).map_err(|error| {
        let (ErrMode::Backtrack(error) | ErrMode::Cut(error)) = error else {
            unreachable!("the input is complete");
        };
        let cause = error
            .cause
            .unwrap_or_else(|| describe_expectation("a value", &source[error.offset..]));
        locate_error(source, error.offset, &cause)
    })
}

fn describe_expectation(expected: &str, remainder: &str) -> Error {
    let Some(first) = remainder.chars().next() else {
        return invalid!("expected {expected}, but the expression ends");
    };
    let word_length = remainder.len() - remainder.trim_start_matches(is_word_character).len();
    let found = quote(&remainder[..word_length.max(first.len_utf8())]);
    let hint = match first {
        '=' => ". Equality is ==",
        '&' | '|' | '!' | '~' => ". The logical operators are and, or and not",
        _ => "",
    };
    invalid!("expected {expected}, but found {found}{hint}")
}

fn create_expectation_error(input: &Input, expected: &str) -> ErrMode<SyntaxError> {
    let cause = describe_expectation(expected, get_remainder(input));
    create_error(input.current_token_start(), cause)
}

fn get_remainder<'a>(input: &Input<'a>) -> &'a str {
    &input.state.source[input.current_token_start()..]
}

fn skip_spaces(input: &mut Input) -> ParseResult<()> {
    take_while(0.., char::is_whitespace)
        .void()
        .parse_next(input)
}

fn parse_word<'a>(input: &mut Input<'a>) -> ParseResult<&'a str> {
    take_while(1.., is_word_character).parse_next(input)
}

fn match_keyword<'a>(keyword: &str) -> impl ModalParser<Input<'a>, &'a str, SyntaxError> {
    parse_word.verify(move |word: &str| word.eq_ignore_ascii_case(keyword))
}

/// Appends a node whose text starts at `start`, and ends at the current position.
fn push_node(
    input: &mut Input,
    kind: NodeKind,
    start: usize,
    first_operand: Option<NodeIndex>,
) -> NodeIndex {
    let end = input.current_token_start();
    let nodes = &mut input.state.nodes;
    let index = nodes.len();
    let first_index = first_operand.map_or(index, |operand| nodes[operand].first_index);
    nodes.push(Node {
        kind,
        span: start..end,
        error_offset: start,
        first_index,
    });
    index
}

fn push_tensor(input: &mut Input, target: InspectionTarget, start: usize) -> NodeIndex {
    let slice = String::new();
    let kind = NodeKind::Tensor(TensorReference { target, slice });
    push_node(input, kind, start, None)
}

fn enter_nesting(input: &mut Input, offset: usize) -> ParseResult<()> {
    if input.state.open_offsets.len() == MAX_NESTING_DEPTH {
        let cause = invalid!("the nesting exceeds the limit of {MAX_NESTING_DEPTH} levels");
        return Err(create_error(offset, cause));
    }
    input.state.open_offsets.push(offset);
    Ok(())
}

/// Returns the offset that the matching [`enter_nesting`] received.
fn leave_nesting(input: &mut Input) -> usize {
    input.state.open_offsets.pop().unwrap_or_default()
}

fn close_parenthesis(input: &mut Input) -> ParseResult<usize> {
    skip_spaces(input)?;
    if opt(')').parse_next(input)?.is_none() {
        return Err(create_expectation_error(input, "')'"));
    }
    Ok(leave_nesting(input))
}

fn parse_operators(input: &mut Input) -> ParseResult<NodeIndex> {
    expression(preceded(skip_spaces, parse_operand))
        .prefix(preceded(skip_spaces, parse_prefix))
        .postfix(peek(parse_slice).value(Postfix(SLICE_PRECEDENCE, fold_slice)))
        .infix(preceded(skip_spaces, parse_infix))
        .parse_next(input)
}

fn parse_prefix<'a>(
    input: &mut Input<'a>,
) -> ParseResult<Prefix<Input<'a>, NodeIndex, ErrMode<SyntaxError>>> {
    let offset = input.current_token_start();
    let prefix = alt((
        '-'.value(Prefix(SIGN_PRECEDENCE, |input, operand| {
            fold_unary(input, UnaryOperator::Negate, operand)
        })),
        '+'.value(Prefix(SIGN_PRECEDENCE, |input, operand| {
            Ok(extend_span(input, operand))
        })),
        match_keyword("not").value(Prefix(NOT_PRECEDENCE, |input, operand| {
            fold_unary(input, UnaryOperator::Not, operand)
        })),
    ))
    .parse_next(input);
    if prefix.is_err() {
        let cause = describe_expectation("a value", &input.state.source[offset..]);
        return Err(create_error(offset, cause));
    }
    enter_nesting(input, offset)?;
    prefix
}

/// Ends a unary plus, which has no node.
fn extend_span(input: &mut Input, operand: NodeIndex) -> NodeIndex {
    input.state.nodes[operand].span.start = leave_nesting(input);
    operand
}

fn fold_unary(
    input: &mut Input,
    operator: UnaryOperator,
    operand: NodeIndex,
) -> ParseResult<NodeIndex> {
    let start = leave_nesting(input);
    Ok(push_node(
        input,
        NodeKind::Unary(operator),
        start,
        Some(operand),
    ))
}

fn parse_infix<'a>(
    input: &mut Input<'a>,
) -> ParseResult<Infix<Input<'a>, NodeIndex, ErrMode<SyntaxError>>> {
    // winnow takes function pointers, so each operator needs its own closure.
    macro_rules! infix {
        ($token:expr, $precedence:expr, $operator:ident) => {
            $token.value(Left($precedence, |input, left, _| {
                fold_binary(input, BinaryOperator::$operator, left)
            }))
        };
    }
    let arithmetic = alt((
        infix!('+', SUM_PRECEDENCE, Add),
        infix!('-', SUM_PRECEDENCE, Subtract),
        infix!('*', PRODUCT_PRECEDENCE, Multiply),
        infix!('/', PRODUCT_PRECEDENCE, Divide),
    ));
    let comparison = alt((
        infix!("<=", COMPARISON_PRECEDENCE, LessOrEqual),
        infix!(">=", COMPARISON_PRECEDENCE, GreaterOrEqual),
        infix!("==", COMPARISON_PRECEDENCE, Equal),
        infix!("!=", COMPARISON_PRECEDENCE, NotEqual),
        infix!('<', COMPARISON_PRECEDENCE, Less),
        infix!('>', COMPARISON_PRECEDENCE, Greater),
    ));
    let conjunction = infix!(match_keyword("and"), AND_PRECEDENCE, And);
    let disjunction = infix!(match_keyword("or"), OR_PRECEDENCE, Or);
    alt((arithmetic, comparison, conjunction, disjunction)).parse_next(input)
}

fn fold_binary(
    input: &mut Input,
    operator: BinaryOperator,
    left: NodeIndex,
) -> ParseResult<NodeIndex> {
    let source = input.state.source;
    let left_node = &input.state.nodes[left];
    let start = left_node.span.start;
    let operator_offset = source.len() - source[left_node.span.end..].trim_start().len();
    // Parentheses around the left operand would extend its span beyond its last operand.
    if let NodeKind::Binary(left_operator) = left_node.kind
        && left_operator.is_comparison()
        && operator.is_comparison()
        && left_node.span.end == input.state.nodes[left - 1].span.end
    {
        let cause = invalid!("comparisons cannot be chained. Write a < b and b < c");
        return Err(create_error(operator_offset, cause));
    }
    let index = push_node(input, NodeKind::Binary(operator), start, Some(left));
    input.state.nodes[index].error_offset = operator_offset;
    Ok(index)
}

/// Returns the text of a slice with its brackets. Only evaluation has the shape to resolve it.
fn parse_slice<'a>(input: &mut Input<'a>) -> ParseResult<&'a str> {
    skip_spaces(input)?;
    let start = input.current_token_start();
    ('[', take_till(0.., ']')).parse_next(input)?;
    if opt(']').parse_next(input)?.is_none() {
        return Err(create_expectation_error(input, "']'"));
    }
    Ok(&input.state.source[start..input.current_token_start()])
}

fn fold_slice(input: &mut Input, operand: NodeIndex) -> ParseResult<NodeIndex> {
    let slice = parse_slice(input)?;
    let end = input.current_token_start();
    let node = &mut input.state.nodes[operand];
    let start = node.span.start;
    let index = match &mut node.kind {
        NodeKind::Tensor(reference) if reference.slice.is_empty() => {
            reference.slice = slice.into();
            node.span.end = end;
            operand
        }
        _ => push_node(input, NodeKind::Slice(slice.into()), start, Some(operand)),
    };
    input.state.nodes[index].error_offset = end - slice.len();
    Ok(index)
}

/// Parses an operand. A known name has priority over a shorter number, variable or function name.
fn parse_operand(input: &mut Input) -> ParseResult<NodeIndex> {
    let start = input.current_token_start();
    let remainder = get_remainder(input);
    let name = names::match_longest_name(input.state.engine, remainder).unwrap_or_default();
    let is_sliced = !name.is_empty() && remainder[name.len()..].trim_start().starts_with('[');
    let has_priority =
        |token: &str| token.len() > name.len() || (token.len() == name.len() && !is_sliced);
    not(match_keyword("not").verify(has_priority)).parse_next(input)?;
    let scalar = parse_scalar.with_taken();
    if let Some((kind, _)) =
        opt(scalar.verify(|(_, token)| has_priority(token))).parse_next(input)?
    {
        return Ok(push_node(input, kind, start, None));
    }
    if name.is_empty()
        && let Some(index) = opt(alt((parse_group, parse_call))).parse_next(input)?
    {
        return Ok(index);
    }
    if name.is_empty() {
        peek(one_of(is_name_start)).parse_next(input)?;
    }
    let target = parse_name(input)?;
    Ok(push_tensor(input, target, start))
}

fn is_name_start(character: char) -> bool {
    is_word_character(character) || is_quote(character) || character == '/'
}

fn is_quote(character: char) -> bool {
    character == BACKQUOTE || QUOTES.contains(&character)
}

/// Parses a number, a boolean or a variable.
fn parse_scalar(input: &mut Input) -> ParseResult<NodeKind> {
    let digits = || take_while(1.., |character: char| character.is_ascii_digit());
    let mantissa = take_while(1.., ('0'..='9', '.'));
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digits());
    // The sign is part of the literal, because only a negative S64 has the magnitude 2^63.
    let number = (opt('-'), mantissa, opt(exponent)).take();
    let token = alt((terminated(number, not(parse_word)), parse_word));
    token
        .verify_map(|token: &str| {
            let token = token.to_lowercase();
            match VARIABLES.iter().find(|(name, _)| *name == token) {
                Some(&(_, variable)) => Some(NodeKind::Variable(variable)),
                None => token.parse::<Scalar>().ok().map(NodeKind::Literal),
            }
        })
        .parse_next(input)
}

fn parse_group(input: &mut Input) -> ParseResult<NodeIndex> {
    let offset = input.current_token_start();
    '('.parse_next(input)?;
    enter_nesting(input, offset)?;
    let index = parse_operators(input)?;
    let start = close_parenthesis(input)?;
    input.state.nodes[index].span = start..input.current_token_start();
    Ok(index)
}

fn parse_call(input: &mut Input) -> ParseResult<NodeIndex> {
    let start = input.current_token_start();
    let name = terminated(parse_word, (skip_spaces, '(')).parse_next(input)?;
    let function = find_function(name).map_err(|cause| create_error(start, cause))?;
    enter_nesting(input, start)?;
    skip_spaces(input)?;
    let (kind, operand) = match function {
        Function::Gradient => {
            let gradient = parse_gradient_argument(input)?;
            close_parenthesis(input)?;
            return Ok(push_tensor(input, gradient, start));
        }
        Function::Elementwise(operator) => (NodeKind::Unary(operator), parse_operators(input)?),
        Function::Reduction(reduction) => {
            let operand = match parse_sole_name(input, ",)")? {
                Some(operand) => operand,
                None => parse_operators(input)?,
            };
            let axis = opt(preceded((skip_spaces, ','), parse_axis)).parse_next(input)?;
            (NodeKind::Reduction { reduction, axis }, operand)
        }
    };
    close_parenthesis(input)?;
    Ok(push_node(input, kind, start, Some(operand)))
}

fn find_function(name: &str) -> Result<Function> {
    for (known_name, function) in FUNCTIONS {
        if known_name.eq_ignore_ascii_case(name) {
            return Ok(function);
        }
    }
    let known_names = FUNCTIONS.map(|(known_name, _)| known_name);
    Err(invalid!(
        "{} is not a function.{} The functions are {}",
        quote(name),
        text::format_suggestion(name, known_names),
        text::join(known_names, ", ")
    ))
}

fn parse_gradient_argument(input: &mut Input) -> ParseResult<InspectionTarget> {
    let offset = input.current_token_start();
    let target = parse_name(input)?;
    names::find_gradient(input.state.engine, target).map_err(|cause| create_error(offset, cause))
}

/// Parses `N` or `axis=N`.
fn parse_axis(input: &mut Input) -> ParseResult<i64> {
    let label = (match_keyword("axis"), skip_spaces, '=');
    delimited(skip_spaces, opt(label), skip_spaces).parse_next(input)?;
    let integer = (opt('-'), parse_word).take().parse_to();
    opt(integer)
        .parse_next(input)?
        .ok_or_else(|| create_expectation_error(input, "an integer axis"))
}

/// Parses a known name that the end of the text or one of `terminators` follows. There, a tensor
/// that is named like a number or a variable has priority.
fn parse_sole_name(input: &mut Input, terminators: &str) -> ParseResult<Option<NodeIndex>> {
    let start = input.current_token_start();
    let remainder = get_remainder(input);
    let Some(name) = names::match_longest_name(input.state.engine, remainder) else {
        return Ok(None);
    };
    let next_character = remainder[name.len()..].trim_start().chars().next();
    if next_character.is_some_and(|character| !terminators.contains(character)) {
        return Ok(None);
    }
    let target = parse_name(input)?;
    Ok(Some(push_tensor(input, target, start)))
}

/// Parses a quoted name, or the longest known one.
fn parse_name(input: &mut Input) -> ParseResult<InspectionTarget> {
    let start = input.current_token_start();
    let engine = input.state.engine;
    let remainder = get_remainder(input);
    let name = if remainder.starts_with(BACKQUOTE) {
        parse_quoted_name(input)?
    } else if let Some(name) = names::match_longest_name(engine, remainder) {
        input.next_slice(name.len()).into()
    } else if remainder.starts_with(is_quote) {
        parse_quoted_name(input)?
    } else {
        return Err(create_unknown_name_error(input));
    };
    engine
        .resolve_name(&name)
        .map_err(|cause| create_error(start, cause))
}

/// Inside the quotes, a doubled quote stands for itself.
fn parse_quoted_name(input: &mut Input) -> ParseResult<String> {
    let mark: char = any.parse_next(input)?;
    let characters = repeat(0.., alt((none_of(mark), (mark, mark).value(mark))));
    let name = characters
        .fold(String::new, |mut name, character| {
            name.push(character);
            name
        })
        .parse_next(input)?;
    if opt(mark).parse_next(input)?.is_none() {
        let expected = format!("a closing {mark}");
        return Err(create_expectation_error(input, &expected));
    }
    Ok(name)
}

/// In `conv/kernal`, the prefix `conv` may be a known name. The whole path is then reported.
fn create_unknown_name_error(input: &Input) -> ErrMode<SyntaxError> {
    let is_path_character = |character| is_word_character(character) || character == '/';
    let source = input.state.source;
    let (preceding, following) = source.split_at(input.current_token_start());
    let end = source.len() - following.trim_start_matches(is_path_character).len();
    if !source[preceding.len()..end].contains(is_word_character) {
        return create_expectation_error(input, "a name");
    }
    let start = preceding.trim_end_matches(is_path_character).len();
    let cause = input
        .state
        .engine
        .describe_unknown_name(&source[start..end]);
    create_error(start, cause)
}
