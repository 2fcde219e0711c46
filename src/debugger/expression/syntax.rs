//! A parsed expression: its nodes, and the errors that point into its text.

use std::ops::Range;

use crate::base::error::Error;
use crate::base::text;
use crate::engine::inspect::InspectionTarget;
use crate::tensor::Scalar;

/// The number of characters that an error quotes on each side of its column.
const EXCERPT_RADIUS: usize = 36;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable {
    Iteration,
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnaryOperator {
    Negate,
    Not,
    Abs,
    Sqrt,
    Log,
    Exp,
    IsNan,
    IsInf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BinaryOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    And,
    Or,
}

impl BinaryOperator {
    pub fn is_logical(self) -> bool {
        matches!(self, Self::And | Self::Or)
    }

    pub fn is_comparison(self) -> bool {
        let is_arithmetic = matches!(
            self,
            Self::Add | Self::Subtract | Self::Multiply | Self::Divide
        );
        !is_arithmetic && !self.is_logical()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Min,
    Max,
    Mean,
    Std,
    Sum,
    Norm,
    Any,
    All,
    ArgMax,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Elementwise(UnaryOperator),
    Reduction(Reduction),
    Gradient,
}

pub const FUNCTIONS: [(&str, Function); 16] = [
    ("abs", Function::Elementwise(UnaryOperator::Abs)),
    ("sqrt", Function::Elementwise(UnaryOperator::Sqrt)),
    ("log", Function::Elementwise(UnaryOperator::Log)),
    ("exp", Function::Elementwise(UnaryOperator::Exp)),
    ("isnan", Function::Elementwise(UnaryOperator::IsNan)),
    ("isinf", Function::Elementwise(UnaryOperator::IsInf)),
    ("min", Function::Reduction(Reduction::Min)),
    ("max", Function::Reduction(Reduction::Max)),
    ("mean", Function::Reduction(Reduction::Mean)),
    ("std", Function::Reduction(Reduction::Std)),
    ("sum", Function::Reduction(Reduction::Sum)),
    ("norm", Function::Reduction(Reduction::Norm)),
    ("any", Function::Reduction(Reduction::Any)),
    ("all", Function::Reduction(Reduction::All)),
    ("argmax", Function::Reduction(Reduction::ArgMax)),
    ("grad", Function::Gradient),
];

pub const VARIABLES: [(&str, Variable); 2] = [
    ("iteration", Variable::Iteration),
    ("batch", Variable::Batch),
];

/// `NAME[SLICE]`.
#[derive(Clone, Debug)]
pub struct TensorReference {
    pub target: InspectionTarget,
    /// Includes the brackets. Empty for the whole tensor.
    pub slice: String,
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    Literal(Scalar),
    Variable(Variable),
    Tensor(TensorReference),
    /// A slice of a computed value. The text includes the brackets.
    Slice(String),
    Unary(UnaryOperator),
    Binary(BinaryOperator),
    Reduction {
        reduction: Reduction,
        /// `None` reduces all axes.
        axis: Option<i64>,
    },
}

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: NodeKind,
    /// The bytes of the node's text, including its operands and any parentheses around it.
    pub span: Range<usize>,
    /// The byte at which an error in this node points.
    pub error_offset: usize,
    /// The index of the first node of this node's subtree.
    pub first_index: usize,
}

/// An expression whose names are resolved for one engine.
#[derive(Clone, Debug)]
pub struct Expression {
    pub text: String,
    /// In postfix order, so that evaluation needs no recursion. The last node is the root.
    pub(super) nodes: Vec<Node>,
}

impl Expression {
    /// Returns the reduction whose whole operand is `reference`, which is in this expression.
    pub fn find_enclosing_reduction(&self, reference: &TensorReference) -> Option<Reduction> {
        self.nodes.array_windows().find_map(|[operand, parent]| {
            match (&operand.kind, &parent.kind) {
                (NodeKind::Tensor(candidate), NodeKind::Reduction { reduction, .. })
                    if std::ptr::eq(candidate, reference) =>
                {
                    Some(*reduction)
                }
                _ => None,
            }
        })
    }

    /// Returns the reference if the whole expression is `NAME[SLICE]`.
    pub fn as_reference(&self) -> Option<&TensorReference> {
        match &self.nodes[..] {
            [node] if let NodeKind::Tensor(reference) = &node.kind => Some(reference),
            _ => None,
        }
    }

    /// Iterates over the streams and tensors that the expression reads.
    pub fn iter_targets(&self) -> impl Iterator<Item = InspectionTarget> {
        self.iter_references().map(|reference| reference.target)
    }

    pub fn iter_references(&self) -> impl Iterator<Item = &TensorReference> {
        self.nodes.iter().filter_map(|node| match &node.kind {
            NodeKind::Tensor(reference) => Some(reference),
            _ => None,
        })
    }

    pub(super) fn get_node_text(&self, node: &Node) -> &str {
        &self.text[node.span.clone()]
    }
}

/// Adds to `error` the column of the byte at `offset` in `source`, and an excerpt that marks it.
pub fn locate_error(source: &str, offset: usize, error: &Error) -> Error {
    let (preceding, following) = source.split_at(offset);
    let preceding_count = preceding.chars().count();
    let skipped_count = preceding_count.saturating_sub(EXCERPT_RADIUS);
    let mut excerpt_start: String = preceding.chars().skip(skipped_count).collect();
    if skipped_count > 0 {
        excerpt_start.insert(0, '…');
    }
    let mut excerpt_end: String = following.chars().take(EXCERPT_RADIUS).collect();
    if excerpt_end.len() < following.len() {
        excerpt_end.push('…');
    }
    let excerpt_start = text::escape(&excerpt_start);
    let excerpt_end = text::escape(&excerpt_end);
    let indentation = " ".repeat(text::measure_width(&excerpt_start));
    let column = preceding_count + 1;
    let message =
        format!("column {column}: {error}\n  {excerpt_start}{excerpt_end}\n  {indentation}^");
    Error::new(error.kind(), message)
}
