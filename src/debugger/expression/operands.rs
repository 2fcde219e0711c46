//! Lists the operands of a condition with their values, to explain its result.

use std::fmt;

use serde::Serialize;

use super::evaluation::{Outcome, Scope};
use super::syntax::{Expression, NodeKind, Reduction, UnaryOperator};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::tensor::Scalar;

#[derive(Clone, Serialize)]
pub struct Operand {
    pub expression: String,
    pub summary: String,
    /// Present for a scalar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Scalar>,
}

impl fmt::Display for Operand {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let expression = text::escape(&self.expression);
        write!(formatter, "{expression} = {}", self.summary)
    }
}

impl Expression {
    /// Evaluates the outermost subexpressions that are not tests, from left to right. For
    /// `max(x) < 1 and not any(isnan(y))`, these are `max(x)` and `y`.
    pub fn list_operands(&self, scope: Scope) -> Result<Vec<Operand>> {
        let mut operands: Vec<Operand> = Vec::new();
        let mut pending_indices = vec![self.nodes.len() - 1];
        while let Some(index) = pending_indices.pop() {
            let node = &self.nodes[index];
            let text = self.get_node_text(node);
            match node.kind {
                NodeKind::Literal(_) => {}
                NodeKind::Binary(operator) if operator.is_comparison() || operator.is_logical() => {
                    let right_index = index - 1;
                    let left_index = self.nodes[right_index].first_index - 1;
                    pending_indices.extend([right_index, left_index]);
                }
                NodeKind::Unary(
                    UnaryOperator::Not | UnaryOperator::IsNan | UnaryOperator::IsInf,
                )
                | NodeKind::Reduction {
                    reduction: Reduction::Any | Reduction::All,
                    ..
                } => pending_indices.push(index - 1),
                _ if operands.iter().any(|operand| operand.expression == text) => {}
                _ => operands.push(describe_operand(text, self.compute_subtree(index, scope)?)?),
            }
        }
        Ok(operands)
    }
}

fn describe_operand(text: &str, outcome: Outcome) -> Result<Operand> {
    let mut value = None;
    let summary = match outcome {
        Outcome::Unavailable(reason) => reason,
        Outcome::Computed(array) if array.ty.shape.len() == 1 => {
            value = Some(array.get_scalar(0));
            array.get_scalar(0).format_shortest(array.ty.dtype)
        }
        Outcome::Computed(array) => {
            let stats = array
                .to_tensor()
                .compute_range_stats(&Progress::default())?;
            format!("{}: {}", array.ty, stats.format_summary())
        }
    };
    Ok(Operand {
        expression: text.into(),
        summary,
        value,
    })
}
